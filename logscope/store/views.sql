-- One row per run, counting a submission id or a copy of the same bytes once. The longest log wins.
CREATE VIEW unique_runs AS
SELECT r.*, s.path
FROM runs r JOIN sources s USING (source_id) LEFT JOIN submissions h USING (run_id)
QUALIFY rank() OVER (
    PARTITION BY coalesce(h.submission_id, s.sha256 || ':' || r.line_no || ':' || coalesce(r.stream, ''))
    ORDER BY s.line_count DESC, s.path, s.generation DESC, r.line_no DESC
) = 1;

-- Duration percentiles and failure rate of each pipeline stage.
CREATE VIEW stage_stats AS
SELECT s.name AS stage, count(DISTINCT run_id) AS runs, count(*) AS attempts,
    count(*) FILTER (s.outcome = 'failed') AS failed_attempts,
    count(*) FILTER (s.outcome = 'failed') / count(*) AS failure_rate,
    median(duration_s) AS p50_s, quantile_cont(duration_s, 0.9) AS p90_s,
    quantile_cont(duration_s, 0.99) AS p99_s, max(duration_s) AS max_s
FROM stages s JOIN unique_runs USING (run_id)
GROUP BY s.name;

-- Failures grouped by fingerprint. First and last seen are NULL where no log of the group has a date.
CREATE VIEW failure_groups AS
SELECT fingerprint, any_value(f.kind) AS kind, count(DISTINCT run_id) AS runs,
    min(started_at) AS first_seen, max(started_at) AS last_seen, min(run_id) AS example_run_id,
    arg_min(f.line_no, (run_id, f.line_no)) AS example_line_no,
    arg_min(message, (run_id, f.line_no)) AS message, arg_min(advice, (run_id, f.line_no)) AS advice
FROM findings f JOIN unique_runs USING (run_id)
WHERE severity = 'failure'
GROUP BY fingerprint;

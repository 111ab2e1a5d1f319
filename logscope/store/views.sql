-- One row per run, counting a submission id once, and a log once however many copies or shorter versions of it are stored. The longest log wins.
CREATE VIEW unique_runs AS
SELECT r.*, s.path
FROM runs r JOIN sources s USING (source_id) LEFT JOIN submissions h USING (run_id)
WHERE NOT EXISTS (FROM sources longer WHERE longer.source_id = s.contained_in)
    AND s.sha256 NOT IN (SELECT unnest(parts ->> '$[*].sha256') FROM sources WHERE parts IS NOT NULL)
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

-- The model, GPU and build of each run, where its log names them.
CREATE VIEW run_setups AS
SELECT run_id, model, gpu, build FROM runs LEFT JOIN ({setups}) USING (run_id);

-- The text that users put on each fingerprint. Where groups have merged, it holds all their notes.
CREATE VIEW known_failures AS
SELECT fingerprint, string_agg(text, chr(10) ORDER BY noted_at, note_id) AS note, max(noted_at) AS noted_at
FROM notes GROUP BY fingerprint;

-- Failures grouped by fingerprint. A message or advice that is not every member's begins with "For example". First and last seen are NULL where no log of the group has a date.
CREATE VIEW failure_groups AS
WITH members AS (
    SELECT f.*, started_at, s.model, gpu, if(scope = 'stage', subject, NULL) AS stage
    FROM findings f JOIN unique_runs USING (run_id) JOIN run_setups s USING (run_id)
    WHERE severity = 'failure'
)
SELECT fingerprint, any_value(kind) AS kind, count(DISTINCT run_id) AS runs,
    min(started_at) AS first_seen, max(started_at) AS last_seen, min(run_id) AS example_run_id,
    arg_min(line_no, (run_id, line_no)) AS example_line_no,
    if(count(DISTINCT message) > 1, 'For example: ', '') || arg_min(message, (run_id, line_no)) AS message,
    if(count(DISTINCT [advice]) > 1, 'For example: ', '') || arg_min_null(advice, (run_id, line_no)) AS advice,
    if(count(DISTINCT [category]) = 1, any_value(category), NULL) AS category,
    if(count(DISTINCT [stage]) = 1, any_value(stage), NULL) AS stage,
    list_sort(list_distinct(list(model))) AS models, list_sort(list_distinct(list(gpu))) AS gpus,
    sum(occurrences)::BIGINT AS occurrences, any_value(note) AS note
FROM members LEFT JOIN known_failures USING (fingerprint)
GROUP BY fingerprint;

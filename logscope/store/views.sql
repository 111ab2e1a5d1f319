-- One row per run, counting a submission id once, and a log once however many copies or shorter versions of it are stored. The longest log wins.
--   run_id: The run.
--   line_no: Its first line.
--   source_id: Its file.
--   kind: Its family, such as pipeline or llamacpp.
--   name: The submission id, else the model's name, else the file's.
--   model: Repository or model file.
--   outcome: succeeded, failed or incomplete.
--   started_at: UTC. The header's timestamp, else the first in the log.
--   stream: The service, pod or process named by the lines' prefix.
--   decided_by: The rule that gave the outcome.
--   parent_run_id: The host's run, for an engine that a host started.
--   date_inferred: True where the date or its year is not from the log's own lines.
--   exit_status: From `logscope run`; a death by signal N is 128+N.
--   peak_rss_mib: From `logscope run`: the most memory that its processes held.
--   path: Its file's path.
CREATE VIEW unique_runs AS
SELECT r.*, s.path
FROM runs r JOIN sources s USING (source_id) LEFT JOIN ({own_ids}) USING (run_id)
WHERE NOT EXISTS (FROM sources longer WHERE longer.source_id = s.contained_in)
    AND s.sha256 NOT IN (SELECT unnest(parts ->> '$[*].sha256') FROM sources WHERE parts IS NOT NULL)
QUALIFY rank() OVER (
    PARTITION BY coalesce(own_id, s.sha256 || ':' || r.line_no || ':' || coalesce(r.stream, ''))
    ORDER BY s.line_count DESC, s.path, s.generation DESC, r.line_no DESC
) = 1;

-- One row per start that never became ready. One whose file was written in the last five minutes may still be under way, and is left out.
--   run_id: The run.
--   line_no: The line of its warning.
--   phase: Where the start had got to.
CREATE VIEW never_ready AS
SELECT run_id, f.line_no, subject AS phase
FROM findings f JOIN runs r USING (run_id) JOIN sources USING (source_id)
WHERE f.kind = 'never_ready' AND NOT (
    f.rule = 'never_ready' AND file_stamp IS NOT NULL AND coalesce(epoch(now()) - epoch(modified_at) < {quiet_s}, false)
    AND coalesce(started_at > modified_at - INTERVAL 2 DAY, true)
);

-- Duration percentiles and failure rate of each pipeline stage.
--   stage: The stage's name.
--   runs: Runs that have it.
--   attempts: Its starts, also those with no duration.
--   failed_attempts: Those that failed.
--   failure_rate: Failed attempts over all attempts, 0 to 1.
--   p50_s: Median duration of the attempts that log one.
--   p90_s: Their 90th percentile.
--   p99_s: Their 99th percentile.
--   max_s: The longest.
--   never_ready: Starts that got no further, and did not fail either.
CREATE VIEW stage_stats AS
SELECT s.name AS stage, count(DISTINCT u.run_id) AS runs, count(*) AS attempts,
    count(*) FILTER (s.outcome = 'failed') AS failed_attempts,
    count(*) FILTER (s.outcome = 'failed') / count(*) AS failure_rate,
    median(duration_s) AS p50_s, quantile_cont(duration_s, 0.9) AS p90_s,
    quantile_cont(duration_s, 0.99) AS p99_s, max(duration_s) AS max_s, count(n.run_id) AS never_ready
FROM stages s JOIN unique_runs u USING (run_id) LEFT JOIN never_ready n ON n.run_id = u.run_id AND n.phase = s.name
GROUP BY s.name;

-- The model, GPU and build of each run, where its log names them.
--   run_id: The run.
--   model: Repository or model file.
--   gpu: The GPU's name, or several.
--   build: The engine's commit, build number or version.
--   model_name: The model without the folder or repository that it was loaded from.
CREATE VIEW run_setups AS
SELECT run_id, model, gpu, build,
    if(contains(model, name) AND regexp_matches(model, '[/\\]'), name, model) AS model_name
FROM runs LEFT JOIN ({setups}) USING (run_id);

-- One row per stall that is usual for its model: of five or more runs with a progress bar, four in five stall at that place.
--   run_id: The run.
--   line_no: The line of its finding.
--   fingerprint: The place.
--   runs: Runs of the model that stall there.
--   of_runs: Runs of the model with a progress bar.
CREATE VIEW usual_stalls AS
WITH stalls AS (
    SELECT run_id, f.line_no, fingerprint, model FROM findings f JOIN runs USING (run_id) WHERE rule = 'stall'
), places AS (
    SELECT model, fingerprint, count(DISTINCT run_id) AS runs FROM stalls GROUP BY ALL
), models AS (
    SELECT model, count(*) AS of_runs FROM runs SEMI JOIN progress_frames USING (run_id) GROUP BY ALL
)
SELECT run_id, line_no, fingerprint, runs, of_runs FROM stalls JOIN places USING (model, fingerprint) JOIN models USING (model)
WHERE of_runs >= 5 AND runs >= 0.8 * of_runs;

-- The text that users put on each fingerprint. Where groups have merged, it holds all their notes.
--   fingerprint: The group of failures.
--   note: Its notes, the oldest first, one to a line.
--   noted_at: When the latest was written, UTC.
CREATE VIEW known_failures AS
SELECT fingerprint, string_agg(text, chr(10) ORDER BY noted_at, note_id) AS note, max(noted_at) AS noted_at
FROM notes GROUP BY fingerprint;

-- Failures, and starts that never became ready, grouped by fingerprint. A message or advice that is not every member's begins with "For example". First and last seen are NULL where no log of the group has a date.
--   fingerprint: Equal for the same problem, whatever its names, paths and numbers.
--   kind: The class of problem, such as oom.
--   runs: Runs that have it.
--   first_seen: The start of the first of them.
--   last_seen: The start of the last.
--   example_run_id: One of them.
--   example_line_no: The failure's line in that run.
--   message: What happened in that run.
--   advice: What to change in that run.
--   category: The error underneath, where all members have the same.
--   stage: The stage, where all members have the same.
--   models: The members' models.
--   gpus: The members' GPUs.
--   occurrences: How often it happened, in all runs.
--   note: What users wrote on it.
CREATE VIEW failure_groups AS
WITH members AS (
    SELECT f.*, started_at, s.model, gpu, if(scope = 'stage', subject, NULL) AS stage
    FROM findings f JOIN unique_runs USING (run_id) JOIN run_setups s USING (run_id)
    WHERE {is_counted}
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

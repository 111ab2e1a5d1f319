-- The submissions whose services other submissions' logs report as failing.
--   submission_id: The submission whose service failed.
--   reports: Findings that report it.
--   reporting_runs: Runs whose logs hold them.
--   first_seen: The start of the first of those runs.
--   last_seen: The start of the last.
CREATE VIEW failing_services AS
SELECT subject AS submission_id, count(*) AS reports, count(DISTINCT run_id) AS reporting_runs,
    min(started_at) AS first_seen, max(started_at) AS last_seen
FROM findings JOIN unique_runs USING (run_id)
WHERE rule = 'foreign_request'
GROUP BY subject;

-- One row per submission header: how large its model is, and on what it ran.
--   run_id: The run.
--   size: Its parameters in billions, such as 24B; with none, its type, such as function.
--   parameters: Their count.
--   gpu: The GPU's name, or several.
--   gpus: How many in all.
CREATE VIEW submission_sizes AS
SELECT run_id, coalesce(printf(if(parameters < 1e9, '%.1fB', '%.0fB'), parameters / 1e9), submission_type) AS size,
    parameters, nullif(array_to_string(list_sort(json_keys(gpu_counts)), ' + '), '') AS gpu,
    nullif(list_sum(list_transform(gpu_counts ->> '$.*', lambda n: try_cast(n AS DOUBLE))), 0) AS gpus
FROM (SELECT *, if(model_num_parameters > 0, model_num_parameters, NULL) AS parameters FROM submissions);

-- One row per step that works through a model's weights, as a rate, beside the runs of a like size: within a quarter.
--   run_id: The run.
--   line_no: The step's line.
--   step: download, quantize, load or service_ready.
--   size: The model's size, such as 24B.
--   parameters_per_s: The model's parameters over the step's time.
--   usual_per_s: The median of the runs of a like size, this one included.
--   like_runs: Their number.
CREATE VIEW step_rates AS
WITH rates AS (
    SELECT run_id, line_no, name AS step, size, parameters, parameters / duration_s AS parameters_per_s
    FROM steps JOIN submission_sizes USING (run_id) SEMI JOIN unique_runs USING (run_id)
    WHERE name IN ('download', 'quantize', 'load', 'service_ready') AND duration_s > 0 AND parameters > 0
), usual AS (
    SELECT own.step, own.size, median(other.parameters_per_s) AS usual_per_s, count(DISTINCT run_id) AS like_runs
    FROM (SELECT step, size, avg(parameters) AS parameters FROM rates GROUP BY ALL) own JOIN rates other
        ON own.step = other.step AND other.parameters BETWEEN own.parameters / 1.25 AND own.parameters * 1.25
    GROUP BY ALL
)
SELECT run_id, line_no, step, size, parameters_per_s, usual_per_s, like_runs FROM rates JOIN usual USING (step, size);

-- One row per stretch between two points of a latency curve. At a latency L in it, one GPU serves throughput + slope * (L - from_s).
--   run_id: The run.
--   gpu: The GPU's name, or several.
--   size: The model's size, such as 24B.
--   from_s: The mean latency at its start.
--   to_s: That at its end.
--   throughput: Requests a second for each GPU, at its start.
--   slope: What that gains for a second of latency.
CREATE VIEW latency_segments AS
SELECT run_id, gpu, size, latency_mean_s AS from_s, lead(latency_mean_s) OVER curve AS to_s,
    p.throughput / coalesce(gpus, 1) AS throughput,
    (lead(p.throughput) OVER curve - p.throughput) / (to_s - from_s) / coalesce(gpus, 1) AS slope
FROM latency_points p JOIN submission_sizes USING (run_id) SEMI JOIN unique_runs USING (run_id)
WHERE latency_mean_s > 0 AND p.throughput > 0
WINDOW curve AS (PARTITION BY run_id ORDER BY latency_mean_s) QUALIFY to_s > from_s;

-- What one GPU serves of a model size, for each tenth of a second of latency that the logged curves reach, up to a minute.
--   gpu: The GPU's name, or several.
--   size: The model's size, such as 24B.
--   latency_s: The mean latency.
--   throughput: Requests a second for each GPU: the median of the curves, each interpolated.
--   runs: Runs whose curves reach that latency.
CREATE VIEW gpu_throughput AS
SELECT gpu, size, latency_s, median(throughput + slope * (latency_s - from_s)) AS throughput, count(*) AS runs
FROM (
    SELECT *, unnest(range(ceil(10 * least(from_s, 60))::BIGINT, ceil(10 * least(to_s, 60))::BIGINT)) / 10 AS latency_s
    FROM latency_segments
) GROUP BY ALL;

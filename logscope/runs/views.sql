-- One row per run with requests. Times and rates are of those that ended ok; a total has the wait in it only where total_has_wait.
--   run_id: The run.
--   requests: All its requests.
--   ok: Those that ended ok.
--   refused: Those answered with 4xx.
--   failed: Those that failed.
--   cancelled: Those whose client left.
--   unfinished: Those whose end is not in the log.
--   truncated: Those cut to fit the context.
--   queue_p50_ms: Median wait for a slot.
--   queue_p95_ms: 95th percentile of the wait for a slot.
--   queue_max_ms: Longest wait for a slot.
--   prompt_p50_ms: Median time to read a prompt.
--   prompt_p95_ms: 95th percentile of the time to read a prompt.
--   prompt_max_ms: Longest time to read a prompt.
--   total_p50_ms: Median time in all.
--   total_p95_ms: 95th percentile of the time in all.
--   total_max_ms: Longest time in all.
--   total_has_wait: Whether the totals include the wait, as a client's do.
--   input_tokens: Prompt tokens, cached ones included.
--   output_tokens: Tokens generated.
--   generation_tokens_per_s: Tokens over generation time: the speed that one request gets.
--   output_tokens_per_s: Tokens over span_s: the server's throughput.
--   cache_hit_rate: Cached prompt tokens over all, 0 to 1.
--   span_s: From the first request to the last.
--   full_s: How long all slots were busy.
CREATE VIEW request_stats AS
WITH sums AS (
    SELECT run_id, count(*) AS requests, count(*) FILTER (outcome = 'ok') AS ok,
        count(*) FILTER (outcome = 'refused') AS refused, count(*) FILTER (outcome = 'failed') AS failed,
        count(*) FILTER (outcome = 'cancelled') AS cancelled, count(*) FILTER (outcome = 'unfinished') AS unfinished,
        count(*) FILTER (truncated) AS truncated,
        quantile_cont(queue_ms, [0.5, 0.95, 1]) FILTER (outcome = 'ok') AS queue,
        quantile_cont(prompt_ms, [0.5, 0.95, 1]) FILTER (outcome = 'ok') AS prompt,
        quantile_cont(total_ms, [0.5, 0.95, 1]) FILTER (outcome = 'ok') AS total,
        bool_and(total_has_wait) FILTER (outcome = 'ok' AND total_ms IS NOT NULL) AS total_has_wait,
        sum(input_tokens) FILTER (outcome = 'ok') AS inputs, sum(output_tokens) AS outputs,
        sum(output_tokens) FILTER (generation_ms > 1) * 1000
            / sum(generation_ms) FILTER (generation_ms > 1 AND output_tokens IS NOT NULL) AS generation_tokens_per_s,
        sum(cached_tokens) FILTER (outcome = 'ok' AND input_tokens IS NOT NULL)
            / nullif(sum(input_tokens) FILTER (outcome = 'ok' AND cached_tokens IS NOT NULL), 0) AS cache_hit_rate,
        max(greatest(start_s, end_s)) - min(least(start_s, end_s)) AS span_s, sum(full_ms) / 1000 AS full_s
    FROM requests GROUP BY run_id
)
SELECT run_id, requests, ok, refused, failed, cancelled, unfinished, truncated,
    queue[1] AS queue_p50_ms, queue[2] AS queue_p95_ms, queue[3] AS queue_max_ms,
    prompt[1] AS prompt_p50_ms, prompt[2] AS prompt_p95_ms, prompt[3] AS prompt_max_ms,
    total[1] AS total_p50_ms, total[2] AS total_p95_ms, total[3] AS total_max_ms, total_has_wait,
    inputs::BIGINT AS input_tokens, outputs::BIGINT AS output_tokens, generation_tokens_per_s,
    outputs / nullif(span_s, 0) AS output_tokens_per_s, cache_hit_rate, span_s, full_s
FROM sums;

-- A run's clock in at most 13 equal steps, each with the figures of request_stats for the requests that began in it. Output and full time are spread over the steps that they fall in; a step with nothing has no row.
--   run_id: The run.
--   start_s: Where the step begins on the run's clock.
--   step_s: Its length.
--   started_at: Its date, where the log has dates.
--   requests: Requests that began in it.
--   ok: Those that ended ok.
--   refused: Those answered with 4xx.
--   failed: Those that failed.
--   cancelled: Those whose client left.
--   unfinished: Those whose end is not in the log.
--   queue_p50_ms: Median wait for a slot.
--   queue_p95_ms: 95th percentile of the wait for a slot.
--   queue_max_ms: Longest wait for a slot.
--   prompt_p50_ms: Median time to read a prompt.
--   prompt_p95_ms: 95th percentile of the time to read a prompt.
--   prompt_max_ms: Longest time to read a prompt.
--   total_p50_ms: Median time in all.
--   total_p95_ms: 95th percentile of the time in all.
--   total_max_ms: Longest time in all.
--   output_tokens_per_s: Tokens generated in it, over its length.
--   cache_hit_rate: Cached prompt tokens over all, 0 to 1.
--   full_s: How long all slots were busy in it.
CREATE VIEW request_steps AS
WITH scales AS (
    SELECT run_id, min(try(started_at - to_microseconds((start_s * 1e6)::BIGINT))) AS zero_at,
        (max(greatest(start_s, end_s)) - min(least(start_s, end_s))) / 12 AS least_s,
        coalesce(
            list_filter([1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200], lambda s: s >= least_s)[1],
            ceil(least_s / 86400) * 86400
        ) AS step_s
    FROM requests GROUP BY run_id HAVING least_s IS NOT NULL
), placed AS NOT MATERIALIZED (
    FROM requests JOIN scales USING (run_id) WHERE coalesce(start_s, end_s) IS NOT NULL
), begun AS (
    SELECT run_id, floor(coalesce(start_s, end_s) / step_s) AS step, count(*) AS requests,
        count(*) FILTER (outcome = 'ok') AS ok, count(*) FILTER (outcome = 'refused') AS refused,
        count(*) FILTER (outcome = 'failed') AS failed, count(*) FILTER (outcome = 'cancelled') AS cancelled,
        count(*) FILTER (outcome = 'unfinished') AS unfinished,
        quantile_cont(queue_ms, [0.5, 0.95, 1]) FILTER (outcome = 'ok') AS queue,
        quantile_cont(prompt_ms, [0.5, 0.95, 1]) FILTER (outcome = 'ok') AS prompt,
        quantile_cont(total_ms, [0.5, 0.95, 1]) FILTER (outcome = 'ok') AS total,
        sum(cached_tokens) FILTER (outcome = 'ok' AND input_tokens IS NOT NULL)
            / nullif(sum(input_tokens) FILTER (outcome = 'ok' AND cached_tokens IS NOT NULL), 0) AS cache_hit_rate
    FROM placed GROUP BY ALL
), spans AS (
    SELECT run_id, step_s, greatest(end_s - coalesce(generation_ms, 0) / 1000, coalesce(start_s, end_s)) AS from_s, end_s AS to_s,
        output_tokens AS tokens, NULL AS full_s
    FROM placed WHERE output_tokens IS NOT NULL AND end_s IS NOT NULL
    UNION ALL
    SELECT run_id, step_s, start_s + coalesce(queue_ms, 0) / 1000 AS from_s, from_s + full_ms / 1000, NULL, full_ms / 1000
    FROM placed WHERE full_ms > 0
), spread AS (
    SELECT run_id, step, sum(tokens * share) AS tokens, sum(full_s * share) AS full_s FROM (
        SELECT *, if(to_s > from_s, (least(to_s, (step + 1) * step_s) - greatest(from_s, step * step_s)) / (to_s - from_s), 1) AS share
        FROM (SELECT *, unnest(generate_series(floor(from_s / step_s)::BIGINT, floor(to_s / step_s)::BIGINT)) AS step FROM spans)
    ) GROUP BY ALL
)
SELECT run_id, step * step_s AS start_s, step_s, try(zero_at + to_seconds(step * step_s)) AS started_at,
    coalesce(COLUMNS('^(requests|ok|refused|failed|cancelled|unfinished)$'), 0) AS '\0',
    queue[1] AS queue_p50_ms, queue[2] AS queue_p95_ms, queue[3] AS queue_max_ms,
    prompt[1] AS prompt_p50_ms, prompt[2] AS prompt_p95_ms, prompt[3] AS prompt_max_ms,
    total[1] AS total_p50_ms, total[2] AS total_p95_ms, total[3] AS total_max_ms,
    tokens / step_s AS output_tokens_per_s, cache_hit_rate, full_s
FROM begun FULL JOIN spread USING (run_id, step) JOIN scales USING (run_id);

-- Why requests did not end ok: one row per run, outcome, status and wording, whatever the numbers in it.
--   run_id: The run.
--   outcome: refused or failed.
--   status: HTTP status, where known.
--   error: The first one's words; NULL where none are logged.
--   requests: How many.
--   line_no: Where the first one ended.
CREATE VIEW request_errors AS
SELECT run_id, outcome, status, arg_min(error, line_no) AS error, count(*) AS requests,
    min(coalesce(end_line_no, line_no)) AS line_no
FROM requests WHERE outcome IN ('refused', 'failed')
GROUP BY run_id, outcome, status, regexp_replace(error, '[0-9]+', '0', 'g');

-- One row per start in a crash loop: three or more starts of one process in a file that failed alike, with no start between that did not fail.
--   run_id: One start.
--   first_run_id: The loop's first start, which names the loop.
--   fingerprint: Of the root cause.
--   starts: Starts in the loop.
--   first_line_no: Where the first begins.
--   last_line_no: Where the last begins.
--   first_started_at: When the first began.
--   last_started_at: When the last began.
CREATE VIEW crash_loops AS
WITH streaks AS (
    SELECT run_id, source_id, r.line_no, started_at, fingerprint, r.kind,
        regexp_replace(coalesce(stream, ''), '\[[0-9]+\]|^[0-9]+$', '', 'g') AS process,
        count(*) FILTER (fingerprint IS NULL) OVER (PARTITION BY source_id, r.kind, process ORDER BY r.line_no) AS streak
    FROM runs r LEFT JOIN (SELECT run_id, fingerprint FROM findings WHERE is_root AND scope = 'process') USING (run_id)
    WHERE run_id NOT IN (SELECT run_id FROM ({own_ids}))
)
SELECT run_id, first_value(run_id) OVER loop AS first_run_id, fingerprint, count(*) OVER loop AS starts,
    min(line_no) OVER loop AS first_line_no, max(line_no) OVER loop AS last_line_no,
    min(started_at) OVER loop AS first_started_at, max(started_at) OVER loop AS last_started_at
FROM streaks WHERE fingerprint IS NOT NULL
WINDOW loop AS (
    PARTITION BY source_id, kind, process, streak, fingerprint ORDER BY line_no
    ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
)
QUALIFY starts >= 3;

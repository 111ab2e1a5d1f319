"""The rows behind the charts of one run. A run that has none of a kind gets an empty frame."""

from collections.abc import Callable

import polars as pl

from logscope.store.reader import Reader


def _of_run(query: str) -> Callable[[Reader, str], pl.DataFrame]:
    """A question whose one parameter is the run's id."""
    return lambda reader, run_id: reader.select(query, [run_id])


# Stages end to end, each with its steps.
waterfall = _of_run("""WITH placed AS (
        SELECT *, coalesce(sum(duration_s) OVER (ORDER BY line_no), 0) - coalesce(duration_s, 0) AS start_s
        FROM stages WHERE run_id = $1
    ), gaps AS (
        SELECT stage, attempt, max(line_no) AS line_no,
            sum(duration_s) FILTER (name = 'job') - coalesce(sum(duration_s) FILTER (within_job), 0) AS duration_s
        FROM steps WHERE run_id = $1 GROUP BY stage, attempt
    ), parts AS (
        SELECT stage, attempt, line_no, name, duration_s, if(name = 'unaccounted', name, 'step') AS state
        FROM steps WHERE run_id = $1 AND name <> 'job'
        UNION ALL
        SELECT stage, attempt, line_no, 'in no logged step', duration_s, 'unaccounted'
        FROM gaps WHERE duration_s > 0
    ), both_ AS (
        SELECT name || CASE WHEN attempt > 1 THEN ', attempt ' || attempt ELSE '' END AS name,
            if(name = 'unaccounted', name, outcome) AS state, start_s, duration_s,
            concat_ws(', ', coalesce(format('{:,.2f} s', duration_s), 'duration unknown'),
                nullif(outcome, 'succeeded'),
                nullif(retries, 0) || CASE retries WHEN 1 THEN ' retry' ELSE ' retries' END) AS caption,
            line_no, line_no AS stage_line
        FROM placed
        UNION ALL
        SELECT '↳ ' || replace(p.name, '_', ' '), state,
            start_s + sum(p.duration_s) OVER (PARTITION BY s.line_no ORDER BY p.line_no ROWS UNBOUNDED PRECEDING)
                - p.duration_s,
            p.duration_s, format('{:,.2f} s', p.duration_s), p.line_no, s.line_no
        FROM parts p JOIN placed s ON s.name = p.stage AND s.attempt = p.attempt
    )
    SELECT replace(name, 'unaccounted', 'in no logged step') AS name, state, start_s, duration_s, caption, line_no
    FROM both_ ORDER BY stage_line, line_no""")

# The frames of the progress bar that took longest. What a label has in brackets can change with each frame.
loading = _of_run(r"""WITH frames AS (
        SELECT *, regexp_replace(coalesce(label, ''), ' *\(.*\)$', '') AS bar FROM progress_frames WHERE run_id = $1
    ), longest AS (SELECT arg_max(bar, elapsed_s) AS bar, count(DISTINCT bar) AS bars FROM frames),
    stalls AS (SELECT line_no FROM findings WHERE run_id = $1 AND kind = 'stall')
    SELECT bar, bars, line_no, elapsed_s, 100 * done / nullif(total, 0) AS percent_done,
        CASE WHEN line_no IN (FROM stalls) AND gap_s = max(gap_s) OVER (PARTITION BY line_no)
            THEN 'stall of ' || gap_s::INT || ' s' END AS stall
    FROM (
        SELECT *, elapsed_s - lag(elapsed_s) OVER (ORDER BY line_no, elapsed_s, done) AS gap_s
        FROM frames JOIN longest USING (bar)
    ) ORDER BY line_no, elapsed_s, done""")

http_calls = _of_run("""SELECT method, path, status, count(*) AS calls, median(duration_ms) AS median_ms
    FROM http_requests WHERE run_id = ? GROUP BY ALL ORDER BY calls DESC""")

stress = _of_run("""SELECT row_number() OVER (ORDER BY line_no) AS request, round,
    if(ok, 'ok', 'failed') AS outcome, latency_s, line_no FROM stress_requests WHERE run_id = ?""")

latency_curve = _of_run("""UNPIVOT (
        SELECT batch_size, latency_mean_s AS Mean, latency_p50_s AS Median, latency_p90_s AS "90th percentile"
        FROM latency_points WHERE run_id = $1
    ) ON Mean, Median, "90th percentile" INTO NAME statistic VALUE latency_s""")

phases = _of_run("""UNPIVOT (
        SELECT max(load_ms) / 1000 AS "Load", sum(prompt_ms) / 1000 AS Prompt, sum(eval_ms) / 1000 AS Generation
        FROM timings WHERE run_id = $1
    ) ON "Load", Prompt, Generation INTO NAME phase VALUE time_s""")

memory = _of_run("""SELECT device || ', ' || purpose AS buffer, sum(size_mib) AS size_mib FROM llama_buffers
    WHERE run_id = ? GROUP BY 1 ORDER BY 1""")

timed_requests = _of_run("""SELECT eval_tokens_per_s, line_no,
        coalesce(context_tokens, coalesce(cached_tokens, 0) + prompt_tokens + eval_tokens) AS depth
    FROM timings WHERE run_id = ? ORDER BY line_no""")

# Each row is named by the settings that the run sweeps, or else by its model. Models of one type differ in their files.
bench = _of_run("""WITH pairs AS (
        SELECT line_no, e.key, e.value ->> '$' AS value FROM bench_results, json_each(settings) e WHERE run_id = $1
        AND e.key NOT IN ('test_time', 'n_prompt', 'n_gen', 'n_depth', 'size', 'params', 'model_size',
            'model_n_params', 'model_filename')
        UNION ALL
        SELECT line_no, 'file', coalesce(settings ->> 'model_filename', settings ->> 'size') AS file
        FROM bench_results WHERE run_id = $1 QUALIFY count(DISTINCT file) OVER (PARTITION BY model) > 1
    ), swept AS (
        SELECT line_no,
            string_agg(if(key IN ('model_type', 'file'), value, key || ' ' || value), ', ' ORDER BY key) AS setting
        FROM pairs
        WHERE key IN (SELECT key FROM pairs GROUP BY 1 HAVING count(DISTINCT value) > 1) GROUP BY 1
    )
    SELECT test, coalesce(setting, model) AS setting, tokens_per_s, stddev, line_no
    FROM bench_results LEFT JOIN swept USING (line_no)
    WHERE run_id = $1 ORDER BY line_no""")

batched_bench = _of_run("""SELECT pp AS prompt_length, tg AS generated, b AS sequences,
    s_pp_per_s AS prompt_tokens_per_s, s_tg_per_s AS eval_tokens_per_s, line_no
    FROM batched_results WHERE run_id = ? ORDER BY line_no""")

quality = _of_run("""SELECT metric, value::VARCHAR AS value, error::VARCHAR AS error, line_no FROM quality_results
    WHERE run_id = ? ORDER BY line_no""")

# A host's engines, from the first line about each to the last. `start_s` is a line's number unless all have dates.
engines = _of_run("""WITH hosted AS (SELECT run_id, source_id FROM runs WHERE parent_run_id = $1), about AS (
        SELECT run_id, line_no FROM lines SEMI JOIN hosted USING (run_id)
        UNION ALL SELECT run_id, line_no FROM findings SEMI JOIN hosted USING (run_id)
        UNION ALL SELECT run_id, line_no FROM requests SEMI JOIN hosted USING (run_id)
    ), lives AS (
        SELECT about.run_id, min(line_no) AS first_line, max(line_no) AS last_line,
            epoch(min(logged_at)) AS first_s, epoch(max(logged_at)) AS last_s
        FROM about JOIN hosted USING (run_id) JOIN lines USING (source_id, line_no) GROUP BY 1
    )
    SELECT run_id, coalesce(model, 'an unnamed model') AS name, outcome AS state,
        bool_and(first_s IS NOT NULL) OVER () AS is_dated,
        if(is_dated, first_s - min(first_s) OVER (), first_line) AS start_s,
        if(is_dated, last_s - first_s, last_line - first_line) AS duration_s,
        outcome AS caption
    FROM runs JOIN lives USING (run_id) ORDER BY first_line""")

captured_memory = _of_run("""UNPIVOT (
        SELECT logged_at, rss_mib AS Resident, gpu_mib AS GPU FROM memory_samples WHERE run_id = $1
    ) ON Resident, GPU INTO NAME memory VALUE size_mib""")

captured_facts = _of_run("SELECT replace(name, '_', ' ') AS fact, value FROM captured_facts WHERE run_id = ?")

load_tests = _of_run("SELECT * EXCLUDE (run_id, line_no), line_no FROM load_tests WHERE run_id = ? ORDER BY line_no")

# Every mismatch, then the first of the others.
checks = _of_run("""SELECT verdict, replace(name, '_', ' ') AS figure, logged, derived, line_no FROM (
        (FROM checks WHERE run_id = $1 AND verdict = 'mismatch')
        UNION ALL (FROM checks WHERE run_id = $1 AND verdict <> 'mismatch' ORDER BY line_no LIMIT 1000)
    ) ORDER BY verdict = 'mismatch' DESC, line_no""")


def settings(reader: Reader, run_id: str, table: str) -> pl.DataFrame:
    """What the log gives of the run's one row in `table`."""
    rows = reader.select(f"SELECT * EXCLUDE (run_id, line_no) FROM {table} WHERE run_id = ? LIMIT 1", [run_id])
    known = [(column.name, str(value)) for column in rows for value in column.drop_nulls()]
    return pl.DataFrame(known, schema=["setting", "value"], orient="row")


def top_tokens(reader: Reader, run_id: str, column: str) -> pl.DataFrame:
    query = f"""SELECT 'Token ' || (place - 1) AS token, logit FROM (
            SELECT unnest({column}) AS logit, generate_subscripts({column}, 1) AS place
            FROM logit_references WHERE run_id = ?
        ) WHERE logit IS NOT NULL ORDER BY logit DESC"""
    return reader.select(query, [run_id])

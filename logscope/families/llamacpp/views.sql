-- One row per timing block or bench row of unique_runs, with its model, build, device and rates.
--   run_id: The run.
--   line_no: The timing block's or bench row's line.
--   model: The model, as the log names it.
--   build: llama.cpp's commit, else its build number.
--   device: The GPU or CPU that did the work; NULL where the log does not show it.
--   prompt_tokens_per_s: Speed of reading the prompt.
--   eval_tokens_per_s: Speed of generation; NULL for a single token.
--   model_file: A bench row's file and size, as far as given. They tell apart models of one type.
CREATE VIEW speeds AS
WITH places AS (
    SELECT run_id, coalesce(build_commit, build::VARCHAR) AS build, gpu, cpu,
        CASE
            WHEN run_id IN (SELECT run_id FROM findings WHERE kind = 'gpu_unused') THEN coalesce(cpu, 'CPU')
            WHEN gpu_layers = 0 THEN coalesce(cpu, 'CPU')
            WHEN gpu IS NOT NULL OR gpu_layers > 0 THEN coalesce(gpu, 'GPU')
            WHEN cpu IS NOT NULL OR run_id IN (SELECT run_id FROM llama_buffers WHERE device LIKE 'CPU%' AND purpose = 'kv')
                THEN coalesce(cpu, 'CPU')
        END AS device
    FROM llama_configs
)
SELECT run_id, t.line_no, r.model, build, device, prompt_tokens_per_s,
    CASE WHEN eval_tokens IS DISTINCT FROM 1 THEN eval_tokens_per_s END AS eval_tokens_per_s, NULL AS model_file
FROM timings t JOIN unique_runs r USING (run_id) JOIN places USING (run_id)
UNION ALL
SELECT run_id, b.line_no, b.model, coalesce(settings ->> 'build_commit', build),
    CASE WHEN b.gpu_layers = 0 OR backend IN ('CPU', 'BLAS') THEN coalesce(cpu, 'CPU') ELSE coalesce(gpu, backend) END,
    CASE WHEN n_gen = 0 THEN tokens_per_s END, CASE WHEN n_prompt = 0 THEN tokens_per_s END,
    nullif(concat_ws(', ', parse_filename(settings ->> 'model_filename'), coalesce(
        settings ->> 'size', printf('%.2f GiB', try_cast(settings ->> 'model_size' AS DOUBLE) / 2 ** 30)
    )), '')
FROM bench_results b SEMI JOIN unique_runs USING (run_id) JOIN places USING (run_id);

-- Median tokens a second by model, build and device.
--   model: The model, as the log names it.
--   build: llama.cpp's commit, else its build number.
--   device: The GPU or CPU that did the work.
--   runs: Runs with this setup.
--   measurements: Their timing blocks and bench rows.
--   prompt_tokens_per_s: Median speed of reading the prompt.
--   eval_tokens_per_s: Median speed of generation.
--   model_file: For bench rows, the file and its size.
CREATE VIEW token_rates AS
SELECT s.model, build, device, count(DISTINCT run_id) AS runs, count(*) AS measurements,
    median(prompt_tokens_per_s) AS prompt_tokens_per_s, median(eval_tokens_per_s) AS eval_tokens_per_s, model_file
FROM speeds s
GROUP BY s.model, model_file, build, device;

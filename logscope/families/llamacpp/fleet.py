"""What sets one llama.cpp run apart from another, and the speeds that the digest follows."""

from logscope.runs.family import Fleet

FLEET = Fleet(
    setups="SELECT run_id, gpu, coalesce(build_commit, build::VARCHAR) AS build FROM llama_configs",
    # Short prompts are read at a lower rate than long ones, and requests that run at once share the machine.
    speeds="""
        WITH timed AS (SELECT t.*, model, cpu FROM timings t JOIN runs USING (run_id) JOIN llama_configs USING (run_id))
        SELECT run_id, model, 'start-up' AS name, 's' AS unit, load_ms / 1000 AS value, cpu AS workload,
            logged_at FROM timed
        UNION ALL
        SELECT run_id, model, 'prompt reading', 'tokens/s', prompt_tokens_per_s,
            concat_ws(' ', cpu, floor(log(4, greatest(prompt_tokens, 1)))), logged_at FROM timed
        UNION ALL
        SELECT run_id, model, 'generation', 'tokens/s', eval_tokens_per_s, concat_ws(' ', cpu, concurrency), logged_at
        FROM timed WHERE eval_tokens IS DISTINCT FROM 1
        UNION ALL
        SELECT run_id, model, test, 'tokens/s', tokens_per_s, concat_ws(' ', cpu, backend, b.n_threads, b.gpu_layers),
            NULL
        FROM bench_results b JOIN llama_configs USING (run_id)""",
)

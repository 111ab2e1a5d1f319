"""A serving engine as a family: its own grammars, run and causes, and all that the two share."""

from logscope.families.serving import comparison
from logscope.families.serving.advice import CHANGED_ERRORS
from logscope.families.serving.checks import CHECKS
from logscope.families.serving.findings import RULES
from logscope.families.serving.run import ServingRun
from logscope.families.serving.summary import setup, summary
from logscope.families.serving.tables import TABLES
from logscope.runs.family import Family, Fleet


def serving_family(kind: str, run: type[ServingRun], shapes: tuple[str, ...] = ()) -> Family:
    return Family(
        kind=kind,
        run=run,
        grammars=(f"{kind}/engine", "serving/common"),
        catch_alls=(f"{kind}/chatter", "serving/chatter"),
        shapes=shapes,
        causes=(f"{kind}/failures", "serving/failures"),
        follow_ons=(f"{kind}/follow_ons", "serving/follow_ons"),
        changed_errors=CHANGED_ERRORS,
        tables=TABLES,
        fleet=_fleet(kind),
        work_tables=("load_samples",),
        findings=RULES,
        checks=CHECKS,
        summary=summary,
        setup=setup,
        compared_settings=comparison.settings,
        culprits=("version", "tensor_parallel", "n_ctx", "memory_fraction", "quantization", "dtype", "max_running"),
        compared_timings=comparison.timings,
    )


def _fleet(kind: str) -> Fleet:
    """A server's rate depends on how many requests run, so only samples of a like and steady load are compared."""
    own = f"(SELECT run_id, model FROM runs WHERE kind = '{kind}')"
    return Fleet(
        peers=f"SELECT run_id, '{kind} ' || model AS peers FROM {own}",
        loads=f"FROM load_samples SEMI JOIN {own} USING (run_id)",
        setups=f"SELECT run_id, gpu, version AS build FROM serving_configs JOIN {own} USING (run_id)",
        speeds=f"""
            WITH steady AS (
                FROM load_samples JOIN {own} USING (run_id)
                JOIN (SELECT run_id, tensor_parallel FROM serving_configs) USING (run_id)
                QUALIFY running > 0 AND lag(running) OVER (PARTITION BY run_id, engine ORDER BY line_no) > 0
            ), tests AS (
                SELECT *, concat_ws(' ', requests, request_rate, max_concurrency, round(log2(1 + abs(input_tokens))))
                    AS workload
                FROM load_tests JOIN {own} USING (run_id)
            )
            SELECT run_id, model, 'generation' AS name, 'tokens/s' AS unit, output_tokens_per_s / running AS value,
                concat_ws(' ', tensor_parallel, round(2 * log2(running))) AS workload, logged_at
            FROM steady WHERE output_tokens_per_s > 0
            UNION ALL
            SELECT run_id, model, 'benchmark throughput', 'tokens/s', output_tokens_per_s, workload, NULL FROM tests
            UNION ALL
            SELECT run_id, model, 'benchmark first token', 's', first_token_p50_ms / 1000, workload, NULL FROM tests""",
    )

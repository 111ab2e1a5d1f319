"""What `explain` and `report` say of a serving run, besides its findings."""

from logscope.diagnose.findings import counted
from logscope.families.serving.comparison import columns
from logscope.runs.family import Setup
from logscope.runs.summaries import WANTED, Sentences
from logscope.tables.define import Queries

_LEAST_SHOWN_S = 0.5


def setup(reader: Queries, run_id: str) -> Setup:
    return Setup(columns(reader, run_id))


def summary(reader: Queries, run_ids: list[str]) -> Sentences:
    yield from _settings(reader, run_ids)
    yield from _start_up(reader, run_ids)
    yield from _load(reader, run_ids)
    yield from _load_tests(reader, run_ids)


def _settings(reader: Queries, run_ids: list[str]) -> Sentences:
    query = f"""SELECT run_id, concat_ws(', ', 'version ' || version, architecture, quantization, 'context ' || n_ctx,
        'tensor parallel ' || nullif(tensor_parallel, 1), 'data parallel ' || nullif(data_parallel, 1),
        'weights ' || weights_gib || ' GiB' || if(tensor_parallel > 1, ' a worker', ''),
        'KV cache ' || format('{{:,}}', kv_cache_tokens) || ' tokens', 'drafts by ' || speculative,
        round(100 * draft_acceptance)::BIGINT || '% of drafts accepted')
        FROM serving_configs WHERE {WANTED}"""
    return ((run_id, f"Settings: {settings}.") for run_id, settings in reader.tuples(query, [run_ids]) if settings)


def _start_up(reader: Queries, run_ids: list[str]) -> Sentences:
    query = f"""WITH parts AS (
            SELECT run_id, stage AS name,
                string_agg(format('{{}} {{:,.1f}} s', name, duration_s), ', ' ORDER BY line_no, name) AS steps
            FROM steps WHERE {WANTED} AND duration_s >= {_LEAST_SHOWN_S} GROUP BY ALL
        )
        SELECT run_id, sum(duration_s), any_value(name) FILTER (outcome <> 'succeeded'), bool_or(outcome = 'failed'),
            string_agg(format('{{}} {{:,.1f}} s', name, duration_s) || coalesce(' (' || steps || ')', ''), ', '
                ORDER BY line_no, name) FILTER (duration_s >= {_LEAST_SHOWN_S})
        FROM stages LEFT JOIN parts USING (run_id, name) WHERE {WANTED} GROUP BY 1"""
    for run_id, total, unfinished, has_failed, phases in reader.tuples(query, [run_ids]):
        if phases:
            yield run_id, f"Start-up {'so far ' if unfinished else ''}{total:,.0f} s: {phases}."
        if unfinished:
            yield run_id, f"It failed in {unfinished}." if has_failed else f"The log stops in {unfinished}."


def _load(reader: Queries, run_ids: list[str]) -> Sentences:
    query = f"""SELECT run_id, count(*), concat_ws(', ', 'up to ' || max(running) || ' running',
            max(waiting) || ' waiting', round(100 * max(kv_used))::BIGINT || '% of the KV cache'),
        median(output_tokens_per_s) FILTER (running > 0) FROM load_samples WHERE {WANTED} GROUP BY 1"""
    for run_id, count, peaks, rate in reader.tuples(query, [run_ids]):
        speed = f"; median {rate:,.1f} tokens/s while busy" if rate else ""
        yield run_id, f"{counted(count, 'load sample')}: {peaks}{speed}."


def _load_tests(reader: Queries, run_ids: list[str]) -> Sentences:
    query = f"""SELECT run_id, count(*) OVER (PARTITION BY run_id), concat_ws(', ', requests || ' requests',
            format('{{:,.1f}} tokens/s', output_tokens_per_s),
            format('first token {{:,.0f}} ms (median)', first_token_p50_ms),
            format('{{:,.0f}} ms (p99)', first_token_p99_ms))
        FROM load_tests WHERE {WANTED}
        QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY output_tokens_per_s DESC NULLS LAST, line_no) = 1"""
    for run_id, count, figures in reader.tuples(query, [run_ids]):
        yield run_id, f"{'Benchmark' if count == 1 else f'{count:,} benchmarks; the fastest'}: {figures}."

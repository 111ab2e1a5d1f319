"""The stored runs as Prometheus metrics. No label holds a model, path or message, so their number stays small."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from logscope.errors import LogscopeError
from logscope.families import FAMILIES, FAMILY_OF
from logscope.safe_text import printable
from logscope.store import counters
from logscope.store.reader import Reader
from logscope.store.schema import of_all_families

MOST_STAGES = 30
_LONGEST_STAGE = 80
_STAGE_BUCKETS_S = (1, 5, 15, 60, 180, 600, 1800, 3600, 10800)
_REQUEST_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_REQUEST_TIMES = {
    "duration": ("total_ms", "A request's total time, as the server logs it; some leave out the wait for a slot."),
    "prompt": ("prompt_ms", "Time spent reading a request's prompt. It leaves out the wait for a slot."),
    "queue": ("queue_ms", "A request's wait for a slot, where the log shows it."),
}
_COUNT_BUCKETS = (0, 1, 4, 16, 64, 256, 1024)
_LOADS = {
    "running_requests": ("running", _COUNT_BUCKETS, "Requests being served"),
    "waiting_requests": ("waiting", _COUNT_BUCKETS, "Requests in the queue"),
    "kv_cache_usage_ratio": ("kv_used", (0.25, 0.5, 0.75, 0.9, 0.95), "The share of the KV cache in use"),
}
_FAMILIES = "(SELECT run_id, kind AS family FROM unique_runs)"
_LOAD_SAMPLES = of_all_families(family.fleet.loads for family in FAMILIES)
_REQUESTS = f"requests JOIN {_FAMILIES} USING (run_id)"
# The oldest names keep their labels, so that a new stage takes no counts from another series.
_STAGES = f"""(
    WITH named AS (
        SELECT s.name FROM stages s JOIN unique_runs USING (run_id)
        GROUP BY 1 ORDER BY min(started_at), 1 LIMIT {MOST_STAGES}
    )
    SELECT family, if(name IN (FROM named), left(name, {_LONGEST_STAGE}), 'other') AS stage, duration_s
    FROM stages JOIN {_FAMILIES} USING (run_id))"""


@dataclass(frozen=True)
class _Collector:
    collect: Callable[[], Iterable[Metric]]


def expose(collect: Callable[[], Iterable[Metric]], port: int | None, on_ready: Callable[[str], None]) -> str:
    """`collect` is called for each scrape, so that a watcher can write between them."""
    registry = CollectorRegistry()
    registry.register(_Collector(collect))
    text = generate_latest(registry).decode()
    if port is None:
        return text
    try:
        server, _ = start_http_server(port, "127.0.0.1", registry)
    except (OSError, OverflowError) as error:
        raise LogscopeError(f"cannot listen on port {port}: {error.args[-1]}") from error
    with server, suppress(KeyboardInterrupt):
        try:
            on_ready(f"http://127.0.0.1:{server.server_port}/metrics")
            threading.Event().wait()
        finally:
            server.shutdown()
    return text


def metrics(reader: Reader) -> Iterator[Metric]:
    yield _runs(reader)
    for severity in ("failure", "warning"):
        labels = ["family", "kind", "category", "scope"]
        found = GaugeMetricFamily(f"logscope_{severity}s", f"Occurrences of each kind of {severity}.", labels=labels)
        query = f"""SELECT family, kind, coalesce(category, kind), scope, sum(occurrences)
            FROM findings JOIN {_FAMILIES} USING (run_id) WHERE severity = '{severity}' GROUP BY ALL"""
        yield _valued(reader, found, query)
    unready = GaugeMetricFamily("logscope_never_ready", "Starts that never became ready.", labels=["family"])
    query = f"""SELECT family, count(run_id) FROM unnest({list(FAMILY_OF)}) k(family)
        LEFT JOIN (FROM never_ready JOIN {_FAMILIES} USING (run_id)) USING (family) GROUP BY 1"""
    yield _valued(reader, unready, query)
    stages = HistogramMetricFamily(
        "logscope_stage_duration_seconds", "Stages and start-up phases that ended.", labels=["family", "stage"]
    )
    yield _bucketed(reader, stages, f"SELECT family, stage, duration_s AS value FROM {_STAGES}", _STAGE_BUCKETS_S)
    yield from _requests(reader)
    for name, (column, meaning) in _REQUEST_TIMES.items():
        times = HistogramMetricFamily(f"logscope_request_{name}_seconds", meaning, labels=["family"])
        query = f"SELECT family, {column} / 1000 AS value FROM {_REQUESTS} WHERE outcome = 'ok'"
        yield _bucketed(reader, times, query, _REQUEST_BUCKETS_S)
    for name, (column, bounds, meaning) in _LOADS.items():
        loads = HistogramMetricFamily(f"logscope_{name}", f"{meaning}, at each load sample.", labels=["family"])
        query = f"SELECT family, {column} AS value FROM ({_LOAD_SAMPLES}) JOIN {_FAMILIES} USING (run_id)"
        yield _bucketed(reader, loads, query, bounds)
    last = GaugeMetricFamily("logscope_last_log_timestamp_seconds", "When the newest stored log was last written.")
    yield _valued(reader, last, "SELECT epoch(max(modified_at)) AS newest FROM sources HAVING newest IS NOT NULL")


def _runs(reader: Reader) -> Metric:
    """A gauge, since a run moves between outcomes as its log grows. Zeros let delta() see the first failure."""
    query = f"""SELECT kind, outcome, count(run_id)
        FROM unnest({list(FAMILY_OF)}) k(kind) CROSS JOIN unnest(['succeeded', 'failed', 'incomplete']) o(outcome)
        LEFT JOIN unique_runs USING (kind, outcome) GROUP BY ALL"""
    return _valued(reader, GaugeMetricFamily("logscope_runs", "Stored runs.", labels=["family", "outcome"]), query)


def _requests(reader: Reader) -> Iterator[Metric]:
    ended = CounterMetricFamily("logscope_requests", "Inference requests that ended.", labels=["family", "outcome"])
    meaning = "Tokens of the requests that were answered. The cached ones are part of the input."
    tokens = CounterMetricFamily("logscope_tokens", meaning, labels=["family", "type"])
    for family, counter, total in reader.tuples(counters.TOTALS):
        (tokens if counter in counters.TOKENS else ended).add_metric([family, counter], total)
    yield ended
    meaning = "Requests in flight where their log stops."
    query = f"SELECT family, count(*) FILTER (outcome = 'unfinished') FROM {_REQUESTS} GROUP BY 1"
    yield _valued(reader, GaugeMetricFamily("logscope_unfinished_requests", meaning, labels=["family"]), query)
    yield tokens


def _valued(reader: Reader, metric: GaugeMetricFamily, query: str) -> Metric:
    """`query` gives the labels, then the value."""
    for *labels, value in reader.tuples(f"FROM ({query}) ORDER BY ALL"):
        metric.add_metric(labels, value)
    return metric


def _bucketed(reader: Reader, metric: HistogramMetricFamily, query: str, bounds: Sequence[float]) -> Metric:
    """`query` gives the labels, then `value`."""
    buckets = ", ".join(f"count(*) FILTER (value <= {bound})" for bound in bounds)
    counting = f"""SELECT * EXCLUDE (value), [{buckets}, count(*)], sum(value) FROM ({query})
        WHERE value >= 0 GROUP BY ALL ORDER BY ALL"""
    names = [*map(floatToGoString, bounds), "+Inf"]
    for *labels, counts, total in reader.tuples(counting):
        metric.add_metric(list(map(printable, labels)), list(zip(names, counts, strict=True)), total)
    return metric

"""A summary of a server's requests: how they ended, how long they took, and what the log cannot show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from typing import Any

from logscope.runs.summaries import WANTED
from logscope.store.reader import Reader
from logscope.store.schema import literal, with_copies

OUTCOMES = ("ok", "refused", "failed", "cancelled", "unfinished")
_MOST_REASONS = 5
_MOST_SLOWEST = 3
_LEAST_FOR_STEPS = 10
_NOTABLE_SHARE = 0.2
# In a query that begins with this, an engine's requests are its host's. Only dates can put them on the host's clock.
_AS_THEIR_HOSTS = """WITH requests AS (
    SELECT q.* REPLACE (host AS run_id, start_s + later_s AS start_s, end_s + later_s AS end_s, NULL::DOUBLE AS full_ms)
    FROM main.requests q JOIN (
        SELECT r.run_id, h.run_id AS host, epoch(r.started_at - h.started_at) AS later_s
        FROM runs r JOIN runs h ON h.run_id = coalesce(r.parent_run_id, r.run_id)
    ) USING (run_id)
)"""


@dataclass(frozen=True)
class Spread:
    p50_ms: float
    p95_ms: float
    max_ms: float


@dataclass(frozen=True)
class Reason:
    outcome: str
    status: int | None
    error: str | None
    requests: int
    line_no: int


@dataclass(frozen=True)
class Slow:
    line_no: int
    end_line_no: int | None
    outcome: str
    total_ms: float
    queue_ms: float | None
    input_tokens: int | None
    output_tokens: int | None
    prompt_ms: float | None
    generation_ms: float | None
    likely_queue_ms: float | None
    load_ms: float | None
    held_ms: float | None
    held_by_tokens: int | None
    reason: str | None = None

    def explained(self) -> "Slow":
        """With each delay that is a good part of its time, or else the phase that is most of it."""
        least, guess = _NOTABLE_SHARE * self.total_ms, self.likely_queue_ms
        delays = (
            (self.load_ms, "its model was being loaded"),
            (self.queue_ms or guess, f"it {'likely ' * (not self.queue_ms)}waited for a slot"),
            (self.held_ms, f"another request's prompt of {self.held_by_tokens or 0:,} tokens held it up"),
        )
        phases = ((self.prompt_ms, "its prompt was read"), (self.generation_ms, "its answer was generated"))
        found = [(ms, what) for ms, what in delays if ms and ms >= least]
        found = found or [(ms, what) for ms, what in phases if ms and 2 * ms >= self.total_ms - (self.queue_ms or 0)]
        return replace(self, reason="; ".join(f"{what} for {ms / 1000:,.1f} s" for ms, what in found) or None)


@dataclass(frozen=True)
class Step:
    start_s: float
    step_s: float
    started_at: datetime | None
    requests: int
    ok: int
    queue_p95_ms: float | None
    prompt_p95_ms: float | None
    total_p50_ms: float | None
    total_p95_ms: float | None
    total_max_ms: float | None
    output_tokens_per_s: float | None
    cache_hit_rate: float | None
    full_s: float | None


@dataclass
class Traffic:
    """Times are of the requests that ended ok. None is for what the log does not show."""

    requests: int
    outcomes: dict[str, int]
    wait: Spread | None
    prompt: Spread | None
    total: Spread | None
    truncated: int
    total_has_wait: bool | None
    input_tokens: int | None
    output_tokens: int | None
    generation_tokens_per_s: float | None
    output_tokens_per_s: float | None
    cache_hit_rate: float | None
    span_s: float | None
    full_s: float | None
    reasons: list[Reason] = field(default_factory=list)
    slowest: list[Slow] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    not_shown: list[str] = field(default_factory=list)


_FIGURES = [column.name for column in fields(Traffic)][5:14]
_SPREADS = [f"{time}_{rank}_ms" for time in ("queue", "prompt", "total") for rank in ("p50", "p95", "max")]


def of_runs(reader: Reader, run_ids: Sequence[str], hosts: Sequence[str] = ()) -> dict[str, Traffic]:
    """A summary for each of these runs that has requests. That of one of the `hosts` includes its engines'."""
    found = _of_runs(reader, [run_id for run_id in run_ids if run_id not in hosts], "")
    return found | _of_runs(reader, hosts, _AS_THEIR_HOSTS) if hosts else found


def _of_runs(reader: Reader, run_ids: Sequence[str], scope: str) -> dict[str, Traffic]:
    query = f"{scope} SELECT DISTINCT run_id FROM requests WHERE {WANTED}"
    served = [row[0] for row in reader.tuples(query, [list(run_ids)])]
    if not served:
        return {}
    columns = ", ".join([*OUTCOMES, *_SPREADS, *_FIGURES])
    query = f"{scope} SELECT run_id, requests, {columns} FROM {with_copies('request_stats')}"
    found = {run_id: _traffic(row) for run_id, *row in reader.tuples(f"{query} WHERE {_among(served)}")}
    query = f"""{scope} SELECT run_id, {_columns(Reason)} FROM {with_copies("request_errors")} WHERE {_among(served)}
        QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY requests DESC, line_no) <= {_MOST_REASONS}
        ORDER BY requests DESC, line_no"""
    for run_id, *row in reader.tuples(query):
        found[run_id].reasons.append(Reason(*row))
    logged = _columns(Slow).removesuffix(", reason")
    query = f"""{scope} SELECT run_id, unnest(max_by(row({logged}), total_ms, {_MOST_SLOWEST}))
        FROM requests WHERE {_among(served)} AND total_ms >= $1 GROUP BY 1"""
    for run_id, row in reader.tuples(query, [min(map(_least_slow_ms, found.values()))]):
        found[run_id].slowest.append(Slow(*row).explained())
    if busy := [run_id for run_id, traffic in found.items() if traffic.requests >= _LEAST_FOR_STEPS]:
        query = f"""{scope} SELECT run_id, {_columns(Step)} FROM {with_copies("request_steps")}
            WHERE {_among(busy)} ORDER BY start_s"""
        for run_id, *row in reader.tuples(query):
            found[run_id].steps.append(Step(*row))
    return found


def _least_slow_ms(traffic: Traffic) -> float:
    """With many requests the slowest all lie above the 95th percentile, so the rest need no sorting."""
    return traffic.total.p95_ms if traffic.total and traffic.outcomes["ok"] > 100 * _MOST_SLOWEST else 0


def _among(run_ids: Sequence[str]) -> str:
    """DuckDB filters before a view's aggregates only for a literal list, not for a parameter."""
    return f"run_id IN ({', '.join(map(literal, run_ids))})"


def _columns(row_class: type) -> str:
    return ", ".join(column.name for column in fields(row_class))


def _traffic(row: Sequence[Any]) -> Traffic:
    count, outcomes, times, figures = row[0], row[1:6], row[6:15], row[15:]
    wait, prompt, total = (None if times[n] is None else Spread(*times[n : n + 3]) for n in (0, 3, 6))
    traffic = Traffic(count, dict(zip(OUTCOMES, outcomes, strict=True)), wait, prompt, total, *figures)
    traffic.not_shown = list(_not_shown(traffic))
    return traffic


def _not_shown(traffic: Traffic) -> Iterator[str]:
    if not traffic.outcomes["ok"]:
        return
    if traffic.total is None:
        yield "how long a request took"
    elif not traffic.total_has_wait:
        yield "the wait for a slot, so clients may have waited longer than these times"
    elif traffic.wait is None:
        yield "which part of a total was waiting or loading the model"
    if traffic.span_s is None:
        yield "when requests came, or how long the slots were full"
    if traffic.input_tokens is None and traffic.output_tokens is None:
        yield "token counts"
        if not traffic.outcomes["cancelled"]:
            yield "whether a stream that began with 200 was read to its end"

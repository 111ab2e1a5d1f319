"""A run's requests as items: their lengths, shared prefixes and overlap."""

from dataclasses import asdict, dataclass, replace

from logscope.diagnose.findings import counted
from logscope.families.llamacpp.tables import LlamaConfig, Timing
from logscope.replay.llamacpp.plans import Figures, Item
from logscope.replay.llamacpp.work import can_be_sent, usable_count
from logscope.replay.plans import from_data
from logscope.store.reader import Reader
from logscope.tables.core import Finding, Request

MOST_REQUESTS = 32
_MOST_SLOTS = 256
_TIMED = "run_id = $1 AND (prompt_ms > 0 AND prompt_tokens > 0 OR eval_ms > 0 AND eval_tokens > 0)"
_AROUND = """run_id = ? AND line_no <= ? AND (end_line_no >= ? OR outcome = 'unfinished')
    QUALIFY row_number() OVER (ORDER BY line_no) <= 1000"""
_BUDGET_SHARE = 0.7


@dataclass(frozen=True)
class _Span:
    """When an item held its slot: in seconds where the log has a clock, else in lines."""

    item: Item
    start: float
    end: float


def requests(
    reader: Reader, config: LlamaConfig, failure: Finding | None, seconds: float
) -> tuple[list[Item], list[str]]:
    """Those nearest the failure, else the first, as many as fit the time. Neighbours keep their overlap."""
    near = failure.line_no if failure else 0
    ((count,),) = reader.tuples(f"SELECT count(*) FROM timings WHERE {_TIMED}", [config.run_id])
    nearest = f"{_TIMED} QUALIFY row_number() OVER (ORDER BY abs(line_no - $2)) <= {MOST_REQUESTS}"
    timings, left = list[Timing](), _BUDGET_SHARE * seconds
    for timing in sorted(reader.rows(Timing, nearest, [config.run_id, near]), key=lambda t: abs(t.line_no - near)):
        left -= ((timing.prompt_ms or 0) + (timing.eval_ms or 0)) / 1000 / (timing.concurrency or 1)
        if timings and left < 0:
            break
        timings.append(timing)
    notes = [f"{len(timings)} of the {count:,} logged results are replayed."] if len(timings) < count else []
    return _with_requests(reader, config, sorted(timings, key=lambda t: t.line_no), failure, notes), notes


def _with_requests(
    reader: Reader, config: LlamaConfig, timings: list[Timing], failure: Finding | None, notes: list[str]
) -> list[Item]:
    """The table of requests tells when each began, and holds those that gave no timings."""
    items = [_timed(timing, config) for timing in timings]
    lines = [item.line_no for item in items] + ([failure.line_no] if failure and can_be_sent(failure) else [])
    if not lines:
        return []
    rows = reader.rows(Request, _AROUND, [config.run_id, max(lines), min(lines)])
    by_task: dict[int | None, Request] = {row.task: row for row in rows if row.task is not None}
    if any(timing.task not in by_task for timing in timings):
        return items
    pairs = [(item, by_task[timing.task]) for item, timing in zip(items, timings, strict=True)]
    pairs = [(replace(item, arrives_s=row.start_s), row) for item, row in pairs]
    others = [row for row in rows if row.outcome != "ok"]
    resent = [(item, row) for row in others if (item := _untimed(row, failure))][:MOST_REQUESTS]
    if len(resent) < len(others):
        notes.append(f"Not sent again: {counted(len(others) - len(resent), 'request')} that failed or were cancelled.")
    return _overlapped([*pairs, *resent])


def _overlapped(pairs: list[tuple[Item, Request]]) -> list[Item]:
    has_clock = all(row.start_s is not None and row.end_s is not None for _, row in pairs)
    spans = [
        _Span(item, (row.start_s or 0) + (row.queue_ms or 0) / 1000, row.end_s or 0)
        if has_clock
        else _Span(item, row.line_no, row.end_line_no or row.line_no)
        for item, row in pairs
    ]
    spans.sort(key=lambda span: span.start)
    items = []
    for place, span in enumerate(spans):
        joins = sum(earlier.end > span.start for earlier in spans[:place])
        events = [
            moment for earlier in spans[:place] for moment in (earlier.start, earlier.end) if moment <= span.start
        ]
        items.append(replace(span.item, joins=joins, delay_s=span.start - max(events) if joins and has_clock else 0))
    return items


def _slot(number: int | None) -> int | None:
    return number if number is not None and 0 <= number < _MOST_SLOTS else None


def _untimed(row: Request, failure: Finding | None) -> Item | None:
    """A cancelled request did its part of the work. Any other is sent where it can be the failure's cause."""
    is_overflow = row.outcome == "refused" and failure is not None and failure.rule == "prompt_too_long"
    was_in_flight = row.outcome in ("failed", "unfinished") and failure is not None and can_be_sent(failure)
    if not row.input_tokens or not (is_overflow or was_in_flight or row.outcome == "cancelled"):
        return None
    cached = usable_count(row.cached_tokens)
    return Item(
        name=f"the {row.outcome} request (line {row.line_no})",
        line_no=row.line_no,
        prompt_tokens=usable_count(row.input_tokens - cached),
        decodes=usable_count((row.output_tokens or 1) - 1),
        depth=cached,
        slot=_slot(row.slot),
    )


def _timed(t: Timing, config: LlamaConfig) -> Item:
    is_server = config.tool == "server" or t.slot is not None
    return Item(
        name=f"line {t.line_no}" if t.task is None else f"task {t.task} (line {t.line_no})",
        line_no=t.line_no,
        prompt_tokens=usable_count(t.prompt_tokens) if t.prompt_ms else 0,
        # A server's first token comes from the prompt's pass; the CLI leaves it out of its count.
        decodes=usable_count((t.eval_tokens or 0) - int(is_server)) if t.eval_ms else 0,
        depth=usable_count(t.cached_tokens),
        concurrency=min(t.concurrency or 1, _MOST_SLOTS),
        slot=_slot(t.slot),
        times_sampling=is_server,
        shifts_context=True,
        logged=from_data(Figures, asdict(t)),
    )

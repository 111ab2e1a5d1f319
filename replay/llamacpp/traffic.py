"""A run's requests as items: their lengths, shared prefixes and overlap."""

from dataclasses import asdict

from logscope.families.llamacpp.tables import LlamaConfig, Timing
from logscope.replay.llamacpp.plans import Figures, Item
from logscope.replay.llamacpp.work import usable_count
from logscope.replay.plans import from_data
from logscope.store.reader import Reader
from logscope.tables.core import Finding

MOST_REQUESTS = 32
_MOST_SLOTS = 256
_TIMED = "run_id = $1 AND (prompt_ms > 0 AND prompt_tokens > 0 OR eval_ms > 0 AND eval_tokens > 0)"
_BUDGET_SHARE = 0.7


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
    items = [_item(timing, config) for timing in sorted(timings, key=lambda t: t.line_no)]
    notes = [f"{len(items)} of the {count:,} logged results are replayed."] if len(items) < count else []
    return items, notes


def _item(t: Timing, config: LlamaConfig) -> Item:
    is_server = config.tool == "server" or t.slot is not None
    return Item(
        name=f"line {t.line_no}" if t.task is None else f"task {t.task} (line {t.line_no})",
        line_no=t.line_no,
        prompt_tokens=usable_count(t.prompt_tokens) if t.prompt_ms else 0,
        # A server's first token comes from the prompt's pass; the CLI leaves it out of its count.
        decodes=usable_count((t.eval_tokens or 0) - int(is_server)) if t.eval_ms else 0,
        depth=usable_count(t.cached_tokens),
        concurrency=min(t.concurrency or 1, _MOST_SLOTS),
        slot=t.slot if t.slot is not None and 0 <= t.slot < _MOST_SLOTS else None,
        times_sampling=is_server,
        shifts_context=True,
        logged=from_data(Figures, asdict(t)),
    )

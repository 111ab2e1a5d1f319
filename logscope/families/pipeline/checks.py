"""Does a submission's log add up?"""

from collections.abc import Iterator
from datetime import UTC, date
from zoneinfo import ZoneInfo

from logscope.diagnose.checks import SEPARATELY_MEASURED, CheckSet, at_most, checked, identity, rounding
from logscope.families.pipeline.run import PipelineRun, Round
from logscope.runs.stats import percentile
from logscope.tables.core import Check

_PACIFIC = ZoneInfo("America/Los_Angeles")
_DESCRIPTIONS = {
    "stress_pNN, stress_mean": "A round's percentiles (linear interpolation) and mean, from its requests.",
    "stress_requests, stress_failed": "A round's counts, from its request lines.",
    "win_ratio": "Wins over battles.",
    "us_pacific_date": "The header's timestamp in US Pacific time.",
    "processed_time": "Download plus quantize, or load plus save plus quantize, against `Processed model`.",
    "steps_within_job, steps_within_stage": "Steps take no longer than what contains them.",
    "batch_size": "Throughput times mean latency, for each point of the latency curve.",
}


def _of_run(run: PipelineRun) -> Iterator[Check]:
    yield from _of_header(run)
    for line, seconds, parts in run.processed:
        total = sum(part.duration_s for part in parts) if len(parts) > 1 else None  # one part alone is an excerpt
        yield checked(run.id, line, "processed_time", seconds, total, SEPARATELY_MEASURED * seconds)
    for attempt in (*run.attempts, run.outside):
        for stress_round in attempt.rounds:
            yield from _of_round(run.id, stress_round, is_excerpt=attempt is run.outside)
        if not attempt.steps:
            continue
        for job, parts in attempt.jobs():
            if parts:
                yield at_most(run.id, job.line_no, "steps_within_job", job.duration_s, sum(p.duration_s for p in parts))
        stage = attempt.stage
        if stage.duration_s is not None and stage.end_line_no:
            outer = [step for step in attempt.steps if not step.within_job] or attempt.steps
            yield at_most(
                run.id, stage.end_line_no, "steps_within_stage", stage.duration_s, sum(s.duration_s for s in outer)
            )


def _of_header(run: PipelineRun) -> Iterator[Check]:
    if (s := run.submission) is None:
        return
    if s.win_ratio is not None:
        ratio = s.num_wins / s.num_battles if s.num_wins is not None and s.num_battles else None
        yield identity(run.id, run.header["win_ratio"][0], "win_ratio", s.win_ratio, ratio)
    if s.us_pacific_date:
        known = s.timestamp and s.timestamp.year > 1
        local = _as_number(s.timestamp.replace(tzinfo=UTC).astimezone(_PACIFIC)) if s.timestamp and known else None
        yield checked(
            run.id, run.header["us_pacific_date"][0], "us_pacific_date", _as_number(s.us_pacific_date), local, 0
        )
    for p in run.points:
        in_flight = p.throughput * p.latency_mean_s if p.throughput and p.latency_mean_s else None
        yield checked(
            run.id, p.line_no, "batch_size", p.batch_size, in_flight, SEPARATELY_MEASURED * (p.batch_size or 0)
        )


def _as_number(day: date) -> int:
    return day.year * 10_000 + day.month * 100 + day.day


def _of_round(run_id: str, stress_round: Round, *, is_excerpt: bool) -> Iterator[Check]:
    requests = stress_round.requests
    latencies = sorted(request.latency_s for request in requests if request.latency_s is not None)
    is_whole = not is_excerpt or stress_round.summary.get("requests", (0, 0))[1] == len(requests)
    # The summary counts an unanswered request at its timeout, which is not logged.
    has_all_times = is_whole and len(latencies) == len(requests)
    carried: float | None = None
    for name, (line, logged) in stress_round.summary.items():
        derived: float | None = None
        if name in ("requests", "failed"):
            derived = len(requests) if name == "requests" else sum(not request.ok for request in requests)
            yield checked(run_id, line, f"stress_{name}", logged, derived if is_whole else None, 0)
            continue
        if has_all_times:
            derived = sum(latencies) / len(latencies) if name == "mean" else percentile(latencies, int(name[1:]))
            # Trailing zeros are not printed, so the longest figure shows the precision.
            carried = carried or min(map(rounding, latencies))
        yield identity(run_id, line, f"stress_{name}", logged, derived, carried or 0)


CHECKS = CheckSet(_DESCRIPTIONS, _of_run)

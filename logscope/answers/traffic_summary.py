"""A server's traffic in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from logscope.answers.parts import Section, Table, Text
from logscope.answers.traffic import Reason, Slow, Step, Traffic
from logscope.diagnose.findings import counted

_LONGEST_REASON = 90
_LEAST_FOR_SPREAD = 3
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


@dataclass(frozen=True)
class _Columns(Table):
    left: Sequence[int] = ()  # the others are aligned to the right


def headline(traffic: Traffic) -> str:
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in traffic.outcomes.items() if count)
    said = f"{counted(traffic.requests, 'request')}: {outcomes}."
    if total := traffic.total:
        ok, part = traffic.outcomes["ok"], "" if traffic.total_has_wait else ", any wait aside"
        who = "The ok one" if ok == 1 < traffic.requests else "The ok ones" if ok < traffic.requests else None
        spread = f"a median of {span(total.p50_ms)} and at most {span(total.max_ms)}" if ok > 1 else span(total.max_ms)
        said += f" {who or ('It' if ok == 1 else 'They')} took {spread}{part}."
    return said


def span(ms: float | None) -> str:
    if ms is None:
        return ""
    if ms < 999.5:
        return f"{ms:.0f} ms"
    if ms < 99_950:
        return f"{ms / 1000:.1f} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes < 120 else f"{minutes // 60:,} h {minutes % 60} min"


def section(traffic: Traffic) -> Section:
    """What follows the headline."""
    laid_out = (_aligned(part) if isinstance(part, _Columns) else [part] for part in parts(traffic))
    return Section("Requests", [line for lines in laid_out for line in lines])


def parts(traffic: Traffic) -> Iterator[Text | _Columns]:
    if traffic.reasons:
        yield _Columns((), [_reason(reason) for reason in traffic.reasons], left=(1, 2, 3))
    if traffic.outcomes["ok"] >= _LEAST_FOR_SPREAD:
        total = "total" if traffic.total_has_wait else "total, wait aside"
        spreads = (("wait", traffic.wait), ("prompt", traffic.prompt), (total, traffic.total))
        rows = [(name, span(s.p50_ms), span(s.p95_ms), span(s.max_ms)) for name, s in spreads if s]
        if rows:
            yield _Columns(("", "p50", "p95", "slowest"), rows, left=(0,))
    if rates := list(_rates(traffic)):
        yield Text(" ".join(rates))
    if traffic.requests >= _LEAST_FOR_SPREAD and traffic.slowest:
        yield Text("Slowest:")
        yield _Columns((), [_slow(request) for request in traffic.slowest], left=(1, 2))
    if len(traffic.steps) > 1:
        step_s = traffic.steps[0].step_s
        size, unit = next(pair for pair in _UNITS if step_s >= pair[0])
        yield Text(f"Every {step_s / size:,.0f} {unit}:")
        yield _steps(traffic)
    if traffic.not_shown:
        yield Text(f"The log does not show {'; nor '.join(traffic.not_shown)}.")


def _reason(reason: Reason) -> tuple[str, ...]:
    error = reason.error or "no reason is logged"
    if len(error) > _LONGEST_REASON:  # at a space, since half a secret cannot be masked
        error = error[:_LONGEST_REASON].rpartition(" ")[0] + " …"
    return f"{reason.requests:,}", f"{reason.outcome} {reason.status or ''}", f"line {reason.line_no}", error


def _rates(traffic: Traffic) -> Iterator[str]:
    if traffic.input_tokens and traffic.output_tokens:
        yield f"Tokens: {traffic.input_tokens:,} in, {traffic.output_tokens:,} out."
    if traffic.generation_tokens_per_s:
        overall = traffic.output_tokens_per_s if traffic.requests > 1 else None
        together = f", {overall:,.1f} for the server over {span((traffic.span_s or 0) * 1000)}" if overall else ""
        yield f"Generation: {traffic.generation_tokens_per_s:,.1f} tokens/s for a request{together}."
    if traffic.cache_hit_rate is not None and traffic.requests > 1:
        yield f"The cache held {traffic.cache_hit_rate:.0%} of prompt tokens."
    if traffic.full_s is not None and traffic.span_s and traffic.requests > 1:
        busy = f"All slots were busy for {span(traffic.full_s * 1000)} ({traffic.full_s / traffic.span_s:.0%})."
        yield busy if traffic.full_s else "A slot was always free."
    if traffic.truncated:
        yield f"{counted(traffic.truncated, 'request was', 'requests were')} truncated to fit the context."


def _slow(request: Slow) -> tuple[str, ...]:
    details = [request.outcome]
    if request.queue_ms is not None:
        details.append(f"waited {span(request.queue_ms)}")
    if request.input_tokens is not None:
        details.append(f"{counted(request.input_tokens, 'token')} in")
    if request.output_tokens is not None:
        details.append(f"{request.output_tokens:,} out")
    ends_later = request.end_line_no not in (None, request.line_no)
    place = f"lines {request.line_no} to {request.end_line_no}" if ends_later else f"line {request.line_no}"
    return span(request.total_ms), place, ", ".join(details) + (f": {request.reason}" if request.reason else "")


def _steps(traffic: Traffic) -> _Columns:
    header = ("from", "requests", "not ok", "wait p95", "prompt p95", "total p50", "p95", "tokens/s", "cached", "full")
    columns = zip(header, *map(_step, traffic.steps), strict=True)
    titles, *rows = zip(*(column for column in columns if any(column[1:])), strict=True)
    return _Columns(titles, rows)


def _step(step: Step) -> tuple[str, ...]:
    hours, seconds = divmod(round(abs(step.start_s)), 3600)
    clock = f"{'-' if step.start_s < 0 else ''}{hours}:{seconds // 60:02d}:{seconds % 60:02d}"
    return (
        f"{step.started_at:%m-%d %H:%M:%S}" if step.started_at else clock,
        f"{step.requests:,}",
        f"{step.requests - step.ok:,}" if step.requests > step.ok else "",
        *map(span, (step.queue_p95_ms, step.prompt_p95_ms, step.total_p50_ms, step.total_p95_ms)),
        "" if step.output_tokens_per_s is None else f"{step.output_tokens_per_s:,.1f}",
        "" if step.cache_hit_rate is None else f"{step.cache_hit_rate:.0%}",
        f"{step.full_s / step.step_s:.0%}" if step.full_s else "",
    )


def _aligned(table: _Columns) -> Iterator[Text]:
    rows, left = [[str(cell) for cell in row] for row in (table.header, *table.rows) if row], table.left
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(widths[n]) if n in left else cell.rjust(widths[n]) for n, cell in enumerate(row))
        yield Text(f"  {'  '.join(cells)}".rstrip(), wraps=False)

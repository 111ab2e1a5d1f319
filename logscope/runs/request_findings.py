"""What can be said of any server from its requests and its end."""

from collections.abc import Iterator

from logscope.diagnose.findings import Found, counted
from logscope.diagnose.remedies import UNKNOWN_PROGRAM, Program
from logscope.runs.open_run import OpenRun


def died_silently(run: OpenRun) -> Iterator[Found]:
    """A server started again with its load or requests unfinished, and no shutdown or error between."""
    if run.row.decided_by == "restarted" and run.restart_line:
        lost = run.requests.unfinished
        doing = f"with {counted(lost, 'request')} in flight" if lost else "before it was ready"
        yield Found(
            run.requests.unfinished_lines[-1] if lost else run.row.line_no,
            f"The server died or was killed {doing}: it starts again with no shutdown between. "
            "The log does not hold the cause.",
            "Read its supervisor's log (journalctl, docker inspect, kubectl describe) and the kernel's (dmesg): "
            "a kill for memory or for a failed health check shows only there.",
            [*run.requests.unfinished_lines, run.restart_line],
            inferred=True,
            signature="serving" if lost else "starting",
            category="crash",
        )


def shared_log(run: OpenRun) -> Iterator[Found]:
    """Several servers start at once and write to one log, with no prefix that tells them apart."""
    if run.shared_line and run.row.outcome == "succeeded":
        yield Found(
            run.shared_line,
            "Several servers write to this log with nothing to tell them apart, so their figures are mixed.",
            "Give each server a log of its own.",
        )


def unfinished_requests(run: OpenRun) -> Iterator[Found]:
    """Requests were in flight where the run's log ends."""
    count, lines = run.requests.unfinished, run.requests.unfinished_lines
    if not count or run.row.decided_by == "restarted":
        return
    in_flight = f"{counted(count, 'request')} in flight"
    if run.stop_line:
        message, advice = f"The server was stopped with {in_flight}.", "Let its requests end before you stop it."
    elif run.row.outcome == "failed":
        message, advice = f"The server failed with {in_flight}.", None
    else:
        message = f"The log stops with {in_flight}, and no shutdown: the server died, hangs, or is still at work."
        advice = "If the process is gone, its supervisor's log or the kernel's (dmesg) says why."
    yield Found(lines[0], message, advice, lines, occurrences=count)


def slow_requests(run: OpenRun, program: Program = UNKNOWN_PROGRAM) -> Iterator[Found]:
    """A request took a minute or more."""
    durations = run.requests.durations
    if durations.slow_count:
        minutes, seconds = divmod(round(durations.longest_ms / 1000), 60)
        took = f"took {minutes} min {seconds} s"
        if durations.under_way:
            took = f"had run for {minutes} min {seconds} s and was still {durations.under_way}"
        yield Found(
            durations.longest_line,
            f"{durations.slow_count:,} of {counted(durations.count, 'request')} took a minute or more; "
            f"the slowest {took}.",
            program.say(
                "Check that the model is wholly on the GPU, and how long the prompts and answers are.",
                "Requests beyond {n_slots} wait for their turn.",
            ),
            durations.slow_lines,
            occurrences=durations.slow_count,
        )

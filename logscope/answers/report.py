"""A run as Markdown, fit to paste into a bug report. Whatever came from the log stays inside a fence."""

from collections.abc import Iterator, Mapping

from logscope.answers.explain import Explanation, Point
from logscope.answers.mask import home_users, masked
from logscope.families import FAMILY_OF
from logscope.safe_text import fenced, printable
from logscope.store.reader import Reader
from logscope.tables.core import Stage


def report(reader: Reader, explanation: Explanation, *, mask: bool) -> str:
    setup = FAMILY_OF[explanation.kind].setup(reader, explanation.run_id)
    sections = list(_sections(explanation, setup.settings, reader.of_run(Stage, explanation.run_id)))
    users = {*setup.users, *home_users("\n".join([explanation.path, *(body for _, body in sections)]))}
    blocks = (
        f"{title}\n\n{fenced(masked(printable(body), users, setup.prompts) if mask else body)}"
        for title, body in sections
        if body
    )
    return "\n\n".join(blocks) + "\n"


def _sections(e: Explanation, settings: Mapping[str, object], stages: list[Stage]) -> Iterator[tuple[str, str]]:
    yield f"## Run {e.run_id}: {e.outcome}", f"{e.name} ({e.kind})\n{e.summary}"
    if e.root_cause:
        yield f"### Root cause: {e.root_cause.kind}", _point(e.root_cause)
    for point in e.findings:
        if point.severity != "note":
            yield f"### {point.severity.capitalize()}: {point.kind}", _point(point)
    yield (
        "### Figures that do not add up",
        "\n".join(f"{c.line_no}: {c.name} is {c.logged}, derived {c.derived}" for c in e.mismatches),
    )
    yield "### Settings", "\n".join(f"{name}: {value}" for name, value in settings.items() if value is not None)
    lines = (
        f"{s.name}, attempt {s.attempt}: {s.outcome}" + (f" in {s.duration_s} s" if s.duration_s is not None else "")
        for s in stages
    )
    yield "### Stages", "\n".join(lines)


def _point(point: Point) -> str:
    message = f"{point.message} (Inferred.)" if point.inferred else point.message
    lines = [message, "", *(f"{e.line_no}: {e.text}" for e in point.evidence)]
    return "\n".join([*lines, "", f"Advice: {point.advice}"] if point.advice else lines)

"""A run as Markdown, fit to paste into a bug report. Whatever came from the log stays inside a fence."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from logscope.answers import overview, story
from logscope.answers.explain import Explanation, Point
from logscope.answers.mask import home_users, masked
from logscope.diagnose.findings import counted
from logscope.families import FAMILY_OF
from logscope.runs.summaries import WANTED
from logscope.safe_text import fenced, printable
from logscope.store.reader import Reader
from logscope.tables.core import Stage


def report(reader: Reader, explanations: Sequence[Explanation], *, mask: bool, every: bool) -> str:
    """Several runs get a summary, and then one example of each group or, with `every`, all of them."""
    if len(explanations) == 1:
        return _of_run(reader, explanations[0], mask=mask)
    shown = explanations if every else overview.examples(explanations)
    parts = [_summary(reader, explanations, mask=mask), *(_of_run(reader, e, mask=mask) for e in shown)]
    if len(shown) < len(explanations):
        parts.append(f"Shown: {counted(len(shown), 'example')} of {len(explanations):,} runs.\n")
    return "\n".join(parts)


def masker(reader: Reader, run_ids: Sequence[str], texts: Sequence[str]) -> Callable[[str], str]:
    """Masks by pattern, and also the users and prompts that these runs or `texts` name, wherever they stand."""
    query = f"SELECT run_id, kind, path, stream FROM runs JOIN sources USING (source_id) WHERE {WANTED}"
    runs = reader.tuples(query, [list(run_ids)])
    setups = [FAMILY_OF[kind].setup(reader, run_id) for run_id, kind, *_ in runs]
    users = home_users("\n".join([*texts, *(path for _, _, path, _ in runs)]))
    users.update(user for setup in setups for user in setup.users)
    prompts = [prompt for setup in setups for prompt in setup.prompts]
    # An export's columns of hosts and pods have no pattern, but they name the stream. A process is name[pid].
    hosts = {name for *_, stream in runs for name in (stream or "").split("/") if not name.endswith("]")}
    return lambda text: masked(printable(text), users, prompts, hosts)


def _summary(reader: Reader, explanations: Sequence[Explanation], *, mask: bool) -> str:
    groups = overview.groups(explanations)
    lines = []
    for group in groups:
        size, point = counted(group.runs, "run"), group.point
        lines.append(f"{size}: {point.severity}, {group.title} (fingerprint {point.fingerprint})")
        if point.note:
            lines.append(f"  Known: {point.note}")
    body = "\n".join(lines)
    if mask:
        body = masker(reader, [group.members[0].run_id for group in groups], [body])(body)
    return f"## {overview.headline(explanations)}\n" + (f"\n{fenced(body)}\n" if body else "")


def _of_run(reader: Reader, explanation: Explanation, *, mask: bool) -> str:
    setup = FAMILY_OF[explanation.kind].setup(reader, explanation.run_id)
    sections = list(_sections(explanation, setup.settings, reader.of_run(Stage, explanation.run_id)))
    hide = masker(reader, [explanation.run_id], [body for _, body in sections]) if mask else str
    return "\n\n".join(f"{title}\n\n{fenced(hide(body))}" for title, body in sections if body) + "\n"


def _sections(e: Explanation, settings: Mapping[str, object], stages: list[Stage]) -> Iterator[tuple[str, str]]:
    yield f"## Run {e.run_id}: {e.status}", f"{e.name} ({e.kind})\n{e.summary}"
    for point in e.problems:
        yield f"### {e.heading(point)}: {point.label}", _point(point)
    yield "### Requests", "\n".join(story.lines(e.traffic) if e.traffic else ())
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
    lines = [point.message, "", *(f"{e.line_no}: {e.text}" for e in point.evidence)]
    if point.advice:
        lines += ["", f"Advice: {point.advice}"]
    if point.note:
        lines += ["", f"Known: {point.note}"]
    return "\n".join(lines)

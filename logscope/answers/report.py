"""Runs and digests as Markdown, fit to share. Whatever came from the log stays inside a fence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from logscope.answers import overview
from logscope.answers.digest.items import Digest
from logscope.answers.explain import Explanation
from logscope.answers.mask import Masking, home_users
from logscope.answers.parts import Quote, Section, Text, known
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
        parts.append(overview.how_many(shown, explanations) + "\n")
    return "\n".join(parts)


def hand_over(reader: Reader, digest: Digest, *, mask: bool) -> str:
    texts = [text for item in digest.items for text in (item.message, item.error, item.note) if text]
    hide = _masker(reader, [item.example_run_id for item in digest.items], texts) if mask else str
    blocks = ["# Digest", " ".join([digest.headline, *digest.remarks])]
    for item in digest.items:
        lines = (item.message, item.error and f"For example: {item.error}", item.note and f"Note: {item.note}")
        blocks += [f"## {item.title}", fenced("\n".join(hide(line) for line in lines if line)), f"{item.example}."]
    return "\n\n".join(blocks) + "\n"


def _masker(reader: Reader, run_ids: Sequence[str], texts: Sequence[str]) -> Callable[[str], str]:
    """Masks by pattern, and also the users and prompts that these runs or `texts` name, wherever they stand."""
    query = f"SELECT run_id, kind, path, stream FROM runs JOIN sources USING (source_id) WHERE {WANTED}"
    runs = reader.tuples(query, [list(run_ids)])
    setups = [FAMILY_OF[kind].setup(reader, run_id) for run_id, kind, *_ in runs]
    users = home_users("\n".join([*texts, *(path for _, _, path, _ in runs)]))
    users.update(user for setup in setups for user in setup.users)
    prompts = [prompt for setup in setups for prompt in setup.prompts]
    # An export's columns of hosts and pods have no pattern, but they name the stream. A process is name[pid].
    hosts = {name for *_, stream in runs for name in (stream or "").split("/") if not name.endswith("]")}
    masking = replace(Masking.of(reader), users=users, prompts=prompts, hosts=hosts)
    return lambda text: masking(printable(text))


def _summary(reader: Reader, explanations: Sequence[Explanation], *, mask: bool) -> str:
    groups = overview.groups(explanations)
    lines = []
    for group in groups:
        size, point = counted(group.runs, "run"), group.point
        lines.append(f"{size}: {point.severity}, {group.title} (fingerprint {point.fingerprint})")
        if point.note:
            lines.append(f"  {known(point.note)}")
    body = "\n".join(lines)
    if mask:
        body = _masker(reader, [group.members[0].run_id for group in groups], [body])(body)
    return f"## {overview.headline(explanations)}\n" + (f"\n{fenced(body)}\n" if body else "")


def _of_run(reader: Reader, e: Explanation, *, mask: bool) -> str:
    settings = FAMILY_OF[e.kind].setup(reader, e.run_id).settings
    sections = [
        *(part for part in e.parts() if isinstance(part, Section)),
        Section("Settings", [Text(str(value), name) for name, value in settings.items() if value is not None]),
        Section("Stages", [*map(_stage, reader.of_run(Stage, e.run_id))]),
    ]
    blocks = [(f"## Run {e.run_id}: {e.status}", f"{e.name} ({e.kind})\n{e.summary}")]
    blocks += [(f"### {section.title}", _body(section)) for section in sections if section.parts]
    hide = _masker(reader, [e.run_id], [body for _, body in blocks]) if mask else str
    return "\n\n".join(f"{title}\n\n{fenced(hide(body))}" for title, body in blocks) + "\n"


def _stage(stage: Stage) -> Text:
    took = "" if stage.duration_s is None else f" in {stage.duration_s} s"
    return Text(f"{stage.outcome}{took}", f"{stage.name}, attempt {stage.attempt}")


def _body(section: Section) -> str:
    """Quotes stand apart from the text. They are not shortened, since half a secret cannot be masked."""
    return "\n\n".join(
        "\n".join(f"{part.line_no}: {part.text}" if isinstance(part, Quote) else str(part) for part in alike)
        for _, alike in groupby(section.parts, type)
    )

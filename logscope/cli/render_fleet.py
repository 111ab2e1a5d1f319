"""Answers about many runs, as text for people."""

from collections import Counter
from collections.abc import Sequence

from logscope.answers import overview
from logscope.answers.digest import words
from logscope.answers.digest.items import Digest
from logscope.answers.explain import Explanation
from logscope.answers.notes import SHORTEST_PREFIX
from logscope.cli import render
from logscope.cli.output import print_table, say
from logscope.diagnose.findings import counted

_SCREEN_LINES = 24
_LONGEST_QUOTE = 116
_TONES = {"new_failure": "failed", "rising_failure": "failed", "slower": "warning", "steady_failure": "plain"}


def digest(found: Digest, *, every: bool) -> None:
    say(words.headline(found), tone="plain")
    room = _SCREEN_LINES - 4
    for number, item in enumerate(found.items):
        details = [_one_line(item.error)] if item.error else []
        if item.note:
            details.append(_one_line(f"Known: {item.note}"))
        details.append(words.example(item))
        room -= 1 + len(details)
        if room < 0 and not every:
            left = Counter(words.TITLES[item.change].lower() for item in found.items[number:])
            say(f"Not shown: {', '.join(f'{title} ({count:,})' for title, count in left.items())}. --all prints them.")
            break
        say(f"{words.TITLES[item.change].upper()}  {item.message}", tone=_TONES.get(item.change, "succeeded"))
        for line in details:
            say(line, indent=4, wrap=False)
    for remark in words.remarks(found):
        say(remark)


def _one_line(text: str) -> str:
    return render.cut(" ".join(text.split()), _LONGEST_QUOTE)


def explanations(found: Sequence[Explanation], asked: str, *, every: bool) -> None:
    """`asked` is what the user typed, which may be a fingerprint."""
    groups = overview.groups(found)
    group = next((group for group in groups if group.point.fingerprint.startswith(asked)), None)
    if group and len(asked) >= SHORTEST_PREFIX:
        say(f"{group.title}, fingerprint {group.point.fingerprint}", tone=group.point.severity)
        for line in (overview.headline(found), *group.details()):
            say(line)
        _in_turn(found, found if every else group.members[:1])
    elif len(found) == 1:
        render.explanation(found[0])
    else:
        say(overview.headline(found), tone="plain")
        if groups:
            say()
            print_table(("runs", "severity", "problem", "fingerprint", "example run", "note"), map(_row, groups))
        _in_turn(found, found if every else overview.examples(found))


def _row(group: overview.Group) -> tuple[object, ...]:
    point = group.point
    note = _one_line(point.note or "")
    return group.runs, point.severity, group.title, point.fingerprint, group.members[0].run_id, note


def _in_turn(found: Sequence[Explanation], shown: Sequence[Explanation]) -> None:
    for explanation in shown:
        say("\n" + "-" * 40, wrap=False)
        render.explanation(explanation)
    if len(shown) < len(found):
        say()
        say(f"Shown: {counted(len(shown), 'example')} of {len(found):,} runs. --all prints every run.")

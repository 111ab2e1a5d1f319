"""Many explanations as a summary and a few examples."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from logscope.answers.explain import Explanation, Point, problem_name
from logscope.answers.notes import SHORTEST_PREFIX
from logscope.answers.parts import GAP, Part, Table, Text, known, one_line
from logscope.diagnose.findings import counted

_MOST_NAMES = 3


@dataclass(frozen=True)
class Group:
    """The runs that share a failure or a warning, the example first."""

    point: Point  # the example's
    members: list[Explanation]

    @property
    def runs(self) -> int:
        return sum(member.starts for member in self.members)

    @property
    def title(self) -> str:
        stage = f" in {self.point.stage}" if self.point.stage else ""
        return f"{problem_name(self.point.kind, self.point.category)}{stage}"

    def details(self) -> list[str]:
        """What is true of the whole group."""
        runs = [member for member in self.members for _ in range(member.starts)]
        said = [_names("Model", [run.model for run in runs]), _names("GPU", [run.gpu for run in runs])]
        if dates := sorted(member.started_at for member in self.members if member.started_at):
            said.append(f"First seen {dates[0]:%Y-%m-%d %H:%M}, last {dates[-1]:%Y-%m-%d %H:%M}.")
        if self.point.note:
            said.append(str(known(self.point.note)))
        return [sentence for sentence in said if sentence]


def _names(noun: str, values: list[str | None]) -> str:
    counts = Counter(values)
    if set(counts) == {None}:
        return ""
    names = [f"{name or 'not logged'} ({count:,})" for name, count in counts.most_common(_MOST_NAMES)]
    more = f" and {len(counts) - _MOST_NAMES:,} more" if len(counts) > _MOST_NAMES else ""
    return f"{noun}{'s' if len(counts) > 1 else ''}: {', '.join(names)}{more}."


def parts(found: Sequence[Explanation], asked: str, *, every: bool) -> Iterator[Part]:
    """`asked` is what the user typed, which may be a fingerprint."""
    if not found:
        yield Text("The log shows no error, and no known program.", tone="plain")
        return
    grouped = groups(found)
    group = next((group for group in grouped if group.point.fingerprint.startswith(asked)), None)
    if group and len(asked) >= SHORTEST_PREFIX:
        yield Text(f"{group.title}, fingerprint {group.point.fingerprint}", tone=group.point.severity)
        yield from map(Text, (headline(found), *group.details()))
        shown = found if every else group.members[:1]
    elif len(found) == 1:
        yield from found[0].parts() if every else found[0].first_parts(found[0].run_id if asked == "-" else asked)
        return
    else:
        yield Text(headline(found), tone="plain")
        if grouped:
            yield GAP
            yield Table(("runs", "severity", "problem", "fingerprint", "example run", "note"), [*map(_row, grouped)])
        shown = found if every else examples(found)
    for explanation in shown:
        yield from (GAP, Text("-" * 40))
        if every:
            yield from explanation.parts()
        else:
            yield from explanation.first_parts(explanation.run_id)
            yield Text(f"From {explanation.path}, line {explanation.line_no}.", wraps=False)
    if len(shown) < len(found):
        yield from (GAP, Text(f"{how_many(shown, found)} --all prints every run."))


def _row(group: Group) -> tuple[object, ...]:
    point, example = group.point, group.members[0].run_id
    return group.runs, point.severity, group.title, point.fingerprint, example, one_line(point.note or "")


def how_many(shown: Sequence[Explanation], found: Sequence[Explanation]) -> str:
    return f"Shown: {counted(len(shown), 'example')} of {len(found):,} runs."


def headline(explanations: Sequence[Explanation]) -> str:
    outcomes = Counter(explanation.status for explanation in explanations for _ in range(explanation.starts))
    return f"{counted(outcomes.total(), 'run')}: {', '.join(f'{n:,} {status}' for status, n in outcomes.items())}."


def groups(explanations: Sequence[Explanation]) -> list[Group]:
    """Failures before warnings, and the largest first. The example is a run whose root cause it is, if any."""
    found: dict[tuple[str, str], dict[str, tuple[Explanation, Point]]] = defaultdict(dict)
    for explanation in explanations:
        for point in explanation.problems:
            found[point.severity, point.fingerprint].setdefault(explanation.run_id, (explanation, point))
    ordered = (sorted(pairs.values(), key=lambda pair: pair[0].root_cause is not pair[1]) for pairs in found.values())
    grouped = [Group(pairs[0][1], [explanation for explanation, _ in pairs]) for pairs in ordered]
    return sorted(grouped, key=lambda group: (not group.point.is_counted, -group.runs))


def examples(explanations: Sequence[Explanation]) -> list[Explanation]:
    """One run of each failure, the busiest host, and one for each warning, outcome or faulty figure not yet shown."""
    chosen: dict[str, Explanation] = {}
    for group in groups(explanations):
        if group.point.is_counted or not any(member.run_id in chosen for member in group.members):
            chosen.setdefault(group.members[0].run_id, group.members[0])
    if hosts := [explanation for explanation in explanations if explanation.traffic and explanation.engines]:
        busiest = max(hosts, key=lambda host: host.traffic.requests if host.traffic else 0)
        chosen.setdefault(busiest.run_id, busiest)
    shown = {(explanation.outcome, bool(explanation.mismatches)) for explanation in chosen.values()}
    for explanation in explanations:
        if (sort := (explanation.outcome, bool(explanation.mismatches))) not in shown:
            shown.add(sort)
            chosen[explanation.run_id] = explanation
    return list(chosen.values())

"""One answer for each run: its outcome, the root cause, the lines that prove it, and what to change."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from logscope.answers import loops, traffic, traffic_summary
from logscope.answers.loops import CrashLoop
from logscope.answers.parts import GAP, Part, Quote, Section, Text, Worded, known, shortened
from logscope.answers.traffic import Traffic
from logscope.diagnose.findings import Found, Rule, counted
from logscope.families import FAMILIES, FAMILY_OF
from logscope.runs.summaries import WANTED
from logscope.store.reader import Reader
from logscope.store.schema import of_all_families
from logscope.tables.core import Check, Finding

LEAST_RUNS_TO_COMPARE = 5
UNUSUAL_FACTOR = 2
_LONGEST_LINE = 400
_MOST_MISMATCHES = 20
_MOST_MODELS = 5
_UNFINISHED = ("unfinished_requests", "never_ready")
_NEXT_STEP = (
    "If this is all of the log, see whether the process still runs. If it does, `py-spy dump` or gdb shows where it "
    "stands; if not, its exit status, its supervisor's log or the kernel's (dmesg) says what ended it."
)
# The rules of lines that say nothing of what a run was doing.
_NOISE = ["blank", "fence", "python_warning", "exit_noise", "json_bracket", "table_rule", "wrapper"]
_NOISE += ["captured_fact", "captured_memory"]
_TITLES = {
    "oom": "out of memory",
    "context_overflow": "the context is too small",
    "assert": "a failed assertion",
    "crash": "a crash",
    "device": "the GPU or its driver",
    "error": "an error of no known cause",
    "bad_argument": "a wrong setting",
    "bad_file": "an unusable file",
    "gpu_unused": "the GPU is not used",
    "no_simd": "a build without AVX2",
}
_FIRST_PROBLEMS, _FIRST_QUOTES = 4, 3
_SEVERITIES = ("failure", "warning", "note")
_SLOW_STAGE = Rule("slow_stage", "slow_stage", "warning", "A stage took far longer than usual.", "stage")


@dataclass(frozen=True)
class Point:
    """A finding, with the text of its evidence."""

    severity: str
    kind: str
    line_no: int
    message: str
    advice: str | None
    inferred: bool
    evidence: list[Quote]
    fingerprint: str = ""
    scope: str = "process"
    category: str | None = None
    stage: str | None = None
    occurrences: int = 1
    note: str | None = None  # what a user put on its fingerprint
    fix: dict[str, object] | None = None  # the settings that the first remedy with any would change

    @property
    def is_counted(self) -> bool:
        """With the failures."""
        return self.severity == "failure" or self.kind == "never_ready"

    @property
    def label(self) -> str:
        """In plain words: its category, how often, and whether it is inferred."""
        name = problem_name(self.kind, self.category)
        remarks = [f"{self.occurrences:,} times"] * (self.occurrences > 1) + ["inferred"] * self.inferred
        return _TITLES.get(name, name.replace("_", " ")) + (f" ({', '.join(remarks)})" if remarks else "")


def problem_name(kind: str, category: str | None) -> str:
    """The more exact of the two. Alone, "other" would say nothing."""
    return next((name for name in (category, kind) if name and name != "other"), "error")


@dataclass
class Explanation(Worded):
    run_id: str
    name: str | None
    kind: str
    model: str | None
    path: str
    line_no: int
    outcome: str
    summary: str = ""
    root_cause: Point | None = None
    findings: list[Point] = field(default_factory=list)  # all but the root cause, the most severe first
    checks_ok: int = 0
    mismatches: list[Check] = field(default_factory=list)
    started_at: datetime | None = None
    gpu: str | None = None
    build: str | None = None
    last_line: Quote | None = None  # of an incomplete run: what was under way
    traffic: Traffic | None = None
    crash_loop: CrashLoop | None = None
    parent_run_id: str | None = None
    engines: int = 0  # of a host; its traffic includes theirs
    next_step: str | None = None  # for a run that stops in mid-work with no finding that gives one

    @property
    def starts(self) -> int:
        """How many runs it covers: more than one for a crash loop."""
        return self.crash_loop.starts if self.crash_loop else 1

    @property
    def problems(self) -> list[Point]:
        """The root cause, then the other failures and the warnings."""
        return [point for point in (self.root_cause, *self.findings) if point and point.severity != "note"]

    @property
    def may_be_cured(self) -> bool:
        """Whether `replay --try-fix` can search for a cure of its root cause."""
        cause, curable = self.root_cause, FAMILY_OF[self.kind].curable
        if not (cause and curable and self.model):
            return False
        return cause.kind in curable or bool(cause.fix) or problem_name(cause.kind, cause.category) == "error"

    @property
    def status(self) -> str:
        if any(point.kind == "never_ready" for point in self.findings):
            return "never ready"
        return status_of(self.outcome, self.root_cause.scope if self.root_cause else None)

    def parts(self) -> Iterator[Part]:
        """A report holds only the sections, so what must not be shared, such as the path, stands outside them."""
        title = f"{self.status.upper()}  {self.name}  ({self.kind} run {self.run_id})"
        yield Text(title, tone=self.outcome, wraps=False)
        if self.problems:
            yield from map(self.section, self.problems)
            yield GAP
        notes = defaultdict(list)
        for point in self.findings:
            if point.severity == "note":
                notes[point.message].append(str(point.line_no))
        for message, lines in notes.items():
            yield Text(message, f"Note ({'lines' if len(lines) > 1 else 'line'} {', '.join(lines)})")
        yield from self._course()
        yield Section("Figures that do not add up", [*map(_mismatch, self.mismatches)])
        if self.checks_ok:
            checked = counted(self.checks_ok, "other figure" if self.mismatches else "figure")
            yield Text(f"{checked} derived again and found right.")
        yield Text(f"From {self.path}, line {self.line_no}.", wraps=False)

    def first_parts(self, run: str) -> Iterator[Part]:
        """What happened, the lines that show it, and what to do. `run` is how another command can name this run."""
        has_failed = self.outcome == "failed"
        yield Text(
            f"{self.status.upper()}  {self.name}  ({self.kind} run {self.run_id})", tone=self.outcome, wraps=False
        )
        shown = [point for point in self.problems if point.is_counted or not has_failed][:_FIRST_PROBLEMS]
        yield from (self.section(point, _FIRST_QUOTES) for point in shown)
        rest: list[Part] = [*map(_mismatch, self.mismatches[:_FIRST_PROBLEMS])]
        if not has_failed or self.engines:
            rest = [*self._course(), *rest]
        if left := len(self.findings) + bool(self.root_cause) - len(shown):
            rest.append(Text(f"--all shows {counted(left, 'more finding')}."))
        if has_failed and self.may_be_cured:
            rest.append(Text(f"logscope replay {shlex.quote(run)} --try-fix", "To search for a cure", wraps=False))
        yield from [GAP, *rest] if shown and rest else rest

    def _course(self) -> Iterator[Part]:
        """How the run went, and how far it got."""
        if self.summary:
            yield Text(self.summary)
        if self.last_line:
            yield Text(shortened(self.last_line.text), f"Its last line is {self.last_line.line_no}", wraps=False)
        if self.next_step:
            yield Text(self.next_step, "Next")
        if self.traffic:
            yield traffic_summary.section(self.traffic)

    def section(self, point: Point, most_quotes: int | None = None) -> Section:
        nearest = sorted(point.evidence, key=lambda quote: abs(quote.line_no - point.line_no))[:most_quotes]
        parts: list[Text | Quote] = [Text(point.message), *sorted(nearest, key=lambda quote: quote.line_no)]
        if point.advice:
            parts.append(Text(point.advice, "Advice"))
        if point.note:
            parts.append(known(point.note))
        if point.is_counted:
            parts.append(Text(point.fingerprint, "Fingerprint"))
        return Section(f"{self._heading(point)}: {point.label}", parts, tone=point.severity)

    def _heading(self, point: Point) -> str:
        if point.severity != "failure":
            return point.severity.capitalize()
        if point is self.root_cause and (self.outcome == "failed" or point.scope != "request"):
            return "Root cause"
        return "Failed requests" if point.scope == "request" else "Separate failure"


def status_of(outcome: str, root_scope: str | None) -> str:
    """A server that refused some requests has not failed, and `succeeded` alone would hide them."""
    return f"{outcome} with failed requests" if outcome != "failed" and root_scope == "request" else outcome


def _mismatch(check: Check) -> Text:
    said = f"{check.name} is logged as {check.logged:.10g} but works out to {check.derived:.10g}."
    return Text(said, f"Mismatch (line {check.line_no})", tone="warning")


def explain(reader: Reader, run_ids: Sequence[str]) -> list[Explanation]:
    """Failed runs come first, then those with failed requests. A crash loop is one answer."""
    loop_of = loops.folded(reader, run_ids)
    query = f"""SELECT run_id, name, kind, runs.model, path, line_no, outcome, started_at, gpu, build,
            parent_run_id
        FROM runs JOIN sources USING (source_id) JOIN run_setups USING (run_id) WHERE {WANTED}"""
    found = {}
    for *row, started_at, gpu, build, parent in reader.tuples(query, [list(loop_of)]):
        found[row[0]] = replace(Explanation(*row), started_at=started_at, gpu=gpu, build=build, parent_run_id=parent)
    _add_findings(reader, found)
    for run_id, explanation in found.items():
        if (loop := loop_of[run_id]) and (cause := explanation.root_cause):
            explanation.crash_loop = loop
            explanation.root_cause = replace(cause, message=f"{cause.message} {loop.sentence}", occurrences=loop.starts)
    _add_checks(reader, found)
    _add_summaries(reader, found)
    _add_last_lines(reader, [explanation for explanation in found.values() if explanation.outcome == "incomplete"])
    return sorted(
        found.values(),
        key=lambda e: (e.outcome != "failed", e.root_cause is None, e.outcome == "succeeded", e.path, e.line_no),
    )


def _add_findings(reader: Reader, found: dict[str, Explanation]) -> None:
    ids = [list(found)]
    source_of = dict(reader.tuples(f"SELECT run_id, source_id FROM runs WHERE {WANTED}", ids))
    findings = [*_with_usual_stalls(reader, ids, reader.rows(Finding, WANTED, ids)), *_slow_stages(reader, ids)]
    texts = _texts(reader, [(source_of[f.run_id], line) for f in findings for line in f.evidence])
    notes = dict(reader.tuples("SELECT fingerprint, note FROM known_failures"))
    for finding in sorted(findings, key=lambda f: (_SEVERITIES.index(f.severity), f.line_no, f.rule)):
        source_id = source_of[finding.run_id]
        point = Point(
            severity=finding.severity,
            kind=finding.kind,
            line_no=finding.line_no,
            message=finding.message,
            advice=finding.advice,
            inferred=finding.inferred,
            evidence=[Quote(line, texts.get((source_id, line), "")) for line in finding.evidence],
            fingerprint=finding.fingerprint,
            scope=finding.scope,
            category=finding.category,
            stage=finding.subject if finding.scope == "stage" and finding.severity != "note" else None,
            occurrences=finding.occurrences,
            note=notes.get(finding.fingerprint),
            fix=json.loads(finding.fix) if finding.fix else None,
        )
        if finding.is_root:
            found[finding.run_id].root_cause = point
        else:
            found[finding.run_id].findings.append(point)


def _add_checks(reader: Reader, found: dict[str, Explanation]) -> None:
    query = f"SELECT run_id, count(*) FROM checks WHERE {WANTED} AND verdict = 'ok' GROUP BY 1"
    for run_id, count in reader.tuples(query, [list(found)]):
        found[run_id].checks_ok = count
    first_few = f"QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY line_no) <= {_MOST_MISMATCHES}"
    for check in reader.rows(Check, f"{WANTED} AND verdict = 'mismatch' {first_few}", [list(found)]):
        found[check.run_id].mismatches.append(check)


def _add_summaries(reader: Reader, found: dict[str, Explanation]) -> None:
    for kind in {explanation.kind for explanation in found.values()}:
        for run_id, sentence in FAMILY_OF[kind].summary(reader, [i for i, e in found.items() if e.kind == kind]):
            found[run_id].summary = f"{found[run_id].summary} {sentence}".lstrip()
    hosts = _add_engines(reader, found)
    for run_id, served in traffic.of_runs(reader, list(found), hosts).items():
        found[run_id].traffic = served
        whose = "With theirs, " if run_id in hosts else ""
        found[run_id].summary = f"{found[run_id].summary} {whose}{traffic_summary.headline(served)}".lstrip()
    for explanation in found.values():
        if explanation.outcome == "incomplete" and not any(p.kind in _UNFINISHED for p in explanation.findings):
            shows_error = explanation.root_cause or any(
                p.kind == "stopped" or (p.category and p.severity != "note") for p in explanation.findings
            )
            ending = "The log stops before the run ends" + ("." if shows_error else ", and does not say why.")
            explanation.summary = f"{explanation.summary} {ending}".lstrip()
            explanation.next_step = None if shows_error else _NEXT_STEP


def _add_engines(reader: Reader, found: dict[str, Explanation]) -> list[str]:
    """Say of each host what its engines were. Returns the hosts."""
    query = """SELECT parent_run_id, list(coalesce(model, 'an unnamed model')), count(*) FILTER (outcome = 'failed')
        FROM (FROM runs ORDER BY line_no) WHERE parent_run_id IN (SELECT unnest($1)) GROUP BY 1"""
    for run_id, models, failed in reader.tuples(query, [list(found)]):
        host, loads = found[run_id], sorted(Counter(models).items(), key=lambda load: (-load[1], load[0]))
        names = ", ".join(
            shortened(name, 40) + (f" ({n:,} times)" if n > 1 else "") for name, n in loads[:_MOST_MODELS]
        )
        more = f" and {len(loads) - _MOST_MODELS:,} more" if len(loads) > _MOST_MODELS else ""
        said = f"It started {counted(len(models), 'engine')}, of which {failed:,} failed: {names}{more}."
        host.engines, host.summary = len(models), said
    return [run_id for run_id, explanation in found.items() if explanation.engines]


def _add_last_lines(reader: Reader, incomplete: list[Explanation]) -> None:
    by_id = {explanation.run_id: explanation for explanation in incomplete}
    query = f"""SELECT run_id, source_id, last FROM runs JOIN (
        SELECT run_id, max(line_no) AS last FROM lines
        WHERE {WANTED} AND coalesce(rule, '') NOT IN (SELECT unnest($2)) GROUP BY 1
    ) USING (run_id)"""
    ends = reader.tuples(query, [list(by_id), _NOISE]) if by_id else []
    texts = _texts(reader, [(source_id, line) for _, source_id, line in ends])  # so that no other text is unpacked
    for run_id, source_id, line in ends:
        by_id[run_id].last_line = Quote(line, texts[source_id, line])


def _texts(reader: Reader, places: list[tuple[str, int]]) -> dict[tuple[str, int], str]:
    """Of a progress bar, the last frame."""
    query = f"""SELECT source_id, line_no,
            left(regexp_replace(text, '^.*\\r([^\\r]*%\\|)', '\\1'), {_LONGEST_LINE}) FROM lines
        SEMI JOIN (SELECT unnest($1) AS source_id, unnest($2) AS line_no) USING (source_id, line_no)"""
    rows = reader.tuples(query, [list(column) for column in zip(*places, strict=True)]) if places else []
    return {(source_id, line): text.strip() for source_id, line, text in rows}


def _with_usual_stalls(reader: Reader, ids: list[list[str]], findings: list[Finding]) -> list[Finding]:
    """A stall that nearly every run of a model has is a matter for `profile`, and here only a note."""
    if stalls := [finding for finding in findings if finding.rule == "stall"]:
        query = f"SELECT run_id, fingerprint, runs, of_runs FROM usual_stalls WHERE {WANTED}"
        usual = {(run_id, fingerprint): counts for run_id, fingerprint, *counts in reader.tuples(query, ids)}
        for stall in stalls:
            if counts := usual.get((stall.run_id, stall.fingerprint)):
                stall.severity = "note"
                stall.message += " It stalls there in {:,} of this model's {:,} runs.".format(*counts)
    return findings


def _slow_stages(reader: Reader, ids: list[list[str]]) -> list[Finding]:
    """This depends on what else is stored, so it is worked out when asked and is no row of `findings`."""
    query = f"""WITH placed AS (
            FROM stages JOIN ({of_all_families(family.fleet.peers for family in FAMILIES)}) USING (run_id)
        ), usual AS (
            SELECT name, peers, count(DISTINCT run_id) AS runs, median(duration_s) AS p50_s,
                quantile_cont(duration_s, 0.9) AS p90_s
            FROM placed SEMI JOIN unique_runs USING (run_id) GROUP BY ALL
        )
        SELECT run_id, end_line_no, name, duration_s, p50_s, runs FROM placed JOIN usual USING (name, peers)
        WHERE {WANTED} AND runs > {LEAST_RUNS_TO_COMPARE} AND duration_s >= p90_s
            AND duration_s > {UNUSUAL_FACTOR} * p50_s AND duration_s > p50_s + 1"""
    advice = "Use `logscope compare` against a usual run to see which step or setting differs."
    findings = []
    for run_id, line, name, seconds, median, runs in reader.tuples(query, ids):
        usual = f"a median of {median:,.2f} s over {runs:,} stored runs of its sort"
        message = f"{name} was unusually slow: {seconds:,.2f} s, against {usual}."
        found = Found(line, message, advice, subject=name, signature=name)
        findings.append(_SLOW_STAGE.finding(run_id, found))
    return findings

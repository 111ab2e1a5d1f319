"""One answer for each run: its outcome, the root cause, the lines that prove it, and what to change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from logscope.answers import loops, traffic, traffic_summary
from logscope.answers.loops import CrashLoop
from logscope.answers.parts import GAP, Part, Quote, Section, Text, Worded, known, shortened
from logscope.answers.traffic import Traffic
from logscope.diagnose.findings import Found, Rule, counted
from logscope.families import FAMILY_OF
from logscope.runs.summaries import WANTED
from logscope.store.reader import Reader
from logscope.tables.core import Check, Finding

LEAST_RUNS_TO_COMPARE = 5
UNUSUAL_FACTOR = 2
_LONGEST_LINE = 400
_MOST_MISMATCHES = 20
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

    @property
    def label(self) -> str:
        """Its kind, with its category, scope and count."""
        remarks = [self.category] if self.category and self.category != self.kind else []
        if self.severity == "failure":
            remarks.append(f"{self.scope} scope")
        if self.occurrences > 1:
            remarks.append(f"{self.occurrences:,} times")
        if self.inferred:
            remarks.append("inferred")
        return f"{self.kind} ({', '.join(remarks)})" if remarks else self.kind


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

    @property
    def starts(self) -> int:
        """How many runs it covers: more than one for a crash loop."""
        return self.crash_loop.starts if self.crash_loop else 1

    @property
    def problems(self) -> list[Point]:
        """The root cause, then the other failures and the warnings."""
        return [point for point in (self.root_cause, *self.findings) if point and point.severity != "note"]

    @property
    def status(self) -> str:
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
        if self.summary:
            yield Text(self.summary)
        if self.last_line:
            yield Text(shortened(self.last_line.text), f"Its last line is {self.last_line.line_no}", wraps=False)
        if self.traffic:
            yield traffic_summary.section(self.traffic)
        yield Section("Figures that do not add up", [*map(_mismatch, self.mismatches)])
        if self.checks_ok:
            checked = counted(self.checks_ok, "other figure" if self.mismatches else "figure")
            yield Text(f"{checked} derived again and found right.")
        yield Text(f"From {self.path}, line {self.line_no}.", wraps=False)

    def section(self, point: Point) -> Section:
        parts: list[Text | Quote] = [Text(point.message), *point.evidence]
        if point.advice:
            parts.append(Text(point.advice, "Advice"))
        if point.note:
            parts.append(known(point.note))
        if point.severity == "failure":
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
    query = f"""SELECT run_id, name, kind, runs.model, path, line_no, outcome, started_at, gpu, build
        FROM runs JOIN sources USING (source_id) JOIN run_setups USING (run_id) WHERE {WANTED}"""
    found = {}
    for *row, started_at, gpu, build in reader.tuples(query, [list(loop_of)]):
        found[row[0]] = replace(Explanation(*row), started_at=started_at, gpu=gpu, build=build)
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
    findings = [*reader.rows(Finding, WANTED, ids), *_slow_stages(reader, ids)]
    texts = _texts(reader, [(source_of[f.run_id], line) for f in findings for line in f.evidence])
    whole_file = _server_errors_in_file(reader, findings, ids)
    notes = dict(reader.tuples("SELECT fingerprint, note FROM known_failures"))
    for finding in sorted(findings, key=lambda f: (_SEVERITIES.index(f.severity), f.line_no, f.rule)):
        source_id, message = source_of[finding.run_id], finding.message
        if finding.rule == "http_5xx":
            message += whole_file.get((source_id, finding.line_no), "")
        point = Point(
            severity=finding.severity,
            kind=finding.kind,
            line_no=finding.line_no,
            message=message,
            advice=finding.advice,
            inferred=finding.inferred,
            evidence=[Quote(line, texts.get((source_id, line), "")) for line in finding.evidence],
            fingerprint=finding.fingerprint,
            scope=finding.scope,
            category=finding.category,
            stage=finding.subject if finding.scope == "stage" and finding.severity != "note" else None,
            occurrences=finding.occurrences,
            note=notes.get(finding.fingerprint),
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
    for run_id, served in traffic.of_runs(reader, list(found)).items():
        found[run_id].traffic = served
        found[run_id].summary = f"{found[run_id].summary} {traffic_summary.headline(served)}".lstrip()
    for explanation in found.values():
        if explanation.outcome == "incomplete" and all(p.kind != "unfinished_requests" for p in explanation.findings):
            shows_error = explanation.root_cause or any(
                p.kind == "stopped" or (p.category and p.severity != "note") for p in explanation.findings
            )
            ending = "The log stops before the run ends" + ("." if shows_error else ", and does not say why.")
            explanation.summary = f"{explanation.summary} {ending}".lstrip()


def _add_last_lines(reader: Reader, incomplete: list[Explanation]) -> None:
    by_id = {explanation.run_id: explanation for explanation in incomplete}
    query = f"""SELECT run_id, source_id, last FROM runs JOIN (
        SELECT run_id, max(line_no) AS last FROM lines
        WHERE {WANTED} AND coalesce(rule, '') NOT IN ('blank', 'fence') GROUP BY 1
    ) USING (run_id)"""
    ends = reader.tuples(query, [list(by_id)]) if by_id else []
    texts = _texts(reader, [(source_id, line) for _, source_id, line in ends])  # so that no other text is unpacked
    for run_id, source_id, line in ends:
        by_id[run_id].last_line = Quote(line, texts[source_id, line])


def _texts(reader: Reader, places: list[tuple[str, int]]) -> dict[tuple[str, int], str]:
    query = f"""SELECT source_id, line_no, left(text, {_LONGEST_LINE}) FROM lines
        SEMI JOIN (SELECT unnest($1) AS source_id, unnest($2) AS line_no) USING (source_id, line_no)"""
    rows = reader.tuples(query, [list(column) for column in zip(*places, strict=True)]) if places else []
    return {(source_id, line): text.strip() for source_id, line, text in rows}


def _slow_stages(reader: Reader, ids: list[list[str]]) -> list[Finding]:
    """This depends on what else is stored, so it is worked out when asked and is no row of `findings`."""
    by_model = [kind for kind, family in FAMILY_OF.items() if family.fleet.stages_by_model]
    query = f"""WITH placed AS (
            SELECT s.*, if(list_contains($2::VARCHAR[], kind), kind || ' ' || model, '') AS peers
            FROM stages s JOIN runs USING (run_id)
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
    for run_id, line, name, seconds, median, runs in reader.tuples(query, [*ids, by_model]):
        usual = f"a median of {median:,.2f} s over {runs:,} stored runs"
        message = f"{name} was unusually slow: {seconds:,.2f} s, against {usual}."
        found = Found(line, message, advice, subject=name, signature=name)
        findings.append(_SLOW_STAGE.finding(run_id, found))
    return findings


def _server_errors_in_file(reader: Reader, findings: list[Finding], ids: list[list[str]]) -> dict[tuple[str, int], str]:
    """Ollama's calls are spread over one run for each load, so give the whole file's count too."""
    if all(finding.rule != "http_5xx" for finding in findings):
        return {}
    query = f"""SELECT source_id, path, list(http_requests.line_no) FILTER (status >= 500), count(*)
        FROM http_requests JOIN runs USING (run_id) WHERE source_id IN (SELECT source_id FROM runs WHERE {WANTED})
        GROUP BY ALL HAVING count(DISTINCT run_id) > 1"""
    return {
        (source_id, line): f" In the whole file, {len(lines):,} of {calls:,} calls to {route} failed."
        for source_id, route, lines, calls in reader.tuples(query, ids)
        for line in lines or ()
    }

"""One answer for each run: its outcome, the root cause, the lines that prove it, and what to change."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from logscope.families import FAMILY_OF
from logscope.runs.findings import Found, Rule
from logscope.runs.summaries import WANTED
from logscope.store.reader import Reader
from logscope.tables.core import Check, Finding, Run

LEAST_RUNS_TO_COMPARE = 5
UNUSUAL_FACTOR = 2
_LONGEST_LINE = 400
_MOST_MISMATCHES = 20
_SLOW_STAGE = Rule("slow_stage", "slow_stage", "warning", "A stage took far longer than usual.", "stage")


@dataclass(frozen=True)
class Evidence:
    line_no: int
    text: str


@dataclass(frozen=True)
class Point:
    """A finding, with the text of its evidence."""

    severity: str
    kind: str
    line_no: int
    message: str
    advice: str | None
    inferred: bool
    evidence: list[Evidence]


@dataclass
class Explanation:
    run_id: str
    name: str | None
    kind: str
    model: str | None
    path: str
    line_no: int
    outcome: str
    summary: str = ""
    root_cause: Point | None = None
    findings: list[Point] = field(default_factory=list)  # all but the root cause, the gravest first
    checks_ok: int = 0
    mismatches: list[Check] = field(default_factory=list)


def explain(reader: Reader, run_ids: Sequence[str]) -> list[Explanation]:
    """Failed runs come first."""
    ids = [list(run_ids)]
    paths = dict(reader.tuples(f"SELECT run_id, path FROM runs JOIN sources USING (source_id) WHERE {WANTED}", ids))
    runs = {run.run_id: run for run in reader.rows(Run, WANTED, ids)}
    found = {i: Explanation(i, r.name, r.kind, r.model, paths[i], r.line_no, r.outcome) for i, r in runs.items()}
    findings = reader.rows(Finding, WANTED, ids)
    slow = _slow_stages(reader, ids)
    places = [(runs[f.run_id].source_id, line) for f in (*findings, *slow) for line in f.evidence]
    texts = _texts(reader, places)
    whole_file = _server_errors_in_file(reader, findings, ids)
    for finding in sorted(
        (*findings, *slow), key=lambda f: (("failure", "warning", "note").index(f.severity), f.line_no)
    ):
        explanation, source_id = found[finding.run_id], runs[finding.run_id].source_id
        evidence = [Evidence(line, texts.get((source_id, line), "")) for line in finding.evidence]
        message = finding.message
        if finding.kind == "http_5xx":
            message += whole_file.get((source_id, finding.subject), "")
        point = Point(
            finding.severity, finding.kind, finding.line_no, message, finding.advice, finding.inferred, evidence
        )
        if finding.is_root:
            explanation.root_cause = point
        else:
            explanation.findings.append(point)
    for run_id, count in reader.tuples(
        f"SELECT run_id, count(*) FROM checks WHERE {WANTED} AND verdict = 'ok' GROUP BY 1", ids
    ):
        found[run_id].checks_ok = count
    first_few = f"QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY line_no) <= {_MOST_MISMATCHES}"
    for check in reader.rows(Check, f"{WANTED} AND verdict = 'mismatch' {first_few}", ids):
        found[check.run_id].mismatches.append(check)
    for kind in {run.kind for run in runs.values()}:
        for run_id, sentence in FAMILY_OF[kind].summary(reader, [i for i, run in runs.items() if run.kind == kind]):
            found[run_id].summary = f"{found[run_id].summary} {sentence}".lstrip()
    for explanation in found.values():
        if explanation.outcome == "incomplete":
            explanation.summary = (
                f"{explanation.summary} The log stops before the run ends, and does not say why.".lstrip()
            )
    order = ("failed", "incomplete", "succeeded")
    return sorted(found.values(), key=lambda e: (order.index(e.outcome), e.path, e.line_no))


def _texts(reader: Reader, places: list[tuple[str, int]]) -> dict[tuple[str, int], str]:
    query = f"""SELECT source_id, line_no, left(text, {_LONGEST_LINE}) FROM lines
        SEMI JOIN (SELECT unnest($1) AS source_id, unnest($2) AS line_no) USING (source_id, line_no)"""
    rows = reader.tuples(query, [list(column) for column in zip(*places, strict=True)]) if places else []
    return {(source_id, line): text.strip() for source_id, line, text in rows}


def _slow_stages(reader: Reader, ids: list[list[str]]) -> list[Finding]:
    """This depends on what else is stored, so it is worked out when asked and is no row of `findings`."""
    query = f"""SELECT run_id, end_line_no, name, duration_s, p50_s, runs FROM stages JOIN stage_stats ON stage = name
        WHERE {WANTED} AND runs > {LEAST_RUNS_TO_COMPARE} AND duration_s >= p90_s
            AND duration_s > {UNUSUAL_FACTOR} * p50_s AND duration_s > p50_s + 1"""
    advice = "Use `logscope compare` against a usual run to see which step or setting differs."
    findings = []
    for run_id, line, name, seconds, median, runs in reader.tuples(query, ids):
        usual = f"a median of {median:,.2f} s over {runs:,} stored runs"
        found = Found(line, f"{name} was unusually slow: {seconds:,.2f} s, against {usual}.", advice, subject=name)
        findings.append(_SLOW_STAGE.finding(run_id, found))
    return findings


def _server_errors_in_file(
    reader: Reader, findings: list[Finding], ids: list[list[str]]
) -> dict[tuple[str, str | None], str]:
    """Ollama's calls are spread over one run for each load, so give the whole file's count too."""
    if all(finding.kind != "http_5xx" for finding in findings):
        return {}
    query = f"""SELECT source_id, method || ' ' || path, count(*) FILTER (status >= 500), count(*)
        FROM http_requests JOIN runs USING (run_id) WHERE source_id IN (SELECT source_id FROM runs WHERE {WANTED})
        GROUP BY ALL HAVING count(DISTINCT run_id) > 1"""
    return {
        (s, route): f" In the whole file, {errors:,} of {calls:,} did."
        for s, route, errors, calls in reader.tuples(query, ids)
    }

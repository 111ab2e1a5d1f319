"""One answer for each run: its outcome, the root cause, the lines that prove it, and what to change."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from logscope.runs.findings import counted
from logscope.store.reader import Reader
from logscope.tables.core import Check, Finding, Run

LEAST_RUNS_TO_COMPARE = 5
UNUSUAL_FACTOR = 2
_LONGEST_LINE = 400
_MOST_MISMATCHES = 20
_WANTED = "run_id IN (SELECT unnest($1))"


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
    paths = dict(reader.tuples(f"SELECT run_id, path FROM runs JOIN sources USING (source_id) WHERE {_WANTED}", ids))
    runs = {run.run_id: run for run in reader.rows(Run, _WANTED, ids)}
    found = {i: Explanation(i, r.name, r.kind, r.model, paths[i], r.line_no, r.outcome) for i, r in runs.items()}
    findings = reader.rows(Finding, _WANTED, ids)
    slow = _slow_stages(reader, ids)
    places = [(runs[f.run_id].source_id, line) for f in (*findings, *slow) for line in f.evidence]
    texts = _texts(reader, places)
    whole_file = _server_errors_in_file(reader, findings, ids)
    for finding in sorted(
        (*findings, *slow), key=lambda f: (("failure", "warning", "note").index(f.severity), f.line_no)
    ):
        explanation, source_id = found[finding.run_id], runs[finding.run_id].source_id
        evidence = [Evidence(line, texts.get((source_id, line), "")) for line in finding.evidence]
        message = finding.message + whole_file.get((source_id, finding.subject), "") * (finding.kind == "http_5xx")
        point = Point(
            finding.severity, finding.kind, finding.line_no, message, finding.advice, finding.inferred, evidence
        )
        if finding.severity == "failure" and explanation.root_cause is None:
            explanation.root_cause = point
        else:
            explanation.findings.append(point)
    for run_id, count in reader.tuples(
        f"SELECT run_id, count(*) FROM checks WHERE {_WANTED} AND verdict = 'ok' GROUP BY 1", ids
    ):
        found[run_id].checks_ok = count
    first_few = f"QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY line_no) <= {_MOST_MISMATCHES}"
    for check in reader.rows(Check, f"{_WANTED} AND verdict = 'mismatch' {first_few}", ids):
        found[check.run_id].mismatches.append(check)
    for run_id, sentences in _summaries(reader, ids).items():
        found[run_id].summary = " ".join(sentences)
    for explanation in found.values():
        if explanation.outcome == "incomplete":
            explanation.summary = (
                f"{explanation.summary} The log stops before the run ends, and does not say why.".strip()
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
        WHERE {_WANTED} AND runs > {LEAST_RUNS_TO_COMPARE} AND duration_s >= p90_s
            AND duration_s > {UNUSUAL_FACTOR} * p50_s AND duration_s > p50_s + 1"""
    return [
        Finding(
            run_id, line, "warning", "slow_stage", "slow_stage",
            f"{name} was unusually slow: {seconds:,.2f} s, against a median of {median:,.2f} s over {runs:,} "
            "stored runs.",
            "Use `logscope compare` against a usual run to see which step or setting differs.", "", [line], False, name,
        )
        for run_id, line, name, seconds, median, runs in reader.tuples(query, ids)
    ]  # fmt: skip


def _server_errors_in_file(
    reader: Reader, findings: list[Finding], ids: list[list[str]]
) -> dict[tuple[str, str | None], str]:
    """Ollama's calls are spread over one run for each load, so give the whole file's count too."""
    if all(finding.kind != "http_5xx" for finding in findings):
        return {}
    query = f"""SELECT source_id, method || ' ' || path, count(*) FILTER (status >= 500), count(*)
        FROM http_requests JOIN runs USING (run_id) WHERE source_id IN (SELECT source_id FROM runs WHERE {_WANTED})
        GROUP BY ALL HAVING count(DISTINCT run_id) > 1"""
    return {
        (s, route): f" In the whole file, {errors:,} of {calls:,} did."
        for s, route, errors, calls in reader.tuples(query, ids)
    }


def _summaries(reader: Reader, ids: list[list[str]]) -> dict[str, list[str]]:
    said: dict[str, list[str]] = defaultdict(list)
    query = f"""SELECT run_id, count(*), sum(duration_s), arg_max(name, duration_s), max(duration_s),
        arg_max(name, line_no) FILTER (outcome = 'incomplete') FROM stages WHERE {_WANTED} GROUP BY 1"""
    for run_id, count, total, longest, most, unfinished in reader.tuples(query, ids):
        timed = f"; {total:,.2f} s are logged, {most / total:.0%} of them in {longest}" if total else ""
        said[run_id].append(f"{counted(count, 'stage')}{timed}." + (f" {unfinished} never ends." if unfinished else ""))
    query = f"""SELECT run_id, concat_ws(', ', architecture, file_type, n_layer || ' layers', 'context ' || n_ctx,
        n_threads || ' threads', nullif(gpu_layers, 0) || ' layers offloaded') FROM llama_configs WHERE {_WANTED}"""
    for run_id, settings in reader.tuples(query, ids):
        said[run_id] += [f"Settings: {settings}.".replace(" 1 threads", " 1 thread")] * bool(settings)
    query = f"""SELECT run_id, count(*), count(slot), max(load_ms),
        sum(prompt_ms), sum(prompt_tokens), median(prompt_tokens_per_s),
        sum(eval_ms), sum(eval_tokens), median(eval_tokens_per_s) FROM timings WHERE {_WANTED} GROUP BY 1"""
    for run_id, count, served, load, *figures in reader.tuples(query, ids):
        parts = [f"load {load / 1000:,.2f} s"] if load else []
        parts += filter(None, (_phase("prompt", *figures[:3]), _phase("generation", *figures[3:])))
        said[run_id].append(
            f"{counted(count, 'request' if served else 'timing block')}: {', '.join(parts) or 'no time'}."
        )
    for table, noun in (
        ("bench_results", "bench row"),
        ("batched_results", "batched-bench row"),
        ("http_requests", "HTTP request"),
    ):
        for run_id, count in reader.tuples(f"SELECT run_id, count(*) FROM {table} WHERE {_WANTED} GROUP BY 1", ids):
            said[run_id].append(f"{counted(count, noun)}.")
    query = (
        f"SELECT run_id, metric, value FROM quality_results WHERE {_WANTED} "
        "AND metric IN ('PPL', 'Mean PPL(Q)', 'Mean KLD') ORDER BY line_no"
    )
    for run_id, metric, value in reader.tuples(query, ids):
        said[run_id].append(f"{metric} {value}.")
    query = f"""SELECT run_id, len(prefill_last_logits),
        list_position(prefill_last_logits, list_max(prefill_last_logits)) - 1,
        list_position(decode_logits, list_max(decode_logits)) - 1 FROM logit_references WHERE {_WANTED}"""
    for run_id, count, after_prefill, after_decode in reader.tuples(query, ids):
        said[run_id].append(
            f"{count} logits; the top token is {after_prefill} after the prefill and {after_decode} after the decode."
        )
    return said


def _phase(name: str, ms: float | None, tokens: int | None, rate: float | None) -> str | None:
    speed = f"{rate:,.2f} tokens/s" if rate else ""
    if not ms:
        return f"{name} {speed}" if speed else None
    return (
        f"{name} {ms / 1000:,.2f} s"
        + (f" for {counted(tokens, 'token')}" if tokens else "")
        + (f" ({speed})" if speed else "")
    )

"""One run: its cause beside its main chart, then the other findings, charts, checks and the log."""

import re
import signal

import streamlit as st

from logscope.answers import traffic_summary
from logscope.answers.explain import Point
from logscope.answers.pages import figures, one_run
from logscope.answers.parts import Quote, Table, Text
from logscope.answers.profile import losses_of
from logscope.app import costs, cure, families, log, markup, panels, picker, tables, ui, url
from logscope.app.markup import Html, link, tag
from logscope.diagnose.findings import counted

FINDINGS_ON_A_PAGE = 20
LONGEST_SUMMARY = 240
SIGNALS = {128 + own.value: own.name for own in signal.Signals}


def summary(text: str) -> Html:
    """A long one has a row for each sentence, with what stands before its colon as the row's name."""
    if len(text) <= LONGEST_SUMMARY:
        return tag("p", text)
    sentences = (re.fullmatch(r"(?:([^:.]{1,40}): )?(.*)", own, re.DOTALL) for own in re.split(r"(?<=\.) ", text))
    return tag("div", markup.grid(Table((), [found.groups() for found in sentences if found])), kind="summary")


def ending() -> list[object]:
    status, peak_mib = ui.ask(one_run.ending, run_id)
    said = f"Exit status {status}" + (f" ({SIGNALS[status]})" if status in SIGNALS else "")
    tone = "no_change" if status == 0 or explanation.outcome != "failed" else "failed"
    return [None if status is None else markup.badge(tone, said), peak_mib and f"at most {peak_mib:,.0f} MiB"]


def card(point: Point, *, is_root: bool = False) -> Html:
    section = explanation.section(point)
    quotes = [(part.line_no, part.text) for part in section.parts if isinstance(part, Quote)]
    return tag(
        "div",
        markup.row(markup.badge(point.severity), tag("b", section.title.replace("_", " "))),
        *(markup.paragraph(part) for part in section.parts if isinstance(part, Text)),
        markup.row(
            link(f"Show line {point.line_no}", url.of_line(point.line_no)),
            link("All runs", url.to("failures", group=point.fingerprint)) if point.is_counted else None,
        ),
        log.listing(run_id, quotes, wraps=True, marked=[point.line_no]) if is_root else None,
        kind="card",
    )


def folded(points: list[Point], noun: str) -> None:
    """Findings of one severity. Their kinds are logscope's own words, so they may stand in a label."""
    if points:
        kinds = ", ".join(dict.fromkeys(point.kind.replace("_", " ") for point in points))
        shown, pages = tables.paged(points, noun.split()[-1], FINDINGS_ON_A_PAGE, "Findings")
        with st.expander(f"{counted(len(points), noun)}: {kinds}"):
            markup.show(pages, *map(card, shown))


def findings() -> None:
    if explanation.root_cause:
        markup.show(card(explanation.root_cause, is_root=True))
    if last := explanation.last_line:
        quote = log.listing(run_id, [(last.line_no, last.text)], wraps=True)
        markup.show(tag("div", tag("p", tag("b", "Its last line")), quote, kind="card"))
    for severity, noun in (("failure", "other failure"), ("warning", "warning"), ("note", "note")):
        points = [point for point in explanation.findings if point.severity == severity]
        folded(points[::-1] if explanation.traffic else points, noun)  # a server's newest first


ui.needs_runs()
run_id = picker.pick_run("a run", "id", keep=("wrap",))
(explanation,) = ui.database().explain(run_id)
points = [*filter(None, [explanation.root_cause]), *explanation.findings]
markup.show(
    markup.row(
        markup.outcome(explanation.outcome, explanation.status),
        tag("b", explanation.name),
        explanation.kind,
        explanation.model if str(explanation.name) not in str(explanation.model) else None,
        explanation.gpu,
        tables.written(explanation.started_at),
        *ending(),
        explanation.parent_run_id and link("Its host", url.of_run(explanation.parent_run_id)),
        link("Compare", url.to("compare", a=run_id)),
        link("Replay", url.to("replay", id=run_id)),
    ),
    summary(explanation.summary),
)

drawn = families.panels(explanation.kind, run_id)
has_chart = bool(drawn) and not drawn[0].is_wide
is_split = (explanation.root_cause or explanation.last_line) and (has_chart or explanation.may_be_cured)
left, right = st.columns([2, 3], gap="medium") if is_split else (st.container(), st.container())
with left:
    findings()
with right:
    if explanation.may_be_cured:
        cure.show(run_id, str(explanation.name))
    if has_chart:
        drawn.pop(0).show()
panels.show(drawn)
if losses := ui.ask(losses_of, run_id):
    st.subheader("What was lost")
    markup.show(costs.lost(losses))
if explanation.traffic:
    with st.expander("The requests in figures"):
        markup.show(markup.laid_out(traffic_summary.parts(explanation.traffic)))

if len(checks := ui.ask(figures.checks, run_id)):
    wrong = (checks["verdict"] == "mismatch").sum()
    title = f"Checks: {explanation.checks_ok:,} ok" + (f", {wrong:,} not adding up" if wrong else "")
    with st.expander(title, expanded=bool(wrong)):
        markup.show(tables.of_run(checks, "checks"))

evidence = {point.line_no: [line.line_no for line in point.evidence] for point in reversed(points)}
of_interest = explanation.root_cause or explanation.last_line or next(iter(points), explanation)
log.show(run_id, of_interest.line_no, evidence)
markup.show(markup.aside(explanation.path))

"""The large figures, what changed, where the time went, and then all runs."""

from datetime import datetime, time

import polars as pl
import streamlit as st

from logscope.answers.digest.gather import digest
from logscope.answers.digest.items import Digest, Item
from logscope.answers.pages import fleet
from logscope.answers.parts import known
from logscope.answers.times import moment
from logscope.app import bars, charts, costs, filters, markup, tables, ui, url
from logscope.app.markup import Html, link, tag
from logscope.app.tables import Row

CHANGES_ON_A_PAGE = 6
FAILURES_SHOWN = 5
BADGES = {"new_failure": "failure", "rising_failure": "failure"}


def changes(found: Digest) -> Html:
    def change(item: Item) -> Html:
        is_failure, tone = item.unit == "share", BADGES.get(item.change, item.change)
        group = link("All runs", url.to("failures", group=item.subject)) if is_failure else None
        said = tag(
            "td",
            tag("p", item.message),
            markup.aside("For example: ", item.error) if item.error else None,
            markup.paragraph(known(item.note)) if item.note else None,
            kind="long",
        )
        links = tag("td", markup.row(link("Example", url.of_run(item.example_run_id)), group), kind="links")
        return tag("tr", tag("td", markup.badge(tone, item.title)), said, links)

    shown, pages = tables.paged(found.items, "changes", CHANGES_ON_A_PAGE, "Changes")
    headline = tag("p", " ".join([found.headline, *found.remarks]))
    scope = markup.aside("Of the filters, only the dates apply here.") if any(chosen[:4]) else None
    return tag(
        "div", headline, tag("div", tag("table", *map(change, shown), kind="changes"), kind="scrolls"), pages, scope
    )


def stage_table(stages: pl.DataFrame, periods: fleet.Periods) -> Html:
    # A log scale has no zero, and logs round to 0.01 s.
    scale = bars.Scale.over([*stages["least_s"].clip(0.01), *stages["most_s"].clip(0.01)], is_log=True)

    def spread(row: Row) -> object:
        if not row["timed"]:
            return "no duration logged"
        return bars.track(
            scale.mark("whisker unaccounted", row["least_s"], row["most_s"]),
            scale.mark("band", row["p10_s"], row["p90_s"]),
            scale.mark("dot", row["median_s"]),
        )

    def trend(row: Row, key: str, unit: str, tone: str = "") -> Html:
        return bars.spark(periods.names, periods.spread(row["trend"], key), unit, tone)

    failures, durations = f"failures by {periods.unit}", f"median by {periods.unit}"
    cells: tables.Cells = {
        "stage": lambda row: link(row["stage"], url.here(stage=row["stage"], runs_page=None)),
        "failed": lambda row: f"{row['failed']:,} ({100 * row['failed'] / row['attempts']:.3g}%)",
        failures: lambda row: trend(row, "failed", "failed", "failed"),
        "spread_s": spread,
        durations: lambda row: trend(row, "median_s", "s"),
    }
    columns = ["stage", "attempts", "failed", failures, "timed", "median_s", "p90_s", "spread_s", durations]
    shown = [column for column in columns if len(periods.starts) > 1 or column not in (failures, durations)]
    key = markup.aside(
        "Only timed attempts have a duration. Spread, on a log scale: "
        "least to most, 10th to 90th percentile, median. Each trend has its own scale, from zero."
    )
    return tag("div", tables.table(stages, "stages", shown, cells, axes={"spread_s": scale.axis()}), key)


def commonest(groups: pl.DataFrame) -> Html:
    cells: tables.Cells = {
        "kind": lambda row: row["kind"].replace("_", " "),
        "message": lambda row: f"For example: {row['message']}" if row["messages"] > 1 else row["message"],
        "open": lambda row: markup.row(
            link("Example", url.of_run(row["run_id"])),
            link("All runs", url.to("failures", group=row["fingerprint"], **filters.kept())),
        ),
    }
    shown = groups.head(FAILURES_SHOWN)
    others = link(f"The largest {len(shown)} of {len(groups):,} groups; see all", url.to("failures", **filters.kept()))
    table = tables.table(shown, "failures", ["runs", "kind", "message", "open"], cells)
    return tag("div", table, markup.aside(others) if len(groups) > len(shown) else None)


def where_time_went() -> None:
    profile = ui.recall(fleet.time_spent, chosen)
    left, right = st.columns(2, gap="large")
    if profile.spent:
        with left:
            st.subheader("Where the time went")
            markup.show(costs.spent(profile))
    if profile.losses:
        with right:
            st.subheader("What was lost")
            markup.show(costs.lost(profile.losses))


def throughput(curves: pl.DataFrame) -> None:
    st.subheader("Throughput against latency, by GPU")
    sizes = curves["size"].unique(maintain_order=True).to_list()
    size = url.get("size") if url.get("size") in sizes else sizes[0]
    st.selectbox("Model size", sizes, width=200, **url.bound("size", size))
    titles = ("Mean latency (s)", "Requests a second, for each GPU")
    charts.points(curves.filter(size=size), "latency_s", "throughput", "gpu", line="linear", titles=titles)


st.title("Overview")
chosen = filters.show()
totals = ui.recall(fleet.totals, chosen)
if not totals.runs:
    st.info("No run passes these filters.")
    st.stop()
end = datetime.combine(chosen.last_day, time.max) if chosen.last_day else None
found = ui.recall(digest, moment(chosen.first_day), end)
of_any_date = ui.recall(fleet.tallies, chosen._replace(first_day=None, last_day=None))
markup.show(costs.figures(ui.recall(fleet.tallies, chosen), of_any_date, found.since, found.until))
st.subheader("What changed")
markup.show(changes(found))
where_time_went()

if len(stages := ui.recall(fleet.stages, chosen, totals.periods)):
    st.subheader("Stages")
    markup.show(stage_table(stages, totals.periods))

if len(groups := ui.recall(fleet.failure_groups, chosen, totals.periods)):
    st.subheader("Commonest failures")
    markup.show(commonest(groups))

if len(totals.periods.starts) > 1:
    st.subheader("Over time")
    trend = ui.recall(fleet.trend, chosen, totals.periods)
    left_out = totals.runs - totals.in_trends
    remark = markup.aside(f"Not in the trends: {left_out:,} with no date, or from long before the others.")
    markup.show(
        bars.columns(totals.periods.names, trend, f"Runs by {totals.periods.unit}"), remark if left_out else None
    )

if len(curves := ui.recall(fleet.throughputs, chosen)):
    throughput(curves)

if len(speeds := ui.recall(fleet.speeds, chosen)):
    st.subheader("llama.cpp speed by model and build")
    title = "Generation (tokens/s, median)"
    markup.show(bars.bars(speeds, "setup", "eval_tokens_per_s", title, lambda row: url.here(model=row["model"])))

st.subheader("Runs")
only = None
if stage := url.get("stage"):
    said = f"Only those with the stage {stage}: where it failed, then the slowest first. "
    only = tag("p", said, link("Show all", url.here(stage=None, runs_page=None)), reveal=stage)
markup.show(only, tables.runs(ui.recall(fleet.runs, chosen, stage or None)))

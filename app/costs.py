"""What runs cost: the Overview's large figures, and a profile as charts."""

from datetime import datetime

import polars as pl

from logscope.answers.profile import Lost, Profile, took
from logscope.app import bars, markup, tables, url
from logscope.app.markup import Html, tag

_MOST_STAGES, _MOST_REMEDIES = 8, 3
_FIGURES = {
    "runs": "Runs",
    "failed": "Failed",
    "never_ready": "Never came up",
    "seconds": "Time spent",
    "lost": "Time lost",
}


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if 7200 <= seconds < 360_000 else took(seconds)


def _sum(runs: pl.DataFrame, column: str) -> tuple[float, str]:
    """And in words. Time that no log gives is not zero."""
    total = runs.select(pl.sum(column)).item()
    if column not in ("seconds", "lost"):
        return total, f"{total:,}"
    return total, _hours(total) if total else "none" if runs["seconds"].sum() or runs.is_empty() else "unknown"


def _against(now: pl.DataFrame, before: pl.DataFrame, column: str) -> Html:
    (new, new_words), (old, old_words) = _sum(now, column), _sum(before, column)
    tone = "no_change" if column in ("runs", "seconds") else "slower" if new > old else "faster"
    change = None
    if old and new != old and new_words != "unknown":
        size = f"{new / old:,.0f}×" if new > 5 * old else f"{abs(new / old - 1):.0%}"
        change = markup.badge(tone, f"{'▲' if new > old else '▼'} {size}")
    return markup.row(f"Lately {new_words}, before {old_words}", change)


def figures(shown: pl.DataFrame, of_any_date: pl.DataFrame, since: datetime | None, until: datetime | None) -> Html:
    """The sums of the runs that are `shown`. Under each, the time from `since` to `until` against as long before it."""
    trends, key = {}, None
    if since and until:
        start = pl.col("started_at")
        now = of_any_date.filter(start.is_between(since, until))
        before = of_any_date.filter(start < since, since - start <= until - since)
        trends = {column: _against(now, before, column) for column in _FIGURES}
        dates = f"{tables.written(since)} to {tables.written(until)} UTC"
        key = markup.aside(f"Lately is {dates}, and before is as long a time. Time counts as far as it is logged.")
    tiles = (
        tag("div", title, tag("strong", _sum(shown, column)[1]), trends.get(column), kind="card")
        for column, title in _FIGURES.items()
    )
    return tag("div", tag("div", *tiles, kind="tiles"), key)


def _chart(rows: list[tuple[str, float, str, str | None]], title: str, state: str = "") -> Html:
    """Each row is a name, seconds, a caption, and the address of an example."""
    frame = pl.DataFrame(rows, ["name", "seconds", "caption", "address"], orient="row", infer_schema_length=None)
    unit, length = ("h", 3600) if max(row[1] for row in rows) > 7200 else ("s", 1)
    frame = frame.with_columns(time=pl.col("seconds") / length, state=pl.lit(state))
    return bars.bars(frame, "name", "time", f"{title} ({unit})", (lambda row: row["address"]) if rows[0][3] else None)


def spent(profile: Profile) -> Html:
    rows: list[tuple[str, float, str, str | None]] = []
    for part in profile.spent[:_MOST_STAGES]:
        caption = "at least " * bool(part.untimed) + _hours(part.seconds) + f", {part.share:.0%}" * profile.has_shares
        rows.append((part.name, part.seconds, caption, None))
    if rest := sum(part.seconds for part in profile.spent[_MOST_STAGES:]):
        rows.append((f"{len(profile.spent) - _MOST_STAGES:,} more", rest, _hours(rest), None))
    return _chart(rows, "Logged time")


def lost(losses: list[Lost]) -> Html:
    """Each cause links to its dearest example. Below stand the reasons and remedies of the dearest."""
    rows: list[tuple[str, float, str, str | None]] = []
    remedies = []
    for loss in losses:
        why = loss.reasons[0]
        example = url.of_run(why.example_run_id, why.example_line_no)
        rows.append((loss.title, loss.seconds, "about " * loss.is_estimate + _hours(loss.seconds), example))
        remedies.append(markup.aside(tag("b", f"{loss.title}: "), " ".join(filter(None, (why.reason, why.advice)))))
    return tag("div", _chart(rows, "Lost time", "warning"), *remedies[:_MOST_REMEDIES])

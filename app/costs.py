"""What runs cost: the Overview's large figures, and a profile as charts."""

from collections.abc import Callable
from datetime import datetime

import polars as pl

from logscope.answers.profile import Lost, Profile, took
from logscope.app import bars, markup, tables, url
from logscope.app.markup import Html, tag

_MOST_STAGES = 8


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if 7200 <= seconds < 360_000 else took(seconds) if seconds else "0 s"


_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "runs": ("Runs", tables.written),
    "failed": ("Failed", tables.written),
    "never_ready": ("Never came up", tables.written),
    "seconds": ("Time spent", _hours),
    "lost": ("Time lost", _hours),
}


def figures(shown: pl.DataFrame, of_any_date: pl.DataFrame, since: datetime | None, until: datetime | None) -> Html:
    """The sums of the runs that are `shown`. Under each, the time from `since` to `until` against as long before it."""
    now = before = key = None
    if since and until:
        age, length = until - pl.col("started_at"), until - since
        now = of_any_date.filter(pl.col("started_at").is_between(since, until))
        before = of_any_date.filter(pl.col("started_at") < since, age <= 2 * length)
        dates = f"{tables.written(since)} to {tables.written(until)} UTC"
        key = markup.aside(f"Under each figure: {dates}, against as long before. Time counts as far as it is logged.")

    def tile(column: str, title: str, written: Callable[[float], str]) -> Html:
        trend = None
        if now is not None and before is not None:
            new, old = (own.select(pl.sum(column)).item() for own in (now, before))
            change = f"{'▲' if new > old else '▼'} {abs(new / old - 1):.0%}" if old and new != old else None
            tone = None if column in ("runs", "seconds") else "slower" if new > old else "faster"
            trend = markup.row(
                f"{written(new)} against {written(old)}", change and markup.badge(tone or "no_change", change)
            )
        return tag("div", title, tag("strong", written(shown.select(pl.sum(column)).item())), trend, kind="card")

    return tag("div", tag("div", *(tile(column, *shape) for column, shape in _FIGURES.items()), kind="tiles"), key)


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
    """Each cause links to its dearest example. The dearest reason and its remedy stand below."""
    rows: list[tuple[str, float, str, str | None]] = []
    remedies = []
    for loss in losses:
        why = loss.reasons[0]
        example = url.of_run(why.example_run_id, why.example_line_no)
        rows.append((loss.title, loss.seconds, "about " * loss.is_estimate + _hours(loss.seconds), example))
        remedies.append(markup.aside(tag("b", f"{loss.title}: "), " ".join(filter(None, (why.reason, why.advice)))))
    return tag("div", _chart(rows, "Lost time", "warning"), *remedies)

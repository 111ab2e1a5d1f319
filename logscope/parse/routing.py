"""Which family each message belongs to. Only an opener, a line that one program alone prints, decides."""

from collections.abc import Sequence

import polars as pl

from logscope.parse.engines import collected
from logscope.parse.matching import PASSES, Matcher

# How far above an opener a line can stand and still belong to its run.
LOOKAHEAD_LINES = 10_000
_NONE = -1


def route(frame: pl.DataFrame, carried: Sequence[int | None], matcher: Matcher, *, goes_on: bool) -> pl.DataFrame:
    """Add `family`, or NULL, and `is_undecided` where the log `goes_on` and later lines could change it.

    `frame` has `key`, its stream, and `is_error`. `carried` has the family that each stream's earlier slices left open.
    Where no opener is near, a line that only suggests a family decides, and errors near neither go to the last family.
    """
    key, anchor, opens = pl.col("key"), pl.col("anchor"), pl.col("opens")
    before = pl.lit(pl.Series(carried, dtype=pl.Int64).fill_null(_NONE)).gather(key)
    # Sorted by stream, and with the streams far apart, whole columns can be filled. That is faster than a window.
    messages = frame.lazy().select(
        "place",
        "key",
        "line_no",
        "is_error",
        opens=pl.coalesce(matcher.opens[name] for name in PASSES),
        suggests=pl.coalesce(matcher.suggests[name] for name in PASSES),
    )
    are_mixed = not frame["key"].is_sorted()
    messages = (messages.sort("key", maintain_order=True) if are_mixed else messages).with_columns(
        anchor=opens,
        at=key.cast(pl.Int64) * 2**40 + pl.col("line_no"),
        carried=pl.when(key.ne_missing(key.shift())).then(before),
    )
    family = pl.coalesce(_behind(anchor), _ahead(anchor, LOOKAHEAD_LINES))
    for weaker in (pl.col("suggests"), pl.when("is_error").then(pl.lit(len(matcher.families) - 1, pl.Int64))):
        messages = messages.with_columns(anchor=pl.when(family.is_null()).then(weaker).otherwise(anchor))
    is_undecided = pl.lit(False)
    if goes_on:
        # A stray error is decided within one lookahead, and the lines above it within a second.
        is_near_end = pl.col("line_no") >= (frame["line_no"].last() or 0) - 2 * LOOKAHEAD_LINES  # type: ignore[operator]
        settled = pl.when(is_near_end).then(opens).otherwise(anchor)
        is_undecided = is_near_end & _behind(settled).is_null() & _ahead(opens, 2**39).is_null()
    routes = messages.select("place", family=family, is_undecided=is_undecided)
    return frame.hstack(collected((routes.sort("place") if are_mixed else routes).drop("place")))


def _behind(family: pl.Expr) -> pl.Expr:
    return pl.coalesce(family, "carried").forward_fill().replace(_NONE, None)


def _ahead(family: pl.Expr, lines: int) -> pl.Expr:
    distance = pl.when(family.is_not_null()).then("at").backward_fill() - pl.col("at")
    return pl.when(distance <= lines).then(family.backward_fill())

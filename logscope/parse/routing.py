"""Which family each message belongs to. Only an opener, a line that one program alone prints, decides."""

import polars as pl

# How far above an opener a line can stand and still belong to its run.
LOOKAHEAD_LINES = 10_000


def route(messages: pl.DataFrame, fallback: int) -> pl.DataFrame:
    """`family`, a place in the list of families or NULL, and `is_undecided` where later lines could change it.

    `messages` has `key` (the stream), `line_no`, `opens` (an opener's family), `suggests`, `is_error`, and `carried`,
    the family that was open in the stream before this batch. Where no opener is near, a line that only suggests a
    family decides, and errors near neither go to the family `fallback`.
    """
    opens = pl.col("opens")
    anchored = messages.with_columns(anchor=opens)
    for weaker in (pl.col("suggests"), pl.when("is_error").then(pl.lit(fallback, pl.Int64))):
        is_stray = _behind(pl.col("anchor")).is_null() & _ahead(pl.col("anchor")).is_null()
        anchored = anchored.with_columns(anchor=pl.when(is_stray).then(weaker).otherwise("anchor"))
    # A stray error is decided within one lookahead, and the lines above it within a second.
    is_near_end = pl.col("line_no") >= pl.col("line_no").last() - 2 * LOOKAHEAD_LINES
    is_settled = pl.when(~is_near_end).then("anchor").otherwise(opens)
    return anchored.select(
        family=pl.coalesce(_behind(pl.col("anchor")), _ahead(pl.col("anchor"))),
        is_undecided=is_near_end & _behind(is_settled).is_null() & opens.backward_fill().over("key").is_null(),
    )


def _behind(family: pl.Expr) -> pl.Expr:
    return family.forward_fill().over("key").fill_null(pl.col("carried"))


def _ahead(family: pl.Expr) -> pl.Expr:
    line = pl.when(family.is_not_null()).then("line_no").backward_fill().over("key")
    return pl.when(line - pl.col("line_no") <= LOOKAHEAD_LINES).then(family.backward_fill().over("key"))

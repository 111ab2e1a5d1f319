"""Put a log that was saved newest first into the order in which it was written."""

from collections.abc import Collection

import polars as pl

from logscope.parse.messages import Messages, Span
from logscope.tables.define import Tables

TOO_LARGE_TO_TURN = "it is newest first and too large to turn round; reverse it (tac)"
# Clocks are set back and excerpts are pasted in any order, so it takes more than one step back to show it.
_LEAST_STEPS_BACK = 2
_STEPS_BACK_FOR_EACH_FORWARD = 4
_LEAST_STAMPED_SHARE = 0.3
# Where this share of the lines has a service's stamp, the others are the later lines of a stamped entry.
_WRAPPED_SHARE = 0.8


def in_written_order(messages: Messages, beginning: Collection[int], unfinished: int | None) -> pl.DataFrame:
    """`beginning` has the chunks that start their source, and `unfinished` is the one whose source goes on."""
    frame = messages.frame
    if not beginning:
        return frame
    backwards, doubtful = (set(found).intersection(beginning) for found in _directions(frame))
    unordered = messages.unordered_chunks.intersection(beginning)
    for chunk in doubtful - unordered:
        messages.notices.append((chunk, "its time steps back once; if it is newest first, reverse it (tac)"))
    if unfinished is not None and unfinished in backwards | unordered:
        # A newest-first file can be reversed only once all of it is read, so it is held back like an open JSON value.
        # The notice stays only if it grows too large for that.
        first_row = frame.filter(chunk=unfinished)["row"][0]
        messages.spans.append(Span(unfinished, first_row, first_row, is_whole=False))
        messages.notices.append((unfinished, TOO_LARGE_TO_TURN))
        backwards, unordered = backwards - {unfinished}, unordered - {unfinished}
    return _reordered(frame, backwards, unordered) if backwards or unordered else frame


def _directions(frame: pl.DataFrame) -> tuple[list[int], list[int]]:
    """The chunks that are newest first, and those of which that is likely but not shown."""
    if not (frame["outer_at"].count() or frame["clock_s"].count()):
        return [], []
    is_text = (pl.col("message") != "") & ~pl.col("is_sequel") & pl.col("record").is_null()
    has_stamp = pl.col("outer_at").is_not_null() | pl.col("clock_s").is_not_null()
    stamped = frame.select("chunk", "stream", "outer_at", "clock_s").filter(
        frame.select(is_text & has_stamp).to_series()
    )
    if (stamped["stream"] != "").any():
        stamped = stamped.sort("chunk", "stream", maintain_order=True)
    by_date = pl.col("outer_at").to_physical().diff().sign()
    step = pl.when(by_date != 0).then(by_date).otherwise(pl.col("clock_s").diff().sign())
    goes_on = (pl.col("chunk") == pl.col("chunk").shift()) & (pl.col("stream") == pl.col("stream").shift())
    steps = (
        stamped.with_columns(step=pl.when(goes_on).then(step))
        .group_by("chunk")
        .agg(back=(pl.col("step") < 0).sum(), forward=(pl.col("step") > 0).sum(), stamped=pl.len())
        .filter(pl.col("back") > _STEPS_BACK_FOR_EACH_FORWARD * pl.col("forward"))
    )
    if steps.is_empty():
        return [], []
    steps = steps.join(frame.filter(is_text).group_by("chunk").len(), on="chunk")
    is_shown = (pl.col("back") >= _LEAST_STEPS_BACK) & (pl.col("stamped") >= _LEAST_STAMPED_SHARE * pl.col("len"))
    is_likely = ~is_shown & (pl.col("stamped") >= _WRAPPED_SHARE * pl.col("len"))
    return steps.filter(is_shown)["chunk"].to_list(), steps.filter(is_likely)["chunk"].to_list()


def _reordered(frame: pl.DataFrame, backwards: Collection[int], unordered: Collection[int]) -> pl.DataFrame:
    """Reorder these chunks' entries. `line_no` then counts in the new order, and `file_line_no` is the file's."""
    has_date, is_text = pl.col("outer_at").is_not_null(), (pl.col("message") != "") & pl.col("record").is_null()
    is_wrapped = ((has_date & is_text).sum() >= _WRAPPED_SHARE * is_text.sum()).over("chunk")
    entry = (~pl.col("is_sequel") & (has_date | ~is_wrapped)).cum_sum().cast(pl.Int64)
    is_backwards, is_unordered = (pl.col("chunk").is_in(list(chunks)) for chunks in (backwards, unordered))
    frame = frame.sort(
        "chunk",
        pl.when(is_unordered).then(pl.col("outer_at").forward_fill().over("chunk")),
        pl.when(is_backwards).then(-entry).otherwise(entry),
        maintain_order=True,
    )
    counted = (pl.col("line_no").rle_id().over("chunk") + 1).cast(pl.Int64)
    return frame.with_columns(
        file_line_no="line_no", line_no=pl.when(is_backwards | is_unordered).then(counted).otherwise("line_no")
    )


def with_file_lines(tables: Tables, frame: pl.DataFrame, source_ids: list[str]) -> Tables:
    """Runs were assembled with the lines numbered in their new order. Their rows get the file's numbers back."""
    moved = frame.filter(pl.col("line_no") != pl.col("file_line_no")).unique(["chunk", "line_no"])
    if "runs" not in tables or moved.is_empty():
        return tables
    chunks = tables["runs"]["source_id"].replace_strict({id_: chunk for chunk, id_ in enumerate(source_ids)})
    keys = moved["chunk"].cast(pl.Int64) * 2**32 + moved["line_no"]
    offset = pl.col("run_id").replace_strict(tables["runs"]["run_id"], chunks, default=None) * 2**32

    def in_file(line_no: pl.Expr) -> pl.Expr:
        return (offset + line_no).replace_strict(keys, moved["file_line_no"], default=line_no)

    def renumbered(rows: pl.DataFrame) -> pl.DataFrame:
        if "run_id" not in rows.columns:
            return rows
        if "evidence" in rows.columns:
            cited = rows.select("run_id", "evidence").with_row_index().explode("evidence")
            lists = cited.with_columns(evidence=in_file(pl.col("evidence"))).group_by("index", maintain_order=True)
            rows = rows.with_columns(lists.agg(pl.col("evidence").drop_nulls())["evidence"])
        return rows.with_columns(**{name: in_file(pl.col(name)) for name in rows.columns if name.endswith("line_no")})

    return {name: renumbered(rows) for name, rows in tables.items()}

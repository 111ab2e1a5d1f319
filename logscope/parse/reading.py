"""Text becomes matched messages. This needs nothing of earlier slices but their form, so it can run ahead of them."""

import re
from collections.abc import Sequence

import polars as pl

from logscope.parse import forms, unknown_wrappers, wrapping
from logscope.parse.forms import Form
from logscope.parse.matching import Matcher
from logscope.parse.messages import Messages, put_messages
from logscope.parse.records.layouts import PowerShell, Spreadsheet, layout_of

_ENDS_IN_A_NUMBER = re.compile(r"[0-9](?:[.,]|[eE][+-]?)?\Z")


def read(
    texts: Sequence[str], known: Sequence[Form | None], matcher: Matcher, cut_mark: str
) -> tuple[Messages, list[Form]]:
    """Each text is a chunk, whose lines count from 1. It has no `known` form where it is its source's start.

    `cut_mark` is put behind a last line that may stop within a number, so that no rule takes half of it.
    """
    beginning = [chunk for chunk, form in enumerate(known) if form is None]
    settled = [form or Form(layout_of(text, matcher.record_rules)) for text, form in zip(texts, known, strict=True)]
    lines = _split(texts, settled, cut_mark)
    from_terminal = [chunk for chunk in beginning if isinstance(settled[chunk].layout, PowerShell | None)]
    for chunk, width in wrapping.widths(lines, from_terminal, matcher).items():
        settled[chunk] = Form(settled[chunk].layout, width)
    messages = Messages(lines)
    frame = _matched(messages, lines, dict(enumerate(settled)), matcher)
    # Only the rules can show an unknown wrapper. The lines behind one are matched again, and no others.
    plain = [chunk for chunk in beginning if settled[chunk] == Form()]
    if wrapped := {chunk: Form(cut) for chunk, cut in unknown_wrappers.proven(frame, lines, plain, matcher).items()}:
        settled = [wrapped.get(chunk, form) for chunk, form in enumerate(settled)]
        messages.spans = [span for span in messages.spans if span.chunk not in wrapped]
        is_wrapped = pl.col("chunk").is_in(list(wrapped))
        unwrapped = _matched(messages, lines.filter(is_wrapped), wrapped, matcher)
        unwrapped = unwrapped.with_columns(pl.col("text_no") + len(frame))
        frame = pl.concat([frame.filter(~is_wrapped), unwrapped]).sort("row", maintain_order=True)
    messages.frame = frame
    return messages, settled


def _matched(messages: Messages, lines: pl.DataFrame, settled: dict[int, Form], matcher: Matcher) -> pl.DataFrame:
    entries = forms.entries(lines, settled, matcher)
    for chunk, (_, found) in entries.items():
        messages.notices += [(chunk, notice) for notice in forms.doubts(settled[chunk], found)]
    put_messages(messages, lines.select("chunk", "row", "line_no", "message"), entries, matcher)
    return matcher.match(messages.frame, [record.rule for record in messages.records])


def _split(texts: Sequence[str], settled: Sequence[Form], cut_mark: str) -> pl.DataFrame:
    """One row for each line. `row` is its place in the batch, and `message` the text that is matched."""
    ended = pl.Series([text[-1:] in "\n" for text in texts], dtype=pl.Int64)  # then the split's last piece is no line
    lines = (
        pl.DataFrame({"text": texts}, schema={"text": pl.String})
        .with_row_index("chunk")
        .with_columns(pl.col("text").str.split("\n"))
        .with_columns(count=pl.col("text").list.len() - ended)
        .filter(pl.col("count") > 0)
        .select("chunk", pl.col("text").list.head(pl.col("count")), line_no=pl.int_ranges(1, pl.col("count") + 1))
        .explode("text", "line_no")
        .with_row_index("row")
    )
    if any("\r" in text for text in texts):
        lines = lines.with_columns(pl.col("text").str.strip_chars_end("\r"))
    if not (cut := [chunk for chunk, text in enumerate(texts) if _may_end_within_a_number(text, settled[chunk])]):
        return lines.with_columns(message="text")
    is_cut = pl.col("chunk").is_in(cut) & pl.col("chunk").is_last_distinct()
    return lines.with_columns(message=pl.when(is_cut).then(pl.col("text") + cut_mark).otherwise("text"))


def _may_end_within_a_number(text: str, form: Form) -> bool:
    # A benchmark quotes every cell. A spreadsheet does not, and often ends its file with no newline.
    is_resaved = isinstance(form.layout, Spreadsheet) and '\n"' not in text
    return bool(_ENDS_IN_A_NUMBER.search(text[-3:])) and not is_resaved

"""A source's form: how it was saved. Its first slice settles that, and notices tell the user what stays in doubt."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from logscope.parse import wrapping
from logscope.parse.grammar import builtin
from logscope.parse.matching import Matcher
from logscope.parse.prefixes import parse_time
from logscope.parse.records.documents import OPENS_DOCUMENT
from logscope.parse.records.layouts import Entry, Layout, Table

_STAMPS_TRIED = 20
_NARROWEST_PAGER = 60
# By the rule of grammars/shared/forms.lark that shows it.
_LEFT_OUT = {
    "blob_data": "journalctl left out messages as blob data; save it again with --all",
    "ellipsized": "systemctl shortened its long lines; save it again with --full",
}


@dataclass(frozen=True)
class Form:
    layout: Layout | None = None
    width: int | None = None  # of the terminal that wrapped its lines


def entries(lines: pl.DataFrame, forms: Mapping[int, Form], matcher: Matcher) -> dict[int, tuple[int, list[Entry]]]:
    """For each chunk whose lines are not simply its entries: its first row, and the entries."""
    found = {}
    for chunk, form in forms.items():
        if form.layout or form.width:
            start, end = (int(lines["chunk"].search_sorted(number)) for number in (chunk, chunk + 1))
            if start == end:
                continue
            first, texts = lines["row"][start], lines["message"][start:end].to_list()
            own = list(form.layout.entries(texts)) if form.layout else []
            taken = {place for entry in own for place in entry.places}
            joined = wrapping.entries(texts, form.width, matcher) if form.width else ()
            found[chunk] = (first, own + [entry for entry in joined if taken.isdisjoint(entry.places)])
    return found


def doubts(form: Form, found: list[Entry]) -> set[str]:
    notices = {entry.notice for entry in found if entry.notice}
    stamps = [entry.stamp for entry in found[:_STAMPS_TRIED] if entry.stamp] if isinstance(form.layout, Table) else []
    if stamps and not parse_time(pl.Series(stamps)).count():
        notices.add("its times are in no known form, so its rows are read as they stand")
    return notices


def losses(lines: pl.DataFrame) -> Iterator[tuple[int, str]]:
    """A notice for each chunk that lost text when it was saved. The text may be what matters."""
    forms, unknown = builtin("shared/forms"), lines.select("chunk", "bare").filter(lines["rule"].is_null())
    for rule, notice in _LEFT_OUT.items() if len(unknown) else ():
        for chunk in unknown["chunk"].filter(unknown["bare"].str.contains(forms.regex(rule))).unique():
            yield chunk, notice
    # less ends each line that is wider than the terminal with a >, so those have one length.
    if len(ended := lines.select("chunk", "text").filter(lines["text"].str.ends_with(">"))) > 1:
        ended = ended.filter(~pl.col("text").str.contains(forms.regex("ends_in_a_tag")))
        widths = ended.group_by("chunk", width=pl.col("text").str.len_chars()).len()
        for chunk in widths.filter(pl.col("len") >= 2, pl.col("width") >= _NARROWEST_PAGER)["chunk"].unique():
            yield chunk, "a pager cut its long lines off at '>'; save it again with --no-pager"


def broken_json(lines: pl.DataFrame, matcher: Matcher) -> dict[int, int]:
    """For each chunk that has one, the first line that is an export's or a benchmark's JSON but for some damage."""
    text = pl.col("bare")
    opened = lines.select("chunk", "line_no", "bare", "rule").filter(lines["bare"].str.contains(OPENS_DOCUMENT))
    if opened.is_empty():
        return {}
    keys = "|".join(["message", "MESSAGE", "line", "log", "values", *matcher.record_rules])
    ours = opened.filter(pl.col("rule").ne_missing("json")).filter(text.str.contains(f'"@?({keys})" ?:'))
    broken = ours.filter(text.str.strip_suffix(",").str.json_path_match("$").is_null())
    return dict(broken.group_by("chunk").agg(pl.col("line_no").min()).rows())

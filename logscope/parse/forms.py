"""How a source was saved. That is judged once, by its first slice, and the user is told what stays in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from logscope.parse import wrapping
from logscope.parse.engines import Engine
from logscope.parse.messages import RECORD_RULES
from logscope.parse.prefixes import parse_time
from logscope.parse.records.documents import OPENS_DOCUMENT
from logscope.parse.records.layouts import Entry, Layout, Table
from logscope.tables.core import Source

_STAMPS_TRIED = 20
_NARROWEST_PAGER = 60
_ENDS_IN_A_TAG = r"<[^<>]*>+$| [-=]*>+$"
_SIGNS = {
    r"^\[[0-9.]+[BKM] blob data\]$": "journalctl left out messages as blob data; save it again with --all",
    r"^Hint: Some lines were ellipsized": "systemctl shortened its long lines; save it again with --full",
}


@dataclass
class Form:
    layout: Layout | None = None
    width: int | None = None  # of the terminal that wrapped its lines


def tell(source: Source, notice: str) -> None:
    if notice not in (source.notice or ""):
        source.notice = f"{source.notice}; {notice}" if source.notice else notice


def entries(lines: pl.DataFrame, forms: Sequence[Form], engine: Engine) -> dict[int, tuple[int, list[Entry]]]:
    """For each chunk whose lines are not simply its entries: its first row, and the entries."""
    found = {}
    for chunk, form in enumerate(forms):
        if form.layout or form.width:
            first, texts = _texts(lines, chunk)
            own = list(form.layout.entries(texts)) if form.layout else []
            taken = {place for entry in own for place in entry.places}
            joined = wrapping.entries(texts, form.width, engine) if form.width else ()
            found[chunk] = (first, own + [entry for entry in joined if taken.isdisjoint(entry.places)])
    return found


def doubts(form: Form, found: list[Entry]) -> set[str]:
    notices = {entry.notice for entry in found if entry.notice}
    stamps = [entry.stamp for entry in found[:_STAMPS_TRIED] if entry.stamp] if isinstance(form.layout, Table) else []
    if stamps and not parse_time(pl.Series(stamps)).count():
        notices.add("its times are in no known form, so its rows are read as they stand")
    return notices


def _texts(lines: pl.DataFrame, chunk: int) -> tuple[int, list[str]]:
    first, end = (int(lines["chunk"].search_sorted(number)) for number in (chunk, chunk + 1))
    return first, lines["message"][first:end].to_list()


def broken_json(lines: pl.DataFrame) -> dict[int, int]:
    """For each chunk that has one, the first line that is an export's or a benchmark's JSON but for some damage."""
    text = pl.col("bare")
    keys = "|".join(["message", "MESSAGE", "line", "log", "values", *RECORD_RULES])
    opened = lines.select("chunk", "line_no", "bare", "rule").filter(
        text.str.starts_with("{") | text.str.starts_with("["), pl.col("rule").ne_missing("json")
    )
    ours = opened.filter(text.str.contains(OPENS_DOCUMENT), text.str.contains(f'"@?({keys})" ?:'))
    broken = ours.filter(text.str.strip_suffix(",").str.json_path_match("$").is_null())
    return dict(broken.group_by("chunk").agg(pl.col("line_no").min()).rows())


def left_out(lines: pl.DataFrame) -> list[tuple[int, str]]:
    """The chunks that lack text which their programs wrote, and may be what matters, each with its notice."""
    unknown = lines.select("chunk", "bare", "rule").filter(pl.col("rule").is_null())
    chunks = {notice: unknown.filter(pl.col("bare").str.contains(sign))["chunk"] for sign, notice in _SIGNS.items()}
    chunks["a pager cut its long lines off at '>'; save it again with --no-pager"] = _cut_by_a_pager(lines)
    return [(chunk, notice) for notice, found in chunks.items() for chunk in found.unique()]


def _cut_by_a_pager(lines: pl.DataFrame) -> pl.Series:
    """less ends each line that is wider than the terminal with a >, so those have one length."""
    text = pl.col("text")
    ended = lines.select("chunk", "text").filter(text.str.ends_with(">")).filter(~text.str.contains(_ENDS_IN_A_TAG))
    widths = ended.group_by("chunk", width=text.str.len_chars()).len()
    return widths.filter(pl.col("len") >= 2, pl.col("width") >= _NARROWEST_PAGER)["chunk"]

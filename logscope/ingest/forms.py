"""How a source was saved. That is judged once, by its first slice, and the user is told what stays in doubt."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from logscope.ingest import wrapping
from logscope.ingest.messages import RECORD_RULES
from logscope.match.engines import Engine
from logscope.records.documents import OPENS_DOCUMENT
from logscope.records.layouts import Entry, Layout
from logscope.tables.core import Source

_LINES_SAMPLED = 200
_LEAST_UNKNOWN_LINES = 5
_MOST_UNKNOWN_SHARE = 0.7
_SHORTEST_PREFIX, _LONGEST_PREFIX = 4, 100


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


def with_hidden_messages(lines: pl.DataFrame) -> list[int]:
    """The chunks in which journalctl has put a size in place of a message, which may be the one that matters."""
    unknown = lines.select("chunk", "bare", "rule").filter(pl.col("rule").is_null())
    return unknown.filter(pl.col("bare").str.contains(r"^\[[0-9.]+[BKM] blob data\]$"))["chunk"].unique().to_list()


def unknown_prefixes(lines: pl.DataFrame) -> dict[int, str]:
    """For each chunk that begins with mostly unknown lines, what most of them share behind the known prefixes."""
    is_unknown = pl.col("rule").is_null()
    sampled = lines.select("chunk", "line_no", "rule", "bare").filter(
        pl.col("line_no") <= _LINES_SAMPLED, pl.col("rule").ne_missing("blank")
    )
    is_obscure = (is_unknown.sum() >= _LEAST_UNKNOWN_LINES) & (is_unknown.mean() > _MOST_UNKNOWN_SHARE)
    unknown = sampled.filter(is_unknown & is_obscure.over("chunk")).group_by("chunk")
    starts = unknown.agg(pl.col("bare").str.head(_LONGEST_PREFIX))
    return {chunk: prefix for chunk, texts in starts.rows() if (prefix := _shared_prefix(texts))}


def _shared_prefix(texts: list[str]) -> str | None:
    """As one of the lines has it; in the others its numbers may differ."""
    examples = {re.sub(r"[0-9]+", "0", text): text for text in texts}
    shapes = sorted(examples)
    most = len(shapes) * 3 // 4
    shared = max(map(os.path.commonprefix, zip(shapes, shapes[most:], strict=False)), key=len)
    if len(shared.strip()) < _SHORTEST_PREFIX or len(shapes) < _LEAST_UNKNOWN_LINES:
        return None
    example = next(text for shape, text in examples.items() if shape.startswith(shared))
    return "".join(re.findall(r"[0-9]+|.", example, re.DOTALL)[: len(shared)])

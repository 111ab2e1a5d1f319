"""Join the lines that a terminal broke at its right edge."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

import polars as pl

from logscope.parse.engines import Engine
from logscope.parse.grammar import builtin
from logscope.parse.matching import PASSES, Matcher
from logscope.parse.prefixes import peel
from logscope.parse.records.layouts import Entry

_NARROWEST, _WIDEST = 40, 320
# A copy drops the spaces at a row's end, so a row that is this much shorter may have reached the edge too.
_MOST_DROPPED_SPACES = 8
_LONGEST_RUN_OF_SPACES = 40
_LEAST_PREFIXED_SHARE = 0.75
_PADDED_SHARE = 0.9
_OTHER_WORDS = "and then, "
_MOST_LINES_TRIED = 2000
_START_CHARS, _OWN_START_CHARS = 8, 12
_TAGS = re.compile(r"(\((?!Ray|pid)[^()]* pid=[0-9]+\) )?(\([^()]*pid=[^()]+\) )?")
_COLOUR_CHARS = (11, 7)  # of a program's own tag, and of Ray's


def widths(lines: pl.DataFrame, chunks: list[int], matcher: Matcher) -> dict[int, int]:
    """The terminal's width, for those of the chunks that are wrapped.

    Rows of one length do not prove it, since a table has those too. It takes a row that a rule matches only when it is
    joined to the next, or rows of different kinds that are each followed by an unknown one.
    """
    if not chunks or (likely := _likely_widths(lines).filter(pl.col("chunk").is_in(chunks))).is_empty():
        return {}
    if (breaks := _breaks(lines, likely)).is_empty():
        return {}
    known = list(known_among({*breaks["first"], *breaks["second"], *breaks["whole"]}, matcher))
    first = pl.col("first")
    is_shown = (~first.is_in(known)).any() | (first.str.replace_all("[0-9 ]+", "0").n_unique() > 1)
    cut = breaks.filter(pl.col("whole").is_in(known), ~pl.col("second").is_in(known))
    return dict(cut.group_by("chunk", "width").agg(is_shown=is_shown).filter("is_shown")["chunk", "width"].rows())


def _likely_widths(lines: pl.DataFrame) -> pl.DataFrame:
    """Chunks in which several lines have one length and hardly any is longer, each with that length."""
    count, width = pl.col("count"), pl.col("width")
    return (
        lines.select("chunk", width=pl.col("message").str.len_chars())
        .filter(width >= _NARROWEST)
        .group_by("chunk", "width")
        .len("count")
        .sort("width", descending=True)
        .filter(count >= 2, width <= _WIDEST, (count.cum_sum().over("chunk") - count) * 4 <= count)
        .group_by("chunk")
        .agg(width.sort_by(count, width).last())
    )


def _breaks(lines: pl.DataFrame, likely: pl.DataFrame) -> pl.DataFrame:
    """For each stretch of full rows that seem to go on below: its first two rows, and the whole line."""
    text, below = pl.col("message"), pl.col("below")
    start, start_below = (row.str.head(_START_CHARS).str.replace_all("[0-9]", "0") for row in (text, below))
    rows = (
        lines.select("chunk", "row", "line_no", "message", below=text.shift(-1))
        .filter(pl.col("line_no") <= _MOST_LINES_TRIED, pl.col("chunk") == pl.col("chunk").shift(-1))
        .join(likely, on="chunk", maintain_order="left")
        .filter((text.str.len_chars() == pl.col("width")) | text.str.starts_with("("))
        .filter(~text.str.contains(_regex("rule_line")))
        .filter(~text.str.ends_with(" " * _MOST_DROPPED_SPACES) | below.str.starts_with(" "))  # or only padded
        .filter(below != "", start != start_below, ~below.str.contains(_regex("line_start")))
    )
    is_full = [len(row) == _edge(row, width) for row, width in rows["message", "width"].iter_rows()]
    return (
        rows.filter(pl.Series(is_full, dtype=pl.Boolean))
        .group_by("chunk", "width", stretch=pl.col("row") - pl.int_range(pl.len()))
        .agg(first=text.first(), second=below.first(), whole=text.str.join("") + below.last())
    )


def entries(lines: list[str], width: int, matcher: Matcher) -> Iterator[Entry]:
    if sum(len(line) == width for line in lines) > _PADDED_SHARE * len(lines):  # a console's copy fills every row
        lines = [line.rstrip(" ") for line in lines]
    continuations, first = _continuations(lines, width, matcher), 0
    for place, line in enumerate(lines):
        if place + 1 in continuations:
            continue
        is_whole = place + 1 < len(lines)
        if place > first or not is_whole:
            text = "".join(row.ljust(_edge(row, width)) for row in lines[first:place]) + line
            yield Entry(range(first, place + 1), text, is_whole=is_whole)
        first = place + 1


def _continuations(lines: list[str], width: int, matcher: Matcher) -> set[int]:
    """The rows that continue the row above."""
    pairs = dict(enumerate(pairwise(lines), 1))
    doubtful = {place: pair for place, pair in pairs.items() if pair[1] and _may_be_full(*pair, width)}
    # What stands below a short row is certain to be a line's start, and so is whatever begins like it.
    certain = [line for place, line in enumerate(lines) if line and place not in doubtful]
    prefixed = max(_prefixed(lines, matcher.engine), key=lambda rows: len(rows.intersection(certain)))
    is_prefixed = sum(line in prefixed for line in certain) >= _LEAST_PREFIXED_SHARE * len(certain)
    if is_prefixed:
        doubtful |= {n: pair for n, pair in pairs.items() if _is_within_spaces(*pair, width)}
        doubtful = {place: pair for place, pair in doubtful.items() if pair[1] not in prefixed}
    else:
        starts = set(map(_start, certain))
        doubtful = {n: pair for n, pair in doubtful.items() if _start(pair[1]) not in starts}
        doubtful = {n: pair for n, pair in doubtful.items() if not re.match(_regex("line_start"), pair[1])}
    worded = {pair for pair in doubtful.values() if re.search("[A-Za-z]", pair[1])}
    known = known_among({line for pair in worded for line in pair}, matcher)
    rows = {text for _, below in worded for text in (below, _OTHER_WORDS + below)}
    exact = known_among(rows, matcher, exactly=True)

    def are_apart(above: str, below: str) -> bool:
        # Where the row above is full, the one below stands alone only if a rule needs it to begin a line.
        if is_prefixed or len(above) == _edge(above, width):
            return above in known and below in exact and _OTHER_WORDS + below not in exact
        return above in known and below in known

    return {place for place, pair in doubtful.items() if pair not in worded or not are_apart(*pair)}


def _prefixed(lines: list[str], engine: Engine) -> list[set[str]]:
    """The lines that begin with a time, and those that begin with a process's name."""
    rows = peel(pl.DataFrame({"text": lines}).with_columns(message="text"), engine)
    has_time = pl.col("outer_at").is_not_null() | pl.col("clock_s").is_not_null()
    return [set(rows.filter(kind)["text"]) for kind in (has_time, pl.col("stream") != "")]


def _may_be_full(line: str, below: str, width: int) -> bool:
    """PowerShell breaks between words, and leaves the space. A rule line goes on only in more of itself."""
    if re.match(_regex("rule_line"), line) and below[:1] != line[0]:
        return False
    room = len(below.partition(" ")[0]) if line.endswith(" ") else 0
    return _edge(line, width) - max(room, _MOST_DROPPED_SPACES) <= len(line) <= width


def _is_within_spaces(line: str, below: str, width: int) -> bool:
    """Whether the edge may have fallen in a long run of spaces, as between aligned columns."""
    return below.startswith(" ") and width - _LONGEST_RUN_OF_SPACES <= len(line) <= width


def _edge(line: str, width: int) -> int:
    """Some viewers count the colour codes around a process's tag, which the copy then lacks."""
    tags = _TAGS.match(line)
    edge = width - sum(codes for tag, codes in zip(tags.groups(), _COLOUR_CHARS, strict=True) if tag) if tags else width
    return edge if len(line) <= edge else width


def _start(line: str) -> str:
    return re.sub(r"[0-9]", "0", line[:_OWN_START_CHARS])


@cache
def _regex(rule: str) -> str:
    return builtin("shared/forms").regex(rule)


def known_among(
    texts: set[str], matcher: Matcher, passes: Sequence[str] = PASSES, *, exactly: bool = False
) -> set[str]:
    """Those that a rule matches, behind their prefixes. `exactly` leaves out the rules that take almost any line."""
    if not texts:
        return set()
    grammars = [g for name in passes for g in matcher.grammars[name] if not (exactly and g.name in matcher.catch_alls)]
    messages = peel(pl.DataFrame({"text": list(texts)}).with_columns(message="text"), matcher.engine)
    (rules,) = matcher.engine.first_rules(messages["message"], grammars)
    return set(messages["text"].filter(rules.is_not_null()))

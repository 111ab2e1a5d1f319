"""Find what an unknown wrapper has put in front of a log's lines."""

import re
from collections.abc import Collection, Iterator
from itertools import takewhile
from operator import eq

import polars as pl

from logscope.parse.engines import collected
from logscope.parse.matching import PASSES, Matcher
from logscope.parse.records.layouts import STAMP, Prefixed
from logscope.parse.wrapping import known_among

_LINES_SAMPLED, _LINES_TRIED = 200, 24
_LEAST_LINES = 2
_LEAST_UNKNOWN_SHARE, _SUSPECT_SHARE = 0.05, 0.3
_LEAST_OBSCURE_LINES, _OBSCURE_SHARE = 5, 0.7
_SHORTEST_SHOWN, _LONGEST_PREFIX = 4, 160
# The parts of a prefix that change from line to line.
_NUMBER, _SPACE = r"[0-9]+", r"\s+"
_LEVEL = r"(?i:debug|info|notice|warn(?:ing)?|err(?:or)?|fatal|std(?:out|err)|[DIWEO])\b"
_CHANGING = (f"(?:{STAMP.pattern})", _NUMBER, _SPACE, _LEVEL)
_PIECE = re.compile("".join(f"({pattern})|" for pattern in _CHANGING) + r"[^\W\d]+|.", re.DOTALL)


def proven(frame: pl.DataFrame, lines: pl.DataFrame, chunks: Collection[int], matcher: Matcher) -> dict[int, Prefixed]:
    """Those of the chunks in which most lines begin alike, and the rules know more of them with that start cut off."""
    tried = {chunk: (texts, _cuts(texts)) for chunk, texts in _suspects(frame, lines, chunks, matcher).items()}
    rests = {cut.rest_of(text) for texts, cuts in tried.values() for cut in cuts for text in texts}
    known = known_among(rests, matcher, ["line"], exactly=True) | {rest for rest in rests if not rest.strip()}
    found = {}
    for chunk, (texts, cuts) in tried.items():
        counts = [sum(cut.rest_of(text) in known for text in texts) for cut in cuts]
        if counts and max(counts) >= counts[0] + _LEAST_LINES:
            found[chunk] = cuts[counts.index(max(counts))]
    return found


def _suspects(
    frame: pl.DataFrame, lines: pl.DataFrame, chunks: Collection[int], matcher: Matcher
) -> dict[int, list[str]]:
    """Some unknown and some known lines of each chunk whose unknown lines are many, or begin alike."""
    if not chunks:
        return {}
    # A family's rule counts only where a line shows that the family is there.
    shown = pl.coalesce(matcher.shown_bit.values()).bitwise_or().over("chunk").fill_null(0)
    is_foreign = (matcher.owner_bits["line"] & shown) == 0
    has_no_error = pl.all_horizontal(pl.col("shape", "cause", "record").is_null())
    is_unknown = pl.col("is_unknown")
    sampled = collected(
        frame.lazy()
        .select("chunk", "row", "line_no", "message", "record", *PASSES)
        .filter(pl.col("line_no") <= _LINES_SAMPLED, pl.col("chunk").is_in(chunks), pl.col("message") != "")
        .select(
            "chunk",
            "row",
            "message",
            is_unknown=has_no_error & (pl.col("line").is_null() | is_foreign.fill_null(False)),
        )
    )
    if sampled["is_unknown"].sum() < _LEAST_LINES:
        return {}
    are_many = (is_unknown.sum() >= _LEAST_LINES) & (is_unknown.mean() >= _LEAST_UNKNOWN_SHARE)
    spread = pl.int_range(pl.len()) % (pl.len() // _LINES_TRIED + 1) == 0
    first = pl.col("message").filter(is_unknown).str.head(1).str.replace("[0-9]", "0")
    is_suspect = (first.unique_counts().max() * 2 > is_unknown.sum()) | (is_unknown.mean() > _SUSPECT_SHARE)
    picked = sampled.filter(are_many.over("chunk")).filter(is_suspect.over("chunk"), spread.over("chunk", is_unknown))
    texts = picked.select("chunk", text=lines["text"].gather(picked["row"]))
    return dict(texts.group_by("chunk").agg("text").rows())


def _cuts(texts: list[str]) -> list[Prefixed]:
    """Each start of what most of the lines share, the shortest first: the first cuts nothing."""
    pieces, shown = _shared(texts)
    shown = list(takewhile(lambda piece: piece != '"', shown))  # what is quoted needs a parser
    ends = [end for end in range(1, len(shown) + 1) if not shown[end - 1].isalnum()]
    ends = [end for end in ends if pieces[end : end + 1] != [_SPACE]]
    # A number may be padded, and a line with no message may lack the last space.
    patterns = {end: r"\s*" + "".join(pieces[:end]).removesuffix(_SPACE) for end in ends}
    cuts = [Prefixed(pattern, "".join(shown[:end])) for end, pattern in patterns.items()]
    return cuts and [Prefixed("", ""), *cuts]


def _shared(texts: list[str]) -> tuple[list[str], list[str]]:
    """The start that two thirds of the lines share, piece by piece: as patterns, and as one of them has it."""
    found = ([*_PIECE.finditer(text.lstrip()[:_LONGEST_PREFIX])] for text in texts)
    lines = sorted(([_pattern(piece) for piece in line], [piece[0] for piece in line]) for line in found)
    pairs = zip(lines, lines[max(1, len(lines) * 2 // 3) :], strict=False)
    lengths = [(len([*takewhile(bool, map(eq, first[0], last[0]))]), first) for first, last in pairs]
    length, (pieces, shown) = max(lengths, default=(0, ([], [])))
    return pieces[:length], shown[:length]


def _pattern(piece: re.Match[str]) -> str:
    return _CHANGING[piece.lastindex - 1] if piece.lastindex else re.escape(piece[0])


def suspected(lines: pl.DataFrame) -> Iterator[tuple[int, str]]:
    """A notice for each chunk whose first lines are mostly unknown, and begin alike behind the known prefixes."""
    if lines["rule"].null_count() < _LEAST_OBSCURE_LINES:
        return
    is_unknown = pl.col("rule").is_null()
    sampled = lines.select("chunk", "line_no", "rule", "bare").filter(
        pl.col("line_no") <= _LINES_SAMPLED, pl.col("rule").ne_missing("blank")
    )
    is_obscure = (is_unknown.sum() >= _LEAST_OBSCURE_LINES) & (is_unknown.mean() > _OBSCURE_SHARE)
    unknown = sampled.filter(is_unknown & is_obscure.over("chunk"))
    # Lines that differ only in their numbers are one message, which has no prefix.
    different = unknown.filter(pl.col("bare").str.replace_all(_NUMBER, "0").is_first_distinct().over("chunk"))
    for chunk, texts in different.group_by("chunk").agg("bare").rows():
        if len(texts) >= _LEAST_OBSCURE_LINES and len((start := "".join(_shared(texts)[1])).strip()) >= _SHORTEST_SHOWN:
            yield chunk, f"most lines are unknown and begin like {start!r}; if a wrapper put that there, cut it off"

"""Clean a line and peel its prefixes off, keeping their stream, time and level."""

from collections.abc import Iterator

import polars as pl

from logscope.match.engines import Engine, distinct
from logscope.match.grammar import builtin

MAX_PREFIXES = 8
# A stamp without a year is parsed into this one (a leap year) until the file's date settles it.
NO_YEAR = 4

_UNSEEN = r"[\x1b\x08\x1e\u{feff}\u{200b}]"
_ANSI = r"\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|" + _UNSEEN
# Backticks that open or close a Markdown code span on the log's own line.
_BACKTICKS = r"^`{1,3} ?([^`]*[^`a-z][^`]*?) ?`{0,3}$|^([^`]*[^` ]) ?`{1,3}$"
_LEVELS = {"D": "DEBUG", "I": "INFO", "W": "WARNING", "WARN": "WARNING", "E": "ERROR", "ERR": "ERROR"}
# What each field of grammars/prefixes.lark tells.
_MEANINGS = {
    "message": ("rest", "cell", "call", "words", "record", "vllm_line"),
    "stream": ("stream", "pod", "port", "process", "log_stream", "backend"),
    "stamp": ("time", "syslog_time", "github_time", "aws_time", "month_time", "seconds_since_1970", "since_1970"),
    "clock": ("clock",),
    "order": ("since_boot", "time_of_day"),  # no date, and not the clock of the program either
    "level": ("level", "capital_level", "letter"),
}


def peel(rows: pl.DataFrame, engine: Engine) -> pl.DataFrame:
    """Replace `message` by the bare messages in it: one, or several between carriage returns.

    The innermost time and level win. Streams add up, so two containers' jobs stay apart. `outer_at` is the
    outermost time, and `is_sequel` marks a text's messages after its first.
    """
    texts, places = distinct(rows["message"])
    pieces = _peeled(_pieces(texts), engine)
    if len(pieces) == len(texts):
        outer, inner = rows, pieces[places]
    else:
        spread = pieces.with_row_index().group_by("text", maintain_order=True).agg("index")["index"]
        picks = pl.DataFrame({"piece": spread.gather(places)}).with_row_index("row").explode("piece")
        outer, inner = rows[picks["row"]], pieces[picks["piece"]]
    found = {name: inner[name] for name in inner.columns if name != "text"}
    if "stream" in outer.columns:
        found |= {
            name: inner[name].fill_null(outer[name]) for name in ("logged_at", "clock_s", "level") if name in outer
        }
        found["outer_at"] = outer["outer_at"].fill_null(inner["outer_at"])
        found["is_sequel"] = outer["is_sequel"] | inner["is_sequel"]
        found["stream"] = outer["stream"] + inner["stream"]
    return outer.with_columns(**found)


def _pieces(texts: pl.Series) -> pl.DataFrame:
    message = pl.col("message")
    pieces = pl.DataFrame({"message": texts}).with_row_index("text")
    if texts.str.contains(_UNSEEN).any():
        pieces = pieces.with_columns(message.str.replace_all(_ANSI, ""))
    if texts.str.contains(r"[\r\n]").any():
        pieces = (
            pieces.with_columns(message.str.replace_all("\n", "\r", literal=True).str.split("\r"))
            .explode("message")
            .filter((message.str.strip_chars() != "") | pl.col("text").is_first_distinct())
        )
    pieces = pieces.with_columns(message.str.replace_all(r"\s{2,}|[^\S ]", " ").str.strip_chars(" "))
    if pieces.select((message.str.starts_with("`") | message.str.ends_with("`")).any()).item():
        pieces = pieces.with_columns(message.str.replace(_BACKTICKS, "${1}${2}"))
    return pieces


def _peeled(pieces: pl.DataFrame, engine: Engine) -> pl.DataFrame:
    columns = {name: pl.repeat(None, len(pieces), dtype=pl.String, eager=True) for name in (*_MEANINGS, "outer")}
    columns["message"] = pieces["message"].clone()
    columns["stream"] = columns["stream"].fill_null("")
    grammar = builtin("shared/prefixes")
    any_prefix = "|".join(rule.regex.replace("(?P<", f"(?P<r{n}") for n, rule in enumerate(grammar.rules))
    active = pl.int_range(len(pieces), dtype=pl.UInt32, eager=True)
    for _ in range(MAX_PREFIXES):
        active = active.filter(columns["message"].gather(active).str.contains(any_prefix))
        matches = engine(columns["message"].gather(active), [grammar]) if len(active) else []
        if not matches:
            break
        found = pl.concat([frame for _, frame in matches], how="diagonal").sort("index")
        active = active.gather(found["index"])
        for meaning, fields in _MEANINGS.items():
            present = [field for field in fields if field in found.columns]
            if not present:
                continue
            value, before = found.select(pl.coalesce(present)).to_series(), columns[meaning].gather(active)
            if meaning == "stream":
                value = before + "/" + value
            columns[meaning].scatter(active, value.fill_null("" if meaning == "message" else before))
            if meaning == "stamp":
                columns["outer"].scatter(active, columns["outer"].gather(active).fill_null(value))
    times = parse_time(columns["stamp"])
    outer = times if columns["outer"].equals(columns["stamp"]) else parse_time(columns["outer"])
    return pieces.with_columns(**columns).select(
        "text",
        "message",
        # A prefix is written once, in front of a line's first frame.
        stream=pl.col("stream").first().over("text") if pieces["text"].is_duplicated().any() else "stream",
        logged_at=times,
        outer_at=pl.coalesce((_seconds(pl.col("order")) * 1e6).cast(pl.Int64).cast(pl.Datetime("us")), outer),
        is_sequel=~pl.col("text").is_first_distinct(),
        clock_s=_seconds(pl.col("clock")),
        level=parse_level(columns["level"]),
    )


def parse_level(level: pl.Series) -> pl.Series:
    return level.str.to_uppercase().replace(_LEVELS)


def parse_time(stamps: pl.Series) -> pl.Series:
    """UTC where the stamp names its offset, else the time as written."""
    times = pl.repeat(None, len(stamps), dtype=pl.Datetime("us"), eager=True)
    open_places = stamps.is_not_null().arg_true()
    for spelling in _spellings(pl.col("stamp")):
        if open_places.is_empty():
            break
        found = stamps.gather(open_places).to_frame("stamp").select(spelling).to_series()
        times.scatter(open_places, found)
        open_places = open_places.filter(found.is_null())
    return times


def _spellings(stamp: pl.Expr) -> Iterator[pl.Expr]:
    """The ways to read a stamp, the commonest first."""

    def read(text: pl.Expr, form: str) -> pl.Expr:
        return text.str.to_datetime(form, time_unit="us", strict=False).dt.replace_time_zone(None)

    yield read(stamp, "%Y-%m-%dT%H:%M:%S%.fZ")
    iso = stamp.str.replace(r"^(\d{4})[-/](\d\d)[-/](\d\d)(?:T| - | )", "${1}-${2}-${3}T").str.replace(",", ".")
    yield read(iso, "%Y-%m-%dT%H:%M:%S%.f")
    yield read(iso.str.replace("Z$| UTC$", "+00:00").str.replace(" ", ""), "%Y-%m-%dT%H:%M:%S%.f%z")
    yield read(f"{NO_YEAR:04d}-" + stamp, "%Y-%m-%d %H:%M:%S%.f")
    yield read(f"{NO_YEAR:04d} " + stamp, "%Y %b %d %H:%M:%S%.f")
    # Since 1970, in seconds or any thousandth of them: the first ten digits are the seconds.
    digits = stamp.str.extract(r"^([0-9]{10}(?:\.[0-9]+|(?:[0-9]{3}){0,3}))$").str.replace(".", "", literal=True)
    yield digits.str.pad_end(16, "0").str.head(16).cast(pl.Int64).cast(pl.Datetime("us"))
    yield read(stamp.str.replace(" @", ""), "%b %d, %Y %H:%M:%S%.f")  # Kibana


def _seconds(clock: pl.Expr) -> pl.Expr:
    """llama.cpp's minutes.seconds.milli.micro since the start, hours:minutes:seconds of the day, or seconds."""
    parts = clock.str.replace_all(":", ".", literal=True).str.split_exact(".", 3)
    a, b, c, d = (parts.struct[n].cast(pl.Int64) for n in range(4))
    uptime = ((a * 60 + b) * 1000_000 + c * 1000 + d) / 1e6
    return pl.coalesce(uptime, a * 3600 + b * 60 + c, clock.cast(pl.Float64, strict=False))

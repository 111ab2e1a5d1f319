"""Clean a line and peel its prefixes off, keeping their stream, time and level."""

import polars as pl

from logscope.match.engines import Engine, distinct
from logscope.match.grammar import builtin

MAX_PREFIXES = 8
# A stamp without a year is parsed into this one (a leap year) until the file's date settles it.
NO_YEAR = 4

_ANSI = r"\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x1b\x08\u{feff}\u{200b}]"
_LEVELS = {"D": "DEBUG", "I": "INFO", "W": "WARNING", "WARN": "WARNING", "E": "ERROR", "ERR": "ERROR"}
_CONTEXT = ("stream", "logged_at", "clock_s", "level")
# What each field of grammars/prefixes.lark tells.
_MEANINGS = {
    "message": ("rest", "cell", "call"),
    "stream": ("stream", "pod", "port", "process"),
    "stamp": ("time", "syslog_time", "github_time", "seconds_since_1970"),
    "clock": ("clock",),
    "level": ("level", "capital_level", "letter"),
}


def peel(rows: pl.DataFrame, engine: Engine) -> pl.DataFrame:
    """Replace `message` by the bare messages in it: one, or several between carriage returns.

    The innermost time and level win. Streams add up, so two containers' jobs stay apart.
    """
    texts, places = distinct(rows["message"])
    pieces = _peeled(_pieces(texts), engine)
    if len(pieces) == len(texts):
        outer, inner = rows, pieces[places]
    else:
        spread = pieces.with_row_index().group_by("text", maintain_order=True).agg("index")["index"]
        picks = pl.DataFrame({"piece": spread.gather(places)}).with_row_index("row").explode("piece")
        outer, inner = rows[picks["row"]], pieces[picks["piece"]]
    found = {name: inner[name] for name in ("message", *_CONTEXT)}
    if "stream" in outer.columns:
        found = {name: inner[name].fill_null(outer[name]) for name in found}
        found["stream"] = outer["stream"] + inner["stream"]
    return outer.with_columns(**found)


def _pieces(texts: pl.Series) -> pl.DataFrame:
    message = pl.col("message")
    pieces = pl.DataFrame({"message": texts}).with_row_index("text")
    if texts.str.contains(r"[\x1b\x08\u{feff}\u{200b}]").any():
        pieces = pieces.with_columns(message.str.replace_all(_ANSI, ""))
    if texts.str.contains(r"[\r\n]").any():
        pieces = (
            pieces.with_columns(message.str.replace_all("\n", "\r", literal=True).str.split("\r"))
            .explode("message")
            .filter((message.str.strip_chars() != "") | pl.col("text").is_first_distinct())
        )
    return pieces.with_columns(message.str.replace_all(r"\s{2,}|[^\S ]", " ").str.strip_chars(" "))


def _peeled(pieces: pl.DataFrame, engine: Engine) -> pl.DataFrame:
    columns = {name: pl.repeat(None, len(pieces), dtype=pl.String, eager=True) for name in _MEANINGS}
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
    return pieces.with_columns(**columns).select(
        "text",
        "message",
        # A prefix is written once, in front of a line's first frame.
        stream=pl.col("stream").first().over("text") if pieces["text"].is_duplicated().any() else "stream",
        logged_at=parse_time(pl.col("stamp")),
        clock_s=_seconds(pl.col("clock")),
        level=parse_level(pl.col("level")),
    )


def parse_level(level: pl.Expr) -> pl.Expr:
    return level.str.to_uppercase().replace(_LEVELS)


def parse_time(stamp: pl.Expr) -> pl.Expr:
    """UTC where the stamp names a zone, else the time as written."""
    iso = stamp.str.replace(r"^(\d{4})[-/](\d\d)[-/](\d\d)(?:T| - | )", "${1}-${2}-${3}T").str.replace(",", ".")
    zoned = iso.str.replace("Z$", "+00:00").str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%z", time_unit="us", strict=False)
    return pl.coalesce(
        zoned.dt.replace_time_zone(None),
        iso.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False),
        (f"{NO_YEAR:04d} " + stamp).str.to_datetime("%Y %b %d %H:%M:%S%.f", time_unit="us", strict=False),
        (stamp.str.extract(r"^(\d{10})$").cast(pl.Int64) * 1_000_000).cast(pl.Datetime("us")),
    )


def _seconds(clock: pl.Expr) -> pl.Expr:
    """llama.cpp's minutes.seconds.milli.micro since the start, or hours:minutes:seconds of the day."""
    parts = clock.str.replace_all(":", ".", literal=True).str.split_exact(".", 3)
    a, b, c, d = (parts.struct[n].cast(pl.Int64) for n in range(4))
    return pl.when(d.is_null()).then(a * 3600 + b * 60 + c).otherwise(((a * 60 + b) * 1000_000 + c * 1000 + d) / 1e6)

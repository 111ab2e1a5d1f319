"""Clean a line and peel its prefixes off, keeping their stream, time and level."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

import polars as pl

from logscope.parse.engines import Engine, any_of, distinct
from logscope.parse.grammar import builtin
from logscope.parse.literals import zeroed

MAX_PREFIXES = 8
_MANY_LINES = 2000
# A stamp without a year is parsed into this one (a leap year) until the file's date settles it.
NO_YEAR = 4
# One without a zone is put back by 1,600 years, after which the calendar repeats, until dates.py settles its zone.
NO_ZONE_SHIFT = timedelta(days=4 * 146_097)

# Syslog, pagers and browsers spell a colour's escape out.
_UNSEEN = r"[\x1b\x08\x1e\u{feff}\u{200b}]|(?:\^\[|#033|[\u{fffd}␛←])\[[0-9;]*[mK]"
_ANSI = r"\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\(B|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|" + _UNSEEN
# Backticks that open or close a Markdown code span on the log's own line.
_BACKTICKS = r"^`{1,3} ?([^`]*[^`a-z][^`]*?) ?`{0,3}$|^([^`]*[^` ]) ?`{1,3}$"
# The two commonest times. Their digits are read here for speed, and grammars/shared/prefixes.lark peels them off.
_LEADING_STAMP = (
    r"^(?:[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?(?:Z|[+-][0-9]{2}:?[0-9]{2})?"
    r"|(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) [ 0-9][0-9] "
    r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,9})?)[ \t]"
)
_LEADING_UPTIME = r"^[0-9]{1,9}\.[0-9]{2}\.[0-9]{3}\.[0-9]{3} [DIWE] "
_LEVELS = {"D": "DEBUG", "I": "INFO", "W": "WARNING", "WARN": "WARNING", "E": "ERROR", "ERR": "ERROR"}
# What each field of grammars/shared/prefixes.lark tells.
_MEANINGS = {
    "message": ("rest", "cell", "call", "words", "record", "vllm_line", "ollama_line", "bolded", "quoted"),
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
    texts, stamps, uptimes = _without_leading_times(rows["message"])
    texts, places = distinct(texts)
    pieces = _peeled(_pieces(texts), engine)
    if len(pieces) == len(texts):
        outer, inner = rows, pieces[places]
    else:
        spread = pieces.with_row_index().group_by("text", maintain_order=True).agg("index")["index"]
        picks = pl.DataFrame({"piece": spread.gather(places)}).with_row_index("row").explode("piece")
        outer, inner = rows[picks["row"]], pieces[picks["piece"]]
        stamps, uptimes = (times.gather(picks["row"]).set(inner["is_sequel"], None) for times in (stamps, uptimes))
    inner = inner.with_columns(
        logged_at=pl.coalesce("logged_at", stamps),
        outer_at=pl.coalesce(stamps, "outer_at"),
        clock_s=pl.coalesce(uptimes, "clock_s"),
    )
    found = {name: inner[name] for name in inner.columns if name != "text"}
    if "stream" in outer.columns:
        found |= {
            name: inner[name].fill_null(outer[name]) for name in ("logged_at", "clock_s", "level") if name in outer
        }
        found["outer_at"] = outer["outer_at"].fill_null(inner["outer_at"])
        found["is_sequel"] = outer["is_sequel"] | inner["is_sequel"]
        found["stream"] = outer["stream"] + inner["stream"]
    return outer.with_columns(**found)


def _without_leading_times(texts: pl.Series) -> tuple[pl.Series, pl.Series, pl.Series]:
    """The texts with zeros for the digits of a leading stamp and of llama.cpp's clock behind it, and those two times.

    A stamp makes every line differ. With zeros the lines repeat again, and the grammar reads each only once.
    """
    stamps = texts.str.extract(_LEADING_STAMP, 0)
    rest = texts.str.strip_prefix(stamps.fill_null("")) if stamps.count() else texts
    uptimes = rest.str.extract(_LEADING_UPTIME, 0)
    if uptimes.count():
        uptimes = uptimes.str.head(-len(" I "))
        places = uptimes.is_not_null().arg_true()
        rest = rest.clone().scatter(places, "0.00.000.000" + rest.gather(places).str.strip_chars_start("0123456789."))
    if stamps.count():
        rest = zeroed(stamps.fill_null("")) + rest
        stamps = stamps.str.strip_chars_end()
    return rest, parse_time(stamps), _seconds(uptimes)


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
    active = pl.int_range(len(pieces), dtype=pl.UInt32, eager=True)
    for _ in range(MAX_PREFIXES):
        if len(active) >= _MANY_LINES:  # most have no prefix, and one expression for all prefixes finds those quickest
            active = active.filter(columns["message"].gather(active).str.contains(any_of(grammar.rules)))
        if not (matches := list(engine.read(columns["message"].gather(active), [grammar]))):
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
    is_sequel = (pieces["text"] == pieces["text"].shift()).fill_null(False)
    times = parse_time(columns["stamp"])
    outer = times if columns["outer"].equals(columns["stamp"]) else parse_time(columns["outer"])
    return pieces.with_columns(**columns).select(
        "text",
        "message",
        # A prefix is written once, in front of a line's first frame.
        stream=pl.col("stream").first().over("text") if is_sequel.any() else "stream",
        logged_at=times,
        outer_at=pl.coalesce((_seconds(columns["order"]) * 1e6).cast(pl.Int64).cast(pl.Datetime("us")), outer),
        is_sequel=is_sequel,
        clock_s=_seconds(columns["clock"]),
        level=parse_level(columns["level"]),
    )


def parse_level(level: pl.Series) -> pl.Series:
    return level.str.to_uppercase().replace(_LEVELS)


def parse_time(stamps: pl.Series) -> pl.Series:
    """UTC where the stamp names its offset, else the time as written, marked by its year."""
    if not stamps.count():
        return pl.repeat(None, len(stamps), dtype=pl.Datetime("us"), eager=True)
    is_zeroed = ~stamps.str.contains("[1-9]").fill_null(True)
    return _first_read(stamps.set(is_zeroed, None).alias("stamp"), _spellings(pl.col("stamp")), pl.Datetime("us"))


def _spellings(stamp: pl.Expr) -> Iterator[pl.Expr]:
    """The ways to read a stamp, the commonest first."""

    def read(text: pl.Expr, form: str) -> pl.Expr:
        return text.str.to_datetime(form, time_unit="us", strict=False).dt.replace_time_zone(None)

    yield read(stamp, "%+")
    iso = stamp.str.replace(r"^(\d{4})[-/](\d\d)[-/](\d\d)(?:T| - | )", "${1}-${2}-${3}T").str.replace(",", ".")
    yield read(iso, "%Y-%m-%dT%H:%M:%S%.f") - NO_ZONE_SHIFT
    yield read(iso.str.replace("Z$| UTC$", "+00:00").str.replace(" ", ""), "%Y-%m-%dT%H:%M:%S%.f%#z")
    yield read(f"{NO_YEAR:04d}-" + stamp, "%Y-%m-%d %H:%M:%S%.f")
    yield read(f"{NO_YEAR:04d} " + stamp, "%Y %b %d %H:%M:%S%.f")
    # Since 1970, in seconds or any thousandth of them: the first ten digits are the seconds.
    digits = stamp.str.extract(r"^([0-9]{10}(?:\.[0-9]+|(?:[0-9]{3}){0,3}))$").str.replace(".", "", literal=True)
    yield digits.str.pad_end(16, "0").str.head(16).cast(pl.Int64).cast(pl.Datetime("us"))
    yield read(stamp.str.replace(" @", ""), "%b %d, %Y %H:%M:%S%.f") - NO_ZONE_SHIFT  # Kibana
    yield read(stamp.str.replace(", ", " ").str.replace(",", "."), "%d.%m.%Y %H:%M:%S%.f") - NO_ZONE_SHIFT


def _seconds(clocks: pl.Series) -> pl.Series:
    """llama.cpp's minutes.seconds.milli.micro since the start, hours:minutes:seconds of the day, or seconds."""
    if not clocks.count():
        return clocks.cast(pl.Float64)
    clock = pl.col("clock")

    def number(digits: pl.Expr) -> pl.Expr:
        return digits.cast(pl.Int64, strict=False)

    whole = number(clock.str.head(-11)) * 60 + number(clock.str.slice(-10, 2))
    uptime = (whole * 1_000_000 + number(clock.str.slice(-7, 3)) * 1000 + number(clock.str.tail(3))) / 1e6
    of_day = number(clock.str.head(2)) * 3600 + number(clock.str.slice(3, 2)) * 60 + number(clock.str.tail(2))
    spellings = (pl.when(clock.str.slice(-4, 1) == ".").then(uptime), clock.cast(pl.Float64, strict=False), of_day)
    return _first_read(clocks.alias("clock"), spellings, pl.Float64())


def _first_read(texts: pl.Series, spellings: Iterable[pl.Expr], dtype: pl.DataType) -> pl.Series:
    """Each spelling is tried only on the texts that no earlier one could read."""
    values, places = pl.repeat(None, len(texts), dtype=dtype, eager=True), texts.is_not_null().arg_true()
    for spelling in spellings:
        if places.is_empty():
            break
        found = texts.gather(places).to_frame().select(spelling.cast(dtype)).to_series()
        values.scatter(places, found)
        places = places.filter(found.is_null())
    return values

"""Rows that are too many for Python and stay in Polars: progress frames and users' own events."""

from collections.abc import Sequence

import polars as pl

from logscope.parse.engines import Engine, distinct
from logscope.parse.grammar import Grammar
from logscope.parse.matching import Matcher

_NO_EVENTS = pl.DataFrame(schema={"row": pl.UInt32, "rule": pl.String, "fields": pl.String, "note": pl.String})


def progress_frames(frame: pl.DataFrame, matcher: Matcher) -> pl.DataFrame | None:
    number = next(number for number, rule in enumerate(matcher.rules) if rule.name == "progress_frame")
    is_bar = (frame["line"] == number) & frame["run_id"].is_not_null()
    if not is_bar.any():
        return None
    bars = frame.select("run_id", "line_no", "stage", "message", "text_no").filter(is_bar)
    _, places = distinct(bars["text_no"])
    figures = _figures(matcher.fields(number, bars["message"].filter(places.is_first_distinct())))
    return bars.drop("message", "text_no").hstack(figures[places])


def _figures(fields: pl.DataFrame) -> pl.DataFrame:
    """A progress frame's fields as numbers."""
    part = [pl.col("clock").list.get(place, null_on_oob=True).fill_null(0) for place in (-1, -2, -3)]
    counted = pl.col("counted")
    prefix = pl.when(counted.str.len_bytes() > 1).then(counted.str.head(1))
    rate = (
        pl.when(pl.col("unit").str.starts_with("s/"))
        .then(1 / pl.col("rate"))
        .otherwise(pl.col("rate") * pl.col("scale"))
    )
    return (
        fields.with_columns(
            clock=pl.col("elapsed").str.split(":").cast(pl.List(pl.Float64)),
            counted=pl.col("unit").str.strip_prefix("s/").str.strip_suffix("/s"),
        )
        .with_columns(scale=_scale(prefix))
        .with_columns(rate=rate)
        .select(
            "label",
            done=_amount(pl.col("done")),
            total=_amount(pl.col("total")),
            unit=counted.str.slice((pl.col("scale") > 1).cast(pl.Int64)),
            elapsed_s=part[0] + 60 * part[1] + 3600 * part[2],
            rate_per_s=pl.when(pl.col("rate").is_finite()).then("rate"),
        )
    )


def _scale(letter: pl.Expr) -> pl.Expr:
    return letter.replace_strict({"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}, default=1.0)


def _amount(text: pl.Expr) -> pl.Expr:
    number = text.str.strip_chars_end("kMGT").str.replace(",", ".", literal=True).cast(pl.Float64)
    return (number * _scale(text.str.tail(1))).round().cast(pl.Int64, strict=False)


def custom_events(
    messages: pl.DataFrame, lines: pl.DataFrame, grammars: Sequence[Grammar], engine: Engine
) -> pl.DataFrame:
    """`row`, `rule`, `fields`, and the `note` of a rule that makes a finding.

    A user's rule may describe the bare message or the line with its prefix.
    """
    if not grammars:
        return _NO_EVENTS
    bare = _matched(messages["row"], messages["message"], grammars, engine)
    others = lines.filter(~pl.col("row").is_in(bare["row"].implode()))
    whole = _matched(others["row"], others["message"].str.replace_all(r"\s+", " ").str.strip_chars(), grammars, engine)
    return pl.concat([bare, whole]).sort("row", maintain_order=True)


def _matched(rows: pl.Series, texts: pl.Series, grammars: Sequence[Grammar], engine: Engine) -> pl.DataFrame:
    unique, places = distinct(texts)
    found = [_NO_EVENTS.rename({"row": "index"})]
    for rule, fields in engine.read(unique, grammars):
        encoded = pl.struct(list(rule.groups)).struct.json_encode() if rule.groups else pl.lit("{}")
        note = pl.lit(rule.note if rule.marks & {"failure", "warning"} else None, pl.String)
        found.append(fields.select("index", rule=pl.lit(rule.name), fields=encoded, note=note))
    wanted = pl.DataFrame({"row": rows, "index": places})
    return wanted.join(pl.concat(found), on="index", maintain_order="left").drop("index")

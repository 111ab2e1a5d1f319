"""Rows that are too many for Python and stay in Polars: progress frames and users' own events."""

from collections.abc import Sequence

import polars as pl

from logscope.parse.engines import Engine, distinct
from logscope.parse.grammar import Grammar


def frame_values(fields: pl.DataFrame) -> pl.DataFrame:
    """A progress frame's fields as figures."""
    clock = pl.col("elapsed").str.split(":")
    part = [clock.list.get(place, null_on_oob=True).cast(pl.Float64).fill_null(0) for place in (-1, -2, -3)]
    inverted = pl.col("unit").str.starts_with("s/")
    counted = pl.col("unit").str.replace(r"^s/|/s$", "")
    rate = pl.when(inverted).then(1 / pl.col("rate")).otherwise(pl.col("rate") * _scale(counted, "^([kMGT])."))
    return fields.select(
        "label",
        done=_amount(pl.col("done")),
        total=_amount(pl.col("total")),
        unit=counted.str.replace(r"^[kMGT](.)", "$1"),
        elapsed_s=part[0] + 60 * part[1] + 3600 * part[2],
        rate_per_s=pl.when(rate.is_finite()).then(rate),
    )


def _scale(text: pl.Expr, pattern: str) -> pl.Expr:
    return text.str.extract(pattern).replace_strict({"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}, default=1.0)


def _amount(text: pl.Expr) -> pl.Expr:
    number = text.str.strip_chars_end("kMGT").str.replace(",", ".", literal=True).cast(pl.Float64)
    return (number * _scale(text, "([kMGT])$")).round().cast(pl.Int64, strict=False)


def custom_events(
    messages: pl.DataFrame, lines: pl.DataFrame, grammars: Sequence[Grammar], engine: Engine
) -> pl.DataFrame:
    """`row`, `rule` and `fields`. A user's rule may describe the bare message or the line with its prefix."""
    bare = _matched(messages["row"], messages["message"], grammars, engine)
    others = lines.filter(~pl.col("row").is_in(bare["row"].implode()))
    whole = _matched(others["row"], others["message"].str.replace_all(r"\s+", " ").str.strip_chars(), grammars, engine)
    return pl.concat([bare, whole]).sort("row", maintain_order=True)


def own_findings(
    messages: pl.DataFrame, lines: pl.DataFrame, grammars: Sequence[Grammar], engine: Engine
) -> pl.DataFrame:
    """`row`, `rule` and `note` of the lines whose rule, a user's, is marked as a failure or a warning."""
    notes = {r.name: r.note for grammar in grammars for r in grammar.rules if r.marks & {"failure", "warning"}}
    if not notes:
        return pl.DataFrame(schema={"row": pl.UInt32, "rule": pl.String, "note": pl.String})
    found = custom_events(messages, lines, grammars, engine).filter(pl.col("rule").is_in(list(notes)))
    return found.select("row", "rule", note=pl.col("rule").replace_strict(notes, return_dtype=pl.String))


def _matched(rows: pl.Series, texts: pl.Series, grammars: Sequence[Grammar], engine: Engine) -> pl.DataFrame:
    unique, places = distinct(texts)
    found = [pl.DataFrame(schema={"index": pl.UInt32, "rule": pl.String, "fields": pl.String})]
    for rule, fields in engine(unique, grammars):
        encoded = pl.struct(list(rule.groups)).struct.json_encode() if rule.groups else pl.lit("{}")
        found.append(fields.select("index", rule=pl.lit(rule.name), fields=encoded))
    wanted = pl.DataFrame({"row": rows, "index": places})
    return wanted.join(pl.concat(found), on="index", maintain_order="left").drop("index")

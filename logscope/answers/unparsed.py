"""The lines that no rule matches, grouped by shape."""

import polars as pl

from logscope.store.reader import Reader

_LONGEST_EXAMPLE, _LONGEST_SHAPE = 400, 160
_SHAPE = (
    pl.col("example")
    .str.replace_all(r"""[^\s'"=]*[/\\][^\s'"]*[/\\.][^\s'"]*""", "<path>")
    .str.replace_all(r"(?-u:\b)(?:0x[0-9a-f]+|[0-9a-f]{12,})(?-u:\b)", "0")
    .str.replace_all(r"[0-9]+(?:[.,][0-9]+)*", "<n>")
    .str.replace_all(r"\s{2,}|[^\S ]", " ")
    .str.strip_chars(" ")
    .str.head(_LONGEST_SHAPE)
)
# A line as one number, which orders lines by source and line: the source's place in the high half.
_LINES = f"""SELECT (place << 32) + line_no AS "at", left(text, {_LONGEST_EXAMPLE}) AS example, path, line_no FROM lines
    JOIN (SELECT source_id, path, row_number() OVER (ORDER BY source_id) AS place FROM sources) USING (source_id)"""


def unparsed(reader: Reader, limit: int) -> pl.DataFrame:
    """The lines stream past, and of each shape only a hash, a count and its first place are kept."""
    groups = (
        reader.scan(f'SELECT "at", example FROM ({_LINES} WHERE rule IS NULL)')
        .group_by(_SHAPE.hash())
        .agg(count=pl.len().cast(pl.Int64), at=pl.col("at").min())
        .top_k(limit, by=["count", "at"], reverse=[False, True])
        .select("count", "at")
        .collect(engine="streaming")
    )
    query = (
        f'FROM ({_LINES} WHERE line_no IN (SELECT unnest($1::BIGINT[]))) WHERE "at" IN (SELECT unnest($2::BIGINT[]))'
    )
    examples = reader.select(query, [(groups["at"] % 2**32).to_list(), groups["at"].to_list()], timeout_s=3600)
    return (
        groups.join(examples, on="at")
        .select("count", _SHAPE.alias("shape"), "example", "path", "line_no")
        .sort("count", "shape", descending=[True, False])
    )

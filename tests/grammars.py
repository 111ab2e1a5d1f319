"""Match single lines against the grammars."""

import polars as pl

from logscope.families import FAMILIES
from logscope.parse.engines import ENGINES
from logscope.parse.prefixes import peel
from logscope.runs.family import cause_grammars, line_grammars, shape_grammars

compiled, reference = ENGINES["polars"], ENGINES["lark"]
READINGS = [grammars_of(FAMILIES) for grammars_of in (line_grammars, shape_grammars, cause_grammars)]


def messages_of(text):
    return peel(pl.DataFrame({"message": text.split("\n")}), compiled)["message"].unique(maintain_order=True).to_list()


def matched(lines, engine=compiled, grammars=None):
    """Each line's rule and fields, or None."""
    found = {
        row.pop("index"): (rule.name, row)
        for rule, frame in engine.read(pl.Series(lines), grammars or line_grammars(FAMILIES))
        for row in frame.to_dicts()
    }
    return [found.get(index) for index in range(len(lines))]


def assert_engines_agree(lines, grammars=None):
    for among in [grammars] if grammars else READINGS:
        pairs = zip(lines, matched(lines, compiled, among), matched(lines, reference, among), strict=True)
        differing = [(line, ours, larks) for line, ours, larks in pairs if ours != larks]
        assert not differing, differing[:5]

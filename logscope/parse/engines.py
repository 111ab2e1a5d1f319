"""The two ways to match lines against rules: compiled in Polars, and Lark's own parser."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import polars as pl

from logscope.errors import LogscopeError
from logscope.parse.grammar import Grammar, Rule, line_of, single_spaced

# For each rule that matched: `index` into the lines, and one column for each field.
Matches = list[tuple[Rule, pl.DataFrame]]
Engine = Callable[[pl.Series, Sequence[Grammar]], Matches]
# The queries are many and small, so planning them would cost more than it saves.
_AS_WRITTEN: dict[str, Any] = {"engine": "in-memory", "optimizations": pl.QueryOptFlags.none()}
_MANY_LINES, _RULES_A_GROUP = 5000, 8


def compiled(lines: pl.Series, grammars: Sequence[Grammar]) -> Matches:
    """Find each line's first rule, and then capture, which costs far more than testing, with that rule alone.

    The rules' queries run together: after every call into Polars, a thread queues for the interpreter.
    """
    rules = [rule for grammar in grammars for rule in grammar.rules]
    texts = pl.DataFrame({"text": lines}).with_row_index()
    texts = texts.with_columns(rule=pl.lit(len(rules), pl.UInt32))
    texts = _with_first(texts, rules, {n: rows.lazy() for n, rows in _by_rule(_candidates(texts, rules)).items()})
    texts = _with_first(texts, rules, _unhinted(texts, rules))
    taken = [(rules[n], rows) for n, rows in sorted(_by_rule(texts).items()) if n < len(rules)]
    captured = pl.collect_all([_captured(rule, rows.lazy()) for rule, rows in taken], **_AS_WRITTEN)
    return [(rule, fields) for (rule, _), fields in zip(taken, captured, strict=True)]


def _candidates(texts: pl.DataFrame, rules: list[Rule]) -> pl.DataFrame:
    """Each line once for every rule that it holds a literal of."""
    pairs = [(literal, number) for number, rule in enumerate(rules) for literal in rule.literals]
    if not pairs:
        return texts.clear()
    owners = pl.DataFrame(pairs, schema={"literal": pl.String, "rule": pl.UInt32}, orient="row")
    literals = pl.col("text").str.extract_many(sorted({literal for literal, _ in pairs}), overlapping=True)
    found = texts.select("index", "text", literal=literals).explode("literal")
    return found.join(owners, on="literal").unique(["index", "rule"])


def _unhinted(texts: pl.DataFrame, rules: list[Rule]) -> dict[int, pl.LazyFrame]:
    """The lines to try on each rule with no literal. Of many lines, most are ruled out for several rules at once."""
    numbers = [number for number, rule in enumerate(rules) if not rule.literals]
    tried: dict[int, pl.LazyFrame] = {}
    for group in (numbers[start : start + _RULES_A_GROUP] for start in range(0, len(numbers), _RULES_A_GROUP)):
        rows = texts
        if len(texts) >= _MANY_LINES:
            rows = rows.filter(pl.col("rule") > group[0])
            rows = rows.filter(pl.col("text").str.contains(any_of([rules[number] for number in group])))
        tried |= {number: rows.lazy().filter(pl.col("rule") > number) for number in group if len(rows)}
    return tried


def any_of(rules: Sequence[Rule]) -> str:
    """A regex for the lines that one of the rules matches."""
    return "|".join(re.sub(r"\(\?P<\w+>", "(?:", rule.regex) for rule in rules)


def _by_rule(rows: pl.DataFrame) -> dict[int, pl.DataFrame]:
    return {number: part for (number,), part in rows.partition_by("rule", as_dict=True).items()}


def _with_first(texts: pl.DataFrame, rules: list[Rule], tried: dict[int, pl.LazyFrame]) -> pl.DataFrame:
    """Give each line the first rule that it passes. A rule is tried only on lines that no earlier one has."""
    tests = [
        rows.filter(pl.col("text").str.contains(rules[number].regex)).select("index", rule=pl.lit(number, pl.UInt32))
        for number, rows in tried.items()
    ]
    if not tests:
        return texts
    passed = pl.concat(tests).group_by("index").min().sort("index").collect(**_AS_WRITTEN)
    return texts.with_columns(texts["rule"].clone().scatter(passed["index"], passed["rule"]))


def _captured(rule: Rule, rows: pl.LazyFrame) -> pl.LazyFrame:
    if not rule.groups:
        return rows.select("index")
    groups, fields = _capturing(rule)
    return rows.select("index", groups).unnest("text").select("index", *fields)


@cache
def _capturing(rule: Rule) -> tuple[pl.Expr, list[pl.Expr]]:
    """Kept, since building the first compiles the regex."""
    fields = [_typed(rule, field, pl.coalesce(groups)).alias(field) for field, groups in rule.groups.items()]
    return pl.col("text").str.extract_groups(rule.regex), fields


def _typed(rule: Rule, field: str, text: pl.Expr) -> pl.Expr:
    if rule.types[field] == "int":
        return text.cast(pl.Int64, strict=False)
    if rule.types[field] == "float":
        number = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        return pl.when(number.is_finite()).then(number)
    return text


def reference(lines: pl.Series, grammars: Sequence[Grammar]) -> Matches:
    """The same result from Lark's Earley parser, one line at a time."""
    from lark.exceptions import UnexpectedInput

    parsers = [(rule, _parser(g.text, tuple(r.name for r in g.rules))) for g in grammars for rule in g.rules]
    rows: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for index, line in enumerate(lines):
        for number, (rule, parser) in enumerate(parsers):
            if rule.literals and not any(literal in line for literal in rule.literals):
                continue
            try:
                tree = parser.parse(line, start=rule.name)
            except UnexpectedInput:
                continue
            spans = {str(t.data): t.meta for t in tree.iter_subtrees() if t is not tree and not t.meta.empty}
            rows[number].append({"index": index} | {f: line[m.start_pos : m.end_pos] for f, m in spans.items()})
            break
    matches = []
    for number in sorted(rows):
        rule = parsers[number][0]
        texts = pl.DataFrame(rows[number], schema={"index": pl.UInt32, **dict.fromkeys(rule.groups, pl.String)})
        matches.append((rule, texts.with_columns(**{f: _typed(rule, f, pl.col(f)) for f in rule.groups})))
    return matches


@cache
def _parser(text: str, starts: tuple[str, ...]) -> Any:
    from lark import Lark

    return Lark(
        text,
        start=list(starts),
        lexer="dynamic_complete",
        propagate_positions=True,
        keep_all_tokens=True,
        edit_terminals=single_spaced,
    )


def verify(grammar: Grammar) -> None:
    """Refuse, by name, a rule that Polars' regex engine does not accept."""
    for rule in grammar.rules:
        place = f"{grammar.name}, line {line_of(grammar.text, rule.name)}: rule {rule.name}"
        if "index" in rule.groups:
            raise LogscopeError(f"{place} has a field named index, which is reserved")
        try:
            pl.Series([""]).str.contains(rule.regex)
        except pl.exceptions.PolarsError as error:
            causes = [line for line in str(error).splitlines() if line.startswith("error:")] or [str(error)]
            raise LogscopeError(f"{place} cannot be compiled: {causes[0].removeprefix('error: ')}") from error


def distinct(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The different texts, and each row's place among them. Logs repeat, so the work is done once."""
    numbered = pl.LazyFrame({"text": texts}).with_row_index()
    first = numbered.select(pl.col("index").first().over("text")).collect(**_AS_WRITTEN).to_series()
    is_first = first == pl.int_range(len(texts), dtype=pl.UInt32, eager=True)
    return texts.filter(is_first), is_first.cum_sum().gather(first) - 1


ENGINES: dict[str, Engine] = {"polars": compiled, "lark": reference}

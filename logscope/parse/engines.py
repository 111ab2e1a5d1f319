"""The two ways to match lines against rules: compiled in Polars, and Lark's own parser."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl

from logscope.errors import LogscopeError
from logscope.parse.grammar import Grammar, Rule, line_of, single_spaced
from logscope.parse.literals import templates

_AS_WRITTEN = pl.QueryOptFlags.none()
_FIRST_OF_ITS_TEXT = pl.col("index").first().over("text")


@dataclass(frozen=True)
class Engine:
    """Capturing costs far more than testing, so it is a step of its own, for the lines whose fields are used."""

    test: Callable[[Grammar, Rule, pl.Series], pl.Series]
    capture: Callable[[Grammar, Rule, pl.Series], pl.DataFrame]  # a column for each field, of lines that match

    def first_rules(self, lines: pl.Series, *lists: Sequence[Grammar]) -> list[pl.Series]:
        """For each list of grammars, the first rule that each line matches, as a place among its rules, or NULL."""
        if lines.is_empty():
            return [pl.Series(dtype=pl.UInt32) for _ in lists]
        texts, template_of = distinct(templates(lines))
        examples = lines.filter(template_of.is_first_distinct())
        candidates = _candidates(texts, tuple(rule for grammars in lists for g in grammars for rule in g.rules))
        return [self._first(lines, examples, template_of, grammars, candidates) for grammars in lists]

    def read(self, lines: pl.Series, grammars: Sequence[Grammar]) -> Iterator[tuple[Rule, pl.DataFrame]]:
        """Each rule that is some lines' first, with their `index` and their fields."""
        rules = [(grammar, rule) for grammar in grammars for rule in grammar.rules]
        (firsts,) = self.first_rules(lines, grammars)
        for number in sorted(firsts.drop_nulls().unique()):
            (grammar, rule), places = rules[number], (firsts == number).arg_true()
            fields = self.capture(grammar, rule, lines.gather(places)) if rule.groups else ()
            yield rule, pl.DataFrame([places.alias("index"), *fields])

    def _first(
        self,
        lines: pl.Series,
        examples: pl.Series,
        template_of: pl.Series,
        grammars: Sequence[Grammar],
        candidates: dict[str, pl.Series],
    ) -> pl.Series:
        """One example decides for all lines of its template. Then the rules that tell digits apart try each line."""
        rules = [(grammar, rule) for grammar in grammars for rule in grammar.rules]
        firsts, postponed = pl.repeat(len(rules), len(examples), dtype=pl.UInt32, eager=True), []
        for number, (grammar, rule) in enumerate(rules):
            if rule.literals and rule.regex not in candidates:
                continue
            is_tried = firsts > number
            if rule.literals:
                is_tried &= (firsts > len(rules)).scatter(candidates[rule.regex], True)
            if not is_tried.any():
                continue
            if rule.tells_digits_apart and len(examples) < len(lines):
                postponed.append((number, is_tried))
            else:
                firsts.scatter(is_tried.arg_true().filter(self.test(grammar, rule, examples.filter(is_tried))), number)
        firsts = firsts.gather(template_of)
        for number, is_candidate in postponed:
            is_tried = is_candidate.gather(template_of) & (firsts > number)
            firsts.scatter(is_tried.arg_true().filter(self.test(*rules[number], lines.filter(is_tried))), number)
        return firsts.set(firsts == len(rules), None)


def _candidates(texts: pl.Series, rules: tuple[Rule, ...]) -> dict[str, pl.Series]:
    """By a rule's regex, the places of the templates that hold one of its literals."""
    search, owners, regexes = _search(rules)
    if not regexes:
        return {}
    found = texts.to_frame("text").lazy().select(literal=search).with_row_index().explode("literal")
    found = found.join(owners, on="literal").group_by("rule").agg(pl.col("index").unique())
    return {regexes[number]: places for number, places in zip(*collected(found), strict=True)}


@cache
def _search(rules: tuple[Rule, ...]) -> tuple[pl.Expr, pl.LazyFrame, list[str]]:
    literals = {rule.regex: rule.literals for rule in rules if rule.literals}
    pairs = [(literal, number) for number, own in enumerate(literals.values()) for literal in own]
    owners = pl.DataFrame(pairs, schema={"literal": pl.String, "rule": pl.UInt32}, orient="row")
    search = pl.col("text").str.extract_many(owners["literal"].unique().implode(), overlapping=True)
    return search, owners.lazy(), list(literals)


def any_of(rules: Sequence[Rule]) -> str:
    """A regex for the lines that one of the rules matches."""
    return "|".join(re.sub(r"\(\?P<\w+>", "(?:", rule.regex) for rule in rules)


def collected(query: pl.LazyFrame) -> pl.DataFrame:
    """The queries are many and small, so planning them would cost more than it saves."""
    return query.collect(engine="in-memory", optimizations=_AS_WRITTEN)


def _test(_: Grammar, rule: Rule, lines: pl.Series) -> pl.Series:
    return collected(lines.to_frame("text").lazy().select(_testing(rule))).to_series()


@cache
def _testing(rule: Rule) -> pl.Expr:
    return pl.col("text").str.contains(rule.regex)


def _capture(_: Grammar, rule: Rule, lines: pl.Series) -> pl.DataFrame:
    groups, fields = _capturing(rule)
    return collected(lines.to_frame("text").lazy().select(groups).unnest("text").select(fields))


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


def _lark_test(grammar: Grammar, rule: Rule, lines: pl.Series) -> pl.Series:
    return pl.Series([_lark_fields(grammar, rule, line) is not None for line in lines], dtype=pl.Boolean)


def _lark_capture(grammar: Grammar, rule: Rule, lines: pl.Series) -> pl.DataFrame:
    rows = [_lark_fields(grammar, rule, line) for line in lines]
    texts = pl.DataFrame(rows, schema=dict.fromkeys(rule.groups, pl.String))
    return texts.select(**{field: _typed(rule, field, pl.col(field)) for field in rule.groups})


def _lark_fields(grammar: Grammar, rule: Rule, line: str) -> dict[str, str] | None:
    from lark.exceptions import UnexpectedInput

    try:
        tree = _parser(grammar.text, tuple(r.name for r in grammar.rules)).parse(line, start=rule.name)
    except UnexpectedInput:
        return None
    parts = (part for part in tree.iter_subtrees() if part is not tree and not part.meta.empty)
    return {str(part.data): line[part.meta.start_pos : part.meta.end_pos] for part in parts}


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
    first = collected(texts.to_frame("text").lazy().with_row_index().select(_FIRST_OF_ITS_TEXT)).to_series()
    is_first = first == pl.int_range(len(texts), dtype=pl.UInt32, eager=True)
    return texts.filter(is_first), is_first.cum_sum().gather(first) - 1


ENGINES = {"polars": Engine(_test, _capture), "lark": Engine(_lark_test, _lark_capture)}

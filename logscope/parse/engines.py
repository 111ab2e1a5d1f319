"""The two ways to match lines against rules: compiled in Polars, and Lark's own parser."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import polars as pl

from logscope.errors import LogscopeError
from logscope.parse.grammar import Grammar, Rule, line_of, single_spaced
from logscope.parse.literals import START, zeroed

_MOST_SEEN, _LONGEST_SEEN = 20_000, 400  # templates remembered, and their characters
_AS_WRITTEN = pl.QueryOptFlags.none()
_FIRST_OF_ITS_TEXT = pl.col("index").first().over("text")


@dataclass(frozen=True)
class Engine:
    """Capturing costs far more than testing, so it is a step of its own, for the lines whose fields are used."""

    test: Callable[[Grammar, Rule, pl.Series], pl.Series]
    capture: Callable[[Grammar, Rule, pl.Series], pl.DataFrame]  # a column for each field, of lines that match
    # Polars keeps few compiled regexes, so each batch would compile most of its rules again for the same templates.
    _seen: dict[tuple[Rule, ...], dict[str, int]] = field(default_factory=dict)

    def first_rules(self, lines: pl.Series, *lists: Sequence[Grammar]) -> list[pl.Series]:
        """For each list of grammars, the first rule that each line matches, as a place among its rules, or NULL."""
        if lines.is_empty():
            return [pl.Series(dtype=pl.UInt32) for _ in lists]
        texts, template_of = distinct(zeroed(lines))
        candidates = _candidates(texts, tuple(rule for grammars in lists for g in grammars for rule in g.rules))
        found = []
        for grammars in lists:
            rules = [(grammar, rule) for grammar in grammars for rule in grammar.rules]
            of_templates = self._of_templates(texts, rules, candidates)
            firsts = pl.Series(of_templates, dtype=pl.UInt32).gather(template_of)
            for number, (grammar, rule) in enumerate(rules):
                held = candidates.get(rule.regex, ()) if rule.literals else range(len(texts))
                if rule.tells_digits_apart and (tried := [place for place in held if of_templates[place] > number]):
                    places = (template_of.is_in(tried) & (firsts > number)).arg_true()
                    firsts.scatter(places.filter(self.test(grammar, rule, lines.gather(places))), number)
            found.append(firsts.set(firsts == len(rules), None))
        return found

    def read(self, lines: pl.Series, grammars: Sequence[Grammar]) -> Iterator[tuple[Rule, pl.DataFrame]]:
        """Each rule that is some lines' first, with their `index` and their fields."""
        rules = [(grammar, rule) for grammar in grammars for rule in grammar.rules]
        (firsts,) = self.first_rules(lines, grammars)
        for number in sorted(firsts.drop_nulls().unique()):
            (grammar, rule), places = rules[number], (firsts == number).arg_true()
            fields = self.capture(grammar, rule, lines.gather(places)) if rule.groups else ()
            yield rule, pl.DataFrame([places.alias("index"), *fields])

    def _of_templates(
        self, texts: pl.Series, rules: list[tuple[Grammar, Rule]], candidates: dict[str, list[int]]
    ) -> list[int]:
        """Each template's first rule of those that treat all digits alike, or else the number of rules."""
        seen, keys = self._seen.setdefault(tuple(rule for _, rule in rules), {}), texts.to_list()
        firsts = [seen.get(key, -1) for key in keys]
        new = {place for place, number in enumerate(firsts) if number < 0}
        for number, (grammar, rule) in enumerate(rules) if new else ():
            tried = new.intersection(candidates.get(rule.regex, ())) if rule.literals else new
            if tried and not rule.tells_digits_apart:
                places = pl.Series(list(tried), dtype=pl.UInt32)
                for place in places.filter(self.test(grammar, rule, texts.gather(places))).to_list():
                    firsts[place] = number
                    new.remove(place)
        for place in new:
            firsts[place] = len(rules)
        if len(seen) + len(keys) <= _MOST_SEEN:
            seen.update(pair for pair in zip(keys, firsts, strict=True) if len(pair[0]) <= _LONGEST_SEEN)
        return firsts


def _candidates(texts: pl.Series, rules: tuple[Rule, ...]) -> dict[str, list[int]]:
    """By a rule's regex, the places of the templates that hold one of its literals."""
    search, owners, regexes = _search(rules)
    if not regexes:
        return {}
    found = texts.to_frame("text").lazy().select(literal=search).with_row_index().explode("literal")
    found = found.join(owners, on="literal").group_by("rule").agg(pl.col("index").unique())
    return {regexes[number]: places for number, places in collected(found).rows()}


@cache
def _search(rules: tuple[Rule, ...]) -> tuple[pl.Expr, pl.LazyFrame, list[str]]:
    literals = {rule.regex: rule.literals for rule in rules if rule.literals}
    pairs = [(literal, number) for number, own in enumerate(literals.values()) for literal in own]
    owners = pl.DataFrame(pairs, schema={"literal": pl.String, "rule": pl.UInt32}, orient="row")
    search = (START + pl.col("text")).str.extract_many(owners["literal"].unique().implode(), overlapping=True)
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
    fields = [_typed(rule, name, pl.coalesce(groups)).alias(name) for name, groups in rule.groups.items()]
    return pl.col("text").str.extract_groups(rule.regex), fields


def _typed(rule: Rule, name: str, text: pl.Expr) -> pl.Expr:
    if rule.types[name] == "int":
        return text.cast(pl.Int64, strict=False)
    if rule.types[name] == "float":
        number = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        return pl.when(number.is_finite()).then(number)
    return text


def _lark_test(grammar: Grammar, rule: Rule, lines: pl.Series) -> pl.Series:
    return pl.Series([_lark_fields(grammar, rule, line) is not None for line in lines], dtype=pl.Boolean)


def _lark_capture(grammar: Grammar, rule: Rule, lines: pl.Series) -> pl.DataFrame:
    rows = [_lark_fields(grammar, rule, line) for line in lines]
    texts = pl.DataFrame(rows, schema=dict.fromkeys(rule.groups, pl.String))
    return texts.select(**{name: _typed(rule, name, pl.col(name)) for name in rule.groups})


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

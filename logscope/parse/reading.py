"""One reading of a batch's messages: the rule that each matches, and its fields."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import polars as pl

from logscope.families import FAMILIES
from logscope.parse.engines import Engine, distinct
from logscope.parse.grammar import Grammar
from logscope.runs.family import Family


@dataclass(frozen=True)
class Match:
    """A rule, and its fields in each of the different texts that it matched."""

    rule: str
    marks: frozenset[str]
    owners: tuple[int, ...]  # the families that have the rule
    count: int
    fields: pl.DataFrame | dict[str, list[Any]]
    grammar: str = ""

    def column(self, name: str, default: Any = None) -> Iterable[Any]:
        if name not in self.fields:
            return repeat(self.rule if name == "rule" else default)
        values = self.fields[name]
        return values.to_list() if isinstance(values, pl.Series) else values


class Texts:
    """A batch's messages. Logs repeat, so the work is done once for each different text."""

    def __init__(self, messages: pl.Series) -> None:
        self._unique, self._numbers = distinct(messages)

    def at(self, places: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The different texts at these places, and which of them stands at each."""
        numbers = self._numbers.gather(places)
        is_used = pl.repeat(False, len(self._unique), eager=True).scatter(numbers, True)
        return self._unique.filter(is_used), is_used.cum_sum().gather(numbers) - 1


class Reading:
    """For each message, `match` is a place in `matches` and `offset` one in that match's fields."""

    def __init__(
        self,
        texts: Texts,
        is_wanted: pl.Series,
        grammars_of: Callable[[Sequence[Family]], list[Grammar]],
        engine: Engine,
    ) -> None:
        """Every family's rules are tried, since any line may be an opener."""
        self._texts, self._grammars_of, self._engine = texts, grammars_of, engine
        self._names = [{grammar.name for grammar in grammars_of([family])} for family in FAMILIES]
        self.matches: list[Match] = []
        self.match, self.offset = (pl.repeat(None, len(is_wanted), dtype=pl.UInt32, eager=True) for _ in range(2))
        self._read(is_wanted.arg_true(), FAMILIES)

    def add(self, match: Match, places: list[int]) -> None:
        self.match.scatter(places, len(self.matches))
        self.offset.scatter(places, pl.int_range(len(places), dtype=pl.UInt32, eager=True))
        self.matches.append(match)

    def keep_to(self, family: pl.Series) -> None:
        """Read again what a rule of another family than the message's own has claimed."""
        claims = pl.DataFrame({"match": self.match, "family": family.fill_null(-1)}).with_row_index()
        for number, numbers in claims.drop_nulls().group_by("family").agg(pl.col("match").unique()).rows():
            foreign = [n for n in numbers if not self._serves(self.matches[n], number)]
            if foreign:
                strays = claims.filter(pl.col("family") == number, pl.col("match").is_in(foreign))
                self._read(strays["index"], [FAMILIES[number]] if number >= 0 else [])

    def trait(self, of: Callable[[Match], Any], dtype: Any) -> pl.Series:
        """Something of each message's match; NULL where it has none."""
        return pl.Series([of(match) for match in self.matches] or [None], dtype=dtype).gather(self.match)

    def marked(self, mark: str) -> pl.Series:
        return self.trait(lambda match: mark in match.marks, pl.Boolean).fill_null(False)

    @staticmethod
    def _serves(match: Match, family: int) -> bool:
        return family in match.owners or len(match.owners) == len(FAMILIES)

    def _read(self, places: pl.Series, families: Sequence[Family]) -> None:
        texts, repeats = self._texts.at(places)
        found = self._engine(texts, self._grammars_of(families)) if len(texts) else []
        match, offset = (pl.repeat(None, len(texts), dtype=pl.UInt32, eager=True) for _ in range(2))
        counting = pl.int_range(len(texts), dtype=pl.UInt32, eager=True)
        for rule, fields in found:
            indexes = fields.drop_in_place("index")
            match.scatter(indexes, len(self.matches))
            offset.scatter(indexes, counting.head(len(indexes)))
            owners = tuple(number for number, names in enumerate(self._names) if rule.grammar in names)
            columns = fields.to_dict() | {"text": texts.gather(indexes)}
            self.matches.append(Match(rule.name, rule.marks, owners, len(indexes), pl.DataFrame(columns), rule.grammar))
        self.match.scatter(places, match.gather(repeats))
        self.offset.scatter(places, offset.gather(repeats))

"""Give each message the rules that it matches. It is matched in three passes, so that no rule can hide an error."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import polars as pl

from logscope.parse.engines import Engine, distinct
from logscope.parse.grammar import Grammar, Rule, builtin

# The columns that matching adds: what a line says, the shape of its error, and the error's cause.
PASSES = ("line", "shape", "cause")
Grammars = Mapping[str, Sequence[Grammar]]  # for each pass, in the order in which they are tried
Trait = dict[str, pl.Expr]  # for each pass, something of each message's rule; NULL where it has none


class Matcher:
    """The families' rules. In a frame, a rule is its place in `rules` and a family its place in `families`."""

    def __init__(
        self,
        engine: Engine,
        grammars: Grammars,
        families: Sequence[Grammars],
        catch_alls: Collection[str],
        records: Mapping[str, tuple[str, int]],
    ) -> None:
        """`catch_alls` names the grammars that take almost any line. `records` gives the rule and the family of the
        JSON objects that have a certain key.
        """
        self.engine, self.grammars, self.families, self.catch_alls = engine, grammars, families, catch_alls
        self.record_rules = {key: rule for key, (rule, _) in records.items()}
        self._by_name = {grammar.name: grammar for name in PASSES for grammar in grammars[name]}
        self.rules = [rule for grammar in self._by_name.values() for rule in grammar.rules]
        names = [{grammar.name for name in PASSES for grammar in own[name]} for own in families]
        self.owners = [[n for n, own in enumerate(names) if rule.grammar in own] for rule in self.rules]
        for name, family in dict(records.values()).items():
            self.rules.append(Rule(name, "", "", {}, {}, [], False, "opener"))
            self.owners.append([family])
        self._places = {(rule.grammar, rule.name): number for number, rule in enumerate(self.rules)}
        self.is_harmless = self.trait(lambda rule, _: "harmless" in rule.marks, pl.Boolean)
        self.opens = self.trait(lambda rule, owners: owners[0] if "opener" in rule.marks else None, pl.Int64)
        self.suggests = self.trait(lambda rule, owners: owners[0] if "suggests" in rule.marks else None, pl.Int64)
        self.shown_bit = self.trait(
            lambda rule, owners: 1 << owners[0] if rule.marks & {"opener", "suggests"} else None, pl.Int64
        )
        # A bit for each family that has the rule, and NULL where all have it.
        self.owner_bits = self.trait(
            lambda _, owners: sum(1 << n for n in owners) if len(owners) < len(families) else None, pl.Int64
        )

    def trait(self, of: Callable[[Rule, list[int]], Any], dtype: Any) -> Trait:
        """`of` gets a rule and the families that have it."""
        values = pl.lit(pl.Series(list(map(of, self.rules, self.owners)), dtype=dtype))
        return {name: values.gather(pl.col(name)) for name in PASSES}

    def match(self, frame: pl.DataFrame, record_rules: Sequence[str]) -> pl.DataFrame:
        """Add the passes' columns, `may_fail`, and `text_no`, which equal messages share.

        Every family's rules are tried, since any line may be an opener.
        """
        texts, places = distinct(frame["message"])
        line, shape, cause = self._first_rules(texts, places, *(self.grammars[name] for name in PASSES))
        record, message = pl.col("record"), pl.col("message")
        may_fail = record.is_null() & (message != "")
        line_rule: pl.Expr = pl.when(may_fail).then(line)
        if frame["record"].count():
            of_records = pl.Series([self._places["", name] for name in record_rules], dtype=pl.UInt32)
            line_rule = pl.coalesce(line_rule, pl.lit(of_records).gather(pl.when(record >= 0).then(record)))
            may_fail |= record.eq_missing(-1) & message.str.contains(builtin("shared/forms").regex("failed_json"))
        return (
            frame.with_columns(line=line_rule, text_no=places)
            .with_columns(may_fail=may_fail & self.is_harmless["line"].ne_missing(True))
            .with_columns(shape=pl.when("may_fail").then(shape))
            .with_columns(may_fail=pl.col("may_fail") & self.is_harmless["shape"].ne_missing(True))
            .with_columns(cause=pl.when("may_fail").then(cause))
        )

    def kept_to_family(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Match again, with its own `family`'s rules, each message that another family's rule has claimed."""
        bit = pl.lit(pl.Series([1 << n for n in range(len(self.families))])).gather("family").fill_null(0)
        for is_foreign in frame.select(**{name: (self.owner_bits[name] & bit) == 0 for name in PASSES}):
            if is_foreign.any():
                name, strays = is_foreign.name, frame.select("place", "family", "message").filter(is_foreign)
                numbers = frame[name].clone().scatter(strays["place"], None)
                for own in strays.drop_nulls("family").partition_by("family"):
                    (found,) = self._first_rules(*distinct(own["message"]), self.families[own["family"][0]][name])
                    numbers.scatter(own["place"], found)
                frame = frame.with_columns(numbers)
        return frame

    def fields(self, number: int, messages: pl.Series) -> pl.DataFrame:
        """A rule's fields in messages that match it."""
        rule = self.rules[number]
        return self.engine.capture(self._by_name[rule.grammar], rule, messages) if rule.groups else pl.DataFrame()

    def _first_rules(self, texts: pl.Series, places: pl.Series, *lists: Sequence[Grammar]) -> list[pl.Series]:
        numbers = ([self._places[g.name, rule.name] for g in grammars for rule in g.rules] for grammars in lists)
        pairs = zip(numbers, self.engine.first_rules(texts, *lists), strict=True)
        return [pl.Series(own, dtype=pl.UInt32).gather(found).gather(places) for own, found in pairs]

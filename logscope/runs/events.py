"""A batch's matched messages become events for the families' open runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import polars as pl

from logscope.diagnose.error_rules import ERROR_LEVELS, MILD_LEVELS, Rank, Weight
from logscope.parse.engines import Engine
from logscope.parse.grammar import Rule
from logscope.parse.loose import LooseMatcher
from logscope.parse.matching import PASSES, Grammars, Matcher
from logscope.parse.records.unwrap import Record
from logscope.parse.routing import route
from logscope.runs.assemble import Event, Placed, Stream
from logscope.runs.family import Family, cause_grammars, line_grammars, shape_grammars

# The places of some messages, and an event for each.
Found = tuple[pl.Series, list[Event]]
_BEGINNING_MARKS = frozenset({"opener", "suggests", "waits"})


def _grammars(families: Sequence[Family]) -> Grammars:
    return {"line": line_grammars(families), "shape": shape_grammars(families), "cause": cause_grammars(families)}


def _differs_from_above(column: str) -> pl.Expr:
    """On rows that are sorted by stream, this is faster than a window over each."""
    return pl.col(column).ne_missing(pl.col(column).shift())


class Dispatcher:
    """What each rule means to the families. It holds nothing of a batch, so one serves them all."""

    def __init__(self, families: Sequence[Family], engine: Engine) -> None:
        self.families = families
        self.matcher = matcher = Matcher(
            engine,
            _grammars(families),
            [_grammars([family]) for family in families],
            {name for family in families for name in family.catch_alls},
            {key: (rule, n) for n, family in enumerate(families) for key, rule in family.records.items()},
        )
        self._weights = {name: weight.fill_null(-1) for name, weight in matcher.trait(self._weight, pl.Int8).items()}
        self._has_error_level = pl.col("may_fail") & pl.col("level").is_in(ERROR_LEVELS).fill_null(False)
        self._may_begin = matcher.trait(lambda rule, _: bool(rule.marks & _BEGINNING_MARKS), pl.Boolean)
        self._succeeds = matcher.trait(lambda rule, _: "success" in rule.marks, pl.Boolean)
        self._needs_family = matcher.trait(
            lambda rule, owners: "waits" in rule.marks or len(owners) < len(families), pl.Boolean
        )
        self._is_catch_all = matcher.trait(lambda rule, _: rule.grammar in matcher.catch_alls, pl.Boolean)["line"]
        self._causes = {
            rule: family.error_rules[rule.name]
            for family in families
            for grammar in cause_grammars([family])
            for rule in grammar.rules
            if family.error_rules[rule.name].rank != Rank.FOLLOW_ON
        }
        # A family with no causes of its own may be any engine, with none of that engine's other lines.
        owned = (cause_grammars([family] if family.causes else families) for family in families)
        self._loose = [LooseMatcher([r for g in own for r in g.rules if r in self._causes]) for own in owned]

    def _weight(self, rule: Rule, owners: list[int]) -> int | None:
        error_rule = self.families[owners[-1]].error_rules.get(rule.name)
        return int(error_rule.weight) if error_rule else None

    def routed(
        self, frame: pl.DataFrame, streams: list[Stream], own: pl.DataFrame, known: list[int], *, goes_on: bool
    ) -> tuple[pl.DataFrame, int | None]:
        """The messages with their `family` and its rules, and the first row whose run a later slice must decide.

        `own` has the `row`, `rule` and `note` of each line that a user's rule makes a finding of. `known` lists the
        chunks whose earlier slices hold a known program.
        """
        shape, cause, level = self._weights["shape"], self._weights["cause"], pl.col("level")
        is_plain = (shape > Weight.SUSPECT) | ((shape == Weight.SUSPECT) & level.is_null())
        is_mild = level.is_in(MILD_LEVELS).fill_null(False)
        # Enough to be a run where no family's opener is near.
        is_error = self._has_error_level | (cause >= Weight.SUSPECT) | (shape == Weight.DIED) | (is_plain & ~is_mild)
        if len(own):  # the user's rule decides in place of the built-in ones
            is_own = pl.col("row").is_in(own["row"].implode())
            frame = frame.with_columns(pl.when(~is_own).then(pl.col("shape", "cause")), pl.col("may_fail") & ~is_own)
            is_error |= is_own
        # So is a success, in a log with no known program. Beside one, it would make a run of every other service.
        opened = pl.col("chunk").filter(pl.coalesce(self.matcher.shown_bit.values()).is_not_null())
        known = [*known, *frame.select(opened.unique()).to_series()]
        is_error |= pl.any_horizontal(self._succeeds.values()).fill_null(False) & ~pl.col("chunk").is_in(known)
        numbers = {family.kind: number for number, family in enumerate(self.families)}
        carried = [numbers[stream.current.row.kind] if stream.current else None for stream in streams]
        frame = route(frame.with_columns(is_error=is_error), carried, self.matcher, goes_on=goes_on)
        waits = pl.any_horizontal("is_error", *self._needs_family.values())
        waiting = frame.filter("is_undecided").filter(waits)["row"].head(1).to_list() if goes_on else []
        return self.matcher.kept_to_family(frame), waiting[0] if waiting else None

    def rule_names(self, frame: pl.DataFrame) -> pl.Series:
        """Each message's rule, as `lines.rule` shows it."""
        names = [*(rule.name for rule in self.matcher.rules), "error_line", "json", "blank"]
        error_line, json, blank = (pl.lit(number, pl.UInt32) for number in range(len(names) - 3, len(names)))
        number = pl.coalesce(
            pl.when(self._weights["cause"] >= Weight.HINT).then("cause"),
            pl.when(~self._is_catch_all).then("line"),
            pl.when((self._weights["shape"] >= Weight.ERROR) | self.matcher.is_harmless["shape"]).then("shape"),
            pl.when(self._has_error_level).then(error_line),
            "line",
            pl.when(pl.col("record") == -1).then(json).when(pl.col("message") == "").then(blank),
        )
        return pl.Series("rule", names).gather(frame.select(number).to_series())

    def events(self, frame: pl.DataFrame, records: list[Record], own: pl.DataFrame) -> Iterator[Placed]:
        is_error = (self._weights["shape"] >= 0) | (self._weights["cause"] > 0) | self._has_error_level
        columns = ("place", "key", "row", "position", "family", "level", "message", "text_no", "record", *PASSES)
        routed = frame.select(*columns, is_error=is_error).drop_nulls("family")
        # A line's error comes first, so that what else the line says can answer it.
        found = [self._sequels(routed), self._errors(routed), self._own(routed, own)]
        found += [self._handled(routed, name, records) for name in ("shape", "line")]
        events = [event for _, own_events in found for event in own_events]
        order = pl.concat([places for places, _ in found]).to_frame().with_row_index().sort("place", "index")
        # LM Studio puts a message's date on a line of its own above it.
        above = pl.when(pl.col("message") == "", pl.col("key") == pl.col("key").shift(-1)).then("logged_at").shift()
        where = frame.select("key", "place", "line_no", "position", pl.col("logged_at").fill_null(above), "clock_s")
        values = (column.to_list() for column in where[order["place"]])
        return zip(*values, map(events.__getitem__, order["index"].to_list()), strict=True)

    def _sequels(self, routed: pl.DataFrame) -> Found:
        """The messages that may go on from an error that ends in a colon."""
        is_error = pl.col("is_error")
        # What stood before a slice's first message is known only to the open run.
        goes_on = (is_error & pl.col("message").str.ends_with(":")).shift() | _differs_from_above("key")
        texts = routed.select("place", "key", "position", "family", "message", "cause", "is_error")
        texts = texts.filter(pl.col("message") != "").sort("key", maintain_order=True)
        hits = texts.filter(goes_on, pl.col("cause").is_null() | ~is_error, pl.col("position") > 1)
        rows = zip(map(self.families.__getitem__, hits["family"]), hits["message"], strict=True)
        return hits["place"], [(family, "", family.run.on_sequel, (text,), False) for family, text in rows]

    def _errors(self, routed: pl.DataFrame) -> Found:
        if (hits := routed.filter(routed["is_error"])).is_empty():
            return hits["place"], []
        fields: dict[tuple[int, str], dict[str, Any]] = defaultdict(dict)  # by rule and text
        for name in ("shape", "cause"):
            for number, texts in hits.drop_nulls(name).group_by(name).agg(pl.col("message").unique()).rows():
                for text, values in zip(texts, self.matcher.fields(number, pl.Series(texts)).to_dicts(), strict=False):
                    fields[number, text] = {key: value for key, value in values.items() if value is not None}
        events: list[Event] = []
        for number, level, text, *rules in hits["family", "level", "message", "shape", "cause"].rows():
            family = self.families[number]
            shape, cause = (None if n is None else family.error_rules.get(self.matcher.rules[n].name) for n in rules)
            values = fields[rules[0], text] | fields[rules[1], text]
            is_plain = shape.weight >= Weight.SUSPECT if shape else level in ERROR_LEVELS
            if is_plain and not cause and (loose := self._loose[number].match(text)):
                # It names the error, and leaves the verdict to the error's shape.
                cause = replace(self._causes[loose[0]], weight=Weight.NONE, lasts_as=None, is_final=False)
                values = values | loose[1]
            events.append((family, "", family.run.on_error, (shape, cause, level, text, values), True))
        return hits["place"], events

    def _own(self, routed: pl.DataFrame, own: pl.DataFrame) -> Found:
        if own.is_empty():
            return routed["place"].head(0), []
        hits = routed.join(own, on="row").sort("place").unique("row", keep="first", maintain_order=True)
        families = map(self.families.__getitem__, hits["family"])
        rows = zip(families, hits["rule", "note", "message"].rows(), strict=True)
        return hits["place"], [(family, "", family.run.on_own_rule, arguments, True) for family, arguments in rows]

    def _handled(self, routed: pl.DataFrame, name: str, records: list[Record]) -> Found:
        """The messages that a handler takes, and those that begin a run. Equal messages share their event."""
        count, kind = len(self.families), pl.col("kind")
        hits = routed.select("place", "key", "family", "text_no", "record", name, at=pl.int_range(pl.len()))
        hits = hits.drop_nulls(name).with_columns(kind=pl.col(name) * count + pl.col("family"))
        kinds = hits["kind"].unique()
        handled = [n for n in kinds if self.matcher.rules[n // count].name in self.families[n % count].handlers]
        beginning = hits.filter(self._may_begin[name]).sort("key", maintain_order=True)
        changes_family = beginning.filter(_differs_from_above("key") | _differs_from_above("family"))["place"]
        hits = hits.filter(kind.is_in(handled) | pl.col("place").is_in(changes_family.implode()))
        # A record has no text, and is like no other.
        content = pl.when(pl.col("record") >= 0).then(-1 - pl.col("record")).otherwise("text_no")
        hits = hits.with_columns(content=content * count + pl.col("family"))
        different = hits.filter(pl.col("content").is_first_distinct())
        events: dict[int, Event] = {}
        for part in different.with_columns(routed["message"].gather(different["at"])).partition_by("kind"):
            events.update(zip(part["content"].to_list(), self._calls(part, name, records), strict=False))
        return hits["place"], list(map(events.__getitem__, hits["content"].to_list()))

    def _calls(self, part: pl.DataFrame, name: str, records: list[Record]) -> Iterable[Event]:
        """An event for each of these messages, which have one family and one rule."""
        family, number = self.families[part["family"][0]], part[name][0]
        rule = self.matcher.rules[number]
        handler, may_begin = family.handlers.get(rule.name), bool(rule.marks & _BEGINNING_MARKS)
        if not handler:
            return repeat((family, "", None, (), may_begin))
        given: dict[str, Iterable[Any]] = {"rule": repeat(rule.name)}
        if not rule.groups.keys().isdisjoint(handler.parameters):
            fields = self.matcher.fields(number, part["message"])
            given |= {column.name: column.to_list() for column in fields if column.name in handler.parameters}
        if not rule.grammar:
            given["values"] = [records[record].values for record in part["record"]]
        elif "text" in handler.parameters:
            given["text"] = part["message"].to_list()
        columns = (given.get(parameter, repeat(default)) for parameter, default in handler.parameters.items())
        arguments = zip(*columns, strict=False) if handler.parameters else repeat(())
        return zip(repeat(family), repeat(handler.part), repeat(handler.method), arguments, repeat(may_begin))

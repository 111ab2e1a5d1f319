"""The errors in a batch's messages. Each is read for its shape and for its cause, so that no rule can hide one."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import polars as pl

from logscope.diagnose.error_rules import ERROR_LEVELS, MILD_LEVELS, ErrorRule, Weight
from logscope.families import FAMILIES
from logscope.parse.engines import Engine
from logscope.parse.reading import Match, Reading, Texts
from logscope.runs.assemble import Event
from logscope.runs.family import Family, cause_grammars, shape_grammars

PLACE = ("key", "place", "line_no", "position", "logged_at", "clock_s")


class Errors:
    def __init__(self, texts: Texts, is_wanted: pl.Series, levels: pl.Series, engine: Engine) -> None:
        self.shapes = Reading(texts, is_wanted, shape_grammars, engine)
        self._is_wanted = is_wanted & ~self.shapes.marked("harmless")
        self.causes = Reading(texts, self._is_wanted, cause_grammars, engine)
        self._levels = levels
        self._has_error_level = self._is_wanted & levels.is_in(ERROR_LEVELS).fill_null(False)

    def _weights(self, reading: Reading) -> pl.Series:
        return reading.trait(lambda match: int(sign.weight) if (sign := _sign(match)) else None, pl.Int8)

    def is_error(self) -> pl.Series:
        """Whether a message says enough to be a run where no family's opener is near."""
        shape, cause = (self._weights(reading).fill_null(0) for reading in (self.shapes, self.causes))
        is_mild = self._levels.is_in(MILD_LEVELS).fill_null(False)
        is_plain = (shape > Weight.SUSPECT) | ((shape == Weight.SUSPECT) & self._levels.is_null())
        return self._has_error_level | (cause >= Weight.SUSPECT) | (shape == Weight.DIED) | (is_plain & ~is_mild)

    def rules(self) -> tuple[pl.Series, pl.Series]:
        """The rule of each message that is a known cause, and of each that has a shape."""
        cause = self.causes.trait(lambda match: match.rule if _weight(match) >= Weight.HINT else None, pl.String)
        shape = self.shapes.trait(
            lambda match: match.rule if _weight(match) >= Weight.ERROR or "harmless" in match.marks else None, pl.String
        )
        return cause, shape.zip_with(shape.is_not_null() | ~self._has_error_level, pl.Series(["error_line"]))

    def wanted(self, places: pl.DataFrame, events: list[Event]) -> pl.DataFrame:
        """The messages that may be errors, and those that may go on from one. Adds their events to `events`."""
        count = len(places)
        found = places.with_columns(
            shape=self.shapes.match.head(count),
            shape_offset=self.shapes.offset.head(count),
            cause=self.causes.match.head(count),
            cause_offset=self.causes.offset.head(count),
            is_error=(
                self._weights(self.shapes).is_not_null() | (self._weights(self.causes) > 0) | self._has_error_level
            ).head(count),
        ).filter(pl.col("family").is_not_null(), pl.col("message") != "")
        # What stood before a slice's first message is known only to the open run.
        goes_on = (pl.col("is_error") & pl.col("message").str.ends_with(":")).shift(fill_value=True).over("key")
        is_free_text = pl.col("cause").is_null() | ~pl.col("is_error")
        sequels, errors = found.filter(goes_on & is_free_text, pl.col("position") > 1), found.filter("is_error")
        first = len(events)
        for number, text in sequels.select("family", "message").iter_rows():
            events.append((FAMILIES[number], FAMILIES[number].run.on_sequel, (text,), False))
        shapes, causes = _Lookup(self.shapes), _Lookup(self.causes)
        columns = ("family", "shape", "shape_offset", "cause", "cause_offset", "level", "message")
        for number, shape, shape_offset, cause, cause_offset, level, text in errors.select(columns).iter_rows():
            family = FAMILIES[number]
            signs = (shapes.sign(shape, family), causes.sign(cause, family))
            fields = {**shapes.fields(shape, shape_offset), **causes.fields(cause, cause_offset)}
            events.append((family, family.run.on_error, (*signs, level, text, fields), True))
        return pl.concat([sequels, errors]).select(*PLACE, first=pl.int_range(first, len(events)))


class _Lookup:
    """A reading's matches, one message at a time."""

    def __init__(self, reading: Reading) -> None:
        self._matches = reading.matches
        self._rows = cache(lambda number: pl.DataFrame(reading.matches[number].fields).to_dicts())

    def sign(self, match: int | None, family: Family) -> ErrorRule | None:
        return None if match is None else family.error_rules.get(self._matches[match].rule)

    def fields(self, match: int | None, offset: int) -> Mapping[str, Any]:
        if match is None:
            return {}
        return {
            name: value for name, value in self._rows(match)[offset].items() if name != "text" and value is not None
        }


def _sign(match: Match) -> ErrorRule | None:
    return FAMILIES[match.owners[-1]].error_rules.get(match.rule)


def _weight(match: Match) -> Weight:
    return sign.weight if (sign := _sign(match)) else Weight.NONE

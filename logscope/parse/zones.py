"""Time zones: a name such as Europe/Berlin, or a fixed offset such as +05:30."""

import os
import re
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl

from logscope.errors import LogscopeError

_OFFSET = re.compile(r"([+-])(0?[0-9]|1[0-4])(?::?([0-5][0-9]))?")
_HOUR = timedelta(hours=1)


def offset_of(zone: str) -> timedelta | None:
    found = _OFFSET.fullmatch("+0" if zone == "UTC" else zone)
    return found and int(f"{found[1]}1") * timedelta(hours=int(found[2]), minutes=int(found[3] or 0))


def named(offset: timedelta) -> str:
    return timezone(offset).tzname(None).removeprefix("UTC") or "UTC"


def given(zone: str | None) -> str | None:
    """The user's zone, from the option or else from $LOGSCOPE_TZ."""
    if not (zone := zone or os.environ.get("LOGSCOPE_TZ")):
        return None
    if (offset := offset_of(zone)) is not None:
        return named(offset)
    try:
        pl.Series([datetime.now(ZoneInfo(zone))]).dt.replace_time_zone(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError, pl.exceptions.PolarsError):
        raise LogscopeError(f"{zone!r} is no time zone; give one such as Europe/Berlin, UTC or +05:30") from None
    return zone


def of_this_machine() -> str:
    """By name if its clocks change during the year, and it has a name."""
    now = datetime.now(UTC)
    offsets = [(now - timedelta(days=days)).astimezone().utcoffset() or timedelta() for days in (0, 120, 240)]
    if len(set(offsets)) == 1:
        return named(offsets[0])
    import tzlocal

    try:
        tzlocal.reload_localzone()
        return tzlocal.get_localzone_name() or named(offsets[0])
    except ZoneInfoNotFoundError:  # $TZ holds a rule, not a name
        return named(offsets[0])


def to_utc(times: pl.Series, zone: str, *, second_time: bool = False) -> pl.Series:
    """`second_time` picks the later reading of the hour that the clocks repeat."""
    if (offset := offset_of(zone)) is not None:
        return times - offset

    def read(times: pl.Series) -> pl.Series:
        zoned = times.dt.replace_time_zone(zone, ambiguous="latest" if second_time else "earliest", non_existent="null")
        return zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None)

    found = read(times)  # NULL in the hour that the clocks skip
    return found if found.null_count() == times.null_count() else found.fill_null(read(times - _HOUR) + _HOUR)

"""Read the times that users give to --since and --until. Like stored times, the result is UTC without a zone."""

import re
from datetime import UTC, date, datetime, time, timedelta

from logscope.errors import LogscopeError

When = str | date | datetime

_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DAYS_BACK = {"today": 0, "yesterday": 1}


def moment(when: When | None, name: str = "since", *, now: datetime | None = None) -> datetime | None:
    """A day means its first moment, and a span counts back from `now`. `name` is the option, for the error."""
    if when is None:
        return None
    try:
        found = _parsed(when.strip(), now or utc_now()) if isinstance(when, str) else when
        if not isinstance(found, datetime):
            return datetime.combine(found, time())
        return found.astimezone(UTC).replace(tzinfo=None) if found.tzinfo else found
    except (ValueError, OverflowError, TypeError):
        raise LogscopeError(
            f"{name} is a date such as 2026-01-31, a timestamp, yesterday, or a span such as 24h or 7d, not {when!r}"
        ) from None


def utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def _parsed(text: str, now: datetime) -> date:
    word = text.lower()
    if word == "now":
        return now
    if word in _DAYS_BACK:
        return now.date() - timedelta(days=_DAYS_BACK[word])
    if span := _SPAN.fullmatch(text):  # not in capitals, where 1M could be a month
        return now - timedelta(**{_UNITS[span[2]]: float(span[1])})
    return datetime.fromisoformat(text)

"""Decide which findings need an alert, and when. The caller supplies the time and the findings."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from logscope.answers.explain import problem_name
from logscope.answers.times import utc_now
from logscope.diagnose.findings import counted
from logscope.tables.core import Finding

# Longer than one poll, so that a half-written traceback is whole and a burst is counted before its alert.
SETTLE_S = 1.5
LONGEST_SETTLE_S = 4.0
# The log of a healthy, busy server always stops in mid-request.
UNFINISHED_S = 120.0
# An old log that is being copied in stops in mid-start for a moment.
COPY_S = 10.0
FIRST_HOLD_S = 60.0
LONGEST_HOLD_S = 3600.0


@dataclass(kw_only=True)
class Alert(Finding):
    """A finding. Its `occurrences` are all those of its fingerprint since the last alert, in `runs` runs."""

    alerted_at: datetime = datetime.min  # set when the alert is sent
    path: str
    file_line_no: int  # differs from `line_no` in a rotated log
    name: str | None
    runs: int = 1
    note: str | None

    def as_json(self) -> str:
        return json.dumps(asdict(self), default=datetime.isoformat)

    def __str__(self) -> str:
        count = f", {self.occurrences:,} times" if self.occurrences > 1 else ""
        spread = f" in {counted(self.runs, 'run')}" if self.runs > 1 else ""
        known = f" Known: {self.note}" if self.note else ""
        line = (
            f"{self.alerted_at:%Y-%m-%dT%H:%M:%SZ} {self.severity.upper()} {self.path}:{self.file_line_no} "
            f"run {self.run_id} {problem_name(self.kind, self.category)}{count}{spread}: {self.message}{known}"
        )
        return " ".join(line.splitlines())


@dataclass(frozen=True)
class Sighting:
    finding: Alert
    source_id: str
    owner: str  # the submission's id, which its longer and shorter logs share; else the run's
    quiet_s: float = 0  # it is a problem only once its log has been silent this long
    size_bytes: int = 0  # of its log
    told: tuple[str, int] | None = None  # the severity and occurrences that the database has as told

    @property
    def key(self) -> tuple[str, str]:
        return self.owner, self.finding.fingerprint


@dataclass(frozen=True)
class _Waiting:
    sighting: Sighting
    count: int  # occurrences with no alert yet
    since: float
    changed: float


@dataclass(frozen=True)
class _Hold:
    until: float
    length: float


class Storms:
    def __init__(self) -> None:
        self._waiting: dict[tuple[str, str], _Waiting] = {}
        self._holds: dict[tuple[str, str], _Hold] = {}

    def see(self, source_ids: Collection[str], sightings: Iterable[Sighting], now: float) -> None:
        """Record all findings that these sources have now. One that disappears before it is due raises no alert."""
        earlier = self._waiting
        self._waiting = {key: entry for key, entry in earlier.items() if entry.sighting.source_id not in source_ids}
        for sighting in sightings:
            if (count := _untold(sighting)) <= 0:
                continue
            old = earlier.get(sighting.key)
            if old is None or (sighting.quiet_s and _has_moved_on(old.sighting, sighting)):
                self._waiting[sighting.key] = _Waiting(sighting, count, since=now, changed=now)
            else:
                changed = old.changed if old.count == count else now
                self._waiting[sighting.key] = _Waiting(sighting, count, since=old.since, changed=changed)

    def _due(self, now: float, *, is_last: bool) -> Iterator[tuple[tuple[str, str], list[_Waiting]]]:
        groups = defaultdict(list)
        for entry in self._waiting.values():
            if now - entry.since >= entry.sighting.quiet_s:
                groups[entry.sighting.finding.severity, entry.sighting.finding.fingerprint].append(entry)
        for group, entries in sorted(groups.items()):
            hold = self._holds.get(group)
            is_calm = all(now - entry.changed >= SETTLE_S for entry in entries)
            is_overdue = any(now - entry.since >= LONGEST_SETTLE_S for entry in entries)
            if (is_calm or is_overdue or is_last) and not (hold and now < hold.until):
                yield group, entries

    def sources_due(self, now: float, *, is_last: bool = False) -> set[str]:
        return {entry.sighting.source_id for _, entries in self._due(now, is_last=is_last) for entry in entries}

    def take_due(self, now: float, *, is_last: bool = False) -> list[tuple[Alert, list[Sighting]]]:
        """One alert for each fingerprint whose turn it is, with what it tells. With `is_last`, none waits to settle."""
        alerts = []
        for group, entries in list(self._due(now, is_last=is_last)):
            hold = self._holds.get(group)
            goes_on = hold and now < hold.until + hold.length
            length = min(2 * hold.length, LONGEST_HOLD_S) if hold and goes_on else FIRST_HOLD_S
            self._holds[group] = _Hold(until=now + length, length=length)
            told = [self._waiting.pop(entry.sighting.key).sighting for entry in entries]
            count = sum(entry.count for entry in entries)
            alerts.append((replace(told[0].finding, occurrences=count, runs=len(told), alerted_at=utc_now()), told))
        return alerts

    def held(self) -> int:
        """How many occurrences are held back because their fingerprint had an alert recently."""
        return sum(entry.count for entry in self._waiting.values() if not entry.sighting.quiet_s)


def _has_moved_on(old: Sighting, new: Sighting) -> bool:
    """Any line shows that a start is alive. An unfinished request is not helped by the lines of others."""
    return old.size_bytes != new.size_bytes if new.finding.kind == "never_ready" else old.finding != new.finding


def _untold(sighting: Sighting) -> int:
    finding = sighting.finding
    severity, occurrences = sighting.told or (None, 0)
    if severity is None or (severity, finding.severity) == ("warning", "failure"):
        return finding.occurrences
    # A stage's further attempts are the same failure; a server's further requests and deaths are not.
    recurs = finding.severity == "failure" and finding.scope != "stage"
    return finding.occurrences - occurrences if recurs else 0

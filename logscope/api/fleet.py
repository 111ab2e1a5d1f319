"""Methods about the whole fleet: what changed, and which failures are known."""

import os

import polars as pl

from logscope.answers import notes
from logscope.answers.digest.items import Digest
from logscope.answers.times import When, moment
from logscope.api.base import Base, PathLike
from logscope.errors import LogscopeError
from logscope.families import TABLES
from logscope.ingest.upgrade import up_to_date
from logscope.store.records import Transaction
from logscope.store.writer import writing
from logscope.tables.core import Note


class Tracking(Base):
    def digest(self, *, since: When | None = None, until: When | None = None) -> Digest:
        """What changed in the window, against the time before it. By default, the 24 hours up to the newest run."""
        from logscope.answers.digest.gather import digest  # late, since only this needs NumPy

        start, end = moment(since), moment(until, "until")
        with up_to_date(self.path) as reader:
            return digest(reader, start, end)

    def hand_over(self, digest: Digest, *, mask: bool = True) -> str:
        """A digest as Markdown, masked like a report."""
        from logscope.answers.digest.markdown import hand_over

        with up_to_date(self.path) as reader:
            return hand_over(reader, digest, mask=mask)

    def note(self, failure: PathLike, text: str) -> str:
        """Mark a failure as known, replacing its note. `failure` is a fingerprint or a run. Returns the fingerprint."""
        self._writable("a note")
        if not text.strip():
            raise LogscopeError("a note needs some text; to take one off, remove it")
        fingerprint, run_ids = self._failure(failure)
        with up_to_date(self.path) as reader:
            row = notes.new_note(reader, fingerprint, text.strip().encode(errors="replace").decode(), run_ids)
        self._replace_notes(fingerprint, [row])
        return fingerprint

    def remove_note(self, failure: PathLike) -> str:
        """Returns the fingerprint."""
        self._writable("removing a note")
        fingerprint, _ = self._failure(failure)
        if fingerprint not in self.notes()["fingerprint"]:
            raise LogscopeError(f"{os.fspath(failure)} has no note")
        self._replace_notes(fingerprint, [])
        return fingerprint

    def notes(self) -> pl.DataFrame:
        """The known failures, the latest note first."""
        with up_to_date(self.path) as reader:
            return notes.listed(reader)

    def _fingerprint(self, given: PathLike) -> str | None:
        name = os.fspath(given)
        if os.path.exists(name) or not os.path.exists(self.path):
            return None
        with up_to_date(self.path) as reader:
            return notes.by_fingerprint(reader, name)

    def _failure(self, given: PathLike) -> tuple[str, list[str]]:
        """Its fingerprint, and the runs that the user named."""
        if fingerprint := self._fingerprint(given):
            return fingerprint, []
        run_ids = self._find(given)
        with up_to_date(self.path) as reader:
            return notes.root_of(reader, os.fspath(given), run_ids), run_ids

    def _replace_notes(self, fingerprint: str, rows: list[Note]) -> None:
        older = {"notes": pl.DataFrame({"fingerprint": [fingerprint]})}
        with writing(self.path) as writer:
            writer.write(Transaction([], iter([{"notes": TABLES["notes"].frame(rows)}]), older))

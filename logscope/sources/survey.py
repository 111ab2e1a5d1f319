"""Measure files, compare them with what is stored, and find the logs that are new or have changed."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime

from logscope.errors import LogscopeError, StoreError
from logscope.sources import archives, content, files, identity, joining, rotation
from logscope.sources.files import File
from logscope.sources.identity import NEIGHBOURS, History, Log, Piece
from logscope.tables.core import Source

_REFUSALS = (LogscopeError, *archives.READ_ERRORS)
# A log may have hundreds of rotated files. Beyond this much of them, all but the smallest are read a second time.
_MOST_KEPT_BYTES = 48 << 20


def by_live_name(found: Iterable[File]) -> dict[str, list[File]]:
    """A log and its rotated files are read together."""
    groups = defaultdict(list)
    for file in found:
        groups[rotation.live_name(file.label)].append(file)
    return groups


@dataclass
class Survey:
    """Hands each log that must be parsed to `store`, and keeps count of all other files."""

    known: dict[str, list[Source]]  # the stored sources, the oldest first, by the live name of their paths
    store: Callable[[Log, Source], None]
    encoding: str | None = None  # as the user named it
    # By path, what a watcher has measured before. A file that has only grown since is not read again from its start.
    measured: dict[str, content.Content] | None = None
    forgotten: Mapping[str, datetime] = field(default_factory=dict)  # as `Reader.forgotten` gives it
    too_old: int = 0
    histories: dict[str, History] = field(default_factory=dict)
    source_ids: list[str] = field(default_factory=list)  # of every log met, new or not
    unchanged: int = 0
    binary: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def look_at(self, name: str, group: list[File]) -> None:
        """`group` is the given files that have this live name."""
        history, changed = self._history(name), []
        for file in group:
            stored = identity.stored_as_it_is(file, history.of(file.label)) if history else None
            if stored and self.encoding in (None, stored.encoding):
                self._note_unchanged(stored.source_id)
            else:
                changed.append(file)
        pieces = self._pieces(changed, [])
        on_disk = (piece for piece in pieces if piece.file.handle is None and piece.file.data is None)
        if history and not all(identity.is_where_it_was(piece, history.of(piece.label)) for piece in on_disk):
            pieces = self._with_siblings(name, pieces)
        self._store_changed(name, pieces)
        del self.histories[name]  # a name comes once, and a fleet has very many

    def _history(self, name: str) -> History:
        if name not in self.histories:
            self.histories[name] = History(self.known.pop(name, []))
        return self.histories[name]

    def _with_siblings(self, name: str, pieces: list[Piece]) -> list[Piece]:
        """Rotation may have moved what is stored to files that were not given."""
        given = {piece.label: piece.file for piece in pieces}
        try:
            paths = [path for path in rotation.siblings(name) if files.printable(path) not in given]
            siblings = [files.describe(path, os.stat(path), named=False) for path in paths]
        except OSError as error:
            self._refuse(name, error)
            return pieces
        dated = sorted((file for file in siblings if rotation.age(file.label).date), key=lambda file: file.label)
        history = self._history(name)  # of the dated files that are stored, only the newest can join another
        settled = {f.label for f in dated[:-NEIGHBOURS] if identity.stored_as_it_is(f, history.of(f.label))}
        siblings = [file for file in siblings if file.label not in settled]
        return self._pieces(list(given.values()), siblings) if siblings else pieces

    def _pieces(self, given: list[File], siblings: list[File]) -> list[Piece]:
        """The files that hold one log each, the oldest first. Pipes and archives' members are stored on the way."""
        pieces: list[Piece] = []
        ordered, looked_at, kept = given + siblings, {file.path for file in siblings}, 0
        for file in sorted(ordered, key=lambda file: rotation.age(file.label)) if len(ordered) > 1 else ordered:
            is_given = file.path not in looked_at
            try:
                with closing(archives.members(file, self.errors.append)) as members:
                    for member in members:
                        if member.in_archive and not is_given:
                            break
                        piece = self._piece(file, member, pieces[-NEIGHBOURS:], kept, is_given=is_given)
                        if piece and piece.is_passing:
                            self._store_changed(rotation.live_name(member.label), [piece])
                        elif piece:
                            pieces.append(piece)
                            kept += len(piece.content.whole or b"")
            except _REFUSALS as error:
                self._refuse(file.label, error, is_given=is_given)
        return pieces

    def _piece(
        self, file: File, member: archives.Member, older: list[Piece], kept: int, *, is_given: bool
    ) -> Piece | None:
        """`kept` is how many bytes of its older files are in memory."""
        history = self._history(rotation.live_name(member.label)).of(member.label)
        sizes = {part.size_bytes for source in history for part in identity.parts_of(source)}
        sizes.update(piece.content.size for piece in older)
        encoding = self.encoding or next((source.encoding for source in reversed(history) if source.encoding), None)
        earlier = self.measured.get(member.label) if self.measured else None
        # A watcher parses all but the smallest files in slices, which gives them a resume point.
        keeps = self.measured is None and kept < _MOST_KEPT_BYTES
        try:
            measured = content.measure(member, sizes, encoding, earlier, keeps_bytes=keeps)
        except archives.TooLarge:
            raise
        except _REFUSALS as error:
            self._refuse(member.label, error, is_given=is_given)
            return None
        if measured is None:
            if file.named and not member.in_archive:
                self.errors.append(f"{member.label}: a binary file, not a log")
            elif is_given:
                self.binary.append(member.label)
            return None
        if self.forgotten and (file.modified_at or datetime.max) <= self.forgotten.get(measured.sha256, datetime.min):
            self.too_old += is_given
            return None
        if self.measured is not None and measured.whole is None and not member.in_archive:
            self.measured[member.label] = measured
        return Piece(file, member, measured, is_given, encoding)

    def _store_changed(self, name: str, pieces: list[Piece]) -> None:
        history = self._history(name)
        if len(pieces) > 1:  # rotation leaves an empty file, which says nothing yet
            pieces = [piece for piece in pieces if piece.content.size] or pieces[-1:]
        try:
            logs = identity.logs_of(pieces, history, joining.Seams(pieces).continues)
        except _REFUSALS as error:
            self._refuse(name, error)
            return
        for log in logs:
            given = sum(piece.is_given for piece in log.pieces.values())
            if log.stored and log.is_unchanged:
                source = log.stored
                self._note_unchanged(source.source_id, given)
            else:
                try:
                    self.store(log, source := identity.source_of(log, history.of(log.parts[-1].path)))
                except _REFUSALS as error:
                    self._refuse(log.parts[-1].path, error)
                    continue
                source.parts = identity.stored_parts(log)  # reading has shown on which line each begins
                for old in filter(None, (log.stored, log.absorbed)):
                    history.remove(old)
                history.add(source)
                if given:
                    self.source_ids.append(source.source_id)
            self._note_unchanged(source.source_id, sum(copy.is_given for copy in log.copies))

    def _note_unchanged(self, source_id: str, count: int = 1) -> None:
        if count:
            self.unchanged += count
            self.source_ids.append(source_id)

    def _refuse(self, label: str, error: Exception, *, is_given: bool = True) -> None:
        """A bad file stops only itself, but an error of the store stops the ingest."""
        if isinstance(error, StoreError):
            raise error
        if is_given:
            self.errors.append(f"{label}: {archives.cause(error)}")

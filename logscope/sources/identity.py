"""Which stored log each file is. A log is known by its content, and rotation may have spread it over several files."""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import IO

from logscope.sources import archives, rotation
from logscope.sources.content import Content
from logscope.sources.files import File
from logscope.tables.core import Source
from logscope.tables.define import Json, short_hash, to_json

# A copy that rotation makes is among the next files in age.
NEIGHBOURS = 3


@dataclass(eq=False)
class Piece:
    """A file, or an archive's member, as it is now."""

    file: File
    member: archives.Member
    content: Content
    is_given: bool  # False for a rotated file that was only looked at
    encoding: str | None  # as the user named it

    @property
    def label(self) -> str:
        return self.member.label

    @property
    def is_passing(self) -> bool:
        """A pipe or an archive's member cannot be opened again, so it must be stored while it is open."""
        return self.member.in_archive or (self.file.stamp is None and self.file.data is None)

    def opened(self) -> AbstractContextManager[IO[bytes]]:
        if self.content.whole is not None:
            return io.BytesIO(self.content.whole)
        return nullcontext(self.member.stream) if self.is_passing else archives.reopened(self.file)


@dataclass
class Part:
    """One file's share of a log."""

    path: str
    size_bytes: int
    sha256: str
    first_line_no: int = 1
    lead: str = ""  # the start of its first line, where the file before it ends in mid-line


@dataclass(eq=False)
class Log:
    """What one source is to be. `pieces` has, by their place among the parts, the files that are at hand."""

    stored: Source | None
    parts: list[Part] = field(default_factory=list)
    pieces: dict[int, Piece] = field(default_factory=dict)
    absorbed: Source | None = None  # a source that turns out to be this one's later part
    copies: list[Piece] = field(default_factory=list)

    def put(self, place: int, piece: Piece) -> None:
        self.pieces[place] = piece
        part = Part(piece.label, piece.content.size, piece.content.sha256)
        if place < len(self.parts):
            before = self.parts[place]
            part.first_line_no, part.lead = before.first_line_no, before.lead
            part.path = before.path if piece.file.handle else part.path
        self.parts[place : place + 1] = [part]

    @property
    def is_unchanged(self) -> bool:
        return bool(self.stored and self.parts == parts_of(self.stored) and not self.is_decoded_anew)

    @property
    def is_decoded_anew(self) -> bool:
        before = self.stored and self.stored.encoding
        return any(piece.encoding not in (None, before) for piece in self.pieces.values())


def parts_of(source: Source) -> list[Part]:
    if source.parts:
        return [Part(**part) for part in json.loads(source.parts)]
    return [Part(source.path, source.size_bytes, source.sha256)]


class History:
    """The stored sources of one log's name, the oldest first. There can be thousands, one for each hour."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._all: dict[str, Source] = {}
        self._by_date: dict[str, dict[str, Source]] = defaultdict(dict)  # "" for the names that hold no date
        for source in sources:
            self.add(source)

    def __bool__(self) -> bool:
        return bool(self._all)

    def add(self, source: Source) -> None:
        self._all[source.source_id] = source
        for part in parts_of(source):
            self._by_date[rotation.age(part.path).date][source.source_id] = source

    def remove(self, source: Source) -> None:
        self._all.pop(source.source_id, None)
        for part in parts_of(source):
            self._by_date[rotation.age(part.path).date].pop(source.source_id, None)

    def of(self, label: str) -> list[Source]:
        """Those that a file can be, or have come from. Rotation gives a date to a name, and never changes it."""
        date = rotation.age(label).date
        return list((self._by_date[date] | self._by_date[""] if date else self._all).values())


def stored_as_it_is(file: File, history: Sequence[Source]) -> Source | None:
    """By its size, times and inode, without reading it."""
    for known in _current(history, file.label):
        stamps = (known.file_stamp or "").split(" ")
        if file.stamp in stamps and parts_of(known)[stamps.index(file.stamp)].path == file.label:
            return known
    return None


def _current(history: Sequence[Source], label: str) -> list[Source]:
    """A file that returns to earlier content has been overwritten again, so only its latest source can be it."""
    here = [known for known in history if known.path == label]
    return [known for known in history if known.path != label or known is here[-1]]


def _stored_parts(piece: Piece, history: Sequence[Source]) -> Iterator[tuple[Source, int, Part]]:
    """The stored parts that the piece is, or has grown from."""
    current = {known.source_id for known in _current(history, piece.label)}
    for known in history:
        for place, part in enumerate(parts_of(known)):
            is_here = part.path == piece.label
            if not piece.content.starts_with(part.size_bytes, part.sha256) or not (is_here or part.size_bytes):
                continue
            if piece.member.in_archive or piece.file.stamp is None:
                # Nothing renames these, and only a member of an archive on disk can grow.
                may_grow = piece.file.stamp is not None and known.source_id in current
                may_be = is_here and (part.size_bytes == piece.content.size or may_grow)
            else:
                may_be = known.source_id in current or piece.file.handle is not None
            if may_be:
                yield known, place, part


def is_where_it_was(piece: Piece, history: Sequence[Source]) -> bool:
    """Whether it is the same file, or a longer one, as is stored for its path, so that nothing has been rotated."""
    return any(part.path == piece.label and part.size_bytes for _, _, part in _stored_parts(piece, history))


def logs_of(pieces: Sequence[Piece], history: History, continues: Callable[[Piece, Piece], bool]) -> list[Log]:
    """`pieces` are the files of one log's name, the oldest first, and `history` is the stored sources of that name."""
    logs: list[Log] = []
    copied: list[tuple[Piece, Piece]] = []
    by_source: dict[str, Log] = {}
    taken: set[tuple[str, int]] = set()  # the stored parts that a file has been found to be
    previous: Piece | None = None
    log: Log | None = None
    for number, piece in enumerate(pieces):
        if original := _original(piece, pieces[number + 1 : number + 1 + NEIGHBOURS]):
            copied.append((piece, original))
            continue
        known, place = _claim(piece, history.of(piece.label), taken) if history else (None, 0)
        before = log if log and log.pieces.get(len(log.parts) - 1) is previous else None
        if (
            before
            and previous
            and _may_join(before, known)
            and _follows(previous, piece)
            and continues(previous, piece)
        ):
            before.put(len(before.parts), piece)
            before.absorbed = before.absorbed or known
        elif known:
            if not (log := by_source.get(known.source_id)):
                logs.append(log := by_source.setdefault(known.source_id, Log(known, parts_of(known))))
            log.put(place, piece)
        else:
            logs.append(log := Log(None))
            log.put(0, piece)
        previous = piece
    for copy, original in copied:
        next((log for log in logs if original in log.pieces.values()), logs[-1]).copies.append(copy)
    # A file that was only looked at is stored only as a part of what was given, or of what is stored.
    return [log for log in logs if log.stored or any(p.is_given for p in (*log.pieces.values(), *log.copies))]


def _original(piece: Piece, later: Sequence[Piece]) -> Piece | None:
    """Rotation copies and compresses, so for a moment one file may hold what another begins with."""
    if not later or rotation.age(piece.label).is_live:
        return None
    return next((p for p in reversed(later) if p.content.starts_with(piece.content.size, piece.content.sha256)), None)


def _claim(piece: Piece, history: Sequence[Source], taken: set[tuple[str, int]]) -> tuple[Source | None, int]:
    """The longest stored part that the piece begins with, and that no other file has been found to be."""
    free = [found for found in _stored_parts(piece, history) if (found[0].source_id, found[1]) not in taken]
    if not free:
        return None, 0
    known, place, _ = max(free, key=lambda found: (found[2].size_bytes, found[2].path == piece.label))
    taken.add((known.source_id, place))
    return known, place


def _may_join(log: Log, known: Source | None) -> bool:
    """Two logs that are both stored are not joined, since replays and notes refer to each."""
    return known is None or not known.size_bytes or not (log.stored or log.absorbed or known.parts)


def _follows(older: Piece, newer: Piece) -> bool:
    return rotation.age(older.label) != rotation.age(newer.label) and rotation.are_neighbours(older.label, newer.label)


def source_of(log: Log, history: Sequence[Source]) -> Source:
    """The log's row in `sources`, without the counts that parsing adds."""
    earlier = log.stored or log.absorbed
    path, newest = log.parts[-1].path, log.pieces[max(log.pieces)]
    others = [known.generation for known in history if known.path == path and known is not earlier]
    generation = max(others, default=-1) + 1
    if earlier:
        source_id = earlier.source_id
        generation = earlier.generation if earlier.path == path else generation
    elif newest.file.stamp:
        # A source that has been renamed keeps the id that its first path gave it.
        while (source_id := short_hash(path, generation)) in {known.source_id for known in history}:
            generation += 1
    else:  # two pipes that are read at once have one label and see the same history, so their content tells them apart
        source_id = short_hash(path, newest.content.sha256)
    before = earlier if earlier else Source(source_id, path, generation)
    now = datetime.now(UTC).replace(tzinfo=None, microsecond=0)  # a pipe or an upload has no date of its own
    stamps = dict(enumerate((before.file_stamp or "").split(" ")))
    stamps |= {place: piece.file.stamp or "" for place, piece in log.pieces.items()}
    return Source(
        source_id,
        path,
        generation,
        sha256=log.parts[0].sha256 if len(log.parts) == 1 else short_hash(*(part.sha256 for part in log.parts)),
        size_bytes=sum(part.size_bytes for part in log.parts),
        modified_at=(newest.file.modified_at or now) if len(log.parts) - 1 in log.pieces else before.modified_at,
        # An unchanged archive must be opened again, since some of its members may not have been stored.
        file_stamp=None
        if newest.member.in_archive
        else " ".join(stamps.get(n, "") for n in range(len(log.parts))) or None,
        encoding=newest.encoding or before.encoding,
        prefix_hashes=log.pieces[0].content.prefix_hashes if 0 in log.pieces else before.prefix_hashes,
        parts=stored_parts(log),
        zone=before.zone,
        zone_from=before.zone_from,
    )


def stored_parts(log: Log) -> Json | None:
    return to_json([vars(part) for part in log.parts]) if len(log.parts) > 1 else None

"""Parse a log that is large, has grown or spans files: slice by slice, and from where the last ingest stopped."""

import copy
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import polars as pl

from logscope.batch import Chunk, Options, ParserState, parse
from logscope.ingest import resume
from logscope.ingest.identity import Log, Piece, parts_of, stored_parts
from logscope.sources import content
from logscope.sources.decode import Decoder
from logscope.store.reader import Reader
from logscope.store.records import Transaction
from logscope.store.schema import RESUME_POINTS
from logscope.tables.core import Source
from logscope.tables.define import Tables

_KEYS = {"lines": ["source_id", "line_no"], "sources": ["source_id"]}


def stored_text(reader: Reader, source: Source, first: int = 1, end: int | None = None) -> Iterator[str]:
    """The lines from `first` up to `end`, or to the last, in slices."""
    query = """SELECT string_agg(text, chr(10) ORDER BY line_no) FROM lines
        WHERE source_id = ? AND line_no >= ? AND line_no < ?"""
    end = end or source.line_count + 1
    step = max(1, min(content.BATCH_LINES, source.line_count * content.BATCH_BYTES // max(1, source.size_bytes)))
    for start in range(first, end, step):
        ((text,),) = reader.tuples(query, [source.source_id, start, min(start + step, end)])
        is_cut = min(start + step, end) > source.line_count and not source.ends_in_newline
        yield (text or "") + ("" if is_cut else "\n")


@dataclass
class Slicer:
    log: Log
    source: Source
    options: Options
    reader: Reader | None  # of what is stored, where the log is
    keeps_points: bool
    progress: Callable[[int], None]  # gets the bytes just read

    def transaction(self) -> Transaction:
        source_id = self.source.source_id
        if point := self._resume_point():
            retracts = point.provisional | {RESUME_POINTS: pl.DataFrame({"source_id": [source_id]})}
            return Transaction([], self._batches(point), retracts)
        absorbed = [self.log.absorbed.source.source_id] if self.log.absorbed else []
        return Transaction([source_id, *absorbed], self._batches(None))

    def _resume_point(self) -> resume.ResumePoint | None:
        """The stored one, if all that has changed lies behind it."""
        log = self.log
        if not (log.stored and self.reader and self.keeps_points) or log.absorbed or log.is_decoded_anew:
            return None
        *finished, _ = parts_of(log.stored.source)
        if any(before.sha256 != now.sha256 for before, now in zip(finished, log.parts, strict=False)):
            return None
        query = f"SELECT point FROM {RESUME_POINTS} WHERE source_id = ? AND sha256 = ? AND code_version = ?"
        found = self.reader.tuples(query, [self.source.source_id, log.stored.source.sha256, resume.code_version()])
        point = resume.loads(found[0][0]) if found else None
        piece = log.pieces.get(len(finished))
        return None if point and piece and piece.content.encoding != point.encoding else point

    def _batches(self, point: resume.ResumePoint | None) -> Iterator[Tables]:
        carry, first = ParserState(self.source), 0
        self._encoding, self._decoder = "", Decoder("utf_8")
        if point and self.log.stored:
            before, carry, first = point.carry.source, point.carry, len(parts_of(self.log.stored.source)) - 1
            counts = {name: getattr(before, name) for name in ("line_count", "unrecognised_lines", "notice")}
            # The open runs hold this very object.
            for name in Source.__slots__:  # type: ignore[attr-defined]
                setattr(before, name, counts.get(name, getattr(self.source, name)))
            self._encoding, self._decoder = point.encoding, Decoder(point.encoding).at(point.decoder_state)
        for place in range(first, len(self.log.parts)):
            if place > first:
                carry.held += self._decoder.decode(b"", last=True)
                part = self.log.parts[place]
                part.first_line_no = carry.source.line_count + carry.held.count("\n") + 1
                part.lead = carry.held.rpartition("\n")[2]
            for text in self._texts(place, is_resumed=point is not None and place == first):
                if tables := parse([Chunk(carry, text, is_last=False)], self.options):
                    yield tables
        carry.source.parts = stored_parts(self.log)
        yield self._ending(carry)

    def _texts(self, place: int, *, is_resumed: bool) -> Iterator[str]:
        stored = parts_of(self.log.stored.source) if self.log.stored else []
        if piece := self.log.pieces.get(place):
            if not is_resumed:
                self._encoding, self._decoder = piece.content.encoding, Decoder(piece.content.encoding)
            yield from self._read(piece, stored[place].size_bytes if is_resumed else 0)
        elif self.log.stored and self.reader and not is_resumed:
            self._encoding, self._decoder = "", Decoder("utf_8")
            part, later = stored[place], stored[place + 1 : place + 2]
            end, half_line = (later[0].first_line_no, later[0].lead) if later else (None, "")
            skip = len(part.lead)
            for text in chain(stored_text(self.reader, self.log.stored.source, part.first_line_no, end), [half_line]):
                yield text[skip:]
                skip = 0

    def _read(self, piece: Piece, start: int) -> Iterator[str]:
        if start < piece.content.size:
            with piece.opened() as stream:
                for data in content.slices(stream, piece.content, start):
                    yield self._decoder.decode(data)
                    self.progress(0 if piece.in_archive else piece.file.size * len(data) // piece.content.size)

    def _ending(self, carry: ParserState) -> Tables:
        """The rows that follow if the log ends here, and the point from which to go on if it does not."""
        is_kept = self.keeps_points and self._encoding and carry.source.line_count and carry.source.file_stamp
        point = resume.ResumePoint(carry, self._encoding, self._decoder.state, {})
        ended = copy.deepcopy(carry) if is_kept else carry
        tables = parse([Chunk(ended, self._decoder.decode(b"", last=True))], self.options)
        if not is_kept:
            return tables
        provisional = {name: rows.select(_KEYS.get(name, rows.columns)) for name, rows in tables.items()}
        try:
            text = resume.dumps(replace(point, provisional=provisional))
        except (TypeError, RecursionError) as error:
            logging.getLogger("logscope").debug("%s will be parsed from its start: %s", self.source.path, error)
            return tables
        row = {"source_id": self.source.source_id, "sha256": self.source.sha256, "code_version": resume.code_version()}
        return tables | {RESUME_POINTS: pl.DataFrame([row | {"point": text}])}

"""Read a log's text slice by slice, through all its files, from its start or from where the last ingest stopped."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from logscope.sources import content
from logscope.sources.decode import Decoder
from logscope.sources.identity import Log, Piece, parts_of
from logscope.tables.core import Source

# Gives a stored source's text in slices, from one line up to another or to its end.
StoredText = Callable[[Source, int, int | None], Iterator[str]]


@dataclass
class Position:
    """How far a log has been read."""

    part: int = 0
    offset: int = 0  # in that part's bytes
    encoding: str = ""  # of that part; empty until its file is opened
    decoder_state: tuple[bytes, int] | None = None
    lines: int = 0  # whole ones, in all parts
    half_line: str = ""

    def decoded(self, data: bytes, *, last: bool = False) -> str:
        decoder = Decoder(self.encoding or "utf_8", self.decoder_state)
        text = decoder.decode(data, last=last)
        self.offset, self.decoder_state = self.offset + len(data), decoder.state
        return self.counted(text)

    def counted(self, text: str) -> str:
        _, newline, rest = text.rpartition("\n")
        self.lines += text.count("\n")
        self.half_line = rest if newline else self.half_line + rest
        return text


def can_resume(log: Log, position: Position) -> bool:
    """Whether all that has changed in a stored log lies behind the position."""
    if not log.stored or log.absorbed or log.is_decoded_anew or log.stored.guessed_end:
        return False
    finished = parts_of(log.stored)[: position.part]
    if any(before.sha256 != now.sha256 for before, now in zip(finished, log.parts, strict=False)):
        return False
    piece = log.pieces.get(position.part)
    return not piece or piece.content.encoding == position.encoding


def read_on(log: Log, position: Position, stored_text: StoredText, progress: Callable[[int], None]) -> Iterator[str]:
    """The text from the position on, which moves with it. `progress` gets the bytes just read.

    It notes in each part where that begins. A part whose file is gone is read from the stored text.
    """
    for place in range(position.part, len(log.parts)):
        if place > position.part:
            if rest := position.decoded(b"", last=True):
                yield rest
            log.parts[place].first_line_no, log.parts[place].lead = position.lines + 1, position.half_line
            position.part, position.offset, position.encoding, position.decoder_state = place, 0, "", None
        if piece := log.pieces.get(place):
            yield from _from_file(piece, position, progress)
        elif log.stored and not position.encoding:
            yield from map(position.counted, _from_store(log.stored, place, stored_text))


def _from_file(piece: Piece, position: Position, progress: Callable[[int], None]) -> Iterator[str]:
    position.encoding = piece.content.encoding
    if position.offset < piece.content.size:
        with piece.opened() as stream:
            for data in content.slices(stream, piece.content, position.offset):
                yield position.decoded(data)
                progress(0 if piece.member.in_archive else piece.file.size * len(data) // piece.content.size)


def _from_store(source: Source, place: int, stored_text: StoredText) -> Iterator[str]:
    """A line that two files share is stored once, so each takes its own half."""
    part, *later = parts_of(source)[place:]
    end, half_line = (later[0].first_line_no, later[0].lead) if later else (None, "")
    texts = chain(stored_text(source, part.first_line_no, end), [half_line])
    yield next(texts)[len(part.lead) :]
    yield from texts

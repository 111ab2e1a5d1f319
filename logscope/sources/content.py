"""Measure a log's bytes, and hand them out in slices of bounded size."""

import hashlib
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any

from logscope.errors import LogscopeError
from logscope.sources.archives import Member
from logscope.sources.decode import encoding_of

MAX_LINE_BYTES = 16 << 20
BATCH_BYTES = 24 << 20
BATCH_LINES = 400_000
# A batch that small files share is smaller than a slice of a large one, since every job holds one.
SHARED_BYTES = 12 << 20
SHARED_LINES = 200_000
_BLOCK_BYTES = 1 << 20
_SAMPLE_BYTES = 4096
# A log's first n bytes are hashed for each of these, so one hash covers at least half of any shorter version of it.
_PREFIX_SIZES = tuple(1 << power for power in range(8, 48))


@dataclass(slots=True)
class Content:
    encoding: str = ""
    size: int = 0
    digests: dict[int, Any] = field(default_factory=dict)  # by n, the unfinished SHA-256 of its first n bytes
    whole: bytes | None = None  # kept where the log is small
    head: bytes = b""
    tail: bytes = b""
    line_bytes: int = 0  # of its last line

    @property
    def sha256(self) -> str:
        return str(self.digests[self.size].hexdigest())

    @property
    def prefix_hashes(self) -> list[int]:
        sizes = _PREFIX_SIZES[: bisect(_PREFIX_SIZES, self.size)]
        return [int(self.digests[size].hexdigest()[:15], 16) for size in sizes]

    def starts_with(self, size: int, sha256: str) -> bool:
        return size in self.digests and self.digests[size].hexdigest() == sha256


def measure(
    member: Member,
    sizes: Collection[int],
    encoding: str | None = None,
    earlier: Content | None = None,
    *,
    keeps_bytes: bool = False,
) -> Content | None:
    """Read a log through once, within the limits, before any of it is parsed. None if it is binary.

    It can then say whether it starts with content of one of the `sizes`. What `earlier` covers is not read again.
    The bytes are kept if they are one block, or with `keeps_bytes` if they can share a batch.
    """
    cuts = sorted({*sizes, *_PREFIX_SIZES}) if sizes else _PREFIX_SIZES
    content = Content(digests={0: hashlib.sha256()})
    if earlier and _has_grown(member, earlier) and all(n in earlier.digests for n in sizes if n < earlier.size):
        content = replace(earlier, digests={n: d for n, d in earlier.digests.items() if n in (0, earlier.size, *cuts)})
    member.stream.seek(content.size)
    digest, blocks = content.digests[content.size].copy(), []
    most_kept = max(_BLOCK_BYTES, SHARED_BYTES if keeps_bytes else 0)
    while block := member.stream.read(_BLOCK_BYTES):
        if member.allowance:
            member.allowance.spend(block)
        # A file that was truncated under its writer begins with a hole.
        if not content.encoding and (text := block.lstrip(b"\0")):
            if not (found := encoding_of(block[(len(block) - len(text)) // 4 * 4 :], encoding)):
                return None
            content.encoding = found
        _take(content, block, digest, cuts)
        if content.size <= most_kept:
            blocks.append(block)
    content.digests[content.size] = digest
    if sum(map(len, blocks)) == content.size:
        content.whole = b"".join(blocks)
    if not content.size:
        content.encoding = encoding or "utf_8"
    return content if content.encoding else None


def prefix_hashes(texts: Iterable[str]) -> list[int]:
    """For a log of which only the text is left."""
    content, digest = Content(), hashlib.sha256()
    for text in texts:
        _take(content, text.encode(), digest, _PREFIX_SIZES)
    return content.prefix_hashes


def _take(content: Content, block: bytes, digest: Any, cuts: Sequence[int]) -> None:
    """Add a block, and keep a copy of the hash at each of the sorted `cuts` that falls in it."""
    start, end, view = content.size, content.size + len(block), memoryview(block)
    hashed = 0
    for size in cuts[bisect(cuts, start) : bisect(cuts, end)]:
        digest.update(view[hashed : size - start])
        content.digests[size], hashed = digest.copy(), size - start
    digest.update(view[hashed:])
    content.size = end
    content.head = content.head or block[:_SAMPLE_BYTES]
    content.tail = (content.tail + block[-_SAMPLE_BYTES:])[-_SAMPLE_BYTES:]
    last_end = block.rfind(b"\n")
    content.line_bytes = 0 if last_end >= 0 else content.line_bytes
    content.line_bytes += len(block) - last_end - 1 - block.count(0, last_end + 1)
    if content.line_bytes > MAX_LINE_BYTES:
        raise LogscopeError(f"a line is longer than {MAX_LINE_BYTES >> 20} MiB")


def _has_grown(member: Member, earlier: Content) -> bool:
    """Whether the file is longer, and both ends of what was read are still there."""
    if member.allowance or earlier.size <= _BLOCK_BYTES:
        return False
    head = member.stream.read(len(earlier.head))
    member.stream.seek(earlier.size - len(earlier.tail))
    tail = member.stream.read(len(earlier.tail) + 1)
    return head == earlier.head and tail[:-1] == earlier.tail


def slices(stream: IO[bytes], content: Content, start: int = 0) -> Iterator[bytes]:
    """The measured bytes from `start` on, in pieces that hold about a batch's bytes or lines."""
    stream.seek(start)
    digest, left = content.digests[start].copy(), content.size - start
    while left > 0:
        blocks, size, lines = [], 0, 0
        while size < min(left, BATCH_BYTES) and lines < BATCH_LINES:
            block = stream.read(min(_BLOCK_BYTES, BATCH_BYTES, left - size))
            if not block:
                break
            blocks.append(block)
            digest.update(block)
            size += len(block)
            lines += block.count(b"\n")
        if not size:
            break
        left -= size
        yield b"".join(blocks)
    if digest.hexdigest() != content.sha256:
        raise LogscopeError("it was overwritten while it was read; ingest it again")

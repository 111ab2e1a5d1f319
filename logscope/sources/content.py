"""Measure a log's bytes, and hand them out in slices of bounded size."""

import hashlib
from collections.abc import Collection, Iterator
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
# A log is known by the hashes of its starts of these sizes. One of them covers half of any shorter version of it.
_RUNGS = tuple(1 << power for power in range(8, 48))


@dataclass(slots=True)
class Content:
    encoding: str = ""
    size: int = 0
    digests: dict[int, Any] = field(default_factory=dict)  # SHA-256 in the making, of its starts of some sizes
    whole: bytes | None = None  # kept where the log is small
    head: bytes = b""
    tail: bytes = b""
    line_bytes: int = 0  # of its last line

    @property
    def sha256(self) -> str:
        return str(self.digests[self.size].hexdigest())

    @property
    def prefix_hashes(self) -> list[int]:
        return [int(self.digests[size].hexdigest()[:15], 16) for size in _RUNGS if size <= self.size]

    def starts_with(self, size: int, sha256: str) -> bool:
        return size in self.digests and self.digests[size].hexdigest() == sha256


def measure(
    member: Member, sizes: Collection[int], encoding: str | None = None, earlier: Content | None = None
) -> Content | None:
    """Read a log through once, within the limits, before any of it is parsed. None if it is binary.

    It can then say whether it starts with content of one of the `sizes`. What `earlier` covers is not read again.
    """
    content = Content(digests={0: hashlib.sha256()})
    if earlier and _has_grown(member, earlier) and all(n in earlier.digests for n in sizes if n < earlier.size):
        kept = {n: digest for n, digest in earlier.digests.items() if n in sizes or n in (0, earlier.size, *_RUNGS)}
        content = replace(earlier, digests=kept)
    member.stream.seek(content.size)
    digest = content.digests[content.size].copy()
    while block := member.stream.read(_BLOCK_BYTES):
        if member.allowance:
            member.allowance.spend(block)
        # A file that was truncated under its writer begins with a hole.
        if not content.encoding and (text := block.lstrip(b"\0")):
            if not (found := encoding_of(block[(len(block) - len(text)) // 4 * 4 :], encoding)):
                return None
            content.encoding = found
        _take(content, block, digest, sizes)
    content.digests[content.size] = digest
    if not content.size:
        content.encoding, content.whole = encoding or "utf_8", b""
    return content if content.encoding else None


def _take(content: Content, block: bytes, digest: Any, sizes: Collection[int]) -> None:
    start, end, view = content.size, content.size + len(block), memoryview(block)
    hashed = 0
    for size in sorted({size for size in (*sizes, *_RUNGS) if start < size <= end}):
        digest.update(view[hashed : size - start])
        content.digests[size], hashed = digest.copy(), size - start
    digest.update(view[hashed:])
    content.size, content.whole = end, None if start else block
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

"""Open a file as the logs in it: itself, or what it holds compressed or archived. Nothing is unpacked to disk."""

import bz2
import gzip
import io
import lzma
import os
import select
import sys
import tarfile
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, cast

from logscope.errors import LogscopeError
from logscope.sources.files import STDIN, File, printable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_NESTING = 4  # a .tar.gz is two levels
# A crash loop or a day of health checks packs as tightly as a bomb, so only the size can tell them apart.
ALWAYS_UNPACKED_BYTES = 1 << 30
MAX_UNPACK_RATIO = 500
LEAST_BYTES_A_LINE = 64  # parsing costs by the line
MAX_MEMBERS = 1_000_000
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError)

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_TAR_HEAD_BYTES = 262
_SIGNAL_CHECK_S = 0.2  # a read would sleep through a signal that came just before it, or to another thread
_LAST_LINES_S = 2
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\xfd7zXZ\0": lzma.open,
} | {b"BZh%d1AY" % level: bz2.open for level in range(1, 10)}


class TooLarge(LogscopeError):
    """Stops the whole file, where other errors stop one member."""


@dataclass
class Allowance:
    """What one file may unpack to, over all its members. It grows as the file is read, so a bomb is stopped early."""

    packed: IO[bytes]
    packed_read: int = 0
    spent: int = 0

    def spend(self, block: bytes) -> None:
        self.packed_read = max(self.packed_read, self.packed.tell())
        self.spent += max(len(block), LEAST_BYTES_A_LINE * block.count(b"\n"))
        self.check(0)

    def check(self, declared: int) -> None:
        if self.spent + declared > ALWAYS_UNPACKED_BYTES + MAX_UNPACK_RATIO * self.packed_read:
            raise TooLarge(
                f"unpacks to over {MAX_UNPACK_RATIO} times its size, and to over {ALWAYS_UNPACKED_BYTES >> 30} GiB or "
                f"{ALWAYS_UNPACKED_BYTES // LEAST_BYTES_A_LINE:,} lines; unpack it yourself if it is a log"
            )


@dataclass(frozen=True, slots=True)
class Member:
    label: str
    stream: IO[bytes]  # seekable, and open until the next member is asked for
    allowance: Allowance | None  # None for a plain file
    in_archive: bool


def is_packed(head: bytes) -> bool:
    return head.startswith((*_ZIP_MAGIC, *_DECOMPRESSORS)) or head[257:262] == b"ustar"


def cause(error: BaseException) -> str:
    if isinstance(error, LogscopeError):
        return str(error)
    return getattr(error, "strerror", None) or f"damaged or cut short ({error})"


def members(file: File, refuse: Callable[[str], None]) -> Generator[Member, None, None]:
    """A damaged archive inside an archive goes to `refuse`, and the members after it still come."""
    with _seekable(file) as stream:
        stream.seek(0)
        allowance = Allowance(stream)
        for count, member in enumerate(_unpacked(Member(file.label, stream, None, False), allowance, 0, refuse)):
            if count >= MAX_MEMBERS:
                raise TooLarge(f"holds more than {MAX_MEMBERS:,} files")
            yield member


@contextmanager
def reopened(file: File) -> Iterator[IO[bytes]]:
    """The one log in a file that is no archive."""
    with closing(members(file, lambda _: None)) as found:
        if (member := next(found, None)) is None:
            raise LogscopeError("it was overwritten while it was read; ingest it again")
        yield member.stream


def _seekable(file: File) -> IO[bytes]:
    if file.handle is not None:
        return open(os.dup(file.handle.fileno()), "rb")
    if file.data is not None:
        return io.BytesIO(file.data)
    return open(file.path, "rb")


def _has_news(pipe: IO[bytes], within_s: float) -> bool:
    """Data, or its end. Windows cannot ask that of a pipe."""
    return os.name != "posix" or pipe.seekable() or bool(select.select([pipe], [], [], within_s)[0])


def spooled(file: File) -> File:
    """A pipe is read to its end, or until Ctrl-C. That also stops its writer, whose last lines are waited for."""
    if file.stamp is not None or file.data is not None:
        return file
    spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it is closed when the file is dropped
    with nullcontext(sys.stdin.buffer) if file.path == STDIN else open(file.path, "rb") as pipe:
        read = cast(io.BufferedReader, pipe).read1
        try:
            while not _has_news(pipe, _SIGNAL_CHECK_S) or spool.write(read(1 << 20)):
                pass
        except KeyboardInterrupt:
            deadline = time.monotonic() + _LAST_LINES_S
            while (left := deadline - time.monotonic()) > 0 and _has_news(pipe, left):
                if not spool.write(read(1 << 20)):
                    break
            if not spool.tell():
                raise
    return replace(file, handle=spool)


def _unpacked(outer: Member, allowance: Allowance, depth: int, refuse: Callable[[str], None]) -> Iterator[Member]:
    head = outer.stream.read(_TAR_HEAD_BYTES)
    outer.stream.seek(0)
    if not is_packed(head):
        yield outer
    elif depth >= MAX_NESTING:
        raise TooLarge(f"archives are nested more than {MAX_NESTING} deep")
    elif opener := next((o for magic, o in _DECOMPRESSORS.items() if head.startswith(magic)), None):
        with opener(outer.stream) as inner:
            yield from _unpacked(Member(outer.label, inner, allowance, outer.in_archive), allowance, depth + 1, refuse)
    else:
        if depth:
            _read_through(outer.stream, replace(allowance))
        inside = _zip_files(outer.stream, allowance) if head.startswith(_ZIP_MAGIC) else _tar_files(outer.stream)
        for name, opened in inside:
            label = f"{outer.label}!/{printable(name)}"
            try:
                with opened() as inner:
                    yield from _unpacked(Member(label, inner, allowance, True), allowance, depth + 1, refuse)
            except (*READ_ERRORS, RuntimeError, ValueError) as error:  # the last two: encrypted, or an unknown method
                refuse(f"{label}: {cause(error)}")


def _read_through(stream: IO[bytes], allowance: Allowance) -> None:
    """A compressed archive's checksum is at its end, so get there before trusting any member."""
    while block := stream.read(1 << 20):
        allowance.spend(block)
    stream.seek(0)


def _zip_files(stream: IO[bytes], allowance: Allowance) -> Iterator[tuple[str, Callable[[], Any]]]:
    try:
        archive = zipfile.ZipFile(stream)
    except (RuntimeError, ValueError) as error:
        raise zipfile.BadZipFile(error) from error
    with archive:
        allowance.spend(b"")  # its list of members is at its end, so the whole of it counts as read
        allowance.check(sum(info.file_size for info in archive.infolist()))
        yield from (
            (info.filename, partial(archive.open, info))
            for info in archive.infolist()
            if not info.filename.endswith("/")
        )


def _tar_files(stream: IO[bytes]) -> Iterator[tuple[str, Callable[[], Any]]]:
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        yield from ((i.name.removeprefix("./"), partial(archive.extractfile, i)) for i in archive if i.isfile())
        # tarfile takes a broken header for the end of the archive.
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("a member's header is broken")

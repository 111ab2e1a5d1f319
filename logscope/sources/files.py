"""Find the files under the given paths."""

import glob
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO

STDIN = "-"


@dataclass(frozen=True, slots=True)
class File:
    path: str
    named: bool  # given by the user, not met inside a folder
    size: int = 0
    modified_ns: int | None = None
    stamp: str | None = None  # None for a pipe, which can be read only once
    data: bytes | None = None  # an upload, which has no path on this machine
    inode: int | None = None
    handle: IO[bytes] | None = None  # a file that is held open, and has been moved away from its path

    @property
    def label(self) -> str:
        """The path as it is stored and shown."""
        return "<stdin>" if self.path == STDIN else printable(self.path)

    @property
    def modified_at(self) -> datetime | None:
        if self.modified_ns is None:
            return None
        return datetime.fromtimestamp(self.modified_ns // 10**9, UTC).replace(tzinfo=None)


def printable(path: str) -> str:
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "backslashreplace")


def describe(path: str, status: os.stat_result, *, named: bool) -> File:
    if not stat.S_ISREG(status.st_mode):
        return File(path, named)
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    return File(path, named, status.st_size, status.st_mtime_ns, stamp, inode=status.st_ino)


def expanded(given: str) -> list[str]:
    """As a shell would: `~`, and a pattern's matches. A path that exists, or matches nothing, stays as it is."""
    if given == STDIN or os.path.lexists(given):
        return [given]
    path = os.path.expanduser(given)
    return [path] if os.path.lexists(path) else sorted(glob.glob(path, recursive=True)) or [path]


def find_logs(database: str, paths: Iterable[str], errors: list[str]) -> list[File]:
    """Every file under the paths, once. Hidden folders and links to folders are not entered."""
    # Closing a second handle on the database would also drop this process's lock on it.
    ignore, refuse = {database, f"{database}.wal", f"{database}.tmp", f"{database}.compact"}, errors.append
    found: dict[str, File] = {}
    for given, is_named in ((match, len(matches) == 1) for matches in map(expanded, paths) for match in matches):
        path = given if given == STDIN else os.path.abspath(given)
        try:
            if given == STDIN:
                found[path] = File(path, named=True)
            elif os.path.isdir(path):
                for file in _walk(path, ignore, refuse):
                    found.setdefault(file.path, file)
            elif path in ignore:
                if is_named:
                    refuse(f"{printable(given)}: this is the database, not a log")
            else:
                found[path] = describe(path, os.stat(path), named=is_named)
        except OSError as error:
            refuse(f"{printable(given)}: {error.strerror}")
    return list(found.values())


def _walk(folder: str, ignore: Collection[str], refuse: Callable[[str], None]) -> Iterator[File]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        try:
            if entry.path in ignore:
                continue
            if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                yield from _walk(entry.path, ignore, refuse)
            elif entry.is_file():
                yield describe(entry.path, entry.stat(), named=False)
        except OSError as error:
            refuse(f"{printable(entry.path)}: {error.strerror}")

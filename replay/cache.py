"""Where twins are kept, within a size cap, and where workers have their scratch space."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from logscope.cache import folder as folder
from logscope.errors import LogscopeError
from logscope.replay.request import NotReplayable
from logscope.tables.define import convert

DEFAULT_CAP_GB = 20
_SPARE_BYTES = 256 << 20


def twin_path(key: str) -> Path:
    return folder() / f"twin-{key}.gguf"


def _twins() -> list[Path]:
    """The least recently used first."""
    return sorted(folder().glob("twin-*.gguf"), key=lambda path: path.stat().st_mtime)


def clear() -> int:
    """Returns the bytes freed."""
    freed = sum(path.stat().st_size for path in _twins())
    for path in _twins():
        path.unlink()
    return freed


@contextmanager
def scratch() -> Iterator[Path]:
    try:
        folder().mkdir(parents=True, exist_ok=True)
        for old in folder().glob("scratch-*-*"):  # left by a process that was killed outright
            owner = old.name.split("-")[1]
            if owner.isdigit() and not psutil.pid_exists(int(owner)):
                shutil.rmtree(old, ignore_errors=True)
        made = tempfile.TemporaryDirectory(prefix=f"scratch-{os.getpid()}-", dir=folder())
    except OSError as error:
        raise LogscopeError(f"{folder()}: {error.strerror}; set $LOGSCOPE_CACHE to a writable folder") from error
    with made as path:
        yield Path(path)


def ensure(key: str, size: int, write: Callable[[Path], None]) -> Path:
    """The cached twin, written first if need be. It appears whole or not at all."""
    path = twin_path(key)
    if path.exists():
        path.touch()
        return path
    cap = 1e9 * (convert(os.environ.get("LOGSCOPE_CACHE_GB"), float) or DEFAULT_CAP_GB)
    if size > cap:
        raise NotReplayable(
            f"The twin takes {size / 1e9:.2f} GB, over the cache's cap of {cap / 1e9:g} GB; raise $LOGSCOPE_CACHE_GB."
        )
    with scratch() as drafts:
        while (twins := _twins()) and size + sum(twin.stat().st_size for twin in twins) > cap:
            twins[0].unlink()
        if (free := shutil.disk_usage(drafts).free) < size + _SPARE_BYTES:
            raise NotReplayable(
                f"The twin takes {size / 1e9:.1f} GB and {folder()} has {free / 1e9:.1f} GB free; set $LOGSCOPE_CACHE."
            )
        try:
            write(drafts / "twin.part")
        except OSError as error:
            raise NotReplayable(f"The twin could not be written to {folder()}: {error.strerror}.") from error
        (drafts / "twin.part").replace(path)
    return path

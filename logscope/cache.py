"""The user's cache folder. Whatever is kept there can be made again, so nothing depends on its being there."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_CHECKSUM_BYTES = 32


def folder() -> Path:
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "logscope")
    return Path(os.environ.get("LOGSCOPE_CACHE") or usual).absolute()


def kept(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this key before, or gives now. The key must hold all that the result depends on."""
    path = folder() / kind / hashlib.sha256(key.encode()).hexdigest()[:32]
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(data := stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            return data
    data = make()
    with suppress(OSError):  # a half-written file fails its checksum
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(data).digest() + data)
    return data

"""Tell text from binary, and decode it."""

import codecs
import re

from logscope.errors import LogscopeError

_HEAD_CHARS = 4096
_BINARY_MAGIC = (b"GGUF", b"tjgg", b"\x7fELF", b"\x89PNG", b"\xff\xd8\xff", b"%PDF", b"PAR1", b"SQLite format")
_CONTROL_BYTES = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_MOST_CONTROL_SHARE = 0.04  # random bytes have 0.09
_SURROGATE = re.compile("[\ud800-\udfff]")
# With more to choose from, a log that is nearly all ASCII is guessed wrongly.
_CANDIDATES = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def checked_encoding(name: str) -> str:
    """Its usual name."""
    try:
        b"text".decode(name, "replace")
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise LogscopeError(f"{name}: no such encoding; some are gbk, shift_jis and windows-1251") from None


def encoding_of(head: bytes, given: str | None = None) -> str | None:
    """The encoding of a file that starts with `head`, or None if it is binary."""
    if head.startswith(_BINARY_MAGIC) or head[8:12] == b"DUCK":
        return None
    encoding = given or _guessed(head)
    text = head[:_HEAD_CHARS].decode(encoding, "replace").encode("latin-1", "replace").replace(b"\0", b"")
    controls = len(text) - len(text.translate(None, _CONTROL_BYTES))
    return None if controls > max(1, _MOST_CONTROL_SHARE * len(text)) else encoding


def _guessed(head: bytes) -> str:
    # Nearly every log is UTF-8, often with a character that llama.cpp has cut in half, and needs no guess.
    if b"\0" not in head and (head.isascii() or not head.decode("utf-8", "ignore").isascii()):
        return "utf_8"
    from charset_normalizer import from_bytes

    best = from_bytes(head[: len(head) // 2 * 2], cp_isolation=_CANDIDATES, preemptive_behaviour=False).best()
    return best.encoding if best else "utf_8"


class Decoder:
    """Decodes a file piece by piece; the text is the same wherever the pieces are cut."""

    def __init__(self, encoding: str, state: tuple[bytes, int] | None = None) -> None:
        self._is_utf_8 = codecs.lookup(encoding).name == "utf-8"
        self._decoder = codecs.getincrementaldecoder("utf-8-sig" if self._is_utf_8 else encoding)("replace")
        if state:
            self._decoder.setstate(state)

    @property
    def state(self) -> tuple[bytes, int]:
        return self._decoder.getstate()

    def decode(self, data: bytes, *, last: bool = False) -> str:
        try:
            text = self._decoder.decode(data, last)
        except UnicodeError as error:
            raise LogscopeError(f"cannot be decoded: {error}") from error
        if not self._is_utf_8:
            text = _SURROGATE.sub("\ufffd", text)
        return text.replace("\0", "") if "\0" in text else text

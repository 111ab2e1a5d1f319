"""Find the JSON values among a stream's messages, on one line or many."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from logscope.parse.records.values import too_deep

OPENS_DOCUMENT = r'^(?:\[ ?){0,2}\{ ?(?:"|$)'
MAX_DOCUMENT_CHARS = 32 << 20
_MAX_FALSE_STARTS = 100
_OPENS = re.compile(OPENS_DOCUMENT)
_CONTINUES = re.compile(r'$|[\[\]{}",]|-?[0-9][-+0-9.eE, \]]*$|true|false|null|NaN|-?Infinity')
_LONE_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True, slots=True)
class Document:
    first: int  # places among the messages
    last: int
    value: Any  # None where the messages end before the value does


def find(messages: Sequence[str]) -> Iterator[Document]:
    """Where a value is broken, the whole objects inside it are still found."""
    place = 0
    while place < len(messages):
        if not _OPENS.match(messages[place]):
            place += 1
            continue
        try:
            yield Document(place, place, _decode(messages[place], 0)[0])
            place += 1
        except ValueError:
            end = place + 1
            while end < len(messages) and _CONTINUES.match(messages[end]):
                end += 1
            yield from _in_block(messages, place, end)
            place = end


def _in_block(messages: Sequence[str], start: int, end: int) -> Iterator[Document]:
    text = "\n".join(messages[start:end])
    offsets = [0, *accumulate(len(message) + 1 for message in messages[start:end])]
    place, false_starts = start, 0
    while place < end:
        if _OPENS.match(messages[place]):
            offset = offsets[place - start]
            try:
                # Each failure costs a pass over the block, so after many only single lines are tried.
                patient = false_starts < _MAX_FALSE_STARTS
                value, length = _decode(text, offset) if patient else _decode(messages[place], 0)
                last = start + bisect_right(offsets, offset + length - 1) - 1
                yield Document(place, last, value)
                place = last
            except ValueError as error:
                false_starts += 1
                if end == len(messages) and getattr(error, "pos", 0) >= len(text):
                    yield Document(place, end - 1, None)
        place += 1


def _decode(text: str, offset: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, offset)
    except RecursionError as error:
        raise ValueError("nested too deep") from error
    source = text[offset:end]
    if len(source) > MAX_DOCUMENT_CHARS or too_deep(source):
        raise ValueError("too large or too deep")
    if _LONE_SURROGATE.search(source):
        value = json.loads(json.dumps(value, ensure_ascii=False).encode("utf-8", "replace"))
    return value, end - offset

"""The digest as a hand-over note. Whatever came from a log stays inside a fence."""

from collections.abc import Callable

from logscope.answers.digest import words
from logscope.answers.digest.items import Digest
from logscope.answers.report import masker
from logscope.safe_text import fenced
from logscope.store.reader import Reader


def hand_over(reader: Reader, digest: Digest, *, mask: bool) -> str:
    texts = [text for item in digest.items for text in (item.message, item.error, item.note) if text]
    hide: Callable[[str], str] = masker(reader, [item.example_run_id for item in digest.items], texts) if mask else str
    blocks = ["# Digest", " ".join([words.headline(digest), *words.remarks(digest)])]
    for item in digest.items:
        lines = [item.message]
        if item.error:
            lines.append(f"For example: {item.error}")
        if item.note:
            lines.append(f"Note: {item.note}")
        blocks += [f"## {words.TITLES[item.change]}", fenced("\n".join(map(hide, lines))), f"{words.example(item)}."]
    return "\n\n".join(blocks) + "\n"

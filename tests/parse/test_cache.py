"""Compiled grammars are kept between commands, and nothing depends on that."""

import pytest

from logscope import cache
from logscope.parse import grammar

NAME = "shared/http"


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """Loads a grammar as a new process would, and lists the times that it had to be compiled."""
    monkeypatch.setenv("LOGSCOPE_CACHE", str(tmp_path / "cache"))
    load, times = grammar.load, []
    monkeypatch.setattr(grammar, "load", lambda *given: times.append(given) or load(*given))

    def again():
        assert grammar.builtin.__wrapped__(NAME) == load(NAME, grammar.builtin_text(NAME))
        return len(times)

    return again


def test_a_grammar_is_compiled_again_only_when_its_text_changes(compiled, monkeypatch):
    assert (compiled(), compiled()) == (1, 1)
    text = grammar.builtin_text
    monkeypatch.setattr(grammar, "builtin_text", lambda name: text(name).replace("GET|", "FETCH|"))
    assert compiled() == 2


def test_a_damaged_entry_is_made_again(compiled):
    compiled()
    (entry,) = (cache.folder() / "grammars").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"GET", b"GOT"))
    assert (compiled(), compiled()) == (2, 2)


def test_a_cache_that_cannot_be_written_only_costs_time(compiled):
    cache.folder().write_text("a file is in the way")
    assert (compiled(), compiled()) == (1, 2)

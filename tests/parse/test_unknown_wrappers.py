"""A wrapper that no grammar knows is shown, and cut off where the rules prove it to be one."""

from collections import Counter

import pytest

from logscope import batch
from logscope.batch import Chunk, Options, ParserState, parse
from logscope.parse.matching import Matcher
from logscope.tables.core import Source
from tests.helpers import LOGS, parsed, rows, run, sample
from tests.parse.test_as_saved import figures
from tests.parse.test_exports import ENTRIES, START, TEXT

WRAPPERS = {
    "docker desktop": "{at:%F %T.%f} | {text}",
    "aws logs tail": "{at:%FT%T.%f}+00:00 llama-server {text}",
    "a level that changes": "{at:%F %T.%f} | {level} | w1abc | {text}",
    "stern": "llama-7d9f8b-x2x4z server {text}",
    "srun": " 0: {text}",
    "cat -n": "{number:6}\t{text}",
}


def wrapped(form, entries):
    return "".join(
        WRAPPERS[form].format(at=at, text=text, number=number, level=("info", "error")[number % 2]) + "\n"
        for number, (at, text) in enumerate(entries)
    )


@pytest.mark.parametrize("form", WRAPPERS)
def test_the_rows_are_the_clean_files(form):
    tables = parsed(wrapped(form, ENTRIES))
    assert figures(tables) == figures(parsed(TEXT))
    assert "no known wrapper" in tables["sources"]["notice"].item()


def test_a_time_in_it_is_kept_and_shows_the_order():
    tables = parsed(wrapped("docker desktop", ENTRIES[::-1]))
    assert figures(tables) == figures(parsed(TEXT))
    assert tables["runs"]["started_at"].min() == START


def test_it_is_found_where_lenient_rules_know_most_lines_anyway():
    text = sample("vllm-server-traffic.log")
    assert figures(parsed(wrapped("stern", [(START, line) for line in text.splitlines()]))) == figures(parsed(text))


def test_later_slices_are_read_as_the_first(monkeypatch):
    monkeypatch.setattr(batch, "LEAST_FIRST_SLICE", 2000)
    text, carry = wrapped("stern", ENTRIES), ParserState(Source("test.log", "test.log", 0))
    pieces = (text[:1000], text[1000:9000], text[9000:])
    slices = [parse([Chunk(carry, piece, piece is pieces[-1])], Options()) for piece in pieces]
    assert [row for tables in slices if tables for row in tables["lines"].rows()] == parsed(text)["lines"].rows()


def test_only_the_wrapped_file_of_a_batch_gets_the_notice(db, write):
    path = write(wrapped("stern", ENTRIES))
    assert "begin like 'llama-7d9f8b-x2x4z server '" in run("ingest", path, *LOGS, "--db", db.path).stderr
    assert rows(db, "SELECT path FROM sources WHERE notice IS NOT NULL") == [(str(path),)]


def test_the_other_files_of_its_batch_are_matched_once(monkeypatch):
    texts, counts, match = (
        [TEXT, wrapped("stern", ENTRIES), sample("vllm-server-traffic.log")],
        Counter(),
        Matcher.match,
    )

    def counted(matcher, frame, record_rules):
        counts.update(frame["chunk"].unique())
        return match(matcher, frame, record_rules)

    alone = [parsed(text)["lines"]["rule"].to_list() for text in texts]
    monkeypatch.setattr(Matcher, "match", counted)
    tables = parse([Chunk(ParserState(Source(str(n), "log", 0)), text) for n, text in enumerate(texts)], Options())
    assert counts == {0: 1, 1: 2, 2: 1}
    assert [lines["rule"].to_list() for lines in tables["lines"].partition_by("source_id")] == alone


def test_one_that_cannot_be_cut_off_is_still_shown(write, db):
    path = write("".join(f'<<node "7" #{n}>> {text}\n' for n, (_, text) in enumerate(ENTRIES)))
    assert """begin like '<<node "7" #""" in run("ingest", path, "--db", db.path).stderr


def test_explain_shows_it_too(write, db, caplog):
    db.explain(write(wrapped("srun", ENTRIES)))
    assert "begin like '0: '" in caplog.text

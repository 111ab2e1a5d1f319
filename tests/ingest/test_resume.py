"""A file that has grown is read on from where the last ingest stopped, with the rows of one ingest of the whole."""

import json

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import logscope
from logscope import batch
from logscope.batch import Chunk, Options, ParserState, parse
from logscope.ingest import resume, slicing
from logscope.tables.core import Source
from tests.helpers import LOGS, contents, rows, sample
from tests.ingest.test_sources import MIXED


@pytest.fixture(autouse=True)
def small_files_get_resume_points(monkeypatch):
    monkeypatch.setattr(batch, "LEAST_FIRST_SLICE", 500)


@pytest.fixture
def parsed_chars(monkeypatch):
    counts = []

    def counting(chunks, options):
        counts.append(sum(len(chunk.text) for chunk in chunks))
        return parse(chunks, options)

    monkeypatch.setattr(slicing, "parse", counting)
    return counts


@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.floats(0, 1), min_size=2, max_size=4), st.sampled_from(["utf-8", "utf-16"]))
def test_any_sequence_of_appends_equals_one_ingest(tmp_path_factory, shares, encoding):
    path, data = tmp_path_factory.mktemp("grown") / "a.log", MIXED.encode(encoding)
    with logscope.open(":memory:") as grown, logscope.open(":memory:") as whole:
        for share in (*sorted(shares), 1):
            path.write_bytes(data[: 1000 + int(share * len(data))])
            summary = grown.ingest(path)
        once = whole.ingest(path)
        assert contents(grown) == contents(whole)
        assert summary.unchanged or summary == once


@pytest.mark.parametrize("log", LOGS, ids=lambda path: path.name)
def test_every_kind_of_open_run_is_plain_data(log):
    text, carry = log.read_text(), ParserState(Source("s", "test.log", 0))
    cut = len(text) * 9 // 10
    parse([Chunk(carry, text[:cut], is_last=False)], Options())
    restored = resume.loads(resume.dumps(resume.ResumePoint(carry, "utf_8", (b"", 0), {}))).carry
    ends = [parse([Chunk(each, text[cut:])], Options()) for each in (carry, restored)]
    assert {name: rows.rows() for name, rows in ends[0].items()} == {
        name: rows.rows() for name, rows in ends[1].items()
    }


@pytest.fixture
def grown(db, write):
    """A stored log that has a resume point, and the text to add."""
    text = sample("b9222-server-parallel.log")
    db.ingest(write(text[:7000]))
    db.ingest(write(text[:8000]))
    return text


def test_only_what_was_added_is_parsed(db, write, grown, parsed_chars):
    db.ingest(write(grown))
    assert (sum(parsed_chars), rows(db, "SELECT count(*) FROM timings")) == (len(grown) - 8000, [(6,)])


def test_a_change_in_the_old_part_is_a_new_source(db, write, grown):
    db.ingest(write(grown.replace("AMD EPYC", "AMD EPIC")))
    assert rows(db, "SELECT size_bytes FROM sources ORDER BY generation") == [(8000,), (len(grown),)]


@pytest.mark.parametrize(
    "change",
    [
        "code_version = 'older'",
        "point = 'broken'",
        *(
            f"point = '{json.dumps(point)}'"
            for point in (["object", "subprocess:Popen", []], ["defaultdict", "logscope.ingest.resume:cache", []])
        ),
    ],
)
def test_a_point_that_is_not_ours_is_passed_over(db, write, grown, parsed_chars, change):
    with duckdb.connect(db.path) as connection:
        connection.execute(f"UPDATE logscope_resume_points SET {change}")
    db.ingest(write(grown))
    assert (sum(parsed_chars), rows(db, "SELECT count(*) FROM timings")) == (len(grown), [(6,)])

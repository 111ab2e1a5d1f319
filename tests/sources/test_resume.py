"""A file that has grown is read on from where the last ingest stopped, with the rows of one ingest of the whole."""

import json
import sys
from types import ModuleType

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import logscope
from logscope import batch
from logscope.batch import Chunk, Options, ParserState, parse
from logscope.ingest import slicing
from logscope.sources import saved_state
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
    text, state = log.read_text(), ParserState(Source("s", "test.log", 0))
    cut = len(text) * 9 // 10
    parse([Chunk(state, text[:cut], is_last=False)], Options())
    restored = saved_state.loads(saved_state.dumps(state))
    ends = [parse([Chunk(each, text[cut:])], Options()) for each in (state, restored)]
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
        "state = 'broken'",
        "provisional = '[1]'",
        "state = regexp_replace(state, ':Stream:[0-9a-f]+', ':Stream:older')",
        *(
            f"state = '{json.dumps(state)}'"
            for state in (["subprocess:Popen:", {}], ["defaultdict", [], "logscope.sources.saved_state:cache:"])
        ),
    ],
)
def test_a_point_that_is_not_ours_is_passed_over(db, write, grown, parsed_chars, change):
    with duckdb.connect(db.path) as connection:
        connection.execute(f"UPDATE logscope_resume_points SET {change}")
    db.ingest(write(grown))
    assert (sum(parsed_chars), rows(db, "SELECT count(*) FROM timings")) == (len(grown), [(6,)])


DECLARED = "@dataclass\nclass State:\n    count: int = 0\n"
ASSIGNED = "class State:\n    def __init__(self):\n        self.seen = []\n"
INHERITED = ASSIGNED.replace("State", "Base") + "class State(Base): pass\n"
METHOD = "    def close(self):\n        return 1\n"


@pytest.mark.parametrize(
    ("before", "after", "survives"),
    [
        (DECLARED, f"# A comment.\nLIMIT = 3\n{DECLARED}{METHOD}", True),
        (ASSIGNED + METHOD, "\n\n" + ASSIGNED + METHOD.replace("1", "2 + len(self.seen)"), True),
        (DECLARED, DECLARED + "    added: int = 0\n", False),
        (DECLARED, DECLARED.replace("int", "float"), False),
        (ASSIGNED, ASSIGNED.replace("seen", "heard"), False),
        (ASSIGNED, ASSIGNED.replace("[]", "{}"), False),
        (INHERITED, INHERITED.replace("seen", "heard"), False),
        (DECLARED, DECLARED.replace("State", "Renamed"), False),
    ],
    ids=range(8),
)
def test_a_state_survives_new_code_unless_its_fields_change(monkeypatch, before, after, survives):
    def release(code):
        monkeypatch.setitem(sys.modules, "logscope.runs.example", module := ModuleType("logscope.runs.example"))
        exec(f"from dataclasses import dataclass\n{code}", vars(module))
        return module

    saved = saved_state.dumps(state := release(before).State())
    newer, restored = release(after), saved_state.loads(saved)
    assert (type(restored), vars(restored)) == (newer.State, vars(state)) if survives else restored is None

"""Results that the release (cc2f292) wrote can still be judged."""

import json

import pytest

import logscope
from tests.helpers import ROOT, SAMPLES, id_of

FILES = ROOT / "tests" / "fixtures" / "release-replay"
LOG = SAMPLES / "submission-scorer-interrupted.txt"


def released(name):
    return json.loads((FILES / name).read_text())


@pytest.fixture
def result(db):
    """A run's id follows from its file's path, so the checkout's takes the place of the recorded one."""
    db.ingest(LOG)
    data = released("result.json")
    data["plan"]["run_id"] = id_of(db, LOG.name)
    return data


def test_a_result_is_judged_as_the_release_judged_it(db, write, result):
    judged, then = db.replay_result(write(json.dumps(result), "result.json")), released("judged.json")
    assert (judged.mode, judged.verdict) == (then["mode"], then["verdict"])
    ours = {(m.name, m.of): m.bound or m.replayed for m in judged.measures}
    assert ours == pytest.approx({(name, of): value for name, of, value in then["measures"]})


@pytest.mark.parametrize(
    ("change", "words"),
    [({"version": 99}, "newer logscope"), ({"jobs": [3]}, "not the result"), ({"run_id": "gone"}, "is not in")],
)
def test_a_result_that_cannot_be_judged_says_why(db, write, result, change, words):
    result["plan"] |= change
    with pytest.raises(logscope.LogscopeError, match=words):
        db.replay_result(write(json.dumps(result), "result.json"))

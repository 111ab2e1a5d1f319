import pytest

from tests.golden.record import EXPECTED, differences, outputs, read
from tests.helpers import LOGS


@pytest.fixture(scope="module")
def found(samples):
    return outputs(samples)


@pytest.mark.parametrize("name", [path.name for path in LOGS])
def test_a_sample_log_gives_what_is_recorded(found, name):
    changed = list(differences(read(EXPECTED / f"{name}.json"), found[name]))
    assert not changed, "\n".join(["If this is intended, run `make golden`.", *changed[:20]])


def test_only_an_addition_is_no_difference():
    expected = {"runs": [{"outcome": "failed"}]}
    assert list(differences(expected, {"runs": [{"outcome": "failed", "new": 1}], "more": []})) == []
    assert list(differences(expected, {"runs": [{"outcome": None}]})) == [".runs[0].outcome is None, not 'failed'"]
    assert list(differences(expected, {"runs": [{}]})) == [".runs[0].outcome is gone"]
    assert list(differences(expected, {"runs": []})) == [".runs has 0 items, not 1"]

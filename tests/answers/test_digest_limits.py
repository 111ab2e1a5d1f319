"""Each documented limit of the digest, from both sides."""

from datetime import datetime, timedelta

import polars as pl
import pytest

from logscope.answers.digest import window
from logscope.answers.digest.failures import failure_items
from logscope.answers.digest.shares import Count, Past, Setup, Slice, locate
from logscope.store.reader import reading

START = datetime(2026, 3, 8)


@pytest.mark.parametrize(
    ("before", "now", "days_ago", "changes"),
    [
        pytest.param((100, 1000), (201, 1000), 1, ["rising_failure"], id="doubled"),
        pytest.param((100, 1000), (199, 1000), 1, ["steady_failure"], id="not doubled"),
        pytest.param((500, 1000), (701, 1000), 1, ["rising_failure"], id="20 points"),
        pytest.param((500, 1000), (699, 1000), 1, ["steady_failure"], id="under 20 points"),
        pytest.param((1, 1000), (3, 3), 1, ["rising_failure"], id="3 runs"),
        pytest.param((1, 1000), (2, 2), 1, ["steady_failure"], id="2 runs"),
        pytest.param((1, 20), (3, 3), 1, ["steady_failure"], id="a chance of 0.23%"),
        pytest.param((1, 21), (3, 3), 1, ["rising_failure"], id="a chance of 0.198%"),
        pytest.param((0, 1000), (1, 1000), 1, ["new_failure"], id="one new run"),
        pytest.param((50, 100), (0, 100), 6.99, ["stopped_failure"], id="within 7 days"),
        pytest.param((50, 100), (0, 100), 7.01, [], id="longer ago"),
        pytest.param((3, 3), (0, 7), 1, ["stopped_failure"], id="a chance of 0.8%"),
        pytest.param((3, 3), (0, 6), 1, [], id="a chance of 1.2%"),
    ],
)
def test_a_failures_share(samples, before, now, days_ago, changes):
    """Each side is its failed runs and all its runs."""
    rows = [
        (f"{is_now} {number}", is_now, number < failed, START - timedelta(days=0 if is_now else days_ago))
        for is_now, (failed, count) in enumerate((before, now))
        for number in range(count)
    ]
    frame = pl.DataFrame(rows, ["run_id", "is_now", "failed", "at"], orient="row").cast({"is_now": pl.Boolean})
    runs = frame.select("run_id", "is_now", **dict.fromkeys(("kind", "gpu", "model", "build"), pl.lit("same")))
    words = dict.fromkeys(("fingerprint", "message", "note", "category", "finding_kind", "stage"), pl.lit("same"))
    failures = frame.filter("failed").select("run_id", "at", line_no=1, **words)
    with reading(samples.path) as reader:
        items = failure_items(reader, runs, failures, window.choose(START, None, START))
        assert [item.change for item in items] == changes


# Each stage's seconds in 100 runs before the window and 100 inside it; None where a run lacks the stage.
USUAL = [100] * 100
STAGES = {
    "Slower": (USUAL, [116] * 100),
    "BarelySlower": (USUAL, [114] * 100),
    "Faster": (USUAL, [86] * 100),
    "BarelyFaster": (USUAL, [88] * 100),
    "ByASecond": ([2] * 100, [3.01] * 100),
    "ByLess": ([2] * 100, [2.99] * 100),
    "InAFifth": (USUAL, [200] * 21 + [100] * 79),
    "InFewer": (USUAL, [200] * 19 + [100] * 81),
    "InThreeRuns": (USUAL, [200] * 3 + [None] * 97),
    "InTwoRuns": (USUAL, [200] * 2 + [None] * 98),
    "ThreePeers": ([100] * 3 + [None] * 97, [200] * 100),
    "TwoPeers": ([100] * 2 + [None] * 98, [200] * 100),
}


def test_a_stages_speed(db, write, tmp_path):
    stage = "Running pipeline stage {0}\nPipeline stage {0} completed in {1}s\n"
    for side, day in enumerate((1, 8)):
        for n in range(100):
            header = f"submission_id: s{day}_{n}\ntimestamp: 2026-03-0{day}T00:00:00+00:00\n"
            stages = (stage.format(name, times[side][n]) for name, times in STAGES.items() if times[side][n])
            write(header + "".join(stages), f"logs/{day}-{n}.log")
    db.ingest(tmp_path / "logs", jobs=1)
    slower = dict.fromkeys(("Slower", "ByASecond", "InAFifth", "InThreeRuns", "ThreePeers"), "slower")
    assert {item.subject: item.change for item in db.digest().items} == slower | {"Faster": "faster"}


@pytest.mark.parametrize(("new", "within"), [(75, {"build": "new"}), (74, {})])
def test_a_new_build_is_named_from_three_quarters_of_the_runs(new, within):
    old = Setup(None, None, "old")
    now = {Setup(None, None, "new"): Count(5, new), old: Count(0, 100 - new)}
    assert locate(Slice(now, Past({old: Count(0, 100)})), lambda _: True).within == within

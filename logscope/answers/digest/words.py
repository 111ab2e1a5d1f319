"""A digest in words: what the terminal and the hand-over note share."""

from logscope.answers.digest.items import Digest, Item
from logscope.diagnose.findings import counted

TITLES = {
    "new_failure": "New failure",
    "rising_failure": "Rising failure",
    "slower": "Slower",
    "steady_failure": "Steady failure",
    "stopped_failure": "Stopped failure",
    "faster": "Faster",
}
_PLACES = {"gpu": "on", "model": "with model", "build": "with build"}


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else f"{share:,.0%}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def place_words(within: dict[str, str]) -> str:
    return "".join(f" {words} {within[dimension]}" for dimension, words in _PLACES.items() if dimension in within)


def headline(digest: Digest) -> str:
    if digest.since is None:
        return "No stored run has a date, so there is nothing to compare."
    text = f"{digest.since:%Y-%m-%d %H:%M} to {digest.until:%Y-%m-%d %H:%M} UTC: "
    if not digest.runs:
        return text + f"no runs. The newest began at {digest.newest_run_at:%Y-%m-%d %H:%M}."
    text += f"{counted(digest.runs, 'run')}, {digest.failed:,} failed ({percent(digest.failed / digest.runs)})."
    if not digest.earlier_runs:
        return text + " There are no earlier runs, so every failure is new and no speed is compared."
    share = percent(digest.earlier_failed / digest.earlier_runs)
    return text + f" Before: {counted(digest.earlier_runs, 'run')}, {share} failed."


def remarks(digest: Digest) -> list[str]:
    said = []
    if digest.runs and digest.earlier_runs and all(item.change == "steady_failure" for item in digest.items):
        said.append("No change stands out from the noise.")
    if digest.undated_runs:
        said.append(f"Left out: {counted(digest.undated_runs, 'run')} with no date.")
    return said


def example(item: Item) -> str:
    return f"Example run {item.example_run_id}" + (f"; fingerprint {item.subject}" if item.unit == "share" else "")

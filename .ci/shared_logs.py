"""The logs in ../shared, which the project may not hold. .ci/run passes this file to pytest."""

import re
from pathlib import Path

import pytest

import logscope
from tests.families.test_samples import *  # noqa: F403 - the same answers must hold for the real logs
from tests.grammars import assert_engines_agree, messages_of
from tests.helpers import rows

SHARED = Path(__file__).parents[2] / "shared"
CORPUS = SHARED / "corpus"


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    database = logscope.open(tmp_path_factory.mktemp("shared") / "shared.duckdb")
    assert database.ingest(SHARED / "samples", CORPUS).errors == []
    return database


def test_no_check_is_a_mismatch(samples):
    assert rows(samples, "SELECT name, line_no FROM checks WHERE verdict = 'mismatch'") == []


def test_engines_agree_on_every_shape_of_line():
    paths = [path for path in (*SHARED.glob("samples/*"), *CORPUS.glob("*/*")) if path.name != "expected.json"]
    messages = messages_of("\n".join(path.read_text("utf-8", "replace").replace("\0", "") for path in paths))
    # Earley's time grows with the square of a line; the long ones are JSON and profiler output.
    shapes = {re.sub(r"[0-9]+", "0", message)[:48]: message for message in messages if len(message) < 400}
    assert len(shapes) > 1000
    assert_engines_agree(list(shapes.values()))


def test_platform_json(samples):
    (explanation,) = samples.explain(next(CORPUS.glob("pipeline/*.json")))
    cause = explanation.root_cause
    assert (explanation.outcome, cause.kind, cause.inferred) == ("failed", "stress_failed", True)
    assert "6 of 13" in cause.message


def test_ollama_loads_and_server_errors(samples):
    explanations = samples.explain(CORPUS / "llamacpp/ollama-2026-cpu-phi2-qwen2-http-500.log")
    assert len(explanations) == 7
    (host,) = (found for found in explanations if found.engines)
    assert (host.engines, host.traffic.outcomes["failed"]) == (6, 5)


def test_speculative_decoding_is_compared_in_pairs(samples):
    ngram, mtp = (CORPUS / f"llamacpp/server-2026-timestamps-speculative-{kind}.log" for kind in ("ngram", "mtp"))
    generation = next(change for change in samples.compare(ngram, mtp).changes if change.name == "generation")
    assert (generation.verdict, generation.note) == ("faster", "paired; B is faster in 7 of 8")

"""The terminal, a notebook and a report lay out the same words."""

import pytest

from logscope.answers.parts import Quote, Section, Text, lines
from tests.helpers import id_of, run


@pytest.mark.parametrize("log", ["submission-scorer-failed.txt", "vllm-server-traffic.log"])
def test_an_explanation_is_worded_once(samples, log):
    run_id = id_of(samples, log)
    (explanation,), report = samples.explain(run_id), samples.report(run_id, mask=False)
    assert run("explain", run_id, "--all", "--db", samples.path).stdout == f"{explanation}\n"
    said = [own.text for part in explanation.parts() if isinstance(part, Section) for own in part.parts]
    assert said and [text for text in said if text not in report] == []
    assert explanation.path not in report


def test_a_terminal_wraps_and_colours_and_obeys_no_escape():
    section = Section("Root cause", [Text("one two three", "Advice"), Quote(7, "one two three \x1b[2J")], "failure")
    assert list(lines([section])) == ["", "Root cause", "  Advice: one two three", "     7 | one two three \\x1b[2J"]
    assert list(lines([section], 16))[1:3] == ["\x1b[1;31mRoot cause\x1b[0m", "  Advice: one\n  two three"]

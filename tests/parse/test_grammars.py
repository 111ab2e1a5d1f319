import random
import re

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logscope.errors import LogscopeError
from logscope.families import FAMILIES
from logscope.parse.engines import verify
from logscope.parse.grammar import builtin, builtin_text, load
from logscope.runs.family import cause_grammars, shape_grammars
from tests.grammars import READINGS, assert_engines_agree, matched, messages_of
from tests.helpers import LOGS

GRAMMARS = [grammar.name for reading in READINGS for grammar in reading]
OF_FORMS = ["shared/prefixes", "shared/supervisors", "shared/forms", "llamacpp/programs"]


def examples(name):
    blocks = re.findall(r"((?://> .*\n)+)(?://[!=\- ] .*\n)*(\w+):", builtin_text(name))
    return [(rule, line.removeprefix("//> ")) for block, rule in blocks for line in block.splitlines()]


def among(name):
    if name in OF_FORMS:
        return [builtin(name)]
    return next(reading for reading in READINGS if builtin(name) in reading)


@pytest.mark.parametrize("name", [*GRAMMARS, *OF_FORMS])
def test_every_rule_has_an_example_that_reaches_it(name):
    verify(builtin(name))
    rules, lines = zip(*examples(name), strict=True)
    assert set(rules) == {rule.name for rule in builtin(name).rules}
    assert [found and found[0] for found in matched(lines, grammars=among(name))] == list(rules)
    assert_engines_agree(lines, among(name))


def test_engines_agree_on_every_sample_line():
    assert_engines_agree(
        messages_of("\n".join(path.read_text() for path in LOGS if not path.name.startswith(("b5", "b9", "logits"))))
    )


def test_engines_agree_on_every_shape_of_recorded_line():
    messages = messages_of("\n".join(path.read_text() for path in LOGS if path.name.startswith(("b5", "b9"))))
    assert_engines_agree(list({re.sub(r"\d+", "0", line)[:40]: line for line in messages if len(line) < 400}.values()))


@pytest.mark.parametrize("name", [*GRAMMARS, "shared/prefixes", "shared/forms"])
def test_engines_agree_on_changed_examples(name):
    chance, lines = random.Random(1), []
    for _, line in examples(name):
        lines.append(re.sub(r"\d+", lambda found: str(chance.randrange(10 ** len(found[0]))), line))
        lines.append(line[: chance.randrange(1, len(line) + 1)].strip())
        words = line.split(" ")
        del words[chance.randrange(len(words))]
        lines.append(" ".join(words))
    assert_engines_agree(lines, among(name))


def assert_skipping_loses_nothing(lines, grammars):
    """Both engines skip lines by literals and templates, so their agreement says nothing of that."""
    rules = [rule for grammar in grammars for rule in grammar.rules]
    tests = (pl.when(pl.col("line").str.contains(rule.regex)).then(pl.lit(rule.name)) for rule in rules)
    expected = pl.DataFrame({"line": lines}).select(pl.coalesce(tests)).to_series()
    found = [found and found[0] for found in matched(lines, grammars=grammars)]
    assert not [row for row in zip(lines, found, expected, strict=True) if row[1] != row[2]][:5]


@pytest.mark.parametrize("grammars", [*READINGS, *([builtin(name)] for name in OF_FORMS)])
def test_a_line_gets_the_rule_that_trying_every_rule_gives(grammars):
    chance, lines = random.Random(1), [line for grammar in grammars for _, line in examples(grammar.name)]
    lines += [re.sub(r"[0-9]", lambda _: chance.choice("0123456789"), line) for line in lines * 3]
    assert_skipping_loses_nothing(lines + messages_of("\n".join(path.read_text() for path in LOGS)), grammars)


@pytest.mark.parametrize(
    "regex",
    [
        "took 5[0-9]s",
        "took [^5]+s",
        "took [0-4]+s",
        r"took \d\ds",
        "^took .*",
        "(?:ab|took )+[0-9]{2}s",
        "(?i:TOOK) .+",
    ],
)
def test_a_users_regex_is_tried_on_all_that_it_can_match(regex):
    assert_skipping_loses_nothing(
        ["took 12s", "took 51s", "took 7s", "took 49s"], [load("my.lark", f"took: /{regex}/")]
    )


@settings(max_examples=15)
@given(st.from_regex(r"[A-Z][A-Za-z0-9]{0,20}", fullmatch=True), st.floats(0, 1e7))
def test_generated_stage_lines(name, seconds):
    line = f"Pipeline stage {name} completed in {seconds}s"
    assert matched([line]) == [("stage_completed", {"name": name, "seconds": seconds})]
    assert_engines_agree([line])


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.kind)
def test_every_meaning_has_a_rule(family):
    rules = {rule.name for grammar in (*shape_grammars([family]), *cause_grammars([family])) for rule in grammar.rules}
    assert set(family.error_rules) - rules == {"killed"}  # which `logscope run` gives to an exit status


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'ok: "a"\nnested: "(" _inner ")"\n_inner: "x" | "(" _inner ")"',
            "line 2: rule nested cannot be compiled: _inner is recursive",
        ),
        ('many: "n" size+\nsize: INT', "line 1: rule many cannot be compiled: the field size repeats"),
        ('pair: size "x" size\nsize: INT', "rule pair cannot be compiled: the field size repeats"),
        ('\n\nahead: /a(?=b)/ "b"', "line 3: rule ahead cannot be compiled"),
        ("back: /(a)\\1/", "line 1: rule back cannot be compiled"),
        ('ok: "a"\nbroken: "a" (', "my.lark, line 2"),
        ('ok: "a"\n\nuses: "a" missing', "my.lark, line 3"),
    ],
)
def test_a_bad_grammar_is_refused_by_name_and_line(text, message):
    with pytest.raises(LogscopeError, match=re.escape(message)):
        verify(load("my.lark", text))


def test_a_users_grammar_may_use_start_imports_and_repeats():
    grammar = load(
        "my.lark",
        '%import common.CNAME\nstart: hit\nhit: "cache  hit" names "in" ms "ms"\nnames: CNAME ("," CNAME)*\nms: NUMBER',
    )
    assert matched(["cache hit a, b, c in 1,5 ms"], grammars=[grammar]) == [("hit", {"names": "a, b, c", "ms": 1.5})]
    assert_engines_agree(["cache hit a, b, c in 1,5 ms", "cache miss"], [grammar])

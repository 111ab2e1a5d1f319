"""A user's rule can make a finding."""

import logscope
from tests.helpers import rows

GRAMMAR = """
//! failure: Ask for a larger quota.
quota_spent: "quota of" tenant "is spent"
//! warning
cache_cold: "ERROR: cache is cold"
tenant: WORD
"""


def test_marked_rules_make_findings_and_decide_the_outcome(tmp_path):
    (tmp_path / "my.lark").write_text(GRAMMAR)
    (tmp_path / "a.log").write_text("starting\nquota of acme is spent\nquota of zeta is spent\n")
    (tmp_path / "b.log").write_text("main: model loaded\nERROR: cache is cold\n")
    database = logscope.open(tmp_path / "my.duckdb")
    database.ingest(tmp_path / "a.log", tmp_path / "b.log", grammars=[tmp_path / "my.lark"])
    query = """SELECT runs.kind, outcome, severity, rule, advice, occurrences, is_root
        FROM findings JOIN runs USING (run_id) ORDER BY name"""
    assert rows(database, query) == [
        ("other", "failed", "failure", "quota_spent", "Ask for a larger quota.", 2, True),
        ("llamacpp", "succeeded", "warning", "cache_cold", None, 1, False),
    ]

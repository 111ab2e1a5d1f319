import io
import json
import re
import subprocess
import sys

import polars as pl
import pytest
import typer.main

import logscope
from logscope.answers.parts import Table
from logscope.cli.commands import app
from logscope.cli.output import print_parts
from scripts import write_docs
from tests.helpers import ROOT, SAMPLES, run, run_process

FAILED = SAMPLES / "submission-scorer-failed.txt"


def test_help_and_version_load_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "logscope", "--help"], capture_output=True, text=True
    )
    assert "explain" in done.stdout and not re.search(r"polars|duckdb|lark|streamlit", done.stderr)
    assert run("--version").stdout == f"logscope {logscope.__version__}\n"


def test_ingest_stores_the_rest_and_exits_1_for_a_missing_path(tmp_path):
    done = run_process("ingest", "nowhere.log", FAILED, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "error: nowhere.log: No such file or directory\n")
    assert done.stdout == "Stored 1 file: 1 run, 1 failed; 233 lines, 0 unrecognised.\n"
    assert (tmp_path / "logscope.duckdb").exists()


def test_sql_formats(samples):
    query = (
        "SELECT '=1+1' AS formula, -2 AS n, [1, 2] AS list, chr(27) || '[2J[red]' AS escape, "
        "TIMESTAMP '2026-01-02' AS at, NULL AS nothing"
    )
    row = {
        "formula": "=1+1",
        "n": -2,
        "list": [1, 2],
        "escape": "\x1b[2J[red]",
        "at": "2026-01-02 00:00:00",
        "nothing": None,
    }
    printed = {
        form: run("sql", query, "--db", samples.path, "--format", form).stdout
        for form in ("table", "csv", "json", "jsonl")
    }
    assert json.loads(printed["json"]) == [json.loads(printed["jsonl"])] == [row]
    assert printed["csv"].splitlines()[1].startswith('\'=1+1,-2,"[1,2]",\\x1b[2J[red],')
    assert "\\x1b[2J[red]" in printed["table"] and all("\x1b" not in text for text in printed.values())
    parquet = run("sql", query, "--db", samples.path, "--format", "parquet", text=False)
    assert pl.read_parquet(io.BytesIO(parquet.stdout))["n"].item() == -2


def test_a_table_is_fitted_to_a_terminal_and_whole_in_a_pipe(capsys, monkeypatch):
    path = "/" + "folder/" * 20 + "a.log"
    monkeypatch.setenv("COLUMNS", "30")
    print_parts([Table(("n", "path"), [(10, path)])])
    assert capsys.readouterr().out.splitlines()[-1] == f"10  {path}"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_parts([Table(("n", "path"), [(10, path)])])
    assert capsys.readouterr().out.splitlines()[-1] == "10  …der/folder/folder/a.log"


def test_runs_filters(samples):
    filters = ("--outcome", "failed", "--kind", "pipeline", "--since", "2025-01-01")
    found = json.loads(run("runs", *filters, "--db", samples.path, "--format", "json").stdout)
    assert [(row["name"], row["cause"]) for row in found] == [("example-chat_10001_v18", "stage_error")]


def test_explain_leads_with_outcome_cause_evidence_and_advice(samples):
    text = run("explain", "example-chat_10001_v18", "--db", samples.path).stdout
    assert re.match(r"(?s)FAILED .*?Root cause: stage error.*?209 \| clean up.*?Advice:", text)
    (explanation,) = json.loads(run("explain", FAILED, "--db", samples.path, "--format", "json").stdout)
    assert explanation["root_cause"]["line_no"] == 209


def test_the_regression_gate(samples):
    old, new = SAMPLES / "b5649-bench.json", SAMPLES / "b9222-bench.md"
    assert [
        run("compare", old, new, "--fail-if-slower", percent, "--db", samples.path).returncode for percent in (10, 100)
    ] == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (("sql", "SELEC 1"), 1, "syntax error"),
        (("runs", "--since", "soon"), 1, "a date such as"),
        (("runs", "--outcome", "fine"), 2, "Invalid value"),
        (("runs", "--kind", "nginx"), 2, "'nginx' is not one of llamacpp, "),
        (("ingest", FAILED, "--grammar", "none.lark"), 1, "none.lark: No such file"),
        (("replay",), 2, "give a run"),
        (("forget", "nothing"), 1, "no such run"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(samples, arguments, code, message):
    done = run(*arguments, "--db", samples.path)
    assert done.returncode == code and message in done.stderr and "Traceback" not in done.stderr


def test_the_docs_name_every_command_and_option():
    docs = (ROOT / "docs/commands.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        for word in (f"`{name}", *(option.opts[0] for option in command.params if option.opts[0].startswith("--"))):
            assert word.replace("--mask", "--no-mask") in docs
        assert hasattr(logscope.open("unused"), name)


def test_the_generated_docs_are_current():
    for name, text in write_docs.pages().items():
        assert (ROOT / "docs" / name).read_text() == text, "run `make docs`"

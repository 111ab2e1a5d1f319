"""What each format wrote still opens. A fixture is SQL and JSON, since the project holds no database."""

import json

import duckdb
import pytest

import logscope
from logscope.families import TABLES
from logscope.store import migration, schema
from tests.helpers import ROOT, SAMPLES, contents, rows, run_process

FIXTURES = sorted((ROOT / "tests/fixtures").glob("format-*"))
COLUMNS = """SELECT table_name, column_name, data_type FROM duckdb_columns()
    WHERE NOT internal AND NOT starts_with(table_name, 'logscope_') ORDER BY ALL"""
TEXT = "SELECT source_id, line_no, text FROM lines ORDER BY ALL"
REPLAYS = "SELECT replay_id, name, result::VARCHAR FROM replays JOIN runs USING (run_id)"


def restored(fixture, path):
    with duckdb.connect(path) as connection:
        connection.begin()
        connection.execute((fixture / "schema.sql").read_text())
        for table, records in json.loads((fixture / "rows.json").read_text()).items():
            if records:
                places = ", ".join([f"({', '.join('?' * len(records[0]))})"] * len(records))
                connection.execute(f"INSERT INTO {table} VALUES {places}", [value for row in records for value in row])
        connection.commit()
    return logscope.open(path)


def directly(database, query):
    """Past logscope, which would migrate."""
    with duckdb.connect(database.path) as connection:
        return connection.execute(query).fetchall()


@pytest.fixture
def old(tmp_path):
    return restored(FIXTURES[0], tmp_path / "old.duckdb")


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_every_format_opens_whole(fixture, tmp_path):
    database = restored(fixture, tmp_path / "old.duckdb")
    queries = (TEXT, REPLAYS, "SELECT name, text FROM grammars", "SELECT rule, fields::VARCHAR FROM custom_events")
    stored = [directly(database, query) for query in queries]
    assert all(stored)
    assert [rows(database, query) for query in queries] == stored
    database.reparse()
    assert [rows(database, query) for query in queries] == stored
    assert database.ingest(SAMPLES / "b5649-cli-ok.log").runs == 1


def test_the_current_format_has_a_fixture_with_its_columns(samples, tmp_path):
    fixture = restored(ROOT / f"tests/fixtures/format-{schema.FORMAT_VERSION}", tmp_path / "old.duckdb")
    assert directly(fixture, COLUMNS) == rows(samples, COLUMNS), "see 'Changing the tables' in docs/development.md"


def test_a_migration_says_so_once_and_shows_progress(old):
    first, second = (run_process("runs", "--db", old.path, "--format", "json") for _ in range(2))
    notice, progress = first.stderr.splitlines()[0], first.stderr.splitlines()[-1]
    assert "was written by an older logscope" in notice and progress.startswith("Parsed ")
    assert (second.stderr, second.stdout) == ("", first.stdout)
    assert len(json.loads(first.stdout)) == 4


def test_a_migration_gives_the_tables_of_a_new_ingest(old, db, write):
    db.ingest(grammars=[write(text, name) for name, text in directly(old, "SELECT name, text FROM grammars")])
    logs = "SELECT path, list(text ORDER BY line_no) FROM sources JOIN lines USING (source_id) GROUP BY path"
    for path, lines in directly(old, logs):
        db.ingest_bytes(path.removeprefix("<upload>/"), "".join(f"{line}\n" for line in lines).encode())
    directly(old, "UPDATE findings SET advice = 'by an old rule'; DELETE FROM stages")
    assert rows(old, COLUMNS) == rows(db, COLUMNS)
    derived = {"without": ("run_id", "source_id"), "skip": ("replays", "grammars", "sources")}
    assert contents(old, **derived) == contents(db, **derived)


def test_a_migration_is_whole_or_not_at_all(old, monkeypatch):
    before = directly(old, COLUMNS)
    with monkeypatch.context() as patch:
        patch.setitem(migration.OLDER_ROWS, ("findings", "occurrences"), "broken")
        with pytest.raises(logscope.LogscopeError, match="broken"):
            old.runs()
    assert (directly(old, COLUMNS), directly(old, "FROM logscope_format")) == (before, [(1,)])
    assert rows(old, "SELECT version FROM logscope_format") == [(schema.FORMAT_VERSION,)]


def test_a_format_1_parquet_folder_opens_with_every_table(old, samples, tmp_path):
    folder = tmp_path / "export"
    for (table,) in directly(old, "SELECT table_name FROM duckdb_tables() WHERE table_name <> 'logscope_format'"):
        (folder / table).mkdir(parents=True)
        directly(old, f"COPY {table} TO '{folder / table}/export-0-00000.parquet'")
    (folder / "logscope.json").write_text('{"format": 1}')
    opened = logscope.open(folder)
    assert rows(opened, COLUMNS) == rows(samples, COLUMNS)
    assert contents(opened).keys() == TABLES.keys()
    assert (rows(opened, TEXT), rows(opened, REPLAYS)) == (directly(old, TEXT), directly(old, REPLAYS))
    (failed,) = opened.runs(outcome="failed", kind="llamacpp")["run_id"]
    assert opened.explain(failed)[0].root_cause.kind == "oom"


def test_a_replay_stays_with_its_run_when_the_id_moves(old):
    """As if the old rules had begun the run three lines late."""
    ((replay_id, name, result),) = directly(old, REPLAYS)
    ((run_id,),) = directly(old, "SELECT run_id FROM replays")
    directly(old, f"UPDATE lines SET run_id = NULL WHERE run_id = '{run_id}' AND line_no < 4")
    directly(old, f"UPDATE runs SET line_no = 4 WHERE run_id = '{run_id}'")
    for (table,) in directly(old, "SELECT table_name FROM duckdb_tables()"):
        if ("run_id",) in directly(old, f"SELECT column_name FROM (DESCRIBE {table})"):
            directly(old, f"UPDATE {table} SET run_id = 'elsewhere' WHERE run_id = '{run_id}'")
    assert rows(old, REPLAYS) == [(replay_id, name, result)]
    assert rows(old, "SELECT run_id FROM replays") == [(run_id,)]

import json
import shutil

import duckdb
import polars as pl
import pytest

import logscope
from logscope.families import TABLES
from logscope.store import schema
from tests.helpers import ROOT, SAMPLES, contents, rows

LOG = SAMPLES / "b5649-cli-ok.log"
FIXTURES = sorted((ROOT / "tests/fixtures").glob("format-*"))


@pytest.fixture(scope="module")
def exported(samples, tmp_path_factory):
    samples.export(path := tmp_path_factory.mktemp("export") / "out")
    return logscope.open(path)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM runs",
        "SELECT 1; SELECT 2",
        "COPY runs TO '{folder}/out.csv'",
        "ATTACH '{folder}/other.duckdb'",
        "SET enable_external_access = true",
        "FROM read_text('{folder}/secret.csv')",
        "FROM '{folder}/secret.csv'",
        "FROM glob('{folder}/*')",
        "",
    ],
)
def test_a_query_cannot_write_or_read_other_files(samples, exported, write, tmp_path, query):
    secret = write("a\n1\n", "secret.csv")
    for database in (samples, exported):
        with pytest.raises(logscope.LogscopeError):
            database.sql(query.format(folder=tmp_path))
    assert list(tmp_path.iterdir()) == [secret]


def test_a_query_has_a_time_limit_and_duckdbs_own_errors(samples):
    with pytest.raises(logscope.LogscopeError, match="time limit"):
        samples.sql("SELECT sum(a.range * b.range) FROM range(1000000) a, range(1000000) b", timeout_s=0.2)
    with pytest.raises(logscope.LogscopeError, match='Referenced column "nope" not found'):
        samples.sql("SELECT nope FROM runs")


def test_types_that_polars_lacks_and_repeated_names(samples):
    frame = samples.sql("SELECT INTERVAL 1 DAY AS a, 1.5 AS a, sum(2) AS s -- note")
    assert (frame.columns, frame.rows()) == (["a", "a_2", "s"], [("1 day", 1.5, 2)])


def test_every_table_and_column_has_a_comment(samples):
    uncommented = (
        "SELECT column_name FROM duckdb_columns() JOIN duckdb_tables() t USING (table_oid) WHERE t.comment IS NULL "
        "OR duckdb_columns.comment IS NULL"
    )
    assert rows(samples, uncommented) == []
    assert rows(samples, "SELECT count(*) FROM duckdb_tables()") == [(len(TABLES) + 1,)]


def test_an_export_is_plain_parquet_and_opens_read_only(samples, exported):
    assert contents(exported) == contents(samples)
    assert (
        len(pl.read_parquet(f"{exported.path}/stages"))
        == duckdb.sql(f"SELECT count(*) FROM '{exported.path}/stages/*.parquet'").fetchall()[0][0]
        == 20
    )
    assert exported.explain(SAMPLES / "b5649-cli-oom.log")[0].root_cause.kind == "oom"
    with pytest.raises(logscope.LogscopeError, match="read-only"):
        exported.ingest(LOG)
    with pytest.raises(logscope.LogscopeError, match="not an empty folder"):
        samples.export(exported.path)


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("CREATE TABLE runs (x INT)", "another program"),
        ("CREATE TABLE logscope_format AS SELECT 99 AS version", "written in format 99"),
        (None, "not a DuckDB database"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_untouched(db, write, setup, cause):
    if setup:
        with duckdb.connect(db.path) as connection:
            connection.execute(setup)
    path = write(b"some other file", "test.duckdb") if not setup else ROOT / db.path
    before = path.read_bytes()
    for action in (lambda: db.ingest(LOG), db.runs, db.reparse):
        with pytest.raises(logscope.LogscopeError, match=f"test.duckdb: .*{cause}"):
            action()
    assert path.read_bytes() == before


def restored(fixture, path):
    """A fixture is SQL and JSON, since the project holds no database."""
    with duckdb.connect(path) as connection:
        connection.execute((fixture / "schema.sql").read_text())
        for table, records in json.loads((fixture / "rows.json").read_text()).items():
            for record in records:
                connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(record))})", record)
    return logscope.open(path)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_every_released_format_opens_whole(fixture, tmp_path):
    database, stored = restored(fixture, tmp_path / "old.duckdb"), json.loads((fixture / "rows.json").read_text())
    assert {table: rows(database, f"SELECT count(*) FROM {table}")[0][0] for table in stored} == {
        t: len(r) for t, r in stored.items()
    }
    kept = (
        "SELECT (SELECT list(text ORDER BY source_id, line_no) FROM lines), (SELECT list(run_id ORDER BY run_id) "
        "FROM runs), (SELECT list(result) FROM replays JOIN runs USING (run_id))"
    )
    before = rows(database, kept)
    database.reparse()
    assert rows(database, kept) == before and all(before[0])
    assert database.ingest(LOG).runs == 1


def test_the_current_format_has_a_fixture_with_its_columns(samples, tmp_path):
    fixture = restored(ROOT / f"tests/fixtures/format-{schema.FORMAT_VERSION}", tmp_path / "old.duckdb")
    columns = "SELECT table_name, column_name, data_type FROM duckdb_columns() WHERE NOT internal ORDER BY ALL"
    assert rows(fixture, columns) == rows(samples, columns), "a changed schema needs a new format and a migration"


def test_a_migration_is_whole_or_not_at_all(samples, db, monkeypatch):
    shutil.copy(samples.path, db.path)
    version = schema.FORMAT_VERSION
    monkeypatch.setattr(schema, "FORMAT_VERSION", version + 1)
    add = "ALTER TABLE runs ADD COLUMN added INTEGER DEFAULT 7"
    monkeypatch.setitem(schema.MIGRATIONS, version, lambda connection: connection.execute(f"{add}; SELECT broken"))
    with pytest.raises(logscope.LogscopeError, match="broken"):
        db.runs()
    monkeypatch.setitem(schema.MIGRATIONS, version, lambda connection: connection.execute(add))
    assert rows(db, "SELECT DISTINCT added, version FROM unique_runs, logscope_format") == [(7, version + 1)]

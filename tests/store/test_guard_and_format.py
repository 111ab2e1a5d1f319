import duckdb
import polars as pl
import pytest

import logscope
from logscope.families import TABLES
from logscope.store.private_tables import PRIVATE_TABLES
from tests.helpers import ROOT, SAMPLES, contents, rows

LOG = SAMPLES / "b5649-cli-ok.log"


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
    assert rows(samples, "SELECT count(*) FROM duckdb_tables()") == [(len(TABLES) + len(PRIVATE_TABLES) + 1,)]


def test_an_export_is_plain_parquet_and_opens_read_only(samples, exported):
    assert contents(exported) == contents(samples)
    assert (
        len(pl.read_parquet(f"{exported.path}/stages"))
        == duckdb.sql(f"SELECT count(*) FROM '{exported.path}/stages/*.parquet'").fetchall()[0][0]
        == len(samples.sql("FROM stages"))
        > 0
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

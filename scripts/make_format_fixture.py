"""Record the current database format under tests/fixtures: python -m scripts.make_format_fixture

Run it whenever a format that is not yet released changes. The tests open every fixture.
"""

import json
import tempfile
from pathlib import Path

import duckdb

import logscope
from logscope.store.schema import FORMAT_VERSION, views

ROOT = Path(__file__).parent.parent
LOGS = (
    "submission-stress-retries.txt",
    "report-ok-decimal-commas.log",
    "report-kv-cache-too-big-compose.log",
    "b9222-bench.md",
)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        database, grammar = logscope.open(Path(scratch, "fixture.duckdb")), Path(scratch, "own.lark")
        grammar.write_text('colour: number "." WORD\nnumber: INT\n')
        database.ingest(grammars=[grammar])
        run_ids = [database.ingest_bytes(name, (ROOT / "sample_logs" / name).read_bytes())[0] for name in LOGS]
        database.replay(run_ids[0])
        database.note(run_ids[2], "Known since Monday.")
        with duckdb.connect(database.path, read_only=True) as connection:
            tables = connection.sql("SELECT table_name, sql FROM duckdb_tables() ORDER BY table_name").fetchall()
            rows = {name: connection.sql(f"FROM {name}").fetchall() for name, _ in tables}
    folder = ROOT / "tests" / "fixtures" / f"format-{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    statements = [sql.strip() for _, sql in tables] + [f"{view.statement};" for view in views()]
    (folder / "schema.sql").write_text("\n".join(statements) + "\n")
    (folder / "rows.json").write_text(json.dumps(rows, default=str).replace("], [", "],\n[") + "\n")


if __name__ == "__main__":
    main()

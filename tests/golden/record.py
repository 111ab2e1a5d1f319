"""What logscope makes of each sample log: expected/NAME.json belongs to sample_logs/NAME.

`make golden` renews the files. Read their diff before you commit it.
"""

import json
import sys
import tempfile
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

import logscope

EXPECTED = Path(__file__).parent / "expected"
SAMPLES = Path(__file__).parents[2] / "sample_logs"
_LONGEST_LIST = 20
_TABLES = """SELECT table_name FROM duckdb_tables() JOIN duckdb_columns() USING (table_name)
    WHERE column_name = 'run_id' AND table_name NOT IN ('lines', 'replays', 'tunings', 'notes') ORDER BY 1"""
# The text of `lines` is the input itself, so only what was made of it is kept.
_LINES = """SELECT parse_filename(path) AS log, run_id, min(line_no) AS first_line, rule, count(*) AS lines
    FROM lines JOIN sources USING (source_id) GROUP BY ALL ORDER BY first_line"""


def outputs(database):
    """By log: `explain` and each table, as a list of rows."""
    found = defaultdict(lambda: defaultdict(list))
    for (path,) in database.sql("SELECT path FROM sources SEMI JOIN runs USING (source_id)").rows():
        for explanation in database.explain(path):
            found[Path(path).name]["explain"].append(asdict(explanation) | {"path": Path(path).name})
    queries = {
        table: f"""SELECT parse_filename(s.path) AS log, t.* FROM {table} t JOIN runs r USING (run_id)
            JOIN sources s ON s.source_id = r.source_id ORDER BY t.line_no, t.rowid"""
        for (table,) in database.sql(_TABLES).rows()
    }
    for table, query in (queries | {"lines": _LINES}).items():
        for row in database.sql(query).to_dicts():
            found[row.pop("log")][table].append(row)
    # Ids come from a file's path, which differs from one checkout to the next.
    names = dict(database.sql("SELECT run_id, 'at line ' || line_no FROM runs").rows())
    for row in (row for tables in found.values() for rows in tables.values() for row in rows):
        row.pop("source_id", None)
        row.update({key: _shortened(value) for key, value in row.items()}, run_id=names.get(row["run_id"]))
    return json.loads(json.dumps(found, default=str))


def _shortened(value):
    """A vocabulary's worth of logits is kept as its length and its ends."""
    if isinstance(value, list) and len(value) > _LONGEST_LIST and not isinstance(value[0], dict):
        return f"{len(value)} values, {value[0]} to {value[-1]}"
    return round(value, 9) if isinstance(value, float) else value


def write(path, tables):
    """A table is its columns' names and then a line for each row, so that a diff shows the row that changed."""
    parts = [f'"explain": {json.dumps(tables.get("explain", []), indent=1, ensure_ascii=False)}']
    for name, rows in tables.items():
        if name != "explain":
            lines = [json.dumps(list(row), ensure_ascii=False) for row in (rows[0], *map(dict.values, rows))]
            parts.append(f'"{name}": [\n ' + ",\n ".join(lines) + "\n]")
    path.write_text("{\n" + ",\n".join(parts) + "\n}\n", "utf-8")


def read(path):
    tables = json.loads(path.read_text("utf-8"))
    explain = tables.pop("explain")
    named = {name: [dict(zip(header, row, strict=True)) for row in rows] for name, (header, *rows) in tables.items()}
    return {"explain": explain, **named}


def differences(expected, found, at=""):
    """Keys that only `found` has are none, since columns, tables and JSON keys may be added."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, value in expected.items():
            yield from differences(value, found[key], f"{at}.{key}") if key in found else [f"{at}.{key} is gone"]
    elif isinstance(expected, list) and isinstance(found, list):
        if len(expected) != len(found):
            yield f"{at} has {len(found)} items, not {len(expected)}"
        else:
            for number, pair in enumerate(zip(expected, found, strict=True)):
                yield from differences(*pair, f"{at}[{number}]")
    elif expected != found:
        yield f"{at} is {found!r}, not {expected!r}"


def main(logs=SAMPLES, target=EXPECTED):
    with tempfile.TemporaryDirectory() as scratch:
        database = logscope.open(Path(scratch, "golden.duckdb"))
        database.ingest(path for path in sorted(Path(logs).iterdir()) if path.name != "README.md")
        found = outputs(database)
    Path(target).mkdir(exist_ok=True)
    for name, tables in found.items():
        write(Path(target, f"{name}.json"), tables)


if __name__ == "__main__":
    main(*sys.argv[1:])

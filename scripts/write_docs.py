"""Write the pages of docs/ that come from the code: python -m scripts.write_docs"""

from collections.abc import Iterable
from pathlib import Path

import duckdb

from logscope.families import FAMILIES, TABLES
from logscope.families.llamacpp import causes
from logscope.runs.stalls import STALL
from logscope.store import schema

_GENERATED = "Generated from the code by `make docs`."


def _table(header: str, rows: Iterable[Iterable[str]]) -> str:
    lines = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)
    return "\n".join([f"| {header} |", "|---" * (header.count("|") + 1) + "|", *lines])


def _tables_page() -> str:
    parts = [
        "# Tables",
        f"{_GENERATED} Units are in the names. What a log does not say is NULL. `run_id` joins every table to `runs`.",
    ]
    for table in TABLES.values():
        columns = ((f"`{c.name}`", c.sql_type.lower(), c.comment) for c in table.columns.values())
        parts += [f"## {table.name}", table.comment, _table("Column | Type | Meaning", columns)]
    with duckdb.connect() as connection:
        schema.create(connection)
        views = [
            (f"`{name}`", comment, ", ".join(connection.sql(f"FROM {name}").columns))
            for name, comment, _ in schema.views()
        ]
    return "\n\n".join([*parts, "## Views", _table("View | Meaning | Columns", views)]) + "\n"


def _findings_page() -> str:
    parts = [
        "# Findings and checks",
        f"{_GENERATED} Both are worked out during ingest and are rows of `findings` and `checks`.",
    ]
    rules_of = {f"`{family.kind}` runs": [*family.findings.finders] for family in FAMILIES} | {"Any run": [STALL]}
    for title, rules in rules_of.items():
        if rules:
            rows = ((f"`{rule.name}`", rule.kind, rule.severity, rule.summary) for rule in rules)
            parts += [f"## {title}", _table("Rule | Kind | Severity | When", rows)]
    checks = {name: text for family in FAMILIES for name, text in family.checks.descriptions.items()}
    parts += [
        "## llama.cpp failures",
        "What follows an error decides. It is harmless where the same load or request goes on to succeed; refused "
        "requests, a lost device and Metal's out-of-memory count even then. "
        "The first specific error is the root cause, "
        "and the rest is its evidence. Where the log stops at an error that a retry may follow, it is a warning.",
        _table(
            "Rule | Kind | Meaning | Advice",
            ((f"`{name}`", c.kind, c.message, c.advice) for name, c in causes.CAUSES.items()),
        ),
        "## Checks",
        "An identity allows only the log's rounding, carried through the arithmetic. "
        "Figures measured separately allow 2%. "
        "A check is `unverifiable` where the log lacks an input.",
        _table("Check | Derived from", ((f"`{name}`", text) for name, text in checks.items())),
    ]
    return "\n\n".join(parts) + "\n"


def pages() -> dict[str, str]:
    return {"tables.md": _tables_page(), "findings.md": _findings_page()}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent.parent / "docs" / name).write_text(text, "utf-8")

"""Write the pages of docs/ that come from the code: python -m scripts.write_docs"""

from collections.abc import Iterable
from pathlib import Path

from logscope.diagnose.causes import CAUSES
from logscope.diagnose.shapes import SHAPES
from logscope.diagnose.stalls import STALL
from logscope.families import FAMILIES, TABLES
from logscope.runs.failures import STOPPED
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
    parts.append("## Views")
    for view in schema.views():
        meanings = ((f"`{name}`", text) for name, text in view.columns.items())
        parts += [f"### {view.name}", view.comment, _table("Column | Meaning", meanings)]
    return "\n\n".join(parts) + "\n"


def _findings_page() -> str:
    parts = [
        "# Findings and checks",
        f"{_GENERATED} Both are worked out during ingest and are rows of `findings` and `checks`.",
    ]
    rules_of = {f"`{family.kind}` runs": [*family.findings.finders] for family in FAMILIES} | {
        "Any run": [STALL, STOPPED]
    }
    for title, rules in rules_of.items():
        if rules:
            rows = ((f"`{rule.name}`", rule.kind, rule.severity, rule.summary) for rule in rules)
            parts += [f"## {title}", _table("Rule | Kind | Severity | When", rows)]
    parts.append("[Failures](failures.md) says when an error counts. Advice is put in each program's own words.")
    signs_of = {"Shapes of error": SHAPES, "Causes in any program": CAUSES}
    for title, signs in (signs_of | {f"Causes in `{f.kind}` runs": dict(f.own_error_rules) for f in FAMILIES}).items():
        if signs:
            meanings = ((f"`{sign.rule}`", sign.kind, sign.message) for sign in signs.values())
            parts += [f"## {title}", _table("Rule | Kind | Meaning", meanings)]
    checks = {name: text for family in FAMILIES for name, text in family.checks.descriptions.items()}
    parts += [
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

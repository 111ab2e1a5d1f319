"""Write the pages of docs/ that come from the code: python -m scripts.write_docs"""

from collections.abc import Iterable
from pathlib import Path

from logscope.diagnose import distances
from logscope.diagnose.causes import CAUSES
from logscope.diagnose.observations import Seen
from logscope.diagnose.rules import RULES, SUCCESS, Rule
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
    parts.append("[Verdicts](verdicts.md) says when an error counts. Advice is put in each program's own words.")
    errors_of = {"Shapes of error": SHAPES, "Causes in any program": CAUSES}
    for title, errors in (
        errors_of | {f"Causes in `{f.kind}` runs": dict(f.own_error_rules) for f in FAMILIES}
    ).items():
        if errors:
            meanings = ((f"`{error.name}`", error.kind, error.message) for error in errors.values())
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


def _rule_row(rule: Rule) -> tuple[str, ...]:
    at = ["a success"] * (set(SUCCESS) <= set(rule.at))
    at += [f"`{seen.name.lower()}`" for seen in rule.at if not (at and seen in SUCCESS)]
    finding = f"{rule.severity} of a request" if rule.scope == "request" else rule.severity or "nothing" * bool(rule.at)
    return f"`{rule.name}`", ", ".join(at), rule.fits.__doc__ or "", finding, rule.outcome or ""


def _verdicts_page() -> str:
    own = [rule for family in FAMILIES for rule in family.run.own_rules]
    kinds = {rule: ", ".join(f.kind for f in FAMILIES if rule in f.run.own_rules) for rule in own}
    header = "Rule | Tried at | When | The incident is | Outcome"
    parts = [
        "# Verdicts",
        f"{_GENERATED} Errors within {distances.NEAR} messages of each other are one incident, and so are all from "
        "the line where a program gives up to its exit. A traceback's frames, blank lines and other programs' lines "
        "do not count as distance. A line that only repeats an outcome joins the last undecided incident at any "
        "distance.",
        "An incident weighs as much as its heaviest line. From light to heavy, that is a **complaint** (an error's "
        "words with no level, such as `init: failed to …`), an **error** (an error's level, `Error:`, or an "
        "exception), **giving up** (a fatal cause or a bad exit status) and **death** (a signal, an abort or a "
        "panic). A rule that speaks of an error does not fit a complaint, and a warning counts only just before an "
        "error.",
        "A first or second retry lowers an error to a complaint. A stop is orderly unless it comes within "
        f"{distances.NEAR} messages of an undecided error. A status of 500 or more is an error; one from 400 to 499 "
        "is none, and only answers an error above it.",
        "An incident waits for an observation at which a rule fits it, and the first that fits says what it was. Rules "
        "with no observation are tried on the whole run, at its end. The run's outcome is that of the first rule with "
        "an outcome that has fitted, and `runs.decided_by` holds its name.",
        _table(header, map(_rule_row, RULES)),
        "A family's own rules are tried at the run's end, before the others.",
        _table(f"Family | {header}", ((names, *_rule_row(rule)) for rule, names in kinds.items())),
        "## Observations",
        f"A success is any of {', '.join(f'`{seen.name.lower()}`' for seen in SUCCESS)}. `alive` overcomes only a "
        "plain error line; `progress` and `answered` any error short of giving up; and the others everything but an "
        "engine's own report that it is dead.",
        _table("Observation | Means", ((f"`{seen.name.lower()}`", seen.value) for seen in Seen)),
    ]
    return "\n\n".join(parts) + "\n"


def pages() -> dict[str, str]:
    return {"tables.md": _tables_page(), "findings.md": _findings_page(), "verdicts.md": _verdicts_page()}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent.parent / "docs" / name).write_text(text, "utf-8")

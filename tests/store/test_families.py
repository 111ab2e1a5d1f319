"""The core knows a family only through FAMILIES. import-linter holds that for imports, and this for SQL."""

import re

from logscope.families import FAMILIES, TABLES
from logscope.store import schema
from logscope.tables import core
from logscope.tables.define import TABLE_OF
from tests.helpers import ROOT

# The dashboard's pages have charts of each family, and so their queries.
NOT_CORE = ("logscope/families/", "logscope/answers/pages/")


def test_no_query_of_the_core_names_a_familys_table_or_view():
    paths = [path for path in (ROOT / "logscope").rglob("*") if path.suffix in (".py", ".sql")]
    texts = {path: path.read_text() for path in paths if not path.relative_to(ROOT).as_posix().startswith(NOT_CORE)}
    tables = TABLES.keys() - {TABLE_OF[row].name for row in core.TABLES}
    views = {view.name for view in schema.views()} - set(re.findall(r"CREATE VIEW (\w+)", "".join(texts.values())))
    assert {"submissions", "speeds"} <= tables | views
    kinds = "|".join(family.kind for family in FAMILIES)
    named = re.compile(rf"(?:FROM|JOIN) (?:{'|'.join(tables | views)})\b|kind (?:=|<>|IN) \(?'(?:{kinds})'")
    assert {str(path): found for path, text in texts.items() if (found := named.findall(text))} == {}

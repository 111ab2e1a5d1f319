"""Methods that answer questions."""

from typing import TYPE_CHECKING

import polars as pl

from logscope.answers import compare, explain, lookup, report
from logscope.answers.times import When, moment
from logscope.api.base import Base, PathLike, one_of
from logscope.families import FAMILY_OF
from logscope.ingest.upgrade import up_to_date
from logscope.store.reader import Parameters

if TYPE_CHECKING:
    pass


class Asking(Base):
    def sql(
        self, query: str, parameters: Parameters = (), *, limit: int | None = None, timeout_s: float = 60
    ) -> pl.DataFrame:
        """One read-only SELECT. It cannot read or write other files."""
        with up_to_date(self.path) as reader:
            return reader.select(query, parameters, limit, timeout_s)

    def runs(self, *, outcome: str | None = None, kind: str | None = None, since: When | None = None) -> pl.DataFrame:
        """Runs, the newest first, each with the kind of its root cause. `since` leaves out those with no date."""
        one_of("outcome", outcome, "succeeded", "failed", "incomplete")
        one_of("kind", kind, *FAMILY_OF)
        start = moment(since)
        with up_to_date(self.path) as reader:
            return lookup.runs(reader, outcome, kind, start)

    def unparsed(self, *, limit: int = 50) -> pl.DataFrame:
        """Unrecognised lines grouped by shape, the most frequent first."""
        with up_to_date(self.path) as reader:
            return lookup.unparsed(reader, limit)

    def explain(self, run: PathLike) -> list[explain.Explanation]:
        """One explanation for a run, or one for each run of a file or folder, failures first."""
        run_ids = self._find(run)
        with up_to_date(self.path) as reader:
            return explain.explain(reader, run_ids)

    def compare(self, a: PathLike, b: PathLike) -> compare.Comparison:
        """How B differs from A. Runs with no timing in common are an error."""
        first, second = self._find_one(a), self._find_one(b)
        with up_to_date(self.path) as reader:
            return compare.compare(reader, first, second)

    def report(self, run: PathLike, *, mask: bool = True) -> str:
        """Markdown for a bug report."""
        explanations = self.explain(run)
        with up_to_date(self.path) as reader:
            return "\n".join(report.report(reader, explanation, mask=mask) for explanation in explanations)

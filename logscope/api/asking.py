"""Methods that answer questions."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from logscope.answers import compare, explain, lookup, notes, report, unparsed
from logscope.answers.times import When, moment
from logscope.api.base import PathLike, one_of
from logscope.api.fleet import Tracking
from logscope.families import FAMILY_OF
from logscope.ingest.upgrade import up_to_date
from logscope.store.reader import Parameters


class Asking(Tracking):
    def sql(
        self,
        query: str,
        parameters: Parameters = (),
        *,
        limit: int | None = None,
        timeout_s: float = 60,
        frames: Mapping[str, Any] | None = None,
    ) -> pl.DataFrame:
        """One read-only SELECT. It cannot read or write other files.

        `frames` are your own Polars, pandas or Arrow tables, by the names that the query gives them.
        """
        with up_to_date(self.path) as reader, reader.joined_by(frames or {}):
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
            return unparsed.unparsed(reader, limit)

    def explain(self, run: PathLike) -> list[explain.Explanation]:
        """One explanation for a run, or one for each run of a file, folder or fingerprint, failures first."""
        if fingerprint := self._fingerprint(run):
            with up_to_date(self.path) as reader:
                return explain.explain(reader, notes.runs_of(reader, fingerprint))
        with self._found(run) as (reader, run_ids):
            return explain.explain(reader, run_ids)

    def compare(self, a: PathLike, b: PathLike) -> compare.Comparison:
        """How B differs from A. Runs with no timing in common are an error."""
        first, second = self._find_one(a), self._find_one(b)
        with up_to_date(self.path) as reader:
            return compare.compare(reader, first, second)

    def report(self, run: PathLike, *, mask: bool = True, all_runs: bool = False) -> str:
        """Markdown for a bug report. Of several runs it shows a summary and examples, unless `all_runs`."""
        explanations = self.explain(run)
        with up_to_date(self.path) as reader:
            return report.report(reader, explanations, mask=mask, every=all_runs)

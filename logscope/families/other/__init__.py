"""Any other program. Its log is a run only where it holds an error."""

import re

from logscope.diagnose.error_rules import Weight
from logscope.diagnose.findings import RuleSet
from logscope.runs.failures import failures
from logscope.runs.family import Family
from logscope.runs.open_run import OpenRun, on
from logscope.tables.core import HttpRequest

_PROBE = re.compile(r"health|ready|live|ping|status|metrics|models|^/$")


class OtherRun(OpenRun):
    is_up = False

    @on("ready")
    def on_ready(self) -> None:
        latest = self.incidents.latest()
        if not (latest and latest.position == self.position):
            self.is_up = True
            self.incidents.survived(Weight.ERROR)

    @on("went_well")
    def on_went_well(self) -> None:
        """Such words say little of an earlier error, unless that was being tried again."""
        if self.incidents.open and self.incidents.open.retry_lines:
            self.on_ready()

    def is_work(self, request: HttpRequest) -> bool:
        return request.method != "GET" or not _PROBE.search(request.path or "")

    def close(self) -> None:
        self.run.outcome = self.incidents.close(
            self.position,
            has_succeeded=self.is_up or self.incidents.has_served,
            trusts_suspects=self.run.stream is None,  # in a system's log, every service has a last line
        )


FAMILY = Family(kind="other", run=OtherRun, findings=RuleSet(failures=failures))

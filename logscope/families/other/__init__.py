"""Any other program. Its log is a run only where it holds an error."""

import re

from logscope.diagnose.error_rules import Weight
from logscope.diagnose.findings import RuleSet
from logscope.diagnose.incidents import Incident
from logscope.diagnose.observations import Seen
from logscope.diagnose.rules import UNPROVEN, End, Rule
from logscope.runs.failures import failures
from logscope.runs.family import Family
from logscope.runs.handlers import on
from logscope.runs.open_run import OpenRun
from logscope.tables.core import HttpRequest

_PROBE = re.compile(r"health|ready|live|ping|status|metrics|models|^/$")


def quiet_service(incident: Incident, end: End) -> bool:
    """It is a complaint of an unknown service in a system's log, where being its last line proves nothing."""
    return end.run.row.stream is not None and incident.weight == Weight.SUSPECT and not incident.retry_lines


class OtherRun(OpenRun):
    own_rules = (Rule(quiet_service, (Seen.END,), "warning", ending=UNPROVEN),)
    is_up = False

    @on("ready")
    def on_ready(self) -> None:
        latest = self.diagnosis.latest
        if not (latest and latest.errors[-1].position == self.position):
            self.is_up = True
            self.saw(Seen.PROGRESS)

    @on("went_well")
    def on_went_well(self) -> None:
        """A line that reports success clears an earlier error only if that was being retried."""
        if self.diagnosis.latest and self.diagnosis.latest.retry_lines:
            self.on_ready()

    def is_work(self, request: HttpRequest) -> bool:
        return request.method != "GET" or not _PROBE.search(request.path or "")

    def close(self) -> None:
        self.judge(has_succeeded=self.is_up or self.diagnosis.has_served)


FAMILY = Family(kind="other", run=OtherRun, findings=RuleSet(failures=failures))

"""Any other program. Its log is a run only where it holds an error or a success."""

import re

from logscope.diagnose.distances import NEXT_TO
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
    answers = 0
    finish_position: int | None = None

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

    @on("finished")
    def on_finished(self) -> None:
        """A step may end in the same words, so they count only as the log's last, and undo no error."""
        if not self.diagnosis.has_exception:
            self.finish_position = self.position
            self.saw(Seen.ALIVE)
        self.on_went_well()

    def is_work(self, request: HttpRequest) -> bool:
        return request.method != "GET" or not _PROBE.search(request.path or "")

    def answered(self, request: HttpRequest) -> None:
        self.answers += (request.status or 400) < 400
        super().answered(request)

    def close(self) -> None:
        has_finished = self.finish_position is not None and self.position - self.finish_position <= NEXT_TO
        is_server = self.is_up or self.diagnosis.has_served or bool(self.answers)
        self.judge(has_succeeded=is_server or has_finished, is_server=is_server)


FAMILY = Family(kind="other", run=OtherRun, findings=RuleSet(failures=failures))

"""A server's start that neither became ready nor failed, and what it was waiting for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from logscope.diagnose.findings import Found, quote
from logscope.runs.handlers import on

if TYPE_CHECKING:
    from logscope.runs.open_run import OpenRun

_LOOK_AT_IT = (
    "If the process is still there, `py-spy dump` or gdb shows where it stands. If it is gone, its supervisor's log or "
    "the kernel's (dmesg) says who ended it: often a time limit for the start that is too short."
)
# What it waited for, and what to do.
_WAITS = {
    "lock": (
        "a build lock that no worker in this log holds",
        "A start that was killed while it compiled leaves its lock behind. With no server running, delete {path}.",
    ),
    "build": (
        "a kernel build",
        "Allow the start more time, and keep the compiled kernels on a volume that outlives the container, so that "
        "they are built once. If it was killed while it compiled, delete the build's lock file first.",
    ),
    "peer": (
        "another process or node",
        "Check that every worker and node started, and that they reach each other: run with NCCL_DEBUG=INFO, and set "
        "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME. On one machine, NCCL_P2P_DISABLE=1 rules out peer-to-peer links.",
    ),
    "download": (
        "a download",
        "Download the model beforehand, to a volume that outlives the container; or check the network and any proxy.",
    ),
    "weights": (
        "the weights to be read",
        "Allow the start more time, or keep the model on a local SSD.",
    ),
}


@dataclass(slots=True)
class Waits:
    """The latest sign of what a start is waiting for. Any progress of the start clears it."""

    run: "OpenRun"
    what: str | None = None
    line: int = 0
    path: str | None = None
    builds: set[str] = field(default_factory=set)  # begun and not finished

    def begin(self, what: str) -> None:
        self.what, self.line = what, self.run.line

    @on("waits_for_peer", "waits_for_download")
    def on_wait(self, rule: str) -> None:
        self.begin(rule.removeprefix("waits_for_"))

    @on("waits_for_lock")
    def on_lock(self, path: str | None) -> None:
        self.path = path
        self.begin("build" if self.builds else "lock")

    @on("build_began")
    def on_build_began(self, name: str | None) -> None:
        if not self.run.diagnosis.has_served:
            self.builds.add(name or "")
        self.begin("build")

    @on("build_ended")
    def on_build_ended(self, name: str | None) -> None:
        self.builds.discard(name or "")
        self.what = "build" if self.builds else None


def never_ready(run: "OpenRun") -> Iterator[Found]:
    """The log ends in a server's start. It is counted beside failures, unless the log still grows."""
    return iter(()) if run.stop_line or run.next_line or run.restart_line else _unready(run)


def ended_unready(run: "OpenRun") -> Iterator[Found]:
    """A server was stopped, or started again, before it was ready. It is counted beside failures."""
    return _unready(run) if run.stop_line or run.next_line or run.restart_line else iter(())


def _unready(run: "OpenRun") -> Iterator[Found]:
    is_retried = run.next_line and run.row.decided_by == "retry_open"  # by its host, and the next run tells the rest
    if not (run.is_starting and run.row.outcome == "incomplete") or is_retried:
        return
    waits, (phase, line) = run.waits, run.last_phase
    ending = "was stopped" if run.stop_line else "was started again" if run.next_line else "falls silent"
    message, advice = f"The server never became ready: it {ending} in {phase}", _LOOK_AT_IT
    if waits.what:
        what, advice = _WAITS[waits.what]
        message += f", while it waited for {what}"
        advice = advice.format(path=quote(waits.path or "the lock file"))
    yield Found(
        waits.line if waits.what else line,
        f"{message}.",
        advice,
        [number for number in (line, run.stop_line) if number],
        subject=phase,
        group="never_ready",
        signature=waits.what or phase,
    )

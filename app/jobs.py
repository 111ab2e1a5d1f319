"""A replay, tuning or search in the background. It is kept on disk, so a dashboard that is started again finds it."""

import atexit
import hashlib
import json
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
import streamlit as st

from logscope.app import markup, ui, url
from logscope.errors import LogscopeError
from logscope.replay import cache

_STARTING = threading.Lock()
_STOP_WAIT_S = 30
NAMES = {"replay": "replay", "cure": "cure search", "tune": "tuning", "bisect": "bisection"}


def _file(name: str) -> Path:
    """Each database has one job at a time, since two would spoil each other's timings."""
    return cache.folder() / "jobs" / hashlib.sha256(ui.database().path.encode(errors="replace")).hexdigest()[:16] / name


@dataclass(frozen=True)
class Job:
    action: str  # a key of NAMES
    run_id: str
    run_name: str
    budget_s: float
    pid: int
    started: float  # with the pid, it tells the process from a later one

    def _process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    @property
    def is_running(self) -> bool:
        return self._process() is not None

    @property
    def was_cancelled(self) -> bool:
        return _file("cancelled").exists()

    @property
    def has_result(self) -> bool:
        """The command stores its result, and then prints it. It prints an error as JSON too."""
        try:
            return "error" not in json.loads(_file("result.json").read_text("utf-8"))
        except (OSError, ValueError):
            return False

    def said(self) -> list[str]:
        return _file("log").read_text("utf-8", "replace").strip().splitlines() or ["Planning"]

    def progress(self) -> str:
        return self.said()[-1]

    def link(self, caption: str) -> markup.Html:
        return markup.link(caption, url.to("replay", id=self.run_id))

    def error(self) -> str:
        _, found, message = _file("log").read_text("utf-8", "replace").rpartition("error: ")
        return message if found else f"It ended without a result. Its last words: {self.progress()}"

    def cancel(self) -> None:
        """The command cleans up after itself."""
        if process := self._process():
            _file("cancelled").touch()
            with suppress(psutil.NoSuchProcess):
                process.terminate()
            deadline = time.monotonic() + _STOP_WAIT_S
            while self.is_running and time.monotonic() < deadline:
                time.sleep(0.05)


def latest() -> Job | None:
    try:
        return Job(**json.loads(_file("job.json").read_text("utf-8")))
    except (OSError, ValueError, TypeError):
        return None


def start(action: str, run_id: str, run_name: str, budget_s: float, flags: Sequence[str]) -> None:
    command = ["replay", "--try-fix"] if action == "cure" else [action]
    arguments = [sys.executable, "-P", "-m", "logscope", *command, f"--db={ui.database().path}", "--format=json"]
    with _STARTING:
        if (other := latest()) and other.is_running:
            return
        try:
            _file("").mkdir(parents=True, exist_ok=True)
            _file("cancelled").unlink(missing_ok=True)
            with _file("result.json").open("w") as result, _file("log").open("w") as log:
                process = psutil.Popen(
                    [*arguments, *flags, run_id], stdin=subprocess.DEVNULL, stdout=result, stderr=log
                )
            job = Job(action, run_id, run_name, budget_s, process.pid, process.create_time())
            atexit.register(job.cancel)
            threading.Thread(target=process.wait, daemon=True).start()  # so that it leaves no zombie
            _file("job.json").write_text(json.dumps(asdict(job)), "utf-8")
        except OSError as error:
            raise LogscopeError(f"{_file('')}: {error.strerror}; set $LOGSCOPE_CACHE to a writable folder") from error


@st.fragment(run_every=2)  # seldom, since it runs beside the work that is timed
def _follow(job: Job) -> None:
    if not job.is_running:
        st.rerun()
    with st.container(horizontal=True, vertical_alignment="center"):
        elapsed = max(0.0, time.time() - job.started)
        st.progress(min(1.0, elapsed / job.budget_s), f"{elapsed:.0f} s of at most {job.budget_s:.0f} s", width=220)
        markup.show(f"The {NAMES[job.action]} for ", job.link(job.run_name), f": {job.progress()}")
        if not ui.is_read_only() and st.button("Cancel"):
            job.cancel()
            st.rerun()


def show_latest(page: str) -> None:
    """At the foot of every page, where scrolling does not hide it: its progress, then its end until that is seen."""
    if not (job := latest()):
        return
    if job.is_running:
        st.session_state["awaited_job"] = job
        with st.bottom:
            _follow(job)
    elif st.session_state.get("awaited_job") == job:
        is_shown = url.get("id") == job.run_id and (page == "Replay" or (page, job.action) == ("Run", "cure"))
        if is_shown or job.was_cancelled:
            st.session_state["ended_job"] = st.session_state.pop("awaited_job") if is_shown else None
            return
        with st.bottom, st.container(horizontal=True, vertical_alignment="center"):
            ending = " has ended. " if job.has_result else " has failed. "
            markup.show(f"The {NAMES[job.action]} for {job.run_name}{ending}", job.link("See the result"))
            st.button("Dismiss", on_click=lambda: st.session_state.pop("awaited_job"))


def show_failure(job: Job) -> None:
    """Of one that has ended. A result is in the database."""
    if job.has_result:
        return
    if job.was_cancelled:
        st.info(f"The last {NAMES[job.action]} was cancelled.")
    else:
        ui.refused(job.error())

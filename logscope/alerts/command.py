"""Run the user's command for an alert. Log text reaches it only on stdin."""

import logging
import os
import signal
import subprocess
from contextlib import suppress

from logscope.alerts.storms import Alert

TIME_LIMIT_S = 15
_STDERR = 2


def run(command: str, alert: Alert) -> None:
    """Whatever goes wrong is reported, not raised."""
    if problem := _problem(command, alert.as_json() + "\n"):
        logging.getLogger("logscope").warning("error: the --on-failure command %s, for run %s", problem, alert.run_id)


def _problem(command: str, line: str) -> str | None:
    try:
        # Its output stays out of the stream of alerts. In its own session, it can be ended with all that it started.
        process = subprocess.Popen(command, shell=True, stdin=subprocess.PIPE, stdout=_STDERR, start_new_session=True)
    except OSError as error:
        return f"could not start ({error.strerror})"
    with process:
        try:
            process.communicate(line.encode(), timeout=TIME_LIMIT_S)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return f"was stopped after {TIME_LIMIT_S} s"
    return f"exited with status {process.returncode}" if process.returncode else None

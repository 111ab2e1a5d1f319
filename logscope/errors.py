"""What logscope raises for a mistake in its input."""

import shlex
import sys

PIP = f"{shlex.quote(sys.executable)} -m pip"  # the `pip` on PATH may be another Python's


def how_to_install(extra: str) -> str:
    return f'in the checkout, run: {PIP} install ".[{extra}]"'


class LogscopeError(Exception):
    """A refused input. The message names the thing and the cause, and is fit to show as it is."""


class StoreError(LogscopeError):
    """The database, not a log, is at fault, so going on to the next file would not help."""

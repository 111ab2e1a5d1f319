"""Arguments in, text out. Thin over the Python API."""

import atexit
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Sequence

from logscope.cli import output
from logscope.errors import LogscopeError


def run(arguments: Sequence[str]) -> int:
    """One command, with its exit status. It leaves the process as it finds it."""
    from logscope.cli.commands import app

    output.has_printed_json = False
    try:
        app(arguments, prog_name="logscope")
    except SystemExit as stop:
        return int(stop.code or 0)
    except LogscopeError as error:
        output.tell(f"error: {error}")
        if re.search(r"--format[ =]json\b", " ".join(arguments).partition(" -- ")[0]) and not output.has_printed_json:
            output.print_json({"error": str(error)})
        return 1
    finally:
        sys.stdout.flush()
    return 0


def main() -> None:
    # Imports and grammars make many lasting objects, and collecting among them is a tenth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # So that a stop from outside cleans up as Ctrl-C does, also in a background job, where that is ignored.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, signal.default_int_handler)
    try:
        sys.exit(run(sys.argv[1:]))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except BaseException as error:
        # Output that cannot be written, or a value that Polars cannot show, such as an infinite timestamp.
        if not isinstance(error, OSError | OverflowError) and not type(error).__module__.startswith(("polars", "pyo3")):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"error: {type(error).__name__}: {error}")

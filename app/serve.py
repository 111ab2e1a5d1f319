"""Start Streamlit, on loopback and without usage statistics unless told otherwise."""

import os
import socket
import sys
from importlib import import_module
from pathlib import Path

from logscope.errors import LogscopeError
from logscope.safe_text import is_loopback


def environment(database: str, host: str, allow_writes: bool) -> dict[str, str]:
    """Uploads and replays act on this machine, so others get them only if the user says so."""
    return {"LOGSCOPE_DB": database, "LOGSCOPE_READ_ONLY": "" if allow_writes or is_loopback(host) else "1"}


def serve(database: str, host: str, port: int, allow_writes: bool) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise LogscopeError(
            f"cannot listen on {host}, port {port} ({error.strerror}); choose another --port or --host"
        ) from error
    from streamlit.web import cli

    for name in ("app.families", "app.replay_form", "answers.digest.gather"):  # or the first page would wait for them
        import_module(f"logscope.{name}")
    os.environ.update(environment(database, host, allow_writes))
    options = {
        "server.address": host,
        "server.port": port,
        "server.headless": True,
        "server.fileWatcherType": "none",
        "runner.magicEnabled": False,
        "runner.postScriptGC": False,  # a full collection after every page and every look for new data
        "browser.gatherUsageStats": False,
        "logger.hideWelcomeMessage": True,  # which would look this machine's address up on the internet
        "client.toolbarMode": "viewer",
        "client.showErrorLinks": "false",
    }
    flags = [f"--{key}={value}" for key, value in options.items()]
    if is_loopback(host):  # so that a web page cannot reach the app through a name that it points at loopback
        flags += [f"--server.allowedHosts={name}" for name in (host, "localhost")]
    mode = " (read-only; see --allow-writes)" if os.environ["LOGSCOPE_READ_ONLY"] else ""
    print(
        f"Dashboard at http://{f'[{host}]' if ':' in host else host}:{port}{mode}. Ctrl-C stops it.",
        file=sys.stderr,
        flush=True,
    )
    cli.main(["run", str(Path(__file__).with_name("main.py")), *flags], standalone_mode=False)

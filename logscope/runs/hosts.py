"""Hosts whose engines have streams of their own, such as llama-server's router and LocalAI."""

import re
from collections.abc import Mapping

from logscope.runs.open_run import OpenRun

# A host puts the engine's port in front of its lines: `[42535]`, or `GRPC(name-127.0.0.1:42535)`.
_ENGINE_STREAM = re.compile(r"(.*)/([0-9]{4,5}|[^/]+-[0-9.]+:[0-9]+)")
_NAMED_MODEL = re.compile(r"""(?:name=|[Mm]odel[ =](?!name=))["']?([^ "',]+)""")
MOST_ENGINES = 64


def host_and_address(stream: str) -> tuple[str, str] | None:
    """For an engine's stream, its host's stream and the host's name for it."""
    return (found[1], found[2]) if (found := _ENGINE_STREAM.fullmatch(stream)) else None


def reported_engine(host: OpenRun | None, engines: Mapping[str, OpenRun], error: str) -> OpenRun | None:
    """The engine that a host's error is about: the one that it names, else one that has just given up."""
    by_name = {address.rpartition("-")[0]: run for address, run in engines.items()}
    if host:
        by_name |= {name: engines[port] for name, port in host.engine_ports.items() if port in engines}
    if named := next((by_name[name] for name in _NAMED_MODEL.findall(error) if name in by_name), None):
        return named
    latest = list(engines.values())[-1]
    return latest if latest.diagnosis.has_given_up and not (host and host.line > latest.line) else None

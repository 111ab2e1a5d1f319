"""What log services call an entry's message, its time and its origin, in a table's header or as JSON keys."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

# In lower case, letters only, the likeliest first.
_MESSAGES = (
    *("message", "msg", "line", "log", "logmessage", "logentry", "logline", "logtext", "logs", "eventmessage"),
    *("textpayload", "content", "raw", "body", "text"),
)
_TIMES = (
    *("tsns", "timestamp", "time", "date", "datetime", "ts", "dt", "timegenerated", "timecreated", "eventtime"),
    *("logtime", "logdate", "generatedat", "createdat", "loggedat", "receivedat", "timestampms", "timems"),
    "asctime",
)
_ORIGINS = (
    ("host", "hostname", "instance"),
    ("service", "servicename", "app", "unit", "job"),
    ("pod", "podname", "kspodname", "kubernetespodname", "serviceinstanceid", "taskarn", "taskid", "allocid"),
    ("container", "containername", "kscontainername", "kubecontainername", "containerid"),
    ("logstream", "logstreamname"),
)


class Fields(NamedTuple):
    message: str | None
    time: str | None
    origin: tuple[str, ...]


@lru_cache(maxsize=256)
def fields_among(names: tuple[str, ...]) -> Fields:
    plain = {re.sub(r"\(.*\)|[^a-z]", "", name.lower()).removesuffix("utc"): name for name in names}

    def first(wanted: Iterable[str]) -> str | None:
        return next((plain[name] for name in wanted if name in plain), None)

    return Fields(first(_MESSAGES), first(_TIMES), tuple(filter(None, map(first, _ORIGINS))))


def stream_of(labels: Mapping[str, Any]) -> str:
    """Entries from different hosts, services or pods are different processes."""
    values = [labels[name] for name in fields_among(tuple(labels)).origin]
    return "".join("/" + value.strip('" ') for value in values if isinstance(value, str) and value)


def file_stream(labels: Mapping[str, Any]) -> str:
    """Where a collector's labels name no pod or container, each file that it follows is another process's."""
    is_told_apart = any(re.search("pod|container|instance_id", name) for name in labels)
    name = None if is_told_apart else labels.get("filename") or labels.get("log_file_path")
    return "/" + name.strip("/") if isinstance(name, str) else ""


def journal_stream(entry: Mapping[str, Any]) -> str:
    name, pid = entry.get("SYSLOG_IDENTIFIER") or entry.get("_COMM"), entry.get("_PID") or entry.get("SYSLOG_PID")
    return f"/{name or 'process'}[{pid}]" if pid else f"/{name}" if name else ""

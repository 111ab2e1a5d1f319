"""The log entries in the JSON that log services, container runtimes and loggers write."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from logscope.parse.records.fields import fields_among, file_stream, journal_stream, stream_of

# Where an answer keeps its entries: CloudWatch, Datadog, Loki, Elasticsearch, Splunk, Google and the platform.
_HOLDERS = (
    *("logs", "events", "logEvents", "results", "result", "data", "attributes", "content"),
    *("hits", "_source", "entries", "rows", "records", "items"),
)
# A collector such as Fluent Bit sends JSON, which these keys then hold as an object.
_PAYLOADS = ("@message", "message", "jsonPayload")


@dataclass(slots=True)
class Wrapped:
    text: str
    stamp: Any = None
    level: Any = None
    stream: str = ""
    clock_s: float | None = None
    is_unordered: bool = False  # only its time tells its place among the others


def entries(value: Any) -> Iterator[Wrapped]:
    if isinstance(value, list):
        if value and all(isinstance(item, dict) and item.keys() == {"field", "value"} for item in value):
            value = [{str(item["field"]): item["value"] for item in value}]  # a row of CloudWatch Logs Insights
        for item in value:
            yield from entries(item)
    elif isinstance(value, dict):
        if isinstance(value.get("stream"), dict) and isinstance(value.get("values"), list):
            yield from _loki_stream(value["stream"], value["values"])
        elif entry := _of_known_program(value) or _of_any_service(value):
            yield entry
        else:
            for key in _HOLDERS:
                yield from entries(value.get(key))


def _loki_stream(labels: dict[str, Any], values: list[Any]) -> Iterator[Wrapped]:
    """Loki lists each set of labels apart, so one process's stdout and stderr, or its levels, are not in order."""
    for value in values:
        if isinstance(value, list) and len(value) > 1 and isinstance(value[1], str):
            yield Wrapped(value[1], value[0], stream=stream_of(labels) + file_stream(labels), is_unordered=True)


def _of_known_program(entry: dict[str, Any]) -> Wrapped | None:
    if isinstance(entry.get("entry"), str):  # the platform
        return Wrapped(entry["entry"], entry.get("timestamp"), entry.get("level"))
    if isinstance(entry.get("log"), str) and not entry.keys() - {"log", "stream", "time", "attrs"}:  # Docker
        return Wrapped(entry["log"], entry.get("time"))
    if (text := _journal_text(entry.get("MESSAGE"))) is not None:
        return Wrapped(text, entry.get("__REALTIME_TIMESTAMP"), stream=journal_stream(entry))
    message = entry.get("msg", entry.get("message"))
    if isinstance(message, str) and "levelname" in entry:  # Python's logging, as vLLM's JSON formatter writes it
        trace = entry["exc_info"] if isinstance(entry.get("exc_info"), str) else ""
        return Wrapped(f"{message}\n{trace}".rstrip(), entry.get("asctime"), entry["levelname"])
    if not isinstance(message, str) or "level" not in entry:
        return None
    stamp, level = entry.get("timestamp", entry.get("time", entry.get("@timestamp"))), entry["level"]
    if entry.get("type") == "log" and isinstance(stamp, int) and 0 <= stamp < 1e15:
        # llama.cpp's --log-jsonl: microseconds since the start, or 0 where stamps are off.
        return Wrapped(message, level=None if level in ("none", "cont") else level, clock_s=stamp / 1e6 or None)
    if "function" not in entry:
        return Wrapped(message, stamp, level, stream_of(entry))
    pairs = (f"{k}={json.dumps(v)}" for k, v in entry.items() if k not in ("msg", "message", "level", "function"))
    return Wrapped(f"{message} | {' '.join(pairs)}", stamp, level)


def _journal_text(message: Any) -> str | None:
    """The journal gives a message with colours in it, or any other unprintable byte, as a list of bytes."""
    if isinstance(message, list) and all(isinstance(byte, int) and 0 <= byte < 256 for byte in message):
        return bytes(message).decode("utf-8", "replace").replace("\0", "")
    return message if isinstance(message, str) else None


def _of_any_service(entry: dict[str, Any]) -> Wrapped | None:
    """A service's own level is left out: Datadog and others call all that goes to stderr an error."""
    if payload := next((key for key in _PAYLOADS if isinstance(entry.get(key), dict)), None):
        entry = {key: value for key, value in entry.items() if key != payload} | entry[payload]
    fields = fields_among(tuple(entry))
    if not fields.message or not isinstance(text := entry[fields.message], str):
        return None
    if not (fields.time or fields.message == "log") or "role" in entry:  # the latter is a turn of a chat
        return None
    labels = next((entry[k] for k in ("labels", "fields", "kubernetes") if isinstance(entry.get(k), dict)), entry)
    if isinstance(tags := entry.get("tags"), list):  # Datadog's, each as name:value
        labels = dict(str(tag).partition(":")[::2] for tag in tags) | labels
    return Wrapped(text, entry.get(fields.time or ""), stream=stream_of(labels))

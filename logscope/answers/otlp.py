"""Send traces to an OpenTelemetry collector over HTTP."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from logging.handlers import BufferingHandler

import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from logscope.answers import spans
from logscope.errors import LogscopeError
from logscope.safe_text import http_url

Hide = Callable[[str], str]
_BATCH_SPANS = 1000
_LONGEST_TEXT = 2000
_LAST_NS = 2**64 - 1
_SCOPE = InstrumentationScope("logscope")


def endpoint(url: str) -> str:
    """A collector's address alone means its usual route."""
    if not (parts := http_url(url)):
        raise LogscopeError(f"{url}: not a collector's URL, such as http://localhost:4318")
    return url if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()


def send(url: str, traces: Iterable[spans.Trace], hide: Hide) -> int:
    """Returns the number of spans."""
    answers: list[requests.Response] = []  # the exporter does not look into an answer of 200
    session = requests.Session()
    session.hooks["response"].append(lambda answer, **_: answers.append(answer))
    exporter, sent, hide = OTLPSpanExporter(endpoint=url, session=session), 0, lru_cache(maxsize=4096)(hide)
    # The exporter gives the cause of a failure only to its log.
    log, complaints = logging.getLogger("opentelemetry.exporter"), BufferingHandler(capacity=1000)
    log.addHandler(complaints)
    try:
        waiting = chain.from_iterable(_converted(trace, hide) for trace in traces)
        while batch := list(islice(waiting, _BATCH_SPANS)):
            complaints.flush()
            if exporter.export(batch) != SpanExportResult.SUCCESS:
                cause = complaints.buffer[0].getMessage() if complaints.buffer else "No cause was given."
                cause = cause.removeprefix("Transient error ").partition(" encountered while")[0]
                raise LogscopeError(
                    f"{url}: the collector is down or refused the spans; {sent:,} were sent before. {cause}"
                )
            rejected, reason = _rejected(answers.pop())
            sent += len(batch) - rejected
            if rejected:
                raise LogscopeError(f"{url}: the collector rejected {rejected:,} spans, and took {sent:,}. {reason}")
    finally:
        log.removeHandler(complaints)
        exporter.shutdown()  # type: ignore[no-untyped-call]
    return sent


def _rejected(answer: requests.Response) -> tuple[int, str]:
    """How many of a batch's spans the collector did not take, and why."""
    body = ExportTraceServiceResponse()
    with suppress(DecodeError, json_format.ParseError):
        if "json" in answer.headers.get("Content-Type", ""):
            json_format.Parse(answer.text, body, ignore_unknown_fields=True)
        else:
            body.ParseFromString(answer.content)
    return body.partial_success.rejected_spans, body.partial_success.error_message or "No cause was given."


def _converted(trace: spans.Trace, hide: Hide) -> Iterator[ReadableSpan]:
    run, whole = trace.run, spans.whole(trace)
    # With no date, the run is taken to end when its file was last written.
    origin = run["start"] if run["start"] is not None else (run["modified"] or time.time()) - whole.end
    resource = Resource({"service.name": run["kind"]})
    for span in chain([whole], spans.children(trace)):
        attributes = span.attributes | {
            "logscope.times_inferred": not span.is_placed,
            "logscope.date_inferred": run["start"] is None or bool(run["date_inferred"]),
            "error.type": span.error.category if span.error else None,
        }
        if span.seconds is None:
            attributes["logscope.duration_inferred"] = True
        end = _nanoseconds(origin, span.end)
        yield ReadableSpan(
            name=hide(span.name)[:_LONGEST_TEXT],
            context=_context(run["run_id"], span.key),
            parent=_context(run["run_id"], span.parent) if span.parent else None,
            resource=resource,
            attributes={name: hide(v) if isinstance(v, str) else v for name, v in attributes.items() if v is not None},
            events=[_event(failure, end, hide) for failure in span.failures],
            kind=SpanKind.SERVER if span.is_request else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR, hide(span.error.message)[:_LONGEST_TEXT]) if span.error else Status(),
            start_time=_nanoseconds(origin, span.start),
            end_time=end,
            instrumentation_scope=_SCOPE,
        )


def _event(failure: spans.Failure, time_ns: int, hide: Hide) -> Event:
    attributes = {"exception.type": failure.category, "exception.message": hide(failure.message)}
    return Event("exception", attributes | failure.attributes, time_ns)


def _nanoseconds(origin: float, offset: float) -> int:
    """A float of seconds since 1970 is exact only to a microsecond, and the protocol's time is unsigned."""
    return min(max(0, (round(origin * 1e6) + round(offset * 1e6)) * 1000), _LAST_NS)


def _context(run_id: str, key: str) -> SpanContext:
    return SpanContext(
        trace_id=int.from_bytes(hashlib.sha256(run_id.encode()).digest()[:16]),
        span_id=int.from_bytes(hashlib.sha256(f"{run_id} {key}".encode()).digest()[:8]),
        is_remote=False,
        trace_flags=TraceFlags(TraceFlags.SAMPLED),
    )

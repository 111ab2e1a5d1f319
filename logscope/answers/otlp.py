"""Send traces to an OpenTelemetry collector over HTTP."""

import hashlib
import logging
import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from logging.handlers import BufferingHandler

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from logscope.answers import spans
from logscope.errors import LogscopeError
from logscope.safe_text import http_url

_BATCH_SPANS = 1000
_LONGEST_TEXT = 2000
_LAST_NS = 2**64 - 1
_SCOPE = InstrumentationScope("logscope")


def endpoint(url: str) -> str:
    """A collector's address alone means its usual route."""
    if not (parts := http_url(url)):
        raise LogscopeError(f"{url}: not a collector's URL, such as http://localhost:4318")
    return url if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()


def send(url: str, traces: Iterable[spans.Trace]) -> int:
    """Returns the number of spans."""
    exporter, sent = OTLPSpanExporter(endpoint=url), 0
    # The exporter gives the cause of a failure only to its log.
    log, complaints = logging.getLogger("opentelemetry.exporter"), BufferingHandler(capacity=1000)
    log.addHandler(complaints)
    try:
        waiting = chain.from_iterable(map(_converted, traces))
        while batch := list(islice(waiting, _BATCH_SPANS)):
            complaints.flush()
            if exporter.export(batch) != SpanExportResult.SUCCESS:
                cause = complaints.buffer[0].getMessage() if complaints.buffer else "No cause was given."
                cause = cause.removeprefix("Transient error ").partition(" encountered while")[0]
                raise LogscopeError(
                    f"{url}: the collector is down or refused the spans; {sent:,} were sent before. {cause}"
                )
            sent += len(batch)
    finally:
        log.removeHandler(complaints)
        exporter.shutdown()  # type: ignore[no-untyped-call]
    return sent


def _converted(trace: spans.Trace) -> Iterator[ReadableSpan]:
    run, whole = trace.run, spans.whole(trace)
    # With no date, the run is taken to end when its file was last written.
    origin = run["start"] if run["start"] is not None else (run["modified"] or time.time()) - whole.end
    resource = Resource({"service.name": run["kind"]})
    for span in chain([whole], spans.children(trace)):
        attributes = span.attributes | {
            "logscope.times_inferred": not span.is_placed,
            "logscope.date_inferred": run["start"] is None,
            "error.type": span.error.category if span.error else None,
        }
        if span.seconds is None:
            attributes["logscope.duration_inferred"] = True
        end = _nanoseconds(origin, span.end)
        yield ReadableSpan(
            name=span.name[:_LONGEST_TEXT],
            context=_context(run["run_id"], span.key),
            parent=_context(run["run_id"], span.parent) if span.parent else None,
            resource=resource,
            attributes={name: value for name, value in attributes.items() if value is not None},
            events=[_event(failure, end) for failure in span.failures],
            kind=SpanKind.SERVER if span.is_request else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR, span.error.message[:_LONGEST_TEXT]) if span.error else Status(),
            start_time=_nanoseconds(origin, span.start),
            end_time=end,
            instrumentation_scope=_SCOPE,
        )


def _event(failure: spans.Failure, time_ns: int) -> Event:
    attributes = {"exception.type": failure.category, "exception.message": failure.message, **failure.attributes}
    return Event("exception", attributes, time_ns)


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

"""Methods that hand what is stored to monitoring systems."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from logscope.answers import spans
from logscope.answers.times import When, moment
from logscope.api.base import Base, silent
from logscope.errors import LogscopeError
from logscope.ingest.upgrade import up_to_date

if TYPE_CHECKING:
    from prometheus_client import Metric

_RUNS_AT_ONCE = 500


class _Collector:
    """Opens the database for each scrape, so that a watcher can write between them."""

    def __init__(self, path: str) -> None:
        self._path = path

    def collect(self) -> "list[Metric]":
        from logscope.answers.metrics import metrics

        with up_to_date(self._path) as reader:
            return list(metrics(reader))


class Monitoring(Base):
    def metrics(self, *, port: int | None = None, on_ready: Callable[[str], None] = silent) -> str:
        """Prometheus' text format. With `port` it is served on loopback until interrupted; `on_ready` gets the URL."""
        from prometheus_client import CollectorRegistry, generate_latest, start_http_server

        registry = CollectorRegistry()
        registry.register(_Collector(self.path))
        text = generate_latest(registry).decode()
        if port is None:
            return text
        try:
            server, _ = start_http_server(port, "127.0.0.1", registry)
        except (OSError, OverflowError) as error:
            raise LogscopeError(f"cannot listen on port {port}: {error.args[-1]}") from error
        with server, suppress(KeyboardInterrupt):
            try:
                on_ready(f"http://127.0.0.1:{server.server_port}/metrics")
                threading.Event().wait()
            finally:
                server.shutdown()
        return text

    def _send_traces(self, url: str, since: When | None) -> int:
        try:
            from logscope.answers import otlp
        except ModuleNotFoundError as error:
            raise LogscopeError('--otlp needs OpenTelemetry; in the checkout, run: pip install ".[otel]"') from error
        target, start = otlp.endpoint(url), moment(since)
        with up_to_date(self.path) as reader:
            run_ids = spans.run_ids(reader, start)
        return otlp.send(target, self._traces(run_ids))

    def _traces(self, run_ids: list[str]) -> Iterator[spans.Trace]:
        """The database is closed while they are sent, so a slow collector holds up no writer."""
        for first in range(0, len(run_ids), _RUNS_AT_ONCE):
            with up_to_date(self.path) as reader:
                some = spans.traces(reader, run_ids[first : first + _RUNS_AT_ONCE])
            yield from some

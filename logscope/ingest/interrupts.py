"""Make sure that Ctrl-C stops an ingest. A library that is interrupted may swallow it, or raise an error of its own."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def noticed() -> Iterator[Callable[[], None]]:
    """Yields a function that raises KeyboardInterrupt again if one has been raised."""
    is_interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    def check() -> None:
        if is_interrupted:
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    handlers = {stop: signal.getsignal(stop) for stop in (signal.SIGINT, signal.SIGTERM) if is_main}
    # An outer `noticed` has a handler of its own, and sees the interrupt that this one raises at its end.
    stops = {stop: handler for stop, handler in handlers.items() if _interrupts(handler)}
    for stop in stops:
        signal.signal(stop, interrupt)
    try:
        yield check
    except Exception:
        check()
        raise
    else:
        check()
    finally:
        for stop, handler in stops.items():
            signal.signal(stop, handler)


def _interrupts(handler: object) -> bool:
    return handler is signal.default_int_handler or getattr(handler, "__module__", None) == __name__

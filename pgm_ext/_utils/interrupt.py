"""Stopping worker threads, which Ctrl-C does not reach: Python raises it in the main thread alone.

`track`, and the kernels' `check_interrupt`, call `check_abandoned`, so every long loop does.
"""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from threading import Event

_departures: ContextVar[tuple[Event, ...]] = ContextVar("departures", default=())


@contextmanager
def worker_context() -> Iterator[Context]:
    """Yield a context for workers to run in. What still runs in it after the block is abandoned."""
    context, departure = copy_context(), Event()
    context.run(_departures.set, (*_departures.get(), departure))
    try:
        yield context
    finally:
        departure.set()


def check_abandoned() -> None:
    """Raise `CancelledError` in a worker whose result nobody waits for."""
    for departure in _departures.get():
        if departure.is_set():
            raise CancelledError

"""Progress bars, which appear only once a loop has run for a while."""

import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from pgmpy import config
from tqdm import tqdm

from pgm_ext._utils.interrupt import check_abandoned

QUIET_SECONDS = 2.0

_Item = TypeVar("_Item")
_wanted = ContextVar("progress_wanted", default=True)


@contextmanager
def showing_progress(wanted: bool) -> Iterator[None]:
    """Hide the bars of every loop within, unless they are `wanted`."""
    token = _wanted.set(wanted and _wanted.get())
    try:
        yield
    finally:
        _wanted.reset(token)


def track(items: Iterable[_Item], description: str, total: int | None = None) -> Iterator[_Item]:
    """Yield `items`, with a bar once the loop has lasted `QUIET_SECONDS`.

    `pgmpy.config.set_show_progress(False)` hides every bar. In a worker thread there is no bar, and
    the loop ends in `CancelledError` once the caller has stopped waiting for it.
    """
    rest = iter(items)
    if threading.current_thread() is not threading.main_thread():
        for item in rest:
            check_abandoned()
            yield item
        return
    if not (config.SHOW_PROGRESS and _wanted.get()):
        yield from rest
        return
    deadline = time.monotonic() + QUIET_SECONDS
    for n_done, item in enumerate(rest, start=1):
        yield item
        if time.monotonic() >= deadline:
            total = len(items) if isinstance(items, Sized) else total
            yield from tqdm(rest, description, total, initial=n_done, leave=False)

"""What runs in another process, and how its warnings reach the caller."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from joblib import parallel_config

from pgm_ext._utils.convergence import warn

Raised: TypeAlias = list[tuple[str, type[Warning]]]

_raised: ContextVar[Raised] = ContextVar("raised")


class Report(NamedTuple):
    """All that a worker sends back: a result per item, and the warnings that they gave."""

    results: list[Any]
    raised: Raised


class _Recorder:
    """Gives each task its own warnings. Filters are global, so a process's tasks share one hook."""

    def __init__(self) -> None:
        self._lock, self._hook, self._n_tasks = threading.Lock(), ExitStack(), 0

    @contextmanager
    def recording(self) -> Iterator[Raised]:
        with self._lock:
            if not self._n_tasks:
                self._install()
            self._n_tasks += 1
        token = _raised.set([])
        try:
            yield _raised.get()
        finally:
            _raised.reset(token)
            with self._lock:
                self._n_tasks -= 1
                if not self._n_tasks:
                    self._hook.close()

    def _install(self) -> None:
        show = warnings.showwarning

        def record(message: Any, category: type[Warning], *place: Any) -> None:
            if (raised := _raised.get(None)) is None:
                show(message, category, *place)
            else:
                raised.append((str(message), category))

        self._hook.enter_context(warnings.catch_warnings())
        warnings.simplefilter("always")  # the caller's filters decide
        warnings.showwarning = record  # type: ignore[assignment]


_recorder = _Recorder()


def report(function: Callable[[Any], Any], items: Sequence[Any]) -> Report:
    """Apply `function` to each item, and note the warnings. Nested work stays in this process."""
    with _recorder.recording() as raised, parallel_config(backend="threading"):
        return Report([function(item) for item in items], raised)


def deal(items: Sequence[Any], n_shares: int) -> list[list[Any]]:
    """Deal the items out like cards, which evens out a trend in their cost."""
    listed = list(items)
    return [listed[first::n_shares] for first in range(min(n_shares, len(listed)))]


def collect(reports: Sequence[Report]) -> list[Any]:
    """Put the results of dealt shares back in order, and issue their warnings here."""
    results = [None] * sum(len(share.results) for share in reports)
    for first, share in enumerate(reports):
        results[first :: len(reports)] = share.results
        for message, category in share.raised:
            warn(message, category)
    return results

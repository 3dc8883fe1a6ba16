"""What runs in another process, and how its warnings reach the caller."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from joblib import parallel_config

from pgm_ext._utils.convergence import warn

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

Raised: TypeAlias = list[tuple[str, type[Warning]]]

_raised: ContextVar[Raised] = ContextVar("raised")


class Report(NamedTuple, Generic[_Result]):
    """All that a worker sends back: a result per item, and the warnings that they gave."""

    results: list[_Result]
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

        def record(message: Warning | str, category: type[Warning], *place: Any) -> None:
            if (raised := _raised.get(None)) is None:
                show(message, category, *place)
            else:
                raised.append((str(message), category))

        self._hook.enter_context(warnings.catch_warnings())
        warnings.simplefilter("always")  # the caller's filters decide
        warnings.showwarning = record  # type: ignore[assignment]


_recorder = _Recorder()


def report(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> Report[_Result]:
    """Apply `function` to each item, and note the warnings. Nested work stays in this process."""
    with _recorder.recording() as raised, parallel_config(backend="threading"):
        return Report([function(item) for item in items], raised)


def deal(items: Sequence[_Item], n_chunks: int) -> list[list[_Item]]:
    """Deal the items out like cards, which evens out a trend in their cost."""
    listed = list(items)
    return [listed[first::n_chunks] for first in range(min(n_chunks, len(listed)))]


def collect(reports: Sequence[Report[_Result]]) -> list[_Result]:
    """Put the results of dealt chunks back in order, and issue their warnings here."""
    results = [result for chunk in reports for result in chunk.results]
    for first, chunk in enumerate(reports):
        results[first :: len(reports)] = chunk.results
        for message, category in chunk.raised:
            warn(message, category)
    return results

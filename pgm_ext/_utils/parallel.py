"""Independent work, on the backend that `joblib.parallel_config` names: by default, threads.

joblib's own loop runs any backend but two. It polls every 10 ms, which is longer than many an
E-step, so threads are driven directly. So is a Dask client, which can then keep data on its
workers, and whose failed tasks joblib would wait for without end.
"""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from multiprocessing.pool import ThreadPool
from operator import itemgetter
from typing import Any, Generic, TypeVar

from joblib import Parallel, delayed, effective_n_jobs

from pgm_ext._utils.internals import (
    Backend,
    Remote,
    active_backend,
    cancel,
    is_dask,
    is_threads,
    submit,
)
from pgm_ext._utils.interrupt import check_abandoned, worker_context
from pgm_ext._utils.progress import track
from pgm_ext._utils.workers import Report, collect, deal, report

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_State = TypeVar("_State")
_Held = TypeVar("_Held")

_CHUNKS_PER_WORKER = 4  # more would balance the load better, but each gets a copy of the function
_PATIENCE = 1.0  # seconds between checks that a cluster still has workers


def parallel_map(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    n_jobs: int | None,
    description: str,
) -> list[_Result]:
    """Apply `function` to each item, and return the results in order.

    Threads do the work, unless `joblib.parallel_config` names another backend; for those,
    `function` must pickle, and should hold no more data than one item needs. Warnings reach the
    caller from any backend. Ctrl-C, or an error in one item, stops the work on the others.
    """
    backend, n_workers = _workers(len(items), n_jobs)
    if backend is None:
        return [function(item) for item in track(items, description)]
    if is_threads(backend):
        with ThreadPool(n_workers) as pool, worker_context() as context:
            outcomes = pool.imap(partial(_attempt, context, function), items)
            return [outcome.result() for outcome in track(outcomes, description, len(items))]
    chunks = deal(items, _CHUNKS_PER_WORKER * n_workers)
    tasks = [partial(report, function, chunk) for chunk in chunks]
    if is_dask(backend):
        return _gather(backend, [submit(backend, task) for task in tasks], description)
    mode = "generator" if backend.supports_return_generator else "list"
    reports = Parallel(n_jobs=n_jobs, return_as=mode)(delayed(task)() for task in tasks)
    try:
        return collect(list(track(reports, description, len(tasks))))
    finally:
        if isinstance(reports, Generator):
            reports.close()  # at which joblib ends any workers that are still busy


class Resident(Generic[_Item]):
    """Items that are visited again and again, each with a state that starts as None.

    On a Dask cluster the items are sent once, and they and their states stay on the workers. If a
    worker dies, Dask rebuilds what it held by replaying the visits.
    """

    def __init__(self, items: Sequence[_Item], n_jobs: int | None, description: str) -> None:
        self._n_jobs, self._description = n_jobs, description
        self._held: list[Any] = [(item, None) for item in items]
        backend, n_workers = _workers(len(items), n_jobs)
        self._cluster = backend if is_dask(backend) else None
        if self._cluster is not None:
            # Tasks rather than scattered data, which would be lost with their worker.
            chunks = deal(self._held, n_workers)
            self._held = [submit(backend, partial(_settle, chunk)) for chunk in chunks]

    def visit(
        self, function: Callable[[_Item, _State | None], tuple[_Result, _State | None]]
    ) -> list[_Result]:
        """Return each item's result; `function` maps it and its state to that and a new state."""
        step, cluster = partial(_visit_item, function), self._cluster
        if cluster is None:
            visited = parallel_map(step, self._held, self._n_jobs, self._description)
            self._held = [held for held, _ in visited]
            return [result for _, result in visited]
        self._held = [submit(cluster, partial(_visit_chunk, step), held) for held in self._held]
        reports = [submit(cluster, itemgetter(1), held) for held in self._held]
        return _gather(cluster, reports, self._description)


def _attempt(
    context: Context, function: Callable[[_Item], _Result], item: _Item
) -> Future[_Result]:
    """Hold the result or any error: a pool would hang on some, and end early on StopIteration."""
    outcome: Future[_Result] = Future()
    try:
        context.copy().run(check_abandoned)
        outcome.set_result(context.copy().run(function, item))
    except BaseException as error:
        outcome.set_exception(error)
    return outcome


def _visit_item(
    function: Callable[[_Item, _State], tuple[_Result, _State]], held: tuple[_Item, _State]
) -> tuple[tuple[_Item, _State], _Result]:
    item, state = held
    result, state = function(item, state)
    return (item, state), result


def _settle(chunk: list[_Held]) -> tuple[list[_Held], None]:
    return chunk, None


def _visit_chunk(
    step: Callable[[_Held], tuple[_Held, _Result]], last: tuple[list[_Held], object]
) -> tuple[list[_Held], Report[_Result]]:
    visited, raised = report(step, last[0])
    return [held for held, _ in visited], Report([result for _, result in visited], raised)


def _workers(n_items: int, n_jobs: int | None) -> tuple[Backend | None, int]:
    """Return joblib's backend, or None to work here, and the number of workers to use."""
    n_workers = min(n_items, effective_n_jobs(n_jobs)) if n_items > 1 else 1
    return (active_backend() if n_workers > 1 else None), n_workers


def _gather(backend: Backend, futures: list[Remote], description: str) -> list[Any]:
    """Wait for every report, and raise if one fails or the cluster is left with no worker."""
    try:
        return collect([_wait(backend, future) for future in track(futures, description)])
    except KeyboardInterrupt:
        cancel(backend, futures)
        raise


def _wait(backend: Backend, future: Remote) -> Any:
    while True:
        try:
            return future.result(timeout=_PATIENCE)
        except TimeoutError:
            if future.status == "error":
                return future.result()  # raises the task's own error
            backend.effective_n_jobs(-1)  # raises if no worker comes within joblib's time limit

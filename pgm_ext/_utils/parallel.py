"""Independent work, through joblib."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from joblib import Parallel, delayed, effective_n_jobs

from pgm_ext._utils.progress import track

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def parallel_map(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    n_jobs: int | None,
    description: str,
) -> list[_Result]:
    """Apply `function` to each item, and return the results in order.

    Threads do the work, unless `joblib.parallel_config` names another backend; for those,
    `function` must pickle, and should hold no more data than one item needs.
    """
    if len(items) <= 1 or effective_n_jobs(n_jobs) == 1:
        return [function(item) for item in track(items, description)]
    pool = Parallel(n_jobs=n_jobs, prefer="threads", return_as="generator")
    return list(track(pool(delayed(function)(item) for item in items), description, len(items)))

"""Sharing work among threads and among joblib's processes."""

import threading
import time
import warnings
from concurrent.futures import CancelledError
from functools import partial

import pytest
from joblib import parallel_config

from pgm_ext._utils.parallel import Resident, parallel_map
from pgm_ext._utils.progress import track


def fail(error, item):
    if item == 2:
        raise error
    return item


def accumulate(item, state):
    total = (state or 0) + item
    return total, total


@pytest.mark.parametrize("error", [ValueError, StopIteration, KeyboardInterrupt])
def test_any_error_in_a_thread_reaches_the_caller(error):
    with pytest.raises(error):
        parallel_map(partial(fail, error), range(5), 2, "Numbers")


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_each_item_keeps_its_own_state(n_jobs):
    data = Resident(range(5), n_jobs, "Numbers")
    assert [data.visit(accumulate) for _ in range(2)] == [[0, 1, 2, 3, 4], [0, 2, 4, 6, 8]]


def test_processes_return_results_in_order_and_their_warnings():
    with parallel_config(backend="loky"):
        assert parallel_map(abs, range(0, -21, -1), 2, "Numbers") == list(range(21))
        with pytest.warns(UserWarning, match=r"first|second") as raised:
            parallel_map(warnings.warn, ["first", "second"], 2, "Words")
    assert [str(warning.message) for warning in raised] == ["first", "second"]


def test_k26_workers_stop_when_the_caller_does():
    started, stopped = threading.Event(), threading.Event()

    def work(item):
        if item == 0:
            started.wait(10)
            raise KeyboardInterrupt
        try:
            for _ in track(range(2000), "Waiting"):
                started.set()
                time.sleep(0.01)
        except CancelledError:
            stopped.set()

    with pytest.raises(KeyboardInterrupt):
        parallel_map(work, [0, 1], 2, "Work")
    assert stopped.wait(10)

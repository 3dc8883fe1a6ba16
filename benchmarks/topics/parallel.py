"""EM on two threads and on a Dask cluster of two processes. It needs two idle cores."""

import math
import pickle
import time
from functools import partial

import numpy as np
from distributed import Client, LocalCluster
from joblib import parallel_config

from benchmarks.harness import Table, duration, speedup
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import DynamicTree, FactorialHMM
from pgm_ext.models.factorial_hmm.fitting.batches import join
from pgm_ext.models.factorial_hmm.fitting.training import Training

N_ROUNDS = 3


def chains(n_chains):
    means = np.random.default_rng(0).normal(size=(n_chains, 3, 2))
    tables = [0.85 * np.eye(3) + 0.05] * n_chains
    return FactorialHMM.from_parameters([[1 / 3] * 3] * n_chains, tables, list(means), np.eye(2))


def sequences(model, n_sequences, n_steps):
    return np.split(model.sample(n_sequences * n_steps, seed=0).observations, n_sequences)


def fit(model, data, max_iter, n_jobs):
    """Return the trace of a fit, and its wall time."""
    estimator = ExpectationMaximization(
        max_iter=max_iter, tol=0, n_jobs=n_jobs, show_progress=False
    )
    model, started = model.copy(), time.perf_counter()
    return model.fit(data, estimator, warm_start=True).trace_, time.perf_counter() - started


def scaling():
    table = Table(
        "EM on two workers",
        f"Wall time, the best of {N_ROUNDS}, with one BLAS thread. Dask has two single-threaded "
        "processes on the same machine, already started. Every run gives the same trace exactly.",
        ["Model", "Data", "Iterations", "Serial", "Two threads", "Gain", "Dask", "Its gain"],
    )
    large, small, tree = chains(5), chains(3), DynamicTree(shape=(32, 32), n_states=3)
    rich = DynamicTree(shape=(64, 64), n_states=16)
    cases = [
        ("5 chains of 3", "16 sequences of 5,000", large, sequences(large, 16, 5000), 8),
        ("3 chains of 3", "5,000 sequences of 50", small, sequences(small, 5000, 50), 20),
        ("Dynamic tree", "64 images of 32 × 32", tree, tree.sample(64, seed=0), 10),
        ("Dynamic tree, 16 states", "16 images of 64 × 64", rich, rich.sample(16, seed=0), 10),
    ]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        with parallel_config(backend="dask"):
            fit(*cases[0][2:4], 1, -1)  # the workers import the package
        for name, size, model, data, max_iter in cases:
            work, best, traces = partial(fit, model, data, max_iter), [math.inf] * 3, []
            ways = [("threading", 1), ("threading", 2), ("dask", -1)]
            for way, (backend, n_jobs) in list(enumerate(ways)) * N_ROUNDS:
                with parallel_config(backend=backend):
                    trace, seconds = work(n_jobs)
                traces.append(trace)
                best[way] = min(best[way], seconds)
            assert (np.array(traces) == traces[0]).all()
            serial, threads, dask = best
            table.add(
                *(name, size, max_iter, duration(serial)),
                *(duration(threads), speedup(serial, threads)),
                *(duration(dask), speedup(serial, dask)),
            )
    return table


def traffic():
    table = Table(
        "What an EM iteration moves",
        "A factorial HMM with two outputs, and one sequence of 5,000 steps. Sizes are pickled.",
        ["Chains of 3", "Data, once", "Parameters out", "Statistics back", "E-step"],
    )
    for n_chains in (3, 5, 7):
        model = chains(n_chains)
        batch, task = join(sequences(model, 1, 5000)), Training(model.parameters_, np.zeros(2))
        started = time.process_time()
        reply = task.expect(model.parameters_, batch, None, None)._replace(state=None)
        seconds = time.process_time() - started
        sent = batch, (task, pickle.loads(pickle.dumps(model.parameters_))), reply
        sizes = (f"{len(pickle.dumps(part)) / 1000:.1f} kB" for part in sent)
        table.add(n_chains, *sizes, duration(seconds))
    return table


def run():
    yield scaling()
    yield traffic()

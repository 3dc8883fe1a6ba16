"""Work on a real cluster of two processes, against the same work done serially."""

import os
import threading
import warnings
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.exceptions import ConvergenceWarning

from pgm_ext import ApproximationWarning
from pgm_ext._utils import parallel
from pgm_ext.inference import AutoInference, Gibbs, StructuredMeanField
from pgm_ext.learning import ExpectationMaximization, MarginalLoss
from pgm_ext.models import DeformableCRF, DynamicTree, FactorialHMM, GridMRF
from pgm_ext.structure import OrderMCMC, pairwise_tree_edit_distance

distributed = pytest.importorskip("distributed")
cloudpickle = pytest.importorskip("cloudpickle")

STICKY = [[0.9, 0.1], [0.2, 0.8]]
CHAINS = FactorialHMM.from_parameters([[0.5, 0.5]] * 2, [STICKY] * 2, [[0, 1], [0, 3]], 0.3)
MEAN_FIELD = partial(StructuredMeanField, max_iter=2, tol=0)  # its result depends on its state


def sequences(n_sequences, n_steps):
    return np.split(CHAINS.sample(n_sequences * n_steps, seed=0).observations, n_sequences)


def brief_em(n_jobs, **options):
    return ExpectationMaximization(max_iter=4, tol=0, n_jobs=n_jobs, **options)


def refit(data, estimator):
    model = CHAINS.copy().fit(data, estimator, warm_start=True)
    return np.concatenate([model.trace_, *model.parameters_.means], axis=None)


def many_sequences(n_jobs):
    return refit(sequences(200, 200), brief_em(n_jobs))


def resumed_mean_field(n_jobs):
    return refit(sequences(5, 50), brief_em(n_jobs, engine=MEAN_FIELD))


def restarts(n_jobs):
    return FactorialHMM([2, 2]).fit(sequences(2, 50), brief_em(n_jobs, n_init=2)).trace_


def many_images(n_jobs):
    model = DynamicTree(shape=(32, 32), n_states=2)
    estimator = ExpectationMaximization(max_iter=2, tol=0, n_jobs=n_jobs)
    return model.fit(model.sample(70, seed=0), estimator).parameters_.cpts


def crf_training(n_jobs):
    rng = np.random.default_rng(0)
    labels = [(np.arange(12) < edge) * np.ones((8, 1), dtype=int) for edge in (3, 5, 7, 9)]
    images = [mask + rng.normal(0, 0.3, mask.shape) for mask in labels]
    guesses = [np.where(image[..., None] > 0.5, [0.2, 0.8], [0.8, 0.2]) for image in images]
    estimator = MarginalLoss(n_epochs=2, batch_size=4, n_jobs=n_jobs)
    model = DeformableCRF().fit(images, labels, guesses, estimator=estimator)
    return model.predict_proba(images[0], guesses[0])


def gibbs_chains(n_jobs):
    grid = GridMRF(np.random.default_rng(0).normal(size=(5, 5, 2)), 0.3)
    return Gibbs(grid, n_samples=300, n_jobs=n_jobs).infer().marginals


def order_chains(n_jobs):
    bits = np.random.default_rng(0).random((100, 4)) < 0.3
    frame = pd.DataFrame(bits.cumsum(axis=1) % 2, columns=list("abcd"))
    return OrderMCMC(n_jobs=n_jobs).fit(frame).edge_probabilities_.to_numpy()


def tree_distances(n_jobs):
    trees = [nx.bfs_tree(nx.random_labeled_tree(12, seed=seed), 0) for seed in range(9)]
    return pairwise_tree_edit_distance(trees, label=None, n_jobs=n_jobs)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def replies(client, monkeypatch):
    """Put the test on the cluster, and list the bytes of everything that comes back."""
    sizes, wait = [], parallel._wait

    def measured(backend, future):
        reply = wait(backend, future)
        sizes.append(len(cloudpickle.dumps(reply)))
        return reply

    monkeypatch.setattr(parallel, "_wait", measured)
    with parallel_config(backend="dask", client=client, wait_for_workers_timeout=60):
        yield sizes


@pytest.mark.parametrize(
    "work",
    [
        *(many_sequences, resumed_mean_field, restarts, many_images, crf_training),
        *(gibbs_chains, order_chains, tree_distances),
    ],
)
def test_a_cluster_gives_the_serial_result(replies, work):
    serial = work(1)
    assert not replies
    np.testing.assert_array_equal(work(-1), serial)
    assert replies


def test_only_statistics_come_back(replies):
    estimator = brief_em(-1, engine=MEAN_FIELD)
    refit(sequences(2, 10), estimator)
    short = max(replies)
    refit(sequences(2, 5000), estimator)
    assert max(replies) < short + 16 < 2000


def test_warnings_come_back(replies):
    data = sequences(2, 50)
    with pytest.warns(ApproximationWarning, match="memory_limit"):
        CHAINS.score(data, engine=partial(AutoInference, memory_limit=1), n_jobs=-1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        with pytest.raises(ConvergenceWarning, match="did not converge"):
            CHAINS.score(data, engine=partial(StructuredMeanField, max_iter=1), n_jobs=-1)
    assert replies


def test_errors_come_back(replies):
    with pytest.raises(TypeError, match="Gibbs gives no value"):
        CHAINS.score(sequences(2, 5), engine=partial(Gibbs, n_samples=2), n_jobs=-1)


def test_work_that_does_not_pickle_is_refused(replies):
    with pytest.raises(TypeError, match=r"pickle|serialize"):
        parallel.parallel_map(str, [threading.Lock()] * 2, -1, "Locks")


def test_a_fit_survives_a_dying_worker(replies, tmp_path):
    log, n_calls = tmp_path / "calls", 17  # in the fourth of five E-steps

    class Mortal(StructuredMeanField):
        def expect(self, *args, **options):
            with log.open("a") as file:
                file.write(".")
            if log.stat().st_size >= n_calls and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return super().expect(*args, **options)

    fit = refit(sequences(5, 50), brief_em(-1, engine=partial(Mortal, **MEAN_FIELD.keywords)))
    assert (tmp_path / "died").exists()
    assert log.stat().st_size > 26  # the lost states were rebuilt
    np.testing.assert_array_equal(fit, resumed_mean_field(1))


def test_work_that_kills_every_worker_is_an_error(client, replies, monkeypatch):
    client.wait_for_workers(2, timeout=60)
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)  # spares three restarts
    with pytest.raises(distributed.KilledWorker):
        parallel.parallel_map(os._exit, [1, 1], -1, "Exits")


def test_a_cluster_with_no_worker_left_is_an_error(client):
    client.wait_for_workers(2, timeout=60)
    with parallel_config(backend="dask", client=client, wait_for_workers_timeout=0.5):
        data = parallel.Resident([7, 9], -1, "Numbers")
        assert data.visit(lambda item, state: (item, state)) == [7, 9]
        for worker in list(client.cluster.workers.values()):
            client.sync(worker.close)
        with pytest.raises(TimeoutError, match="no worker"):
            data.visit(lambda item, state: (item, state))

"""The junction tree for many rows, against enumeration."""

import itertools
import pickle
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from pgm_ext.errors import TooLargeError
from pgm_ext.inference.tables.rows import RowTree
from pgm_ext.networks.forms import as_form
from tests.oracles.tables import markov, random_markov, seeds


def random_rows(network, rng, n_rows=37):
    sizes = network.domain.cardinalities
    columns = rng.permutation(len(sizes))[: rng.integers(len(sizes) + 1)]
    codes = rng.integers(sizes[columns], size=(n_rows, len(columns))).astype(np.int8)
    codes[rng.random(codes.shape) < rng.choice([0, 0.4], len(columns))] = -1
    return columns, codes


def enumerate_rows(network, columns, codes):
    """Every joint state, the entries that it reads, and its log weight in each row."""
    sizes = network.domain.cardinalities
    states = np.array(list(itertools.product(*map(range, sizes))))
    entries = np.array(
        [
            start + np.ravel_multi_index(states[:, network.scope(f)].T, sizes[network.scope(f)])
            for f, start in enumerate(network.table_offsets[:-1])
        ]
    )
    agrees = ((codes[:, None] == states[:, columns]) | (codes[:, None] < 0)).all(axis=2)
    return states, entries, np.where(agrees, network.log_values[entries].sum(axis=0), -np.inf)


@pytest.fixture(params=[(0, 1), (1, 0)], ids=["in blocks", "singly"], scope="module")
def either_way(request):
    with mock.patch.object(RowTree, "_costs", return_value=request.param):
        yield


@pytest.mark.usefixtures("either_way")
@settings(max_examples=120, deadline=None)
@given(seeds, st.sampled_from([0, 0.15]), st.sampled_from([0, 1, 150, 2000]))
def test_every_query_agrees_with_enumeration(seed, zeros, power):
    rng, plain = np.random.default_rng(seed), as_form(random_markov(seed, zeros=zeros))
    logs = plain.log_values.copy()
    logs[np.isfinite(logs)] *= power  # 0 makes ties, and the large ones underflow
    columns, codes = random_rows(plain, rng)
    complete, sizes = codes.min(axis=0) >= 0, plain.domain.cardinalities
    states, entries, joint = enumerate_rows(replace(plain, log_values=logs), columns, codes)
    totals, weights = logsumexp(joint, axis=1), 5 * rng.random(len(codes))
    possible = totals > -np.inf
    posterior = np.exp(joint[possible] - totals[possible, None])

    counts, log_weights = RowTree(plain, columns, complete).expect(codes, logs, weights)
    masses = np.tile(weights[possible] @ posterior, len(entries))
    assert_allclose(log_weights, totals, atol=1e-9)
    assert_allclose(counts, np.bincount(entries.ravel(), masses, len(logs)), atol=1e-8)

    targets = rng.permutation(len(sizes))[: rng.integers(1, len(sizes) + 1)]
    tree = pickle.loads(pickle.dumps(RowTree(plain, columns, complete, targets=targets)))
    flags = np.hstack([states[:, [t]] == np.arange(sizes[t]) for t in targets])
    assert_allclose(tree.marginals(codes, logs).values[possible], posterior @ flags, atol=1e-9)

    def weight_of(chosen):
        matches = (chosen[:, None] == states[:, targets]).all(axis=2)
        return logsumexp(np.where(matches, joint, -np.inf), axis=1)

    assert np.isfinite(weight_of(tree.sample(codes, seed, logs).values)[possible]).all()
    best = RowTree(plain, columns, complete, targets=targets, maximise=True).decode(codes, logs)
    groups = np.unique(states[:, targets], axis=0, return_inverse=True)[1].ravel()
    peaks = np.max([logsumexp(joint[:, groups == g], axis=1) for g in set(groups)], axis=0)
    assert_allclose(weight_of(best.values), peaks, atol=1e-9)
    assert_allclose(best.log_weights, peaks, atol=1e-9)


@pytest.mark.usefixtures("either_way")
def test_large_messages_do_not_overflow():
    chains = [["hub", *(f"{arm}-{i}" for i in range(60))] for arm in range(20)]
    links = [(pair, [1, 1, 1, 1]) for chain in chains for pair in itertools.pairwise(chain)]
    tree = RowTree(as_form(markov(*links)), [], [], targets=[0])
    marginals, log_weights = tree.marginals(np.empty((1, 0), np.int8))
    assert_allclose(marginals, [[0.5, 0.5]])
    assert_allclose(log_weights, 1201 * np.log(2))


def test_bad_input_never_reaches_the_kernel():
    network = as_form(markov(("ab", [1, 2, 3, 4])))
    tree = RowTree(network, [0, 1], [True, False])
    for codes in ([[-1, 0]], [[0, 2]], [[0, -2]], [[0]]):
        with pytest.raises(ValueError, match="codes must"):
            tree.log_weights(np.array(codes))
    with pytest.raises(ValueError, match="log_values must"):
        tree.expect(np.array([[0, 0]]), np.zeros(3))
    with pytest.raises(ValueError, match="maximise=True"):
        tree.decode(np.array([[0, 0]]))
    with pytest.raises(TooLargeError, match="over the limit"):
        RowTree(network, [0], [False], memory_limit=100).log_weights(np.array([[0]]))

"""Default fits recover planted modes, and never end below independent variables."""

from functools import partial

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from pgm_ext.errors import ApproximationWarning
from pgm_ext.learning import ContrastiveDivergence, PseudoLikelihood
from pgm_ext.learning.checkpoints import has_levelled, keeps_frequencies
from pgm_ext.learning.jumps import Proposal
from pgm_ext.learning.task import GibbsRun
from pgm_ext.models import MarkovRandomField, MixtureOfTrees
from pgm_ext.models import RestrictedBoltzmannMachine as RBM
from pgm_ext.models.markov_field import sums
from pgm_ext.models.rbm.machine import Machine, MachinePath
from tests.oracles.modes import plant_modes

CONTRASTIVE = [
    ContrastiveDivergence(),
    ContrastiveDivergence(persistent=True),
    ContrastiveDivergence(fast_weights=True),
]


def complete_field(n_variables, n_states=2):
    states = dict.fromkeys(range(n_variables), range(n_states))
    return MarkovRandomField(nx.complete_graph(n_variables), state_names=states)


@pytest.mark.parametrize(
    ("masses", "n_columns", "n_hidden"),
    [((1, 4), 48, 6), ((1, 2, 4, 8), 40, 10), ((1, 9), 16, 60), ((1, 9), 30, 1)],
)
def test_a_machine_recovers_unbalanced_modes(masses, n_columns, n_hidden):
    data = plant_modes(800, n_columns, masses, noise=0.03, seed=3)
    model = RBM(n_hidden).fit(data.train)
    assert model.score(data.test) > data.truth - 0.4
    assert model.converged_


def test_a_wide_machine_puts_no_mass_on_blends_of_its_modes():
    data = plant_modes(500, 300, (1, 1, 2, 2, 3, 3), noise=0.03, seed=9)
    model = RBM(12).fit(data.train, ContrastiveDivergence(fast_weights=True, penalty=1.0))
    assert model.converged_
    assert model.score(data.train) > data.truth - 1
    assert_allclose(model.sample(4000, seed=0).mean(axis=0), data.train.mean(axis=0), atol=0.12)


@pytest.mark.parametrize(("odds", "kept"), [(0, True), (3, False), (-30, False)])
def test_rows_drift_where_a_model_misweighs_their_modes(odds, kept):
    rng = np.random.default_rng(0)
    machine = Machine(np.full((80, 1), 8.0), np.full(80, -4.0), np.array([odds - 320.0]))
    rows = machine.mirrored().draw_hidden(rng.integers(2, size=(600, 1)).astype(float), 1)
    assert keeps_frequencies(MachinePath(machine, np.zeros(80)), rows, rng) == kept


def test_a_fit_with_its_mass_elsewhere_has_not_converged(monkeypatch):
    monkeypatch.setattr(
        "pgm_ext.learning.contrastive.GibbsRun", lambda *run: GibbsRun(*run)._replace(jump=False)
    )
    monkeypatch.setattr("pgm_ext.learning.ascent.better_weights", lambda *_: None)
    data = plant_modes(600, 80, (1, 4), noise=0.02, seed=8)
    with pytest.warns(ConvergenceWarning, match="other modes"):
        assert not RBM(8).fit(data.train).converged_


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 6))
def test_local_search_raises_the_probability(seed, n_visible):
    rng = np.random.default_rng(seed)
    machine = Machine(rng.normal(0, 2, (n_visible, 5)), rng.normal(size=n_visible), np.zeros(5))
    states = np.array(list(np.ndindex((2,) * n_visible)), dtype=float)
    before = machine.log_weights(states)
    machine.local_search(states, 3)
    gains = machine.log_weights(states) - before
    assert gains.min() > -1e-9
    assert gains.max() > 0


@pytest.mark.parametrize("estimator", CONTRASTIVE)
def test_every_contrastive_estimator_recovers_two_modes(estimator):
    data = plant_modes(600, 16, (1, 3), noise=0.02, seed=4)
    for model in RBM(6), complete_field(16):
        assert model.fit(data.train, estimator).score(data.test) > data.truth - 0.3


def test_a_wide_field_recovers_modes_of_three_states_beside_a_constant_column():
    data = plant_modes(600, 16, (1, 2, 7), noise=0.03, n_states=3, seed=5)
    train, test = (np.pad(rows, ((0, 0), (0, 1))) for rows in (data.train, data.test))
    with pytest.warns(ApproximationWarning, match="ContrastiveDivergence"):
        model = MarkovRandomField(nx.complete_graph(17)).fit(train)
    rival = MarkovRandomField(nx.complete_graph(17)).fit(train, PseudoLikelihood())
    with pytest.warns(ApproximationWarning, match="standard error"):
        score, pseudo = (fit.score(test, n_sweeps=200) for fit in (model, rival))
    assert data.truth + 0.1 > score > max(data.truth - 0.4, pseudo)


def test_modes_are_recovered_through_missing_cells():
    data = plant_modes(600, 16, (1, 4), noise=0.02, seed=6)
    train = np.where(np.random.default_rng(0).random((600, 16)) < 0.2, np.nan, data.train)
    for model in RBM(4), complete_field(16):
        assert model.fit(train, CONTRASTIVE[1]).score(data.test) > data.truth - 0.3


@pytest.mark.parametrize(
    ("model", "n_rows", "n_columns"),
    [
        (partial(RBM, 10), 40, 60),
        (partial(complete_field, 12), 60, 12),
        (partial(MarkovRandomField, [("hub", leaf) for leaf in range(40)], ["hub"]), 30, 40),
        (partial(MixtureOfTrees, 1), 60, 80),
        (partial(MixtureOfTrees, 3), 200, 30),
    ],
)
def test_chance_dependence_is_not_learned(model, n_rows, n_columns):
    data = plant_modes(n_rows, n_columns, (1,), noise=0.3, seed=7)
    assert model().fit(data.train).score(data.test) > 1.005 * data.independent


def test_a_run_that_diverges_keeps_better_weights_and_says_so(monkeypatch):
    monkeypatch.setattr(Proposal, "jump", lambda *_: 0.0)
    data = plant_modes(600, 80, (1, 4), noise=0.02, seed=8)
    with pytest.warns(ConvergenceWarning, match="most likely weights"):
        model = RBM(8).fit(data.train)
    assert not model.converged_
    assert model.score(data.test) > data.independent - 0.01


def test_a_short_run_has_not_converged():
    rows = plant_modes(200, 10, (1, 1), noise=0.1).train
    assert not RBM(3).fit(rows, ContrastiveDivergence(n_epochs=2)).converged_
    progress = 1 - np.linspace(1, 0, 40) ** 2
    assert not has_levelled(list(progress - 2), -2)
    assert has_levelled(list(np.minimum(progress, 0.8) - 2), -2)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_jumps_preserve_the_distribution(seed):
    rng = np.random.default_rng(seed)
    machine = Machine(rng.normal(0, 2, (3, 2)), rng.normal(size=3), rng.normal(size=2))
    states = np.array(list(np.ndindex(2, 2, 2)), dtype=float)
    chances = softmax(machine.log_weights(states))
    rows = states[rng.choice(8, 20_000, p=chances)]
    MachinePath(machine, np.zeros(3)).proposal(states[:3], rng).jump(rows, rng)
    assert_allclose(
        np.bincount((rows @ [4, 2, 1]).astype(int), None, 8) / 20_000, chances, atol=0.015
    )


def test_annealing_finds_a_heavy_mode_that_forms_late():
    # With its hidden unit off the 60 visible units are coins; with it on, all are nearly surely on.
    on = 60 * np.logaddexp(0, 8)
    model = RBM.from_parameters(np.full((60, 1), 8.0), np.zeros(60), [60 * np.log(2) + 2 - on])
    found = model.log_partition(n_sweeps=200)
    assert found.value == pytest.approx(60 * np.log(2) + np.logaddexp(0, 2), abs=0.05)


def test_annealed_samples_have_the_masses_of_the_modes(monkeypatch):
    model = MarkovRandomField()
    model.add_factors(
        *(DiscreteFactor(edge, [2, 2], [20, 1, 1, 20]) for edge in nx.complete_graph(12).edges),
        DiscreteFactor([0], [2], [1, 9]),
    )
    monkeypatch.setattr(sums, "_MOST_WORK", 0)
    with pytest.warns(ApproximationWarning):
        rows = model.sample(2000, seed=0, n_sweeps=50)
    assert rows[5].mean() == pytest.approx(0.9, abs=0.03)

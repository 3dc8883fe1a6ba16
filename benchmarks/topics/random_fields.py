"""Fitting a Markov random field, by each estimator."""

from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor

from benchmarks.harness import Table, duration, timed
from benchmarks.modes import ABLATIONS, NOTE, ablation_scores, quietly
from pgm_ext.inference import ExactInference
from pgm_ext.learning import ContrastiveDivergence, MaximumLikelihood, PseudoLikelihood
from pgm_ext.models import MarkovRandomField
from tests.oracles.modes import plant_modes

ESTIMATORS = {
    "exact likelihood": MaximumLikelihood(),
    "pseudo-likelihood": PseudoLikelihood(),
    "CD-1": ContrastiveDivergence(),
    "persistent CD": ContrastiveDivergence(persistent=True),
    "fast weights": ContrastiveDivergence(fast_weights=True),
}


def run():
    yield grids()
    yield planted_modes()


def grids():
    table = Table(
        "Random fields fitted to their own samples",
        "Grids with standard normal log tables; 5,000 rows to fit and 10,000 held out; default "
        "settings. The gap is the held-out log-likelihood per row below that of exact likelihood. "
        "The moment error is the largest difference between an edge's marginal and the data's.",
        ["Grid", "Estimator", "Held-out nats", "Gap", "Moment error", "Fit"],
    )
    for side, n_states in (4, 2), (4, 3), (8, 2):
        truth = random_grid(side, n_states)
        train, test, exact = truth.sample(5000, seed=0), truth.sample(10_000, seed=1), None
        for name, estimator in ESTIMATORS.items():
            model, seconds = timed(partial(MarkovRandomField(truth.edges).fit, train, estimator))
            score = model.score(test)
            exact = exact or score
            cells = f"{score:.4f}", f"{exact - score:.4f}", f"{moment_error(model, train):.1e}"
            table.add(f"{side} x {side}, {n_states} states", name, *cells, duration(seconds))
    return table


def planted_modes():
    table = Table(
        "Complete graphs on planted modes",
        f"{NOTE} Scores are estimates by annealing.",
        [
            "Rows x columns",
            "States",
            "Masses",
            "Truth",
            "Independent",
            "Pseudo-likelihood",
            "CD-1",
            *list(ABLATIONS),
        ],
    )
    for n_rows, n_columns, n_states, masses in (
        (1000, 26, 2, (1, 4)),
        (600, 17, 3, (1, 3, 9)),
        (20, 26, 2, (1, 2)),
    ):
        data = plant_modes(n_rows, n_columns, masses, noise=0.02, n_states=n_states, seed=11)
        states = dict.fromkeys(range(n_columns), range(n_states))
        model = MarkovRandomField(nx.complete_graph(n_columns), state_names=states)

        def score(estimator, data=data, model=model):
            return model.fit(data.train, estimator).score(data.test, n_sweeps=250)

        rivals = PseudoLikelihood(), ContrastiveDivergence()
        scores = [data.truth, data.independent, *(quietly(score, rival) for rival in rivals)]
        cells = (f"{value:.2f}" for value in (*scores, *ablation_scores(score)))
        table.add(f"{n_rows} x {n_columns}", n_states, ":".join(map(str, masses)), *cells)
    return table


def random_grid(side, n_states):
    rng, model, shape = np.random.default_rng(0), MarkovRandomField(), (n_states, n_states)
    edges = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)).edges
    model.add_factors(*(DiscreteFactor(edge, shape, rng.lognormal(size=shape)) for edge in edges))
    return model


def moment_error(model, rows):
    counts = []
    for factor in model.factors:
        cells = pd.MultiIndex.from_product(factor.state_names.values())
        counts.append(rows.value_counts(factor.variables, normalize=True).reindex(cells).fillna(0))
    return abs(ExactInference(model).expect().statistics - np.concatenate(counts)).max()

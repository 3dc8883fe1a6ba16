"""One small model of each class, fitted to simulated data, and the questions that it answers.

``python -m tests.saved.examples`` writes, in the current format's folder, the examples that have no
file yet. It never replaces one: each stands for the files that users already have.
"""

import json
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteMarkovNetwork, FactorGraph

import pgm_ext
from pgm_ext import cluster, models, structure
from pgm_ext.factors import CardinalityFactor, LogLinearFactor, ParityFactor
from pgm_ext.inference import ExactInference
from pgm_ext.learning import (
    ContrastiveDivergence,
    ExpectationMaximization,
    MarginalLoss,
    MaximumLikelihood,
)
from pgm_ext.models.deformable_crf import DeformableCRF
from pgm_ext.persistence.archive import VERSION

FOLDER = Path(__file__).parent
EM = ExpectationMaximization(max_iter=3, tol=0)

# RandomState's streams are frozen, so every NumPy gives these data.
rng = np.random.RandomState(0)
COINS = (rng.rand(60, 1) < 0.5) ^ (rng.rand(60, 4) < 0.2)
TABLE = pd.DataFrame(
    {
        "sky": pd.Categorical(np.where(COINS[:, 0], "sun", "rain"), ["sun", "rain", "snow"], True),
        7: COINS[:, 1],
        ("day", 1): pd.to_datetime(np.where(COINS[:, 2], "2020-01-01", "2021-06-01"), utc=True),
        "size": pd.cut(COINS[:, 3] + rng.rand(60), [0, 1, 2]),
    }
)
BITS = pd.DataFrame(COINS.astype(float), columns=["a", "b", 3, 4.5])
POWER = pd.DataFrame({"watts": COINS[:, :2] @ [3.0, 1.0] + 0.1 * rng.randn(60)})
POINTS = pd.DataFrame(6 * COINS[:, :1] + rng.randn(60, 2), columns=["x", "y"])
LEAVES = np.where(COINS[:12], "on", "off")
PLACES = np.arange(4.0)[:, None] + 0.1 * rng.randn(12, 4, 1)
UNARY, EDGE_WEIGHTS = rng.randn(2, 3, 2), (rng.rand(2, 2), rng.rand(1, 3))
REGIONS = np.arange(8) > rng.randint(2, 6, (2, 8, 1))
IMAGES, LABELS = REGIONS[..., None] + 0.3 * rng.rand(2, 8, 8, 3), np.where(REGIONS, "sky", "road")
FRAMES = [np.roll(np.pad(np.full((8, 8), 200, np.uint8), 12), t, axis=1) for t in range(3)]
METERS = pd.DataFrame(
    {"kettle": 3.0 * COINS[:24, 0], "main": 3.0 * COINS[:24, :2].sum(axis=1) + rng.rand(24)},
    pd.date_range("2020", periods=24, freq="min"),
)
WEATHER = TABLE[["sky"]].set_axis(pd.date_range("2020", periods=60))
MIXED = TABLE.drop(columns=[7]).assign(
    watts=POWER["watts"].mask(np.arange(60) % 5 == 0), town=np.arange(60).clip(max=21).astype(str)
)


class Example(NamedTuple):
    new: Callable
    fit: Callable
    ask: Callable
    """Returns arrays of answers that depend on no random stream and no approximation."""

    def fitted(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            return self.fit(self.new())


def as_it_is(model):
    return model


def marginals(network):
    posterior = ExactInference(network).infer()
    return [posterior.marginals, posterior.log_partition]


def markov_network():
    network = DiscreteMarkovNetwork([("b", 1), ("a", 1)], latents=[1])
    network.add_factors(
        DiscreteFactor(["a", 1], [2, 2], [1, 2, 0, 4], {"a": ["no", "yes"], 1: [False, True]}),
        DiscreteFactor([1, "b"], [2, 3], range(1, 7), {1: [False, True], "b": [0.5, (1, 2), None]}),
    )
    return network


def factor_graph():
    factors = [
        ParityFactor(range(40), 1, {3: ["off", "on"]}),
        CardinalityFactor([5, "a", 3], [0, 1, -np.inf, 2]),
        DiscreteFactor([3], [2], [1, 4], {3: ["on", "off"]}),
    ]
    graph = FactorGraph([(variable, factor) for factor in factors for variable in factor.variables])
    graph.add_factors(*factors)
    return graph


def field():
    model = models.MarkovRandomField([("sky", 7), (7, "hidden")], latents={"hidden": 2}, seed=3)
    model.add_factors(LogLinearFactor([7, "size"], [2, 2], {"agree": np.eye(2)}, [0.3]))
    return model


def track(tracker):
    tracker.update(FRAMES[1])
    return tracker


def on_table(model):
    return model.fit(TABLE)


def on_points(model):
    return model.fit(POINTS)


def clusters(model):
    return [model.predict(POINTS[:8] + 0.1), model.cluster_centers_]


EXAMPLES = {
    "bayesian_network": Example(lambda: structure.chow_liu(TABLE), as_it_is, marginals),
    "factor_graph": Example(factor_graph, as_it_is, marginals),
    "markov_network": Example(markov_network, as_it_is, marginals),
    "grid_mrf": Example(
        lambda: models.GridMRF(UNARY, [[0.7, 0], [-1, 0.2]], edge_weights=EDGE_WEIGHTS),
        as_it_is,
        marginals,
    ),
    "markov_random_field": Example(
        field,
        lambda model: model.fit(
            TABLE, MaximumLikelihood(engine=partial(ExactInference), max_iter=5, tol=0)
        ),
        lambda model: [model.score(TABLE), model.weights_["agree"], *marginals(model)],
    ),
    "factorial_hmm": Example(
        lambda: models.FactorialHMM([2, 3], names=["kettle", 2], state_variances=True, seed=1),
        lambda model: model.fit(POWER, EM),
        lambda model: [model.score(POWER), model.disaggregate(POWER[:4])["kettle"]],
    ),
    "factorial_hmm_of_mains": Example(
        lambda: models.FactorialHMM.from_sources(METERS, 2, total="main"),
        as_it_is,
        lambda model: [model.score(METERS), model.disaggregate(METERS[::2])["kettle"]],
    ),
    "dynamic_network": Example(
        lambda: models.DynamicNetwork(
            [((2, 0), (2, 1)), ((2, 0), ("sky", 0))], n_states={2: ["low", "high"]}, seed=1
        ),
        lambda model: model.fit(WEATHER, EM),
        lambda model: [model.score(WEATHER), model.forecast(WEATHER[:8:2], 2)],
    ),
    "dynamic_tree": Example(
        lambda: models.DynamicTree(4, seed=1),
        lambda model: model.fit(LEAVES, EM),
        lambda model: marginals(model.given(LEAVES[0])),
    ),
    "dynamic_tree_of_real_pixels": Example(
        lambda: models.DynamicTree(4, [2, 3, 2], tied=False, output="gaussian", seed=1),
        lambda model: model.fit(PLACES + COINS[:12, :, None] * [3, -2], EM),
        lambda model: [model.score(PLACES * [1, 2]), model.impute(PLACES[0] * [1, np.nan])],
    ),
    "position_encoding_dynamic_tree_of_real_pixels": Example(
        lambda: models.PositionEncodingDynamicTree(4, [2, 3, 2], tied=False, output="gaussian"),
        lambda model: model.fit(COINS[:12] + PLACES[..., 0], EM, positions=PLACES),
        lambda model: marginals(model.given([0.5, np.nan, 2, 4], PLACES[0]).forest),
    ),
    "position_encoding_dynamic_tree": Example(
        lambda: models.PositionEncodingDynamicTree.from_parameters(
            [np.zeros((2, 2)), np.zeros((4, 3))], [[0.8, 0.2], [0.3, 0.7]], [0.5, 0.5], 2.0
        ),
        lambda model: model.fit(LEAVES, EM, positions=PLACES),
        lambda model: [
            *marginals(model.given(LEAVES[0], PLACES[0]).forest),
            model.parameters_.covariances,
            model.parameters_.root_means,
            model.parameters_.root_covariances,
        ],
    ),
    "deformable_crf": Example(
        lambda: DeformableCRF(n_layers=3, seed=1),
        lambda model: model.fit(IMAGES, LABELS, estimator=MarginalLoss(n_epochs=2)),
        lambda model: [model.predict_proba(0.4 + 0.3 * IMAGES[0])[0]],
    ),
    "restricted_boltzmann_machine": Example(
        lambda: models.RestrictedBoltzmannMachine(2, seed=np.random.default_rng(1)),
        lambda model: model.fit(BITS, ContrastiveDivergence(n_epochs=3)),
        lambda model: [model.score(BITS), model.transform(BITS[:3])],
    ),
    "mixture_of_trees": Example(
        lambda: models.MixtureOfTrees(2, shrinkage=1, equivalent_sample_size=1, init="random"),
        lambda model: model.fit(TABLE, EM),
        lambda model: [model.score(TABLE), model.predict_proba(TABLE.iloc[:3, :2])],
    ),
    "bayesian_network_classifier": Example(
        models.BayesianNetworkClassifier,
        lambda model: model.fit(MIXED, np.where(COINS[:, 1], "on", "off"), estimator=EM),
        lambda model: [model.predict_proba(MIXED[:6]), model.score_samples(MIXED[:6])],
    ),
    "bayesian_tree": Example(
        lambda: structure.BayesianTree(2, edge_prior={("sky", 7): 0}),
        on_table,
        lambda model: [model.score(TABLE), model.edge_probabilities_, model.log_evidence_],
    ),
    "order_mcmc": Example(
        lambda: structure.OrderMCMC(2, n_samples=4, n_chains=2, tol=0.9),
        on_table,
        lambda model: [model.edge_probabilities_, *marginals(model.causal_graph_)],
    ),
    "lbg": Example(lambda: cluster.LBG(3), on_points, clusters),
    "gaussian_mean_shift": Example(lambda: cluster.GaussianMeanShift(1.5), on_points, clusters),
    "gaussian_mixture": Example(
        lambda: cluster.GaussianMixture(2, random_state=np.random.RandomState(1)),
        on_points,
        lambda model: [*clusters(model), model.bic(POINTS)],
    ),
    "tree_clustering": Example(
        lambda: cluster.TreeClustering(1.0),
        on_points,
        lambda model: [*clusters(model), model.parent_probabilities(POINTS[:1])],
    ),
    "mean_shift_tracker": Example(
        lambda: cluster.MeanShiftTracker(FRAMES[0], (11, 11, 10, 10), max_iter=9),
        track,
        lambda tracker: [tracker.update(FRAMES[2]), tracker.boxes],
    ),
}


def answers(name, model):
    return [np.asarray(answer, dtype=float).tolist() for answer in EXAMPLES[name].ask(model)]


if __name__ == "__main__":
    (folder := FOLDER / f"format_{VERSION}").mkdir(exist_ok=True)
    for name, example in EXAMPLES.items():
        if not (path := folder / f"{name}.npz").exists():
            pgm_ext.save(model := example.fitted(), path)
            path.with_suffix(".json").write_text(json.dumps(answers(name, model)) + "\n")

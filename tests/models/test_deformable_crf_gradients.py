from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgm_ext.inference import ExactInference, StructuredMeanField
from pgm_ext.learning.task import GibbsRun
from pgm_ext.models.deformable_crf.coefficients import Design, spreads, starting_point, wake_context
from pgm_ext.models.deformable_crf.scene import Scene
from pgm_ext.models.deformable_crf.training import Example, Training
from pgm_ext.networks.forest import LayeredForest
from tests.oracles.crf import log_partition

pytestmark = pytest.mark.kernel


def problem(shape, n_layers, n_classes, deformable=True):
    rng = np.random.default_rng(1)
    targets = (rng.permutation(np.prod(shape)) % (n_classes + 1) - 1).astype(np.int16)
    example = Example(rng.random((*shape, 3)), rng.dirichlet(np.ones(n_classes), shape), targets)
    design = Design(1.0, True, deformable, n_layers)
    start = starting_point(design, (60,) * 2, n_classes)
    start.coupling[:], start.bond[:] = 2, 0.5  # weak enough for a Markov chain to mix
    start.kinship[:] = start.reliance / 2
    wake_context(start, rng)
    scales = spreads(design, start, 100, fixed_trust=False).flatten()
    task = Training(start, scales, rng.random(n_classes) + 0.5, deformable=deformable)
    return task, example, rng.normal(0, 0.5, len(scales))


def layers_of(task, example, weights):
    scene = Scene(example.image, example.probabilities, task.start, deformable=task.deformable)
    return scene.layers(task.coefficients(weights))


def check_each_kind_of_coefficient(task, objective, weights, gradient):
    rng = np.random.default_rng(0)
    for index, name in enumerate(task.start._fields):
        direction = task.start.refilled(np.zeros(len(weights)))
        direction[index][:] = rng.normal(size=direction[index].shape)
        step = 1e-6 * direction.flatten()
        difference = (objective(weights + step) - objective(weights - step)) / 2
        assert_allclose(gradient @ step, difference, rtol=1e-5, atol=1e-12, err_msg=name)


def likelihood_gradient(task, example, weights):
    phases = (task.clamped, task.free)
    clamped, free = (phase(weights, example, ExactInference, None) for phase in phases)
    return clamped.statistics - free.statistics, clamped.log_partition - free.log_partition


def test_likelihood_gradient_matches_enumeration():
    task, example, weights = problem((2, 3), 3, 2)

    def enumerated(point):
        layers = layers_of(task, example, point)
        return log_partition(layers, example.targets) - log_partition(layers)

    gradient, value = likelihood_gradient(task, example, weights)
    assert_allclose(value, enumerated(weights))
    check_each_kind_of_coefficient(task, enumerated, weights, gradient)


@pytest.mark.parametrize(
    ("shape", "n_sweeps"), [((11, 14), 1), ((9, 5), 3), ((1, 1), 1), ((3, 5, 6), 1)]
)
@pytest.mark.parametrize("deformable", [True, False])
def test_marginal_loss_gradient_matches_the_engines_marginals(shape, n_sweeps, deformable):
    task, example, weights = problem(shape, 5, 3, deformable)
    classes, pixels = example.labelled()
    engine = partial(StructuredMeanField, max_iter=n_sweeps, tol=0)

    def by_engine(point):
        marginals = engine(LayeredForest(layers_of(task, example, point))).infer().marginals
        return task.class_weights[classes] @ np.log(marginals.reshape(-1, 3)[pixels, classes])

    result = task.log_marginals(weights, example, n_sweeps)
    assert_allclose(result.objective, by_engine(weights))
    check_each_kind_of_coefficient(task, by_engine, weights, result.values)


def test_persistent_chains_average_to_the_likelihood_gradient():
    task, example, weights = problem((2, 3), 3, 2)
    exact, _ = likelihood_gradient(task, example, weights)
    chains, draws = None, []
    for key in range(250):
        result = task.contrast(weights, example, GibbsRun(weights, 2, chains, key))
        chains = result.state
        draws.append(result.values)
    errors = np.std(draws, axis=0) / np.sqrt(len(draws))
    assert (abs(np.mean(draws, axis=0) - exact) <= 5 * errors + 0.01).all()

"""Contrastive divergence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from pgm_ext._utils.checks import check_choice, check_count
from pgm_ext.learning.ascent import Step
from pgm_ext.learning.em import Fit
from pgm_ext.learning.estimator import GradientEstimator
from pgm_ext.learning.task import Batch, GibbsRun, Gradient, GradientTask, TaskState, Weights

# Tuned to data with two to twenty modes. A jump costs about five steps.
_LONGEST_WAIT = 128  # steps between jumps
_SHORTEST_WAIT = {True: 8, False: 2}  # by persistence: other chains forget a jump after its step
_IMBALANCE = 0.5  # nats
_N_SCOUTS, _SCOUT_RARITY = 32, 8  # scouts are costly, so one jump in 2 + wait / rarity has them
_FINAL_FRACTION, _FINAL_SPEED_UP = 0.03, 16  # this last part of a run has so many times the jumps


@dataclass(eq=False)
class ContrastiveDivergence(GradientEstimator):
    """Follow the likelihood's gradient, with a few Gibbs sweeps for the model's expectations.

    CD-k starts the sweeps at the data (Hinton, 2002), which is quick but biased. Persistent chains
    go on from where they stopped (Tieleman, 2008), and so approach the true gradient as the rate
    falls. Gibbs sweeps do not cross between distant modes, so now and then the chains are also
    offered a jump. An option left at None is chosen by the model, from the size of the data.

    Parameters
    ----------
    k
        The Gibbs sweeps per step.
    persistent
        Keep the chains from step to step.
    fast_weights
        Sample under a further set of weights that learn and decay quickly, and so drive the chains
        from wherever they linger (Tieleman and Hinton, 2009). This implies `persistent`.
    n_epochs, batch_size
        The passes over the data, and the rows in one step.
    learning_rate
        About how far the first steps move a weight. The rate then falls linearly to zero.
    penalty
        The precision of a Gaussian prior on the weights: ``penalty * ‖weights‖² / 2`` is taken
        from the objective summed over all rows, so it matters less as the data grow. Where rows
        are few for the weights, the default is chosen on held-out ones.
    n_jobs
        The number of workers for independent batches, as in joblib. Results do not depend on it.
    show_progress
        Show a bar if the fit takes more than two seconds.

    References
    ----------
    Hinton (2002). Training products of experts by minimizing contrastive divergence.
    Tieleman (2008). Training restricted Boltzmann machines using approximations to the likelihood
    gradient.
    Tieleman and Hinton (2009). Using fast weights to improve persistent contrastive divergence.
    """

    k: int = 1
    persistent: bool = False
    fast_weights: bool = False

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        check_count(self.k, "k")
        check_choice(self.persistent, "persistent", (False, True))
        check_choice(self.fast_weights, "fast_weights", (False, True))

    def maximize(
        self, task: GradientTask[Batch], batches: Sequence[Batch], rng: np.random.Generator
    ) -> Fit[Weights]:
        """Take a step per minibatch."""
        objective = partial(_contrast, task, self.k, self.persistent or self.fast_weights)
        return self.maximize_by_steps(task, batches, objective, rng, fast_weights=self.fast_weights)


class _Chains(NamedTuple):
    """Any persistent chains, the steps between jumps, and the steps since the last."""

    states: TaskState = None
    wait: int = _LONGEST_WAIT
    waited: int = 0


def _contrast(
    task: GradientTask[Batch], k: int, persistent: bool, batch: Batch, step: Step
) -> Gradient:
    """Take a step, with jumps that come oftener while they find the chains in the wrong modes.

    Between jumps the chains lag behind the masses of the modes, which therefore oscillate about
    the data's. Frequent jumps at the end of the run damp that.
    """
    states, wait, waited = step.state or _Chains()
    due = max(wait // _FINAL_SPEED_UP, 2) if step.remaining < _FINAL_FRACTION else wait
    jump = waited >= due
    n_scouts = _N_SCOUTS if jump and step.key % (2 + wait // _SCOUT_RARITY) == 0 else 0
    run = GibbsRun(step.shifted, k, states, step.key, jump, n_scouts)
    found = task.contrast(step.weights, batch, run)
    if jump:
        wait = wait // 4 if found.imbalance > _IMBALANCE else wait + 1 + wait // 8
        wait, waited = min(max(wait, _SHORTEST_WAIT[persistent]), _LONGEST_WAIT), 0
    chains = _Chains(found.state if persistent else None, wait, waited + 1)
    return Gradient(found.values, found.objective, found.kind, chains)

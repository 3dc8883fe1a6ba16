"""Training for the marginals that a few sweeps of inference give."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

from pgm_ext._utils.checks import check_count
from pgm_ext.learning.ascent import Objective, Step
from pgm_ext.learning.estimator import DeterministicEstimator
from pgm_ext.learning.task import Batch, Gradient, GradientTask, Weights


class MarginalTask(GradientTask[Batch]):
    """A task whose inference can be differentiated."""

    @abstractmethod
    def log_marginals(self, weights: Weights, batch: Batch, n_sweeps: int) -> Gradient:
        """Return Σ_i log q_i(the label of i), for the marginals q after `n_sweeps` sweeps."""


@dataclass(eq=False)
class MarginalLoss(DeterministicEstimator):
    """Minimise each label's log loss under a fixed number of sweeps of structured mean field.

    The gradient comes from a reverse pass through the sweeps, and is exact. So the weights make up
    for the approximation, and the fitted model predicts with the same number of sweeps. A step
    costs about three predictions. It fits a `DeformableCRF`.

    Parameters
    ----------
    n_sweeps
        The sweeps, each of which lets every node choose its parent again.
    penalty, n_epochs, batch_size, learning_rate, n_jobs, show_progress
        As in `ContrastiveDivergence`.
    max_iter, tol
        If given, the most epochs, and the largest mean gradient of an epoch at which to stop.

    References
    ----------
    Domke (2013). Learning graphical model parameters with approximate marginal inference. IEEE
    Transactions on Pattern Analysis and Machine Intelligence 35.

    Examples
    --------
    >>> MarginalLoss(n_sweeps=2, n_epochs=10).n_sweeps
    2
    """

    n_sweeps: int = 1

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        check_count(self.n_sweeps, "n_sweeps")

    def objective(self, task: GradientTask[Batch]) -> Objective[Batch]:
        """Return minus the log loss of a batch."""
        if not isinstance(task, MarginalTask):
            raise TypeError("MarginalLoss cannot fit this model; choose another estimator.")
        return partial(_log_marginals, task, self.n_sweeps)


def _log_marginals(task: MarginalTask[Batch], n_sweeps: int, batch: Batch, step: Step) -> Gradient:
    return task.log_marginals(step.weights, batch, n_sweeps)

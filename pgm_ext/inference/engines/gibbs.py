"""The sampling engine."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from pgm_ext._utils.checks import check_count
from pgm_ext._utils.progress import showing_progress
from pgm_ext._utils.types import Seed
from pgm_ext.inference.engines.base import Engine, SamplingSeed
from pgm_ext.inference.slices.horizon import over_time
from pgm_ext.inference.solver import Solver
from pgm_ext.networks.directed import InterventionLike
from pgm_ext.networks.evidence import EvidenceLike, VirtualEvidenceLike

if TYPE_CHECKING:
    from pgm_ext.inference.sampling import SamplingSolver


@dataclass(eq=False, repr=False, kw_only=True)
class Gibbs(Engine):
    """Blocked Gibbs sampling, in independent chains from scattered starts.

    A sweep redraws each block B in turn, from p(x_B | the rest) ∝ Π_{f meets B} ψ_f(x_f).

    A marginal is the average of the variable's conditionals, which is less noisy than a count; a
    joint is counted from the samples. There is no log Z. Where the halves of the chains disagree
    on any variable, by split R-hat, `converged` is False and a `ConvergenceWarning` names it.

    On a pgmpy model a block is a set of strongly coupled variables of low treewidth, drawn exactly;
    the blocks change between sweeps, and Swendsen-Wang moves flip larger clusters. A connected part
    that is narrow enough is a single block, so its draws are independent.

    On coupled chains a block is the whole path of a random pair of chains, drawn by forward
    filtering and backward sampling, so forbidden and rare transitions do not trap it. Low noise
    still can, where three or more chains must change together.

    On a grid a sweep draws the black pixels of a checkerboard and then the white. On a forest it
    draws the nodes' states and their choices of parent.

    Parameters
    ----------
    model
        A discrete pgmpy model, or a network from a model's ``given``.
    n_samples
        The sweeps that each chain keeps. None is 1,000, falling to 20 as the variables' states
        grow from 200,000 to ten million in all.
    burn_in
        The sweeps that each chain discards first. None is 200, falling likewise to 20.
    n_chains
        The number of chains. A single one cannot show that it is stuck.
    seed, n_jobs
        The source of any randomness, and the number of workers, as in `Engine`.

    References
    ----------
    Geman and Geman (1984), "Stochastic relaxation, Gibbs distributions, and the Bayesian
    restoration of images".

    Swendsen and Wang (1987), "Nonuniversal critical dynamics in Monte Carlo simulations".

    Gelman and Rubin (1992), "Inference from iterative simulation using multiple sequences".

    Examples
    --------
    >>> from pgm_ext.models import FactorialHMM
    >>> model = FactorialHMM.from_parameters(
    ...     [[0.5, 0.5]], [[[0.9, 0.1], [0.1, 0.9]]], [[[0.0], [10.0]]], [[1.0]]
    ... )
    >>> Gibbs(model.given([0.0, 10.0, 10.0])).sample(2).to_numpy().tolist()
    [[0, 1, 1], [0, 1, 1]]
    """

    n_samples: int | None = None
    burn_in: int | None = None
    n_chains: int = 4

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        if self.n_samples is not None:
            check_count(self.n_samples, "n_samples")
        if self.burn_in is not None:
            check_count(self.burn_in, "burn_in", minimum=0)
        check_count(self.n_chains, "n_chains")

    @over_time
    def sample(
        self,
        n_samples: int | None = None,
        evidence: EvidenceLike = None,
        virtual_evidence: VirtualEvidenceLike = None,
        show_progress: bool = True,
        seed: SamplingSeed = "engine",
        *,
        do: InterventionLike = None,
    ) -> pd.DataFrame:
        """Return posterior samples as state names, a row per sample and a column per variable.

        `n_samples` is the number of rows, by default the engine's. They come from the chains in
        turn, and those of one chain are correlated. `seed` is by default the engine's: an integer
        repeats the samples, and None or a `Generator` gives new ones on each call. The other
        arguments are those of `infer`.
        """
        engine, known = self._given(evidence, virtual_evidence, do)
        solver = cast("SamplingSolver[Any]", engine._reseeded(self._sampling_seed(seed)))
        n_rows = solver.n_samples if n_samples is None else check_count(n_samples, "n_samples")
        with showing_progress(show_progress):
            states = solver.sample(n_rows, known)
        return self.network.domain.frame(states)

    def _solver_for(self, *, resuming: bool) -> Solver[Any, Any]:
        """Let chains that resume draw as `sample` does."""
        return self._reseeded(self._source) if resuming else self.solver

    def _reseeded(self, seed: Seed) -> Solver[Any, Any]:
        return self.solver if seed is self.seed else self._with({"seed": seed}).solver

"""Engines that sweep towards a stationary point of a free energy."""

from dataclasses import dataclass

from pgm_ext._utils.checks import check_count, check_number
from pgm_ext.inference.engines.base import Engine


@dataclass(eq=False, repr=False, kw_only=True)
class VariationalEngine(Engine):
    """The base of the engines that sweep until their beliefs settle.

    Parameters
    ----------
    max_iter
        The most sweeps to run. Reaching it gives a `ConvergenceWarning`.
    tol
        Stop once no probability moves this far in a sweep; 0 runs exactly `max_iter` sweeps.
    damping
        The share of its old value that an update keeps, from 0 to below 1. None suits it to the
        network.
    annealing
        Whether to cool from a high temperature first, which helps to avoid poor optima; or the
        number of sweeps to cool over (True is 50). They do not count towards `max_iter`. None
        anneals where the kind of network is known to need it.
    """

    max_iter: int = 1000
    tol: float = 1e-6
    damping: float | None = None
    annealing: bool | int | None = None

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        check_count(self.max_iter, "max_iter")
        check_number(self.tol, "tol", minimum=0)
        if self.damping is not None:
            check_number(self.damping, "damping", minimum=0, below=1)
        if not isinstance(self.annealing, bool | None):
            check_count(self.annealing, "annealing", minimum=0)


class MeanField(VariationalEngine):
    """The best fully factorised approximation, found by coordinate ascent.

    It maximises E_Q[log P] + H(Q), a lower bound on log Z that no sweep lowers. A sweep is linear
    in the size of the tables. Marginals tend to be overconfident, and a joint is their product.
    The options are those of `VariationalEngine`.
    """


class StructuredMeanField(VariationalEngine):
    """Mean field between parts of a network, with exact inference inside each part.

    The parts of coupled chains are the chains (Ghahramani and Jordan, 1997). It gives a lower
    bound on log Z that no sweep lowers. The options are those of `VariationalEngine`.
    """


class LoopyBeliefPropagation(VariationalEngine):
    """Sum-product message passing, and max-product for decoding.

    It is exact on a tree. Elsewhere its fixed points are those of the Bethe free energy, whose
    value estimates log Z and bounds nothing. A sweep is linear in the size of the tables. The
    options are those of `VariationalEngine`.
    """

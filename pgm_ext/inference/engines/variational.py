"""Engines that sweep towards a stationary point of a free energy."""

from collections.abc import Iterable
from dataclasses import dataclass

from pgm_ext._utils.checks import check_count, check_number
from pgm_ext._utils.types import Variable
from pgm_ext.inference.engines.base import Engine
from pgm_ext.networks.chains import CoupledChains
from pgm_ext.networks.lazy import ArrayNetwork


@dataclass(eq=False, repr=False, kw_only=True)
class VariationalEngine(Engine):
    """The base of the engines that sweep until their beliefs settle.

    Parameters
    ----------
    max_iter
        The most sweeps to run. Reaching it gives a `ConvergenceWarning`.
    tol
        Stop once a sweep moves no probability this far; 0 runs exactly `max_iter` sweeps. Belief
        propagation on grids and forests takes a message's move relative to its size, which is
        stricter. It says that the run has settled, and nothing of the approximation's error.
    damping
        The fraction of its old value that an update keeps, from 0 to below 1. A number holds
        throughout. None starts at the least that the method usually needs, and rises if loopy or
        generalised belief propagation stalls.
    annealing
        Whether to cool from a high temperature first, which helps to avoid poor optima; or the
        number of sweeps to cool over (True is 50). They do not count towards `max_iter`. None
        anneals where the kind of network is known to need it. If it is asked for, decoding on
        factor tables also cools below temperature 1, and keeps that state if it is more probable.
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


@dataclass(eq=False, repr=False, kw_only=True)
class MeanFieldEngine(VariationalEngine):
    """The base of the engines that raise the ELBO, a lower bound on log Z, to a local optimum.

    The other options are those of `VariationalEngine`.

    Parameters
    ----------
    beam_width
        Also start from the best path of a `BeamSearch` this wide, and keep the run with the higher
        bound. 0 runs only the plain start, which is all that networks other than coupled chains
        have. None suits it to the network.
    """

    beam_width: int | None = None

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        if self.beam_width is not None:
            check_count(self.beam_width, "beam_width", minimum=0)
        if self.beam_width and not isinstance(self.model, CoupledChains):
            raise ValueError(
                f"beam_width={self.beam_width} needs the coupled chains of FactorialHMM.given, "
                f"not a {type(self.model).__name__}. Leave it out, or pass 0."
            )


class MeanField(MeanFieldEngine):
    """The best fully factorised approximation, found by coordinate ascent.

    It maximises the ELBO, E_q[log p̃] + H(q) ≤ log Z, over q = Πᵢ qᵢ. No update lowers it:

        log qᵢ(xᵢ) ← Σ_{f ∋ i} E_q[log ψ_f | xᵢ] + const

    A sweep is linear in the size of the tables. Marginals tend to be overconfident, and a joint is
    their product. It has kernels for factor tables, grids, coupled chains (without state variances)
    and forests.

    Parameters
    ----------
    model
        A discrete pgmpy model, or a network from a model's ``given``.
    max_iter
        The most sweeps, by default 1,000. Reaching it gives a `ConvergenceWarning`.
    tol
        Stop once a sweep moves no probability this far; 0 runs all `max_iter`.
    damping
        The fraction of its old value that an update keeps. None is 0.
    annealing
        True, or a number of sweeps, to cool from a high temperature first.
    beam_width
        On coupled chains, also start from the best path of a `BeamSearch` this wide, and keep the
        higher ELBO. 0 runs only the plain start, and None suits it to the network.
    seed, n_jobs
        The source of any randomness, and the number of workers, as in `Engine`.

    References
    ----------
    Jordan, Ghahramani, Jaakkola and Saul (1999), "An introduction to variational methods for
    graphical models".

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> pair = DiscreteMarkovNetwork([("a", "b")])
    >>> pair.add_factors(DiscreteFactor(["a", "b"], [2, 2], [1, 2, 3, 4]))
    >>> posterior = MeanField(pair).infer()
    >>> posterior.kind, round(posterior.log_partition, 3)  # log 10 is 2.303
    ('lower_bound', 2.299)
    """


@dataclass(eq=False, repr=False, kw_only=True)
class StructuredMeanField(MeanFieldEngine):
    """Mean field between parts of a network, with exact inference inside each part.

    It maximises the ELBO, a lower bound on log Z, over q = Π_c q_c. No update lowers it:

        log q_c(x_c) ← Σ_f E_q[log ψ_f | x_c] + const

    The parts c of coupled chains are the chains, those of a grid its rows or its columns, and those
    of a pgmpy model `clusters`. On a forest, each node's state is conditioned on its chosen
    parent's. A sweep is linear in the size. A run lasts until its slowest place settles, so a
    larger network tends to take more sweeps too.

    Parameters
    ----------
    model
        A discrete pgmpy model, or a network from a model's ``given``.
    clusters
        Disjoint lists of variables; a variable in none is a cluster of its own. None keeps strongly
        coupled variables together while exact inference stays cheap, which is exact on a tree.
        Only for pgmpy's own models.
    max_iter
        The most sweeps, by default 1,000. Reaching it gives a `ConvergenceWarning`.
    tol
        Stop once a sweep moves no probability this far; 0 runs all `max_iter`.
    damping
        The fraction of its old value that an update keeps. None is 0.
    annealing
        True, or a number of sweeps, to cool from a high temperature first.
    beam_width
        On coupled chains, also start from the best path of a `BeamSearch` this wide, and keep the
        higher ELBO. 0 runs only the plain start, and None suits it to the network.
    seed, n_jobs
        The source of any randomness, and the number of workers, as in `Engine`.

    References
    ----------
    Saul and Jordan, "Exploiting tractable substructures in intractable networks".

    Ghahramani and Jordan (1997), "Factorial hidden Markov models".

    Storkey, "Dynamic trees: a structured variational method giving efficient propagation rules".

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> pair = DiscreteMarkovNetwork([("a", "b")])
    >>> pair.add_factors(DiscreteFactor(["a", "b"], [2, 2], [1, 0, 0, 3]))
    >>> StructuredMeanField(pair, clusters=[["a", "b"]]).query(["a"]).values.round(6).tolist()
    [0.25, 0.75]
    """

    clusters: Iterable[Iterable[Variable]] | None = None

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        if self.clusters is None:
            return
        if isinstance(self.model, ArrayNetwork):
            raise ValueError(
                f"A {type(self.model).__name__} has clusters of its own. To choose others, pass "
                "its to_markov_network() as the model."
            )
        clusters = list(self.clusters) if isinstance(self.clusters, Iterable) else [self.clusters]
        if any(isinstance(c, str) or not isinstance(c, Iterable) for c in clusters):
            raise TypeError('clusters must be lists of variables, such as [["a", "b"], ["c"]].')
        self.clusters = [list(cluster) for cluster in clusters]


class LoopyBeliefPropagation(VariationalEngine):
    """Sum-product message passing, and max-product for decoding.

    A belief bᵢ is the product of the messages into i, and a factor f sends

        m_{f→i}(xᵢ) ∝ Σ_{x_f | xᵢ} ψ_f(x_f) Π_{j ∈ f, j ≠ i} bⱼ(xⱼ) / m_{f→j}(xⱼ)

    It is exact on a tree. Elsewhere its fixed points are those of the Bethe free energy, whose
    value estimates log Z and bounds nothing. A sweep is linear in the size of the tables. Grids
    and forests have kernels of their own; coupled chains run on their factor tables, which are
    exponential in the number of chains.

    Parameters
    ----------
    model
        A discrete pgmpy model, or a network from a model's ``given``.
    max_iter
        The most sweeps, by default 1,000. Reaching it gives a `ConvergenceWarning`.
    tol
        Stop once a sweep moves no probability this far; 0 runs all `max_iter`.
    damping
        The fraction of its old value that an update keeps. None raises it if the run stalls.
    annealing
        True, or a number of sweeps, to cool from a high temperature first.
    seed, n_jobs
        The source of any randomness, and the number of workers, as in `Engine`.

    References
    ----------
    Pearl (1988), "Probabilistic Reasoning in Intelligent Systems".

    Kschischang, Frey and Loeliger (2001), "Factor graphs and the sum-product algorithm".

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> pair = DiscreteMarkovNetwork([("a", "b")])
    >>> pair.add_factors(DiscreteFactor(["a", "b"], [2, 2], [1, 2, 3, 4]))
    >>> LoopyBeliefPropagation(pair).query(["a"]).values.round(6).tolist()
    [0.3, 0.7]
    """

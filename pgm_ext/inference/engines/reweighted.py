"""The engine that bounds log Z from above."""

from dataclasses import dataclass

from pgm_ext.inference.engines.variational import VariationalEngine


@dataclass(eq=False, repr=False, kw_only=True)
class TreeReweightedBeliefPropagation(VariationalEngine):
    """Message passing on a convex free energy, which gives an upper bound on log Z.

    The log-potentials are split into an average over spanning forests of the factor graph. As
    log Z is convex, the forests' average log Z bounds it, and the messages seek the split with the
    lowest bound. With ρ_f the fraction of the forests that hold a factor, and bᵢ ∝ Π_f m_{f→i}^ρ_f:

        m_{f→i}(xᵢ) ∝ Σ_{x_f | xᵢ} ψ_f(x_f)^(1/ρ_f) Π_{j ∈ f, j ≠ i} bⱼ(xⱼ) / m_{f→j}(xⱼ)

    The value is that of the current split, so it is a bound after any number of sweeps. It is exact
    on a tree. Factors may have any arity. The marginals tend to be underconfident. A sweep is
    linear in the size of the tables.

    Parameters
    ----------
    model
        A discrete pgmpy model, or a network from a model's ``given``.
    max_iter
        The most sweeps, by default 5,000. Reaching it gives a `ConvergenceWarning`.
    tol
        Stop once a sweep moves no probability this far; 0 runs all `max_iter`.
    damping
        The fraction of its old value that an update keeps. None is 0.3.
    annealing
        True, or a number of sweeps, to cool from a high temperature first.
    seed, n_jobs
        The source of any randomness, and the number of workers, as in `Engine`.

    References
    ----------
    Wainwright, Jaakkola and Willsky (2005), "A new class of upper bounds on the log partition
    function".

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> loop = DiscreteMarkovNetwork([("a", "b"), ("b", "c"), ("c", "a")])
    >>> loop.add_factors(*(DiscreteFactor(edge, [2, 2], [2, 1, 1, 2]) for edge in loop.edges))
    >>> posterior = TreeReweightedBeliefPropagation(loop).infer()
    >>> posterior.kind, round(posterior.log_partition, 2)  # log 28 is 3.33
    ('upper_bound', 3.38)
    """

    max_iter: int = 5000

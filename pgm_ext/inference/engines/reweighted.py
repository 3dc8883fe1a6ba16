"""The engine that bounds log Z from above."""

from dataclasses import dataclass

from pgm_ext.inference.engines.variational import VariationalEngine


@dataclass(eq=False, repr=False, kw_only=True)
class TreeReweightedBeliefPropagation(VariationalEngine):
    """Message passing on a convex free energy, which gives an upper bound on log Z.

    The log-potentials are split into an average over spanning forests of the factor graph. As
    log Z is convex, the forests' average log Z bounds it, and the messages seek the split with the
    lowest bound. The value is that of the current split, so it is a bound after any number of
    sweeps. It is exact on a tree. Factors may have any arity.

    The marginals tend to be underconfident. A sweep is linear in the size of the tables. The
    options are those of `VariationalEngine`.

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

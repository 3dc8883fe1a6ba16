"""Engines that seek a stationary point of a region-based free energy."""

from collections.abc import Iterable
from dataclasses import dataclass

from pgm_ext._utils.checks import check_choice, check_count
from pgm_ext._utils.types import Variable
from pgm_ext.inference.engines.variational import VariationalEngine

RegionsLike = str | Iterable[Iterable[Variable]] | None

_RECIPES = ("bethe", "loops", "plaquettes", "join_graph")


def check_regions(
    regions: RegionsLike, max_region_size: int | None
) -> str | list[list[Variable]] | None:
    """Return `regions` as None, the name of a recipe, or lists of variables."""
    if max_region_size is not None:
        check_count(max_region_size, "max_region_size")
        if not (regions is None or (isinstance(regions, str) and regions == "join_graph")):
            raise ValueError('max_region_size applies only where regions is None or "join_graph".')
    if regions is None:
        return None
    if isinstance(regions, str):
        check_choice(regions, "regions", _RECIPES)
        return regions
    listed = list(regions) if isinstance(regions, Iterable) else [regions]
    if any(isinstance(region, str) or not isinstance(region, Iterable) for region in listed):
        raise TypeError('regions must be sets of variables, such as [["a", "b"], ["b", "c"]].')
    return [list(region) for region in listed]


@dataclass(eq=False, repr=False, kw_only=True)
class RegionEngine(VariationalEngine):
    """The base of the engines that work on a `RegionGraph`.

    Their estimate of log Z is minus the Kikuchi free energy, which bounds nothing. It is exact, and
    says so, where the regions form a junction tree. Its subclasses describe the options.
    """

    regions: RegionsLike = None
    max_region_size: int | None = None

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        self.regions = check_regions(self.regions, self.max_region_size)


class GeneralizedBeliefPropagation(RegionEngine):
    """Message passing between regions.

    It seeks a stationary point of the Kikuchi free energy, Σ_r c_r (E_r - H_r), whose negative
    estimates log Z. An inner region β, of counting number c, agrees with its n outer ones α:

        m_{α→β} = b_α(x_β) / m_{β→α},    b_β ∝ Π_α m_{α→β}^(1/(n + c)),    m_{β→α} = b_β / m_{α→β}

    Loops that lie inside a region are treated exactly. A sweep is linear in the regions' tables.
    It need not converge; `CCCP` does.

    Parameters
    ----------
    model
        A discrete pgmpy model, or a network from a model's ``given``.
    regions
        Sets of variables, to which each factor that none covers is added; or "bethe" (the factors),
        "plaquettes" (loops of four variables without a chord), "loops" (all loops of three or four)
        or "join_graph" (clusters from an elimination order). None chooses for the model.
    max_region_size
        The most entries in the table of a join graph's cluster, unless a factor has more. None
        keeps all the tables together to a few million entries.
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
    Yedidia, Freeman and Weiss (2005), "Constructing free-energy approximations and generalized
    belief propagation algorithms".

    Heskes, Albers and Kappen (2003), "Approximate inference and constrained optimization".

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> ring = DiscreteMarkovNetwork(["ab", "bc", "cd", "da"])
    >>> ring.add_factors(*(DiscreteFactor(list(e), [2, 2], [2, 1, 1, 2]) for e in ring.edges))
    >>> GeneralizedBeliefPropagation(ring, regions="plaquettes").infer()
    <Posterior of 4 variables by GeneralizedBeliefPropagation, log Z 4.40672 (exact)>
    """


@dataclass(eq=False, repr=False, kw_only=True)
class CCCP(RegionEngine):
    """The concave-convex procedure: a double loop that never raises the free energy.

    The Kikuchi free energy is split into a convex and a concave part. Each iteration replaces the
    second by its tangent, and minimises the bound that results by message passing:

        b ← argmin_b' F_convex(b') + b' · ∇F_concave(b)

    So `trace`, the estimate of log Z, never falls. An iteration, which counts as one sweep, costs
    many sweeps of `GeneralizedBeliefPropagation`.

    Parameters
    ----------
    model
        A discrete pgmpy model, or a network from a model's ``given``.
    regions
        Sets of variables, to which each factor that none covers is added; or "bethe" (the factors),
        "plaquettes" (loops of four variables without a chord), "loops" (all loops of three or four)
        or "join_graph" (clusters from an elimination order). None chooses for the model.
    max_region_size
        The most entries in the table of a join graph's cluster, unless a factor has more. None
        keeps all the tables together to a few million entries.
    max_iter
        The most sweeps, by default 5,000. Reaching it gives a `ConvergenceWarning`.
    tol
        Stop once a sweep moves no probability this far; 0 runs all `max_iter`.
    damping
        The fraction of its old value that an update keeps. None is 0.
    annealing
        True, or a number of sweeps, to cool from a high temperature first.
    seed, n_jobs
        The source of any randomness, and the number of workers, as in `Engine`.

    References
    ----------
    Yuille (2002), "CCCP algorithms to minimize the Bethe and Kikuchi free energies: convergent
    alternatives to belief propagation".

    Examples
    --------
    >>> import numpy as np
    >>> from pgm_ext.models import GridMRF
    >>> CCCP(GridMRF(np.zeros((2, 2, 2)), np.log(2)), regions="bethe").infer()
    <Posterior of 4 variables by CCCP, log Z 4.39445 (estimate)>
    """

    max_iter: int = 5000

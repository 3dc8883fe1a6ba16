"""The mean-field, Bethe and Kikuchi free energies of given beliefs."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pgmpy.factors.discrete import DiscreteFactor
from scipy.special import entr

from pgm_ext._kernels import tables_regions, tables_sweeps
from pgm_ext._utils.checks import as_floats, as_probabilities, check_entries
from pgm_ext._utils.internals import to_numpy
from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.engines.regions import RegionsLike
from pgm_ext.inference.results import Posterior
from pgm_ext.inference.solver import Expectations
from pgm_ext.inference.tables.regions.graph import RegionGraph, as_tables
from pgm_ext.inference.tables.regions.layout import Family, Regions, flatten
from pgm_ext.inference.tables.regions.recipes import first_supersets
from pgm_ext.networks.domain import Domain, factor_order
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.tables import FactorTables

BeliefsLike = Iterable[DiscreteFactor] | Mapping[Any, DiscreteFactor] | Expectations[object, object]


class _Beliefs(NamedTuple):
    """Distributions over a family of sets, one after another."""

    family: Family
    probabilities: FloatArray


def mean_field_free_energy(model: Any, beliefs: BeliefsLike | ArrayLike) -> float:
    """Return the expected energy less the entropy of independent beliefs, at least -log Z.

    The cost is linear in the tables. Beliefs that give weight to a zero of a factor have infinite
    free energy.

    Parameters
    ----------
    model
        Anything that an engine takes.
    beliefs
        A `Posterior`, an array shaped like its `marginals`, or factors that cover the variables.

    Examples
    --------
    >>> from pgm_ext.models import GridMRF
    >>> pair = GridMRF(np.zeros((1, 2, 2)), 1.0)
    >>> round(mean_field_free_energy(pair, np.full((1, 2, 2), 0.5)), 4)  # -1/2 - 2 log 2
    -1.8863
    """
    tables = as_tables(model)
    graph, singles = FactorGraph.of(tables), _singletons(tables.domain)
    if isinstance(beliefs, Posterior) and beliefs.variables == tables.domain.variables:
        given = _Beliefs(singles, beliefs.flat())
    elif isinstance(beliefs, np.ndarray) or not _holds_factors(beliefs):
        given = _from_rows(tables.domain, beliefs)
    else:
        given = _parse(tables, beliefs)
    marginals = _marginals(tables.domain, given, singles)
    logs = tables_sweeps.outer_sums(graph, safe_log(marginals)[graph.message_states])
    if (tables.log_values[logs > -np.inf] == -np.inf).any():
        return np.inf
    return _energy(tables, np.exp(logs)) - float(entr(marginals).sum())


def bethe_free_energy(model: Any, beliefs: BeliefsLike) -> float:
    """Return the Bethe free energy: `kikuchi_free_energy` with the factors as regions.

    At the exact marginals of a tree it is -log Z.

    Examples
    --------
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> pair = DiscreteMarkovNetwork(["ab"])
    >>> pair.add_factors(DiscreteFactor(["a", "b"], [2, 2], [1, 2, 3, 4]))
    >>> belief = DiscreteFactor(["a", "b"], [2, 2], [0.1, 0.2, 0.3, 0.4])
    >>> round(bethe_free_energy(pair, [belief]), 4)  # -log 10
    -2.3026
    """
    return kikuchi_free_energy(model, beliefs, "bethe")


def kikuchi_free_energy(model: Any, beliefs: BeliefsLike, regions: RegionsLike = None) -> float:
    """Return the expected energy less the regions' entropies, weighted by counting numbers.

    Each region and factor takes its marginal from the smallest belief that covers it. The beliefs
    need not agree with each other. The cost is linear in their tables for each region inside them.

    Parameters
    ----------
    model
        Anything that an engine takes.
    beliefs
        Normalised factors, such as those of joint queries; or what an engine's `expect` returns on
        a pgmpy model, which covers the model's factors.
    regions
        As for `RegionGraph`. None takes the scopes of the beliefs.

    Examples
    --------
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> ring = DiscreteMarkovNetwork(["ab", "bc", "ca"])
    >>> ring.add_factors(*(DiscreteFactor(list(e), [2, 2], [1, 0, 0, 1]) for e in ring.edges))
    >>> belief = DiscreteFactor(["a", "b", "c"], [2, 2, 2], [0.5, 0, 0, 0, 0, 0, 0, 0.5])
    >>> round(kikuchi_free_energy(ring, [belief]), 4)  # -log 2
    -0.6931
    """
    tables = as_tables(model)
    domain, given = tables.domain, _parse(tables, beliefs)
    if regions is None:
        regions = [[domain.variables[v] for v in scope] for scope in given.family.sets()]
    layout = RegionGraph(tables, regions).layout
    outer, inner = (entr(_marginals(domain, given, f)) for f in (layout.outer, layout.inner))
    entropy = outer.sum() + inner @ layout.counts.repeat(np.diff(layout.inner.starts))
    return _energy(tables, _marginals(domain, given, _factors(tables))) - float(entropy)


def _energy(tables: FactorTables, marginals: FloatArray) -> float:
    return -float(marginals @ np.where(marginals > 0, tables.log_values, 0))


def _factors(tables: FactorTables) -> Family:
    return Family(tables.scopes, tables.scope_offsets, tables.domain.cardinalities)


def _singletons(domain: Domain) -> Family:
    return Family(np.arange(len(domain)), np.arange(len(domain) + 1), domain.cardinalities)


def _marginals(domain: Domain, given: _Beliefs, wanted: Family) -> FloatArray:
    """Return a table over each wanted set, from the smallest belief that covers it."""
    parts, wholes = wanted.sets(), given.family.sets()
    by_size = np.argsort(given.family.sizes, kind="stable")
    found = first_supersets(parts, [wholes[i] for i in by_size.tolist()])
    if -1 in found:
        names = [domain.variables[v] for v in sorted(parts[found.index(-1)])]
        raise ValueError(f"No belief covers the variables {names} together.")
    nothing = Family.of([], domain.cardinalities)
    regions = Regions(wanted, by_size[found].tolist(), given.family, nothing, [], [])
    logs, empty = safe_log(given.probabilities), np.empty(0)
    return tables_regions.Beliefs(regions, logs, empty, empty, 0, False).factor_marginals(
        len(parts)
    )


def _holds_factors(beliefs: Any) -> bool:
    if isinstance(beliefs, list | tuple) and not isinstance(beliefs, Expectations):
        return any(isinstance(belief, DiscreteFactor) for belief in beliefs)
    return isinstance(beliefs, Iterable) and not hasattr(beliefs, "shape")


def _from_rows(domain: Domain, beliefs: Any) -> _Beliefs:
    """Take a zero-padded row for each variable."""
    rows, width = as_probabilities(beliefs, "beliefs"), int(domain.cardinalities.max())
    shapes = [(len(domain), width)] + [(*domain.shape, width)] * (domain.n_laid_out == len(domain))
    if rows.shape not in shapes:
        raise ValueError(f"beliefs must have shape {shapes[-1]}, not {rows.shape}.")
    rows = rows.reshape(-1, width)
    real = np.arange(width) < domain.cardinalities[:, None]
    check_entries(rows, real | (rows == 0), "beliefs", "0 beyond a variable's states")
    return _Beliefs(_singletons(domain), rows[real])


def _parse(tables: FactorTables, beliefs: Any) -> _Beliefs:
    """Validate beliefs over sets of variables, and put their states in the model's order."""
    domain = tables.domain
    if isinstance(beliefs, Expectations):
        statistics = as_floats(beliefs.statistics, "statistics", tables.log_values.shape)
        return _Beliefs(_factors(tables), statistics)
    if isinstance(beliefs, Mapping):
        beliefs = beliefs.values()
    factors = list(beliefs) if isinstance(beliefs, Iterable) else [beliefs]
    if not factors or not all(isinstance(factor, DiscreteFactor) for factor in factors):
        raise TypeError("beliefs must be DiscreteFactors, or the result of an engine's expect().")
    scopes = [[domain.index(variable) for variable in factor.variables] for factor in factors]
    values = [_aligned(domain, f, scope) for f, scope in zip(factors, scopes, strict=True)]
    return _Beliefs(Family(*flatten(scopes), domain.cardinalities), np.concatenate(values))


def _aligned(domain: Domain, factor: DiscreteFactor, scope: list[int]) -> FloatArray:
    name, values = f"the belief over {factor.variables}", to_numpy(factor.values)
    values = as_floats(values, name, tuple(domain.cardinalities[scope].tolist()))
    for axis, (variable, position) in enumerate(zip(factor.variables, scope, strict=True)):
        order = factor_order(factor, variable, domain.states(position))
        values = values.take(order, axis=axis)
    return as_probabilities(values.ravel(), name)

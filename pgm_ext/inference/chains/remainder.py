"""What the evidence leaves of coupled chains: at each step, a table over the chains still free."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pgm_ext._utils.numerics import safe_log
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.array_policy import Remainder
from pgm_ext.inference.solver import form_statistics
from pgm_ext.networks.chains import ChainStatistics, CoupledChains, chunks
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.tables import FactorTables


class _Group(NamedTuple):
    """The n steps that have the same free chains, of S joint states, and miss the same cells."""

    steps: IntArray
    chains: IntArray
    pattern: int
    free: csr_array  # (S, N): the stacked one-hot states of the free chains
    known: FloatArray  # (n, N): those of the observed chains


class FreeChains:
    """The chains that are not observed at each step.

    Attributes
    ----------
    n_entries, work
        The entries of the `remainder`, and about the work of its junction tree.
    """

    def __init__(self, network: CoupledChains, evidence: Evidence) -> None:
        self.network, sizes = network, network.parameters.sizes
        self.states = evidence.states.reshape(network.domain.shape)
        self.free = (self.states == FREE) & (sizes > 1)
        self.free[:, 0] |= ~self.free.any(axis=1)  # a table needs a variable
        entries = np.exp(np.minimum(self.free @ np.log(sizes), 400))
        self.n_entries = float(entries.sum() + len(entries) * (sizes @ sizes))
        self.work = float(entries @ (self.free @ sizes))

    def remainder(self) -> Remainder:
        """Return the output's factors by group, and then each chain's start and transitions."""
        network, parameters, groups = self.network, self.network.parameters, self._groups()
        cells = np.arange(self.states.size).reshape(self.states.shape)
        scopes = [cells[np.ix_(group.steps, group.chains)] for group in groups]
        tables = [self._log_densities(group) for group in groups]
        for chain, start, links in zip(
            cells.T, parameters.start, parameters.transitions, strict=True
        ):
            scopes += [chain[:1, None], np.column_stack([chain[:-1], chain[1:]])]
            logs = np.broadcast_to(safe_log(links), (len(chain) - 1, *links.shape))
            tables += [safe_log(start)[None], logs]
        joined = FactorTables.from_groups(network.domain, scopes, tables)
        return Remainder(joined, lambda marginals: self._summarise(groups, marginals))

    def _groups(self) -> list[_Group]:
        parameters, pattern = self.network.parameters, self.network.output.pattern
        keys = np.column_stack([np.packbits(self.free, axis=1), pattern])
        labels = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        groups, n_stacked = [], int(parameters.offsets[-1])
        for steps in np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1]):
            [chains], [others] = np.nonzero(self.free[steps[0]]), np.nonzero(~self.free[steps[0]])
            joint = np.indices(parameters.sizes[chains].tolist(), np.int32).reshape(len(chains), -1)
            columns = (joint.T + parameters.offsets[chains].astype(np.int32)).ravel()
            rows = np.arange(0, len(columns) + 1, len(chains))
            free = csr_array((np.ones(len(columns)), columns, rows), (len(rows) - 1, n_stacked))
            known = np.zeros((len(steps), n_stacked))
            states = np.maximum(self.states[np.ix_(steps, others)], 0)
            np.put_along_axis(known, states + parameters.offsets[others], 1, axis=1)
            groups.append(_Group(steps, chains, int(pattern[steps[0]]), free, known))
        return groups

    def _residuals(self, group: _Group, column: int) -> FloatArray:
        """Return one output's (n, S) residuals r, as in `ChainOutput`."""
        output = self.network.output
        means = output.means[group.pattern, :, column]
        return np.subtract.outer(
            output.values[group.steps, column] - group.known @ means, group.free @ means
        )

    def _variances(self, group: _Group) -> FloatArray:
        """Return the (n, S) variances v, or a 1 that stands for them all."""
        added = self.network.output.variances
        if added is None:
            return np.ones(())
        return np.add.outer(1 + group.known @ added, group.free @ added)

    def _predictors(self, group: _Group) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield some rows of the group at a time, and a discrete output's (n, S, C) predictors."""
        terms = self.network.output.means[group.pattern]
        free = group.free @ terms
        for rows in chunks(np.arange(len(group.steps)), free.size):
            yield rows, (group.known[rows] @ terms)[:, None] + free

    def _responses(self, groups: list[_Group], joints: list[FloatArray]) -> FloatArray:
        output = self.network.output
        assert output.family is not None
        responses, drivers = np.zeros(output.means.shape[1:]), output.drivers()
        for group, joint in zip(groups, joints, strict=False):
            for rows, predictors in self._predictors(group):
                weighted = joint[rows, :, None] * drivers[group.steps[rows], None]
                terms = output.family.response(weighted, predictors)
                responses += group.free.T @ terms.sum(axis=0)
                responses += group.known[rows].T @ terms.sum(axis=1)
        return responses

    def _log_densities(self, group: _Group) -> FloatArray:
        output = self.network.output
        if not output.observed[group.pattern].any():
            return np.zeros((len(group.steps), group.free.shape[0]))
        if family := output.family:
            counts, parts = output.values[group.steps, None], self._predictors(group)
            return np.vstack([family.log_likelihood(counts[rows], sums) for rows, sums in parts])
        distance = sum(self._residuals(group, d) ** 2 for d in range(output.values.shape[1]))
        variances = self._variances(group)
        return np.asarray(
            output.log_scale[group.pattern] - (distance / variances + np.log(variances)) / 2
        )

    def _summarise(self, groups: list[_Group], entries: FloatArray) -> ChainStatistics:
        output, sizes = self.network.output, self.network.parameters.sizes.tolist()
        n_steps, n_stacked = len(self.states), sum(sizes)
        shapes = [(len(group.steps), group.free.shape[0]) for group in groups]
        shapes += [shape for k in sizes for shape in ((1, k), (n_steps - 1, k * k))]
        parts = np.split(entries, np.cumsum([math.prod(shape) for shape in shapes[:-1]]))
        tables = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        marginals, residuals = np.zeros((2, n_steps, n_stacked))
        products = np.zeros((len(output.observed), n_stacked, n_stacked))
        excess = np.zeros(n_stacked)
        for group, joint in zip(groups, tables, strict=False):
            free, known = group.free, group.known
            marginals[group.steps] = means = _by_state(group, joint)
            among_free = (free.T @ free.multiply(joint.sum(axis=0)[:, None])).toarray()
            products[group.pattern] += among_free + means.T @ known + known.T @ (means - known)
            if output.variances is not None and output.observed[group.pattern].any():
                variances = self._variances(group)
                scaled = self._residuals(group, 0) / variances
                residuals[group.steps] = _by_state(group, joint * scaled)
                excess += _by_state(group, joint * (scaled**2 - 1 / variances)).sum(axis=0)
        links = tables[len(groups) + 1 :: 2]
        counts = tuple(link.sum(axis=0).reshape(k, k) for link, k in zip(links, sizes, strict=True))
        if output.family is not None:
            responses = self._responses(groups, tables)
            return ChainStatistics(marginals, counts, products, responses=responses)
        if output.variances is None:
            return ChainStatistics(marginals, counts, products)
        return ChainStatistics(marginals, counts, products, residuals, excess)


@form_statistics.register(CoupledChains)
def _statistics(network: CoupledChains, marginals: FloatArray) -> ChainStatistics:
    """Lay the marginals of `to_tables` out as those of the remainder without any evidence."""
    chains, sizes = FreeChains(network, Evidence.parse(network.domain)), network.parameters.sizes
    n_steps, groups = len(chains.states), chains._groups()
    lengths = [n_steps * network.parameters.n_joint_states, *((n_steps - 1) * sizes[:-1] ** 2)]
    outputs, *links = np.split(marginals, np.cumsum(lengths))
    parts = [outputs.reshape(n_steps, -1)[group.steps] for group in groups]
    for size, link in zip(sizes, links, strict=True):
        parts += [np.zeros(size), link]  # the start's marginals are not read
    return chains._summarise(groups, np.concatenate(parts, axis=None))


def _by_state(group: _Group, values: FloatArray) -> FloatArray:
    """Sum (n, S) values over the joint states in which each of the N stacked states is on."""
    return np.asarray(values @ group.free + group.known * values.sum(axis=1, keepdims=True))

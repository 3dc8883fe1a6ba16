"""Mean field and structured mean field on a layered forest.

In both, each node's choice of parent is independent of everything else. With zeros in the tables
the usual start may have a bound of -inf; they then start from one forest of positive probability,
and since 0 log 0 is 0, no update leaves what is possible.
"""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from pgm_ext._kernels import forest_sweeps
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.engines.variational import MeanField, StructuredMeanField
from pgm_ext.inference.forest.base import ForestRun, ForestSolver
from pgm_ext.inference.forest.feasible import has_zeros, possible_state
from pgm_ext.inference.forest.fixed import lift
from pgm_ext.inference.sweeps import JITTER, FactorisedSolver, Run
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer, ForestStatistics, count_state


class Beliefs(NamedTuple):
    """The point from which a run starts, per layer from the top."""

    choices: list[FloatArray]  # (C + 1, n)
    states: list[FloatArray]  # (K, n)


class _BoundRun(ForestRun):
    """The arrays of both methods, per layer from the top.

    Attributes
    ----------
    log_priors
        (C + 1, n): the choices' log weights. A subclass may replace them between sweeps.
    choices, states
        (C + 1, n) and (K, n): the marginals.
    """

    def __init__(
        self,
        network: LayeredForest,
        evidence: Evidence,
        engine: MeanField | StructuredMeanField,
        start: Beliefs | None = None,
    ) -> None:
        super().__init__(network, evidence)
        layers = self.layers
        self.damping = engine.damping or 0.0
        self.log_priors = [layer.log_prior for layer in layers]
        # In logs: the support for each state of a node, and for each state of its parent.
        self._support = [*(x.log_evidence.copy() for x in layers[:-1]), layers[-1].log_evidence]
        self._lifted = [np.empty((x.n_parent_states + 1, x.n_nodes)) for x in layers]
        # The probability of each state of a node's parent, and last of its having none.
        self._parents = [np.empty(rows.shape) for rows in self._lifted]
        rng = np.random.default_rng(engine.seed)
        self._begin(self._from_priors(rng) if start is None else self._copied(start))
        if self._is_stranded():
            _, choices, states = count_state(layers, possible_state(layers))
            self._begin(Beliefs(list(choices), list(states)))

    def state(self) -> Beliefs:
        """Return the marginals."""
        return Beliefs(self.choices, self.states)

    @abstractmethod
    def _prepare(self) -> None:
        """Bring the working arrays into line with new marginals."""

    def _begin(self, start: Beliefs) -> None:
        self.choices, self.states = start
        self._prepare()

    def _is_stranded(self) -> bool:
        return has_zeros(self.layers) and self.objective() == -math.inf

    def _from_priors(self, rng: np.random.Generator) -> Beliefs:
        *hidden, leaves = (layer.log_evidence for layer in self.layers)
        logs = [*(rows + JITTER * rng.random(rows.shape) for rows in hidden), leaves]
        return Beliefs(*(list(map(forest_sweeps.softmax, x)) for x in (self.log_priors, logs)))

    def _copied(self, start: Beliefs) -> Beliefs:
        wanted = [[rows.shape for rows in part] for part in (self.log_priors, self._support)]
        if [[x.shape for x in part] for part in start] != wanted:
            raise ValueError("start must be the state of a mean field on these layers.")
        return Beliefs(*([rows.copy() for rows in part] for part in start))

    def _choose(self, depth: int, beta: float | None) -> float:
        """Renew a layer's choices unless `beta` is None, and then its `_parents`."""
        log_prior = None if beta is None else self.log_priors[depth]
        return self._run_choose(depth, log_prior, self._parents[depth], beta or 1.0, None)

    def _choose_and_send(self, beta: float) -> float:
        """Renew the leaves' choices and send them up, in one pass over the largest arrays."""
        last = len(self.layers) - 1
        if not last:
            return 0.0
        return self._run_choose(last, self.log_priors[last], None, beta, self._cleared(last - 1))

    def _run_choose(
        self,
        depth: int,
        log_prior: FloatArray | None,
        parents: FloatArray | None,
        beta: float,
        support: FloatArray | None,
    ) -> float:
        return forest_sweeps.choose(
            self.layers[depth].candidates,
            log_prior,
            self._lifted[depth],
            self.states[depth - 1],
            self.choices[depth],
            parents,
            beta,
            self.damping,
            support,
        )

    def _send(self, depth: int) -> None:
        """Renew the support of the layer above `depth`."""
        if depth:
            candidates, above = self.layers[depth].candidates, self._cleared(depth - 1)
            forest_sweeps.send(candidates, self.choices[depth], self._lifted[depth], above)

    def _cleared(self, depth: int) -> FloatArray:
        """Return a layer's support, reset to its own evidence."""
        np.copyto(self._support[depth], self.layers[depth].log_evidence)
        return self._support[depth]

    def _structure_term(self) -> float:
        """Return minus the divergence of the choices from their priors."""
        pairs = zip(self.choices, self.log_priors, strict=True)
        return math.fsum(forest_sweeps.expectation(*pair, True) for pair in pairs)


class MeanFieldRun(_BoundRun):
    """Coordinate ascent on Π q(z_i) q(x_i), a layer at a time."""

    def sweep(self, beta: float) -> float:
        """Update the states upwards, then the choices and the states downwards."""
        changes, last = [], len(self.layers) - 1
        for depth in range(last - 1, -1, -1):
            changes.append(self._update_states(depth, beta))
            self._send(depth)
        for depth in range(last + (not self._observed[last])):
            changes += [self._choose(depth, beta), self._update_states(depth, beta)]
        # The leaves send their support now, for the next sweep.
        if self._observed[last]:
            changes.append(self._choose_and_send(beta))
        else:
            self._send(last)
        return max(changes)

    def objective(self) -> float:
        """Return the ELBO."""
        self._mix_observed()
        links = map(forest_sweeps.expectation, self._parents, self._lifted)
        nodes = (
            forest_sweeps.expectation(states, layer.log_evidence, True)
            for states, layer in zip(self.states, self.layers, strict=True)
        )
        return self._structure_term() + sum(links) + sum(nodes)

    def statistics(self) -> ForestStatistics:
        """Return the counts, and each layer's marginals."""
        self._mix_observed()
        counts = tuple(map(_products, self.layers, self._parents, self.states))
        return ForestStatistics(counts, tuple(self.choices), tuple(self.states))

    def _prepare(self) -> None:
        self._observed = [np.isfinite(x.log_evidence).sum() == x.n_nodes for x in self.layers]
        for depth, layer in enumerate(self.layers):
            if self._observed[depth]:
                self.states[depth] = np.isfinite(layer.log_evidence).astype(float)
            forest_sweeps.average(layer.log_table, self.states[depth], self._lifted[depth])
            self._choose(depth, None)
        self._send(len(self.layers) - 1)

    def _mix_observed(self) -> None:
        """Work out the `_parents` of observed leaves, which sweeps have no use for."""
        if self._observed[-1]:
            self._choose(len(self.layers) - 1, None)

    def _update_states(self, depth: int, beta: float) -> float:
        if self._observed[depth]:
            return 0.0
        table, states = self.layers[depth].log_table, self.states[depth]
        change = forest_sweeps.update_beliefs(
            table, self._support[depth], self._parents[depth], states, beta, self.damping
        )
        forest_sweeps.average(table, states, self._lifted[depth])
        return change


def _products(layer: ForestLayer, parents: FloatArray, states: FloatArray) -> FloatArray:
    """Return Σ_i parents[b, i] states[a, i], over the nodes of each of a layer's tables."""
    left, right = (
        np.moveaxis(x.reshape(len(x), -1, layer.n_tables), 2, 0) for x in (parents, states)
    )
    return np.moveaxis(left @ right.mT, 0, 2).reshape(layer.log_table.shape)


class StructuredRun(_BoundRun):
    """Coordinate ascent on Π q(z_i) q(x_i | the state of i's parent)."""

    def sweep(self, beta: float) -> float:
        """Update the choices downwards, then the conditional tables upwards."""
        last = len(self.layers) - 1
        change = 0.0
        for depth in range(last):
            change = max(change, self._choose(depth, beta))
            self._lower(depth)
        change = max(change, self._choose_and_send(beta))
        self._ascend()
        return change

    def objective(self) -> float:
        """Return the ELBO, in the short form that holds after a pass upwards."""
        pairs = zip(self.choices, self._lifted, strict=True)
        roots = sum(forest_sweeps.expectation(p[-1:], logs[-1:]) for p, logs in pairs)
        return self._structure_term() + roots

    def statistics(self) -> ForestStatistics:
        """Return the counts, and each layer's marginals."""
        counts = tuple(np.zeros(layer.log_table.shape) for layer in self.layers)
        for depth, states in enumerate(self.states):
            self._choose(depth, None)
            self._lower(depth, counts[depth])
            states /= states.sum(axis=0)  # so that a certain state has exactly 1
        return ForestStatistics(counts, tuple(self.choices), tuple(self.states))

    def _prepare(self) -> None:
        self._lifted[-1] = lift(self.layers[-1], self._support[-1])
        self._send(len(self.layers) - 1)
        self._ascend()

    def _ascend(self) -> None:
        """Pass up the support that the leaves have sent."""
        for depth in range(len(self.layers) - 2, -1, -1):
            table = self.layers[depth].log_table
            forest_sweeps.lift(table, self._support[depth], self._lifted[depth])
            self._send(depth)

    def _lower(self, depth: int, counts: FloatArray | None = None) -> None:
        forest_sweeps.lower(
            self.layers[depth].log_table,
            self._support[depth],
            self._lifted[depth],
            self._parents[depth],
            self.states[depth],
            counts,
        )


@MeanField.solves(LayeredForest)
class ForestMeanField(ForestSolver[MeanField], FactorisedSolver[LayeredForest, MeanField]):
    """Mean field over every node's state and choice of parent."""

    def start(self, evidence: Evidence, state: Beliefs | None = None) -> Run:
        """Begin with the priors over parents and nearly flat beliefs, or from `state`."""
        return MeanFieldRun(self.network, evidence, self.engine, state)


@StructuredMeanField.solves(LayeredForest)
class ForestStructuredMeanField(ForestSolver[StructuredMeanField]):
    """Mean field over the choices of parent, under which states keep their dependence."""

    kind = "lower_bound"

    def start(self, evidence: Evidence, state: Beliefs | None = None) -> Run:
        """Begin with the priors over parents, or from `state`."""
        return StructuredRun(self.network, evidence, self.engine, state)

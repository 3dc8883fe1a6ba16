"""What a chain of counters contributes to mean field, in which only its bits have beliefs.

Independent beliefs on the counters would have to be certain, and would hold every bit still. So
the counters follow the bits. With link j giving the counter c' and the log weight L from the
counter c and the bits b,

    α_j+1(c') = Σ_{b, c → c'} q(b) α_j(c),    V_j(c) = Σ_b q(b) [L(b, c) + V_j+1(c')]

are a counter's distribution and the expected log weight to come. The field on a bit of link j is
the mean of L + V_j+1 under α_j and the link's other bits.
"""

from typing import NamedTuple

import numpy as np

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.networks.graph import FactorGraph

_TINY = 1e-300  # an underflow must not make a forbidden count look unreachable


class _Link(NamedTuple):
    """The beliefs of a link's bits and counter, and L and c' with an axis for each bit and c."""

    bits: list[FloatArray]
    counter: FloatArray
    log_weights: FloatArray
    successors: IntArray


class CountField:
    """One chain. It reads the bits' beliefs where they lie, and keeps α and V between calls."""

    def __init__(self, links: list[_Link]) -> None:
        self._links = links
        self._alphas = [np.ones(1)] * (len(links) + 1)
        self._futures = [np.zeros(len(link.counter)) for link in links]
        self.forget()

    def forget(self) -> None:
        """Note that any belief may have changed."""
        self._ahead, self._behind = 0, len(self._links) - 1  # how far α and V are up to date

    def field(self, link: int, axis: int) -> FloatArray:
        """Return the expected log weight for each state of a bit, which may then be changed."""
        self._reach(link)
        others = [*self._links[link].bits, self._alphas[link]]
        del others[axis]
        return _mean(_joint(others), np.moveaxis(self._gains(link), axis, -1))

    def expected_log_weight(self) -> float:
        """Return the mean log weight of the whole chain, and write the counters' beliefs."""
        self.forget()
        self._reach(len(self._links))
        for link, alpha in zip(self._links, self._alphas[1:], strict=True):
            link.counter[:] = alpha
        self.forget()
        self._reach(0)
        return _mean(_joint(self._links[0].bits), self._gains(0)).item()

    def _gains(self, link: int) -> FloatArray:
        _, _, log_weights, successors = self._links[link]
        return log_weights + self._futures[link][successors]

    def _reach(self, target: int) -> None:
        """Bring α and V up to date at one link."""
        for j in range(self._ahead, target):
            bits, counter, _, successors = self._links[j]
            joint = _joint([*bits, self._alphas[j]])
            alpha = np.bincount(successors.ravel(), joint.ravel(), len(counter))
            self._alphas[j + 1] = alpha.astype(float, copy=False)
        for j in range(self._behind, target, -1):
            self._futures[j - 1] = _mean(_joint(self._links[j].bits), self._gains(j))
        self._ahead = self._behind = target


def count_fields(
    graph: FactorGraph, beliefs: FloatArray
) -> tuple[list[CountField], dict[int, list[tuple[CountField, int, int]]]]:
    """Return a reduced graph's chains, and each bit's places in them: a link and an axis."""
    first_counter, states = graph.n_variables - graph.n_counters, graph.state_offsets.tolist()
    [factors] = np.nonzero(graph.scopes[graph.scope_offsets[1:] - 1] >= first_counter)
    chains: list[list[tuple[list[int], _Link]]] = []
    newest = first_counter - 1
    for factor in factors[factors >= graph.n_variables].tolist():
        scope = graph.scopes[graph.scope_offsets[factor] : graph.scope_offsets[factor + 1]].tolist()
        bits = [variable for variable in scope if variable < first_counter]
        table = graph.log_values[graph.table_offsets[factor] : graph.table_offsets[factor + 1]]
        if scope[len(bits)] > newest:  # it takes over no counter
            chains.append([])
        counter, unary = np.ones(1), np.zeros(1)
        if scope[-1] > newest:
            newest = scope[-1]
            own = slice(states[newest], states[newest + 1])
            counter, unary = beliefs[own], graph.log_values[own]
        table = table.reshape(*[2] * len(bits), -1, len(unary)) + unary
        views = [beliefs[states[bit] : states[bit + 1]] for bit in bits]
        chains[-1].append((bits, _Link(views, counter, table.max(axis=-1), table.argmax(axis=-1))))
    fields, places = [], dict[int, list[tuple[CountField, int, int]]]()
    for chain in chains:
        fields.append(CountField([link for _, link in chain]))
        for number, (bits, _) in enumerate(chain):
            for axis, bit in enumerate(bits):
                places.setdefault(bit, []).append((fields[-1], number, axis))
    return fields, places


def _joint(beliefs: list[FloatArray]) -> FloatArray:
    """Return the outer product, which is zero only where one of the beliefs is."""
    joint = beliefs[0] if beliefs else np.ones(())
    for belief in beliefs[1:]:
        joint = joint[..., None]
        joint = np.maximum(joint * belief, _TINY * ((joint > 0) & (belief > 0)))
    return joint


def _mean(weights: FloatArray, logs: FloatArray) -> FloatArray:
    """Average over all the axes of `logs` but the last, with 0 log 0 = 0."""
    held = weights > 0
    return weights[held] @ logs[held]

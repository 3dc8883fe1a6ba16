"""The parameters of a restricted Boltzmann machine, and the sums over its states."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.special import expit

from pgm_ext._kernels import learning_steps
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.errors import TooLargeError
from pgm_ext.learning.em import add_statistics
from pgm_ext.learning.jumps import Proposal
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.tables import FactorTables

Reals: TypeAlias = NDArray[Any]
"""An array of float32 or float64."""

_MOST_ENUMERATED_UNITS = 25
_MOST_TERMS = 2**32  # states of the smaller layer times units of the larger
_BLOCK_TERMS, _BLOCK_INPUTS = 2**16, 2**22
_BLOCK_STATES = 2**14  # whose moments are summed at once
_MEAN_FIELD_SWEEPS = 50
_FEWEST_FLIPS = 6  # of a local search; tuned to twenty patterns of 300 bits


class Moments(NamedTuple):
    """Sums of v hᵀ, v and h: also the gradient by a machine's three arrays."""

    pairs: Reals
    visible: Reals
    hidden: Reals


@dataclass(frozen=True, eq=False)
class Machine:
    """P(v, h) ∝ exp(v · weights · h + visible_bias · v + hidden_bias · h), for binary v and h."""

    weights: Reals
    visible_bias: Reals
    hidden_bias: Reals

    def astype(self, dtype: DTypeLike) -> "Machine":
        """Return the machine in another precision."""
        arrays = (self.weights, self.visible_bias, self.hidden_bias)
        return Machine(*(array.astype(dtype, copy=False) for array in arrays))

    def mirrored(self) -> "Machine":
        """Return the machine with its layers swapped."""
        return Machine(self.weights.T, self.hidden_bias, self.visible_bias)

    def given(self, row: Reals) -> tuple["Machine", float]:
        """Return the machine over the NaN cells of a row, and the log weight of the rest."""
        gaps, known = np.isnan(row), np.nan_to_num(row)
        rest = Machine(
            self.weights[gaps], self.visible_bias[gaps], self.hidden_bias + known @ self.weights
        )
        return rest, float(known @ self.visible_bias)

    def hidden_chances(self, visible: Reals) -> Reals:
        """Return P(h_j = 1 | v) for each row."""
        chances = visible @ self.weights
        learning_steps.to_chances(chances, self.hidden_bias)
        return chances

    def draw_hidden(self, visible: Reals, key: int) -> Reals:
        """Return a draw from P(h | v) for each row."""
        states = visible @ self.weights
        learning_steps.to_states(states, self.hidden_bias, key)
        return states

    def log_weights(self, visible: Reals) -> FloatArray:
        """Return log(Z P(v)) for each row: the negative of its free energy."""
        logs = (visible @ self.visible_bias).astype(float)
        step = max(_BLOCK_INPUTS // len(self.hidden_bias), 1)
        for first in range(0, len(visible), step):
            inputs = visible[first : first + step] @ self.weights
            logs[first : first + step] += learning_steps.softplus_sums(inputs, self.hidden_bias)
        return logs

    def local_search(self, visible: Reals, n_flips: int) -> None:
        """Flip, in place, up to so many units of each row, each time one that raises P(v).

        With p = P(h = 1 | v), changing unit i by s = ±1 gains s (b_i + W_i·p) + W_i²·p(1 − p) / 2
        to second order. The two most promising flips are evaluated exactly.
        """
        weights, bias = np.ascontiguousarray(self.weights), self.hidden_bias
        half_squares, rows = weights**2 / 2, np.arange(len(visible))
        for _ in range(n_flips):
            states = visible[rows]
            inputs, signs = states @ weights, 1 - 2 * states
            chances = inputs.copy()
            learning_steps.to_chances(chances, bias)
            guesses = signs * (self.visible_bias + chances @ weights.T)
            guesses += (chances * (1 - chances)) @ half_squares.T
            units, order = np.argsort(guesses)[:, -2:], np.arange(len(rows))
            signs = signs[order[:, None], units]
            flipped = (inputs[:, None] + signs[:, :, None] * weights[units]).reshape(-1, len(bias))
            gains = learning_steps.softplus_sums(flipped, bias).reshape(units.shape)
            gains += signs * self.visible_bias[units]
            rising = gains.max(axis=1) > learning_steps.softplus_sums(inputs, bias)
            rows, units = rows[rising], units[order, gains.argmax(axis=1)][rising]
            if not len(rows):
                break
            visible[rows, units] = 1 - visible[rows, units]

    def mean_field(self, rows: Reals) -> Reals:
        """Return the rows with each NaN replaced by its chance of being on, under mean field."""
        gaps, filled = np.isnan(rows), np.nan_to_num(rows, nan=0.5)
        for _ in range(_MEAN_FIELD_SWEEPS if gaps.any() else 0):
            filled[gaps] = self.mirrored().hidden_chances(self.hidden_chances(filled))[gaps]
        return filled

    def moments_given(self, visible: Reals, row_weights: Reals) -> Moments:
        """Return the moments given each row, summed with these weights."""
        hidden = self.hidden_chances(visible) * row_weights[:, None]
        return Moments(visible.T @ hidden, row_weights @ visible, hidden.sum(axis=0))

    @property
    def n_terms(self) -> int:
        """The terms of an exact sum: the states of the smaller layer times the other's units."""
        small, large = sorted(self.weights.shape)
        return int(2**small * large)

    @property
    def is_enumerable(self) -> bool:
        """Whether the states of the smaller layer are few enough to sum over."""
        return min(self.weights.shape) <= _MOST_ENUMERATED_UNITS and self.n_terms <= _MOST_TERMS

    def to_tables(self, domain: Domain | None = None) -> FactorTables:
        """Return the general form, whose variables are the visible units and then the hidden."""
        n_units = sum(self.weights.shape)
        domain = domain or Domain(range(n_units), np.full(n_units, 2, dtype=np.intp))
        return FactorTables.from_groups(domain, self.factor_scopes(), self.log_tables())

    def factor_scopes(self) -> list[IntArray]:
        """Return the units, and the pairs of them that are coupled."""
        pairs = np.indices(self.weights.shape).reshape(2, -1).T + np.array([0, len(self.weights)])
        return [np.arange(sum(self.weights.shape))[:, None], pairs]

    def log_tables(self) -> list[FloatArray]:
        """Return the tables over `factor_scopes`, which are zero unless all their units are on."""
        biases = np.concatenate([self.visible_bias, self.hidden_bias])
        return [np.outer(biases, [0, 1]), np.outer(self.weights, [0, 0, 0, 1]).reshape(-1, 2, 2)]


@dataclass(frozen=True, eq=False)
class Enumeration:
    """The exact distribution of a machine's smaller layer, the visible one of `machine`."""

    machine: Machine
    mirrored: bool
    log_partition: float
    probabilities: FloatArray

    @classmethod
    def of(cls, machine: Machine) -> Self:
        """Weigh every state, in O(2^min(V, H) · VH), or raise `TooLargeError`."""
        n_visible, n_hidden = machine.weights.shape
        if not machine.is_enumerable:
            raise TooLargeError(
                f"Exact sums over {n_visible:,} by {n_hidden:,} units would visit "
                f"2**{min(n_visible, n_hidden)} states. Fit by ContrastiveDivergence, or give "
                "MaximumLikelihood an approximate engine."
            )
        mirrored = n_hidden < n_visible
        machine = (machine.mirrored() if mirrored else machine).astype(float)
        # The low bits repeat in each block, so their product is taken once.
        weights, bias = machine.weights, machine.visible_bias
        n_low = _low_bits(machine)
        low, high = _all_states(n_low), _all_states(len(bias) - n_low)
        inputs = low @ weights[:n_low]
        logs = np.add.outer(high @ bias[n_low:], low @ bias[:n_low])
        for block, bits in zip(logs, track(high, "States"), strict=True):
            block += learning_steps.softplus_sums(
                inputs, machine.hidden_bias + bits @ weights[n_low:]
            )
        peak = logs.max()
        logs -= peak
        masses = np.exp(logs, out=logs).ravel()
        mass = masses.sum()
        masses /= mass
        return cls(machine, mirrored, float(peak + np.log(mass)), masses)

    def moments(self) -> Moments:
        """Return the expectations under the model."""
        pairs, small, large = add_statistics(list(self._block_moments()))
        return Moments(pairs.T, large, small) if self.mirrored else Moments(pairs, small, large)

    def _block_moments(self) -> Iterator[Moments]:
        n_units, n_blocks = (
            len(self.machine.weights),
            max(len(self.probabilities) // _BLOCK_STATES, 1),
        )
        for numbers in np.arange(len(self.probabilities)).reshape(n_blocks, -1):
            yield self.machine.moments_given(_bits(numbers, n_units), self.probabilities[numbers])

    def sample(self, n_samples: int, rng: np.random.Generator) -> Reals:
        """Return independent draws of the original machine's visible layer."""
        numbers = rng.choice(len(self.probabilities), n_samples, p=self.probabilities)
        states = _bits(numbers, len(self.machine.weights))
        return self.machine.draw_hidden(states, draw_key(rng)) if self.mirrored else states


def _low_bits(machine: Machine) -> int:
    n_small, n_large = machine.weights.shape
    return min(n_small, max((_BLOCK_TERMS // n_large).bit_length() - 1, 0))


def _bits(numbers: IntArray, n_units: int) -> FloatArray:
    return ((numbers[:, None] >> np.arange(n_units)) & 1).astype(float)


def _all_states(n_units: int) -> FloatArray:
    return _bits(np.arange(2**n_units), n_units)


class MachinePath:
    """From independent visible units to a machine, with the hidden layer summed out.

    The path is that of Salakhutdinov and Murray (2008). `base` holds the first biases.
    """

    def __init__(self, machine: Machine, base: Reals) -> None:
        self.machine, self.base = machine, base.astype(machine.weights.dtype)
        self.cost = machine.weights.size / 10 + 2 * sum(machine.weights.shape)

    def start(self, n_chains: int, rng: np.random.Generator) -> tuple[Reals, float]:
        """Draw the independent units."""
        states = rng.random((n_chains, len(self.base))) < expit(self.base)
        log_base = np.logaddexp(0, self.base, dtype=float).sum()
        return states.astype(self.base.dtype), log_base + len(self.machine.hidden_bias) * np.log(2)

    def advance(self, states: Reals, before: float, beta: float, key: int) -> FloatArray:
        """Reweigh the visible states, and redraw both layers."""
        machine, shift = self.machine, self.machine.visible_bias - self.base
        hidden = states @ machine.weights
        gain = learning_steps.softplus_sums(hidden, machine.hidden_bias, beta)
        gain -= learning_steps.softplus_sums(hidden, machine.hidden_bias, before)
        gain += (beta - before) * (states @ shift)
        hidden *= beta
        learning_steps.to_states(hidden, beta * machine.hidden_bias, key)
        hidden *= beta
        np.matmul(hidden, machine.weights.T, out=states)
        learning_steps.to_states(states, self.base + beta * shift, key + 2**63)
        return gain

    def scatter(self, n_chains: int, rng: np.random.Generator) -> Reals:
        """Draw half of the states from coin flips in each layer; the hidden coins vary in bias."""
        n_visible, n_hidden = self.machine.weights.shape
        hidden = rng.random((n_chains, n_hidden)) < rng.random((n_chains, 1))
        states = self.machine.mirrored().draw_hidden(hidden.astype(self.base.dtype), draw_key(rng))
        states[::2] = rng.random((len(states[::2]), n_visible)) < 0.5
        return states

    def seek_modes(self, states: Reals, n_sweeps: int, key: int) -> None:
        """Redraw both layers, and then search the hidden layer from half of the states.

        A wide visible layer holds almost any hidden state in place, so sweeps alone stop early.
        """
        machine, mirrored = self.machine, self.machine.mirrored()
        keys = np.random.default_rng(key).integers(2**63, size=(n_sweeps, 2)).tolist()
        for sweep, (first, second) in enumerate(keys, 1):
            hidden = machine.draw_hidden(states, first)
            if sweep == n_sweeps:
                mirrored.local_search(hidden[: len(hidden) // 2], _FEWEST_FLIPS + n_sweeps)
            states[:] = mirrored.draw_hidden(hidden, second)

    def proposal(self, anchors: Reals, rng: np.random.Generator) -> Proposal:
        """Return the mixture of P(v | h), with an h drawn at each anchor."""
        return MachineProposal(self.machine, self.machine.draw_hidden(anchors, draw_key(rng)))


class MachineProposal(Proposal):
    """The mixture of P(v | h) over some `hidden` states."""

    def __init__(self, machine: Machine, hidden: Reals) -> None:
        self.machine, self.n_components = machine, len(hidden)
        self.inputs = hidden @ machine.weights.T
        self.log_normalisers = learning_steps.softplus_sums(self.inputs, machine.visible_bias)

    def draw_from(self, components: IntArray, rng: np.random.Generator) -> Reals:
        """Draw the visible units."""
        states = self.inputs[components]
        learning_steps.to_states(states, self.machine.visible_bias, draw_key(rng))
        return states

    def log_components(self, states: Reals) -> FloatArray:
        """Return log P(v | h) for each pair."""
        return states @ (self.inputs + self.machine.visible_bias).T - self.log_normalisers

    def log_weights(self, states: Reals) -> FloatArray:
        """Sum out the hidden layer."""
        return self.machine.log_weights(states)

"""Moves between the modes of a model, which Gibbs sweeps almost never cross.

Chains that stay in their modes cannot tell what mass the model gives to each. A gradient taken from
them then pushes mass the same way for ever, and an annealed estimate of Z leaves modes out.
"""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray

States: TypeAlias = NDArray[Any]
"""Joint states of a model's variables, a row each."""


class Proposal(ABC):
    """An even mixture q of product distributions: a model's conditionals at some anchor states.

    It resembles the model p around each anchor, and can be both sampled and evaluated.
    """

    n_components: int

    @abstractmethod
    def draw_from(self, components: IntArray, rng: np.random.Generator) -> States:
        """Return a draw from each of these components."""

    @abstractmethod
    def log_components(self, states: States) -> FloatArray:
        """Return each state's log probability under each component."""

    @abstractmethod
    def log_weights(self, states: States) -> FloatArray:
        """Return log(Z p) at each state."""

    def draw(self, n_states: int, rng: np.random.Generator) -> States:
        """Return independent draws from the mixture."""
        return self.draw_from(rng.integers(self.n_components, size=n_states), rng)

    def log_ratios(self, states: States) -> FloatArray:
        """Return log(Z p / q) at each state."""
        logs = self.log_components(states)
        peaks = logs.max(axis=1)
        return self.log_weights(states) - peaks - np.log(np.exp(logs - peaks[:, None]).mean(axis=1))

    def jump(self, states: States, rng: np.random.Generator) -> float:
        """Move `states` in place by the independence sampler (Tierney, 1994), which preserves p.

        A draw x' replaces x with probability min(1, p(x') q(x) / p(x) q(x')). The result is the
        mean rise in log(p / q) on offer, which is large if the states are in the wrong modes.
        """
        offered = self.draw(len(states), rng)
        old, new = self.log_ratios(np.concatenate([states, offered])).reshape(2, -1)
        accepted = new > old - rng.exponential(size=len(states))
        states[accepted] = offered[accepted]
        return float((new[new > old] - old[new > old]).sum()) / len(states)

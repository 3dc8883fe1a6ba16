"""A Markov network as annealing and jumps between modes see it."""

import numpy as np
from scipy import sparse

from pgm_ext._kernels import learning_fields
from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.learning.jumps import Proposal, States
from pgm_ext.networks.graph import FactorGraph

_SOFT_ZERO = 20.0  # how far, in nats, a zero lies below the other entries until the last step


class FieldPath:
    """From the uniform distribution to that of some log tables, through powers of the factors."""

    def __init__(self, graph: FactorGraph, logs: FloatArray) -> None:
        self.graph, self.logs = graph, logs
        self.softened = np.maximum(logs, logs[logs > -np.inf].min(initial=0) - _SOFT_ZERO)
        self.cost = 8.0 * len(graph.scopes) + 20 * graph.n_variables

    def start(self, n_chains: int, rng: np.random.Generator) -> tuple[States, float]:
        """Draw uniform states."""
        return self.scatter(n_chains, rng), float(np.log(self.graph.cardinalities).sum())

    def scatter(self, n_chains: int, rng: np.random.Generator) -> States:
        """Draw uniform states."""
        check_memory(16 * n_chains * self.graph.n_variables, f"{n_chains} chains on this network")
        return rng.integers(self.graph.cardinalities, size=(n_chains, self.graph.n_variables))

    def advance(self, states: States, before: float, beta: float, key: int) -> FloatArray:
        """Reweigh the states, and sweep them."""
        logs = self.logs if beta == 1 else beta * self.softened
        gain = learning_fields.log_weights(self.graph, logs - before * self.softened, states)
        learning_fields.sweep(self.graph, logs, states, None, 1, key)
        return gain

    def seek_modes(self, states: States, n_sweeps: int, key: int) -> None:
        """Redraw each variable in turn."""
        learning_fields.sweep(self.graph, self.logs, states, None, n_sweeps, key)

    def proposal(self, anchors: States, rng: np.random.Generator) -> Proposal:
        """Return the mixture of the variables' conditionals at each anchor."""
        check_memory(24 * len(anchors) * self.graph.n_states, "Jumps on this network")
        return _FieldProposal(
            self, learning_fields.log_conditionals(self.graph, self.softened, anchors)
        )


class _FieldProposal(Proposal):
    def __init__(self, path: FieldPath, log_chances: FloatArray) -> None:
        self.path, self.n_components = path, len(log_chances)
        self.chances, self.by_state = np.exp(log_chances), log_chances.T.copy()

    def draw_from(self, components: IntArray, rng: np.random.Generator) -> States:
        uniforms = rng.random((len(components), self.path.graph.n_variables))
        return learning_fields.draw_products(self.path.graph, self.chances, components, uniforms)

    def log_components(self, states: States) -> FloatArray:
        places = (states + self.path.graph.state_offsets[:-1]).ravel()
        starts = np.arange(len(states) + 1) * states.shape[1]
        shape = len(states), len(self.by_state)
        return sparse.csr_array((np.ones(len(places)), places, starts), shape) @ self.by_state

    def log_weights(self, states: States) -> FloatArray:
        return learning_fields.log_weights(self.path.graph, self.path.logs, states)

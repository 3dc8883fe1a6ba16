"""The factorial hidden Markov model."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, Self, TypeVar

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, DynamicBayesianNetwork
from sklearn.exceptions import NotFittedError

from pgm_ext._utils.checks import check_count, check_memory, read_only
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.types import FloatArray, IntArray, Seed
from pgm_ext.inference import AutoInference
from pgm_ext.learning.em import EngineFactory, ExpectationMaximization, check_engine
from pgm_ext.models.factorial_hmm import export
from pgm_ext.models.factorial_hmm.observations import column_names, read_sequences, split_sequences
from pgm_ext.models.factorial_hmm.parameters import (
    FactorialParameters,
    check_names,
    check_one_output,
    check_parameters,
)
from pgm_ext.models.factorial_hmm.sampling import Sample, draw_sample
from pgm_ext.networks.chains import CoupledChains
from pgm_ext.networks.forms import as_form

_Result = TypeVar("_Result")


class FactorialHMM(DynamicBayesianNetwork):
    """Independent Markov chains whose means add up in one Gaussian output.

    At step t, chain m is in state s_tm, and y_t ~ N(Σ_m means[m][s_tm], covariance) (Ghahramani and
    Jordan, 1997). As a pgmpy network it holds the two slices of the hidden chains, read-only; the
    output is continuous, and so has no node.

    Wherever a method takes `y`, a sequence is a (T,) or (T, D) array, list, series or frame, with
    NaN or a mask on missing cells. Several sequences go in a list.

    Parameters
    ----------
    n_states
        The number of states of each chain.
    names
        The name of each chain; by default "chain_0", "chain_1", ...
    state_variances
        Whether `fit` gives each state a variance, which it adds to the output's. Only for D = 1.
    seed
        The source of the starting points of `fit`.

    Attributes
    ----------
    parameters_
        `start`, `transitions`, `means`, `covariance` and `state_variances`, as in
        `from_parameters`.
    trace_, converged_
        The objective after each EM iteration, and whether the tolerance was met.

    Examples
    --------
    >>> sticky = [[0.9, 0.1], [0.1, 0.9]]
    >>> model = FactorialHMM.from_parameters([[0.5, 0.5]] * 2, [sticky] * 2, [[0, 1], [0, 5]], 0.01)
    >>> model.decode([0.1, 0.9, 6.1, 5.0]).tolist()
    [[0, 0], [1, 0], [1, 1], [0, 1]]
    """

    def __init__(
        self,
        n_states: int | Iterable[int] = (2, 2),
        *,
        names: Iterable[Hashable] | None = None,
        state_variances: bool = False,
        seed: Seed = 0,
    ) -> None:
        sizes = list(n_states) if isinstance(n_states, Iterable) else [n_states]
        if not sizes:
            raise ValueError("n_states is empty; give the number of states of each chain.")
        if not isinstance(state_variances, bool | np.bool_):
            raise TypeError("state_variances must be True or False; from_parameters takes values.")
        self.n_states = tuple(check_count(k, f"n_states[{m}]") for m, k in enumerate(sizes))
        self.names = check_names(names, len(sizes))
        self.state_variances = bool(state_variances)
        self.seed = seed
        # pgmpy's constructors are skipped: they would assign the CPDs and edit the graph.
        nx.DiGraph.__init__(self)
        nx.DiGraph.add_edges_from(self, map(export.two_slices, self.names), weight=None)

    @classmethod
    def from_parameters(
        cls,
        start: Any,
        transitions: Any,
        means: Any,
        covariance: Any,
        state_variances: Any = None,
        *,
        names: Iterable[Hashable] | None = None,
        seed: Seed = 0,
    ) -> Self:
        """Return the model with the given parameters.

        Parameters
        ----------
        start, transitions, means
            A list each, with an array per chain: (K,), (K, K) as [from, to], and (K, D).
        covariance
            (D, D). For D = 1, it may be a number and each chain's means (K,).
        state_variances
            For D = 1: per chain, the (K,) variances that its states add to the output's.
        names, seed
            As in the constructor.
        """
        parameters = check_parameters(start, transitions, means, covariance, state_variances, names)
        return cls._holding(parameters, seed)

    @classmethod
    def _holding(cls, parameters: FactorialParameters, seed: Seed) -> Self:
        model = cls(
            parameters.sizes.tolist(),
            names=parameters.names,
            state_variances=parameters.state_variances is not None,
            seed=seed,
        )
        model.parameters_ = parameters
        return model

    def given(self, y: Any) -> CoupledChains:
        """Return the Markov network over the variables ``(chain, step)``, given one sequence.

        Any engine runs on it, and its partition function is the likelihood of `y`.
        """
        networks, _ = self._networks(y)
        if len(networks) > 1:
            raise ValueError(f"given takes one sequence, not {len(networks)}; call it on each.")
        return networks[0]

    def sample(self, n_steps: int, seed: Seed = None) -> Sample:
        """Simulate a sequence: the (T, D) `observations` and the (T, M) `states`, as a pair."""
        parameters, n_steps = self._fitted(), check_count(n_steps, "n_steps")
        width = 2 * (len(self.names) + max(self.n_states)) + 3 * parameters.n_outputs
        check_memory(8 * n_steps * width, f"A sample of {n_steps:,} steps")
        return draw_sample(parameters, n_steps, np.random.default_rng(seed))

    def unroll(self, n_steps: int, y: Any = None) -> DiscreteBayesianNetwork:
        """Return a plain pgmpy network over `n_steps` steps, with nodes named "<chain>_<step>".

        With a sequence `y`, each step gains a binary child "output_<step>" of all its chains, whose
        state 1 has a probability proportional to the likelihood. Observing every such child in
        state 1 conditions on `y`.
        """
        n_steps = check_count(n_steps, "n_steps")
        observations = None if y is None else self.given(y).observations
        if observations is not None and len(observations) != n_steps:
            raise ValueError(f"y has {len(observations)} steps, but n_steps is {n_steps}.")
        return export.unroll(self._fitted(), n_steps, observations)

    def to_dynamic_network(self) -> DynamicBayesianNetwork:
        """Return the hidden chains as a plain pgmpy network, which can be edited."""
        network = DynamicBayesianNetwork(list(self.edges))
        network.add_cpds(*(cpd.copy() for cpd in self.cpds))
        return network

    @property
    def cpds(self) -> tuple[TabularCPD, ...]:
        """The start and transition tables, as pgmpy holds them; none before fitting."""
        if not hasattr(self, "parameters_"):
            return ()
        cpds = tuple(export.chain_cpds(self.parameters_, list(map(export.two_slices, self.names))))
        for cpd in cpds:
            read_only(cpd.values)
        return cpds

    @property
    def cardinalities(self) -> dict[Hashable, int]:
        """The number of states of each node."""
        chains = zip(self.names, self.n_states, strict=True)
        return {node: size for name, size in chains for node in export.two_slices(name)}

    def check_model(self) -> bool:
        """Return True if the model has parameters, which were validated as they came."""
        self._fitted()
        return True

    def copy(self) -> Self:
        """Return an independent model of the same class."""
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        unfitted = "" if hasattr(self, "parameters_") else ", not fitted"
        return f"<{type(self).__name__} with chains of {list(self.n_states)} states{unfitted}>"

    __str__ = __repr__

    def _fitted(self) -> FactorialParameters:
        if not hasattr(self, "parameters_"):
            raise NotFittedError(
                "This FactorialHMM has no parameters: call fit, from_parameters or from_sources."
            )
        return self.parameters_

    def _networks(self, y: Any) -> tuple[list[CoupledChains], bool]:
        """Return a network per sequence, and whether `y` was a collection of them."""
        parameters = self._fitted()
        sequences, several = split_sequences(y, parameters.n_outputs)
        read = read_sequences(sequences, parameters.n_outputs, parameters.columns)
        return [CoupledChains(parameters, *sequence) for sequence in read], several

    def _refuse_edit(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "The graph and CPDs of a FactorialHMM follow from its parameters. Use from_parameters "
            "for a new model, or to_dynamic_network() for an editable copy."
        )

    add_node = add_nodes_from = remove_node = remove_nodes_from = _refuse_edit
    add_edge = add_edges_from = add_weighted_edges_from = _refuse_edit
    remove_edge = remove_edges_from = clear = clear_edges = update = _refuse_edit
    add_cpds = remove_cpds = _refuse_edit


@as_form.register
def _(model: FactorialHMM) -> NoReturn:
    raise TypeError("An engine runs on a FactorialHMM given its output: pass model.given(y).")

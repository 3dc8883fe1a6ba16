"""Any discrete dynamic Bayesian network."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DynamicBayesianNetwork
from sklearn.exceptions import NotFittedError

from pgm_ext._utils.checks import check_count, check_memory, check_number
from pgm_ext._utils.frames import MAX_CATEGORIES
from pgm_ext._utils.internals import DynamicNode, parents_of
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.timeline import LEARNING_GAP_STEPS
from pgm_ext._utils.types import FloatArray, Seed, State, Variable
from pgm_ext.errors import TooLargeError
from pgm_ext.inference.results import Score
from pgm_ext.learning.em import (
    EngineFactory,
    ExpectationMaximization,
    check_em,
    check_engine,
    weakest_kind,
)
from pgm_ext.models.base import Model
from pgm_ext.models.dynamic_network import queries
from pgm_ext.models.dynamic_network.parameters import DynamicParameters
from pgm_ext.models.dynamic_network.queries import ClusterNames, Variables
from pgm_ext.models.dynamic_network.sequences import (
    Frame,
    Frames,
    Observed,
    check_columns,
    read_frames,
    split_frames,
    state_frame,
)
from pgm_ext.models.dynamic_network.stream import NetworkStream
from pgm_ext.models.dynamic_network.training import TiedCounts, find_states, fit_network
from pgm_ext.networks.slices import (
    Node,
    plain_node,
    read_slices,
    read_states,
    read_structure,
    read_tables,
    slice_nodes,
)
from pgm_ext.networks.unrolled import UnrolledNetwork

Results: TypeAlias = pd.DataFrame | list[pd.DataFrame]


class DynamicNetwork(Model[DynamicParameters], DynamicBayesianNetwork):
    """A Bayesian network that repeats over time, with edges within a step and on to the next.

    P(x_0, x_1, ...) = Π_v P(x_0v | parents) Π_{t>0} Π_v P(x_tv | parents). The CPD of the node
    ``(v, 0)`` holds at the first step, and that of ``(v, 1)`` at every later one. They come from
    `add_cpds` or from `fit`.

    A sequence is a frame with a row per step and a column per observed variable, in which any cell
    may be empty. Rows with a time index are read in order of time, and a gap in it is empty steps.
    Several sequences go in a list, and give a list of results.

    Queries are exact unless too many variables link one step to the next. They then give an
    `ApproximationWarning`, and a result's ``attrs["kind"]`` is "estimate" rather than "exact".

    Parameters
    ----------
    edges
        Pairs of nodes ``(variable, 0 or 1)``. An edge within one slice holds in both.
    n_states
        For `fit`: the number of states, or their names, of some variables that no CPD describes. By
        default they are the values in a variable's column, and a hidden one has two.
    equivalent_sample_size
        For `fit`: the count that a prior spreads evenly over each CPD; 0 for maximum likelihood.
    seed
        The source of the starting points of `fit`.

    Attributes
    ----------
    parameters_
        The CPDs in arrays. Those of a model with the same graph can be assigned.
    trace_, n_iter_, converged_
        The log-likelihood plus the log prior after each iteration of EM from the best start, their
        number, and whether EM met its tolerance.

    References
    ----------
    Murphy (2002), "Dynamic Bayesian networks: representation, inference and learning".

    Boyen and Koller (1998), "Tractable inference for complex stochastic processes".

    Examples
    --------
    >>> model = DynamicNetwork([(("rain", 0), ("rain", 1))])
    >>> model.add_cpds(
    ...     TabularCPD(("rain", 0), 2, [[0.5], [0.5]]),
    ...     TabularCPD(("rain", 1), 2, [[0.9, 0.3], [0.1, 0.7]], [("rain", 0)], [2]),
    ... )
    >>> model.forecast(pd.DataFrame({"rain": [0, 1]}), 2)["rain", 1].round(2).to_dict()
    {2: 0.7, 3: 0.52}
    """

    cpds: list[TabularCPD]
    _fit_options = ("equivalent_sample_size", "seed")

    def __init__(
        self,
        edges: Iterable[tuple[Node, Node]] | None = None,
        *,
        n_states: Mapping[Any, int | Sequence[State]] | None = None,
        equivalent_sample_size: float = 1.0,
        seed: Seed = 0,
    ) -> None:
        DynamicBayesianNetwork.__init__(self, [tuple(map(plain_node, e)) for e in edges or ()])
        self.n_states = _check_states(n_states)
        self.equivalent_sample_size = check_number(
            equivalent_sample_size, "equivalent_sample_size", minimum=0
        )
        self.seed = seed
        self._read_from: object = None  # the graph and the CPDs, as `parameters_` last saw them
        self._before_fit: list[TabularCPD] | None = None  # the CPDs that a fit has replaced

    @classmethod
    def from_pgmpy(cls, network: DynamicBayesianNetwork) -> Self:
        """Return an independent copy of a pgmpy network, which has all its CPDs or none."""
        if not isinstance(network, DynamicBayesianNetwork):
            raise TypeError(f"network must be a DynamicBayesianNetwork, not {network!r}.")
        model = cls()._with_graph_of(network)
        if network.cpds:
            model._hold(DynamicParameters(**_fields(network)))
        return model

    def add_edge(self, start: Node, end: Node, **attributes: object) -> None:
        """Add an edge between (variable, slice) nodes, within a slice or from one to the next."""
        try:
            DynamicBayesianNetwork.add_edge(self, start, end, **attributes)
        except (ValueError, NotImplementedError) as error:
            edge = plain_node(start), plain_node(end)
            raise type(error)(f"Cannot add the edge {edge!r}. {error}") from None

    def add_cpds(self, *cpds: TabularCPD) -> None:
        """Add CPDs of the nodes ``(variable, 0 or 1)``, each in the place of any earlier one."""
        nodes = set(slice_nodes([node[0] for node in self]))
        for cpd in cpds:
            if not isinstance(cpd, TabularCPD):
                raise TypeError(f"A CPD must be a TabularCPD, not {cpd!r}.")
            if unknown := [node for node in cpd.variables if node not in nodes]:
                raise ValueError(f"The CPD of {cpd.variable} names {unknown[0]}, which is no node.")
        latest = {plain_node(cpd.variable): cpd for cpd in (*self.cpds, *cpds)}
        nx.DiGraph.add_nodes_from(self, (DynamicNode(*node) for node in latest))
        self.cpds = list(latest.values())

    def initialize_initial_state(self) -> None:
        """Copy a CPD to the other slice, where that has none and the parents are the same."""
        present = {plain_node(cpd.variable): cpd for cpd in self.cpds}
        for (name, time), cpd in present.items():
            static = all(parent[1] for parent in self.pred.get((name, 1), ()))
            if static and (name, 1 - time) not in present:
                own, *given = moved = [(node[0], 1 - time) for node in cpd.variables]
                states = dict(zip(moved, map(cpd.state_names.get, cpd.variables), strict=True))
                size, *sizes = cpd.cardinality
                self.add_cpds(TabularCPD(own, size, cpd.get_values(), given, sizes, states))

    def check_model(self) -> bool:
        """Return True, or raise an error that names a CPD that is missing or does not fit."""
        self._fitted()
        return True

    @property
    def parameters_(self) -> DynamicParameters:  # type: ignore[override]
        """The CPDs in arrays, which follow any edit of the graph or of the CPDs."""
        if (present := self._fingerprint()) != self._read_from:
            try:
                fields = _fields(self)
            except ValueError as error:
                if self.__sklearn_is_fitted__():
                    raise
                raise NotFittedError(f"{error} Call add_cpds or fit.") from None
            step = getattr(vars(self).get("parameters_"), "step", None)
            super()._hold(DynamicParameters(**fields, step=step))
            self._read_from, self._before_fit = present, None
        found: DynamicParameters = vars(self)["parameters_"]
        return found

    def fit(self, frames: Frames, estimator: ExpectationMaximization | None = None) -> Self:
        """Learn the CPDs from one or several sequences by EM, and return the model.

        Any CPDs that were added are the first start, and their zeros stay zero.

        Parameters
        ----------
        frames
            The sequences. A variable without a column is hidden.
        estimator
            By default, EM goes on from the best of up to 24 short runs. One that is given makes its
            `n_init` starts.
        """
        check_em(estimator)
        (tables, _), cpds = split_frames(frames), self._given_cpds()
        names, parents = read_structure(self)
        check_columns(tables, names)
        states = find_states(names, self._known_states(names, cpds), tables)
        given = read_tables(cpds, names, parents, dict(zip(names, states, strict=True)))
        sequences = read_frames(tables, names, states, None, LEARNING_GAP_STEPS)
        n_steps = sum(sequence.cells.shape[1] for sequence in sequences)
        task = TiedCounts(names, states, parents, given, self.equivalent_sample_size, n_steps)
        fit = fit_network(task, sequences, estimator, self.seed)
        step = next((sequence.step for sequence in sequences if sequence.step), None)
        learned = replace(fit.parameters, step=step)
        return self.adopt(replace(fit, parameters=learned), _before_fit=cpds)

    def given(self, frame: Frame) -> UnrolledNetwork:
        """Return the Markov network over a sequence's empty cells, named ``(variable, step)``.

        Any engine runs on it, and its partition function is the likelihood. Its steps include those
        that a time index skips, which are NaT in the network's `index`.
        """
        parameters, (sequence, *others), _ = self._read(frame)
        if others:
            raise ValueError(f"given takes one sequence, not {len(others) + 1}; call it on each.")
        return UnrolledNetwork(parameters, sequence.cells, sequence.step_labels())

    def smooth(
        self,
        frames: Frames,
        variables: Variables = None,
        *,
        engine: EngineFactory | None = None,
        n_jobs: int | None = None,
    ) -> Results:
        """Return each row's marginals given the whole sequence, in (variable, state) columns.

        Parameters
        ----------
        frames
            One sequence, or several.
        variables
            By default all. An observed cell's state has probability 1.
        engine
            An engine class, or a `functools.partial` of one, to run on `given` instead.
        n_jobs
            The number of workers that share the sequences.

        Raises
        ------
        ImpossibleEvidenceError
            If a sequence has probability zero. It names the step from which that is so.
        """
        check_engine(engine)
        work = partial(queries.smoothed, variables=_listed(variables), engine=engine)
        return self._each(work, frames, n_jobs)

    predict_proba = smooth

    def filter(
        self,
        frames: Frames,
        variables: Variables = None,
        *,
        clusters: ClusterNames = None,
        n_jobs: int | None = None,
    ) -> Results:
        """Return each row's marginals given the rows up to it.

        `clusters` are disjoint lists of variables, and a variable in none is alone. After each step
        the belief is replaced by the product of its marginals over them (Boyen and Koller). By
        default that happens only if it must. The other arguments are those of `smooth`.
        """
        return self._filtered(frames, 0, variables, clusters, n_jobs)

    def forecast(
        self,
        frames: Frames,
        n_steps: int,
        variables: Variables = None,
        *,
        clusters: ClusterNames = None,
        n_jobs: int | None = None,
    ) -> Results:
        """Return the marginals of the next `n_steps` steps, whose index continues the sequence's.

        The other arguments are those of `filter`.
        """
        return self._filtered(frames, check_count(n_steps, "n_steps"), variables, clusters, n_jobs)

    def stream(
        self, variables: Variables = None, *, clusters: ClusterNames = None
    ) -> NetworkStream:
        """Return a filter whose ``update(row)`` takes one reading, in constant time and memory.

        The arguments are those of `filter`.
        """
        return NetworkStream(self._fitted(), variables, clusters)

    def decode(
        self, frames: Frames, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> Results:
        """Return the most probable joint state of all the empty cells, with a column per variable.

        The arguments are those of `smooth`.
        """
        check_engine(engine)
        return self._each(partial(queries.decoded, engine=engine), frames, n_jobs)

    def score(
        self, frames: Frames, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> Score:
        """Return the total log-likelihood in nats, with its `kind`; -inf if that is impossible.

        The arguments are those of `smooth`.
        """
        scores = self._scores(frames, engine, n_jobs)
        return Score(math.fsum(scores), weakest_kind([score.kind for score in scores]))

    def score_samples(
        self, frames: Frames, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> FloatArray:
        """Return the log-likelihood of each sequence. The arguments are those of `smooth`."""
        return np.array(self._scores(frames, engine, n_jobs), dtype=float)

    def sample(self, n_steps: int, seed: Seed = None) -> pd.DataFrame:
        """Simulate a sequence, with a column for every variable.

        The same `seed` repeats a draw; without one, each call draws afresh.
        """
        parameters, n_steps = self._fitted(), check_count(n_steps, "n_steps")
        check_memory(12 * n_steps * len(parameters.names), f"A sample of {n_steps:,} steps")
        return state_frame(parameters, parameters.simulate(n_steps, self.generator(seed)))

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Return the options, with the `edges` that the graph has."""
        edges = [(plain_node(start), plain_node(end)) for start, end in self.edges]
        return dict(super().get_params(deep=False), edges=edges)

    def __repr__(self) -> str:
        unfitted = "" if self.__sklearn_is_fitted__() else ", not fitted"
        return f"<{type(self).__name__} of {len(self._nodes())} variables{unfitted}>"

    __str__ = __repr__

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self.cpds) and {cpd.variable for cpd in self.cpds} >= set(self)

    def _fitted(self) -> DynamicParameters:
        return self.parameters_

    def _fingerprint(self) -> object:
        tables = [(cpd.variables.copy(), np.asarray(cpd.values).tobytes()) for cpd in self.cpds]
        names = [list(map(tuple, cpd.state_names.values())) for cpd in self.cpds]
        return [(node, *parents) for node, parents in parents_of(self).items()], tables, names

    def _hold(self, parameters: DynamicParameters) -> None:
        self.cpds = []
        self.add_cpds(*parameters.cpds())
        super()._hold(parameters)
        self._read_from, self._before_fit = self._fingerprint(), None

    def _given_cpds(self) -> list[TabularCPD]:
        """Return the CPDs that the user gave; those of a fit count as such once they are edited."""
        is_learned = self._before_fit is not None and self._fingerprint() == self._read_from
        return copy.deepcopy(self._before_fit or [] if is_learned else self.cpds)

    def _known_states(
        self, names: Sequence[Variable], cpds: Sequence[TabularCPD]
    ) -> dict[Variable, tuple[State, ...]]:
        known = read_states(cpds)
        for name, states in (self.n_states or {}).items():
            if name not in names:
                raise ValueError(f"n_states names {name!r}, but the variables are {list(names)}.")
            if not isinstance(states, int):
                known[name] = states
            elif len(known.setdefault(name, tuple(range(states)))) != states:
                raise ValueError(f"n_states gives {name!r} {states} states, but a CPD does not.")
        return known

    def _with_graph_of(self, other: DynamicBayesianNetwork) -> Self:
        nx.DiGraph.add_nodes_from(self, other)
        nx.DiGraph.add_edges_from(self, other.edges, weight=None)
        return self

    def _rebuilt(self, options: Mapping[str, Any]) -> Self:
        present = self.get_params()
        if options["edges"] != present["edges"]:
            return super()._rebuilt(options)
        twin = super()._rebuilt({**options, "edges": None})._with_graph_of(self)
        if twin.n_states == self.n_states:
            twin.add_cpds(*self._given_cpds())
        return twin

    def _check_parameters(self, parameters: object) -> DynamicParameters:
        if not isinstance(parameters, DynamicParameters):
            raise TypeError(
                "parameters_ takes the parameters_ of a DynamicNetwork, not a "
                f"{type(parameters).__name__}; add_cpds takes CPDs."
            )
        if (parameters.names, parameters.parents) != read_structure(self):
            raise ValueError("parameters_ must have the model's edges, and variables in its order.")
        return parameters.checked()

    def _read(self, frames: Frames) -> tuple[DynamicParameters, list[Observed], bool]:
        """Return the parameters, the sequences, and whether `frames` was a collection of them."""
        known, (tables, several) = self._fitted(), split_frames(frames)
        return known, read_frames(tables, known.names, known.states, known.step), several

    def _each(
        self,
        work: Callable[[DynamicParameters, Observed], pd.DataFrame],
        frames: Frames,
        n_jobs: int | None,
    ) -> Results:
        parameters, sequences, several = self._read(frames)
        results = parallel_map(partial(work, parameters), sequences, n_jobs, "Sequences")
        return results if several else results[0]

    def _filtered(
        self,
        frames: Frames,
        n_ahead: int,
        variables: Variables,
        clusters: ClusterNames,
        n_jobs: int | None,
    ) -> Results:
        chosen = queries.read_clusters(self._fitted(), clusters)
        work = partial(
            queries.filtered, n_ahead=n_ahead, variables=_listed(variables), clusters=chosen
        )
        return self._each(work, frames, n_jobs)

    def _scores(
        self, frames: Frames, engine: EngineFactory | None, n_jobs: int | None
    ) -> list[Score]:
        check_engine(engine)
        parameters, sequences, _ = self._read(frames)
        work = partial(queries.scored, parameters, engine=engine)
        return parallel_map(work, sequences, n_jobs, "Sequences")


def _fields(network: DynamicBayesianNetwork) -> dict[str, Any]:
    slices = read_slices(network)
    return {name: getattr(slices, name) for name in ("names", "states", "parents", "values")}


def _listed(variables: Variables) -> Variables:
    """Return variables that can be read once for each sequence."""
    return variables if variables is None or isinstance(variables, str) else list(variables)


def _check_states(n_states: object) -> dict[Variable, int | tuple[State, ...]] | None:
    if n_states is None:
        return None
    if not isinstance(n_states, Mapping):
        raise TypeError(f'n_states must be a dictionary, such as {{"x": 3}}; got {n_states!r}.')
    checked: dict[Variable, int | tuple[State, ...]] = {}
    for name, states in n_states.items():
        if isinstance(states, Iterable) and not isinstance(states, str):
            checked[name] = listed = tuple(states)
            if not listed or len(set(listed)) < len(listed):
                raise ValueError(f"n_states[{name!r}] must list distinct states, not {listed}.")
        else:
            checked[name] = count = check_count(states, f"n_states[{name!r}]")
            if count > MAX_CATEGORIES:
                raise TooLargeError(f"n_states[{name!r}] must be at most {MAX_CATEGORIES:,}.")
    return checked

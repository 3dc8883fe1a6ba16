"""The interface that all engines share: pgmpy's queries, and `infer` and `decode`."""

import math
import warnings
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import singledispatch
from numbers import Integral
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar

import numpy as np
from pgmpy.factors.discrete import DiscreteFactor

from pgm_ext._utils.checks import check_count, check_memory
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.progress import showing_progress
from pgm_ext._utils.types import BoolArray, IntArray, Seed, State, Variable
from pgm_ext.inference.budget import SAMPLE_BYTES
from pgm_ext.inference.engines.counters import queried, with_counters, without_counters
from pgm_ext.inference.engines.elimination import (
    EliminationOrder,
    EliminationQueries,
    order_may_come_fourth,
)
from pgm_ext.inference.engines.frames import FrameQueries
from pgm_ext.inference.explanation import Explanation
from pgm_ext.inference.results import Posterior, Score
from pgm_ext.inference.slices.horizon import over_time
from pgm_ext.inference.solver import Expectations, Origin, Solver, WarmStart, form_statistics
from pgm_ext.networks.counted import CountedTables
from pgm_ext.networks.directed import InterventionLike, mutilate, parse_intervention
from pgm_ext.networks.evidence import FREE, Evidence, EvidenceLike, VirtualEvidenceLike
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.tables import FactorTables

with warnings.catch_warnings():
    # pgmpy.inference imports a module that pgmpy itself has deprecated.
    warnings.simplefilter("ignore", FutureWarning)
    from pgmpy.inference import Inference

SamplingSeed: TypeAlias = Seed | Literal["engine"]
_SolverClass = TypeVar("_SolverClass", bound=Callable[..., Solver[Any, Any]])
_COLLECTIONS = (list, set, frozenset)
_EXPLANATION_BYTES = 1000  # besides its states


@dataclass(eq=False, repr=False)
class Engine(FrameQueries, EliminationQueries, Inference):
    """The base of every engine.

    An engine validates and compiles its model once, on construction, so later edits to the model
    do not reach it. It keeps no state from a query, and threads may share it. Assigning to an
    option, or to `model`, validates the value and rebuilds the engine.

    Parameters
    ----------
    model
        A discrete pgmpy model, or a network from a model's ``given``.
    seed
        The source of any randomness. One engine gives the same answer to the same query. With an
        integer its samples repeat too; with None or a `Generator` each call draws new ones.
    n_jobs
        The number of workers for independent work, as in joblib. Results do not depend on it.
    """

    model: Any
    _: KW_ONLY
    seed: Seed = 0
    n_jobs: int | None = None

    _solvers: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        # A subclass of an engine that already has solvers goes on using them.
        if not hasattr(cls, "_solvers") or len(cls._solvers.registry) == 1:
            cls._solvers = staticmethod(singledispatch(_fall_back))

    @classmethod
    def solves(cls, form: type) -> Callable[[_SolverClass], _SolverClass]:
        """Return a decorator that makes a `Solver` this engine's method on `form`."""
        return cls._solvers.register(form)

    def __post_init__(self) -> None:
        self.check_options()
        self._source = self.seed
        if not isinstance(self.seed, Integral):  # solvers need runs that they can repeat
            self.seed = draw_key(np.random.default_rng(self.seed))
        self.network = as_form(self.model)
        self.solver: Solver[Any, Any] = self._solvers(self.network, self)

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__
        if "solver" not in state:  # under construction
            state[name] = value
        elif name == "model":
            state.update(vars(replace(self, model=value, seed=self._source)))
        elif name.startswith("_") or (hasattr(self, name) and name not in self._options()):
            super().__setattr__(name, value)
        elif name in self._options():
            rebuilt = self._with({"seed": self._source, name: value})
            state.update(vars(rebuilt), model=self.model)
        else:
            raise AttributeError(self._no_such_option(name))

    def check_options(self) -> None:
        """Refuse invalid options."""
        _check_seed(self.seed)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise ValueError(f"n_jobs must be None or a non-zero integer, not {self.n_jobs!r}.")

    @property
    def variables(self) -> Sequence[Variable]:
        """The model's variables, in the order of a posterior's marginals."""
        return self.network.domain.variables

    @over_time
    def infer(
        self,
        evidence: EvidenceLike = None,
        virtual_evidence: VirtualEvidenceLike = None,
        show_progress: bool = True,
        *,
        do: InterventionLike = None,
    ) -> Posterior:
        """Return every marginal, and log Z, from one run.

        Parameters
        ----------
        evidence
            A dictionary from variables to state names. Or an array of state indices, shaped like
            the result of `decode`, in which NaN or a mask marks the unobserved.
        virtual_evidence
            Factors over one variable each, by which the model is multiplied. Or a numpy array of
            every variable's weights, shaped like a posterior's `marginals`.
        show_progress
            Show a bar if the run takes more than two seconds.
        do
            Interventions on a Bayesian network: a dictionary from variables to state names. Each
            is cut from its parents and set to that state, and the evidence is what is seen
            afterwards. Log Z is then log P(evidence | do).

        Raises
        ------
        ImpossibleEvidenceError
            If the evidence has probability zero.
        """
        engine, known = self._given(evidence, virtual_evidence, do)
        with showing_progress(show_progress):
            return without_counters(engine.solver.infer(known), self.network)

    @over_time
    def decode(
        self,
        evidence: EvidenceLike = None,
        virtual_evidence: VirtualEvidenceLike = None,
        show_progress: bool = True,
        *,
        do: InterventionLike = None,
    ) -> IntArray:
        """Return the most probable joint state, as state indices.

        The array is shaped like a posterior's `marginals` without their last axis. The arguments
        are those of `infer`.
        """
        domain = self.network.domain
        engine, known = self._given(evidence, virtual_evidence, do)
        with showing_progress(show_progress):
            states = engine.solver.best_state(known)
        return states[: domain.n_laid_out].reshape(domain.shape)

    @over_time
    def explain(
        self,
        evidence: EvidenceLike = None,
        virtual_evidence: VirtualEvidenceLike = None,
        show_progress: bool = True,
        *,
        do: InterventionLike = None,
    ) -> Explanation:
        """Return the state of `decode` by name, with its log weight and a proved upper bound.

        A gap between the two gives an `ApproximationWarning` with its size. The arguments are
        those of `infer`.
        """
        engine, known = self._given(evidence, virtual_evidence, do)
        with showing_progress(show_progress):
            return Explanation(self.network.domain, *engine.solver.conclude(known))

    @over_time
    def explanations(
        self,
        k: int,
        evidence: EvidenceLike = None,
        virtual_evidence: VirtualEvidenceLike = None,
        show_progress: bool = True,
        *,
        do: InterventionLike = None,
    ) -> list[Explanation]:
        """Return the `k` most probable joint states, best first; fewer if fewer are possible.

        They are exact where a junction tree fits. Otherwise they are the best that a search finds
        around the state of `explain`, with an `ApproximationWarning`. All have the same
        `upper_bound`, so only those that tie with the best can be `optimal`. The other arguments
        are those of `infer`.
        """
        from pgm_ext.inference.k_best import k_best  # which needs the engines

        k, domain = check_count(k, "k"), self.network.domain
        engine, known = self._given(evidence, virtual_evidence, do)
        sizes = domain.cardinalities[known.states[: len(domain)] == FREE]
        n_states = math.prod(sizes[sizes > 1][: k.bit_length()].tolist())  # or enough of them
        k = min(k, n_states)
        n_bytes = k * (_EXPLANATION_BYTES + 2 * SAMPLE_BYTES * len(known.states))
        check_memory(n_bytes, f"{k:,} explanations", advice="Ask for fewer.")
        with showing_progress(show_progress):
            return [Explanation(domain, *found) for found in k_best(engine, k, known)]

    @order_may_come_fourth
    @over_time
    def query(
        self,
        variables: Iterable[Variable],
        evidence: EvidenceLike = None,
        virtual_evidence: VirtualEvidenceLike = None,
        joint: bool = True,
        show_progress: bool = True,
        *,
        do: InterventionLike = None,
        elimination_order: EliminationOrder = None,
        **options: Any,
    ) -> DiscreteFactor | dict[Variable, DiscreteFactor]:
        """Return the normalised joint of `variables`, or with ``joint=False`` each one's marginal.

        The arguments that are not described here are those of `infer`.

        Parameters
        ----------
        elimination_order
            For `ExactInference` and `AutoInference`. A list of the variables to sum out is followed
            as it is. The name of any of pgmpy's heuristics asks for the engine's own search. It may
            also come fourth, as in pgmpy's `VariableElimination`.
        **options
            These replace the engine's own for this call.
        """
        domain, variables = self.network.domain, _check_variables(variables)
        engine, known = self._with(options)._given(evidence, virtual_evidence, do)
        positions, solver = self._locate(variables, known, do), engine.solver
        if elimination_order is not None:
            order = self._order_of(elimination_order, positions, known)
            solver = engine._following(order, positions, known)
        with showing_progress(show_progress):
            if joint:
                return domain.factor(positions, solver.joint(positions, known))
            marginals = solver.marginals(positions, known)
        return {
            domain.variables[position]: domain.factor([position], marginal)
            for position, marginal in zip(positions, marginals, strict=True)
        }

    @order_may_come_fourth
    @over_time
    def map_query(
        self,
        variables: Iterable[Variable] | None = None,
        evidence: EvidenceLike = None,
        virtual_evidence: VirtualEvidenceLike = None,
        show_progress: bool = True,
        *,
        do: InterventionLike = None,
        elimination_order: EliminationOrder = None,
        **options: Any,
    ) -> dict[Variable, State]:
        """Return the most probable states of `variables`, with the other variables summed out.

        By default `variables` are all that are neither observed nor intervened on. An approximate
        engine decodes them jointly if only barren variables are left to sum out, and otherwise
        fixes them in turn. It returns their states in `decode` instead if those are the more
        probable. The other arguments are those of `query`.
        """
        from pgm_ext.inference.marginal_map import most_probable  # which needs the engines

        domain = self.network.domain
        engine, known = self._with(options)._given(evidence, virtual_evidence, do)
        # Sorted, because pgmpy passes a set, and ties must not break by its order.
        named = [] if variables is None else sorted(self._locate(variables, known, do))
        positions = named or (known.states[: len(domain)] == FREE).nonzero()[0].tolist()
        solver = engine.solver
        if elimination_order is not None:
            order = self._order_of(elimination_order, named, known)
            solver = engine._following(order, named, known)
        with showing_progress(show_progress):
            states = most_probable(solver, queried(positions, known, self.network), known)
        return {
            domain.variables[position]: domain.states(position)[state]
            for position, state in zip(positions, states, strict=False)
        }

    @over_time
    def log_partition(
        self,
        evidence: EvidenceLike = None,
        virtual_evidence: VirtualEvidenceLike = None,
        *,
        do: InterventionLike = None,
    ) -> Score:
        """Return the `log_partition` that `infer` would, or -inf for impossible evidence.

        It is a float with the posterior's `kind`. An exact engine needs only half of its work.
        """
        engine, known = self._given(evidence, virtual_evidence, do)
        return engine.solver.log_partition(known)

    def expect(
        self, evidence: EvidenceLike = None, start: object = None
    ) -> Expectations[Any, WarmStart]:
        """Return the expected statistics that estimators learn from.

        Parameters
        ----------
        evidence
            As in `infer`.
        start
            The `state` of an earlier result, from which an iterative method resumes. It must come
            from this class of engine, on a network of the same form and shape. The parameters and
            the evidence may differ; if they rule out what it holds, the run starts afresh. The
            mean fields on coupled chains also take a (T, N) array of stacked marginals.

        Raises
        ------
        ValueError
            If `start` is anything else.
        """
        known, state = self._parse(evidence, None), self._unwrap(start)
        result = self._solver_for(resuming=state is not None).expect(known, state)
        if isinstance(self.solver.network, FactorTables):
            result = result._replace(statistics=form_statistics(self.network, result.statistics))
        if result.state is None:
            return result
        return result._replace(state=WarmStart(self._origin(), result.state))

    def _solver_for(self, *, resuming: bool) -> Solver[Any, Any]:
        """Return the solver of one call of `expect`."""
        return self.solver

    def _unwrap(self, start: object) -> object:
        """Return the solver's own state in `start`, or refuse it."""
        if not isinstance(start, WarmStart):
            return None if start is None else self.solver.state_from(start)
        if start.origin != (origin := self._origin()):
            alike = " with other variables or factors" if str(start.origin) == str(origin) else ""
            raise ValueError(f"start is the state of {start.origin}, but this is {origin}{alike}.")
        return start.point

    def _origin(self) -> Origin:
        network, domain = self.network, self.network.domain
        checksum = zlib.crc32(domain.cardinalities.astype(np.int32).data)
        if isinstance(network, CountedTables):
            checksum = zlib.crc32(network.chained.scopes.astype(np.int32).data, checksum)
        elif isinstance(network, FactorTables):
            checksum = zlib.crc32(network.scopes.astype(np.int32).data, checksum)
        names = type(self).__name__, type(network).__name__
        return Origin(*names, tuple(domain.shape), len(domain), checksum)

    def _parse(self, evidence: EvidenceLike, virtual: VirtualEvidenceLike) -> Evidence:
        return with_counters(Evidence.parse(self.network.domain, evidence, virtual), self.network)

    def _given(
        self, evidence: EvidenceLike, virtual: VirtualEvidenceLike, do: InterventionLike
    ) -> tuple[Self, Evidence]:
        """Return the engine that answers a query, and the evidence to give its solver."""
        known = self._parse(evidence, virtual)
        if do is None:
            return self, known
        return self._setting(parse_intervention(self.network, do, known), known)

    def _setting(self, states: IntArray, known: Evidence) -> tuple[Self, Evidence]:
        """Intervene on the variables whose `states` are not `FREE`, and observe them too."""
        if (states == FREE).all():
            return self, known
        assert isinstance(self.network, FactorTables)
        extended = replace(known, states=np.where(states == FREE, known.states, states))
        return replace(self, model=mutilate(self.network, states)), extended

    def _without(self, barren: BoolArray, known: Evidence) -> tuple[Self, Evidence]:
        """Take barren variables out of play. Setting them changes nothing for the others."""
        return self._setting(np.where(barren, 0, FREE), known)

    def _locate(
        self, variables: Iterable[Variable], evidence: Evidence, do: InterventionLike = None
    ) -> list[int]:
        """Return the positions of the variables that a query asks about."""
        positions: dict[int, None] = {}
        for variable in _check_variables(variables):
            position = self.network.domain.index(variable)
            if evidence.states[position] != FREE:
                how = "intervened on" if do is not None and variable in do else "observed"
                raise ValueError(f"Variable {variable!r} is both queried and {how}.")
            if position in positions:
                raise ValueError(f"Variable {variable!r} is queried twice.")
            positions[position] = None
        return sorted(positions) if isinstance(variables, set | frozenset) else list(positions)

    def _with(self, options: dict[str, Any]) -> Self:
        """Return this engine with other options."""
        if not options:
            return self
        if unknown := sorted(options.keys() - self._options()):
            raise TypeError(self._no_such_option(unknown[0]))
        return replace(self, model=self.network, **options)

    def _options(self) -> list[str]:
        return [option.name for option in fields(self) if option.kw_only]

    def _no_such_option(self, name: str) -> str:
        return f"{type(self).__name__} has no option {name!r}; it has {', '.join(self._options())}."

    def _sampling_seed(self, seed: SamplingSeed) -> Seed:
        """Return the seed of one call that draws samples."""
        if isinstance(seed, str) and seed == "engine":
            return self._source
        _check_seed(seed)
        return seed

    def __repr__(self) -> str:
        options = (f"{name}={getattr(self, name)!r}" for name in self._options())
        return f"{type(self).__name__}(<{len(self.variables):,} variables>, {', '.join(options)})"


def _check_variables(variables: Iterable[Variable]) -> Collection[Variable]:
    """Refuse what is not some variables, and return them in a form that can be read again."""
    if not isinstance(variables, _COLLECTIONS):
        if isinstance(variables, str) or not isinstance(variables, Iterable):
            raise TypeError(f"variables must be a list, such as [{variables!r}].")
        variables = list(variables)
    if not variables:
        raise ValueError("variables is empty; it must contain at least one variable.")
    return variables


def _check_seed(seed: object) -> None:
    if not (seed is None or isinstance(seed, np.random.Generator)):
        check_count(seed, "seed", minimum=0)


def _fall_back(network: Any, engine: Engine) -> Solver[Any, Any]:
    """Run an engine that has no kernel for this form on the network's factor tables."""
    if isinstance(network, ArrayNetwork) and FactorTables in engine._solvers.registry:
        return engine._solvers(network.to_tables(), engine)
    if isinstance(network, CountedTables) and FactorTables in engine._solvers.registry:
        return engine._solvers(network.chained, engine)
    forms = ", ".join(form.__name__ for form in engine._solvers.registry if form is not object)
    raise TypeError(
        f"{type(engine).__name__} runs on {forms}, not on {type(engine.model).__name__}."
    )

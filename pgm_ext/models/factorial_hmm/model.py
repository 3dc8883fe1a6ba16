"""The factorial hidden Markov model."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal, NoReturn, Self, TypeVar, get_args

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, DynamicBayesianNetwork

from pgm_ext._utils.checks import check_choice, check_count, check_memory, read_only
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.types import FloatArray, IntArray, Seed
from pgm_ext.errors import TooLargeError
from pgm_ext.inference import AutoInference
from pgm_ext.inference.results import Score
from pgm_ext.learning.em import (
    EngineFactory,
    ExpectationMaximization,
    check_em,
    check_engine,
    weakest_kind,
)
from pgm_ext.models.base import Model
from pgm_ext.models.factorial_hmm import export, forecasts, queries
from pgm_ext.models.factorial_hmm.fitting.starts import Design, Init, fit_afresh, refine
from pgm_ext.models.factorial_hmm.observations import (
    Observations,
    SequenceLike,
    SequencesLike,
    read_sequences,
    split_sequences,
)
from pgm_ext.models.factorial_hmm.parameters import (
    CovarianceType,
    FactorialParameters,
    PerChain,
    check_categories,
    check_covariance_type,
    check_names,
    check_output,
    check_parameters,
)
from pgm_ext.models.factorial_hmm.sampling import Sample, draw_sample
from pgm_ext.models.factorial_hmm.sources.learning import Frames, StateCounts, learn_sources
from pgm_ext.models.factorial_hmm.stream import FactorialStream
from pgm_ext.networks.chains import CoupledChains, OutputName
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.lazy import ReadOnlyGraph

_Result = TypeVar("_Result")

_MOST_CHAINS = 100_000


class FactorialHMM(Model[FactorialParameters], ReadOnlyGraph, DynamicBayesianNetwork):
    """Independent Markov chains whose means add up in one output.

    At step t, chain m is in state s_tm, and y_t ~ N(Σ_m mean_m(s_tm), covariance) (Ghahramani and
    Jordan, 1997). The sum may instead be the rate of a count, or the logits of a category. As a
    pgmpy network the model holds the two slices of the hidden chains, read-only; the output has no
    node.

    Wherever a method takes `y`, a sequence is a (T,) or (T, D) array, list, series or frame, with
    NaN or a mask on missing cells. Several sequences go in a list. Rows with a time index are read
    in order of time, and a gap in it is missing steps.

    Parameters
    ----------
    n_states
        The number of states of each chain.
    names
        The name of each chain; by default "chain_0", "chain_1", ...
    output
        "gaussian"; "poisson", for counts, where the chains' rates add; or "categorical", for
        categories numbered from 0, where their logits add.
    covariance_type
        That of a Gaussian output: "full", "diag" or "spherical".
    n_categories
        Those of a categorical output: one number, or one for each output. By default, `fit` takes
        one more than the highest that each shows.
    state_variances
        Whether `fit` gives each state a variance, which it adds to the output's. Only for D = 1.
    init
        How `fit` starts: "search" runs a local search, with an engine of its own choice. "random"
        draws the means, so that equal seeds give any two estimators equal starts.
    seed
        The source of the starting points of `fit`.

    Attributes
    ----------
    parameters_
        `start`, `transitions`, `means`, `covariance` and `state_variances`, as in
        `from_parameters`, with the means as a row per state and the covariance as a matrix. Those
        of a model with the same chains and output can be assigned.
    trace_, n_iter_
        The objective after each EM iteration of the best start, and their number.
    converged_
        Whether EM met its tolerance and, among several starts, a second one came close to the best.

    References
    ----------
    Ghahramani, Z. and Jordan, M. I. (1997). Factorial hidden Markov models. Machine Learning, 29.

    Examples
    --------
    >>> sticky = [[0.9, 0.1], [0.1, 0.9]]
    >>> model = FactorialHMM.from_parameters([[0.5, 0.5]] * 2, [sticky] * 2, [[0, 1], [0, 5]], 0.01)
    >>> model.decode([0.1, 0.9, 6.1, 5.0]).tolist()
    [[0, 0], [1, 0], [1, 1], [0, 1]]
    """

    _editable_copy = "to_dynamic_network"
    _fit_options = ("state_variances", "init", "seed")

    def __init__(
        self,
        n_states: int | Iterable[int] = (2, 2),
        *,
        names: Iterable[Hashable] | None = None,
        output: OutputName = "gaussian",
        covariance_type: CovarianceType = "full",
        n_categories: int | Iterable[int] | None = None,
        state_variances: bool = False,
        init: Init = "search",
        seed: Seed = 0,
    ) -> None:
        sizes = list(
            islice(n_states if isinstance(n_states, Iterable) else [n_states], _MOST_CHAINS + 1)
        )
        if len(sizes) > _MOST_CHAINS:
            raise TooLargeError(f"n_states lists more than {_MOST_CHAINS:,} chains.")
        if not sizes:
            raise ValueError("n_states is empty; give the number of states of each chain.")
        if not isinstance(state_variances, bool | np.bool_):
            raise TypeError("state_variances must be True or False; from_parameters takes values.")
        self.n_states = tuple(check_count(k, f"n_states[{m}]") for m, k in enumerate(sizes))
        check_memory(8 * sum(k * k for k in self.n_states), "The transition tables of n_states")
        self.names = check_names(names, len(sizes))
        check_output(output, covariance_type, state_variances, n_categories)
        check_choice(init, "init", get_args(Init))
        self.output, self.covariance_type, self.init = output, covariance_type, init
        self.n_categories = check_categories(n_categories)
        self.state_variances = bool(state_variances)
        self.seed = seed
        # pgmpy's constructors are skipped: they would assign the CPDs and edit the graph.
        nx.DiGraph.__init__(self)
        nx.DiGraph.add_edges_from(self, map(export.two_slices, self.names), weight=None)

    @classmethod
    def from_parameters(
        cls,
        start: PerChain,
        transitions: PerChain,
        means: PerChain,
        covariance: ArrayLike | None = None,
        state_variances: PerChain | None = None,
        *,
        names: Iterable[Hashable] | None = None,
        output: OutputName = "gaussian",
        covariance_type: CovarianceType = "full",
        n_categories: int | Iterable[int] | None = None,
        seed: Seed = 0,
    ) -> Self:
        """Return the model with the given parameters.

        Parameters
        ----------
        start, transitions, means
            A list each, with an array per chain: (K,), (K, K) as [from, to], and (K, D). For
            D = 1, a chain's means may be (K,). A Poisson output's means are rates. A categorical
            one's are logits: (K, L) for one output of L categories, (K, D, L) for several, or with
            `n_categories` the outputs' logits side by side.
        covariance
            For a Gaussian output only: (D, D), which sets D, or a number for D = 1. It may also be
            the (D,) variances if "diag", and one variance for any D if "spherical".
        state_variances
            For D = 1: per chain, the (K,) variances that its states add to the output's.
        names, output, covariance_type, n_categories, seed
            As in the constructor.
        """
        parameters = check_parameters(
            start,
            transitions,
            means,
            covariance,
            state_variances,
            names,
            output,
            covariance_type,
            n_categories,
        )
        return cls._holding(parameters, seed, covariance_type)

    @classmethod
    def from_sources(
        cls,
        frames: Frames,
        n_states: StateCounts = 3,
        *,
        total: Hashable | None = None,
        seed: Seed = 0,
    ) -> Self:
        """Return a model of the sum of some measured sources, with a chain for each.

        Each state has a level and a variance of its own.

        Parameters
        ----------
        frames
            A frame with a column per source, or a frame per sequence. Cells may be empty.
        n_states
            The most states of a chain: one number, one per chain, or a dictionary by name. A
            source with fewer distinct values gets fewer. Under one number, a remainder has at
            least 8.
        total
            A column that holds the total rather than a source. What the sources leave of it is
            learned as a last chain, "remainder". A classifier learns to tell the sources by the
            total's shape, for `disaggregate` and `decode` where its level does not give them away.
        seed
            For the classifier, and any later `fit`.
        """
        return cls._holding(learn_sources(frames, n_states, total, seed), seed)

    @classmethod
    def _holding(
        cls, parameters: FactorialParameters, seed: Seed, covariance_type: CovarianceType = "full"
    ) -> Self:
        model = cls(
            parameters.sizes.tolist(),
            names=parameters.names,
            output=parameters.output,
            covariance_type=covariance_type,
            n_categories=parameters.n_categories,
            state_variances=parameters.state_variances is not None,
            seed=seed,
        )
        model._hold(parameters)
        return model

    def fit(
        self,
        y: SequencesLike,
        estimator: ExpectationMaximization | None = None,
        *,
        warm_start: bool = False,
    ) -> Self:
        """Maximise the likelihood of one or several sequences by EM, and return the model.

        Parameters
        ----------
        y
            The sequences.
        estimator
            By default, the best of three to nine starts with `AutoInference` as the E-step: three
            more are made while no second start has come close to the best.
        warm_start
            Run once from the present parameters, rather than from starts found in the data. Only
            then is a classifier from `from_sources` kept, as it is. `n_init` must be 1.
        """
        check_em(estimator)
        if not warm_start:
            sequences, _ = split_sequences(y, 1 if self.state_variances else None)
            design = Design._make(getattr(self, option) for option in Design._fields)
            return self.adopt(fit_afresh(sequences, estimator, design, self.seed))
        old = self._fitted()
        if self.state_variances and old.state_variances is None:
            raise ValueError("state_variances is set, but warm_start finds none to start from.")
        sequences, _ = split_sequences(y, old.n_outputs)
        return self.adopt(refine(sequences, estimator, old, self.covariance_type))

    def given(self, y: SequenceLike) -> CoupledChains:
        """Return the Markov network over the variables ``(chain, step)``, given one sequence.

        Any engine runs on it, and its partition function is the likelihood of `y`. Its steps
        include those that a time index skips, which are NaT in the network's `index`.
        """
        (sequence, *others), _ = self._read(y)
        if others:
            raise ValueError(f"given takes one sequence, not {len(others) + 1}; call it on each.")
        return CoupledChains(self.parameters_, sequence.values, sequence.step_labels())

    def score(
        self, y: SequencesLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> Score:
        """Return the total log-likelihood of one or several sequences in nats, with its `kind`.

        `engine` is an engine class, or a `functools.partial` of one. The default, `AutoInference`,
        warns where it returns only a lower bound. `n_jobs` workers share the sequences.
        """
        scores, _ = self._each(queries.score, self._fitted(), y, engine, n_jobs)
        return Score(math.fsum(scores), weakest_kind([score.kind for score in scores]))

    def score_samples(
        self, y: SequencesLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> FloatArray:
        """Return the log-likelihood of each sequence. The options are those of `score`."""
        scores, _ = self._each(queries.score, self._fitted(), y, engine, n_jobs)
        return np.array(scores, dtype=float)

    def bic(
        self, y: SequencesLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> float:
        """Return the Bayesian information criterion, -2 log p(y) + d log n; lower is better.

        d counts the free parameters, and n the steps at which anything was observed. The options
        are those of `score`; where that is a lower bound, this is an upper one.
        """
        y = list(y) if isinstance(y, Iterator) else y
        n_steps = sum(int((~np.isnan(s.values)).any(axis=1).sum()) for s in self._read(y)[0])
        if not n_steps:
            raise ValueError("y has no observed value.")
        penalty = self.parameters_.n_free(self.covariance_type) * math.log(n_steps)
        return penalty - 2 * float(self.score(y, engine=engine, n_jobs=n_jobs))

    def smooth(
        self, y: SequencesLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """Return each step's marginals given the whole sequence, in (chain, state) columns.

        This is `predict_proba`, as a frame whatever `y` is.
        """
        frames, several = self._each(queries.smoothed, self._for_engine(engine), y, engine, n_jobs)
        return frames if several else frames[0]

    def filter(
        self, y: SequencesLike, *, n_jobs: int | None = None
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """Return each step's marginals given the steps up to it, in (chain, state) columns.

        They are exact. A classifier plays no part, as it looks ahead.
        """
        frames, several = self._each(queries.filtered, self._fitted(), y, None, n_jobs)
        return frames if several else frames[0]

    def forecast(
        self,
        y: SequencesLike,
        n_steps: int,
        of: Literal["states", "outputs"] = "states",
        *,
        engine: EngineFactory | None = None,
        n_jobs: int | None = None,
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """Return a frame for the `n_steps` steps after `y`, whose index continues that of `y`.

        Parameters
        ----------
        y, n_steps
            The sequences so far, and how far to look ahead.
        of
            "states" gives marginals, in (chain, state) columns. "outputs" gives each output's mean,
            or for categories their probabilities, in (output, category) columns.
        engine, n_jobs
            As in `smooth`. The probabilities of categories are always exact, and take no engine.
        """
        parameters, n_steps = self._for_engine(engine), check_count(n_steps, "n_steps")
        check_choice(of, "of", ["states", "outputs"])
        if of == "outputs" and self.output == "categorical" and engine is not None:
            raise ValueError("A forecast of categories needs the joint states, so takes no engine.")
        width = 3 * (sum(self.n_states) + parameters.means[0].shape[1])
        check_memory(8 * n_steps * width, f"A forecast of {n_steps:,} steps")
        work = forecasts.forecast_states if of == "states" else forecasts.forecast_outputs
        frames, several = self._each(partial(work, n_steps=n_steps), parameters, y, engine, n_jobs)
        return frames if several else frames[0]

    def stream(self) -> FactorialStream:
        """Return a `filter` whose ``update(reading)`` takes constant time and memory."""
        return FactorialStream(replace(self._fitted(), classifier=None))

    def predict_proba(
        self, y: SequencesLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> FloatArray | pd.DataFrame | list[FloatArray | pd.DataFrame]:
        """Return the posterior of each chain's state at each step, or a list for a list.

        It is (T, M, K), with zeros past a chain's states. A pandas sequence gives a frame with its
        index and (chain, state) columns. The options, and the use of any classifier, are those of
        `disaggregate`.
        """
        tables, several = self._each(queries.marginals, self._for_engine(engine), y, engine, n_jobs)
        return tables if several else tables[0]

    def decode(
        self, y: SequencesLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> IntArray | pd.DataFrame | list[IntArray | pd.DataFrame]:
        """Return the most probable paths, (T, M), or a list of them for a list of sequences.

        A pandas sequence gives a frame with its index and a column per chain. The options are
        those of `score`. With a classifier, these are the states nearest to its estimates.
        """
        paths, several = self._each(queries.decode, self._for_engine(engine), y, engine, n_jobs)
        return paths if several else paths[0]

    def disaggregate(
        self, y: SequencesLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """Split a total among the chains: a frame with a column for each, and the index of `y`.

        An entry is the posterior mean of the chain's contribution to the mean or the rate. With
        state variances it includes its part of the residual, and a source that was never negative
        is clipped at 0. Several outputs give (chain, output) columns, and a list of sequences a
        list of frames. The options are those of `score`.

        With a classifier from `from_sources`, an entry is the posterior median under its evidence.
        That takes no engine: one that is passed runs on `given(y)`, without the classifier.
        """
        if self.output == "categorical":
            raise ValueError("A category is no total to split; smooth gives the chains' states.")
        frames, several = self._each(
            queries.disaggregate, self._for_engine(engine), y, engine, n_jobs
        )
        return frames if several else frames[0]

    def sample(self, n_steps: int, seed: Seed = None) -> Sample:
        """Simulate a sequence: the (T, D) `observations` and the (T, M) `states`, as a pair.

        The same `seed` repeats a draw; without one, each call draws afresh.
        """
        parameters, n_steps = self._fitted(), check_count(n_steps, "n_steps")
        width = 2 * (len(self.names) + max(self.n_states)) + 3 * parameters.means[0].shape[1]
        check_memory(8 * n_steps * width, f"A sample of {n_steps:,} steps")
        return draw_sample(parameters, n_steps, self.generator(seed))

    def unroll(self, n_steps: int, y: SequenceLike | None = None) -> DiscreteBayesianNetwork:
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
        network = DynamicBayesianNetwork([((name, 0), (name, 1)) for name in self.names])
        network.add_cpds(*(cpd.copy() for cpd in self.cpds))
        return network

    def subgraph(self, nodes: Iterable[Hashable]) -> DynamicBayesianNetwork:
        """Return the part of the graph on `nodes`, which is no longer a factorial HMM."""
        return self.to_dynamic_network().subgraph(nodes)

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

    def __repr__(self) -> str:
        unfitted = "" if hasattr(self, "parameters_") else ", not fitted"
        return f"<{type(self).__name__} with chains of {list(self.n_states)} states{unfitted}>"

    __str__ = __repr__

    def _rebuilt(self, options: Mapping[str, Any]) -> Self:
        if options["names"] == self.names == check_names(None, len(self.names)):
            options = {**options, "names": None}  # default names follow the number of chains
        return super()._rebuilt(options)

    def _check_parameters(self, parameters: object) -> FactorialParameters:
        if not isinstance(parameters, FactorialParameters):
            raise TypeError(
                "parameters_ takes the parameters_ of a FactorialHMM, not a "
                f"{type(parameters).__name__}; from_parameters takes arrays."
            )
        checked = parameters.checked()
        names, sizes = checked.names, tuple(checked.sizes.tolist())
        if (names, sizes) != (self.names, self.n_states):
            raise ValueError(
                f"parameters_ must have the model's names and n_states, {self.names} and "
                f"{self.n_states}, not {names} and {sizes}."
            )
        if checked.output != self.output:
            raise ValueError(
                f"parameters_ must have a {self.output} output, not a {checked.output}."
            )
        wanted, found = self.n_categories, checked.n_categories
        if (
            found
            and wanted
            and found != ((wanted,) * len(found) if isinstance(wanted, int) else wanted)
        ):
            raise ValueError(f"parameters_ must have n_categories {wanted}, not {found}.")
        check_covariance_type(checked.covariance, self.covariance_type)
        return checked

    def _for_engine(self, engine: EngineFactory | None) -> FactorialParameters:
        """Return the parameters, without the classifier if the user chose an engine."""
        parameters = self._fitted()
        check_engine(engine)
        if engine is None or parameters.classifier is None:
            return parameters
        warn(
            "An engine sees only the level of the total. Pass none to use the model's classifier, "
            "which is more accurate.",
            UserWarning,
        )
        return replace(parameters, classifier=None)

    def _read(self, y: SequencesLike) -> tuple[list[Observations], bool]:
        """Return the sequences in `y`, and whether it was a collection of them."""
        known = self._fitted()
        sequences, several = split_sequences(y, known.n_outputs)
        read = read_sequences(
            sequences,
            known.n_outputs,
            known.columns,
            known.step,
            known.transitions,
            lambda _: known.family,
        )
        return read, several

    def _each(
        self,
        work: Callable[[FactorialParameters, EngineFactory, Observations], _Result],
        parameters: FactorialParameters,
        y: SequencesLike,
        engine: EngineFactory | None,
        n_jobs: int | None,
    ) -> tuple[list[_Result], bool]:
        """Do the `work` on each sequence; the flag is that of `_read`."""
        check_engine(engine)
        sequences, several = self._read(y)
        task = partial(queries.on_sequence, work, parameters, engine or AutoInference)
        return parallel_map(task, list(enumerate(sequences)), n_jobs, "Sequences"), several

    add_cpds = remove_cpds = ReadOnlyGraph._refuse_edit


@as_form.register
def _(model: FactorialHMM) -> NoReturn:
    raise TypeError("An engine runs on a FactorialHMM given its output: pass model.given(y).")

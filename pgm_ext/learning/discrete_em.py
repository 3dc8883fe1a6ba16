"""EM for Bayesian networks, behind the interface of pgmpy's estimators."""

import sys
from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pgmpy.base import DAG
from pgmpy.parameter_estimator import DiscreteBayesianEstimator, DiscreteMLE

from pgm_ext._utils.checks import check_choice, check_count, check_number
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.frames import Schema, as_frame, as_row_weights
from pgm_ext._utils.internals import DiscreteParameterEstimator
from pgm_ext._utils.types import FloatArray, Seed, Variable
from pgm_ext.learning.em import EngineFactory, ExpectationMaximization
from pgm_ext.learning.network_counts import Rows
from pgm_ext.learning.network_em import (
    BATCH_SIZE,
    MAX_ITER,
    NetworkProblem,
    bdeu_counts,
    to_bayesian_network,
    uniform_network,
)
from pgm_ext.learning.network_inputs import (
    CPDs,
    StateNames,
    aligned_table,
    checked_cpds,
    declared_states,
    parent_positions,
    prior_counts,
    read_frame,
)
from pgm_ext.networks.tables import FactorTables


class DiscreteEM(DiscreteParameterEstimator):
    """A Bayesian network's CPDs from a table with empty cells and latent variables.

    It takes the place of pgmpy's class of this name, as in ``model.fit(frame, DiscreteEM())``.
    Every row counts, and cells are taken to be missing at random. With θ the CPDs' entries and a
    their pseudo-counts, EM raises Σ_r w_r log P(row r's observed cells) + Σ a log θ.

    Parameters
    ----------
    state_names
        The states of some variables. Any other takes those in `init_cpds`, or its column's
        categories, or its column's sorted values.
    latent_card
        The number of states of some latent variables; by default 2.
    m_step_estimator
        pgmpy's `DiscreteMLE` or `DiscreteBayesianEstimator`, whose prior is then used.
    max_iter
        The most iterations from each start. Reaching it gives a `ConvergenceWarning`.
    atol
        In place of `tol`, stop once no probability would change by this much, or the objective no
        longer changes at all.
    n_jobs
        The number of workers for starts or batches, as in joblib. Results do not depend on it.
    batch_size
        The distinct incomplete rows in one worker's task.
    seed
        The source of random starts.
    init_cpds
        Starting CPDs for some variables, by name or in a list, whose zeros stay zero; or "random"
        or "uniform" for all. Otherwise a CPD starts at the counts of the rows that show its whole
        family, or at random if that holds a latent variable.
    show_progress
        Show a bar if the fit takes more than two seconds.
    equivalent_sample_size
        The mass of a BDeu prior, spread evenly over each CPD; 0 is maximum likelihood.
    engine
        The E-step: an engine class, or a `functools.partial` of one. By default it is exact, and
        `AutoInference` row by row where the network is too wide for one junction tree.
    tol
        Stop once an iteration changes the objective by less than this many nats a row: by default
        0.05 / n_rows, kept between 1e-8 and 1e-5. 0 runs exactly `max_iter` iterations.
    n_init
        The number of starts, of which the best is kept: by default 1, or 10 with latent variables.

    Attributes
    ----------
    parameters_
        A `TabularCPD` for each node, in the model's order.
    state_names_
        Each variable's states.
    trace_
        The objective after each iteration of the best start.
    kind_
        What the trace is: "exact", "lower_bound", "upper_bound" or "estimate".
    n_iter_, converged_
        That start's iterations, and whether it met the tolerance.

    References
    ----------
    Lauritzen (1995), "The EM algorithm for graphical association models with missing data".

    Examples
    --------
    >>> from pgmpy.models import DiscreteBayesianNetwork
    >>> frame = pd.DataFrame({"rain": ["no", "no", "yes", None], "wet": [0, 0, 1, 1]})
    >>> model = DiscreteBayesianNetwork([("rain", "wet")])
    >>> model = model.fit(frame, estimator=DiscreteEM(equivalent_sample_size=0))
    >>> model.get_cpds("rain").values.round(2).tolist()
    [0.5, 0.5]
    """

    _tags: ClassVar[dict[str, object]] = {
        "supports_latent_variables": True,
        "supports_weighted_data": True,
    }

    def __init__(
        self,
        state_names: StateNames | None = None,
        latent_card: Mapping[Variable, int] | None = None,
        m_step_estimator: DiscreteMLE | DiscreteBayesianEstimator | None = None,
        max_iter: int = MAX_ITER,
        atol: float | None = None,
        n_jobs: int | None = None,
        batch_size: int = BATCH_SIZE,
        seed: Seed = 0,
        init_cpds: CPDs | Literal["random", "uniform"] | None = None,
        show_progress: bool = True,
        *,
        equivalent_sample_size: float = 1,
        engine: EngineFactory | None = None,
        tol: float | None = None,
        n_init: int | None = None,
    ) -> None:
        self.latent_card = latent_card
        self.m_step_estimator = m_step_estimator
        self.max_iter = max_iter
        self.atol = atol
        self.n_jobs = n_jobs
        self.batch_size = batch_size
        self.seed = seed
        self.init_cpds = init_cpds
        self.show_progress = show_progress
        self.equivalent_sample_size = equivalent_sample_size
        self.engine = engine
        self.tol = tol
        self.n_init = n_init
        super().__init__(state_names=state_names)

    def fit(self, model: DAG, data: pd.DataFrame, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the CPDs of `model`, which is left as it is; return the estimator.

        Parameters
        ----------
        model
            The structure. Any CPDs that it has are not read; pass them as `init_cpds`.
        data
            A column for each node that is not latent; other columns are not read. NaN, None and
            pd.NA are unobserved.
        sample_weight
            One for each row, which count as repetitions. A Series is aligned by index.
        """
        if not isinstance(model, DAG):
            raise TypeError(f"DiscreteEM fits Bayesian networks, not a {type(model).__name__}.")
        frame, init, cpds = as_frame(data), self.init_cpds, {}
        if isinstance(init, str):
            check_choice(init, "init_cpds", ("random", "uniform"))
        elif init is not None:
            cpds = checked_cpds(model, init)
        declared = declared_states(
            model, frame, {} if self.state_names is None else self.state_names, cpds
        )
        domain, codes = read_frame(
            model, frame, declared, {} if self.latent_card is None else self.latent_card
        )
        parents = parent_positions(model)
        network = uniform_network(domain, parents)
        start = [aligned_table(cpds[name], network) if name in cpds else None for name in model]
        if init == "uniform":
            start = [np.exp(network.table(v)) for v in range(len(domain))]
        rows = Rows.of(codes, as_row_weights(sample_weight, frame), frame.index)
        problem = NetworkProblem(network, rows, self._prior(network), start)
        if init == "uniform" and problem.latent.any():
            name = domain.variables[int(problem.latent.argmax())]
            warn(
                f"From uniform CPDs, EM cannot tell the states of the latent {name!r} apart.",
                UserWarning,
            )
        fit = problem.fit(
            self._loop(problem.default_estimator()),
            self.seed,
            batch_size=check_count(self.batch_size, "batch_size"),
            atol=self.atol or 0,
            random_start=init == "random",
        )
        states = tuple(tuple(domain.states(v)) for v in range(len(domain)))
        schema = Schema(tuple(model), states, ("object",) * len(states))
        self.parameters_ = to_bayesian_network(schema, parents, fit.parameters).cpds
        self.state_names_ = dict(zip(model, map(list, states), strict=True))
        self.trace_, self.kind_ = fit.trace, fit.kind
        self.converged_, self.n_iter_ = fit.convergence
        return self

    def _prior(self, network: FactorTables) -> FloatArray:
        if self.m_step_estimator is None:
            return bdeu_counts(network, self.equivalent_sample_size)
        if self.equivalent_sample_size != 1:
            raise ValueError(
                "equivalent_sample_size and m_step_estimator each set the prior; give one."
            )
        return prior_counts(self.m_step_estimator, network)

    def _loop(self, default: ExpectationMaximization) -> ExpectationMaximization:
        tol = default.tol if self.tol is None else self.tol
        if self.atol is not None:
            if self.tol is not None:
                raise ValueError("tol and atol each set the stopping rule; give one.")
            # The M-step stands still within atol, and then so does the objective.
            tol = sys.float_info.min if check_number(self.atol, "atol", minimum=0) else 0
        return ExpectationMaximization(
            engine=self.engine,
            max_iter=self.max_iter,
            tol=tol,
            n_init=default.n_init if self.n_init is None else self.n_init,
            n_jobs=self.n_jobs,
            show_progress=self.show_progress,
        )

"""What a factorial HMM answers about one sequence.

Each function takes the parameters, an engine and the sequence, and so can run in a worker. A
pandas sequence gets its answer as a frame with the same index.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd

from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.errors import ImpossibleEvidenceError
from pgm_ext.inference.chains.filtering import filter_chains
from pgm_ext.inference.results import Score
from pgm_ext.learning.em import EngineFactory
from pgm_ext.models.factorial_hmm.observations import Observations
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters
from pgm_ext.models.factorial_hmm.sources.additive import goes_by_level, split_by_level
from pgm_ext.models.factorial_hmm.sources.hybrid import marginals_by_shape, split_by_shape
from pgm_ext.networks.chains import CoupledChains

_Result = TypeVar("_Result")


def score(parameters: FactorialParameters, engine: EngineFactory, y: Observations) -> Score:
    """Return log p(y)."""
    return engine(CoupledChains(parameters, y.values)).log_partition()


def marginals(
    parameters: FactorialParameters, engine: EngineFactory, y: Observations
) -> FloatArray | pd.DataFrame:
    """Return p(s_tm = k | y) as zero-padded (T, M, K), or with (chain, state) columns."""
    if y.labels is not None:
        return smoothed(parameters, engine, y)
    is_state = _is_state(parameters)
    padded = np.zeros((len(y.values), *is_state.shape))
    padded[:, is_state] = stacked_marginals(parameters, engine, y)
    return padded


def stacked_marginals(
    parameters: FactorialParameters, engine: EngineFactory, y: Observations
) -> FloatArray:
    """Return p(s_tm = k | y) as (T, N)."""
    if not goes_by_level(parameters, y.values[:, 0]):
        return marginals_by_shape(parameters, y.values[:, 0])
    return engine(CoupledChains(parameters, y.values)).infer().marginals[:, _is_state(parameters)]


def smoothed(
    parameters: FactorialParameters, engine: EngineFactory, y: Observations
) -> pd.DataFrame:
    """Return p(s_tm = k | y), with (chain, state) columns."""
    rows = y.on_rows(stacked_marginals(parameters, engine, y))
    return pd.DataFrame(rows, y.labels, state_labels(parameters), copy=False)


def filtered(parameters: FactorialParameters, _: EngineFactory, y: Observations) -> pd.DataFrame:
    """Return p(s_tm = k | y up to t), with (chain, state) columns."""
    rows = y.on_rows(filter_chains(CoupledChains(parameters, y.values))[0])
    return pd.DataFrame(rows, y.labels, state_labels(parameters), copy=False)


def state_labels(parameters: FactorialParameters) -> pd.MultiIndex:
    """Return the (chain, state) of each stacked state."""
    pairs = [(parameters.names[m], k) for m, k in np.argwhere(_is_state(parameters)).tolist()]
    return pd.MultiIndex.from_tuples(pairs, names=["chain", "state"])


def output_labels(parameters: FactorialParameters) -> pd.Index:
    """Return the output of each column of the means, or its (output, category)."""
    names = list(parameters.columns or range(parameters.n_outputs))
    if parameters.n_categories is None:
        return pd.Index(names, name="output", tupleize_cols=False)
    outputs = zip(names, parameters.n_categories, strict=True)
    pairs = [(name, category) for name, n in outputs for category in range(n)]
    return pd.MultiIndex.from_tuples(pairs, names=["output", "category"])


def _is_state(parameters: FactorialParameters) -> BoolArray:
    return np.arange(parameters.sizes.max()) < parameters.sizes[:, None]


def decode(
    parameters: FactorialParameters, engine: EngineFactory, y: Observations
) -> IntArray | pd.DataFrame:
    """Return the (T, M) most probable paths, or the states nearest to a classifier's estimates."""
    if goes_by_level(parameters, y.values[:, 0]):
        paths = engine(CoupledChains(parameters, y.values)).decode()
    else:
        pairs = zip(parameters.means, split_by_shape(parameters, y.values[:, 0]).T, strict=True)
        paths = np.column_stack([abs(levels - part).argmin(axis=0) for levels, part in pairs])
    if y.labels is None:
        return paths
    return pd.DataFrame(y.on_rows(paths), y.labels, list(parameters.names))


def disaggregate(
    parameters: FactorialParameters, engine: EngineFactory, y: Observations
) -> pd.DataFrame:
    """Return each chain's part of a total; for several outputs, in (chain, output) columns."""
    if parameters.n_outputs > 1:
        chains = np.split(
            y.on_rows(stacked_marginals(parameters, engine, y)), parameters.offsets[1:-1], axis=1
        )
        parts = np.hstack([p @ means for p, means in zip(chains, parameters.means, strict=True)])
        levels = [pd.Index(parameters.names, tupleize_cols=False), output_labels(parameters)]
        return pd.DataFrame(
            parts, y.labels, pd.MultiIndex.from_product(levels, names=["chain", "output"])
        )
    if goes_by_level(parameters, y.values[:, 0]):
        parts = split_by_level(parameters, engine, y.values[:, 0])
    else:
        parts = split_by_shape(parameters, y.values[:, 0])
    return pd.DataFrame(y.on_rows(parts), y.labels, list(parameters.names))


def on_sequence(
    work: Callable[[FactorialParameters, EngineFactory, Observations], _Result],
    parameters: FactorialParameters,
    engine: EngineFactory,
    numbered: tuple[int, Observations],
) -> _Result:
    """Do the `work` on one of several sequences; if it is impossible, say which and where."""
    position, y = numbered
    try:
        return work(parameters, engine, y)
    except ImpossibleEvidenceError as error:
        step = _first_impossible_step(parameters, engine, y.values)
        raise ImpossibleEvidenceError(
            f"Sequence {position} has probability zero under the model, from step {step} on."
        ) from error


def _first_impossible_step(
    parameters: FactorialParameters, engine: EngineFactory, values: FloatArray
) -> int:
    def is_impossible(step: int) -> bool:
        try:
            engine(CoupledChains(parameters, values[: step + 1])).expect()
        except ImpossibleEvidenceError:
            return True
        return False

    return bisect_left(range(len(values) - 1), True, key=is_impossible)

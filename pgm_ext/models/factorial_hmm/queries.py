"""What a factorial HMM answers about one sequence.

Each function takes the parameters, an engine and the sequence, and so can run in a worker. A
pandas sequence gets its answer as a frame with the same index.
"""

import numpy as np
import pandas as pd

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.results import Score
from pgm_ext.learning.em import EngineFactory
from pgm_ext.models.factorial_hmm.observations import Observations
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters
from pgm_ext.models.factorial_hmm.sources.additive import goes_by_level, split_by_level
from pgm_ext.models.factorial_hmm.sources.hybrid import marginals_by_shape, split_by_shape
from pgm_ext.networks.chains import CoupledChains


def score(parameters: FactorialParameters, engine: EngineFactory, y: Observations) -> Score:
    """Return log p(y)."""
    return engine(CoupledChains(parameters, y.values)).log_partition()


def marginals(
    parameters: FactorialParameters, engine: EngineFactory, y: Observations
) -> FloatArray | pd.DataFrame:
    """Return p(s_tm = k | y) as zero-padded (T, M, K), or with (chain, state) columns."""
    is_state = np.arange(parameters.sizes.max()) < parameters.sizes[:, None]
    if goes_by_level(parameters, y.values[:, 0]):
        padded = engine(CoupledChains(parameters, y.values)).infer().marginals.copy()
    else:
        padded = np.zeros((len(y.values), *is_state.shape))
        padded[:, is_state] = marginals_by_shape(parameters, y.values[:, 0])
    if y.labels is None:
        return padded
    pairs = [(parameters.names[m], k) for m, k in np.argwhere(is_state).tolist()]
    columns = pd.MultiIndex.from_tuples(pairs, names=["chain", "state"])
    return pd.DataFrame(y.on_rows(padded[:, is_state]), y.labels, columns)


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
    """Return each chain's part of a total."""
    if goes_by_level(parameters, y.values[:, 0]):
        parts = split_by_level(parameters, engine, y.values[:, 0])
    else:
        parts = split_by_shape(parameters, y.values[:, 0])
    return pd.DataFrame(y.on_rows(parts), y.labels, list(parameters.names))

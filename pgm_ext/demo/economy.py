"""Fit a factorial HMM to fifty years of the US economy, and compare the engines on it."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from statsmodels.datasets import macrodata

from pgm_ext._utils.types import FloatArray
from pgm_ext.inference import BeamSearch, ExactInference, Gibbs, MeanField, StructuredMeanField
from pgm_ext.learning.em import EngineFactory
from pgm_ext.models import FactorialHMM
from pgm_ext.networks.chains import CoupledChains

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_SERIES = {"infl": "inflation", "unemp": "unemployment", "tbilrate": "Treasury bill rate"}
_ENGINES: dict[str, EngineFactory] = {
    "ExactInference": ExactInference,
    "BeamSearch(width=10)": partial(BeamSearch, width=10),
    "StructuredMeanField": StructuredMeanField,
    "MeanField": MeanField,
    "Gibbs": Gibbs,
}


def load_economy() -> pd.DataFrame:
    """Return three quarterly series from 1959 to 2009, in per cent, indexed by year."""
    data = macrodata.load_pandas().data
    years = data["year"] + (data["quarter"] - 1) / 4
    return data[list(_SERIES)].rename(columns=_SERIES).set_index(years)


def compare_engines(network: CoupledChains, exact: FloatArray) -> None:
    """Print each engine's log-likelihood, distance from the `exact` marginals, and time."""
    print(f"{'engine':22}{'log-likelihood':>15}  {'kind':13}{'error':>6}{'time':>12}")
    for name, engine in _ENGINES.items():
        started = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            posterior = engine(network).infer()
        milliseconds = 1000 * (time.perf_counter() - started)
        value = "-" if posterior.log_partition is None else f"{posterior.log_partition:.2f}"
        error = abs(posterior.marginals - exact).sum(axis=2).mean() / 2
        note = "" if posterior.converged else "  (not converged)"
        kind = posterior.kind or "-"
        print(f"{name:22}{value:>15}  {kind:13}{error:6.3f}{milliseconds:9.1f} ms{note}")
    print("The error is the mean total variation from the exact marginals.")


def run() -> Callable[["SubFigure"], None]:
    """Print the engines' table, and return what draws the fit."""
    economy = load_economy()
    print(f"\nA factorial HMM for {len(economy)} quarters of US {', '.join(economy)}")
    started = time.perf_counter()
    model = FactorialHMM(n_states=[3, 3, 3], seed=0).fit(economy)
    print(f"Fitted three chains of three states in {time.perf_counter() - started:.1f} s.")
    network = model.given(economy)
    marginals = ExactInference(network).infer().marginals
    compare_engines(network, marginals)
    return partial(_draw, economy, model, marginals)


def _draw(
    economy: pd.DataFrame, model: FactorialHMM, marginals: FloatArray, panel: "SubFigure"
) -> None:
    """Draw the series with their fitted means, above each chain's posterior."""
    heights = [2] * economy.shape[1] + [1] * len(model.names)
    axes = panel.subplots(len(heights), sharex=True, height_ratios=heights)
    fitted = np.einsum("tmk,mkd->dt", marginals, np.array(model.parameters_.means))
    for ax, name, mean in zip(axes, economy, fitted, strict=False):
        ax.plot(economy[name], color="0.6", label="observed")
        ax.plot(economy.index, mean, color="C3", label="sum of the chains")
        ax.set_ylabel(f"{name}, %", fontsize=9)
    for m, ax in enumerate(axes[economy.shape[1] :]):
        ax.stackplot(economy.index, marginals[:, m].T, colors=["#c6dbef", "#6baed6", "#08519c"])
        ax.set(ylabel=f"chain {m}", yticks=[], ylim=(0, 1), xlim=economy.index[[0, -1]])
    axes[0].legend(frameon=False, loc="lower left", ncols=2)
    panel.suptitle("The US economy as a sum of hidden chains, and the probability of their states")

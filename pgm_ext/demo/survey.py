"""Learn a Bayesian network from a survey with empty cells, and fill them in."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import networkx as nx
import numpy as np
import pandas as pd
from statsmodels.datasets import anes96

from pgm_ext.inference import ExactInference
from pgm_ext.structure import learn_network

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_SCALES = {
    "selfLR": "views",
    "ClinLR": "view of\nClinton",
    "DoleLR": "view of\nDole",
    "PID": "party",
}
_EMPTY = 0.2


def load_survey() -> pd.DataFrame:
    """Return answers to the American National Election Study of 1996, in a few bands each."""
    data = anes96.load_pandas().data
    bands = {name: pd.cut(data[column], 3, labels=False) for column, name in _SCALES.items()}
    for column, name in {"age": "age", "educ": "education", "income": "income"}.items():
        bands[name] = pd.qcut(data[column], 3, labels=False)
    return pd.DataFrame(bands | {"vote": data["vote"].astype(int)})


def run() -> Callable[["SubFigure"], None]:
    """Print how many of the hidden answers come back, and return what draws the network."""
    answers = load_survey()
    hidden = np.random.default_rng(0).random(answers.shape) < _EMPTY
    holed = answers.mask(hidden)
    print(f"\nA Bayesian network for {len(answers)} voters, with {_EMPTY:.0%} of answers hidden")
    started = time.perf_counter()
    network = learn_network(holed)
    filled = ExactInference(network).predict(holed)
    print(f"Learned its graph and filled in the table in {time.perf_counter() - started:.1f} s.")
    for name, guess in {"the network": filled, "the commonest": holed.mode().iloc[0]}.items():
        print(f"Right by {name}: {(answers == guess).to_numpy()[hidden].mean():.0%}")
    return partial(_draw, network)


def _draw(network: nx.DiGraph, panel: "SubFigure") -> None:
    ax = panel.subplots()
    nx.draw_circular(
        network, ax=ax, with_labels=True, node_size=2800, node_color="#c6dbef", font_size=9
    )
    ax.margins(0.1)
    panel.suptitle("A network learned from a survey with empty cells")

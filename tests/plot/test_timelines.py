"""The picture of marginals over time."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from pgm_ext.plot import plot_timeline

COLUMNS = pd.MultiIndex.from_tuples([("x", "a"), ("x", "b"), ("y", 0), ("y", 1), ("y", 2)])
VALUES = [[0.2, 0.8, 1, 0, 0], [0.6, 0.4, 0, 0.5, 0.5]]


@pytest.mark.parametrize(
    "index",
    [
        [0, 1],
        ["first", "second"],
        pd.date_range("2024", periods=2, tz="UTC"),
        pd.period_range("2024", periods=2, freq="M"),
        pd.to_timedelta([2, 1], "s"),
    ],
)
def test_each_state_has_a_band_of_its_probability(index):
    frame = pd.DataFrame(VALUES, index, COLUMNS)
    ax = plot_timeline(frame, ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b"]
    assert np.unique(ax.collections[0].get_paths()[0].vertices[:, 1]).tolist() == [0, 0.2, 0.6]
    assert len(plot_timeline(frame, "y", ax=Figure().subplots()).collections) == 3


def test_an_unknown_variable_is_named():
    with pytest.raises(ValueError, match="'z'"):
        plot_timeline(pd.DataFrame(VALUES, columns=COLUMNS), "z")

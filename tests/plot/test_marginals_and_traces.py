import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from pgm_ext.inference import Gibbs, MeanField, StructuredMeanField
from pgm_ext.models import FactorialHMM, GridMRF
from pgm_ext.plot.marginals import plot_marginals
from pgm_ext.plot.traces import plot_traces

MODEL = GridMRF(np.log([[[0.25, 0.75], [1, 1e-300]], [[0.6, 0.4], [0.25, 0.75]]]), 0)


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize(
    ("show", "first_row"),
    [("mode", [1, 0]), ("mean", [0.75, 0]), (0, [0.25, 1]), ("entropy", [0.5623, 0])],
)
def test_marginals_are_summarised(ax, show, first_row):
    plot_marginals(MeanField(MODEL).infer(), show, ax=ax).figure.draw_without_rendering()
    assert_allclose(ax.images[0].get_array()[0], first_row, atol=1e-4)


def test_bad_marginals_are_named(ax):
    with pytest.raises(ValueError, match="below 2"):
        plot_marginals(MeanField(MODEL).infer(), 2, ax=ax)
    with pytest.raises(ValueError, match=r"marginals must have shape"):
        plot_marginals([[0.5, 0.5]], ax=ax)


def test_traces_of_posteriors(ax):
    posteriors = [engine(MODEL).infer() for engine in (MeanField, StructuredMeanField)]
    plot_traces(posteriors, reference=0, ax=ax)
    assert_allclose(ax.lines[1].get_ydata(), posteriors[1].trace)
    assert [text.get_text() for text in ax.get_legend().texts] == [p.method for p in posteriors]


def test_traces_of_a_fit_and_an_array_under_any_label(ax):
    model = FactorialHMM(n_states=[2], seed=0).fit(np.tile([0, 0.1, 5, 5.2], 10))
    plot_traces({"$^$": model, "_plain": [1, 2]}, ax=ax).figure.draw_without_rendering()
    assert_allclose(ax.lines[0].get_ydata(), model.trace_)
    assert len(ax.get_legend().texts) == 2


def test_a_missing_trace_is_explained(ax):
    for run in (Gibbs(MODEL, n_samples=50).infer(), FactorialHMM(n_states=[2])):
        with pytest.raises(ValueError, match="no trace"):
            plot_traces(run, ax=ax)

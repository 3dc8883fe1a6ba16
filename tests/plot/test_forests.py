import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgm_ext.inference import ExactInference, StructuredMeanField
from pgm_ext.models import DynamicTree
from pgm_ext.models.dynamic_tree.positions import PositionEncodingDynamicTree
from pgm_ext.plot.forests import plot_forest, plot_positions, plot_segments


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def solved(model, image):
    return StructuredMeanField(model(np.shape(image), 2).given(image)).infer()


def test_line_widths_follow_the_parents():
    posterior = ExactInference(DynamicTree((4,), 2).given([0, 0, 1, 1])).infer()
    links, nodes = plot_forest(posterior, threshold=0).collections
    pairs = zip(posterior.parents, posterior.candidates, strict=True)
    chances = np.concatenate([p[:, :-1][slots >= 0] for p, slots in pairs])
    assert_allclose(links.get_linewidths(), 3 * chances)
    assert_allclose(links.get_segments()[-1], [[2.5, 1], [3, 2]])
    assert len(nodes.get_offsets()) == 7
    assert len(plot_forest(posterior, threshold=0.5).collections[0].get_segments()) == 6


def test_nodes_stand_at_their_positions():
    posterior = solved(PositionEncodingDynamicTree, [0, 0, 0, 1, 1])
    nodes = plot_forest(posterior).collections[-1]
    assert_allclose(nodes.get_offsets()[:, 0], np.concatenate(posterior.positions, axis=None))


def test_outlines_lie_between_segments():
    posterior = solved(DynamicTree, [[0, 0, 1, 1]] * 2)
    lines = plot_segments(posterior, np.zeros((2, 4, 3)), layer=1).collections[0].get_segments()
    assert_allclose(lines, [[[1.5, -0.5], [1.5, 0.5]], [[1.5, 0.5], [1.5, 1.5]]])


def test_ellipses_have_columns_across():
    posterior = solved(PositionEncodingDynamicTree, [[0, 0, 0, 1, 1, 1]] * 2)
    [outline] = plot_positions(posterior, n_std=1).collections[1].get_paths()
    box = outline.get_extents()
    assert_allclose(box.get_points().mean(axis=0), posterior.positions[0].ravel()[::-1])
    deviations = np.sqrt(posterior.position_covariances[0][0, 0].diagonal())
    assert_allclose([box.height / 2, box.width / 2], deviations, rtol=0.01)


def test_bad_input_is_refused_before_drawing():
    signal, image = solved(PositionEncodingDynamicTree, [0, 1]), solved(DynamicTree, [[0, 1]])
    for call, error, message in [
        (lambda: plot_forest(image), ValueError, r"\(W,\), not \(1, 2\)"),
        (lambda: plot_forest(None), TypeError, "posterior"),
        (lambda: plot_segments(signal), ValueError, r"\(H, W\)"),
        (lambda: plot_segments(image, np.zeros((2, 1))), ValueError, "image must have shape"),
        (lambda: plot_segments(image, layer=2), ValueError, "layer"),
        (lambda: plot_positions(image), TypeError, "position-encoding"),
        (lambda: plot_positions(signal), ValueError, "axes"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not plt.get_fignums()


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535), (float, 255)])
def test_colours_in_any_range_and_masks(dtype, white):
    posterior, ramp = (
        solved(DynamicTree, np.eye(4, dtype=int)),
        np.linspace(0, 1, 48).reshape(4, 4, 3),
    )
    [drawn] = plot_segments(posterior, (white * ramp).astype(dtype)).images
    assert_allclose(drawn.get_array(), ramp, atol=0.005)
    [drawn] = plot_segments(posterior, list(np.ma.masked_equal(np.eye(4), 1))).images
    assert drawn.get_array().mask.sum() == 4

"""The most probable disparities of stereo pairs, beside graph cuts."""

import warnings

import numpy as np
from bkgco import GCO
from skimage import data

from benchmarks.harness import Table, data_folder, duration, race, speedup, timed
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference import AutoInference
from pgm_ext.models import GridMRF


def middlebury(name):
    arrays = np.load(data_folder("stereo") / f"{name}.npz")
    return [arrays[key].astype(np.int32) for key in ("unary", "table", "horizontal", "vertical")]


def motorcycle(table):
    """Return the costs of a 200×400 part of scikit-image's pair, at its full resolution."""
    left, right = (image[100:300].astype(np.int32) for image in data.stereo_motorcycle()[:2])
    left = left[:, 150:550]
    mismatch = [abs(left - right[:, 150 - d : 550 - d]).sum(axis=2) for d in range(len(table))]
    weights = [np.where(abs(np.diff(left.sum(axis=2), axis=a)) < 24, 3, 1) for a in (1, 0)]
    return [a.astype(np.int32) for a in (np.minimum(np.dstack(mismatch), 60), table, *weights)]


def model_of(unary, table, horizontal, vertical):
    return GridMRF(-unary, -table, edge_weights=(horizontal, vertical))


def is_metric(table):
    return (table[:, None] <= table[..., None] + table).all()


def graph_cuts(unary, table, horizontal, vertical):
    with GCO.grid(unary.shape[:2], len(table)) as peer:
        peer.set_data_cost(unary.reshape(-1, len(table)))
        padded = np.pad(vertical, ((0, 1), (0, 0))), np.pad(horizontal, ((0, 0), (0, 1)))
        peer.set_smooth_cost_vh(table, *padded)
        peer.expansion() if is_metric(table) else peer.swap()
        return peer.get_labeling().reshape(unary.shape[:2])


def compare(name, costs):
    def ours():
        return AutoInference(model_of(*costs)).explain(show_progress=False)

    model, found, [mine] = model_of(*costs), ours(), race(ours, repeats=3, budget=1)
    labels, other = timed(lambda: graph_cuts(*costs))
    assert model.log_weight(labels) <= found.upper_bound
    energies = -found.log_weight, -model.log_weight(labels), -found.upper_bound
    return (
        name,
        "{}×{}×{}".format(*model.unary.shape),
        *(f"{energy:,.0f}" for energy in energies),
        f"{energies[0] / energies[2] - 1:.3%}",
        duration(mine),
        duration(other),
        speedup(other, mine),
    )


def run():
    warnings.simplefilter("ignore", ApproximationWarning)
    steps = abs(np.subtract.outer(range(60), range(60)))
    cases = {
        "tsukuba, truncated linear": middlebury("tsukuba"),
        "venus, truncated quadratic": middlebury("venus"),
        "motorcycle, Potts": motorcycle(20 * np.minimum(steps, 1)),
        "motorcycle, truncated linear": motorcycle(4 * np.minimum(steps, 10)),
        "motorcycle, strong smoothing": motorcycle(40 * np.minimum(steps, 3)),
    }
    yield Table(
        "Stereo",
        "`AutoInference.explain` with its defaults, and `bkgco` run to convergence: expansion "
        "moves, or swaps where the table is no metric. CPU times include building the model from "
        "arrays of costs. The gap is between our energy and our proved bound.",
        ["Pair", "Size", "Energy", "Graph cuts'", "Bound", "Gap", "pgm_ext", "bkgco", "Speed-up"],
        [compare(name, costs) for name, costs in cases.items()],
    )

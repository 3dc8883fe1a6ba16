"""A forest that recalls, for each window of a total, training steps that looked like it.

The trees are extremely randomised (Geurts, Ernst and Wehenkel, 2006). Each leaf keeps one of its
training steps, its exemplar. So the trees' votes are draws from the sources' distribution given the
window, as in a quantile regression forest (Meinshausen, 2006).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d
from sklearn.tree import ExtraTreeRegressor

from pgm_ext._kernels.chains_hybrid import descend
from pgm_ext._utils.checks import check_entries, check_number, read_only
from pgm_ext._utils.stored import check_array, check_indices, check_reals, check_type
from pgm_ext._utils.types import BoolArray, FloatArray, IntArray
from pgm_ext.models.factorial_hmm.sources.windows import (
    N_FEATURES,
    N_OWN_FEATURES,
    activity,
    describe,
    fill,
)

# Tuned on the houses of benchmarks/topics/mains.py, whose page says how.
_N_TREES = 60
_FEATURES_PER_SPLIT = 0.3
# Context helps with months of data and misleads with days of it, so every other tree goes without.
_WIDTHS = (N_OWN_FEATURES, N_FEATURES)
_LEAST_GAIN = 1e-7  # of the targets' variance, for a split
_FEWEST_STEPS, _STEP_FRACTION, _MOST_STEPS = 2000, 0.5, 50_000  # that the trees learn from
_CONTEXT = 9  # steps over which the sources are averaged, as further targets

NEAR = 2  # a missing reading takes the value of one this near, and still counts
_LARGEST = 1e12  # in units of the total's spread; features must stay finite in single precision
_BOUND_HOLDS = 0.95  # in this fraction of the steps, since meters are not quite in step


@dataclass(frozen=True, eq=False)
class Forest:
    """Binary trees over one list of nodes. A negative root or child is the exemplar ``~child``."""

    roots: NDArray[np.intc]  # (trees,)
    features: NDArray[np.uint8]  # (nodes,)
    thresholds: NDArray[np.float32]  # (nodes,)
    children: NDArray[np.intc]  # (nodes, 2): for a feature up to the threshold, and above it

    def __post_init__(self) -> None:
        for array in vars(self).values():
            read_only(array)

    def check(self, n_exemplars: int) -> None:
        """Refuse trees that would lead the kernel out of its arrays, or round in circles."""
        [n_nodes] = check_indices(self.features, "features", (None,), N_FEATURES, dtype=np.uint8)
        check_reals(self.thresholds, "thresholds", (n_nodes,), dtype=np.float32)
        for name, shape in {"roots": (None,), "children": (n_nodes, 2)}.items():
            check_indices(
                getattr(self, name), name, shape, n_nodes, start=-n_exemplars, dtype=np.intc
            )
        if not len(self.roots):
            raise ValueError("roots must not be empty.")
        onward = (self.children < 0) | (self.children > np.arange(n_nodes)[:, None])
        check_entries(self.children, onward, "children", "after their parents")


@dataclass(frozen=True, eq=False)
class WindowClassifier:
    """Evidence on each source from the shape of the total.

    Attributes
    ----------
    forest
        The trees.
    readings, states
        (sources, exemplars): what each source read, and its chain's state; 0 and -1 if unknown.
    origin, unit
        The lowest total in training, and the totals' spread.
    noise
        The typical change of the total in a step.
    bounded
        Whether the sources were never negative, and added up to no more than the total.
    level_score
        The additive model's log-likelihood a step in training, if its levels gave the sources away
        there, and otherwise None.
    """

    forest: Forest
    readings: FloatArray
    states: IntArray
    origin: float
    unit: float
    noise: float
    bounded: bool
    level_score: float | None = None

    def __post_init__(self) -> None:
        read_only(self.readings)
        read_only(self.states)

    def recall(self, total: FloatArray) -> NDArray[np.intc]:
        """Return the (trees, T) exemplars that the trees choose for a total with none missing."""
        scaled = np.clip((total - self.origin) / self.unit, -_LARGEST, _LARGEST)
        trees = self.forest
        return np.hstack(
            [
                descend(rows, trees.roots, trees.features, trees.thresholds, trees.children)
                for rows in describe(scaled, np.ones(len(total), bool))
            ]
        )

    def check(self, sizes: Sequence[int]) -> None:
        """Refuse invalid parts, and chains other than one per source and one for the remainder."""
        shape = check_reals(self.readings, "readings", (None, None))
        check_array(self.states, "states", shape, [np.intp])
        check_number(self.origin, "origin")
        check_number(self.unit, "unit", above=0)
        check_number(self.noise, "noise", above=0)
        check_type(self.bounded, "bounded", bool)
        if self.level_score is not None:
            check_number(self.level_score, "level_score")
        check_type(self.forest, "forest", Forest)
        self.forest.check(n_exemplars=shape[1])
        if len(self.states) != len(sizes) - 1:
            raise ValueError(f"The classifier needs {len(self.states) + 1} chains.")
        valid = (self.states >= -1) & (self.states < np.array(sizes[:-1])[:, None])
        check_entries(self.states, valid, "The classifier's states", "those of the chains")


def fit_classifier(
    totals: Sequence[FloatArray], readings: FloatArray, states: IntArray, rng: np.random.Generator
) -> WindowClassifier:
    """Learn from each sequence's total, and the sources' (T, M) readings and states end to end."""
    total = np.concatenate(totals)
    origin, unit = float(np.nanmin(total)), float(np.nanstd(total)) or 1.0
    scaled = [np.nan_to_num(fill((part - origin) / unit)) for part in totals]
    usable = ~np.isnan(total) & (states >= 0).any(axis=1)
    chosen = _choose_steps(np.concatenate(list(map(activity, scaled))), usable, rng)
    wanted = np.split(chosen, np.cumsum(list(map(len, totals)))[:-1])
    rows = np.vstack(
        [block for pair in zip(scaled, wanted, strict=True) for block in describe(*pair)]
    )

    near = np.column_stack([fill(column, NEAR) for column in readings.T])
    targets = np.nan_to_num((near - np.nanmedian(readings, axis=0)) / unit)
    targets = np.hstack([targets, uniform_filter1d(targets, _CONTEXT, axis=0)])[chosen]

    jumps = abs(np.diff(total))
    jumps = jumps[jumps > 0]
    within = np.nansum(readings[usable], axis=1) <= total[usable] + 0.01 * unit
    return WindowClassifier(
        _grow_forest(rows, targets, rng),
        read_only(np.nan_to_num(readings[chosen]).T.copy()),
        read_only(states[chosen].T.copy()),
        origin,
        unit,
        noise=float(np.clip(np.median(jumps), 1e-6 * unit, 0.1 * unit)) if len(jumps) else unit,
        bounded=bool(within.mean() >= _BOUND_HOLDS and not (readings < 0).any()),
    )


def _choose_steps(activities: FloatArray, usable: BoolArray, rng: np.random.Generator) -> BoolArray:
    """Draw the steps to learn from, with a preference for those at which much is switched on.

    The preference depends on the total alone, so it leaves P(sources | window) as it was.
    """
    steps = np.flatnonzero(usable)
    n_chosen = int(np.clip(_STEP_FRACTION * len(steps), _FEWEST_STEPS, _MOST_STEPS))
    weights = activities[steps] + (activities[steps].mean() or 1.0)
    chosen = np.zeros(len(usable), bool)
    chosen[steps[np.argsort(rng.exponential(size=len(steps)) / weights)[:n_chosen]]] = True
    return chosen


def _grow_forest(
    rows: NDArray[np.float32], targets: FloatArray, rng: np.random.Generator
) -> Forest:
    columns = np.asfortranarray(rows)
    roots: list[int] = []
    parts: list[tuple[NDArray[np.generic], ...]] = []
    n_nodes = 0
    for seed, width in zip(rng.integers(2**31, size=_N_TREES), cycle(_WIDTHS)):
        grower = ExtraTreeRegressor(
            max_features=_FEATURES_PER_SPLIT,
            min_impurity_decrease=_LEAST_GAIN * targets.var(axis=0).mean(),
            random_state=seed,
        )
        tree = grower.fit(columns[:, :width], targets, check_input=False).tree_
        inner = tree.children_left >= 0
        places = n_nodes + inner.cumsum() - 1
        shuffled = rng.permutation(len(rows))
        places[tree.apply(rows)[shuffled]] = ~shuffled
        children = np.column_stack([tree.children_left, tree.children_right])[inner]
        roots.append(places[0])
        parts.append((tree.feature[inner], tree.threshold[inner], places[children]))
        n_nodes += len(children)
    features, thresholds, children = map(np.concatenate, zip(*parts, strict=True))
    return Forest(
        np.array(roots, np.intc),
        features.astype(np.uint8),
        thresholds.astype(np.float32),
        children.astype(np.intc),
    )

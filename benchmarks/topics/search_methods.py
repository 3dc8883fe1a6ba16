"""The search methods at equal budgets. It takes about a minute and a half."""

import networkx as nx
import numpy as np
from scipy.optimize import minimize_scalar

from benchmarks.harness import Table, duration, timed
from pgm_ext.models import DynamicTree
from pgm_ext.structure.search import search_forest, search_trees
from tests.oracles.forests import standard_model

METHODS = {
    "Annealing": {},
    "Annealing, screened": {"screening": True},
    "Steepest ascent": {"method": "steepest"},
    "Kernel ascent": {"method": "kernel_ascent"},
    "Kernel annealing": {"method": "kernel_annealing"},
}
FOR_FORESTS = {
    "Kernel annealing, no smoothing": {"method": "kernel_annealing", "bandwidth": 0.01},
    "Annealing, uniform proposals": {"proposal": "uniform"},
    "Annealing, QMI proposals": {"proposal": "qmi"},
}
N_PROBLEMS = 20
FIRST_SEED = 1000


def shared_forest_problem(n_images, seed):
    """Networks of images of 16 leaves, drawn down one forest from the prior."""
    diagonal = 0.99 if n_images == 1 else 0.9
    model = DynamicTree.from_parameters(*standard_model(2, diagonal, (1, 2, 4, 8, 16)))
    rng = np.random.default_rng(seed)
    [forest] = model.sample(1, rng, return_forests=True).forests
    states = {}
    for node in nx.topological_sort(forest):
        parent = next(forest.predecessors(node), None)
        flips = rng.random(n_images) < (0.5 if parent is None else 1 - diagonal)
        states[node] = states.get(parent, False) ^ flips
    images = np.array([states[f"x4_{leaf}"] for leaf in range(16)], dtype=int).T
    return [model.given(image) for image in images]


class LineageScore:
    """The log-likelihood of traits that drift down a tree, seen through noise of fitted size.

    It is not a sum over edges: moving a subtree changes the covariance of all its members.
    """

    def __init__(self, n_nodes, seed):
        rng = np.random.default_rng(seed)
        truth = nx.DiGraph((int(rng.integers(node)), node) for node in range(1, n_nodes))
        steps, noise = rng.normal(size=(2, n_nodes, 40))
        self.traits = self.ancestry(truth) @ steps + 0.7 * noise

    @staticmethod
    def ancestry(tree):
        edges = nx.to_numpy_array(tree, range(len(tree)))
        return np.linalg.inv(np.eye(len(tree)) - edges.T)

    def __call__(self, tree):
        axes, spreads, _ = np.linalg.svd(self.ancestry(tree))
        powers = ((axes.T @ self.traits) ** 2).mean(axis=1)

        def loss(noise):
            return (np.log(spreads**2 + noise) + powers / (spreads**2 + noise)).sum()

        fit = minimize_scalar(loss, bounds=(0.01, 10), options={"xatol": 0.01})
        return -0.5 * self.traits.shape[1] * fit.fun


def summary(scores, best):
    gaps = best - np.array(scores)
    error = gaps.std(ddof=1) / len(gaps) ** 0.5
    return f"{gaps.mean():.2f} ± {error:.2f} ({(gaps < 1e-6).sum()})"


def compare(search, problems, methods, budgets, known):
    """Return, per method, a cell for each budget and the CPU time of one evaluation."""
    scores, costs = {}, {}
    for name, options in methods.items():
        runs = [
            [
                timed(lambda: search(problem, seed=seed, max_evaluations=budget, **options))  # noqa: B023
                for seed, problem in enumerate(problems)
            ]
            for budget in budgets
        ]
        scores[name] = [[result.score for result, _ in row] for row in runs]
        costs[name] = duration(np.mean([t / result.n_evaluations for result, t in runs[-1]]))
    best = np.maximum(known, np.max(list(scores.values()), axis=(0, 1)))
    return {name: [*(summary(row, best) for row in scores[name]), costs[name]] for name in methods}


def forests(n_images, budgets):
    problems = [shared_forest_problem(n_images, FIRST_SEED + n) for n in range(N_PROBLEMS)]
    known = [search_forest(problem, max_evaluations=100_000).score for problem in problems]
    methods = METHODS | FOR_FORESTS
    if n_images == 1:
        del methods["Annealing, QMI proposals"]

    def search(networks, **options):
        return search_forest(networks, start="prior", **options)

    images = "one image" if n_images == 1 else f"{n_images} images that share a forest"
    return table(
        f"Search methods on a dynamic tree: {images}",
        f"{N_PROBLEMS} problems of 16 binary leaves, each search starting from the prior. Plain "
        "annealing runs in the kernel, and counts every move, repeated or not; screening, QMI "
        "and the other methods count "
        "distinct forests, so the row with no smoothing is the one to read them against. QMI "
        "proposals need several images. The time includes setting up.",
        budgets,
        compare(search, problems, methods, budgets, known),
    )


def lineages(budgets):
    problems = [LineageScore(12, FIRST_SEED + n) for n in range(N_PROBLEMS)]

    def search(score, **options):
        return search_trees(nx.bfs_tree(nx.star_graph(11), 0), score, **options)

    known = [search(score, max_evaluations=1000).score for score in problems]
    return table(
        "Search methods on a costly score",
        f"{N_PROBLEMS} lineages of 12 nodes, to be recovered from 40 noisy traits, starting from a "
        "star. Each evaluation factorises a covariance and fits the noise; the score is not a sum "
        "over edges. The time includes the score's own.",
        budgets,
        compare(search, problems, METHODS, budgets, known),
    )


def table(title, method, budgets, rows):
    return Table(
        title,
        f"{method} A cell is the mean gap in nats to the best score that any search, or a longer "
        "one, found, with its standard error and the number of problems with no gap.",
        ["Method", *(f"{budget:,} evaluations" for budget in budgets), "Time per evaluation"],
        [[name, *cells] for name, cells in rows.items()],
    )


def run():
    yield forests(1, (100, 400))
    yield forests(50, (200, 800))
    yield lineages((100, 300))

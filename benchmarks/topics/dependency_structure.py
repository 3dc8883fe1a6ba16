"""Chow-Liu, Bayesian trees and order MCMC beside pgmpy, whose searches take over a minute."""

import tracemalloc
import warnings
from functools import partial
from unittest import mock

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.harness import Table, data_folder, duration, megabytes, race, speedup, timed
from benchmarks.topics.mixtures_of_trees import density
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import MixtureOfTrees
from pgm_ext.structure import BayesianTree, OrderMCMC, chow_liu
from tests.oracles import dependency as oracle
from tests.structure.planted import planted_sums

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    from pgmpy.causal_discovery import HillClimbSearch
    from pgmpy.estimators import TreeSearch
    from pgmpy.readwrite import BIFReader

CHOW_LIU = {
    "nltcs": -6.759044665,
    "plants": -16.524015044,
    "jester": -58.226531938,
    "dna": -87.734776128,
}
N_BOOTSTRAPS = 10


def noisy_tree(n_rows, n_columns):
    """Return binary columns of bytes, each a noisy copy of an earlier one."""
    rng = np.random.default_rng(0)
    columns = np.empty((n_columns, n_rows), np.uint8)
    columns[0] = rng.random(n_rows) < 0.5
    for v in range(1, n_columns):
        columns[v] = columns[rng.integers(v)] ^ (rng.random(n_rows) < 0.2)
    return pd.DataFrame(columns.T, columns=[f"x{v}" for v in range(n_columns)], copy=False)


def likelihoods():
    table = Table(
        "Chow-Liu likelihoods",
        "Mean test log-likelihood in nats, with 1 added to each cell.",
        ["Set", "pgm_ext", "Reference"],
    )
    for name, reference in CHOW_LIU.items():
        train, test = density(name, "train"), density(name, "test")
        declared = pd.DataFrame(train).astype(pd.CategoricalDtype([0, 1]))
        score = oracle.log_likelihoods(chow_liu(declared), test).mean()
        assert abs(score - reference) < 1e-6
        table.add(name, f"{score:.9f}", f"{reference:.9f}")
    return table


def tree_speed():
    table = Table(
        "Speed of learning trees",
        "Binary columns and 10,000 rows. `chow_liu` also fits the CPDs, and finds the same edges.",
        ["Task", "pgm_ext", "pgmpy `TreeSearch`", "Speed-up"],
    )
    frame, wide = noisy_tree(10_000, 100).astype(int), noisy_tree(10_000, 1000)
    [ours] = race(partial(chow_liu, frame))
    tree, theirs = timed(lambda: TreeSearch(frame, "x0", n_jobs=1).estimate(show_progress=False))
    assert set(tree.edges) == set(chow_liu(frame).edges)
    table.add("Chow-Liu, 100 columns", *map(duration, (ours, theirs)), speedup(theirs, ours))
    _, seconds = timed(partial(BayesianTree().fit, wide))
    table.add("Bayesian tree, 1,000 columns, counting included", duration(seconds), "", "")
    return table


def exactness():
    table = Table(
        "Posteriors against enumeration",
        "The largest error in an edge's probability, on six simulated columns.",
        ["Method", "Rows", "Error"],
    )
    sizes = [2, 3, 2, 4, 2, 3]
    for n_rows in (150, 200_000):
        rows = oracle.dependent_rows(n_rows, sizes, 0)
        rows[:, 4] = rows[:, 2]  # so that some edges stay in doubt
        for model, exact in (
            (BayesianTree(), oracle.tree_posterior(rows, sizes)[1]),
            (OrderMCMC(), oracle.order_posterior(rows, sizes, 3)[0]),
        ):
            error = abs(model.fit(rows).edge_probabilities_.to_numpy() - exact).max()
            table.add(type(model).__name__, f"{n_rows:,}", f"{error:.1g}")
    return table


def bootstrapped_hill_climbing(frame):
    search = HillClimbSearch("bic-d", max_indegree=3, return_type="dag", show_progress=False)
    samples = (frame.sample(frac=1, replace=True, random_state=s) for s in range(N_BOOTSTRAPS))
    graphs = [search.fit(sample.reset_index(drop=True)).causal_graph_ for sample in samples]
    return np.mean([nx.to_numpy_array(graph, list(frame), weight=None) for graph in graphs], axis=0)


def order_mcmc(frame):
    return OrderMCMC().fit(frame).edge_probabilities_.to_numpy()


def edge_recovery():
    table = Table(
        "Recovering edges",
        "Area under the precision-recall curve (average precision). `OrderMCMC` with its defaults, "
        f"beside pgmpy's `HillClimbSearch` with BIC on {N_BOOTSTRAPS} bootstrap samples. The Sachs "
        "rows pool interventions, so their reference graph is not fully identifiable.",
        ["Data", "Method", "Directed", "Undirected", "Time"],
    )
    folder = data_folder("bn")
    alarm = BIFReader(folder / "alarm.bif").get_model()
    sampled = alarm.simulate(1000, seed=0, show_progress=False)
    lines = (folder / "sachs.2005.ground.truth.graph.txt").read_text().splitlines()
    sachs = nx.DiGraph([line.split()[1::2] for line in lines if "-->" in line])
    for name, frame, graph in (
        ("alarm, 1,000 rows", sampled[sorted(sampled)], alarm),
        ("Sachs, 5,400 rows", pd.read_csv(folder / "sachs.2005.discrete.txt", sep="\t"), sachs),
    ):
        truth = nx.to_numpy_array(graph, list(frame), weight=None)
        for method, learn in (("pgm_ext", order_mcmc), ("pgmpy", bootstrapped_hill_climbing)):
            found, seconds = timed(partial(learn, frame.astype("category")))
            areas = [
                f"{average_precision_score(actual.ravel(), guess.ravel()):.3f}"
                for actual, guess in ((truth, found), (truth + truth.T, found + found.T))
            ]
            table.add(name, method, *areas, duration(seconds))
    return table


def joint_parents():
    table = Table(
        "Parents that show only together",
        "Four planted sums modulo the number of states in 1,000 rows, and the share of their "
        "parents that `OrderMCMC` puts in the child's Markov blanket with probability over 0.9. "
        "The chains keep 20 sweeps.",
        ["Columns", "States", "Parents", "Noise", "Found", "Time", "Without the screen", "Time"],
    )

    def trial(rows, families):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model, seconds = timed(partial(OrderMCMC(n_samples=20).fit, rows))
        blankets = model.markov_blanket_probabilities_
        found = [blankets.loc[child, parents] > 0.9 for child, *parents in families]
        return f"{np.mean(found):.0%}", duration(seconds)

    for case in ((120, 2, 2, 0.25), (120, 3, 2, 0.2), (120, 2, 3, 0.1), (400, 2, 2, 0.1)):
        planted = planted_sums(1000, *case, seed=7)
        with mock.patch("pgm_ext.structure.candidates.LARGEST_SET", 2):
            unscreened = trial(*planted)
        table.add(*map(str, case), *trial(*planted), *unscreened)
    return table


def sparse_tables():
    table = Table(
        "Few rows of many states",
        "Twelve columns that mostly depend on the one before. Mean log-likelihood of 2,000 further "
        "rows under `BayesianTree`'s most probable tree, in nats.",
        ["States", "Rows", "Default prior", "Its mass", "Mass 1", "Independent and uniform"],
    )
    for n_states, n_rows in ((8, 100), (20, 500), (20, 5000)):
        rows, _ = planted_sums(n_rows + 2000, 12, n_states, 1, 0.6, stickiness=0.4, seed=7)
        train = pd.DataFrame(rows[:n_rows]).astype(pd.CategoricalDtype(range(n_states)))
        models = BayesianTree().fit(train), BayesianTree(1).fit(train)
        chosen, unit = (
            oracle.log_likelihoods(m.causal_graph_, rows[n_rows:]).mean() for m in models
        )
        mass, uniform = models[0].equivalent_sample_size_, -12 * np.log(n_states)
        table.add(
            str(n_states),
            f"{n_rows:,}",
            f"{chosen:.1f}",
            f"{mass:g}",
            f"{unit:.1f}",
            f"{uniform:.1f}",
        )
    return table


def scale():
    table = Table(
        "Long tables",
        "100 binary columns of one byte a cell. Memory is the peak that a fit to a million rows "
        "allocates beside the table's 100 MB. The time of "
        "`OrderMCMC` includes its screen for parents that show only together.",
        ["Method", "250,000 rows", "1,000,000 rows", "Memory"],
    )
    frame, two_steps = noisy_tree(1_000_000, 100), ExpectationMaximization(max_iter=2, tol=0)
    mixture = MixtureOfTrees(2, init="clusters")
    for name, learn in (
        ("`chow_liu`", chow_liu),
        ("`BayesianTree`", BayesianTree().fit),
        ("`MixtureOfTrees(2)`, two iterations", partial(mixture.fit, estimator=two_steps)),
        ("`OrderMCMC(2, n_candidates=5)`", OrderMCMC(2, n_candidates=5, n_samples=200, tol=1).fit),
    ):
        _, quarter = timed(partial(learn, frame[:250_000]))
        tracemalloc.start()
        _, whole = timed(partial(learn, frame))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        table.add(name, duration(quarter), duration(whole), megabytes(peak))
    return table


def run():
    studies = likelihoods, tree_speed, exactness, scale, edge_recovery, joint_parents, sparse_tables
    for study in studies:
        yield study()

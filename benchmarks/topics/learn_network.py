"""Learning one network, against the hill climbing of PyBNesian and pyAgrum."""

import math
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pyagrum as gum
import pybnesian
from pgmpy.base import DAG

from benchmarks.harness import Table, duration, race, speedup, timed
from benchmarks.topics import exact
from pgm_ext._utils.frames import encode_table
from pgm_ext.inference import ExactInference
from pgm_ext.learning.dags.scores import Score
from pgm_ext.structure import learn_network

TUNED = ["insurance", "alarm", "hailfinder", "hepar2", "win95pts"]
UNTUNED = ["child"]  # on water, pyAgrum does not finish
N_ROWS, N_SEEDS, EMPTY = 10_000, 10, 0.2


def draw_frame(model, n_rows=N_ROWS):
    """Rows from the network, as categoricals of the states seen, with the columns shuffled."""
    rows = ExactInference(model).sample(n_rows, seed=0)
    frame = {}
    for name in np.random.default_rng(0).permutation(list(rows)).tolist():
        codes, states = pd.factorize(rows[name].astype(str), sort=True)
        frame[name] = pd.Categorical.from_codes(codes, pd.Index(list(states), dtype=object))
    return pd.DataFrame(frame)


def bic(frame, edges):
    """The BIC from pandas' own counts, which no learner here uses."""
    total = 0.0
    for child in frame:
        parents = [u for u, v in edges if v == child]
        counts = frame.groupby([*parents, child], observed=True).size()
        margins = counts.groupby(parents, observed=True).transform("sum") if parents else len(frame)
        n_settings = math.prod(len(frame[parent].cat.categories) for parent in parents)
        n_parameters = n_settings * (len(frame[child].cat.categories) - 1)
        total += (counts * np.log(counts / margins)).sum() - n_parameters * math.log(len(frame)) / 2
    return total


def distance(edges, others):
    """The pairs that are joined differently in the two equivalence classes."""
    first, second = (set(DAG(list(own)).to_pdag().edges) for own in (edges, others))
    return len({frozenset(edge) for edge in first ^ second})


def ours(frame, **options):
    return list(learn_network(frame, **options).edges)


def with_pybnesian(frame):
    # At its default epsilon of 0, it does not stop on hepar2.
    kind = pybnesian.DiscreteBNType()
    model = pybnesian.hc(frame, kind, score="bic", operators=["arcs"], epsilon=1e-6)
    model.fit(frame)
    return model.arcs()


def with_pyagrum(frame):
    learner = gum.BNLearner(frame)
    learner.setNumberOfThreads(1)
    learner.useGreedyHillClimbing()
    learner.useScoreBIC()
    learner.useSmoothingPrior(1e-5)  # without one, it refuses to fit a setting that no row shows
    model = learner.learnBN()
    return [(model.variable(u).name(), model.variable(v).name()) for u, v in model.arcs()]


def hill_climbing(frame):
    """Add, drop or reverse the best edge until none gains, on our own family scores."""
    schema, codes = encode_table(frame)
    scores = Score().on(codes, schema.cardinalities, np.ones(len(codes)))
    graph = nx.empty_graph(codes.shape[1], nx.DiGraph)

    def toggles(v):
        parents = list(graph.pred[v])
        changed = scores.extensions(v, parents)
        changed[parents] = [scores.family(v, [w for w in parents if w != u]) for u in parents]
        changed[v] = -np.inf
        return changed - scores.family(v, parents)

    gains = np.array([toggles(v) for v in graph])  # [child, parent]
    while True:
        moves = [(gains[v, u], [(u, v)]) for v, u in np.argwhere(gains > 1e-6).tolist()]
        moves += [(gains[v, u] + gains[u, v], [(u, v), (v, u)]) for u, v in graph.edges]
        for gain, edges in sorted(moves, reverse=True):
            trial = nx.DiGraph(list(set(graph.edges) ^ set(edges)))
            if gain > 1e-6 and nx.is_directed_acyclic_graph(trial):
                break
        else:
            return [(schema.columns[u], schema.columns[v]) for u, v in graph.edges]
        graph.clear_edges()
        graph.add_edges_from(trial.edges)
        for _, v in edges:
            gains[v] = toggles(v)


def quality(frame, true, edges):
    return f"{bic(frame, edges) - bic(frame, true):+,.0f} ({distance(edges, true)})"


def run():
    models = {name: exact.load(name)[0] for name in TUNED + UNTUNED}
    frames = {name: draw_frame(model) for name, model in models.items()}
    speed = Table(
        "Time",
        f"From a frame of {N_ROWS:,} rows to a fitted network, under BIC. The peers climb hills. "
        f"The search was tuned on other draws from the first {len(TUNED)} networks.",
        ["Network", "Columns", "pgm_ext", "PyBNesian", "pyAgrum", "Against the faster"],
    )
    scores = Table(
        "Score",
        "Each network's BIC less the true network's, so that higher is better, and in brackets its "
        "structural Hamming distance from the true one, between equivalence classes. So few rows "
        "do not pay for every true edge, so a higher score need not be nearer. The last two "
        "columns are ablations: `patience=0`, and plain hill climbing on our own scores.",
        [
            *["Network", "True BIC", "pgm_ext", f"Worst of {N_SEEDS} seeds", "PyBNesian"],
            *["pyAgrum", "No perturbations", "Hill climbing"],
        ],
    )
    for name, frame in frames.items():
        true, learners = list(models[name].edges), [ours, with_pybnesian, with_pyagrum]
        times = race(*(partial(learn, frame) for learn in learners), repeats=5, budget=2)
        speed.add(name, frame.shape[1], *map(duration, times), speedup(min(times[1:]), times[0]))
        seeds = [ours(frame, seed=seed) for seed in range(N_SEEDS)]
        found = [seeds[0], min(seeds, key=partial(bic, frame))]
        found += [with_pybnesian(frame), with_pyagrum(frame)]
        found += [ours(frame, patience=0), hill_climbing(frame)]
        scores.add(name, f"{bic(frame, true):,.0f}", *(quality(frame, true, e) for e in found))
    yield speed
    yield scores

    gaps = Table(
        "Empty cells",
        f"The same rows with {EMPTY:.0%} of the cells emptied at random, which leaves almost no "
        "row whole. Networks are scored as above, on the rows before they were emptied. The "
        "baselines run the same search after filling the cells.",
        ["Network", "Structural EM", "Time", "Filled with the mode", "Empty as a state"],
    )
    for name in TUNED:
        frame, true = frames[name], list(models[name].edges)
        holed = frame.mask(np.random.default_rng(1).random(frame.shape) < EMPTY)
        edges, seconds = timed(partial(ours, holed))
        filled = holed.fillna(holed.mode().iloc[0]), holed.astype(object).fillna("empty")
        baselines = [quality(frame, true, ours(table)) for table in filled]
        gaps.add(name, quality(frame, true, edges), duration(seconds), *baselines)
    yield gaps

"""Dynamic Bayesian networks: smoothing against hmmlearn and pyAgrum, long sequences, and fits."""

import logging
from functools import partial, reduce

import numpy as np
import pandas as pd
import pyagrum as gum
from hmmlearn.hmm import CategoricalHMM
from pyagrum import ktbn

from benchmarks.harness import Table, duration, megabytes, peak_memory, race, speedup, timed
from pgm_ext.learning import ExpectationMaximization
from pgm_ext.models import DynamicNetwork
from tests.oracles.dynamic import build, coupled_chains, product_chain

N_STEPS = 20_000


def planted(n_chains, n_states, n_symbols, seed=0, ring=False):
    rng = np.random.default_rng(seed)
    return coupled_chains(rng, n_chains, n_states, n_symbols, DynamicNetwork, ring)


def readings(model, n_steps, seed=0):
    return model.sample(n_steps, seed).filter(like="y")


def hmmlearn_smoother(model, frame):
    """Return a call that smooths the product chain, with the sensors as one symbol."""
    n_chains = frame.shape[1]
    sensors = [model.get_cpds((name, 0)).values.T for name in frame]
    emissions = reduce(np.kron, sensors)
    hmm = CategoricalHMM(len(emissions), n_features=emissions.shape[1], implementation="scaling")
    (hmm.startprob_, hmm.transmat_), hmm.emissionprob_ = product_chain(model, n_chains), emissions
    symbols = np.ravel_multi_index(frame.to_numpy().T, [sensor.shape[1] for sensor in sensors])
    first = len(sensors[0])
    return partial(hmm.predict_proba, symbols[:, None]), lambda p: p.reshape(len(p), first, -1).sum(
        2
    )


def agrum_smoother(model, frame):
    network = ktbn.KTBN(2)
    for name, states in zip(model.parameters_.names, model.parameters_.states, strict=True):
        network.addTemporal(gum.RangeVariable(name, "", 0, len(states) - 1))
    for (parent, start), (child, end) in model.edges:
        network.addArc(parent, start, child, end)
    for cpd in model.cpds:
        own, *parents = cpd.variables
        for states in np.ndindex(cpd.values.shape[1:]):
            given = dict(zip(parents, states, strict=True))
            network.fillCPT(*own, given, cpd.values[:, *states].tolist())
    cells = {(name, t): y for name in frame for t, y in enumerate(frame[name].tolist())}

    def smooth():
        engine = ktbn.KTBNInference(network)
        engine.addObservations(cells)
        for name in frame:
            engine.addTarget(name.replace("y", "x"))
        engine.makeInference(len(frame))
        return np.array([marginal.toarray() for marginal in engine.posteriors("x0")])

    return smooth


def smoothing():
    table = Table(
        "Smoothing 20,000 steps",
        "Each chain has a sensor, and depends on itself and on the chain before it. Ours goes "
        "from a frame to a frame of every variable. hmmlearn goes from an array to an array on "
        "the product chain, by its quicker `scaling` method. pyAgrum's `KTBNInference` has the "
        "chains as targets.",
        ["Network", "Ours", "hmmlearn", "Speed-up", "pyAgrum", "Speed-up"],
    )
    for name, model in [
        ("One chain of 4 states", planted(1, 4, 6)),
        ("Five coupled chains of 3 states", planted(5, 3, 3)),
        ("The same, in a ring", planted(5, 3, 3, ring=True)),
    ]:
        frame = readings(model, N_STEPS)
        hmm, first_chain = hmmlearn_smoother(model, frame)
        found, agrum_time = timed(agrum_smoother(model, frame))
        for theirs in found, first_chain(hmm()):
            assert np.allclose(model.smooth(frame)["x0"], theirs, atol=1e-8)
        ours, hmm_time = race(partial(model.smooth, frame), hmm, repeats=30)
        table.add(
            *(name, duration(ours), duration(hmm_time), speedup(hmm_time, ours)),
            *(duration(agrum_time), speedup(agrum_time, ours)),
        )
    return table


def smooth_long(n_chains, n_steps, run=True):
    """Return the time of smoothing, on an input that is built without a peak of its own."""
    model = planted(n_chains, 3, 3)
    frame = readings(model, 1000).astype("int8")
    frame = pd.DataFrame({name: np.tile(frame[name], n_steps // 1000) for name in frame})
    return timed(partial(model.smooth, frame))[1] if run else None


def long_sequences():
    table = Table(
        "Long sequences",
        "Smoothing chains of 3 states. Memory is the peak beyond the input and the result.",
        ["Chains", "Steps", "Time", "A step", "Result", "Memory"],
    )
    for n_chains, n_steps in [(1, 10**5), (1, 10**6), (5, 10**5), (5, 10**6)]:
        before, after = (peak_memory(smooth_long, n_chains, n_steps, run)[0] for run in (0, 1))
        result, seconds = 8 * 6 * n_chains * n_steps, smooth_long(n_chains, n_steps)
        table.add(
            *(n_chains, f"{n_steps:,}", duration(seconds), duration(seconds / n_steps)),
            *(megabytes(result), megabytes(max(after - before - result, 0))),
        )
    return table


def streams():
    table = Table(
        "A stream's update",
        "From a dictionary of readings to a Series of marginals.",
        ["Network", "Update"],
    )
    for name, model in [
        ("One chain of 4 states", planted(1, 4, 6)),
        ("Two chains of 3 states", planted(2, 3, 3)),
        ("Five chains of 3 states", planted(5, 3, 3)),
    ]:
        rows, stream = readings(model, 2000).to_dict("records"), model.stream()

        def feed(rows=rows, stream=stream):
            for row in rows:
                stream.update(row)

        table.add(name, duration(race(feed)[0] / len(rows)))
    return table


def sparse_network(sizes, within, across, seed):
    """Return a network whose distributions are each mostly on a few random states."""
    rng, drawn = np.random.default_rng(seed), {}

    def draw(node, parents, shape):
        key = node if node[0].startswith("x") else node[0]  # a sensor is the same in both slices
        return drawn.setdefault(key, rng.gamma(0.3, size=shape) + 1e-3)

    states = {name: range(size) for name, size in sizes.items()}
    edges = ([edge.split(">") for edge in listed.split()] for listed in (within, across))
    return build(states, *edges, draw, DynamicNetwork)


PLANTED = {
    "One sticky chain of 8 states": partial(planted, 1, 8, 12),
    "Three sticky chains of 3 states": partial(planted, 3, 3, 4),
    "One sparse chain of 6 states": partial(sparse_network, {"x": 6, "y": 8}, "x>y", "x>x"),
    "Two sparse chains, coupled both ways": partial(
        sparse_network, {"x": 3, "x2": 3, "y": 5, "y2": 5}, "x>y x2>y2", "x>x x2>x2 x>x2 x2>x"
    ),
    "Two sparse chains, linked within a slice": partial(
        sparse_network,
        {"x": 3, "x2": 3, "y": 4, "y2": 4, "y3": 3},
        "x>x2 x2>y x2>y2 x>y3",
        "x>x x2>x2",
    ),
}


def fits():
    table = Table(
        "Planted networks",
        "Fitted to 3,000 steps of the sensors alone, and scored on 20,000 fresh ones. Each figure "
        "is the shortfall from the true model in nats a step, at worst over ten networks. The "
        "baseline takes the steps and the sensors to be independent.",
        ["Network", "Default", "Its time", "One start", "No prior", "Baseline"],
    )
    one_start = ExpectationMaximization(tol=1e-5, max_iter=5000, show_progress=False)
    for name, plant in PLANTED.items():
        shortfalls, times = [], []
        for seed in range(100, 110):
            truth = plant(seed)
            train, test = readings(truth, 3000, 1), readings(truth, N_STEPS, 2)
            states = dict(zip(truth.parameters_.names, truth.parameters_.states, strict=True))
            new = partial(DynamicNetwork, truth.edges, n_states=states)
            model, seconds = timed(partial(new().fit, train))
            rivals = new().fit(train, one_start), new(equivalent_sample_size=0).fit(train)
            baseline = DynamicNetwork(n_states={y: states[y] for y in train})
            baseline.add_nodes_from(train)
            scores = [each.score(test) for each in (model, *rivals, baseline.fit(train))]
            shortfalls.append((truth.score(test) - np.array(scores)) / N_STEPS)
            times.append(seconds)
        default, *others = (f"{worst:.3f}" for worst in np.max(shortfalls, axis=0))
        table.add(name, default, duration(np.mean(times)), *others)
    return table


def run():
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    yield smoothing()
    yield long_sequences()
    yield streams()
    yield fits()

"""Belief propagation on plain pgmpy models, and the cost of compiling them."""

import numpy as np
import pyagrum as gum
from pgmpy.readwrite import BIFReader

from benchmarks.harness import Table, data_folder, duration, race, speedup
from pgm_ext.inference import LoopyBeliefPropagation, MeanField
from tests.oracles.tables import ising


def beside_pyagrum(name):
    path = str(data_folder("bn") / f"{name}.bif")
    model, network = BIFReader(path).get_model(), gum.loadBN(path)
    case = model.simulate(1, seed=0, show_progress=False).iloc[0]
    evidence = {leaf: str(case[leaf]) for leaf in sorted(model.get_leaves())[::3]}

    def peer(method):
        engine = method(network)
        engine.setEvidence(evidence)
        engine.makeInference()
        return [engine.posterior(variable).toarray() for variable in model]

    def ours():
        return LoopyBeliefPropagation(model).infer(evidence).marginals

    def error(marginals):
        pairs = zip(marginals, peer(gum.LazyPropagation), strict=True)
        return np.mean([abs(found[: len(exact)] - exact).sum() / 2 for found, exact in pairs])

    our_error, their_error = error(ours()), error(peer(gum.LoopyBeliefPropagation))
    assert our_error <= their_error + 0.005
    mine, theirs = race(ours, lambda: peer(gum.LoopyBeliefPropagation))
    times = duration(mine), duration(theirs), speedup(theirs, mine)
    return name, *times, f"{our_error:.4f}", f"{their_error:.4f}"


def scaling(side):
    model = ising(side, 0.3, 0.5, seed=0)
    engines = [engine(model, max_iter=20, tol=0) for engine in (LoopyBeliefPropagation, MeanField)]
    times = race(lambda: MeanField(model), *(engine.infer for engine in engines), repeats=3)
    return f"{len(model.factors):,}", *map(duration, times)


def run():
    yield Table(
        "Loopy belief propagation on Bayesian networks",
        "All marginals with a third of the leaves observed, engine construction included, each "
        "with its defaults. The error is the mean total variation from the exact marginals.",
        ["Network", "pgm_ext", "pyAgrum", "Speed-up", "Our error", "pyAgrum's error"],
        [beside_pyagrum(name) for name in ("asia", "alarm", "hepar2", "andes")],
    )
    yield Table(
        "Plain pgmpy models, by size",
        "Binary grids built from `DiscreteFactor`s.",
        ["Factors", "Compiling", "20 sweeps of belief propagation", "20 sweeps of mean field"],
        [scaling(side) for side in (6, 58, 183)],
    )

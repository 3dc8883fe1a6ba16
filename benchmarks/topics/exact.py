"""The junction tree against pyAgrum's lazy propagation."""

import gzip
import math
from functools import partial
from importlib.resources import files

import numpy as np
import pyagrum as gum
from pgmpy.readwrite import BIFReader

from benchmarks.harness import Table, duration, race, speedup
from pgm_ext.inference import ExactInference

NETWORKS = [
    *("cancer", "earthquake", "survey", "asia", "sachs", "child", "insurance", "alarm"),
    *("hailfinder", "hepar2", "win95pts", "water", "pathfinder", "andes", "pigs"),
    *("barley", "munin"),
]


def load(name):
    """Return one of pgmpy's bundled networks for both libraries, with the same numbers."""
    packed = files("pgmpy") / "utils" / "example_models" / f"{name}.bif.gz"
    ours = BIFReader(string=gzip.decompress(packed.read_bytes()).decode()).get_model()
    theirs = gum.BayesNet()
    for cpd in ours.cpds:
        theirs.add(gum.LabelizedVariable(cpd.variable, "", cpd.state_names[cpd.variable]))
    for cpd in ours.cpds:
        for parent in cpd.variables[1:]:
            theirs.addArc(parent, cpd.variable)
        values = cpd.values / cpd.values.sum(axis=0)
        theirs.cpt(cpd.variable).fillWith(values.ravel(order="F").tolist())
    return ours, theirs


def draw_evidence(model, share=0.1, seed=0):
    """Observe a share of the variables, in their states in one sample."""
    rng = np.random.default_rng(seed)
    sample = ExactInference(model).sample(1, seed=seed).iloc[0]
    observed = rng.choice(sorted(model), math.ceil(share * len(model)), replace=False)
    return {variable: sample[variable] for variable in observed.tolist()}


def our_marginals(model, evidence):
    return ExactInference(model).infer(evidence)


def our_factors(model, evidence):
    return dict(our_marginals(model, evidence))


def their_marginals(network, evidence):
    engine = gum.LazyPropagation(network)
    engine.setNumberOfThreads(1)
    engine.setEvidence(evidence)
    engine.makeInference()
    return engine, [engine.posterior(node) for node in network.nodes()]


def against_pyagrum():
    table = Table(
        "All exact marginals of a Bayesian network",
        "A tenth of the variables are observed. Times include building the engine, ours from the "
        "pgmpy model and pyAgrum's from its own. The marginals agree to 1e-9. Ours come as one "
        "array; the last column also makes a pgmpy factor of each.",
        ["Network", "Variables", "pgm_ext", "pyAgrum", "Speed-up", "As factors"],
    )
    for name in NETWORKS:
        model, network = load(name)
        evidence = draw_evidence(model)
        ours = partial(our_marginals, model, evidence)
        theirs = partial(their_marginals, network, evidence)
        posterior, (engine, _) = ours(), theirs()
        for variable in model:
            expected = engine.posterior(variable).toarray()
            np.testing.assert_allclose(posterior[variable].values, expected, atol=1e-9)
        as_factors = partial(our_factors, model, evidence)
        *our_times, their_time = race(ours, as_factors, theirs, repeats=100, budget=0.3)
        ratios = [speedup(their_time, seconds) for seconds in our_times]
        table.add(name, len(model), duration(our_times[0]), duration(their_time), *ratios)
    return table


def run():
    yield against_pyagrum()

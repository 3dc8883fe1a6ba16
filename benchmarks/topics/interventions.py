"""Interventions and samples of Bayesian networks, beside pgmpy and pyAgrum."""

from functools import partial

import numpy as np
import pyagrum as gum
from pgmpy.inference import VariableElimination
from pgmpy.sampling import BayesianModelSampling

from benchmarks.harness import Table, duration, race, speedup
from benchmarks.topics.exact import load
from pgm_ext.inference import AutoInference, ExactInference

# A network, a cause, one of its effects, and a variable to observe.
QUESTIONS = [
    ("asia", "lung", "dysp", "xray"),
    ("alarm", "VENTLUNG", "BP", "HRBP"),
    ("hepar2", "Cirrhosis", "bilirubin", "fatigue"),
    ("andes", "SNode_47", "SNode_151", "SNode_155"),
]
N_SAMPLES = 10_000


def our_effect(model, effect, evidence, do):
    return AutoInference(model).query([effect], evidence, do=do).values


def pgmpy_effect(model, effect, evidence, do):
    return VariableElimination(model.do(list(do))).query([effect], evidence | do).values


def pyagrum_effect(network, effect, evidence, do):
    [cause], cut = do, gum.BayesNet(network)
    for parent in cut.parents(cause):
        cut.eraseArc(parent, cut.idFromName(cause))
    cut.cpt(cause).fillWith(1).normalize()
    engine = gum.LazyPropagation(cut)
    engine.setNumberOfThreads(1)
    engine.setEvidence(evidence | do)
    engine.addTarget(effect)
    return engine.posterior(effect).toarray()


def our_samples(model, evidence):
    return AutoInference(model).sample(N_SAMPLES, evidence)


def pgmpy_samples(model, evidence):
    sampler = BayesianModelSampling(model)
    if evidence:
        return sampler.rejection_sample(list(evidence.items()), N_SAMPLES, seed=0)
    return sampler.forward_sample(N_SAMPLES, seed=0, n_jobs=1)


def pyagrum_samples(network, evidence):
    generator = gum.BNDatabaseGenerator(network)
    generator.drawSamples(N_SAMPLES, evidence)
    return generator.to_pandas()


def add_race(table, cells, calls):
    ours, *theirs = race(*calls, repeats=50, budget=0.5)
    table.add(*cells, *map(duration, (ours, *theirs)), speedup(min(theirs), ours))


def run():
    columns = ["pgm_ext", "pgmpy", "pyAgrum", "Speed-up on the faster"]
    effects = Table(
        "The effect of an intervention",
        "P(effect | do(cause), one observation), from the model to the answer. pgmpy and pyAgrum "
        "copy the network, cut the cause from its parents, and run `VariableElimination` or "
        "`LazyPropagation`. The answers agree to 1e-6.",
        ["Network", "Variables", *columns],
    )
    samples = Table(
        f"{N_SAMPLES:,} exact samples",
        "From the model to a frame of state names. The observation is its variable's likeliest "
        "state, which is the best case for pgmpy's and pyAgrum's rejection sampling. Each "
        "library's frequencies of one variable are within 0.025 of its exact marginal.",
        ["Network", "Observed", *columns],
    )
    for name, cause, effect, seen in QUESTIONS:
        model, network = load(name)
        exact = ExactInference(model)
        evidence, do = exact.map_query([seen]), {cause: model.states[cause][0]}
        calls = [
            partial(our_effect, model, effect, evidence, do),
            partial(pgmpy_effect, model, effect, evidence, do),
            partial(pyagrum_effect, network, effect, evidence, do),
        ]
        for call in calls[1:]:
            np.testing.assert_allclose(call(), calls[0](), atol=1e-6)
        add_race(effects, [name, len(model)], calls)
        for given in ({}, evidence):
            calls = [
                partial(our_samples, model, given),
                partial(pgmpy_samples, model, given),
                partial(pyagrum_samples, network, given),
            ]
            expected = exact.query([effect], given).values
            for call in calls:
                drawn = call()[effect]
                assert len(drawn) == N_SAMPLES
                shares = [(drawn == state).mean() for state in model.states[effect]]
                np.testing.assert_allclose(shares, expected, atol=0.025)
            add_race(samples, [name, len(given)], calls)
    yield effects
    yield samples

"""Every engine on each family of the UAI 2014 instances, beside pyAgrum and PGMax.

It takes about three CPU minutes.
"""

import itertools
import signal
import time
from functools import partial

import jax
import numpy as np
import pyagrum as gum

from benchmarks.harness import Table, data_folder, duration, timed
from benchmarks.topics.grid import import_pgmax
from benchmarks.topics.uai import infer, load, reference, total_variation
from pgm_ext import inference
from pgm_ext.networks.forms import as_form

MOST_SECONDS, N_SWEEPS = 8, 200

ENGINES = {
    "AutoInference": {},
    "LoopyBeliefPropagation": {"max_iter": N_SWEEPS},
    "GeneralizedBeliefPropagation": {"max_iter": N_SWEEPS},
    "CCCP": {"max_iter": N_SWEEPS, "max_region_size": 256, "tol": 1e-4},
    "TreeReweightedBeliefPropagation": {"max_iter": N_SWEEPS},
    "MeanField": {"max_iter": N_SWEEPS},
    "StructuredMeanField": {"max_iter": N_SWEEPS},
    "Gibbs": {},
}


def capped(call):
    """Return the result and CPU time of a call, or raise TimeoutError at `MOST_SECONDS`."""

    def stop(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        started = time.thread_time()  # a running timer makes the process's clock coarse
        return call(), time.thread_time() - started
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def ours(name, tables, evidence):
    engine = getattr(inference, name)
    posterior, seconds = capped(partial(infer, engine, tables, evidence, **ENGINES[name]))
    return posterior.marginals, seconds


def by_pyagrum(tables, evidence):
    """Its propagation takes only Bayesian networks, so each factor becomes an observed child."""
    network, sizes = gum.BayesNet(), tables.domain.cardinalities.tolist()
    for variable, size in enumerate(sizes):
        network.add(gum.RangeVariable(f"x{variable}", "", 0, size - 1))
        network.cpt(variable).fillWith(1 / size)
    known = {f"x{tables.domain.index(name)}": state for name, state in evidence.items()}
    for factor in range(tables.n_factors):
        child = network.add(gum.RangeVariable(f"f{factor}", "", 0, 1))
        for parent in tables.scope(factor)[::-1].tolist():
            network.addArc(parent, child)
        chances = np.exp(tables.table(factor) - tables.table(factor).max()).ravel()
        network.cpt(child).fillWith(np.stack([1 - chances, chances], axis=1).ravel().tolist())
        known[f"f{factor}"] = 1
    engine = gum.LoopyBeliefPropagation(network)
    engine.setEvidence(known)
    engine.setMaxIter(N_SWEEPS)
    engine.setMaxTime(MOST_SECONDS)
    seconds = timed(engine.makeInference)[1]
    marginals = np.zeros((len(sizes), max(sizes)))
    for variable, size in enumerate(sizes):
        marginals[variable, :size] = engine.posterior(variable).toarray()
    return marginals, seconds


def by_pgmax(tables, evidence):
    fgraph, fgroup, infer, vgroup = import_pgmax()
    sizes = tables.domain.cardinalities
    variables = vgroup.NDVarArray(num_states=sizes, shape=sizes.shape)
    graph, names = fgraph.FactorGraph(variable_groups=variables), variables[:]
    by_shape = {}
    for factor in range(tables.n_factors):
        by_shape.setdefault(tables.table(factor).shape, []).append(factor)
    for shape, factors in by_shape.items():
        scopes = [[names[v] for v in tables.scope(factor)] for factor in factors]
        logs = np.array([tables.table(factor).ravel() for factor in factors]).clip(-100)
        graph.add_factors(fgroup.EnumFactorGroup(scopes, np.array(list(np.ndindex(shape))), logs))
    unary = np.zeros((len(sizes), sizes.max()))
    for name, state in evidence.items():
        unary[tables.domain.index(name)] = np.where(np.arange(sizes.max()) == state, 0, -100)
    peer = infer.build_inferer(graph.bp_state, backend="bp")
    arrays = peer.init(evidence_updates={variables: unary})
    run = jax.jit(lambda a: peer.run(a, num_iters=N_SWEEPS, damping=0.5, temperature=1.0))
    jax.block_until_ready(run(arrays))
    result, seconds = timed(lambda: jax.block_until_ready(run(arrays)))
    return np.array(infer.get_marginals(peer.get_beliefs(result))[variables]), seconds


def cell(method, tables, evidence, truth):
    try:
        marginals, seconds = method(tables, evidence)
    except TimeoutError:
        return f"over {MOST_SECONDS} s"
    except (ValueError, MemoryError, gum.GumException):
        return "fails"
    error = total_variation(marginals, truth)
    return f"{error:.3f}, {duration(seconds)}" if np.isfinite(error) else "NaN"


def run():
    paths = sorted(data_folder("uai").glob("*.uai"))
    firsts = [next(group) for _, group in itertools.groupby(paths, lambda p: p.stem.split("_")[0])]
    cases = []
    for path in firsts:
        model, evidence = load(path)
        cases.append((as_form(model), evidence, reference(path)[0]))
    methods = {name: partial(ours, name) for name in ENGINES}
    methods |= {"pyAgrum's loopy propagation": by_pyagrum, "PGMax's loopy propagation": by_pgmax}
    yield Table(
        "Error and time of each engine, by family",
        "Mean total variation from the exact marginals, and CPU time, on the first instance of "
        f"each family. Sweeps stop at {N_SWEEPS}, and CCCP has clusters of 256 entries and "
        "tol=1e-4; other options are the defaults. Our times include set-up from flat tables. The "
        "peers' leave out building and compiling. PGMax runs all its sweeps in float32, with "
        "damping 0.5 and log weights of at least -100.",
        ["Engine", *(path.stem for path in firsts)],
        [[name, *(cell(method, *case) for case in cases)] for name, method in methods.items()],
    )

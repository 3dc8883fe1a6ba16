"""The k most probable states beside toulbar2, and marginal MAP beside pgmpy and its baselines."""

import multiprocessing
import warnings
from functools import partial

import numpy as np
import pytoulbar2
from pgmpy.inference import VariableElimination

from benchmarks.harness import Table, duration, race, speedup, timed
from benchmarks.topics.exact import draw_evidence, load
from pgm_ext import TooLargeError
from pgm_ext.inference import AutoInference, ExactInference, LoopyBeliefPropagation
from pgm_ext.inference.rationed import Rationed
from pgm_ext.models import FactorialHMM, GridMRF
from pgm_ext.networks import Evidence

FORBIDDEN, PEER_SECONDS = 10_000, 10
N_QUERIES = 3


def our_weights(model, evidence, k):
    return [best.log_weight for best in AutoInference(model).explanations(k, evidence)]


def toulbar2_weights(model, evidence, k):
    """A sequence of best solutions, each at a Hamming distance of 1 or more from those before."""
    problem = pytoulbar2.CFN(FORBIDDEN, resolution=7)
    places = {cpd.variable: place for place, cpd in enumerate(model.cpds)}
    for cpd in model.cpds:
        problem.AddVariable(f"v{places[cpd.variable]}", range(cpd.variable_card))
    for cpd in model.cpds:
        with np.errstate(divide="ignore"):
            costs = np.minimum(-np.log(cpd.values / cpd.values.sum(axis=0)), FORBIDDEN)
        problem.AddFunction([places[v] for v in cpd.variables], costs.ravel().tolist())
        if cpd.variable in evidence:
            states = cpd.state_names[cpd.variable]
            others = [FORBIDDEN * (state != evidence[cpd.variable]) for state in states]
            problem.AddFunction([places[cpd.variable]], others)
    problem.Solve(allSolutions=k, diversityBound=1)
    met = {tuple(states[: len(places)]): -cost for cost, states in problem.GetSolutions()}
    return sorted(met.values(), reverse=True)[:k]


def timed_toulbar2(*arguments):
    return timed(partial(toulbar2_weights, *arguments))


def beside_toulbar2(models):
    table = Table(
        "The 10 best states",
        "From the pgmpy model to the list, with a tenth of the variables observed. toulbar2 seeks "
        "diverse solutions at a distance of 1. The log weights agree to 1e-3.",
        ["Network", "Variables", "pgm_ext", "toulbar2", "Speed-up"],
    )
    for name in ("child", "insurance", "alarm", "hailfinder", "hepar2", "win95pts"):
        model = models[name]
        ours = partial(our_weights, model, draw_evidence(model), 10)
        [ours_seconds] = race(ours)
        with multiprocessing.Pool(1) as pool:  # a second such search crashes toulbar2's process
            try:
                theirs, seconds = pool.apply_async(timed_toulbar2, ours.args).get(PEER_SECONDS)
            except multiprocessing.TimeoutError:
                missing = f"no answer in {PEER_SECONDS} s"
                table.add(name, len(model), duration(ours_seconds), missing, "")
                continue
        assert np.allclose(ours(), theirs, 0, 1e-3)
        cells = duration(seconds), speedup(seconds, ours_seconds)
        table.add(name, len(model), duration(ours_seconds), *cells)
    return table


def beside_one(models):
    table = Table(
        "The 100 best states, beside the best alone",
        "`AutoInference`, from the model to the exact answer.",
        ["Network", "Variables", "`explain`", "`explanations(100)`"],
    )
    rng = np.random.default_rng(0)
    cases = {name: (models[name], draw_evidence(models[name])) for name in ("andes", "barley")}
    for n_chains, n_states, n_steps in (1, 8, 5000), (3, 3, 2000):
        links = 0.8 * np.eye(n_states) + 0.2 * rng.dirichlet([1] * n_states, (n_chains, n_states))
        start, means = links[:, 0], rng.normal(size=(n_chains, n_states))
        model = FactorialHMM.from_parameters(start, links, means, 0.5)
        cases[f"HMM, {n_chains}×{n_states} states"] = model.given(rng.normal(size=n_steps)), None
    cases["grid, 8×200×2"] = GridMRF(rng.normal(size=(8, 200, 2)), np.eye(2)), None
    for name, (model, evidence) in cases.items():
        times = race(*(partial(our_weights, model, evidence, k) for k in (1, 100)), budget=0.5)
        table.add(name, f"{len(model):,}", *map(duration, times))
    return table


def draw_query(model, n_asked, seed):
    evidence, rng = draw_evidence(model, seed=seed), np.random.default_rng(seed)
    return rng.choice(sorted(set(model) - set(evidence)), n_asked, replace=False).tolist(), evidence


def map_by(engine, model, asked, evidence):
    return engine(model).map_query(asked, evidence, show_progress=False)


def beside_pgmpy(models):
    table = Table(
        "Exact marginal MAP",
        "Five variables at random, with a tenth of the others observed, from the model to the "
        "answer. pgmpy runs `VariableElimination`. The answers are equally probable.",
        ["Network", "pgm_ext", "pgmpy", "Speed-up"],
    )
    for name in ("alarm", "hepar2", "win95pts"):
        asked, evidence = draw_query(model := models[name], 5, 0)
        calls = [
            partial(map_by, engine, model, asked, evidence)
            for engine in (AutoInference, VariableElimination)
        ]
        assert np.isclose(*(ExactInference(model).log_partition(evidence | f()) for f in calls))
        ours, theirs = race(*calls, budget=0.5)
        table.add(name, duration(ours), duration(theirs), speedup(theirs, ours))
    return table


def by_decimation(engine, asked, evidence):
    domain = engine.network.domain
    positions = [domain.index(variable) for variable in asked]
    states = Rationed(engine, 1).decimate(positions, Evidence.parse(domain, evidence), len(asked))
    return {
        domain.variables[i]: domain.states(i)[k] for i, k in zip(positions, states, strict=True)
    }


def beyond_exact(models):
    table = Table(
        "Marginal MAP beyond exact inference",
        f"The mean log P(answer | evidence), scored exactly, over the first {N_QUERIES} random "
        "queries that `ExactInference` refuses. Higher is better. The first two columns are the "
        "starts of `AutoInference`'s local search.",
        [
            *("Network", "Asked", "Projected joint state", "Exact marginals, fixed in turn"),
            *("`LoopyBeliefPropagation`", "`AutoInference`", "Its time"),
        ],
    )
    for name, n_asked in ("barley", 16), ("hailfinder", 30), ("andes", 80):
        model, rows = models[name], []
        exact, auto = ExactInference(model), AutoInference(model)
        for seed in range(20):
            asked, evidence = draw_query(model, n_asked, seed)
            try:
                exact.map_query(asked, evidence)
                continue
            except TooLargeError:
                found, seconds = timed(partial(auto.map_query, asked, evidence))
            answers = [
                exact.explain(evidence),
                by_decimation(auto, asked, evidence),
                LoopyBeliefPropagation(model).map_query(asked, evidence),
                found,
            ]
            scores = [exact.log_partition(evidence | {v: x[v] for v in asked}) for x in answers]
            assert scores[-1] >= scores[0] - 1e-9
            rows.append([*np.subtract(scores, exact.log_partition(evidence)), seconds])
            if len(rows) == N_QUERIES:
                break
        *scores, seconds = np.mean(rows, axis=0)
        table.add(name, n_asked, *(f"{score:.2f}" for score in scores), duration(seconds))
    return table


def run():
    names = "child", "insurance", "alarm", "hailfinder", "hepar2", "win95pts", "andes", "barley"
    models = {name: load(name)[0] for name in names}
    yield beside_toulbar2(models)
    yield beside_one(models)
    yield beside_pgmpy(models)
    with warnings.catch_warnings(action="ignore"):
        table = beyond_exact(models)
    yield table

"""The error and time of each engine on coupled chains, and the defaults at a large size."""

import warnings
from functools import partial

import numpy as np

from benchmarks.harness import Table, duration, megabytes, peak_memory, timed
from pgm_ext.inference import (
    AutoInference,
    BeamSearch,
    ExactInference,
    Gibbs,
    MeanField,
    StructuredMeanField,
)
from pgm_ext.models import FactorialHMM

N_PROBLEMS, N_STEPS = 5, 500


def appliances(n_chains, n_states, noise, seed):
    """Slow chains that are off in state 0, and otherwise draw between 50 and 2,000."""
    rng = np.random.default_rng(seed)
    stays = rng.uniform(0.95, 0.99, n_chains)
    transitions = [np.where(np.eye(n_states), stay, (1 - stay) / (n_states - 1)) for stay in stays]
    levels = np.exp(rng.uniform(np.log(50), np.log(2000), (n_chains, n_states)))
    levels[:, 0] = 0
    start = np.full((n_chains, n_states), 1 / n_states)
    return FactorialHMM.from_parameters(list(start), transitions, list(levels), noise**2)


def fast_chains(n_chains, n_states, seed):
    """Chains with random transitions, and four outputs with unit noise."""
    rng = np.random.default_rng(seed)
    start = rng.dirichlet(np.ones(n_states), n_chains)
    transitions = rng.dirichlet(np.ones(n_states), (n_chains, n_states))
    means = rng.normal(size=(n_chains, n_states, 4))
    return FactorialHMM.from_parameters(list(start), list(transitions), list(means), np.eye(4))


REGIMES = {
    "6 × 2 states, σ = 10": partial(appliances, 6, 2, 10),
    "10 × 2, σ = 10": partial(appliances, 10, 2, 10),
    "8 × 3, σ = 10": partial(appliances, 8, 3, 10),
    "10 × 2, σ = 100": partial(appliances, 10, 2, 100),
    "8 × 3, fast": partial(fast_chains, 8, 3),
}
ENGINES = {
    "ExactInference": ExactInference,
    "MeanField": MeanField,
    "MeanField, beam of 30": partial(MeanField, beam_width=30),
    "MeanField, plain start": partial(MeanField, beam_width=0),
    "StructuredMeanField": StructuredMeanField,
    "StructuredMeanField, beam of 30": partial(StructuredMeanField, beam_width=30),
    "StructuredMeanField, plain start": partial(StructuredMeanField, beam_width=0),
    "StructuredMeanField, plain start, not annealed": partial(
        StructuredMeanField, beam_width=0, annealing=False
    ),
    "Gibbs, one chain of 500 sweeps": partial(Gibbs, n_samples=400, burn_in=100, n_chains=1),
    "BeamSearch, width 30": partial(BeamSearch, width=30),
    "BeamSearch, width 100": partial(BeamSearch, width=100),
    "BeamSearch, width 300": partial(BeamSearch, width=300),
    "AutoInference, made to approximate": partial(AutoInference, memory_limit=1),
}


def simulate(model, n_steps, seed):
    return model.given(model.sample(n_steps, seed=seed).observations)


def infer(engine, network):
    with warnings.catch_warnings(action="ignore"):
        return engine(network).infer(show_progress=False)


def error_and_time(engine, networks, truths):
    errors, times = [], []
    for network, truth in zip(networks, truths, strict=True):
        posterior, seconds = timed(partial(infer, engine, network))
        if posterior.kind == "lower_bound":
            assert posterior.log_partition <= truth.log_partition + 1e-6
        errors.append(abs(posterior.marginals - truth.marginals).sum(axis=2).mean() / 2)
        times.append(seconds)
    return f"{np.mean(errors):.3f} in {duration(np.mean(times))}"


def compare(table, regimes, engines, n_problems, n_steps):
    columns = []
    for make in regimes.values():
        networks = [simulate(make(seed), n_steps, seed) for seed in range(n_problems)]
        truths = [infer(ExactInference, network) for network in networks]
        columns.append([error_and_time(engine, networks, truths) for engine in engines.values()])
    for name, *cells in zip(engines, *columns, strict=True):
        table.add(name, *cells)
    return table


def large_run(n_chains, n_steps):
    posterior = infer(AutoInference, simulate(appliances(n_chains, 3, 10, 0), n_steps, 0))
    assert posterior.kind == "lower_bound"
    assert np.allclose(posterior.marginals.sum(axis=2), 1)


def run():
    table = Table(
        "Approximate inference on coupled chains",
        "Mean total variation from the exact marginals, and CPU time, over "
        f"{N_PROBLEMS} simulated problems of {N_STEPS} steps. The first four are appliances: "
        "levels from 50 to 2,000, self-transitions from 0.95 to 0.99 and noise σ. The last has "
        "random transitions and four outputs. By default mean field also starts from a beam of "
        "100, or from exact Viterbi where that is quicker, as on the binary chains here. No peer "
        "approximates factorial HMMs.",
        ["Engine", *REGIMES],
    )
    yield compare(table, REGIMES, ENGINES, N_PROBLEMS, N_STEPS)

    regimes = {
        "10 × 3 states": partial(appliances, 10, 3, 10),
        "16 × 2": partial(appliances, 16, 2, 10),
    }
    engines = {f"Width {w:,}": partial(BeamSearch, width=w) for w in (100, 1000)}
    table = Table(
        "Beam width against size",
        "As above, on three appliance problems of 300 steps with σ = 10.",
        ["Beam", *regimes],
    )
    yield compare(table, regimes, engines, 3, 300)

    table = Table(
        "Thirty chains over 100,000 steps",
        "Every marginal of 30 three-state appliances, by `AutoInference` with its defaults. Memory "
        "is the peak of the whole process. This row takes about a minute.",
        ["Peak memory", "CPU time"],
    )
    peak, seconds = peak_memory(large_run, 30, 100_000)
    table.add(megabytes(peak), duration(seconds))
    yield table

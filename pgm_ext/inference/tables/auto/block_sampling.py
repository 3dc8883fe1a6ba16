"""The blocked Gibbs sampler, run for as long as a budget allows. Its blocks move among zeros."""

import numpy as np

from pgm_ext._utils.numerics import draw_key, safe_log
from pgm_ext._utils.progress import track
from pgm_ext._utils.types import FloatArray
from pgm_ext.inference.budget import Budget
from pgm_ext.inference.engines.gibbs import Gibbs
from pgm_ext.inference.sampling import Sampler, SamplingSolver
from pgm_ext.inference.tables.auto.sampled import SMALL_ERROR, Sampled, mean_error, variances_of
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.evidence import Evidence
from pgm_ext.networks.graph import FactorGraph
from pgm_ext.networks.possible import find_possible_state
from pgm_ext.networks.tables import FactorTables

_SCATTERS = (0.0, 0.5, 1.0, 1.5)  # of each chain's start
_BURN_IN, _FEWEST_ROUNDS, _ROUNDS_PER_CHECK = 0.1, 50, 1000
_ROUNDS_PER_WEIGHING = 10
_WORK_PER_ENTRY, _SWEEP_OVERHEAD = 20, 5000


def sample_blocks(
    graph: FactorGraph, guess: FloatArray, budget: Budget, rng: np.random.Generator, factors: bool
) -> Sampled | None:
    """Run independent chains, which start near the marginals `guess` and ever more scattered.

    The factors' marginals are left at zero unless `factors` asks for them. Returns None if the
    budget allows too few sweeps, or if no possible state turns up.
    """
    round_work = len(_SCATTERS) * (_WORK_PER_ENTRY * len(graph.log_values) + _SWEEP_OVERHEAD)
    n_rounds = int(budget.left / round_work)
    if n_rounds < _FEWEST_ROUNDS or not (chains := _start_chains(graph, guess, rng)):
        return None
    sums = np.zeros((len(chains), graph.n_states))
    entries, n_kept = np.zeros(len(graph.log_values)), 0
    heights: list[float] = []
    after_burn_in = (1 - _BURN_IN) * budget.left

    def estimates() -> FloatArray:
        return sums / n_kept

    for _ in track(range(n_rounds), "Gibbs"):
        kept = budget.left <= after_burn_in
        for chain, total in zip(chains, sums, strict=True):
            chain.sweep(1.0, total if kept else None)
            if kept and factors:
                entries += chain.statistics()
        budget.spend(round_work)
        n_kept += kept
        if kept and (n_kept - 1) % _ROUNDS_PER_WEIGHING == 0:
            heights += [chain.log_weight() for chain in chains]
        checks = kept and n_kept % _ROUNDS_PER_CHECK == 0
        if checks and mean_error(graph, variances_of(estimates())) < SMALL_ERROR:
            break
        if kept and budget.left <= 0:
            break
    means, best = estimates(), max(chains, key=lambda chain: chain.log_weight()).states()
    return Sampled(
        means.mean(axis=0),
        variances_of(means),
        entries / (n_kept * len(chains)),
        None,
        best,
        float(np.mean(heights)),
    )


def _start_chains(graph: FactorGraph, guess: FloatArray, rng: np.random.Generator) -> list[Sampler]:
    """Return a chain for each scatter, or none if the zeros defeat every search for a start."""
    noises = np.array(_SCATTERS)[:, None] * rng.gumbel(size=(len(_SCATTERS), graph.n_states))
    starts = [find_possible_state(graph, safe_log(guess + 1e-9) + noise) for noise in noises]
    found = [states for states in starts if states is not None]
    if not found:
        return []
    domain = Domain(range(graph.n_variables), graph.cardinalities)
    arrays = graph.scopes, graph.scope_offsets, graph.log_values, graph.table_offsets
    solver = Gibbs(FactorTables(domain, *arrays), seed=draw_key(rng)).solver
    assert isinstance(solver, SamplingSolver)
    begin = solver.starter(Evidence.parse(domain))
    return [begin(own, found[i % len(found)]) for i, own in enumerate(rng.spawn(len(_SCATTERS)))]

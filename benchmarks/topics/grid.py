"""Image-sized grids, beside PGMax and THRML."""

import types

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import Table, duration, race, speedup
from pgm_ext.inference import Gibbs, LoopyBeliefPropagation
from pgm_ext.models import GridMRF
from tests.oracles.grid import random_arguments

N_SWEEPS = 50


def import_pgmax():
    """PGMax asks for its platform through a module that JAX has since removed."""
    if not hasattr(jax.lib, "xla_bridge"):
        jax.lib.xla_bridge = types.SimpleNamespace(get_backend=lambda: jax.devices()[0])
    from pgmax import fgraph, fgroup, infer, vgroup

    return fgraph, fgroup, infer, vgroup


def neighbours(model):
    return np.concatenate(model.factor_scopes()[1:]).tolist()


def beside_pgmax(side, n_states):
    fgraph, fgroup, infer, vgroup = import_pgmax()
    model = GridMRF(**random_arguments("per edge", (side, side, n_states), 0, scale=0.3))
    unary, *tables = model.log_tables()
    pixels = vgroup.NDVarArray(num_states=n_states, shape=(side * side,))
    graph, names = fgraph.FactorGraph(variable_groups=pixels), pixels[:]
    pairs = [[names[i], names[j]] for i, j in neighbours(model)]
    graph.add_factors(fgroup.PairwiseFactorGroup(pairs, np.concatenate(tables)))
    peer = infer.build_inferer(graph.bp_state, backend="bp")
    arrays = peer.init(evidence_updates={pixels: unary})
    run = jax.jit(lambda a: peer.run(a, num_iters=N_SWEEPS, damping=0.0, temperature=1.0))

    def theirs():
        return jax.block_until_ready(run(arrays))

    def ours(n_sweeps=N_SWEEPS):
        return LoopyBeliefPropagation(model, max_iter=n_sweeps, tol=0).infer()

    gap = abs(infer.get_marginals(peer.get_beliefs(theirs()))[pixels] - ours().beliefs).max()
    assert gap < 1e-4
    first, mine, other = race(lambda: ours(1), ours, theirs, repeats=5, budget=1)
    # Ours stops early if no message changes at all, so it is charged for the sweeps that it skips.
    sweep, their_sweep = (mine - first) / (ours().n_iter - 1), other / N_SWEEPS
    mine = first + (N_SWEEPS - 1) * sweep
    times = duration(sweep), duration(their_sweep), speedup(their_sweep, sweep)
    return f"{side}×{side}", n_states, *times, speedup(other, mine), f"{gap:.0e}"


def beside_thrml(side, n_sweeps):
    from thrml import Block, SamplingSchedule, SpinNode, sample_states
    from thrml.models import IsingEBM, IsingSamplingProgram, hinton_init

    rng = np.random.default_rng(0)
    fields = 0.5 * rng.normal(size=(side, side))
    couplings = [0.3 * rng.normal(size=shape) for shape in [(side, side - 1), (side - 1, side)]]
    model = GridMRF(fields[..., None] * [-1, 1], 2.0, edge_weights=couplings)
    nodes = [SpinNode() for _ in range(side * side)]
    edges = [(nodes[i], nodes[j]) for i, j in neighbours(model)]
    weights = jnp.array(np.concatenate(couplings, axis=None))
    ising = IsingEBM(nodes, edges, jnp.array(fields.ravel()), weights, jnp.array(1.0))
    colours = np.indices((side, side)).sum(axis=0).ravel() % 2
    blocks = [Block([nodes[i] for i in np.flatnonzero(colours == c)]) for c in range(2)]
    program = IsingSamplingProgram(ising, blocks, clamped_blocks=[])
    start = hinton_init(jax.random.key(0), ising, blocks, ())
    schedule = SamplingSchedule(n_warmup=20, n_samples=n_sweeps, steps_per_sample=1)
    run = jax.jit(lambda key: sample_states(key, program, schedule, start, [], [Block(nodes)])[0])

    def theirs():
        return jax.block_until_ready(run(jax.random.key(1)))

    def ours():
        return Gibbs(model, n_samples=n_sweeps, burn_in=20, n_chains=1).infer().beliefs[:, 1]

    gap = abs(np.mean(theirs(), axis=0) - ours()).mean()
    assert gap < 1 / np.sqrt(n_sweeps)
    mine, other = (seconds / (n_sweeps + 20) for seconds in race(ours, theirs, repeats=3, budget=1))
    return f"{side}×{side}", duration(mine), duration(other), speedup(other, mine), f"{gap:.3f}"


def run():
    yield Table(
        "Belief propagation with a table per edge",
        f"CPU time per sweep, over {N_SWEEPS} undamped sum-product sweeps. Ours is in float64; "
        "PGMax's is its jitted float32 loop. With set-up, ours also builds the engine and reads "
        "the marginals. The gap is the largest between the two sets of marginals.",
        ["Grid", "States", "pgm_ext", "PGMax", "Speed-up", "With set-up", "Gap"],
        [beside_pgmax(*case) for case in [(32, 2), (128, 2), (128, 3), (128, 4), (96, 8)]],
    )
    yield Table(
        "Gibbs sampling of an Ising model",
        "CPU time per checkerboard sweep of one chain, with a random coupling per edge. Ours "
        "includes building the engine and averaging the conditionals; THRML's is its jitted loop "
        "alone. The gap is the mean between the two estimates of the marginals.",
        ["Grid", "pgm_ext", "THRML", "Speed-up", "Gap"],
        [beside_thrml(32, 2000), beside_thrml(128, 400)],
    )

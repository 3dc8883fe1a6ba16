"""Exact smoothing of factorial HMMs, against ordinary HMMs on the product chain."""

from functools import partial

import numpy as np

from benchmarks.harness import Table, duration, megabytes, peak_memory, race, speedup
from pgm_ext.inference import ExactInference
from pgm_ext.models import FactorialHMM
from tests.oracles.chains import product_chain
from tests.planted_chains import planted_chains

# Chains, states in each, steps.
SMALL_CASE = (1, 5, 50_000, 3)  # and outputs
CASES = [(1, 5, 10_000), (5, 3, 2000), (3, 6, 2000), (10, 2, 200)]


def simulate(n_chains, n_states, n_steps, n_outputs):
    rng = np.random.default_rng(0)
    jumps = rng.dirichlet(np.ones(n_states), (n_chains, n_states))
    model = FactorialHMM.from_parameters(
        start=list(rng.dirichlet(np.ones(n_states), n_chains)),
        transitions=list(0.8 * np.eye(n_states) + 0.2 * jumps),
        means=list(rng.normal(size=(n_chains, n_states, n_outputs))),
        covariance=np.eye(n_outputs),
    )
    return model, model.sample(n_steps, seed=0).observations


def smooth(model, output):
    posterior = ExactInference(model.given(output)).infer(show_progress=False)
    return posterior.log_partition, posterior.marginals


def hmmlearn_smoother(chain, output):
    from hmmlearn.hmm import GaussianHMM

    # The noise is white, so both peers can use their quickest, diagonal emissions.
    model = GaussianHMM(len(chain.start), "diag", implementation="scaling")
    model.startprob_, model.transmat_, model.means_ = chain.start, chain.transitions, chain.means
    model.covars_ = np.ones_like(chain.means)
    return partial(model.score_samples, output)


def dynamax_smoother(chain, output):
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.hidden_markov_model import hmm_smoother

    @jax.jit
    def run_smoother(start, transitions, means, output):
        emissions = jax.scipy.stats.norm.logpdf(output[:, None], means).sum(axis=2)
        posterior = hmm_smoother(start, transitions, emissions)
        # The compiler drops the pairwise terms, which are not returned.
        return posterior.marginal_loglik, posterior.smoothed_probs

    arrays = jax.device_put((chain.start, chain.transitions, chain.means, output))
    return lambda: jax.block_until_ready(run_smoother(*arrays))


def compare(n_chains, n_states, n_steps, n_outputs):
    """Return our time, hmmlearn's and dynamax's, and the gaps to the peers' marginals."""
    model, output = simulate(n_chains, n_states, n_steps, n_outputs)
    chain = product_chain(model.given(output).parameters)
    peers = hmmlearn_smoother(chain, output), dynamax_smoother(chain, output)
    log_likelihood, marginals = smooth(model, output)
    gaps = []
    # dynamax raises every probability to at least 1e-15, which moves its answers.
    for peer, tolerance in zip(peers, (1e-9, 1e-3), strict=True):
        their_log_likelihood, joint = peer()
        theirs = np.tensordot(joint, np.eye(n_states)[chain.states], 1)
        np.testing.assert_allclose(log_likelihood, their_log_likelihood, rtol=tolerance)
        np.testing.assert_allclose(marginals, theirs, rtol=0, atol=tolerance)
        gaps.append(abs(marginals - theirs).max())
    return race(partial(smooth, model, output), *peers, budget=2), gaps


def smooth_simulated(n_chains, n_states, n_steps):
    _, marginals = smooth(*simulate(n_chains, n_states, n_steps, 1))
    np.testing.assert_allclose(marginals.sum(axis=2), 1)


def feed(model, readings):
    stream = model.stream()
    for reading in readings:
        stream.update(reading)


def streams():
    table = Table(
        "A stream's update",
        "From an array of three outputs to a Series of filtered marginals, over 2,000 readings.",
        ["Joint states", "Gaussian", "Poisson", "Categorical"],
    )
    for n_chains, n_states in (2, 3), (5, 3):
        models = [
            planted_chains(output, [n_states] * n_chains, 3, seed=0)
            for output in ("gaussian", "poisson", "categorical")
        ]
        times = race(
            *(partial(feed, m, m.sample(2000, seed=0).observations) for m in models), budget=1
        )
        table.add(n_states**n_chains, *(duration(seconds / 2000) for seconds in times))
    return table


def run():
    table = Table(
        "Exact smoothing of a factorial HMM",
        "From observations to marginals in float64, with `given` and the engine's construction in "
        "our time. The peers get the product chain ready-made: hmmlearn with "
        '`implementation="scaling"`, dynamax compiled beforehand. The ratio is to the faster '
        "peer. Gaps are the largest differences from hmmlearn's and "
        "dynamax's marginals; dynamax floors its probabilities at 1e-15.",
        ["Joint states", "Steps", "Outputs", "pgm_ext", "hmmlearn", "dynamax", "Ratio", "Gaps"],
    )
    cases = [SMALL_CASE, *((*case, n_outputs) for case in CASES for n_outputs in (1, 4))]
    for n_chains, n_states, n_steps, n_outputs in cases:
        (ours, *theirs), gaps = compare(n_chains, n_states, n_steps, n_outputs)
        size = f"{n_states}^{n_chains} = {n_states**n_chains:,}"
        times = map(duration, (ours, *theirs))
        ratio, gap = speedup(min(theirs), ours), ", ".join(f"{gap:.0e}" for gap in gaps)
        table.add(size, f"{n_steps:,}", n_outputs, *times, ratio, gap)
    yield table
    yield streams()

    table = Table(
        "Memory of exact smoothing",
        "Peak resident memory of a whole process, imports included, under the default options.",
        ["Chains", "States each", "Steps", "Memory", "Time"],
    )
    for n_steps in (5, 10_000):
        n_bytes, seconds = peak_memory(smooth_simulated, 10, 3, n_steps)
        table.add(10, 3, f"{n_steps:,}", megabytes(n_bytes), duration(seconds))
    yield table

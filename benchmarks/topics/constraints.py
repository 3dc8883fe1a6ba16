"""Decoding sparse parity codes, beside the dedicated decoder of the `ldpc` package."""

import warnings
from functools import partial

import numpy as np
from ldpc import BpDecoder
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import FactorGraph
from scipy.sparse import csr_matrix

from benchmarks.harness import Table, duration, race, speedup
from pgm_ext.factors import ParityFactor
from pgm_ext.inference import LoopyBeliefPropagation

MAX_ITER = 50


def gallager_checks(n_bits, degree):
    rng = np.random.default_rng(0)
    return np.vstack([rng.permutation(n_bits).reshape(-1, degree) for _ in range(3)])


def received(n_bits, sigma, seed):
    """Return each bit's posterior from the channel alone, when all zeros were sent."""
    signal = 1 + sigma * np.random.default_rng(seed).normal(size=n_bits)
    one = 1 / (1 + np.exp(2 * signal / sigma**2))
    return np.column_stack([1 - one, one])


def engine_of(checks, make=ParityFactor, channel=()):
    graph = FactorGraph()
    graph.add_nodes_from(range(checks.max() + 1))
    factors = [make(check) for check in checks.tolist()]
    factors += [DiscreteFactor([bit], [2], row) for bit, row in enumerate(channel)]
    graph.add_factors(*factors)
    graph.add_edges_from((bit, factor) for factor in factors for bit in factor.variables)
    return LoopyBeliefPropagation(graph, max_iter=MAX_ITER)


def dense(check):
    even = np.indices([2] * len(check)).sum(axis=0) % 2 == 0
    return DiscreteFactor(check, even.shape, even)


def bitwise(engine, channel):
    return engine.infer(virtual_evidence=channel).modes()


def wordwise(engine, channel):
    return engine.decode(virtual_evidence=channel)


def peer_of(checks, schedule):
    rows = np.arange(len(checks)).repeat(checks.shape[1])
    matrix = csr_matrix((np.ones(checks.size, np.uint8), (rows, checks.ravel())))
    options = {"bp_method": "product_sum", "input_vector_type": "received_vector"}
    return BpDecoder(matrix, error_rate=0.1, max_iter=MAX_ITER, schedule=schedule, **options)


def by_peer(decoder, channel):
    decoder.update_channel_probs(channel.min(axis=1))
    return decoder.decode(channel.argmax(axis=1).astype(np.uint8))


def times():
    table = Table(
        "Decoding 3,000 bits with checks of degree 30",
        "CPU time for one word, at a noise of 0.42, by `LoopyBeliefPropagation`. Building means "
        "the factors, pgmpy's `FactorGraph` with its edges, and the engine. `ldpc` is a C++ "
        "decoder for parity checks alone, timed by sum-product on the faster of its schedules; it "
        "stops at the first codeword, where ours runs until the messages settle.",
        ["Query", "Channel", "With building", "Built", "ldpc with building", "ldpc", "Speed-up"],
    )
    checks, channel = gallager_checks(3000, 30), received(3000, 0.42, 1)
    peers = []
    for schedule in "parallel", "serial":
        decoder = peer_of(checks, schedule)
        assert not by_peer(decoder, channel).any()
        whole = partial(lambda name: by_peer(peer_of(checks, name), channel), schedule)
        peers.append(race(whole, partial(by_peer, decoder, channel)))
    theirs = np.min(peers, axis=0)
    for query, ask in ("infer", bitwise), ("decode", wordwise):
        for way, unary, virtual in ("an array", (), channel), ("3,000 factors", channel, None):
            build = partial(engine_of, checks, channel=unary)
            assert not ask(build(), virtual).any()
            whole = partial(lambda ask, build, virtual: ask(build(), virtual), ask, build, virtual)
            ours = race(whole, partial(ask, build(), virtual))
            cells = map(duration, (*ours, *theirs))
            table.add(f"`{query}`", way, *cells, speedup(theirs[0], ours[0]))
    return table


def degrees():
    table = Table(
        "Chains against dense tables",
        "CPU time of `infer` on 1,200 bits at a noise of 0.4, with the engine built.",
        ["Degree", "ParityFactor", "DiscreteFactor", "Speed-up"],
    )
    for degree in 6, 10, 15:
        checks, channel = gallager_checks(1200, degree), received(1200, 0.4, 1)
        calls = [partial(bitwise, engine_of(checks, f), channel) for f in (ParityFactor, dense)]
        assert not any(call().any() for call in calls)
        ours, theirs = race(*calls)
        table.add(degree, duration(ours), duration(theirs), speedup(theirs, ours))
    return table


def error_rates():
    table = Table(
        "Words decoded wrongly, of 40",
        f"Near the noise at which each code fails, with at most {MAX_ITER} sweeps. The baseline "
        "reads each bit by its sign.",
        ["Bits", "Degree", "Noise", "By sign", "`infer`", "`decode`", "ldpc"],
    )
    for n_bits, degree, sigma in (3000, 30, 0.46), (3000, 30, 0.475), (1200, 6, 0.84):
        checks = gallager_checks(n_bits, degree)
        engine, peer = engine_of(checks), peer_of(checks, "serial")
        decoders = [partial(bitwise, engine), partial(wordwise, engine), partial(by_peer, peer)]
        words = [received(n_bits, sigma, seed) for seed in range(1, 41)]
        counts = [
            sum(decoder(channel).any() for channel in words)
            for decoder in (partial(np.argmax, axis=1), *decoders)
        ]
        table.add(f"{n_bits:,}", degree, sigma, *counts)
    return table


def run():
    with warnings.catch_warnings(action="ignore"):
        return [times(), degrees(), error_rates()]

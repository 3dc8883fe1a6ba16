"""Gibbs sampling and structured mean field on plain pgmpy models."""

import warnings

import numpy as np
import pyagrum as gum
from pgmpy.readwrite import BIFReader
from pgmpy.sampling import GibbsSampling

from benchmarks.harness import Table, data_folder, duration, race, speedup, timed
from pgm_ext.inference import ExactInference, Gibbs, MeanField, StructuredMeanField
from pgm_ext.readwrite import read_uai, read_uai_evidence
from tests.oracles.tables import ising

N_SWEEPS = 1000


def error(marginals, exact):
    """The mean total variation between two lists of marginals, either of which may be padded."""
    pairs = zip(marginals, exact, strict=True)
    return np.mean([sum(abs(p - q) for p, q in zip(*pair, strict=False)) / 2 for pair in pairs])


def one_chain(model):
    return Gibbs(model, n_samples=N_SWEEPS, burn_in=0, n_chains=1)


def beside_pyagrum(name):
    path = str(data_folder("bn") / f"{name}.bif")
    model, network = BIFReader(path).get_model(), gum.loadBN(path)
    case = model.simulate(1, seed=0, show_progress=False).iloc[0]
    evidence = {leaf: str(case[leaf]) for leaf in sorted(model.get_leaves())[::3]}

    def peer():
        gum.initRandom(1)
        engine = gum.GibbsSampling(network)
        engine.setEvidence(evidence)
        engine.setNbrDrawnVar(len(model) - len(evidence))
        engine.setDrawnAtRandom(False)
        engine.setBurnIn(0)
        engine.setEpsilon(0)
        engine.setMinEpsilonRate(0)
        engine.setMaxIter(N_SWEEPS)
        engine.makeInference()
        assert engine.nbrIterations() >= N_SWEEPS
        return [engine.posterior(variable).toarray() for variable in model]

    def ours():
        return one_chain(model).infer(evidence).marginals

    exact = ExactInference(model).infer(evidence).marginals
    our_error, their_error = error(ours(), exact), error(peer(), exact)
    assert our_error <= their_error
    mine, theirs = race(ours, peer, repeats=1)
    times = duration(mine), duration(theirs), speedup(theirs, mine)
    return name, *times, f"{our_error:.4f}", f"{their_error:.4f}"


def beside_pgmpy(side):
    model = ising(side, 0.3, 0.5, seed=0)
    frame, theirs = timed(lambda: GibbsSampling(model).sample(size=N_SWEEPS, seed=0))
    assert (frame.mean() - one_chain(model).sample().mean()).abs().max() < 0.12
    [mine] = race(lambda: one_chain(model).sample())
    return f"{side}x{side}", duration(mine), duration(theirs), speedup(theirs, mine)


def sweep_cost(side, coupling):
    model = ising(side, coupling, 0.5, seed=0)
    engines = [Gibbs(model, n_samples=n, burn_in=0, n_chains=1) for n in (2, 202)]
    brief, long = race(*(engine.infer for engine in engines), repeats=1)
    return f"{side**2:,}", coupling, duration(brief), duration((long - brief) / 200 / side**2)


def competition(name):
    path = data_folder("uai") / f"{name}.uai"
    model, evidence = read_uai(path), read_uai_evidence(f"{path}.evid")
    numbers = iter(path.with_suffix(".uai.MAR").read_text().split()[2:])
    exact = [[float(next(numbers)) for _ in range(int(next(numbers)))] for _ in model]
    log_partition = float(path.with_suffix(".uai.PR").read_text().split()[-1]) * np.log(10)
    sampled, seconds = timed(lambda: Gibbs(model).infer(evidence))
    bounds = [engine(model).log_partition(evidence) for engine in (StructuredMeanField, MeanField)]
    gaps = (f"{max(log_partition - bound, 0):.2f}" for bound in bounds)
    quality = f"{error(sampled.marginals, exact):.3f}", "yes" if sampled.converged else "no"
    return name, duration(seconds), *quality, *gaps


def run():
    warnings.filterwarnings("ignore", "Gibbs did not converge")
    yield Table(
        "Gibbs sampling on Bayesian networks",
        f"One chain of {N_SWEEPS:,} sweeps with a third of the leaves observed, construction "
        "included. The error is the mean total variation from the exact marginals. pgm_ext takes a "
        "narrow network as one block, whose marginals need no draws.",
        ["Network", "pgm_ext", "pyAgrum", "Speed-up", "Our error", "pyAgrum's error"],
        [beside_pyagrum(name) for name in ("asia", "alarm", "hepar2")],
    )
    yield Table(
        "Gibbs samples from a Markov network",
        f"A frame of {N_SWEEPS:,} samples from a binary grid, construction included.",
        ["Grid", "pgm_ext", "pgmpy", "Speed-up"],
        [beside_pgmpy(3)],
    )
    yield Table(
        "The cost of a Gibbs sweep",
        "Binary grids of `DiscreteFactor`s, too wide for one block, with normal couplings.",
        ["Variables", "Scale of couplings", "Choosing blocks", "A sweep, per variable"],
        [sweep_cost(side, coupling) for side in (32, 100) for coupling in (0.1, 1.0)],
    )
    names = "CSP_11 DBN_11 Grids_15 ObjectDetection_11 Pedigree_11 Promedus_11 linkage_14"
    yield Table(
        "Gibbs and structured mean field on UAI instances",
        "Default options. The error is the mean total variation from the published marginals; a "
        "gap is how far a bound lies below log Z, in nats.",
        ["Instance", "Gibbs", "Its error", "Converged", "Structured gap", "Mean field's gap"],
        [competition(name) for name in names.split()],
    )

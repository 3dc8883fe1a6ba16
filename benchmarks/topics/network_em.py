"""EM for Bayesian networks: its speed against pyAgrum and pgmpy, and what its defaults gain."""

import warnings
from functools import partial

import numpy as np
import pyagrum as gum
from pgmpy import parameter_estimator
from pgmpy.models import DiscreteBayesianNetwork

from benchmarks.harness import Table, duration, race, speedup, timed
from benchmarks.topics.whole_tables import draw_frame, load
from pgm_ext.inference import ExactInference
from pgm_ext.learning import DiscreteEM

N_ROWS, N_FEW, EMPTY = 5000, 200, 0.25


def fit(truth, frame, latents=(), estimator=DiscreteEM, **options):
    """Return the fitted network and its estimator."""
    model = DiscreteBayesianNetwork(truth.edges, latents=set(latents))
    model.add_nodes_from(truth)
    em = estimator(state_names=truth.states, show_progress=False, **options)
    return model.fit(frame, em), em


def hubs(truth, n):
    return sorted(sorted(truth), key=truth.out_degree)[-n:]


def their_em(network, frame, n_iter):
    learner = gum.BNLearner(frame.fillna("?"), network, ["?"])
    learner.setNumberOfThreads(1)
    learner.useBDeuPrior(1)
    learner.useEMWithDiffCriterion(1e-12, noise=0)
    learner.EMsetMaxIter(n_iter)
    fitted = learner.learnParameters(network, False)
    assert learner.EMnbrIterations() == n_iter
    return fitted


def in_their_order(cpd, network):
    names = network.cpt(cpd.variable).names[::-1]
    return cpd.values.transpose([cpd.variables.index(name) for name in names]).copy()


def against_pyagrum():
    table = Table(
        "An iteration, against pyAgrum",
        f"A quarter of the cells are empty. pyAgrum is timed on {N_FEW} rows only, as the "
        "difference between fits of three iterations and of one, which leaves out its set-up. Its "
        f"time on {N_ROWS:,} rows is that figure scaled up. Ours is a whole fit of ten iterations, "
        "from a frame of strings to the pgmpy model, divided by ten. From the same start, the "
        "CPDs after three iterations agree to 1e-9.",
        ["Network", "Rows", "pgm_ext", "pyAgrum", "Speed-up"],
    )
    for name in ("insurance", "alarm", "hailfinder", "win95pts"):
        truth, network = load(name)
        frame = draw_frame(truth, N_ROWS, EMPTY)
        few = frame[:N_FEW]
        start, network = fit(truth, few)[0].cpds, gum.BayesNet(network)
        for cpd in start:
            network.cpt(cpd.variable)[:] = in_their_order(cpd, network)
        (_, once), (theirs, thrice) = (timed(partial(their_em, network, few, n)) for n in (1, 3))
        for cpd in fit(truth, few, init_cpds=start, max_iter=3, tol=0)[0].cpds:
            expected = theirs.cpt(cpd.variable).toarray()
            np.testing.assert_allclose(in_their_order(cpd, theirs), expected, atol=1e-9)
        for rows in (few, frame):
            [ours] = race(partial(fit, truth, rows, max_iter=10, tol=0), budget=0.5)
            times = ours / 10, (thrice - once) / 2 * len(rows) / N_FEW
            table.add(name, f"{len(rows):,}", *map(duration, times), speedup(*times[::-1]))
    return table


def against_pgmpy():
    table = Table(
        "An iteration, against pgmpy",
        "pgmpy drops rows with empty cells, so here the rows are complete, and the variable with "
        "most children is latent. Each time is a whole fit of two iterations on 1,000 rows, "
        "divided by two, with no prior. From the same start, the CPDs agree to 1e-6.",
        ["Network", "pgm_ext", "pgmpy", "Speed-up"],
    )
    for name in ("asia", "child", "alarm"):
        truth, _ = load(name)
        latents = hubs(truth, 1)
        frame = draw_frame(truth, 1000, 0).drop(columns=latents)
        # pgmpy needs a latent variable's states to be numbers.
        states = truth.states | {v: list(range(len(truth.states[v]))) for v in latents}
        options = {"state_names": states, "latent_card": {v: len(states[v]) for v in latents}}
        blank = partial(DiscreteBayesianNetwork, truth.edges, latents=set(latents))
        start = blank().fit(frame, DiscreteEM(max_iter=1, tol=0, n_init=1, **options)).cpds
        options |= {"init_cpds": {cpd.variable: cpd for cpd in start}, "max_iter": 2, "atol": 0}
        ours, theirs = (
            DiscreteEM(equivalent_sample_size=0, **options),
            parameter_estimator.DiscreteEM(**options),
        )
        times = (
            *race(partial(blank().fit, frame, ours), repeats=1),
            timed(partial(theirs.fit, blank(), frame))[1],
        )
        for found, expected in zip(ours.parameters_, theirs.parameters_, strict=True):
            np.testing.assert_allclose(found.values, expected.values, atol=1e-6)
        table.add(name, *(duration(t / 2) for t in times), speedup(*times[::-1]))
    return table


def family_counts(truth, frame):
    """Estimate each CPD from the rows that show its whole family, with a BDeu prior of 1."""
    model = DiscreteBayesianNetwork(truth.edges)
    model.add_nodes_from(truth)
    for child, *parents in (cpd.variables for cpd in truth.cpds):
        family = DiscreteBayesianNetwork([(parent, child) for parent in parents])
        family.add_node(child)
        rows = frame[[child, *parents]].dropna()
        states = {name: truth.states[name] for name in rows}
        model.add_cpds(family.fit(rows, DiscreteEM(states)).get_cpds(child))
    return model


def loss_against(truth, latents=()):
    """Return the function that gives a model's loss on fresh rows, as text."""
    fresh = draw_frame(truth, 20_000, 0, seed=1).drop(columns=list(latents))
    best = ExactInference(truth).score_samples(fresh)

    def loss(model):
        gaps = best - ExactInference(model).score_samples(fresh)
        impossible = np.isinf(gaps).sum()
        return f"∞ ({impossible})" if impossible else f"{gaps.mean():.3f}"

    return loss


def empty_cells():
    table = Table(
        "Learning from empty cells",
        f"Nats a row lost to the true network on 20,000 fresh rows, after {N_ROWS:,} rows with a "
        "quarter of the cells empty. In brackets is the number of fresh rows that a fit calls "
        "impossible. *Complete families* counts the rows that show a whole family, with the same "
        "prior. *No empty cells* has every cell of the same rows. The defaults were chosen on "
        "insurance, alarm, child and asia.",
        [
            "Network",
            "Default",
            "Iterations",
            "Time",
            "Complete families",
            "No prior",
            "No empty cells",
        ],
    )
    for name in (
        "insurance",
        "alarm",
        "child",
        "hailfinder",
        "hepar2",
        "win95pts",
        "water",
        "andes",
    ):
        truth, _ = load(name)
        frame, loss = draw_frame(truth, N_ROWS, EMPTY), loss_against(truth)
        (model, em), seconds = timed(partial(fit, truth, frame))
        assert np.diff(em.trace_).min() > 0
        others = (
            family_counts(truth, frame),
            fit(truth, frame, equivalent_sample_size=0)[0],
            fit(truth, draw_frame(truth, N_ROWS, 0))[0],
        )
        table.add(name, loss(model), em.n_iter_, duration(seconds), *map(loss, others))
    return table


def latent_variables():
    table = Table(
        "Latent variables",
        "The same loss, on the observed columns, after 2,000 rows that lack the three variables "
        "with most children. *Uniform start* never tells the latent states apart.",
        ["Network", "Default", "Time", "One start", "One start, tol=1e-4", "Uniform start"],
    )
    for name in ("alarm", "insurance", "hepar2", "win95pts"):
        truth, _ = load(name)
        latents = hubs(truth, 3)
        frame, loss = draw_frame(truth, 2000, 0).drop(columns=latents), loss_against(truth, latents)
        run = partial(fit, truth, frame, latents)
        (model, _), seconds = timed(run)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            others = run(n_init=1), run(n_init=1, tol=1e-4), run(init_cpds="uniform")
        table.add(name, loss(model), duration(seconds), *(loss(other) for other, _ in others))
    return table


def run():
    yield against_pyagrum()
    yield against_pgmpy()
    yield empty_cells()
    yield latent_variables()

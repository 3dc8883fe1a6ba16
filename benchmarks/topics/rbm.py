"""The restricted Boltzmann machine beside scikit-learn's."""

from functools import partial

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM

from benchmarks.harness import Table, data_folder, duration, race, speedup, timed
from benchmarks.modes import ABLATIONS, NOTE, ablation_scores, quietly
from pgm_ext.learning import ContrastiveDivergence, PseudoLikelihood
from pgm_ext.models import RestrictedBoltzmannMachine
from tests.oracles.modes import plant_modes

RATES = (0.1, 0.01, 0.001)


def run():
    yield epoch_times()
    yield likelihoods()
    yield planted_modes()


def epoch_times():
    table = Table(
        "RBM time per epoch",
        "Whole fits on random binary rows, divided by their epochs, with persistent chains on both "
        "sides. Our steps are in single precision for either type of data, so the float32 rows "
        "compare equal arithmetic.",
        ["Machine", "Data", "Batch", "BernoulliRBM", "Ours", "Speed-up", "With fast weights"],
    )
    rng = np.random.default_rng(0)
    for n_rows, n_visible, n_hidden, n_epochs in (1500, 64, 16, 10), (1024, 784, 256, 2):
        for dtype in "float64", "float32":
            rows = (rng.random((n_rows, n_visible)) < 0.3).astype(dtype)
            for size in 10, 64, 256:
                peer = BernoulliRBM(n_hidden, batch_size=size, n_iter=n_epochs, random_state=0)
                fit = partial(RestrictedBoltzmannMachine(n_hidden).fit, rows)
                steps = partial(ContrastiveDivergence, batch_size=size, n_epochs=n_epochs)
                theirs, ours, fast = race(
                    partial(peer.fit, rows),
                    partial(fit, steps(persistent=True)),
                    partial(fit, steps(fast_weights=True)),
                    budget=0.5,
                )
                times = duration(theirs / n_epochs), duration(ours / n_epochs)
                ratios = speedup(theirs, ours), speedup(theirs, fast)
                table.add(f"{n_visible} x {n_hidden}", dtype, size, *times, *ratios)
    return table


def data_sets():
    digits = np.random.default_rng(0).permutation(load_digits().data > 7).astype(float)
    yield "digits", digits[:1400], digits[1400:], 100
    for name in "nltcs", "plants":
        paths = (data_folder("density") / f"{name}.{part}.data.gz" for part in ("train", "test"))
        yield name, *(np.loadtxt(path, delimiter=",") for path in paths), 20


def likelihoods():
    table = Table(
        "RBM held-out likelihood",
        "Exact mean log-likelihood in nats, with 16 hidden units. Our settings are the defaults, "
        "and the default estimator has fast weights. BernoulliRBM is the best on the test rows of "
        f"the learning rates {RATES}, after 100 epochs on digits and 20 on the others.",
        ["Data", "BernoulliRBM", "Its fit", "CD-1", "Persistent", "Fast weights", "Default fit"],
    )
    for name, train, test, n_epochs in data_sets():
        best = max(peer_score(train, test, rate, n_epochs) for rate in RATES)
        scores = []
        for estimator in ContrastiveDivergence(), ContrastiveDivergence(persistent=True), None:
            model, seconds = timed(partial(RestrictedBoltzmannMachine(16).fit, train, estimator))
            scores.append(f"{model.score(test):.3f}")
        table.add(name, f"{best[0]:.3f}", duration(best[1]), *scores, duration(seconds))
    return table


def planted_modes():
    table = Table(
        "RBM on planted modes",
        f"{NOTE} Scores are exact.",
        [
            "Rows x columns",
            "Masses",
            "Hidden",
            "Truth",
            "Independent",
            "Pseudo-likelihood",
            "CD-1",
            "Persistent",
            *ABLATIONS,
        ],
    )
    rivals = (
        PseudoLikelihood(max_iter=100),
        ContrastiveDivergence(),
        ContrastiveDivergence(persistent=True),
    )
    for n_rows, n_columns, masses, n_hidden in (
        (1000, 40, (1, 4), 8),
        (1500, 50, (1, 2, 4, 8, 16), 12),
        (1000, 400, (1, 2, 2, 3, 3, 4), 14),
        (500, 18, (1, 9), 50),
        (40, 120, (1, 2), 10),
        (200, 40, (1,), 16),
    ):
        data = plant_modes(n_rows, n_columns, masses, noise=0.04, seed=11)

        def score(estimator, data=data, n_hidden=n_hidden):
            return RestrictedBoltzmannMachine(n_hidden).fit(data.train, estimator).score(data.test)

        scores = [data.truth, data.independent, *(quietly(score, rival) for rival in rivals)]
        cells = (f"{value:.2f}" for value in (*scores, *ablation_scores(score)))
        table.add(f"{n_rows} x {n_columns}", ":".join(map(str, masses)), n_hidden, *cells)
    return table


def peer_score(train, test, rate, n_epochs):
    peer = BernoulliRBM(16, learning_rate=rate, n_iter=n_epochs, random_state=0)
    seconds = timed(partial(peer.fit, train))[1]
    model = RestrictedBoltzmannMachine.from_parameters(
        peer.components_.T, peer.intercept_visible_, peer.intercept_hidden_
    )
    np.testing.assert_allclose(model.transform(test), peer.transform(test), atol=1e-12)
    return model.score(test), seconds

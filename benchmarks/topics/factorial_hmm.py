"""Factorial HMMs fitted to Bach's melodies."""

import logging
from functools import partial

import numpy as np
import pandas as pd
from hmmlearn.hmm import GaussianHMM

from benchmarks.harness import Table, data_folder, duration, timed
from pgm_ext.models import FactorialHMM

CHAIN_SIZES = [(2, 2, 2), (3, 3, 3), (4, 4, 4)]
N_TRAINING_CHORALES = 30
N_STARTS = 4


def chorales(jitter):
    frame = pd.read_csv(data_folder("chorales") / "uci_chorales.csv")
    melodies = [
        part.drop(columns="chorale").to_numpy(float) for _, part in frame.groupby("chorale")
    ]
    rng = np.random.default_rng(0)
    melodies = [notes + jitter * rng.uniform(-0.5, 0.5, notes.shape) for notes in melodies]
    return melodies[:N_TRAINING_CHORALES], melodies[N_TRAINING_CHORALES:]


def count_parameters(sizes, n_outputs):
    """Count the free parameters: starts, transitions, means and one covariance."""
    chains = sum((k - 1) * (1 + k + n_outputs) for k in sizes)
    return chains + n_outputs + n_outputs * (n_outputs + 1) // 2


def fit_hmmlearn(n_states, train):
    values, lengths = np.vstack(train), list(map(len, train))
    options = {"n_iter": 500, "tol": 1e-4 * len(values), "implementation": "scaling"}
    models = [
        GaussianHMM(n_states, "tied", random_state=seed, **options).fit(values, lengths)
        for seed in range(N_STARTS)
    ]
    return max(models, key=lambda model: model.monitor_.history[-1])


def melodies():
    table = Table(
        "Bach chorales",
        "Trained on the first 30 chorales; log-likelihood in nats per note on the rest. hmmlearn "
        "has a tied covariance and the nearest number of parameters. It keeps the best of four "
        "starts at our tolerance; our default makes three to nine, each after a local search. "
        "The attributes are integers, on which a density rewards "
        "whichever variance floor is lower; adding uniform noise of width 1 removes that effect.",
        [
            *("Data", "Chains", "Parameters", "Held out", "Fit"),
            *("hmmlearn's states", "Its parameters", "Its held out", "Its fit"),
        ],
    )
    for name, jitter in [("integers", 0), ("with noise", 1)]:
        train, test = chorales(jitter)
        values, lengths = np.vstack(test), list(map(len, test))
        count = partial(count_parameters, n_outputs=values.shape[1])
        for sizes in CHAIN_SIZES:
            n_states = min(range(1, 30), key=lambda k: abs(count([k]) - count(sizes)))
            ours, our_time = timed(partial(FactorialHMM(sizes).fit, train))
            theirs, their_time = timed(partial(fit_hmmlearn, n_states, train))
            theirs.implementation = "log"  # scaling underflows on unlikely notes
            our_score, their_score = ours.score(test), theirs.score(values, lengths)
            assert np.isfinite(our_score)
            table.add(
                *(name, " × ".join(map(str, sizes)), count(sizes)),
                *(f"{our_score / len(values):.2f}", duration(our_time)),
                *(n_states, count([n_states]), f"{their_score / len(values):.2f}"),
                duration(their_time),
            )
    return table


def run():
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    yield melodies()

"""Contrastive training with each of its safeguards switched off."""

import warnings
from contextlib import ExitStack
from unittest.mock import patch

NOTE = (
    "Mean held-out log-likelihood in nats, on noisy copies of prototypes with the given masses. "
    "The last columns switch off parts of the default: the choice of a penalty on held-out rows, "
    "the scouts for modes far from the data, the frequent jumps at the end of a run, "
    "all jumps between modes, and then also the return to the most likely checkpoint."
)

_NO_JUMPS = "pgm_ext.learning.jumps.Proposal.jump", lambda *_: 0.0
ABLATIONS = {
    "Default": [],
    "Fixed penalty": [("pgm_ext.learning.ContrastiveDivergence._tunes_penalty", False)],
    "No scouts": [("pgm_ext.learning.contrastive._N_SCOUTS", 0)],
    "No final jumps": [("pgm_ext.learning.contrastive._FINAL_FRACTION", 0)],
    "No jumps": [_NO_JUMPS],
    "Nor checkpoints": [_NO_JUMPS, ("pgm_ext.learning.ascent.better_weights", lambda *_: None)],
}


def quietly(function, *arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*arguments)


def ablation_scores(score):
    """Yield `score` of the default estimator under each of `ABLATIONS`."""
    for changes in ABLATIONS.values():
        with ExitStack() as stack:
            for change in changes:
                stack.enter_context(patch(*change))
            value = quietly(score, None)
        yield value

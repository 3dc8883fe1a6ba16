"""What a cell hears from its kin: the cells of like colour, wherever they lie in the image.

The forest joins only neighbours, so it cannot tell that the grass on both sides of a cow is one
lawn. This is mean field in a fully connected Potts model (Krähenbühl and Koltun 2011), with a
kernel of low rank: cells talk through a palette of colours (Liu, He and Chang 2010, anchor graphs).
"""

import numpy as np
from scipy.special import entr

from pgm_ext._kernels import forest_sweeps
from pgm_ext._utils.types import FloatArray
from pgm_ext.models.deformable_crf.pyramid import COLOUR, LOG_MASS, Level

N_SAMPLED = 300  # about as many pixels or regions give a statistic of the image

_N_COLOURS = 36  # about as many cells lend their colours to the palette
_WIDTH = 0.15  # of the kernel, in standard deviations of the image's colour
_POTTS, _N_ROUNDS = 4.0, 5
_FLOOR, _SMOOTHING = 1e-4, 0.01  # added to a cell's probabilities and to its kin's, for their logs
_OWN = 0.46  # the share of a cell's own log probabilities that gives way to its kin's
_CENTRING = 0.27  # the share of a class's mean log probability that is taken from its votes
_TELLING = 0.3  # the share of the cells' information at which colour gets its full say


def kin_votes(cells: Level, temper: float) -> FloatArray:
    """Return (K, n) votes: the log of its kin's mean belief, less some of a cell's own and a bias.

    Pooling favours a class that the classifier half believes everywhere over one that it finds in
    one place, so the bias rises with the mean of a class's logs. The votes fade where colour says
    little about class, as all they would do there is favour the majority.
    """
    colours, masses = cells.nodes[COLOUR] / _WIDTH, np.exp(cells.nodes[LOG_MASS])
    palette = colours[:, :: len(masses) // _N_COLOURS | 1]
    shares = forest_sweeps.softmax(palette.T @ colours - (palette**2).sum(axis=0)[:, None] / 2)
    totals = shares @ masses

    def pool(beliefs: FloatArray) -> FloatArray:
        return np.asarray(((beliefs * masses) @ shares.T / totals) @ shares)

    logs = temper * np.log(cells.classes + _FLOOR)
    own = forest_sweeps.softmax(logs)
    heard = pool(own)
    telling = min(information(heard) / (_TELLING * information(own) + _FLOOR), 1)
    for _ in range(_N_ROUNDS - 1):
        heard = pool(forest_sweeps.softmax(logs + _POTTS * heard))
    bias = _CENTRING * logs.mean(axis=1, keepdims=True)
    return np.asarray(telling**2 * (np.log(heard + _SMOOTHING) - _OWN * logs - bias))


def information(classes: FloatArray) -> float:
    """Return the mutual information of class and cell, from a sample of (K, n) probabilities."""
    sample = classes[:, :: classes.shape[1] // N_SAMPLED | 1]
    return float(entr(sample.mean(axis=1)).sum() - entr(sample).sum(axis=0).mean())

"""The randomness of a fitted model's samples."""

import numpy as np

from pgm_ext._utils.types import Seed


class Draws:
    """What lets a model's successive samples differ, although they all follow from its `seed`.

    A copy of the model, or a saved one, goes on from where the original was.
    """

    seed: Seed
    _n_draws = 0

    def _generator(self, seed: Seed) -> np.random.Generator:
        """Return the generator of a given `seed`, or for None the model's next."""
        if seed is not None:
            return np.random.default_rng(seed)
        rng = np.random.default_rng(self.seed)
        if self._n_draws:
            rng = np.random.default_rng([self._n_draws, *rng.integers(2**63, size=2).tolist()])
        self._n_draws += 1
        return rng

    def _restart_draws(self) -> None:
        vars(self).pop("_n_draws", None)

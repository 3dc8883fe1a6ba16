"""The queries that every engine answers for each row of a frame."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import check_choice
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.progress import showing_progress
from pgm_ext._utils.types import Variable
from pgm_ext.inference.slices.horizon import over_time

if TYPE_CHECKING:
    from pgm_ext.inference.engines.base import Engine, SamplingSeed
    from pgm_ext.inference.tables.rows.frame import FrameQuery


class FrameQueries:
    """The part of `Engine` that takes whole tables.

    A frame has a column for each of some variables, and its cells are state names. NaN, None and
    `pandas.NA` are unobserved. Results keep the frame's index, and the frame is never changed.
    """

    @over_time
    def predict_proba(
        self,
        frame: pd.DataFrame,
        variables: Iterable[Variable] | None = None,
        *,
        show_progress: bool = True,
    ) -> pd.DataFrame:
        """Return each row's marginals, in a frame with (variable, state) columns.

        Parameters
        ----------
        frame
            The evidence, a row at a time.
        variables
            By default, every variable that has an empty cell or no column. Where a row observes
            one, that state has probability 1.
        show_progress
            Show a bar if the work takes more than two seconds.

        Raises
        ------
        ImpossibleEvidenceError
            If some rows have probability zero. It names them.
        """
        with showing_progress(show_progress):
            return self._on(frame).probabilities(self._targets(variables))

    @over_time
    def predict(
        self,
        frame: pd.DataFrame,
        variables: Iterable[Variable] | None = None,
        stochastic: bool = False,
        *,
        seed: "SamplingSeed" = "engine",
        show_progress: bool = True,
    ) -> pd.DataFrame:
        """Return the frame completed with each row's most probable joint state, or with a draw.

        Parameters
        ----------
        frame
            The evidence, a row at a time. Its columns keep their dtypes if those can hold the
            states, and a categorical gains any category that it needs.
        variables
            The variables to fill in, by default all; those without a column get one. The others
            are summed out, as in `map_query`, and their empty cells stay empty.
        stochastic
            Draw each row's completion from its posterior, independently of the other rows.
        seed
            The source of those draws, by default the engine's: an integer repeats them, and None
            or a `Generator` gives new ones on each call.
        show_progress
            Show a bar if the work takes more than two seconds.

        Raises
        ------
        ImpossibleEvidenceError
            If some rows have probability zero. It names them.
        """
        check_choice(stochastic, "stochastic", (False, True))
        source = cast("Engine", self)._sampling_seed(seed)
        key = draw_key(np.random.default_rng(source)) if stochastic else None
        with showing_progress(show_progress):
            return self._on(frame).completion(self._targets(variables), key)

    @over_time
    def score_samples(self, frame: pd.DataFrame, *, show_progress: bool = True) -> pd.Series:
        """Return log P(the observed cells) of each row, which is -inf for an impossible one.

        A Markov network is normalised: the score is log Z given the row, less log Z. An approximate
        engine uses its own value of each. The arguments are those of `predict_proba`.
        """
        with showing_progress(show_progress):
            return self._on(frame).log_probabilities()

    def _on(self, frame: pd.DataFrame) -> "FrameQuery":
        # The solvers import the engines, so this cannot be imported along with them.
        from pgm_ext.inference.tables.rows.frame import FrameQuery

        return FrameQuery(cast("Engine", self), frame)

    def _targets(self, variables: Iterable[Variable] | None) -> list[int] | None:
        engine = cast("Engine", self)
        return None if variables is None else engine._locate(variables, engine._parse(None, None))

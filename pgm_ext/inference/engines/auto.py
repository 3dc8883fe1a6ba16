"""The engine that chooses an engine."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import MEMORY_LIMIT, check_count, check_memory, check_number
from pgm_ext._utils.numerics import draw_key
from pgm_ext._utils.progress import showing_progress
from pgm_ext.inference.budget import SAMPLE_BYTES
from pgm_ext.inference.engines.base import Engine, SamplingSeed
from pgm_ext.inference.slices.horizon import over_time
from pgm_ext.inference.solver import DirectSampler
from pgm_ext.networks.directed import InterventionLike
from pgm_ext.networks.evidence import EvidenceLike, VirtualEvidenceLike
from pgm_ext.networks.forms import Form

_EngineT = TypeVar("_EngineT", bound=Engine)


@dataclass(eq=False, repr=False, kw_only=True)
class AutoInference(Engine):
    """Exact inference where it fits, and otherwise the best approximation for the network.

    Each query is simplified by its evidence, and is exact if what remains fits the limits: on a
    pgmpy model, a grid, coupled chains and a forest alike. An approximation is checked against
    exact inference on patches, and against a rival run. One that fails is replaced by a sampler's
    answer, or has ``converged=False``. docs/choosing-an-engine.md lists the methods in order.
    The most probable state of a pgmpy model is sought until it is proved or the time is spent.

    An approximate answer comes with an `ApproximationWarning`. A posterior's `method` names what
    gave it, and its `kind` is "exact" only if every part was.

    Parameters
    ----------
    model
        A discrete pgmpy model, or a network from a model's ``given``.
    time_limit
        About how many seconds a query may take. The clock then stops iterative methods, so results
        may not repeat. None allows a fixed amount of work, about 30 seconds of one core.
    memory_limit
        The bytes that exact inference, or a join graph, may allocate.
    seed, n_jobs
        As in `Engine`. Each engine that does the work is given these, and `memory_limit` if it has
        that option.

    References
    ----------
    Pearl (1988), "Probabilistic Reasoning in Intelligent Systems", for cutset conditioning.

    Mateescu, Kask, Gogate and Dechter (2010), "Join-graph propagation algorithms".

    Hukushima and Nemoto (1996), "Exchange Monte Carlo method and application to spin glass
    simulations", for parallel tempering.

    Examples
    --------
    >>> from pgm_ext.inference import AutoInference
    >>> from pgm_ext.models import FactorialHMM
    >>> sticky = [[0.9, 0.1], [0.1, 0.9]]
    >>> model = FactorialHMM.from_parameters([[0.5, 0.5]] * 2, [sticky] * 2, [[0, 1], [0, 5]], 0.01)
    >>> AutoInference(model.given([0.1, 0.9, 6.1])).infer().method
    'ExactInference'
    """

    time_limit: float | None = None
    memory_limit: float = MEMORY_LIMIT

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        check_number(self.memory_limit, "memory_limit", above=0)
        if self.time_limit is not None:
            check_number(self.time_limit, "time_limit", above=0)

    @over_time
    def sample(
        self,
        n_samples: int = 1,
        evidence: EvidenceLike = None,
        virtual_evidence: VirtualEvidenceLike = None,
        seed: SamplingSeed = "engine",
        *,
        do: InterventionLike = None,
        show_progress: bool = True,
    ) -> pd.DataFrame:
        """Return posterior samples: a row of state names each, and a column per variable.

        They are exact and independent where that fits the limits. Otherwise they come from `Gibbs`,
        with an `ApproximationWarning`, and may be correlated. `seed` is as in
        `ExactInference.sample`, and the other arguments are those of `infer`.
        """
        n_samples, domain = check_count(n_samples, "n_samples"), self.network.domain
        n_bytes, limit = (
            SAMPLE_BYTES * n_samples * len(domain),
            max(self.memory_limit, MEMORY_LIMIT),
        )
        check_memory(n_bytes, f"{n_samples:,} samples", limit, "Ask for fewer at once.")
        engine, known = self._given(evidence, virtual_evidence, do)
        key = draw_key(np.random.default_rng(self._sampling_seed(seed)))
        with showing_progress(show_progress):
            return domain.frame(cast(DirectSampler, engine.solver).sample(n_samples, known, key))

    def delegate(self, engine: type[_EngineT], network: Form, **options: Any) -> _EngineT:
        """Build an engine that does some of the work, with each option that it shares with this."""
        shared = {option.name for option in fields(engine)}.intersection(self._options())
        return engine(network, **{name: getattr(self, name) for name in shared}, **options)

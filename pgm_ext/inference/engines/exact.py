"""The exact engine."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import MEMORY_LIMIT, check_count, check_memory, check_number
from pgm_ext._utils.numerics import draw_key
from pgm_ext.inference.budget import SAMPLE_BYTES
from pgm_ext.inference.engines.base import Engine, SamplingSeed
from pgm_ext.inference.slices.horizon import over_time
from pgm_ext.inference.solver import DirectSampler
from pgm_ext.networks.directed import InterventionLike
from pgm_ext.networks.evidence import EvidenceLike, VirtualEvidenceLike
from pgm_ext.networks.lazy import ArrayNetwork


@dataclass(eq=False, repr=False, kw_only=True)
class ExactInference(Engine):
    """Exact marginals, joints, log Z and most probable states, and exact samples.

    A pgmpy model is solved by a junction tree on what remains given the evidence, in time and
    memory exponential in that graph's treewidth. Coupled chains are solved by forward-backward.
    A grid goes to the junction tree, which is exponential in its shorter side. A forest is
    tractable only if it is small, or its nodes have one candidate parent each.

    A clique C sends to its neighbour D, with a maximum in place of the sum for decoding,

        m_{C→D}(x_{C∩D}) = Σ_{x_C | x_{C∩D}} ψ_C(x_C) Π_{B ≠ D} m_{B→C}(x_{B∩C})

    Parameters
    ----------
    model
        A discrete pgmpy model, or a network from a model's ``given``.
    memory_limit
        The bytes that a query may allocate. One that needs more raises `TooLargeError` first.
    seed, n_jobs
        The source of any randomness, and the number of workers, as in `Engine`.

    References
    ----------
    Lauritzen and Spiegelhalter (1988), "Local computations with probabilities on graphical
    structures and their application to expert systems".

    Ghahramani and Jordan (1997), "Factorial hidden Markov models".

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> from pgm_ext.inference import ExactInference
    >>> model = DiscreteMarkovNetwork([("a", "b")])
    >>> model.add_factors(DiscreteFactor(["a", "b"], [2, 2], [1, 2, 3, 4]))
    >>> ExactInference(model).query(["a"], evidence={"b": 0}).values.round(2).tolist()
    [0.25, 0.75]
    """

    memory_limit: float = MEMORY_LIMIT

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        check_number(self.memory_limit, "memory_limit", above=0)

    @over_time
    def sample(
        self,
        n_samples: int = 1,
        evidence: EvidenceLike = None,
        virtual_evidence: VirtualEvidenceLike = None,
        seed: SamplingSeed = "engine",
        *,
        do: InterventionLike = None,
    ) -> pd.DataFrame:
        """Return independent posterior samples: a row of state names each, a column per variable.

        `seed` is by default the engine's: an integer repeats the samples, and None or a `Generator`
        gives new ones on each call. The evidence and `do` are as in `infer`. In a Bayesian network
        only the evidence's ancestors need fit a junction tree. A network that is backed by arrays
        is sampled through its factor tables, which must fit in memory.
        """
        n_samples = check_count(n_samples, "n_samples")
        domain = self.network.domain
        n_bytes = SAMPLE_BYTES * n_samples * len(domain)
        check_memory(n_bytes, f"{n_samples:,} samples", self.memory_limit, "Ask for fewer at once.")
        engine, known = self._given(evidence, virtual_evidence, do)
        if isinstance(self.network, ArrayNetwork):
            engine = replace(self, model=self.network.to_tables())
        key = draw_key(np.random.default_rng(self._sampling_seed(seed)))
        return domain.frame(cast(DirectSampler, engine.solver).sample(n_samples, known, key))

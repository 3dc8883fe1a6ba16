"""The mixture of trees."""

from collections.abc import Iterable
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext._utils.checks import check_choice, check_count, check_memory, check_number, read_only
from pgm_ext._utils.frames import TableLike, as_row_weights, encode_table
from pgm_ext._utils.progress import showing_progress
from pgm_ext._utils.types import FloatArray, IntArray, Seed, Variable
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.results import Score
from pgm_ext.learning.em import ExpectationMaximization, check_em
from pgm_ext.learning.trees import tree_network
from pgm_ext.models.base import Model, given_estimator, mean_score
from pgm_ext.models.mixture_of_trees.fitting import Settings, fit_mixture, score_sizes
from pgm_ext.models.mixture_of_trees.network import MixtureNetwork
from pgm_ext.models.mixture_of_trees.parameters import MixtureParameters, normalize
from pgm_ext.models.mixture_of_trees.rows import distinct_rows
from pgm_ext.models.mixture_of_trees.training import INITS
from pgm_ext.networks.evidence import EvidenceLike, VirtualEvidenceLike
from pgm_ext.networks.forms import as_form


class MixtureOfTrees(Model[MixtureParameters]):
    """A weighted sum of tree-shaped networks over a table's columns.

    Empty cells are summed out exactly, in fitting too. Engines accept a fitted mixture, and see the
    choice of tree as one more variable, "component". An iteration of EM takes
    O(components × rows × columns²).

    Parameters
    ----------
    n_components
        The number of trees. Given several numbers, or "auto", `fit` takes the one that does best on
        a held-out fifth of the rows.
    shared_structure
        Give all the trees the same edges.
    shrinkage, equivalent_sample_size
        Each tree is smoothed with this many imaginary rows that are like the whole table's, and
        this many that are uniform. By default both are cross-validated.
    edge_penalty
        Leave out edges that gain less than this many nats per parameter, so that trees may be
        forests. By default it is cross-validated, unless both smoothings are given.
    init
        How EM starts: from a tree on each of some "clusters" of rows; from those, "annealed"; or
        from "random" trees. By default a trial on held-out rows decides.
    seed
        The source of the starts and of the held-out rows.

    Attributes
    ----------
    weights_, trees_
        The components' probabilities, and the components as pgmpy networks.
    n_components_, held_out_scores_
        The number of trees, and the mean held-out log-likelihood of each number that was tried.
    shrinkage_, equivalent_sample_size_
        The smoothing that was used.
    trace_, n_iter_, converged_
        The log-likelihood plus log prior after each iteration, and whether the tolerance was met.

    References
    ----------
    Meilă and Jordan (2000). Learning with mixtures of trees. JMLR 1.

    Examples
    --------
    >>> frame = pd.DataFrame([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]] * 50, columns=list("abc"))
    >>> model = MixtureOfTrees(2).fit(frame)  # no single tree can express c = a xor b
    >>> model.query(["c"], evidence={"a": 1, "b": 0}).values.round(2).tolist()
    [0.0, 1.0]
    """

    held_out_scores_: dict[int, float]
    shrinkage_: float
    equivalent_sample_size_: float

    _fit_options: ClassVar[tuple[str, ...]] = (
        "shared_structure",
        "shrinkage",
        "equivalent_sample_size",
        "edge_penalty",
        "init",
        "seed",
    )

    def __init__(
        self,
        n_components: int | Iterable[int] | Literal["auto"] = 2,
        *,
        shared_structure: bool = False,
        shrinkage: float | None = None,
        equivalent_sample_size: float | None = None,
        edge_penalty: float | None = None,
        init: Literal["annealed", "clusters", "random"] | None = None,
        seed: Seed = 0,
    ) -> None:
        self.n_components = _check_sizes(n_components)
        self.shared_structure = shared_structure
        self.shrinkage = shrinkage
        self.equivalent_sample_size = equivalent_sample_size
        self.edge_penalty = edge_penalty
        self.init = init
        self.seed = seed
        self._settings()

    def fit(
        self,
        frame: TableLike,
        y: object = None,
        *,
        estimator: ExpectationMaximization | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the trees by EM, and return the model.

        Parameters
        ----------
        frame
            Discrete columns, which may have empty cells.
        y
            Labels are ignored. An estimator may stand here instead.
        estimator
            Sets the restarts, stopping and workers. By default, the best of 16 starts on a
            small table, three on a larger one, and one on a very large one.
        sample_weight
            How many times each row counts. A Series is matched to the frame by its index.
        """
        estimator = _check_estimator(given_estimator(y, estimator))
        settings, size = self._settings(), self.n_components
        schema, codes = encode_table(frame)
        rows = distinct_rows(codes, as_row_weights(sample_weight, frame))
        rng, scores = np.random.default_rng(self.seed), {}
        with showing_progress(estimator is None or estimator.show_progress):
            if not isinstance(size, int):
                sizes = None if size == "auto" else size
                scores = score_sizes(schema, rows, sizes, settings, estimator, rng)
                size = max(scores, key=scores.__getitem__)
            fit, smoothing = fit_mixture(schema, rows, size, settings, estimator, rng)
        return self.adopt(
            fit,
            held_out_scores_=scores,
            shrinkage_=smoothing.shrinkage,
            equivalent_sample_size_=smoothing.uniform,
        )

    @property
    def n_components_(self) -> int:
        """The number of trees."""
        return len(self._fitted().weights)

    @property
    def weights_(self) -> FloatArray:
        """The probability of each component."""
        return read_only(self._fitted().weights.copy())

    @property
    def trees_(self) -> list[DiscreteBayesianNetwork]:
        """The components as pgmpy networks, built afresh on each access."""
        mixture = self._fitted()
        pairs = zip(mixture.parents, mixture.tables, strict=True)
        return [tree_network(mixture.schema, parents, tables) for parents, tables in pairs]

    def score_samples(self, frame: TableLike) -> FloatArray:
        """Return the log-likelihood of each row's filled cells."""
        mixture = self._fitted()
        return mixture.log_likelihoods(mixture.schema.encode(frame))

    def score(self, frame: TableLike, y: object = None) -> Score:
        """Return the mean log-likelihood, in nats per row. `y` is ignored."""
        return mean_score(self.score_samples(frame), "exact")

    def predict_proba(self, frame: TableLike) -> FloatArray:
        """Return the components' responsibilities for each row. Absent columns are summed out."""
        mixture = self._fitted()
        return normalize(mixture.log_joint(mixture.schema.encode(frame, partial=True)))[0]

    def predict(self, frame: TableLike) -> IntArray:
        """Return each row's most probable component."""
        return self.predict_proba(frame).argmax(axis=1)

    def sample(self, n_samples: int = 1, seed: Seed = None) -> pd.DataFrame:
        """Return random rows, with the table's names and dtypes.

        A `seed` repeats a draw; calls without one differ.
        """
        mixture, n_samples = self._fitted(), check_count(n_samples, "n_samples")
        n_bytes = n_samples * (18 * len(mixture.schema.columns) + 24)
        check_memory(n_bytes, f"{n_samples:,} samples")
        return mixture.schema.decode(mixture.draw(n_samples, self.generator(seed)))

    def query(
        self,
        variables: Iterable[Variable],
        evidence: EvidenceLike = None,
        virtual_evidence: VirtualEvidenceLike = None,
        joint: bool = True,
        show_progress: bool = True,
    ) -> DiscreteFactor | dict[Variable, DiscreteFactor]:
        """Return the exact conditional distribution of `variables`, as `ExactInference` does."""
        engine = ExactInference(self)
        return engine.query(variables, evidence, virtual_evidence, joint, show_progress)

    def _check_parameters(self, parameters: object) -> MixtureParameters:
        if not isinstance(parameters, MixtureParameters):
            raise TypeError(
                f"parameters_ must be another mixture's, not a {type(parameters).__name__}."
            )
        parameters.check()
        size, sizes = len(parameters.weights), self.n_components
        if sizes != "auto" and size not in np.atleast_1d(sizes):
            raise ValueError(f"parameters_ has {size} trees, but n_components is {sizes}.")
        return parameters

    def _settings(self) -> Settings:
        check_choice(self.shared_structure, "shared_structure", (False, True))
        check_choice(self.init, "init", (None, *INITS))
        for name in ("shrinkage", "edge_penalty"):
            if getattr(self, name) is not None:
                check_number(getattr(self, name), name, minimum=0)
        uniform = self.equivalent_sample_size
        if uniform is not None:
            check_number(uniform, "equivalent_sample_size", above=0)
        return Settings(
            self.shared_structure, self.edge_penalty, self.shrinkage, uniform, self.init
        )


@as_form.register
def _(model: MixtureOfTrees) -> MixtureNetwork:
    return MixtureNetwork(model._fitted())


def _check_sizes(n_components: object) -> int | tuple[int, ...] | Literal["auto"]:
    if isinstance(n_components, str):
        check_choice(n_components, "n_components, as a string,", ["auto"])
        return "auto"
    if not isinstance(n_components, Iterable):
        return check_count(n_components, "n_components")
    sizes = {check_count(size, "Each of n_components") for size in n_components}
    if not sizes:
        raise ValueError("n_components is empty; give the numbers to choose from.")
    return tuple(sorted(sizes))


def _check_estimator(estimator: object) -> ExpectationMaximization | None:
    check_em(estimator)
    assert isinstance(estimator, ExpectationMaximization | None)
    if estimator is not None and estimator.engine not in (None, ExactInference):
        raise ValueError("The E-step of a mixture of trees is always exact; leave out engine.")
    return estimator

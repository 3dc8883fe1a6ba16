"""The dynamic tree."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, NoReturn, Self, TypeVar, overload

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext._utils.checks import check_count, check_memory, check_shape, read_only
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.internals import Adjacency, LazyDirectedStorage
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.types import FloatArray, IntArray, Kind, Seed, State, Variable
from pgm_ext.errors import ApproximationWarning
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.forest.auto import plan_forest
from pgm_ext.inference.forest.fixed import draw_prior
from pgm_ext.inference.results import Score
from pgm_ext.learning.em import (
    EngineFactory,
    ExpectationMaximization,
    check_em,
    check_engine,
    weakest_kind,
)
from pgm_ext.models.base import Model
from pgm_ext.models.dynamic_tree import export, queries
from pgm_ext.models.dynamic_tree.leaves import (
    ImageLike,
    ImagesLike,
    Leaves,
    find_labels,
    is_stack,
    observe,
    read_leaves,
    read_pixels,
    split_batches,
    training_batches,
)
from pgm_ext.models.dynamic_tree.parameters import (
    OutputName,
    ShapeLike,
    TablesLike,
    TreeParameters,
    check_labels,
    check_parameters,
    regular_parameters,
)
from pgm_ext.models.dynamic_tree.queries import Images
from pgm_ext.models.dynamic_tree.seeding import seed_output
from pgm_ext.models.dynamic_tree.smoothing import Smoothing
from pgm_ext.models.dynamic_tree.training import Training
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestState, repeat_layers
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.lazy import LazyGraph

_Result = TypeVar("_Result")

_EXACT_BYTES_PER_LEAF = 2**15  # that a loop over images will spend on a junction tree
_IMAGE_BYTES, _FOREST_BYTES = 16, 2000  # per leaf of a sample


class Sample(NamedTuple):
    """Images, and the forest that made each."""

    images: NDArray[np.generic]
    forests: list[nx.DiGraph]


class DynamicTree(Model[TreeParameters], LazyGraph, LazyDirectedStorage, DiscreteBayesianNetwork):
    """A prior over forests in which each node picks its parent, and over the nodes' states.

    A node picks one of its candidates in the layer above, or none, by a softmax of affinities. It
    draws its state from a table given that parent's state, or else from a root prior (Williams and
    Adams, 1999). The leaves' states are the pixels, or choose the pixels' Gaussians.

    As a pgmpy network it is read-only, and built only when pgmpy asks. "x2_0_3" is node (0, 3) of
    layer 2, counting from the top; "z2_0_3" is its choice, a slot of its candidates or, last, none.

    Wherever a method takes an image, that is an array of states in the model's `shape`, with NaN or
    a mask on missing leaves, or an array of likelihoods with a further axis of K. Under a
    Gaussian output it is an array of real values, with any number of channels along a last axis.

    Parameters
    ----------
    shape
        (W,) or (H, W), of any size. Each layer halves the one below, rounding up, to a single node.
    n_states
        The number of states of every node, or a list with that of each layer, top first.
    span
        The number of nearest nodes along each axis that are candidates.
    roots
        Whether a node below the top may have no parent. With ``span=1, roots=False`` the model is a
        fixed quadtree.
    tied
        Whether the nodes of a layer share their table and root prior. Untied, the model learns what
        belongs where, which suits aligned images such as digits or faces.
    output
        "categorical" if the pixels are the leaves' states. "gaussian" gives each of those states a
        mean and a covariance over the channels, which `fit` learns.
    labels
        The value that stands for each of the leaves' K states in images. By default 0, 1, ...,
        unless `fit` finds K other values.
    seed
        The source of the starting points and draws of `fit`.

    Attributes
    ----------
    parameters_
        A `TreeParameters`. Before `fit`, children tend to copy parents, and to pick near ones.
        Others of the same layers and states may be assigned.
    trace_, n_iter_, converged_
        The objective after each EM iteration, their number, and whether the tolerance was met.
    kind_
        Whether the objective is "exact", a "lower_bound" or an "estimate" of the log-likelihood,
        less any penalty.

    References
    ----------
    Williams, C. K. I. and Adams, N. J. (1999). DTs: dynamic trees. NIPS 11.

    Examples
    --------
    >>> from pgm_ext.inference import LoopyBeliefPropagation
    >>> model = DynamicTree(shape=(6,), n_states=2)
    >>> network = model.given([0, 0, 0, 1, 1, np.nan])
    >>> LoopyBeliefPropagation(network).infer().marginals.argmax(axis=-1).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    shape: tuple[int, ...]
    n_states: int | tuple[int, ...]
    span: int | None  # None, as is `roots`, where the layers came from `from_parameters`
    roots: bool | None
    tied: bool
    output: OutputName
    labels: tuple[State, ...] | None
    kind_: Kind | None
    _editable_copy = "to_bayesian_network"
    _read_only = (*LazyGraph._read_only, "prior")

    def __init__(
        self,
        shape: ShapeLike,
        n_states: int | Sequence[int] = 2,
        *,
        span: int = 2,
        roots: bool = True,
        tied: bool = True,
        output: OutputName = "categorical",
        labels: Iterable[State] | None = None,
        seed: Seed = 0,
    ) -> None:
        origin = regular_parameters(shape, n_states, span, bool(roots), labels, tied, output)
        self._begin(origin, seed, int(span), bool(roots))

    @classmethod
    def from_parameters(
        cls,
        affinities: Iterable[ArrayLike],
        cpts: TablesLike,
        root_priors: TablesLike,
        *,
        output_means: ArrayLike | None = None,
        output_covariances: ArrayLike | None = None,
        shape: ShapeLike | None = None,
        labels: Iterable[State] | None = None,
        seed: Seed = 0,
    ) -> Self:
        """Return the model with the given layers and parameters.

        Each fit starts from these, and so does a clone. Its `span` and `roots` are None.

        Parameters
        ----------
        affinities
            Per layer below the top, top first: (n, n_above + 1) log-affinities, with "no parent"
            last and -inf for non-candidates. `fit` keeps a layer's equal affinities for parents
            equal, and likewise those for "no parent".
        cpts
            Per layer below the top, (J, K) as [parent, child], or (n, J, K) for a table a node; or
            one table for all.
        root_priors
            Per layer, (K,) or (n, K); or one for all.
        output_means, output_covariances
            For a Gaussian output: (K,), or (K, D) with channels; and a variance or a (D, D) matrix,
            for each of the leaves' states or one for all.
        shape
            How the leaves are laid out; by default (n,).
        labels, seed
            As in the constructor.
        """
        output = output_means, output_covariances
        origin = check_parameters(affinities, cpts, root_priors, shape, labels, *output)
        return cls._starting_from(origin, seed)

    @classmethod
    def _starting_from(
        cls, origin: TreeParameters, seed: Seed, span: int | None = None, roots: bool | None = None
    ) -> Self:
        model = object.__new__(cls)
        model._begin(origin, seed, span, roots)
        return model

    def _begin(
        self, origin: TreeParameters, seed: Seed, span: int | None, roots: bool | None
    ) -> None:
        """Set the options, and the parameters near which each fit starts."""
        LazyGraph.__init__(self)
        self.n_states = origin.sizes if len(set(origin.sizes)) > 1 else origin.n_states
        self.shape, self.labels = origin.shapes[-1], origin.labels
        self.tied, self.output = origin.tied, origin.output_name
        self.span, self.roots, self.seed = span, roots, seed
        self._origin = origin
        self._hold(origin)

    def _rebuilt(self, options: Mapping[str, Any]) -> Self:
        if self.span is not None:
            return super()._rebuilt(options)
        for name in ("shape", "n_states", "span", "roots", "tied", "output"):
            if not np.array_equal(np.ravel(options[name]), np.ravel(getattr(self, name))):
                raise ValueError(f"{name} cannot change, as the layers came from from_parameters.")
        labels = check_labels(options["labels"], self._origin.n_states, self.output)
        return self._starting_from(replace(self._origin, labels=labels), options["seed"])

    def _check_parameters(self, parameters: object) -> TreeParameters:
        origin = self._origin
        if not isinstance(parameters, TreeParameters) or type(parameters) is not type(origin):
            raise TypeError(
                f"parameters_ must be a {type(origin).__name__}, not a {type(parameters).__name__}."
            )
        if parameters.shapes != origin.shapes:
            raise ValueError(
                f"parameters_ must have the layers {origin.shapes}, not {parameters.shapes}."
            )
        parameters.check()
        for mine, theirs in zip(origin.tables(), parameters.tables(), strict=True):
            check_shape(theirs, "A layer's cpts with its root prior", mine.shape)
        if parameters.output_name != self.output:
            raise ValueError(f"parameters_ must have a {self.output} output, as the model has.")
        return parameters

    def _hold(self, parameters: TreeParameters) -> None:
        super()._hold(parameters)
        self._drop_conversions()

    def fit(
        self,
        images: ImagesLike,
        estimator: ExpectationMaximization | None = None,
        *,
        warm_start: bool = False,
    ) -> Self:
        """Learn the tables, root priors, affinities and any Gaussians by EM; return the model.

        With untied tables, layers of different sizes or a Gaussian output, a weak prior smooths the
        parameters, and the objective includes its penalty.

        Parameters
        ----------
        images
            An array with a first axis over the images, or a list of them.
        estimator
            Its E-step is by default exact where that is cheap. Otherwise it is belief
            propagation, with Gibbs sampling for the counts that loops would bias. A mean field
            guarantees progress on a bound, but the bound can prefer a model with no dependence
            at all. `AutoInference` stands for the default.
        warm_start
            Start from the present parameters, rather than near those the model was built with.
        """
        estimator = choose_estimator(estimator)
        task, leaves = self._training(images, warm_start)
        if estimator.engine is None and self._plan()[0] is ExactInference:
            estimator = replace(estimator, engine=ExactInference)
        fit = estimator.run(task, training_batches(leaves, max(task.origin.sizes)), self.seed)
        return self.adopt(fit, kind_=fit.kind)

    def given(self, leaves: ImageLike) -> LayeredForest:
        """Return the Markov network over every node and choice, given one image.

        Any engine runs on it, and its partition function is the image's likelihood.
        """
        read = read_leaves(leaves, self.parameters_, "leaves", several=False)
        layers = observe(self.prior.layers, read, self.parameters_.output)
        return LayeredForest(layers, self.parameters_.labels)

    def score(
        self, images: ImagesLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> Score:
        """Return the mean log-likelihood of some images, in nats: a float with a `kind`.

        `engine` is an engine class, or a `functools.partial` of one. By default, as with
        `AutoInference`, the score is exact where that is cheap, and otherwise the Bethe estimate
        with an `ApproximationWarning`. `n_jobs` workers share the images.
        """
        return self._score(self._read(images), engine, n_jobs)

    def score_samples(
        self, images: ImagesLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> FloatArray:
        """Return the log-likelihood of each image. The options are those of `score`."""
        return np.concatenate(self._each(queries.each_score, self._read(images), engine, n_jobs))

    def predict_proba(
        self, images: ImagesLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> FloatArray:
        """Return the posterior of each pixel's state, as (n_images, *shape, K).

        An observed label is certain. The options are those of `score`.
        """
        return self._marginals(self._read(images), engine, n_jobs)

    def impute(
        self, image: ImagesLike, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> NDArray[np.generic]:
        """Return a copy of an image, or of a stack of them, with the missing pixels filled in.

        A label becomes the most probable one, and a real value its posterior mean. The options are
        those of `score`. Sweeps go on until the slowest hole settles, so the time can grow faster
        than the image.

        Examples
        --------
        >>> DynamicTree((4,), 2, span=1).impute([0, np.nan, np.nan, 1]).tolist()
        [0, 0, 1, 1]
        """
        several = is_stack(image, self.parameters_, "image")
        filled = self._filled(self._read(image, several=several), engine, n_jobs)
        return filled if several else filled[0]

    @overload
    def sample(
        self, n_images: int, seed: Seed = None, *, return_forests: Literal[False] = False
    ) -> NDArray[np.generic]: ...

    @overload
    def sample(
        self, n_images: int, seed: Seed = None, *, return_forests: Literal[True]
    ) -> Sample: ...

    def sample(
        self, n_images: int, seed: Seed = None, *, return_forests: bool = False
    ) -> NDArray[np.generic] | Sample:
        """Draw images, as an (n_images, *shape) array of labels, or real values and any channels.

        With `return_forests`, the result is a pair of the `images` and their `forests`: networkx
        graphs with edges from parent to child, whose nodes have their states as `label`. Without
        a `seed`, each call draws afresh.
        """
        n_images, prior = check_count(n_images, "n_images"), self.prior
        per_leaf = self._pixel_bytes() + _FOREST_BYTES * return_forests
        check_memory(per_leaf * n_images * math.prod(self.shape), f"{n_images:,} samples")
        rng, images, forests = self.generator(seed), [], []
        for batch in split_batches(np.broadcast_to(0, (n_images, math.prod(self.shape)))):
            drawn = draw_prior(repeat_layers(prior.layers, len(batch)), rng)
            images.append(drawn.states[-1].reshape(-1, *self.shape))
            for i in range(len(batch) if return_forests else 0):
                parts = (tuple(x.reshape(len(batch), -1)[i] for x in part) for part in drawn)
                forests.append(prior.to_digraph(ForestState(*parts)))
        pixels = self._draw_pixels(np.concatenate(images), rng)
        return Sample(pixels, forests) if return_forests else pixels

    @cached_property
    def prior(self) -> LayeredForest:
        """The network in which nothing is observed; engines run on it when given the model."""
        return LayeredForest(self.parameters_.layers(), self.parameters_.labels)

    @cached_property
    def domain(self) -> Domain:  # type: ignore[override]
        """The variables and their states."""
        return self.prior.domain

    @cached_property
    def cpds(self) -> tuple[TabularCPD, ...]:
        """The CPDs, as pgmpy holds them. A node's grows exponentially with its candidates."""
        cpds = tuple(export.tabulate(self.prior))
        for cpd in cpds:
            read_only(cpd.values)
        return cpds

    @property
    def cardinalities(self) -> dict[Variable, int]:
        """The number of states of each variable."""
        return dict(self.get_cardinality())

    def to_bayesian_network(self) -> DiscreteBayesianNetwork:
        """Return a plain pgmpy network, which can be edited."""
        network = DiscreteBayesianNetwork()
        network.cpds = export.tabulate(self.prior)
        network.add_nodes_from(self.nodes)
        nx.DiGraph.add_edges_from(network, self.edges)  # pgmpy's would search for a cycle each time
        return network

    def do(
        self, nodes: Variable | Iterable[Variable], inplace: bool = False
    ) -> DiscreteBayesianNetwork:
        """Return a plain pgmpy network with the edges into `nodes` cut."""
        if inplace:
            self._refuse_edit()
        return self.to_bayesian_network().do(nodes)

    def simulate(self, *args: object, **kwargs: object) -> pd.DataFrame:
        """Run pgmpy's simulation, which edits its network, on a plain copy."""
        return self.to_bayesian_network().simulate(*args, **kwargs)

    def save(self, *args: object, **kwargs: object) -> NoReturn:
        """Refuse pgmpy's formats, which would drop the parameters and labels."""
        raise TypeError(
            "pgmpy's formats cannot hold this model. Use pgm_ext.save(model, path), or "
            "to_bayesian_network().save(path) for its tables alone."
        )

    @staticmethod
    def load(*args: object, **kwargs: object) -> NoReturn:
        """Refuse pgmpy's formats."""
        raise TypeError("pgmpy's formats cannot hold this model. Use pgm_ext.load(path).")

    @staticmethod
    def _empty() -> DiscreteBayesianNetwork:
        return DiscreteBayesianNetwork()

    def _list_neighbours(self) -> Adjacency:
        names = list(self)
        parents: Adjacency = {name: {} for name in names}
        for _, _, (node, *family) in export.families(self.prior):
            parents[names[node]] = {names[parent]: {"weight": None} for parent in family}
        return parents

    def _training(self, images: ImagesLike, warm_start: bool) -> tuple[Training, Leaves]:
        """Read the images of a fit, and settle where it starts and under what prior."""
        origin = self.parameters_ if warm_start else self._origin
        is_open = not warm_start and self.span is not None  # no parameter has been given or learned
        leaves: Leaves
        if origin.output is None:
            origin = replace(origin, labels=origin.labels or find_labels(images, origin))
            leaves = read_leaves(images, origin, "images", several=True)
        else:
            settled = None if is_open else origin.output.channels
            leaves, channels = read_pixels(images, self.shape, settled, "images", several=True)
        split_batches(leaves)  # which refuses an empty stack
        if origin.output is not None and is_open:
            rng = np.random.default_rng(self.seed)
            origin = replace(origin, output=seed_output(leaves, channels, origin.n_states, rng))
        task = Training.on(origin, len(leaves), jitter=not warm_start, seed=self.seed)
        if origin.is_uniform and origin.output is None:
            return task, leaves
        clusters = is_open and not origin.is_uniform
        return replace(task, smoothing=Smoothing.of(origin, leaves), clusters=clusters), leaves

    def _read(self, images: ImagesLike, *, several: bool = True) -> Images:
        name = "images" if several else "image"
        leaves = read_leaves(images, self.parameters_, name, several=several)
        return Images(self.prior.layers, leaves, self.parameters_.output)

    def _named(self, states: IntArray) -> NDArray[np.generic]:
        labels = self.parameters_.labels
        return states if labels is None else pd.Series(list(labels)).to_numpy()[states]

    def _draw_pixels(self, states: IntArray, rng: np.random.Generator) -> NDArray[np.generic]:
        output = self.parameters_.output
        return self._named(states) if output is None else output.draw(states, rng)

    def _pixel_bytes(self) -> int:
        output = self.parameters_.output
        return _IMAGE_BYTES * (1 if output is None else 1 + output.centres.shape[1])

    def _filled(
        self, images: Images, engine: EngineFactory | None, n_jobs: int | None
    ) -> NDArray[np.generic]:
        pixels = np.concatenate(self._each(queries.filled, images, engine, n_jobs, scoring=False))
        if images.output is None:
            return self._named(pixels.astype(np.intp).reshape(-1, *self.shape))
        return pixels.reshape(-1, *self.shape, *images.output.channels)

    def _score(self, images: Images, engine: EngineFactory | None, n_jobs: int | None) -> Score:
        totals = self._each(queries.total_score, images, engine, n_jobs)
        kind = weakest_kind([total.kind for total in totals])
        return Score(math.fsum(totals) / len(images.leaves), kind)

    def _marginals(
        self, images: Images, engine: EngineFactory | None, n_jobs: int | None
    ) -> FloatArray:
        n_bytes = 16 * math.prod(images.leaves.shape[:2]) * self.parameters_.n_states
        check_memory(n_bytes, f"The marginals of {len(images.leaves):,} images")
        parts = self._each(queries.marginals, images, engine, n_jobs, scoring=False)
        return np.concatenate(parts).reshape(-1, *self.shape, self.parameters_.n_states)

    def _each(
        self,
        work: Callable[[EngineFactory, Images], _Result],
        images: Images,
        engine: EngineFactory | None,
        n_jobs: int | None,
        *,
        scoring: bool = True,
    ) -> list[_Result]:
        """Do the `work` on each batch, and warn if the default engine is not exact."""
        check_engine(engine)
        batches, caveat = images.batches(), None
        if engine is None or _is_auto(engine):
            engine, caveat = self._plan(scoring=scoring)
        results = parallel_map(partial(work, engine), batches, n_jobs, "Images")
        if caveat is not None:
            warn(caveat, ApproximationWarning)
        return results

    def _plan(self, *, scoring: bool = True) -> tuple[EngineFactory, str | None]:
        """Choose an engine for batches of images, with a warning unless it is exact."""
        engine, obstacle = plan_forest(self.prior, _EXACT_BYTES_PER_LEAF * math.prod(self.shape))
        what = "This score is an estimate and no bound" if scoring else "This is an approximation"
        return engine, obstacle and f"{what}: {obstacle}."

    def __repr__(self) -> str:
        n_layers = len(self.parameters_.shapes)
        return f"<{type(self).__name__} of {n_layers} layers over {self.shape}, K={self.n_states}>"

    __str__ = __repr__

    add_cpds = remove_cpds = fit_update = LazyGraph._refuse_edit


def choose_estimator(estimator: ExpectationMaximization | None) -> ExpectationMaximization:
    """Return the estimator for `fit`, whose engine is None if the model is to choose."""
    check_em(estimator)
    estimator = estimator or ExpectationMaximization()
    return replace(estimator, engine=None) if _is_auto(estimator.engine) else estimator


def _is_auto(engine: EngineFactory | None) -> bool:
    """Say whether an engine leaves every choice open.

    `AutoInference` would spend a whole query's budget on each batch, so the model plans once for
    all. Given options of its own, it runs as given.
    """
    if isinstance(engine, partial) and not engine.keywords:
        engine = engine.func
    return engine is AutoInference


@as_form.register
def _(model: DynamicTree) -> LayeredForest:
    return model.prior

"""The dynamic tree."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn, Self

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext._utils.checks import check_count, check_memory, read_only
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.parallel import parallel_map
from pgm_ext._utils.types import Seed, State, Variable
from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.forest.auto import plan_forest
from pgm_ext.inference.forest.fixed import draw_prior
from pgm_ext.inference.results import Score
from pgm_ext.learning.em import (
    EngineFactory,
    ExpectationMaximization,
    Fit,
    check_em,
    check_engine,
    weakest_kind,
)
from pgm_ext.models.dynamic_tree import export
from pgm_ext.models.dynamic_tree.leaves import find_labels, observe, read_leaves, split_batches
from pgm_ext.models.dynamic_tree.parameters import (
    TreeParameters,
    check_parameters,
    regular_parameters,
)
from pgm_ext.models.dynamic_tree.training import Training
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer, ForestState, repeat_layers
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.lazy import LazyGraph

_EXACT_BYTES_PER_LEAF = 2**15  # that `fit` and `score` will spend on a junction tree


class Sample(NamedTuple):
    """Images, and the forest that made each."""

    images: NDArray[Any]
    forests: list[nx.DiGraph]


class DynamicTree(LazyGraph, DiscreteBayesianNetwork):
    """A prior over forests in which each node picks its parent, and over the nodes' states.

    A node picks one of its candidates in the layer above, or none, by a softmax of affinities. It
    draws its state from its layer's table given that parent's state, or else from the layer's root
    prior (Williams and Adams, 1999). The leaves are the pixels.

    As a pgmpy network it is read-only, and built only when pgmpy asks. "x2_0_3" is node (0, 3) of
    layer 2, counting from the top; "z2_0_3" is its choice, a slot of its candidates or, last, none.

    Wherever a method takes an image, that is an array of states in the model's `shape`, with NaN or
    a mask on missing leaves, or an array of likelihoods with a further axis of K.

    Parameters
    ----------
    shape
        (W,) or (H, W), of any size. Each layer halves the one below, rounding up, to a single node.
    n_states
        K, the number of states of every node.
    span
        The number of nearest nodes along each axis that are candidates.
    roots
        Whether a node below the top may have no parent. With ``span=1, roots=False`` the model is a
        fixed quadtree.
    labels
        The value that stands for each state in images. By default 0, 1, ..., unless `fit` finds K
        other values.
    seed
        The source of the starting points and draws of `fit`.

    Attributes
    ----------
    parameters_
        A `TreeParameters`. Before `fit`, children tend to copy parents, and to pick near ones.
        Others of the same layers and states may be assigned.
    trace_, kind_, converged_
        The objective after each EM iteration, whether it is "exact", a "lower_bound" or an
        "estimate" of the log-likelihood, and whether the tolerance was met.

    Examples
    --------
    >>> from pgm_ext.inference import LoopyBeliefPropagation
    >>> model = DynamicTree(shape=(6,), n_states=2)
    >>> network = model.given([0, 0, 0, 1, 1, np.nan])
    >>> LoopyBeliefPropagation(network).infer().marginals.argmax(axis=-1).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    parameters_: TreeParameters
    shape: tuple[int, ...]
    n_states: int
    _editable_copy = "to_bayesian_network"
    _read_only = (*LazyGraph._read_only, "shape", "n_states", "span", "roots", "labels", "prior")

    def __init__(
        self,
        shape: int | Sequence[int],
        n_states: int = 2,
        *,
        span: int = 2,
        roots: bool = True,
        labels: Iterable[State] | None = None,
        seed: Seed = 0,
    ) -> None:
        self._begin(regular_parameters(shape, n_states, span, bool(roots), labels), seed)

    @classmethod
    def from_parameters(
        cls,
        affinities: Any,
        cpts: Any,
        root_priors: Any,
        *,
        shape: Sequence[int] | None = None,
        labels: Iterable[State] | None = None,
        seed: Seed = 0,
    ) -> Self:
        """Return the model with the given layers and parameters.

        Parameters
        ----------
        affinities
            Per layer below the top, top first: (n, n_above + 1) log-affinities, with "no parent"
            last and -inf for non-candidates. `fit` keeps a layer's equal affinities for parents
            equal, and likewise those for "no parent".
        cpts
            Per layer below the top, (K, K) as [parent, child]; or one table for all.
        root_priors
            Per layer, (K,); or one for all.
        shape
            How the leaves are laid out; by default (n,).
        labels, seed
            As in the constructor.
        """
        model = object.__new__(cls)
        model._begin(check_parameters(affinities, cpts, root_priors, shape, labels), seed)
        return model

    def _begin(self, parameters: TreeParameters, seed: Seed) -> None:
        LazyGraph.__init__(self)
        self._origin, self.seed = parameters, seed
        shape, n_states = parameters.shapes[-1], parameters.n_states
        self.__dict__.update(parameters_=parameters, shape=shape, n_states=n_states)

    def __setattr__(self, name: str, value: Any) -> None:
        """Check new `parameters_`, and drop whatever was built from the old ones."""
        if name == "parameters_":
            self._origin.check_replacement(value)
            state = self.__getstate__()
            self.__dict__.clear()
            self.__dict__.update(state)
        super().__setattr__(name, value)

    def fit(
        self,
        images: Any,
        estimator: ExpectationMaximization | None = None,
        *,
        warm_start: bool = False,
    ) -> Self:
        """Learn the tables, root priors and tied affinities by EM, and return the model.

        Parameters
        ----------
        images
            An array with a first axis over the images, or a list of them.
        estimator
            Its E-step is by default exact where that is cheap. Otherwise it is belief
            propagation, with Gibbs sampling for the counts that loops would bias. A mean field
            guarantees progress on a bound, but the bound can prefer a model with no dependence
            at all.
        warm_start
            Start from the present parameters, rather than near those the model was built with.
        """
        check_em(estimator)
        origin = self.parameters_ if warm_start else self._origin
        if origin.labels is None:
            origin = replace(origin, labels=find_labels(images, origin))
        leaves = read_leaves(images, origin, "images", several=True)
        batches, estimator = split_batches(leaves), estimator or ExpectationMaximization()
        if estimator.engine is None and self._plan(leaves)[0] is ExactInference:
            estimator = replace(estimator, engine=ExactInference)
        task = Training.on(origin, len(leaves), jitter=not warm_start, seed=self.seed)
        return self._adopt(estimator.run(task, batches, self.seed))

    def _adopt(self, fit: Fit[Any]) -> Self:
        """Take on the result of EM."""
        self.parameters_, self.trace_, self.kind_ = fit.parameters, fit.trace, fit.kind
        self.converged_ = fit.convergence.converged
        return self

    def given(self, leaves: Any) -> LayeredForest:
        """Return the Markov network over every node and choice, given one image.

        Any engine runs on it, and its partition function is the image's likelihood.
        """
        read = read_leaves(leaves, self.parameters_, "leaves", several=False)
        return LayeredForest(observe(self.prior.layers, read), self.parameters_.labels)

    def score(
        self, images: Any, *, engine: EngineFactory | None = None, n_jobs: int | None = None
    ) -> Score:
        """Return the mean log-likelihood of some images, in nats: a float with a `kind`.

        `engine` is an engine class, or a `functools.partial` of one. By default the score is exact
        where that is cheap, and otherwise the Bethe estimate with an `ApproximationWarning`.
        `n_jobs` workers share the images.
        """
        check_engine(engine)
        leaves = read_leaves(images, self.parameters_, "images", several=True)
        batches, obstacle = split_batches(leaves), None
        if engine is None:
            engine, obstacle = self._plan(leaves)
        task = partial(_score_batch, self.prior.layers, engine)
        totals, kinds = zip(*parallel_map(task, batches, n_jobs, "Images"), strict=True)
        if obstacle is not None:
            warn(f"This score is an estimate and no bound: {obstacle}.", ApproximationWarning)
        return Score(math.fsum(totals) / len(leaves), weakest_kind(kinds))

    def sample(self, n_images: int, seed: Seed = None, *, return_forests: bool = False) -> Any:
        """Draw images, as an (n_images, *shape) array of labels.

        With `return_forests`, the result is a pair of the `images` and their `forests`: networkx
        graphs with edges from parent to child, whose nodes have their states as `label`. Without
        a `seed`, each call draws afresh.
        """
        n_images, prior = check_count(n_images, "n_images"), self.prior
        per_leaf = 2000 if return_forests else 16
        check_memory(per_leaf * n_images * math.prod(self.shape), f"{n_images:,} samples")
        rng, images, forests = np.random.default_rng(seed), [], []
        for batch in split_batches(np.broadcast_to(0, (n_images, math.prod(self.shape)))):
            drawn = draw_prior(repeat_layers(prior.layers, len(batch)), rng)
            images.append(drawn.states[-1].reshape(-1, *self.shape))
            for i in range(len(batch) if return_forests else 0):
                parts = (tuple(x.reshape(len(batch), -1)[i] for x in part) for part in drawn)
                forests.append(prior.to_digraph(ForestState(*parts)))
        states = np.concatenate(images)
        if prior.labels is not None:
            states = pd.Series(list(prior.labels)).to_numpy()[states]
        return Sample(states, forests) if return_forests else states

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

    def do(self, nodes: Any, inplace: bool = False) -> DiscreteBayesianNetwork:
        """Return a plain pgmpy network with the edges into `nodes` cut."""
        if inplace:
            self._refuse_edit()
        return self.to_bayesian_network().do(nodes)

    def simulate(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """Run pgmpy's simulation, which edits its network, on a plain copy."""
        return self.to_bayesian_network().simulate(*args, **kwargs)

    def save(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse pgmpy's formats, which would drop the parameters and labels."""
        raise TypeError(
            "pgmpy's formats cannot hold this model. Use pgm_ext.save(model, path), or "
            "to_bayesian_network().save(path) for its tables alone."
        )

    @staticmethod
    def load(*args: Any, **kwargs: Any) -> NoReturn:
        """Refuse pgmpy's formats."""
        raise TypeError("pgmpy's formats cannot hold this model. Use pgm_ext.load(path).")

    @staticmethod
    def _empty() -> DiscreteBayesianNetwork:
        return DiscreteBayesianNetwork()

    @cached_property
    def _pred(self) -> dict[Variable, dict[Variable, dict[str, Any]]]:
        names = list(self._node)
        parents: dict[Variable, dict[Variable, dict[str, Any]]] = {name: {} for name in names}
        for _, _, (node, *family) in export.families(self.prior):
            parents[names[node]] = {names[parent]: {"weight": None} for parent in family}
        return parents

    @cached_property
    def _succ(self) -> dict[Variable, dict[Variable, dict[str, Any]]]:
        children: dict[Variable, dict[Variable, dict[str, Any]]] = {name: {} for name in self._node}
        for child, parents in self._pred.items():
            for parent, attributes in parents.items():
                children[parent][child] = attributes
        return children

    @cached_property
    def _adj(self) -> dict[Variable, dict[Variable, dict[str, Any]]]:
        return self._succ

    def _plan(self, leaves: NDArray[Any]) -> tuple[EngineFactory, str | None]:
        """Choose an engine for batches of these images, and say why it is not exact."""
        return plan_forest(self.prior, _EXACT_BYTES_PER_LEAF * leaves.shape[1])

    def __repr__(self) -> str:
        n_layers = len(self.parameters_.shapes)
        return f"<{type(self).__name__} of {n_layers} layers over {self.shape}, K={self.n_states}>"

    __str__ = __repr__

    add_cpds = remove_cpds = fit_update = LazyGraph._refuse_edit


def _score_batch(
    layers: Sequence[ForestLayer], engine: EngineFactory, batch: NDArray[Any]
) -> tuple[float, Any]:
    try:
        posterior = engine(LayeredForest(observe(layers, batch))).infer()
    except ImpossibleEvidenceError:
        return -math.inf, "exact"
    if posterior.log_partition is None:
        raise TypeError(f"{posterior.method} gives no likelihood; choose another engine.")
    return posterior.log_partition, posterior.kind


@as_form.register
def _(model: DynamicTree) -> LayeredForest:
    return model.prior

"""The result of inference on a layered forest."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import networkx as nx
import numpy as np
from scipy.sparse import csr_array

from pgm_ext._utils.types import FloatArray, IntArray
from pgm_ext.inference.results import Posterior
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestState, root_labels


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ForestPosterior(Posterior):
    """A `Posterior` that also describes the forest. Its `marginals` are those of the leaves.

    Examples
    --------
    >>> from pgm_ext.inference import ExactInference
    >>> from pgm_ext.models import DynamicTree
    >>> posterior = ExactInference(DynamicTree((4,), 2).given([0, 0, 1, 1])).infer()
    >>> list(posterior.forest().successors("x1_1"))
    ['x2_2', 'x2_3']
    """

    network: LayeredForest

    @classmethod
    def of(
        cls, posterior: Posterior, network: LayeredForest, **more: tuple[FloatArray, ...]
    ) -> Self:
        """Return a plain posterior over the variables of `network` as one of this class."""
        parts = {field.name: getattr(posterior, field.name) for field in fields(Posterior)}
        parts.update(more, beliefs=posterior.rows())
        return cls(**parts, network=network)

    @cached_property
    def node_marginals(self) -> tuple[FloatArray, ...]:
        """The marginals of every layer, top first: the layer's shape and an axis of K."""
        beliefs, _ = self.network.split_beliefs(self.beliefs)
        layers = self.network.layers
        return tuple(
            m.T.reshape(*layer.shape, -1) for m, layer in zip(beliefs, layers, strict=True)
        )

    @cached_property
    def parents(self) -> tuple[FloatArray, ...]:
        """Per layer below the top, (n, C + 1): each slot's probability, and last "no parent"."""
        _, choices = self.network.split_beliefs(self.beliefs)
        return tuple(layer.T for layer in choices[1:])

    @cached_property
    def candidates(self) -> tuple[IntArray, ...]:
        """Per layer below the top, (n, C): the node above in each slot, or -1 if it is empty."""
        return tuple(
            np.where(layer.is_edge, layer.candidates, -1).T.astype(np.intp)
            for layer in self.network.layers[1:]
        )

    def parent_matrices(self) -> tuple[csr_array, ...]:
        """Return `parents` laid out as affinities are: sparse, (n, n_above + 1)."""
        matrices = []
        layers = self.network.layers
        for above, slots, values in zip(layers[:-1], self.candidates, self.parents, strict=True):
            columns = np.column_stack([slots, np.full(len(slots), above.n_nodes)])
            kept = np.nonzero(columns >= 0)
            shape = (len(slots), above.n_nodes + 1)
            matrices.append(csr_array((values[kept], (kept[0], columns[kept])), shape=shape))
        return tuple(matrices)

    def forest_state(self) -> ForestState:
        """Return each node's most probable choice and state, taken one at a time."""
        return self.network.split_state(self.modes())

    def forest(self) -> nx.DiGraph:
        """Return the forest in which each node has its most probable parent.

        Edges run from parent to child. A node has its `layer`, its flat `index` there, and its
        most probable state as `label`.
        """
        return self.network.to_digraph(self.forest_state())

    def segmentation(self) -> IntArray:
        """Return, in the shape of the leaves, the number of each one's tree in `forest`."""
        return root_labels(self.network.layers, self.forest_state().choices)

"""What a dynamic network has learned, or was given."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pgm_ext._kernels import tables_slices
from pgm_ext._utils.numerics import draw_key, offsets_of
from pgm_ext._utils.stored import check_distributions, check_names, check_type, check_weights
from pgm_ext._utils.timeline import Step
from pgm_ext.networks.slices import Cells, Slices, slice_nodes


@dataclass(frozen=True, eq=False)
class DynamicParameters(Slices):
    """The CPDs of both slices, and the time between two steps if a fit has found one."""

    step: Step | None = None

    def checked(self) -> Self:
        """Return these parameters, unless their tables do not suit their states and parents."""
        for name, states in zip(self.names, self.states, strict=True):
            check_names(states, f"The states of {name!r}", len(states) or 1)
        check_weights(self.values, "values", (int(self.graph.offsets[-1]),))
        for place, node in enumerate(slice_nodes(self.names)):
            table = self.graph.table(place, self.values)
            check_distributions(table, f"the CPD of {node!r}", table.shape)
        if self.step is not None:
            check_type(self.step, "step", Step)
            self.step.check()
        return self

    def simulate(self, n_steps: int, rng: np.random.Generator) -> Cells:
        """Draw a sequence, each variable after its parents."""
        graph, cells = self.graph, np.empty((len(self.names), n_steps), np.int32)
        parents = np.array([parent for family in self.parents for parent in family], np.intp)
        ends, sizes = offsets_of(list(map(len, self.parents))), np.array(graph.sizes, np.intp)
        tables_slices.simulate(
            graph.order, sizes, parents, ends, self.values, graph.offsets, cells, draw_key(rng)
        )
        return cells

"""The queries on one sequence: exact where the interface is narrow, and else approximate."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
import pandas as pd

from pgm_ext._utils.checks import check_memory
from pgm_ext._utils.convergence import warn
from pgm_ext._utils.states import MISSING
from pgm_ext._utils.timeline import next_labels
from pgm_ext._utils.types import FloatArray, Kind, Variable
from pgm_ext.errors import ApproximationWarning, ImpossibleEvidenceError, TooLargeError
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.results import IMPOSSIBLE, Score
from pgm_ext.inference.slices.circuit import Clusters, compile_slices
from pgm_ext.inference.slices.passes import ImpossibleStepError, SlicePasses, Targets
from pgm_ext.inference.slices.wide import wide_engine
from pgm_ext.learning.em import EngineFactory
from pgm_ext.models.dynamic_network.sequences import Observed, lay_out, state_frame
from pgm_ext.networks.slices import Slices
from pgm_ext.networks.unrolled import UnrolledNetwork

Variables: TypeAlias = Iterable[Variable] | None
ClusterNames: TypeAlias = Iterable[Iterable[Variable]] | None


def slice_passes(slices: Slices, clusters: Clusters | None = None) -> SlicePasses | None:
    """Return the passes along a sequence, or None if the slice is too wide for them."""
    circuits = compile_slices(slices.graph, clusters)
    return None if circuits is None else SlicePasses(circuits, slices.values)


def read_clusters(slices: Slices, clusters: ClusterNames) -> Clusters | None:
    """Return the parts into which clusters cut the interface; a variable in none is alone."""
    if clusters is None:
        return None
    interface, parts = slices.graph.interface, []
    left = {name: place for place, name in enumerate(slices.names)}
    for cluster in clusters:
        if isinstance(cluster, str) or not isinstance(cluster, Iterable):
            raise TypeError('clusters must be lists of variables, such as [["a", "b"], ["c"]].')
        try:
            parts.append(tuple(sorted({left.pop(name) for name in cluster} & set(interface))))
        except KeyError as error:
            raise ValueError(f"In clusters, {error} comes twice or is no variable.") from None
    return (*filter(None, parts), *((v,) for v in left.values() if v in interface))


def plan_filter(
    slices: Slices, clusters: Clusters | None, observed: Collection[int] = ()
) -> tuple[Clusters | None, Kind]:
    """Return the parts onto which filtering projects, or None for no projection, and its kind.

    Projection loses nothing of the variables that are `observed` at every step.
    """
    graph, asked = slices.graph, clusters is not None
    if clusters is None:
        if compile_slices(graph, None):
            return None, "exact"
        alone = tuple((v,) for v in graph.interface if v in observed)
        rest = tuple(v for v in graph.interface if v not in observed)
        if alone and compile_slices(graph, lossless := (*alone, rest) if rest else alone):
            return lossless, "exact"
        clusters = tuple((v,) for v in graph.interface)
    chosen = clusters if len(clusters) > 1 else None
    if not compile_slices(graph, chosen):
        raise TooLargeError(
            "A slice is too densely linked to be filtered with its interface in these clusters. "
            "Choose smaller ones if there are any, or run an engine on given(frame)."
        )
    if not asked:
        _warn_wide("filtering projects it onto single variables")
    return chosen, "estimate" if chosen else "exact"


def filtered(
    slices: Slices,
    sequence: Observed,
    n_ahead: int,
    variables: Variables,
    clusters: Clusters | None,
) -> pd.DataFrame:
    """Return each row's marginals given the rows so far, or else those of `n_ahead` more steps."""
    cells = sequence.cells
    complete = np.flatnonzero(cells.min(axis=1) >= 0).tolist() if n_ahead <= 1 else []
    clusters, kind = plan_filter(slices, clusters, set(complete))
    passes = slice_passes(slices, clusters)
    assert passes is not None
    targets, labels = _targets(slices, n_ahead or cells.shape[1], variables)
    with _naming_the_step(slices, sequence):
        belief = passes.advance(passes.origin, cells, None if n_ahead else targets)
    if not n_ahead:
        return _frame(targets.marginals[sequence.rows], sequence.index, labels, kind)
    passes.advance(belief, np.full((len(cells), n_ahead), MISSING, np.int32), targets)
    index = next_labels(sequence.index, sequence.step, n_ahead, regular=sequence.steps is None)
    return _frame(targets.marginals, index, labels, kind)


def smoothed(
    slices: Slices, sequence: Observed, variables: Variables, engine: EngineFactory | None
) -> pd.DataFrame:
    """Return each row's marginals given the whole sequence."""
    targets, labels = _targets(slices, sequence.cells.shape[1], variables)
    kind: Kind = "exact"
    with _naming_the_step(slices, sequence):
        if engine is None and (passes := slice_passes(slices)):
            passes.smooth(sequence.cells, targets)
        else:
            network, runner = _engine(slices, sequence, engine)
            posterior = runner.infer()
            _spread(network, posterior.rows(), targets)
            kind = _noted(posterior.kind == "exact", engine)
    return _frame(targets.marginals[sequence.rows], sequence.index, labels, kind)


def decoded(slices: Slices, sequence: Observed, engine: EngineFactory | None) -> pd.DataFrame:
    """Return the sequence completed with its most probable joint state."""
    kind: Kind = "exact"
    with _naming_the_step(slices, sequence):
        if engine is None and (passes := slice_passes(slices)):
            path = passes.decode(sequence.cells)
        else:
            (network, runner), path = _engine(slices, sequence, engine), sequence.cells.copy()
            path.T.flat[network.hidden] = runner.decode()
            kind = _noted(runner.solver.exact, engine)
    frame = state_frame(slices, path[:, sequence.rows], sequence.index)
    frame.attrs["kind"] = kind
    return frame


def scored(slices: Slices, sequence: Observed, engine: EngineFactory | None) -> Score:
    """Return the log-likelihood, which is -inf for an impossible sequence."""
    if engine is None and (passes := slice_passes(slices)):
        try:
            return Score(passes.advance(passes.origin, sequence.cells).log_likelihood, "exact")
        except ImpossibleStepError:
            return IMPOSSIBLE
    score = _engine(slices, sequence, engine)[1].log_partition()
    _noted(score.kind == "exact", engine)
    return score


def check_possible(slices: Slices, sequence: Observed) -> None:
    """Name the first step at which a sequence becomes impossible, if filtering can show one."""
    singletons = tuple((v,) for v in slices.graph.interface)
    if passes := slice_passes(slices) or slice_passes(slices, singletons):
        with _naming_the_step(slices, sequence):
            passes.advance(passes.origin, sequence.cells)


@contextmanager
def _naming_the_step(slices: Slices, sequence: Observed) -> Iterator[None]:
    try:
        yield
    except ImpossibleStepError as error:
        [label] = sequence.step_labels()[error.step : error.step + 1].tolist()
        row = "" if label == error.step else f", in the row {label!r}"
        raise ImpossibleEvidenceError(
            f"{sequence.name} becomes impossible under the model at step {error.step}{row}."
        ) from None
    except ImpossibleEvidenceError:  # from an engine, which does not know the step
        check_possible(slices, sequence)
        raise


def _engine(
    slices: Slices, sequence: Observed, engine: EngineFactory | None
) -> tuple[UnrolledNetwork, Engine]:
    network = UnrolledNetwork(slices, sequence.cells)
    return network, (engine or wide_engine)(network)


def _noted(is_exact: bool, engine: EngineFactory | None) -> Kind:
    """Warn of an approximation that the user has not asked for."""
    if not is_exact and engine is None:
        _warn_wide("structured mean field takes the chains one at a time")
    return "exact" if is_exact else "estimate"


def _warn_wide(remedy: str) -> None:
    warn(
        f"This is an approximation: the interface is too wide for exact inference, so {remedy}.",
        ApproximationWarning,
    )


def _targets(slices: Slices, n_steps: int, variables: Variables) -> tuple[Targets, pd.MultiIndex]:
    columns, labels = lay_out(slices, variables)
    what = f"The marginals of {n_steps:,} steps"
    check_memory(8 * n_steps * len(labels), what, advice="Ask for fewer variables.")
    return Targets(np.zeros((n_steps, len(labels))), columns), labels


def _spread(network: UnrolledNetwork, beliefs: FloatArray, targets: Targets) -> None:
    """Write the observed cells, and the hidden ones' zero-padded `beliefs`, as marginals."""
    steps, variables = np.divmod(network.hidden, len(network.cells))
    for v, (start, size) in enumerate(
        zip(targets.columns, network.slices.graph.sizes, strict=True)
    ):
        if start >= 0:
            block = targets.marginals[:, start : start + size]
            block[:] = network.cells[v, :, None] == np.arange(size)
            if (own := variables == v).any():
                block[steps[own]] = beliefs[own, :size]


def _frame(values: FloatArray, index: pd.Index, labels: pd.MultiIndex, kind: Kind) -> pd.DataFrame:
    frame = pd.DataFrame(values, index, labels, copy=False)
    frame.attrs["kind"] = kind
    return frame

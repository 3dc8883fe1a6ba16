"""From a Markov network and a frame to a task, and from its weights back to factors."""

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteMarkovNetwork

from pgm_ext._utils.checks import as_floats, check_entries, check_shape, read_only
from pgm_ext._utils.frames import Codes, Schema, TableLike, as_frame, as_row_weights, encode_table
from pgm_ext._utils.numerics import offsets_of
from pgm_ext._utils.types import FloatArray, IntArray, State, Variable
from pgm_ext.factors import LogLinearFactor
from pgm_ext.learning.fields.design import Design, Feature, empty_graph
from pgm_ext.learning.fields.training import FieldTask, collapse, split_rows, state_frequencies
from pgm_ext.networks.domain import Domain, factor_order, has_names
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.tables import FactorTables

_SMALLEST_LOG = -700.0  # whose exponential is still a normal float


@dataclass(frozen=True, eq=False)
class FieldParameters:
    """A fitted network: its variables, its tables as in `FactorTables`, and its named weights."""

    schema: Schema
    scopes: IntArray
    scope_offsets: IntArray
    log_values: FloatArray
    table_offsets: IntArray
    weights: dict[Hashable, float]

    def __post_init__(self) -> None:
        if not isinstance(self.schema, Schema) or not isinstance(self.weights, dict):
            raise ValueError("schema must be a Schema, and weights a dictionary.")
        sizes, scopes, starts = self.schema.cardinalities, self.scopes, self.scope_offsets
        check_shape(scopes, "scopes", (None,))
        check_entries(scopes, (scopes >= 0) & (scopes < len(sizes)), "scopes", "an index in range")
        if starts[0] != 0 or starts[-1] != len(scopes) or (np.diff(starts) <= 0).any():
            raise ValueError(f"scope_offsets must rise from 0 to {len(scopes)}.")
        entries = np.multiply.reduceat(sizes[scopes].astype(float), starts[:-1])
        as_floats(read_only(self.log_values), "log_values", (int(entries.sum()),))
        if not np.array_equal(self.table_offsets, offsets_of(entries.astype(np.intp))):
            raise ValueError("table_offsets must fit the scopes.")

    def to_factors(self) -> list[DiscreteFactor]:
        """Return a plain factor for each scope."""
        domain = Domain(self.schema.columns, self.schema.cardinalities, self.schema.states)
        tables = FactorTables(
            domain, self.scopes, self.scope_offsets, np.exp(self.log_values), self.table_offsets
        )
        return [
            domain.factor(tables.scope(f).tolist(), tables.table(f))
            for f in range(tables.n_factors)
        ]


class FieldProblem:
    """A network's structure with its data.

    The values of its factors play no part. A scope with a `LogLinearFactor` gets that factor's
    features. Any other scope of a factor, and each edge or node that lies in none, gets a full
    table.

    A model may describe itself further by the attributes `cliques`, `templates` (factors as they
    were given) and `state_names`.
    """

    def __init__(
        self, model: DiscreteMarkovNetwork, data: TableLike, sample_weight: ArrayLike | None = None
    ) -> None:
        if not isinstance(model, DiscreteMarkovNetwork) or isinstance(model, ArrayNetwork):
            raise TypeError(
                f"An estimator's fit takes a DiscreteMarkovNetwork, not a {type(model).__name__}; "
                "other models take the estimator as an argument of their own fit."
            )
        if not len(model):
            raise ValueError("The model is empty; give it some edges.")
        templates = getattr(model, "templates", model.factors)
        self.schema, codes = _encode(model, templates, data)
        positions = {variable: position for position, variable in enumerate(model)}
        scopes = _scopes(model)
        graph = empty_graph(
            self.schema.cardinalities, [[positions[v] for v in scope] for scope in scopes.values()]
        )
        rows = collapse(graph, codes, as_row_weights(sample_weight, data))
        states = dict(zip(self.schema.columns, self.schema.states, strict=True))
        design = Design(graph, list(_features(templates, scopes, states)), state_frequencies(rows))
        self.task = FieldTask(design, rows.codes.max(axis=0) < 0)
        self.batches = split_rows(rows)

    def parameters(self, weights: FloatArray) -> FieldParameters:
        """Return the network that the weights stand for, with each table scaled to peak at 1."""
        design, graph = self.task.design, self.task.graph
        logs, offsets = design.log_values(weights), graph.table_offsets
        logs -= np.maximum.reduceat(logs, offsets[:-1]).repeat(np.diff(offsets))
        return FieldParameters(
            self.schema,
            graph.scopes,
            graph.scope_offsets,
            np.maximum(logs, _SMALLEST_LOG),
            offsets,
            design.named_weights(weights),
        )


def model_columns(
    data: TableLike, variables: Sequence[Variable], optional: Container[Variable]
) -> pd.DataFrame:
    """Return the columns of `data` that are variables; all but the `optional` must be there."""
    frame = as_frame(data)
    present = set(frame.columns)
    for variable in variables:
        if variable not in present and variable not in optional:
            raise ValueError(
                f"The data have no column {variable!r}. If it is hidden, list it in latents."
            )
    wanted = set(variables)
    return frame.iloc[:, [place for place, name in enumerate(frame) if name in wanted]]


def given_names(factor: DiscreteFactor) -> dict[Variable, list[State]]:
    """Return the state names of those variables for which a factor was given any."""
    return {v: states for v, states in factor.state_names.items() if has_names(factor, v)}


def _scopes(model: DiscreteMarkovNetwork) -> dict[frozenset[Variable], tuple[Variable, ...]]:
    """Return the distinct scopes, by their sets of variables."""
    scopes: dict[frozenset[Variable], tuple[Variable, ...]] = {}
    given = [*getattr(model, "cliques", ()), *(factor.variables for factor in model.factors)]
    for scope in given:
        if all(v in model and (u == v or model.has_edge(u, v)) for u in scope for v in scope):
            scopes.setdefault(frozenset(scope), tuple(scope))
        elif not isinstance(scope, tuple):  # a clique lapses with its edges, but not a factor
            raise ValueError(f"The factor over {scope} is not over a clique of the graph.")
    covered = {frozenset((u, v)) for scope in scopes for u in scope for v in scope}
    lone = ((node,) for node, degree in model.degree if not degree)
    for scope in (*model.edges, *lone):
        if frozenset(scope) not in covered:
            scopes[frozenset(scope)] = scope
    return scopes


def _encode(
    model: DiscreteMarkovNetwork, templates: Iterable[DiscreteFactor], data: TableLike
) -> tuple[Schema, Codes]:
    """Return the states of every variable, and the data in the order of the model's nodes."""
    variables, latents = list(model), set(model.latents or ())
    frame = model_columns(data, variables, latents)
    declared: dict[Variable, Sequence[State]] = {}
    sizes: dict[Variable, int] = {}
    for factor in templates:
        for variable, states in factor.state_names.items():
            sizes.setdefault(variable, len(states))
            if not is_unnamed(states):
                declared.setdefault(variable, states)
    declared |= getattr(model, "state_names", {})
    for variable in frame:
        # Unnamed states take the data's names, if the data show just that many.
        if variable in sizes and variable not in declared:
            column = frame[variable]
            categorical = isinstance(column.dtype, pd.CategoricalDtype)
            n_shown = len(column.cat.categories) if categorical else column.nunique()
            if n_shown != sizes[variable]:
                declared[variable] = range(sizes[variable])
    hidden = {
        v: declared.get(v, range(sizes.get(v, 2)))
        for v in variables
        if v in latents and (v not in frame.columns or frame[v].isna().all())
    }
    seen, seen_codes = encode_table(frame.iloc[:, [v not in hidden for v in frame]], declared)
    states = dict(zip(seen.columns, seen.states, strict=True)) | hidden
    dtypes = dict(zip(seen.columns, seen.dtypes, strict=True))
    schema = Schema(
        tuple(variables),
        tuple(tuple(states[v]) for v in variables),
        tuple(dtypes.get(v) or str(pd.Series(list(states[v])).dtype) for v in variables),
    )
    codes = np.full((len(frame), len(variables)), -1, dtype=np.int16)
    positions = {variable: position for position, variable in enumerate(variables)}
    codes[:, [positions[v] for v in seen.columns]] = seen_codes
    return schema, codes


def is_unnamed(states: Sequence[State]) -> bool:
    """Say whether states are just the numbers 0, 1, ..."""
    return all(type(state) is int and state == place for place, state in enumerate(states))


def _features(
    templates: Iterable[DiscreteFactor],
    scopes: Mapping[frozenset[Variable], tuple[Variable, ...]],
    states: Mapping[Variable, Sequence[State]],
) -> Iterable[Feature]:
    """Yield the features, with their axes and states in the order of their scope's table."""
    places = {key: place for place, key in enumerate(scopes)}
    for factor in templates:
        key = frozenset(factor.variables)
        if not isinstance(factor, LogLinearFactor) or key not in scopes:
            continue
        axes = [factor.variables.index(variable) for variable in scopes[key]]
        orders = np.ix_(*(_order(factor, v, states[v]) for v in scopes[key]))
        for name, table in factor.features.items():
            yield Feature(name, places[key], table.transpose(axes)[orders])


def _order(factor: DiscreteFactor, variable: Variable, known: Sequence[State]) -> list[int]:
    given = factor.state_names[variable]
    if is_unnamed(given) and len(given) == len(known) and set(given) != set(known):
        return list(range(len(known)))
    return factor_order(factor, variable, known)

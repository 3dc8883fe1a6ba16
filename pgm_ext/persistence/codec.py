"""Between Python objects and JSON with pooled arrays, by way of an allow-list of layouts."""

import math
import reprlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.checks import check_count
from pgm_ext._utils.stored import check_array, check_type
from pgm_ext.models.base import Model
from pgm_ext.persistence.archive import POOL_TYPES, Contents


class Layout(NamedTuple):
    """How objects of exactly one class are saved, as ``{"type": tag, field: value, ...}``.

    Attributes
    ----------
    tag
        The class's name in files, which never changes.
    cls
        The class.
    describe
        Gives an object's fields, each of which is saved in its turn.
    build
        Takes those fields as keywords, checks them and returns the object.
    """

    tag: str
    cls: type
    describe: Callable[[Any], Mapping[str, Any]]
    build: Callable[..., Any]


def attributes(names: str) -> Callable[[object], dict[str, object]]:
    """Return a `describe` that reads the attributes in `names`, which spaces separate."""
    return lambda value: {name: getattr(value, name) for name in names.split()}


def record(
    tag: str, cls: type, fields: str, check: Callable[[Any], object] | None = None
) -> Layout:
    """Return the layout of a class whose constructor takes its attributes as keywords."""
    return estimator(tag, cls, fields, "", check)


def estimator(
    tag: str, cls: type, options: str, learned: str, check: Callable[[Any], object] | None = None
) -> Layout:
    """Return the layout of a class that is built from `options` and gains `learned` attributes."""

    def describe(model: object) -> dict[str, object]:
        return attributes(options)(model) | present(model, learned)

    def build(**fields: object) -> object:
        model = cls(**{name: fields.pop(name) for name in options.split()})
        restore(model, learned, fields)
        if check and (fields or not learned):
            check(model)
        return model

    return Layout(tag, cls, describe, build)


def model(tag: str, cls: type[Model[Any]], options: str, learned: str = "") -> Layout:
    """Return the layout of a `Model`: its `options`, and whatever it has been fitted to.

    `learned` names its fitted attributes beyond the contract's.
    """

    def describe(value: Model[Any]) -> dict[str, Any]:
        return attributes(options)(value) | describe_fitted(value, learned)

    def build(**fields: Any) -> Model[Any]:
        value = cls(**{name: fields.pop(name) for name in options.split()})
        restore_fitted(value, fields, learned)
        return value

    return Layout(tag, cls, describe, build)


def describe_fitted(model: Model[Any], learned: str = "") -> dict[str, Any]:
    """Return a model's fields other than its options, with the generator of its next draws."""
    fields = present(model, f"parameters_ trace_ converged_ {learned}")
    return fields | {"_draws": model._draws} if "parameters_" in fields else fields


def restore_fitted(model: Model[Any], fields: Mapping[str, Any], learned: str = "") -> None:
    """Give a model the fields of `describe_fitted`. The model itself checks its parameters."""
    fields = dict(fields)
    if "parameters_" in fields:
        model.parameters_ = fields.pop("parameters_")
    elif fields and not model.__sklearn_is_fitted__():
        raise ValueError(f"A {type(model).__name__} with {min(fields)} must have parameters_.")
    if "trace_" in fields:
        check_array(fields["trace_"], "trace_", (None,), [np.float64])
        check_type(fields.setdefault("converged_", False), "converged_", bool)
    if "_draws" in fields:
        check_type(fields["_draws"], "_draws", np.random.Generator)
    _check_fields(model, f"trace_ converged_ _draws {learned}", fields)
    vars(model).update(fields)


def present(model: object, names: str) -> dict[str, object]:
    """Return those of the attributes in `names` that a model has."""
    return {name: vars(model)[name] for name in names.split() if name in vars(model)}


def restore(model: object, names: str, fields: Mapping[str, object]) -> None:
    """Set `fields` as attributes, if they are all among `names`."""
    _check_fields(model, names, fields)
    for name, value in fields.items():
        setattr(model, name, value)


def _check_fields(model: object, names: str, fields: Mapping[str, object]) -> None:
    if unknown := fields.keys() - set(names.split()):
        raise ValueError(f"A {type(model).__name__} has no field {min(unknown)!r}.")


def with_defaults(layout: Layout, **defaults: object) -> Layout:
    """Return a layout that also reads earlier formats, which lack the fields in `defaults`."""
    return layout._replace(build=partial(layout.build, **defaults))


class Codec:
    """Encodes and decodes JSON's own values, numeric arrays, and the classes of some layouts."""

    def __init__(self, layouts: Iterable[Layout]) -> None:
        self._by_class = {layout.cls: layout for layout in layouts}
        self._by_tag = {layout.tag: layout for layout in self._by_class.values()}

    def encode(self, model: object) -> Contents:
        """Describe a model, or raise a `TypeError` that names what cannot be saved."""
        pools = _PoolWriter()
        return Contents(self._encode(model, pools, type(model).__name__), pools.joined())

    def decode(self, contents: Contents) -> object:
        """Build the model, which shares no memory with `contents`."""
        return self._decode(contents.model, _PoolReader(contents.pools))

    def _encode(self, value: Any, pools: "_PoolWriter", place: str) -> Any:
        cls = type(value)
        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return [self._encode(item, pools, place) for item in value]
        if cls is np.ndarray and value.dtype.name in POOL_TYPES:
            return {"type": "array", **pools.add(value)}
        if cls not in self._by_class:
            raise TypeError(
                f"Cannot save {repr(value)[:200]}, in {place}: the format does not hold the type "
                f"{cls.__name__}."
            )
        layout = self._by_class[cls]
        node = {"type": layout.tag}
        for name, field in layout.describe(value).items():
            inner = place if name in ("items", "keys", "values") else f"{place}.{name}"
            node[name] = self._encode(field, pools, inner)
        return node

    def _decode(self, node: object, pools: "_PoolReader") -> Any:
        if isinstance(node, list):
            return [self._decode(item, pools) for item in node]
        if not isinstance(node, dict):
            return node
        tag = node.get("type")
        build = pools.take if tag == "array" else self._layout(tag).build
        fields = {name: self._decode(node[name], pools) for name in node if name != "type"}
        try:
            return build(**fields)
        except KeyError as error:
            raise ValueError(f"A {tag} lacks or does not know {error}.") from None

    def _layout(self, tag: object) -> Layout:
        if not isinstance(tag, str) or tag not in self._by_tag:
            raise ValueError(f"It holds the unknown type {reprlib.repr(tag)}.")
        return self._by_tag[tag]


class _PoolWriter:
    """Joins arrays by dtype, as a zip member for each of a network's tables would be slow."""

    def __init__(self) -> None:
        self._parts: defaultdict[str, list[NDArray[Any]]] = defaultdict(list)
        self._sizes: Counter[str] = Counter()

    def add(self, array: NDArray[Any]) -> dict[str, Any]:
        dtype = array.dtype.name
        fields = {"dtype": dtype, "shape": list(array.shape), "start": self._sizes[dtype]}
        self._parts[dtype].append(array.ravel())
        self._sizes[dtype] += array.size
        return fields

    def joined(self) -> dict[str, NDArray[Any]]:
        pools = self._parts.items()
        return {name: np.concatenate(parts, dtype=POOL_TYPES[name]) for name, parts in pools}


class _PoolReader:
    """Hands out copies of the pools' entries, and no more of them than there are."""

    def __init__(self, pools: Mapping[str, NDArray[Any]]) -> None:
        self._pools = pools
        self._n_left = {name: len(pool) for name, pool in pools.items()}

    def take(self, dtype: str, shape: list[int], start: int) -> NDArray[Any]:
        size = math.prod(check_count(side, "An array's side", minimum=0) for side in shape)
        pool, start = self._pools[dtype], check_count(start, "An array's start", minimum=0)
        self._n_left[dtype] -= size
        if self._n_left[dtype] < 0 or start + size > len(pool):
            raise ValueError(f"An array of shape {shape} needs more entries than the file holds.")
        return pool[start : start + size].reshape(shape).astype(dtype)

"""Names and options: the values of Python, NumPy and pandas that JSON lacks."""

import datetime as dt
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgm_ext._utils.checks import check_count, check_memory
from pgm_ext._utils.stored import check_type
from pgm_ext.persistence.archive import POOL_TYPES
from pgm_ext.persistence.codec import Layout, attributes, record

_LONGEST_RANGE = 2**20
_LISTED_DTYPE = re.compile(r"\|O|<U\d{1,6}|\|S\d{1,6}|<[Mm]8(\[\w{1,8}\])?")
_DATE, _TIME = "year month day", "hour minute second microsecond tzinfo fold"
_known_zones = cache(available_timezones)


def _wrapped(tag: str, cls: type, unwrap: Callable[[Any], Any], wrap: Any = None) -> Layout:
    """Return the layout of a class that converts to and from one simpler value."""
    return Layout(tag, cls, lambda x: {"value": unwrap(x)}, lambda value: (wrap or cls)(value))


def _collection(cls: type, listed: Callable[[Any], list[Any]]) -> Layout:
    def build(items: list[Any]) -> Any:
        check_type(items, "items", list)
        return cls(items)

    return Layout(cls.__name__, cls, lambda value: {"items": listed(value)}, build)


def _range(start: int, stop: int, step: int) -> range:
    numbers = range(start, stop, step)
    if numbers[_LONGEST_RANGE:]:
        raise ValueError(f"{numbers} is longer than {_LONGEST_RANGE:,}.")
    return numbers


def _describe_listed(array: NDArray[Any]) -> dict[str, Any]:
    """Describe an array of text, objects or times, whose entries go in the JSON."""
    if not _LISTED_DTYPE.fullmatch(array.dtype.str):
        raise TypeError(f"Cannot save {array!r}: the format does not hold the dtype {array.dtype}.")
    entries = array.astype(np.int64) if array.dtype.kind in "Mm" else array
    return {"dtype": array.dtype.str, "shape": list(array.shape), "items": entries.ravel().tolist()}


def _listed(dtype: str, shape: list[int], items: list[Any]) -> NDArray[Any]:
    if not _LISTED_DTYPE.fullmatch(dtype):
        raise ValueError(f"The format does not hold the dtype {dtype!r}.")
    check_memory(np.dtype(dtype).itemsize * len(items), "An array of text")
    if np.dtype(dtype).kind in "Mm":
        return np.array(items, np.int64).view(dtype).reshape(shape)
    return np.fromiter(items, object, len(items)).astype(dtype).reshape(shape)


def _numpy_number(dtype: np.dtype[Any]) -> Layout:
    def build(value: Any) -> Any:
        check_type(value, f"A {dtype.name}", type(dtype.type(0).item()))
        return np.dtype(dtype.name).type(value)

    return _wrapped(f"numpy_{dtype.name}", dtype.type, dtype.type.item, build)


def _describe_timestamp(stamp: pd.Timestamp) -> dict[str, Any]:
    zone = getattr(stamp.tz, "zone", None)  # pandas 2 uses pytz
    return {"utc": np.asarray(stamp.asm8), "tzinfo": ZoneInfo(zone) if zone else stamp.tz}


def _timestamp(utc: NDArray[Any], tzinfo: dt.tzinfo | None) -> pd.Timestamp:
    if not isinstance(tzinfo, dt.tzinfo | None):
        raise ValueError(f"{tzinfo!r} is not a time zone.")
    stamp = pd.Timestamp(utc[()])
    return stamp if tzinfo is None else stamp.tz_localize("UTC").tz_convert(tzinfo)


def _zone(key: str) -> ZoneInfo:
    if key not in _known_zones():  # ZoneInfo would search the disk and tzdata's modules for it
        raise ValueError(f"The time zone {key!r} is not known on this machine.")
    return ZoneInfo(key)


def _labels(labels: list[Any]) -> pd.Index:
    return pd.Index(labels, tupleize_cols=False)


def _describe_pandas(table: pd.DataFrame | pd.Series) -> dict[str, Any]:
    return {"values": table.to_numpy(), "axes": [axis.tolist() for axis in table.axes]}


def _period(ordinal: int, freqstr: str) -> pd.Period:
    return pd.Period(ordinal=check_count(ordinal, "ordinal", minimum=-(2**63) + 1), freq=freqstr)


_PYTHON = [
    _collection(tuple, list),
    _collection(set, lambda items: sorted(items, key=repr)),
    _collection(frozenset, lambda items: sorted(items, key=repr)),
    Layout(
        "dict",
        dict,
        lambda mapping: {"keys": list(mapping), "values": list(mapping.values())},
        lambda keys, values: dict(zip(keys, values, strict=True)),
    ),
    Layout("range", range, attributes("start stop step"), _range),
    _wrapped("float", float, repr),
    _wrapped("bytes", bytes, bytes.hex, bytes.fromhex),
    _wrapped("decimal", Decimal, str),
    _wrapped("uuid", UUID, str),
    record("complex", complex, "real imag"),
    record("fraction", Fraction, "numerator denominator"),
    record("date", dt.date, _DATE),
    record("time", dt.time, _TIME),
    record("datetime", dt.datetime, f"{_DATE} {_TIME}"),
    record("timedelta", dt.timedelta, "days seconds microseconds"),
    _wrapped("utc_offset", dt.timezone, lambda zone: zone.utcoffset(None)),
    _wrapped("time_zone", ZoneInfo, lambda zone: zone.key, _zone),
]

_NUMPY = [
    Layout("listed_array", np.ndarray, _describe_listed, _listed),
    # C's integer types are classes of their own, which share the tags of their widths.
    *(_numpy_number(np.dtype(code)) for code in "iIlLqQ"),
    *map(_numpy_number, POOL_TYPES.values()),
    _wrapped("numpy_str", np.str_, str),
    _wrapped("numpy_bytes", np.bytes_, bytes.hex, lambda text: np.bytes_(bytes.fromhex(text))),
    _wrapped("numpy_datetime", np.datetime64, np.asarray, lambda array: array[()]),
    _wrapped("numpy_timedelta", np.timedelta64, np.asarray, lambda array: array[()]),
]

_PANDAS = [
    Layout("pandas_na", type(pd.NA), attributes(""), lambda: pd.NA),
    Layout("pandas_nat", type(pd.NaT), attributes(""), lambda: pd.NaT),
    Layout("pandas_timestamp", pd.Timestamp, _describe_timestamp, _timestamp),
    _wrapped("pandas_timedelta", pd.Timedelta, lambda span: span.asm8),
    Layout("pandas_period", pd.Period, attributes("ordinal freqstr"), _period),
    record("pandas_interval", pd.Interval, "left right closed"),
    _wrapped("pandas_index", pd.Index, pd.Index.tolist, _labels),
    Layout(
        "pandas_series",
        pd.Series,
        _describe_pandas,
        lambda values, axes: pd.Series(np.asarray(values), *map(_labels, axes[:1])),
    ),
    Layout(
        "pandas_frame",
        pd.DataFrame,
        _describe_pandas,
        lambda values, axes: pd.DataFrame(np.asarray(values), *map(_labels, axes[:2])),
    ),
]

PARTS = [*_PYTHON, *_NUMPY, *_PANDAS]

"""The shared readers of numbers, tables, pandas labels and pixels."""

import datetime
from collections import deque

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pgm_ext._utils.checks import as_covariance, as_floats
from pgm_ext._utils.frames import align, as_frame, as_row_weights, encode_table
from pgm_ext._utils.images import PixelRange, read_image

MASKED = np.ma.masked_array([[1, 99], [3, 4]], [[False, True], [False, False]])
WITH_A_GAP = {
    "masked array": MASKED,
    "masked rows": list(MASKED),
    "tuple of rows": tuple(MASKED),
    "masked cells": [list(row) for row in MASKED],
    "masked objects": MASKED.astype(object),
    "None": [[1, None], [3, 4]],
    "NA": [[1, pd.NA], np.array([3, 4])],
    "objects": np.array([[1, pd.NA], [3, 4]], dtype=object),
    "nullable rows": [pd.Series([1, None], dtype="Int64"), pd.Series([3, 4], dtype="Int64")],
    "frame of objects": pd.DataFrame([[1, pd.NA], [3, 4]]),
}


@pytest.mark.parametrize("value", WITH_A_GAP.values(), ids=WITH_A_GAP)
def test_a_gap_survives_any_container(value):
    expected = [[1, np.nan], [3, 4]]
    assert_array_equal(as_floats(value, "x", missing=True), expected)
    assert_array_equal(as_floats(deque([value, value]), "x", missing=True), [expected] * 2)
    assert as_frame(value).isna().to_numpy().tolist() == [[False, True], [False, False]]
    with pytest.raises(ValueError, match=r"x must be finite.*\[0, 1\]"):
        as_floats(value, "x")


def test_masked_text_is_empty():
    table = np.ma.masked_equal(np.array([["a", "?"], ["b", "c"]]), "?")
    assert (
        encode_table(table)[1].tolist()
        == encode_table(list(table))[1].tolist()
        == [[0, -1], [1, 0]]
    )


def test_rows_that_are_series_go_by_name():
    schema, _ = encode_table(pd.DataFrame({"a": [0, 1], "b": [0, 1]}))
    assert schema.encode([pd.Series({"b": 1, "a": 0})]).tolist() == [[0, 1]]


DAYS = pd.date_range("2024", periods=2)
TIMES = {
    "index": DAYS,
    "array": DAYS.to_numpy(),
    "series": pd.Series(DAYS),
    "zoned": pd.Series(DAYS.tz_localize("UTC")),
    "categories": pd.Series(DAYS).astype("category"),
    "periods": DAYS.to_period(),
    "frame": pd.DataFrame({"t": DAYS, "x": [1.0, 2.0]}),
    "scalars": list(DAYS.to_numpy()),
    "arrays": [DAYS.to_numpy()],
    "durations": list((DAYS - DAYS[0]).to_numpy()),
    "masked": np.ma.masked_array(DAYS.to_numpy(), [True, False]),
    "dates": [1.0, datetime.date(2024, 1, 1)],
}


@pytest.mark.parametrize("value", TIMES.values(), ids=TIMES)
def test_times_are_not_numbers(value):
    with pytest.raises(ValueError, match=r"x must be .* times or durations"):
        as_floats(value, "x", missing=True)


@given(st.permutations(range(6)), st.permutations(range(6)))
def test_weights_follow_their_rows(rows, entries):
    table = pd.DataFrame({"x": np.arange(6)}).iloc[list(rows)]
    weights = pd.Series(np.arange(6) + 1.0).iloc[list(entries)]
    assert_array_equal(as_row_weights(weights, table), table["x"] + 1)
    assert_array_equal(as_row_weights(weights, table.to_numpy()), weights)


def test_position_serves_where_one_side_has_no_labels():
    assert align(pd.Series([5, 6]), pd.Index([7, 3]), "w").tolist() == [5, 6]
    assert align(pd.Series([5, 6], ["b", "a"]), pd.RangeIndex(2), "w").tolist() == [5, 6]
    assert align(pd.Series([5, 6], [3, 3]), pd.Index([3, 3]), "w").tolist() == [5, 6]


@pytest.mark.parametrize(("own", "index"), [("abc", "abd"), ("aab", "aba"), ("abc", "ab")])
def test_labels_that_do_not_pair_off_are_refused(own, index):
    with pytest.raises(ValueError, match=r"w has 3 rows.*by label.*by position"):
        align(pd.Series([1, 2, 3], list(own)), pd.Index(list(index)), "w")


BYTES = np.random.default_rng(0).integers(256, size=(9, 9, 3)).astype(np.uint8)


@pytest.mark.parametrize("picture", [BYTES, BYTES // 16 + 30], ids=["vivid", "faint"])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("u1", 1), ("i8", 1), ("f4", 1), ("f4", 1 / 255), ("u2", 257)]
)
def test_a_picture_reads_alike_in_any_type(picture, dtype, scale):
    stored = read_image(picture.astype(dtype) * scale, "image")
    assert_array_equal(PixelRange.of(stored).to_bytes(stored, "image"), picture)


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (255, 320),
        (200, 300),
        (36.1, 37.5),
        (-1, 1),
        (0, 1e-4),
        (0, 3),
        (-1000, 3000),
        (1e9, 1e9 + 1),
    ],
)
def test_measurements_keep_their_contrast(low, high):
    image = np.linspace(low, high, 64).reshape(8, 8, 1)
    assert len(np.unique(PixelRange.of(image).to_bytes(image, "image"))) == 64


def test_a_later_image_is_converted_or_refused():
    assert_array_equal(PixelRange.of(BYTES).to_bytes(BYTES / 255, "frame"), BYTES)
    assert_array_equal(PixelRange.of(BYTES / 255).to_bytes(BYTES, "frame"), BYTES)
    with pytest.raises(ValueError, match=r"frame must be from 0 to 1, .* other units"):
        PixelRange.of(BYTES / 255).to_bytes(BYTES * 1.0, "frame")


def test_masked_pixels_and_leading_channels_are_named():
    with pytest.raises(ValueError, match="image must be finite"):
        read_image(list(MASKED), "image")
    with pytest.raises(ValueError, match="channels come first"):
        read_image(np.moveaxis(BYTES, -1, 0), "image")


@pytest.mark.parametrize(
    ("value", "n_dimensions", "stack", "expected"),
    [
        (2, None, (), [[2]]),
        (2, 2, (), [[2, 0], [0, 2]]),
        ([2, 3], None, (), [[2, 0], [0, 3]]),
        ([[2, 1 + 2**-30], [1 - 2**-30, 2]], 2, (), [[2, 1], [1, 2]]),
        ([[1e-200, 0], [0, 1e200]], None, (), [[1e-200, 0], [0, 1e200]]),
        ([2, 3], 2, (2,), [2 * np.eye(2), 3 * np.eye(2)]),
        ([np.eye(2)] * 3, 2, (None,), [np.eye(2)] * 3),
    ],
)
def test_a_covariance_is_a_matrix_a_diagonal_or_a_variance(value, n_dimensions, stack, expected):
    found = as_covariance(value, "noise", n_dimensions, stack=stack)
    assert_array_equal(found, np.array(expected, dtype=float), strict=True)


@pytest.mark.parametrize(
    ("value", "stack", "message"),
    [
        (0, (), "positive definite"),
        ([1, np.nan], (), "finite"),
        ([], (), "shape"),
        (np.eye(3), (), r"shape \(2, 2\)"),
        ([np.eye(2)], (), "shape"),
        ([[1, 0.5], [0, 1]], (), "symmetric"),
        ([[1, 2], [2, 1]], (), "positive definite"),
        ([np.eye(2), np.ones((2, 2))], (2,), r"positive definite, but is not at \[1\]"),
    ],
)
def test_a_bad_covariance_is_named(value, stack, message):
    with pytest.raises(ValueError, match=f"noise must .*{message}"):
        as_covariance(value, "noise", 2, stack=stack)

import numpy as np
import pandas as pd
import pytest

from pgm_ext._utils.frames import encode_table


def test_names_and_dtypes_survive_a_round_trip():
    frame = pd.DataFrame(
        {
            "text": ["a", "b", "a"],
            3: [True, False, True],
            "level": pd.Categorical(["x", "x", "y"], ["z", "y", "x"], ordered=True),
            "pair": [(1, 2), (0, 1), (1, 2)],
            "mixed": [1, "a", 1],
            "nullable": pd.array([1, 2, 1], "Int64"),
            "day": pd.to_datetime(["2020-01-01"] * 3),
            ("a", 1): np.uint8([7, 40, 7]),
        }
    )
    schema, codes = encode_table(frame)
    assert schema.states[2] == ("z", "y", "x")
    pd.testing.assert_frame_equal(schema.decode(codes), frame)
    assert (schema.encode(frame.iloc[:, ::-1]) == codes).all()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int64, np.uint64, np.float32])
@pytest.mark.parametrize("order", "CF")
def test_layout_does_not_matter(dtype, order):
    schema, codes = encode_table(np.array([[5, 0], [127, 1], [5, 1]], dtype, order=order))
    assert schema.states == ((5, 127), (0, 1))
    assert codes.tolist() == [[0, 0], [1, 1], [0, 1]]


def test_many_states_and_masks():
    assert encode_table(np.tile(np.arange(200), 3)[:, None])[1].max() == 199
    assert encode_table(np.ma.masked_equal([[1, 2], [3, 9]], 9))[1].tolist() == [[0, 0], [1, -1]]


@pytest.mark.parametrize(
    "column",
    [np.linspace(0, 1, 100), np.arange(100), [f"id{i}" for i in range(100)], [None] * 100],
)
def test_a_column_that_is_not_discrete_is_named(column):
    with pytest.raises(ValueError, match="Column 'odd'"):
        encode_table(pd.DataFrame({"fine": 0, "odd": column}))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"a": [2], "b": [0]}), "'a' holds the unknown state 2"),
        (pd.DataFrame({"a": [0]}), "lacks the column 'b'"),
        (pd.DataFrame({"a": [0], "b": [0], "c": [0]}), "no column 'c'"),
        (pd.DataFrame([[0, 0]], columns=["a", "a"]), "more than one column named 'a'"),
        (np.zeros((1, 3)), "2 columns, not 3"),
        (np.zeros((0, 2)), "no rows"),
        ([0, 1], "two-dimensional"),
    ],
)
def test_a_later_table_must_match(table, message):
    schema, _ = encode_table(pd.DataFrame({"a": [0, 1], "b": [0, 1]}))
    with pytest.raises(ValueError, match=message):
        schema.encode(table)


def test_cells_are_states_however_a_csv_file_spells_them():
    days = pd.to_datetime(["2020-01-01", "2020-01-02"])
    schema, codes = encode_table(
        pd.DataFrame({"code": ["1", "2"], "on": [False, True], "day": days})
    )
    read = pd.DataFrame({"code": [1, 2], "on": ["FALSE", "TRUE"], "day": days.astype(str)})
    assert schema.encode(read).tolist() == codes.tolist() == [[0, 0, 0], [1, 1, 1]]

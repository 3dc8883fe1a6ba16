"""The kernel that splits a text into numbers, against Python's own conversions."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgm_ext._kernels.tables_words import scan

pytestmark = pytest.mark.kernel

DECIMAL = r"[+-]?([0-9]{1,22}\.?[0-9]{0,22}|\.[0-9]{1,22})([eE][+-]?[0-9]{1,6})?"
WORDS = st.one_of(
    st.from_regex(DECIMAL, fullmatch=True),
    st.floats().map(repr),
    st.floats(0, 1e6).map("{:.9g}".format),
    st.text("0019.eE+-_x\0", min_size=1, max_size=6),
    st.sampled_from([str(2**64), str(2**53 + 1), "1e23", "0e99999", "1e" + "0" * 30, "2e-324"]),
)


def weight_of(word):
    match = re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", word)
    if match and (0 < float(word) < math.inf or not match[1].strip("0.")):
        return float(word)
    return None


@settings(max_examples=150)
@given(st.lists(WORDS, max_size=12), st.sampled_from([" ", "\n", "\t \x1c"]))
def test_words_are_read_as_python_reads_them(words, space):
    text = space + "".join(word + space for word in words)
    starts, wholes, weights = scan(text.encode())
    assert starts.tolist() == [match.start() for match in re.finditer(r"\S+", text)]
    assert wholes.tolist() == [int(w) if w.isdigit() and len(w) <= 18 else -1 for w in words]
    assert [None if math.isnan(x) else x for x in weights] == list(map(weight_of, words))

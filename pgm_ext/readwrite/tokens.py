"""A text file as a stream of numbers, with errors that name the line."""

import os
import re
import reprlib
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from pgm_ext._utils.types import FloatArray

PathLike: TypeAlias = str | os.PathLike[str]

_COMMENT = re.compile(r"#.*")
_NONZERO = re.compile(r"[^eE]*[1-9]")
_MOST_DIGITS = 18


class Tokens:
    """The words of a file, without ``#`` comments, read from the front.

    Attributes
    ----------
    name, text
        The file's path, and its text with the comments.
    position
        The index of the next word.
    """

    def __init__(self, path: PathLike, text: str) -> None:
        self.name, self.text = os.fspath(path), text
        self._bare = _COMMENT.sub("", self.text)
        self._words = self._bare.split()
        self._is_plain = _is_plain(self._bare)
        self.position = 0

    @property
    def n_left(self) -> int:
        """The number of words still to read."""
        return len(self._words) - self.position

    def line_lengths(self) -> list[int]:
        """Return the number of words on each line."""
        return [len(line.split()) for line in self._bare.split("\n")]

    def lines_of(self, positions: list[int]) -> list[int]:
        """Return the line, from 0, of the word at each position."""
        lines: list[int] = np.cumsum(self.line_lengths()).searchsorted(positions, "right").tolist()
        return lines

    def error(self, message: str, position: int | None = None) -> ValueError:
        """Return an error that names the line of a word, by default the last one read."""
        [line] = self.lines_of([self.position - 1 if position is None else position])
        return ValueError(f"{self.name}, line {line + 1}: {message}.")

    def words(self, n: int, what: str) -> list[str]:
        """Read `n` words."""
        if n > self.n_left:
            missing = f"after {self.n_left:,} of the {n:,} numbers in" if n > 1 else "before"
            raise self.error(f"the file ends {missing} {what}")
        self.position += n
        return self._words[self.position - n : self.position]

    def integers(self, n: int, what: str, minimum: int = 0, below: int | None = None) -> list[int]:
        """Read `n` whole numbers, from `minimum` to just under `below`."""
        numbers: list[int] = []
        for word in self.words(n, what):
            is_number = word.isdecimal() and word.isascii() and len(word) <= _MOST_DIGITS
            number = int(word) if is_number else -1
            if number < minimum or (below is not None and number >= below):
                limits = f"from {minimum} to {10**_MOST_DIGITS if below is None else below - 1:,}"
                raise self.error(
                    f"expected an integer {limits} for {what}, but found {reprlib.repr(word)}",
                    self.position - n + len(numbers),
                )
            numbers.append(number)
        return numbers

    def integer(self, what: str, minimum: int = 0) -> int:
        """Read one whole number."""
        return self.integers(1, what, minimum)[0]

    def weights(self, n: int, what: str) -> FloatArray:
        """Read `n` finite, non-negative numbers, none of which may round to zero."""
        words = self.words(n, what)
        with suppress(ValueError):
            values = np.array(words, dtype=float)
            if self._is_plain and values.min() > 0 and values.max() < np.inf:
                return values
        for word in dict.fromkeys(words):
            if not _is_weight(word):
                raise self.error(
                    f"{what} holds {reprlib.repr(word)}, which is not a non-negative number "
                    "in the range of a float",
                    self.position - n + words.index(word),
                )
        return values

    def finish(self, what: str) -> None:
        """Refuse any words that remain."""
        if self.n_left:
            found = reprlib.repr(self._words[self.position])
            raise self.error(f"found {found} after {what}", self.position)


def _is_plain(text: str) -> bool:
    """Tell whether `text` is free of what only Python reads as numbers: ``1_0``, other scripts."""
    return text.isascii() and "_" not in text


def _is_weight(word: str) -> bool:
    if not _is_plain(word):
        return False
    try:
        value = float(word)
    except ValueError:
        return False
    return 0 < value < np.inf or (value == 0 and not _NONZERO.match(word))


def variable_name(number: int) -> str:
    """Return the name that pgmpy gives a UAI file's variable."""
    return f"var_{number}"

"""A text file as a stream of numbers, with errors that name the line."""

import os
import re
import reprlib
from typing import TypeAlias

import numpy as np

from pgm_ext._kernels.tables_words import scan
from pgm_ext._utils.types import FloatArray

PathLike: TypeAlias = str | os.PathLike[str]

_COMMENT = re.compile(r"#.*")
_OTHER_SPACE = re.compile(r"[^\S\n]")
_WORD = re.compile(rb"[^\s\x1c-\x1f]+")
_WHOLE_LIMIT = 10**18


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
        bare = _COMMENT.sub("", text) if "#" in text else text
        self._bare = (bare if bare.isascii() else _OTHER_SPACE.sub(" ", bare)).encode() + b" "
        self._starts, wholes, self._weights = scan(self._bare)
        self._wholes = wholes.data  # a memoryview is quicker to index than an array
        self._last_non_weight = int(np.flatnonzero(np.isnan(self._weights)).max(initial=-1))
        self.position = 0

    @property
    def n_left(self) -> int:
        """The number of words still to read."""
        return len(self._starts) - self.position

    def line_lengths(self) -> list[int]:
        """Return the number of words on each line."""
        ends = np.flatnonzero(np.frombuffer(self._bare, np.uint8) == ord("\n"))
        lines = ends.searchsorted(self._starts)
        return np.bincount(lines, minlength=len(ends) + 1).tolist()

    def lines_of(self, positions: list[int]) -> list[int]:
        """Return the line, from 0, of the word at each position."""
        lines: list[int] = np.cumsum(self.line_lengths()).searchsorted(positions, "right").tolist()
        return lines

    def error(self, message: str, position: int | None = None) -> ValueError:
        """Return an error that names the line of a word, by default the last one read."""
        [line] = self.lines_of([self.position - 1 if position is None else position])
        return ValueError(f"{self.name}, line {line + 1}: {message}.")

    def word(self, what: str) -> str:
        """Read one word."""
        return self._word_at(self._advance(1, what))

    def integers(self, n: int, what: str, minimum: int = 0, below: int = _WHOLE_LIMIT) -> list[int]:
        """Read `n` whole numbers, from `minimum` to just under `below`."""
        start = self._advance(n, what)
        numbers: list[int] = self._wholes[start : start + n].tolist()
        for number in numbers:
            if not minimum <= number < below:
                raise self._not_integer(start + numbers.index(number), what, minimum, below)
        return numbers

    def integer(self, what: str, minimum: int = 0, below: int = _WHOLE_LIMIT) -> int:
        """Read one whole number."""
        number = self._wholes[self._advance(1, what)]
        if not minimum <= number < below:
            raise self._not_integer(self.position - 1, what, minimum, below)
        return number

    def weights(self, n: int, what: str) -> FloatArray:
        """Read `n` finite, non-negative numbers, none of which may round to zero."""
        start = self._advance(n, what)
        values = self._weights[start : start + n]
        if start <= self._last_non_weight and (faults := np.isnan(values)).any():
            place = start + int(faults.argmax())
            raise self.error(
                f"{what} holds {reprlib.repr(self._word_at(place))}, which is not a non-negative "
                "number in the range of a float",
                place,
            )
        return values

    def finish(self, what: str) -> None:
        """Refuse any words that remain."""
        if self.n_left:
            found = reprlib.repr(self._word_at(self.position))
            raise self.error(f"found {found} after {what}", self.position)

    def _advance(self, n: int, what: str) -> int:
        """Pass over `n` words, and return the position of the first."""
        start = self.position
        if start + n > len(self._starts):
            missing = f"after {self.n_left:,} of the {n:,} numbers in" if n > 1 else "before"
            raise self.error(f"the file ends {missing} {what}")
        self.position = start + n
        return start

    def _not_integer(self, position: int, what: str, minimum: int, below: int) -> ValueError:
        expected = f"an integer from {minimum} to {below - 1:,} for {what}"
        found = reprlib.repr(self._word_at(position))
        return self.error(f"expected {expected}, but found {found}", position)

    def _word_at(self, position: int) -> str:
        match = _WORD.match(self._bare, self._starts[position])
        assert match is not None
        return match[0].decode()


def variable_name(number: int) -> str:
    """Return the name that pgmpy gives a UAI file's variable."""
    return f"var_{number}"

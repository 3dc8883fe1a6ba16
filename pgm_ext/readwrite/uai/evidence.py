"""Reading the evidence files of the UAI inference competitions."""

from pgm_ext._utils.checks import check_count
from pgm_ext.readwrite.text import read_text
from pgm_ext.readwrite.tokens import PathLike, Tokens, variable_name


def read_uai_evidence(path: PathLike, *, sample: int | None = None) -> dict[str, int]:
    """Read an evidence file as a dictionary from ``var_0``, ``var_1``, ... to states.

    The file holds a count and that many (variable, state) pairs; or, in the older layout, a number
    of samples and then such a list for each.

    Parameters
    ----------
    path
        The file, which is decompressed if it ends in ``.gz`` or ``.xz``.
    sample
        Which sample to read from a file in the older layout, from 0. It is needed only if there
        are several.
    """
    tokens = Tokens(path, read_text(path))
    count = tokens.integer("the number of observations")
    if sample is None and tokens.n_left == 2 * count:
        if _has_a_sample_per_line(tokens, count):
            raise tokens.error(
                f"this could be {count} observations or {count} samples; put the numbers on one "
                "line for the first, or pass sample= for the second",
                0,
            )
        return _read_observations(tokens, count)
    if sample is None and count != 1 and not _sample_lengths(tokens, count):
        raise tokens.error(
            f"{count:,} observations take {2 * count:,} numbers, not {tokens.n_left:,}"
        )
    if sample is None and count > 1:
        raise tokens.error(f"the file holds {count} samples; choose one with sample=")
    chosen = 0 if sample is None else check_count(sample, "sample", minimum=0)
    if chosen >= count:
        raise tokens.error(f"there is no sample {chosen} among the {count} declared")
    samples = [
        _read_observations(tokens, tokens.integer(f"the size of sample {index}"))
        for index in range(count)
    ]
    tokens.finish("the last observation declared")
    return samples[chosen]


def _sample_lengths(tokens: Tokens, n_samples: int) -> list[int]:
    """Return the number of words in each sample, or nothing if the rest is not such samples."""
    start, lengths = tokens.position, []
    numbers = tokens.integers(tokens.n_left, "the evidence")
    tokens.position, at = start, 0
    while at < len(numbers):
        lengths.append(1 + 2 * numbers[at])
        at += lengths[-1]
    return lengths if at == len(numbers) and len(lengths) == n_samples else []


def _has_a_sample_per_line(tokens: Tokens, n_samples: int) -> bool:
    lines = [length for length in tokens.line_lengths() if length]
    return n_samples > 0 and lines == [1, *_sample_lengths(tokens, n_samples)]


def _read_observations(tokens: Tokens, count: int) -> dict[str, int]:
    numbers = tokens.integers(2 * count, "the observations")
    evidence: dict[str, int] = {}
    for variable, state in zip(numbers[::2], numbers[1::2], strict=True):
        if (first := evidence.setdefault(variable_name(variable), state)) != state:
            raise tokens.error(f"variable {variable} is observed as both {first} and {state}")
    return evidence

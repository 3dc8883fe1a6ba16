"""Seeded damage to files: to their bytes, their words, or a saved model's values."""

import copy
import re

import numpy as np

from pgm_ext.persistence import archive

VALUES = [None, True, -1, 0, 1, 2, 300, 0.5, -1e300, "", "int64", [], [0], [[]], {}]
HUGE_VALUES = [2**31, 10**12, 10**30, [10**12], [10**9, 10**9]]


def mutate_bytes(data, rng):
    """Overwrite, drop, repeat or cut off a few bytes."""
    start = rng.randrange(len(data))
    stop = start + rng.choice([1, 1, 1, 2, 4, 8, 50])
    piece = data[start:stop]
    pieces = [rng.randbytes(len(piece)), b"\xff" * len(piece), bytes(len(piece)), b"", piece * 2]
    return data[:start] + rng.choice(pieces) + (data[stop:] if rng.random() < 0.9 else b"")


def mutate_words(text, words, rng):
    """Replace, drop or add up to three words or marks."""
    parts = re.findall(r"[\w.+-]+|.", text, re.DOTALL)
    places = [i for i, part in enumerate(parts) if part != " "]
    for place in rng.choices(places, k=rng.randint(1, 3)):
        word = rng.choice([rng.choice(words), parts[rng.choice(places)]])
        parts[place] = rng.choice([word, word, "", f"{word} {parts[place]}"])
    return "".join(parts)


def read_contents(path):
    """Return a saved file's contents, for editing."""
    with open(path, "rb") as file:
        model, pools = archive.read(file)
    return archive.Contents(model, {name: pool.copy() for name, pool in pools.items()})


def slots(node):
    """Yield the container and key of each value in some JSON."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from slots(node[key])


def mutate_contents(contents, values, rng):
    """Change one value in the JSON or in an array, as a faulty program might before writing."""
    contents = copy.deepcopy(contents)
    places = list(slots(contents.model))
    (node, key), (other, other_key) = rng.choices(places, k=2)
    kind = rng.randrange(5)
    if kind == 0:
        del node[key]
    elif kind == 1:
        node[key] = copy.deepcopy(other[other_key])
    elif kind < 4:
        node[key] = rng.choice(values)
    else:
        pool = rng.choice([pool for pool in contents.pools.values() if len(pool)])
        reals = [np.nan, np.inf, -np.inf, 1e300] if pool.dtype.kind == "f" else []
        with np.errstate(all="ignore"):
            entry = np.array(rng.choice([-2, -1, 0, 1, 3, 100, *reals])).astype(pool.dtype)
        pool[rng.randrange(len(pool))] = entry
    return contents

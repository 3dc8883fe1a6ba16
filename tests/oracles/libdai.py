"""libDAI's test graphs and regression output."""

import re

import numpy as np
from pgmpy.factors.discrete import DiscreteFactor

from tests.oracles.tables import markov

TESTFAST_LOG_Z = 14.32823328


def read_fg(path):
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    words = iter(" ".join(lines).split())
    factors = []
    for _ in range(int(next(words))):
        arity = int(next(words))
        names = [f"x{next(words)}" for _ in range(arity)]
        shape = [int(next(words)) for _ in range(arity)]
        values = np.zeros(np.prod(shape))
        for _ in range(int(next(words))):
            entry = int(next(words))
            values[entry] = float(next(words))
        factors.append(DiscreteFactor(names, shape, values.reshape(shape, order="F")))
    return markov(*factors)


def reference_marginals(path, method):
    """The marginals that testfast.out lists under `method`, by variable."""
    block = re.search(rf"^{method}\s.*\n((?:# \(.*\n)+)", path.read_text(), re.MULTILINE)[1]
    return {
        name: np.array(values.split(","), dtype=float)
        for name, values in re.findall(r"\{(\w+)\}, \((.*?)\)", block)
    }

"""The inner loops of gradient learning: the optimiser's step, and Boltzmann machines."""

from cython cimport floating

from ascent cimport Rates, step_weights, step_with_fast_weights


def ascend(
    floating[::1] weights, floating[::1] shifted, float[::1] squares, const floating[::1] gradient,
    double scale, double penalty, double novelty, double rate, double fast_rate, double fast_decay,
):
    """Step `weights`, and unless it is None `shifted`, which adds the fast weights to them."""
    cdef Rates rates = Rates(scale, penalty, novelty, rate, fast_rate, fast_decay)
    cdef Py_ssize_t n = weights.shape[0]
    if gradient.shape[0] != n:
        raise ValueError(f"The gradient has {gradient.shape[0]} entries for {n} weights.")
    with nogil:
        if shifted is None:
            step_weights(&weights[0], &squares[0], &gradient[0], n, rates)
        else:
            step_with_fast_weights(&weights[0], &shifted[0], &squares[0], &gradient[0], n, rates)

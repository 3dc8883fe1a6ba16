"""Factorial HMMs."""

from pgm_ext.models import FactorialHMM
from pgm_ext.models.factorial_hmm.parameters import FactorialParameters, check_parameters
from pgm_ext.persistence.checks import check_names, check_reals, check_type
from pgm_ext.persistence.codec import estimator, record


def _check_chains(chains: FactorialParameters) -> None:
    parts = (chains.start, chains.transitions, chains.means, chains.covariance)
    checked = check_parameters(*parts, chains.state_variances, chains.names)
    # That check accepts other shapes and dtypes, by converting them.
    for name in ("start", "transitions", "means", "state_variances"):
        pairs = zip(getattr(chains, name) or (), getattr(checked, name) or (), strict=True)
        for array, converted in pairs:
            check_reals(array, name, converted.shape)
    check_reals(chains.covariance, "covariance", checked.covariance.shape)
    if chains.columns is not None:
        check_names(chains.columns, "columns", chains.n_outputs)
    if not set(chains.non_negative) <= set(chains.names):
        raise ValueError("non_negative must name chains.")


def _check_factorial_hmm(model: FactorialHMM) -> None:
    chains = model.parameters_
    check_type(chains, "parameters_", FactorialParameters)
    if (chains.names, tuple(chains.sizes)) != (model.names, model.n_states):
        raise ValueError("parameters_ must have the model's names and n_states.")


PARTS = [
    record(
        "factorial_parameters",
        FactorialParameters,
        "names start transitions means covariance state_variances columns non_negative",
        _check_chains,
    ),
]

MODELS = [
    estimator(
        "factorial_hmm",
        FactorialHMM,
        "n_states names state_variances seed",
        "parameters_ trace_ converged_",
        _check_factorial_hmm,
    ),
]

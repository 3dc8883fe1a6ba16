"""Posteriors over dependency structures."""

from pgm_ext.persistence.codec import Layout, attributes, estimator, record, with_defaults
from pgm_ext.structure.bayesian_tree import BayesianTree, TreePosterior
from pgm_ext.structure.families import Families
from pgm_ext.structure.order_mcmc import OrderMCMC, OrderPosterior

_ORDER_MCMC = estimator(
    "order_mcmc",
    OrderMCMC,
    "max_parents equivalent_sample_size required forbidden n_candidates n_samples burn_in "
    "n_chains n_temperatures tol seed n_jobs",
    "parameters_",
)


def _describe_order_mcmc(model: OrderMCMC) -> dict[str, object]:
    """Return the fields, with edges that came as a set or a graph's view as plain pairs."""
    fields = dict(_ORDER_MCMC.describe(model))
    for name in ("required", "forbidden"):
        if not isinstance(fields[name], list | tuple):
            fields[name] = [tuple(edge) for edge in fields[name]]
    return fields


PARTS = [
    Layout(  # format 1 has no sample_size
        "tree_posterior",
        TreePosterior,
        attributes("schema counts log_weights edge_probabilities log_evidence sample_size"),
        TreePosterior,
    ),
    record("families", Families, "starts candidates masks scores"),
    record(
        "order_posterior",
        OrderPosterior,
        "schema codes sample_size families orders best edges blankets errors",
    ),
]

MODELS = [
    estimator("bayesian_tree", BayesianTree, "equivalent_sample_size edge_prior", "parameters_"),
    with_defaults(_ORDER_MCMC._replace(describe=_describe_order_mcmc), required=(), forbidden=()),
]

"""Posteriors over dependency structures."""

from pgm_ext.persistence.codec import Layout, attributes, estimator, record
from pgm_ext.structure.bayesian_tree import BayesianTree, TreePosterior
from pgm_ext.structure.families import Families
from pgm_ext.structure.order_mcmc import OrderMCMC, OrderPosterior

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
    estimator(
        "order_mcmc",
        OrderMCMC,
        "max_parents equivalent_sample_size n_candidates n_samples burn_in n_chains "
        "n_temperatures tol seed n_jobs",
        "parameters_",
    ),
]

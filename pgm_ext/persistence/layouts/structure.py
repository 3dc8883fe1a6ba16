"""Posteriors over dependency structures."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from pgm_ext._utils.checks import check_entries, check_number
from pgm_ext._utils.frames import Schema
from pgm_ext.persistence.checks import (
    check_array,
    check_indices,
    check_offsets,
    check_orders,
    check_reals,
    check_type,
    check_weights,
)
from pgm_ext.persistence.codec import Layout, attributes, estimator, record
from pgm_ext.structure.bayesian_tree import BayesianTree, TreePosterior
from pgm_ext.structure.candidates import MAX_CANDIDATES
from pgm_ext.structure.families import Families
from pgm_ext.structure.order_mcmc import OrderMCMC, OrderPosterior


def _tree_posterior(**fields: Any) -> TreePosterior:
    posterior = TreePosterior(**fields)
    if posterior.sample_size is not None:
        check_number(posterior.sample_size, "sample_size", above=0)
    check_type(posterior.schema, "schema", Schema)
    sizes, logs = posterior.schema.cardinalities, posterior.log_weights
    check_weights(posterior.counts, "counts", (sizes.sum(),) * 2)
    check_weights(posterior.edge_probabilities, "edge_probabilities", (len(sizes),) * 2)
    check_number(posterior.log_evidence, "log_evidence")
    check_reals(logs, "log_weights", (len(sizes),) * 2, log_zero=True)
    check_entries(logs, np.isclose(logs, logs.T), "log_weights", "symmetric")
    if connected_components(logs > -np.inf)[0] > 1:
        raise ValueError("log_weights must allow a spanning tree.")
    return posterior


def _check_families(families: Families) -> None:
    candidates, masks = families.candidates, families.masks
    n, width = check_indices(candidates, "candidates", (None, None), len(candidates))
    check_number(width, "The number of candidates", maximum=MAX_CANDIDATES)
    if not np.diff(np.sort(np.c_[candidates, np.arange(n)])).all():
        raise ValueError("A column's candidates must be other columns, each named once.")
    [n_families] = check_reals(families.scores, "scores", (None,))
    check_indices(masks, "masks", (n_families,), 2**width, dtype=np.uint64)
    check_offsets(families.starts, "starts", n, n_families)
    # The kernel scans a column's families, best first, until it meets one that an order allows.
    if np.minimum.reduceat(masks, families.starts[:-1]).any():
        raise ValueError("Every column must have the family without parents.")
    if not np.isin(np.flatnonzero(np.diff(families.scores) > 0) + 1, families.starts).all():
        raise ValueError("Each column's families must come best first.")


def _check_order_posterior(posterior: OrderPosterior) -> None:
    check_type(posterior.schema, "schema", Schema)
    check_type(posterior.families, "families", Families)
    sizes, starts, codes = (
        posterior.schema.cardinalities,
        posterior.families.starts,
        posterior.codes,
    )
    n = len(sizes)
    check_array(starts, "starts", (n + 1,), [np.intp])
    check_array(codes, "codes", (None, n), [np.int8, np.int16])
    check_indices(codes, "codes", codes.shape, sizes, dtype=codes.dtype.type)
    check_number(posterior.sample_size, "sample_size", above=0)
    check_orders(posterior.orders, "orders", None, n)
    check_indices(posterior.best, "best", (n,), starts[1:], start=starts[:-1])
    for name in ("edges", "blankets", "errors"):
        check_weights(getattr(posterior, name), name, (n, n))


PARTS = [
    Layout(
        "tree_posterior",
        TreePosterior,
        attributes("schema counts log_weights edge_probabilities log_evidence sample_size"),
        _tree_posterior,
    ),
    record("families", Families, "starts candidates masks scores", _check_families),
    record(
        "order_posterior",
        OrderPosterior,
        "schema codes sample_size families orders best edges blankets errors",
        _check_order_posterior,
    ),
]

MODELS = [
    estimator(
        "bayesian_tree",
        BayesianTree,
        "equivalent_sample_size edge_prior",
        "parameters_",
        lambda model: check_type(model.parameters_, "parameters_", TreePosterior),
    ),
    estimator(
        "order_mcmc",
        OrderMCMC,
        "max_parents equivalent_sample_size n_candidates n_samples burn_in n_chains "
        "n_temperatures tol seed n_jobs",
        "parameters_",
        lambda model: check_type(model.parameters_, "parameters_", OrderPosterior),
    ),
]

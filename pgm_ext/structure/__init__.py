"""Edit distance, search over forests, and learning how the columns of a table depend."""

from pgm_ext.structure.bayesian_tree import BayesianTree
from pgm_ext.structure.best_network import learn_network
from pgm_ext.structure.best_tree import chow_liu
from pgm_ext.structure.edit_distance import (
    Edit,
    EditScript,
    TreeMetric,
    pairwise_tree_edit_distance,
    tree_edit_distance,
    tree_edit_script,
)
from pgm_ext.structure.order_mcmc import OrderMCMC
from pgm_ext.structure.search import (
    SearchResult,
    quadratic_mutual_information,
    search_forest,
    search_trees,
)

__all__ = [
    "BayesianTree",
    "Edit",
    "EditScript",
    "OrderMCMC",
    "SearchResult",
    "TreeMetric",
    "chow_liu",
    "learn_network",
    "pairwise_tree_edit_distance",
    "quadratic_mutual_information",
    "search_forest",
    "search_trees",
    "tree_edit_distance",
    "tree_edit_script",
]

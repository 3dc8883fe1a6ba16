"""Edit distance between labelled trees and forests."""

from pgm_ext.structure.edit_distance.functions import (
    pairwise_tree_edit_distance,
    tree_edit_distance,
    tree_edit_script,
)
from pgm_ext.structure.edit_distance.metric import PreparedTree, TreeMetric
from pgm_ext.structure.edit_distance.script import Edit, EditScript

__all__ = [
    "Edit",
    "EditScript",
    "PreparedTree",
    "TreeMetric",
    "pairwise_tree_edit_distance",
    "tree_edit_distance",
    "tree_edit_script",
]

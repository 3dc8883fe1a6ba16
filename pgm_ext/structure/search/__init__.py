"""Search through spaces of trees and forests."""

from pgm_ext.structure.search.functions import search_forest, search_trees
from pgm_ext.structure.search.qmi import quadratic_mutual_information
from pgm_ext.structure.search.result import SearchResult

__all__ = ["SearchResult", "quadratic_mutual_information", "search_forest", "search_trees"]

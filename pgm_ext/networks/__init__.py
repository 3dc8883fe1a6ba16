"""The array forms that engines run on, and their lazy pgmpy face."""

from pgm_ext.networks.chains import ChainParameters, ChainStatistics, CoupledChains
from pgm_ext.networks.counted import CountedTables
from pgm_ext.networks.domain import Domain
from pgm_ext.networks.evidence import FREE, Evidence
from pgm_ext.networks.forest import LayeredForest
from pgm_ext.networks.forest_layers import ForestLayer, ForestStatistics
from pgm_ext.networks.forms import as_form
from pgm_ext.networks.grid import Grid
from pgm_ext.networks.lazy import ArrayNetwork
from pgm_ext.networks.tables import FactorTables

__all__ = [
    "FREE",
    "ArrayNetwork",
    "ChainParameters",
    "ChainStatistics",
    "CountedTables",
    "CoupledChains",
    "Domain",
    "Evidence",
    "FactorTables",
    "ForestLayer",
    "ForestStatistics",
    "Grid",
    "LayeredForest",
    "as_form",
]

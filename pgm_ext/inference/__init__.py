"""Engines, which answer queries on any discrete pgmpy model and on this package's networks."""

# Each of these registers its form's solvers with the engines.
from pgm_ext.inference import chains, forest, grid, tables  # noqa: F401
from pgm_ext.inference.engines.auto import AutoInference
from pgm_ext.inference.engines.base import Engine
from pgm_ext.inference.engines.beam import BeamSearch
from pgm_ext.inference.engines.exact import ExactInference
from pgm_ext.inference.engines.gibbs import Gibbs
from pgm_ext.inference.engines.regions import CCCP, GeneralizedBeliefPropagation
from pgm_ext.inference.engines.reweighted import TreeReweightedBeliefPropagation
from pgm_ext.inference.engines.variational import (
    LoopyBeliefPropagation,
    MeanField,
    StructuredMeanField,
    VariationalEngine,
)
from pgm_ext.inference.explanation import Decoding, Explanation
from pgm_ext.inference.forest.posterior import ForestPosterior
from pgm_ext.inference.results import Posterior, Score
from pgm_ext.inference.saddle_point import SaddlePoint, saddle_point
from pgm_ext.inference.slices import wide  # noqa: F401
from pgm_ext.inference.solver import Expectations, Solver, WarmStart
from pgm_ext.inference.sweeps import Run, SweepSolver
from pgm_ext.inference.tables import auto, regions  # noqa: F401
from pgm_ext.inference.tables.regions.free_energy import (
    bethe_free_energy,
    kikuchi_free_energy,
    mean_field_free_energy,
)
from pgm_ext.inference.tables.regions.graph import RegionGraph

__all__ = [
    "CCCP",
    "AutoInference",
    "BeamSearch",
    "Decoding",
    "Engine",
    "ExactInference",
    "Expectations",
    "Explanation",
    "ForestPosterior",
    "GeneralizedBeliefPropagation",
    "Gibbs",
    "LoopyBeliefPropagation",
    "MeanField",
    "Posterior",
    "RegionGraph",
    "Run",
    "SaddlePoint",
    "Score",
    "Solver",
    "StructuredMeanField",
    "SweepSolver",
    "TreeReweightedBeliefPropagation",
    "VariationalEngine",
    "WarmStart",
    "bethe_free_energy",
    "kikuchi_free_energy",
    "mean_field_free_energy",
    "saddle_point",
]

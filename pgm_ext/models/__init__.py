"""Models, which hold parameters and turn data into networks."""

from pgm_ext.models.base import Model
from pgm_ext.models.classifier import BayesianNetworkClassifier
from pgm_ext.models.deformable_crf import DeformableCRF
from pgm_ext.models.dynamic_network import DynamicNetwork
from pgm_ext.models.dynamic_tree import DynamicTree
from pgm_ext.models.dynamic_tree.positions import PositionEncodingDynamicTree
from pgm_ext.models.factorial_hmm import FactorialHMM
from pgm_ext.models.grid import GridMRF
from pgm_ext.models.markov_field import MarkovRandomField
from pgm_ext.models.mixture_of_trees import MixtureOfTrees
from pgm_ext.models.rbm import RestrictedBoltzmannMachine

__all__ = [
    "BayesianNetworkClassifier",
    "DeformableCRF",
    "DynamicNetwork",
    "DynamicTree",
    "FactorialHMM",
    "GridMRF",
    "MarkovRandomField",
    "MixtureOfTrees",
    "Model",
    "PositionEncodingDynamicTree",
    "RestrictedBoltzmannMachine",
]

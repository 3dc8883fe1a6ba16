"""The restricted Boltzmann machine."""

from pgm_ext.models.rbm.model import RestrictedBoltzmannMachine

__all__ = ["RestrictedBoltzmannMachine"]

"""Fit a model that the user writes, as pure JAX functions."""

from jaxreg.nonlinear.fitting import fit, fit_many
from jaxreg.nonlinear.model import NonlinearFit

__all__ = ["NonlinearFit", "fit", "fit_many"]

"""Kernel regression and robust smoothing, as pure JAX functions."""

from jaxreg.kernel.distances import euclidean, manhattan
from jaxreg.kernel.fitting import fit, loess, loo_error
from jaxreg.kernel.kernels import epanechnikov, gaussian, quartic, tricube, uniform
from jaxreg.kernel.local import Local
from jaxreg.kernel.model import KernelFit, Noise

__all__ = [
    "KernelFit",
    "Local",
    "Noise",
    "epanechnikov",
    "euclidean",
    "fit",
    "gaussian",
    "loess",
    "loo_error",
    "manhattan",
    "quartic",
    "tricube",
    "uniform",
]

"""Linear regression with any loss, penalty, bound and weight, as pure JAX functions."""

from jaxreg.linear.compression import compress
from jaxreg.linear.fitting import fit, path
from jaxreg.linear.inference import Inference, infer
from jaxreg.linear.leave_one_out import ridge_loo
from jaxreg.linear.model import LinearFit, Path

__all__ = ["Inference", "LinearFit", "Path", "compress", "fit", "infer", "path", "ridge_loo"]

"""Classical regression on JAX. The scikit-learn classes are in `jaxreg.estimators`."""

from importlib import import_module
from types import ModuleType

from jaxreg import devices, ensemble, kernel, linear, losses, nonlinear, selection, tree
from jaxreg._numerics.status import Status
from jaxreg.cache import enable_cache
from jaxreg.storage import load, save

__all__ = [
    "Status",
    "devices",
    "enable_cache",
    "ensemble",
    "kernel",
    "linear",
    "load",
    "losses",
    "nonlinear",
    "save",
    "selection",
    "tree",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> ModuleType:
    """Load the modules that need pandas, scikit-learn or matplotlib on first use."""
    if name in ("datasets", "estimators", "plot"):
        return import_module(f"jaxreg.{name}")
    raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")

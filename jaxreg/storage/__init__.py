"""Save estimators and core fits as one `.npz` file, without pickle."""

from jaxreg.storage.files import load, save

__all__ = ["load", "save"]

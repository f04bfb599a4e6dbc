"""Losses, and the user's functions. A file names a function and knows it by its values."""

from typing import Any

import jax
import numpy as np

from jaxreg import losses
from jaxreg._numerics.tracing import Traced, trace
from jaxreg.storage.documents import Document, RefusalError
from jaxreg.storage.schemas.base import of_class, of_fields

_MISTAKE = "A function passed to load differs from the one that was fitted. Pass that one."


def _write_function(traced: Traced, _: Any) -> Document:
    function, shapes, dtype = traced.program.source
    return {
        "function": function,
        "argument shapes": shapes,
        "precision": np.dtype(dtype).name,
        "outside values": traced.constants,
        "values at fixed points": _of_first_fit(traced.constants, traced.program).fingerprint(),
    }


def _read_function(document: Document) -> Traced:
    """Trace the function again, with the outside values that it had in the fit."""
    dtype, constants = np.dtype(document["precision"]), document["outside values"]
    with jax.enable_x64(any(a.itemsize == 8 for a in (dtype, *constants))):
        try:
            fresh = trace(document["function"], document["argument shapes"], dtype, "")
        except (IndexError, ValueError) as error:
            raise RefusalError(_MISTAKE) from error

        def is_the_same(traced: Traced) -> bool:
            wanted, tolerance = document["values at fixed points"], np.finfo(dtype).eps ** 0.6
            return np.allclose(traced.fingerprint(), wanted, tolerance, 0, equal_nan=True)

        if _fit_in(constants, fresh) and is_the_same(_of_first_fit(constants, fresh.program)):
            return Traced(constants, fresh.program)
        # Another version of JAX may find other constants in the same function.
        if is_the_same(fresh):
            return fresh
    raise RefusalError(_MISTAKE)


def _fit_in(constants: list[Any], fresh: Traced) -> bool:
    """Whether they can stand for its constants, perhaps with leading axes of stacked fits."""
    return len(constants) == len(fresh.constants) and all(
        a.dtype == b.dtype and a.ndim >= b.ndim and a.shape[a.ndim - b.ndim :] == b.shape
        for a, b in zip(constants, fresh.constants, strict=True)
    )


def _of_first_fit(constants: list[Any], program: Any) -> Traced:
    """`vmap` and `bag` stack a function's constants along with the fits."""
    pairs = zip(constants, program.constants, strict=True)
    return Traced([a[(0,) * (a.ndim - b.ndim)] for a, b in pairs], program)


SCHEMAS = {
    "function": of_class(Traced, _write_function, _read_function),
    "squared loss": of_fields(losses.Squared, {}),
    "absolute loss": of_fields(losses.Absolute, {}),
    "Huber loss": of_fields(losses.Huber, {"threshold": "threshold"}),
    "bisquare loss": of_fields(losses.Bisquare, {"threshold": "threshold"}),
    "quantile loss": of_fields(losses.Quantile, {"quantile": "quantile"}),
    "epsilon-insensitive loss": of_fields(losses.EpsilonInsensitive, {"epsilon": "epsilon"}),
    "own loss": of_class(
        losses.OwnLoss,
        lambda loss, writer: {"function": writer.write(loss.function, "loss")},
        lambda document: losses.OwnLoss(document["function"]),
    ),
}

"""An estimator's `loss`, `threshold` and `scale`."""

from numbers import Real
from typing import Any

import numpy as np

from jaxreg import losses
from jaxreg._numerics.inputs import check_choice

_LOSSES: dict[str, Any] = {
    "squared": losses.Squared,
    "absolute": losses.Absolute,
    "huber": losses.Huber,
    "bisquare": losses.Bisquare,
    "quantile": losses.Quantile,
    "epsilon_insensitive": losses.EpsilonInsensitive,
}


def checked_loss(loss: Any, threshold: Any) -> losses.Loss:
    if isinstance(loss, str):
        check_choice("loss", loss, tuple(_LOSSES))
    kind = _LOSSES[loss] if isinstance(loss, str) else None
    if threshold is not None and kind in (None, losses.Squared, losses.Absolute):
        raise ValueError(f"threshold={threshold!r} does not apply to loss={loss!r}. Leave it out.")
    if kind is not None:
        loss = kind() if threshold is None else kind(threshold)
    loss = losses.as_loss(loss, np.float64)
    if not loss.is_valid():
        raise ValueError(
            f"The parameter of {type(loss).__name__} is out of range. A threshold is positive, "
            "epsilon is not negative, and a quantile lies between 0 and 1."
        )
    return loss


def checked_scale(scale: Any) -> float | None:
    """None for "mad"."""
    if isinstance(scale, str) and scale == "mad":
        return None
    if not (isinstance(scale, Real) and 0 < float(scale) < np.inf):
        raise ValueError(f"scale={scale!r} is invalid. Give 'mad' or a positive number.")
    return float(scale)

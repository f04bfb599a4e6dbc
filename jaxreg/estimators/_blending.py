"""The shares of a stack, for the estimator and for `jaxreg compare`."""

import numpy as np


def blend(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The shares, not negative and with a sum of 1, by which (rows, models) predictions fit y.

    This is the non-negative least-squares problem of `ensemble.stacking.blend`. It has one unknown
    for each model and needs no gradient, so SciPy solves it long before that would have compiled.
    """
    from scipy.optimize import lsq_linear

    used = weights > 0
    errors = (y[used, None] - predictions[used]) * np.sqrt(weights[used, None] / weights.max())
    if not np.isfinite(errors).all():
        raise ValueError("A member predicts NaN or infinity for a held-out row. Leave it out.")
    triangle = np.linalg.qr(errors / (abs(errors).max() or 1), mode="r")
    sizes = np.linalg.norm(triangle, axis=0)
    sizes = np.maximum(sizes, np.finfo(float).eps * (sizes.max() or 1))
    # Columns of one size keep the solver's tolerance apart from how good each model is.
    design = np.vstack([triangle, np.full_like(sizes, sizes.min())]) / sizes
    target = np.append(np.zeros(len(triangle)), 1)
    found = lsq_linear(design, target, (0, np.inf), "bvls", 1e-14, max_iter=100 * len(sizes))
    shares = np.where(found.active_mask, 0, found.x) / sizes
    return shares / shares.sum()

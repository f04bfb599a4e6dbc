"""Local polynomials one query at a time, in NumPy, to compare with."""

from itertools import combinations_with_replacement

import numpy as np

KERNELS = {
    "gaussian": lambda u: np.exp(-(u**2) / 2),
    "quartic": lambda u: np.maximum(1 - u**2, 0) ** 2,
    "tricube": lambda u: np.maximum(1 - u**3, 0) ** 3,
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "uniform": lambda u: 1.0 * (u <= 1),
}


def influence(X, w, query, kernel="gaussian", bandwidth=1, n_neighbors=None, degree=1, metric=2):
    """The matrix that maps y to the local coefficients: the value, then the slopes."""
    u = np.linalg.norm((X - query) / bandwidth, 1 if metric == "manhattan" else 2, axis=1)
    if n_neighbors:
        u /= np.sort(u[w > 0])[n_neighbors - 1]
    root = np.sqrt(w * KERNELS[kernel](u))
    terms = [
        (X - query)[:, list(factors)].prod(axis=1)
        for power in range(degree + 1)
        for factors in combinations_with_replacement(range(X.shape[1]), power)
    ]
    return np.linalg.pinv(np.transpose(terms) * root[:, None]) * root


def smoother_matrix(X, w, queries, **settings):
    return np.array([influence(X, w, query, **settings)[0] for query in queries])


def left_out(X, y, w, groups=None, **settings):
    """Each row's value without the rows of its group, which by default is that row alone."""
    groups = np.arange(len(y)) if groups is None else groups
    pairs = zip(X, groups, strict=True)
    return np.array([influence(X, w * (groups != own), x, **settings)[0] @ y for x, own in pairs])

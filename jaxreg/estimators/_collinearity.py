"""Foresee that a design is collinear, and say which column makes it so."""

from contextlib import nullcontext

import numpy as np

from jaxreg._numerics.blas import serial_blas
from jaxreg.estimators._columns import listed
from jaxreg.estimators._design import Design
from jaxreg.estimators._host_rows import HostRows

_NULL = 1e-10  # an eigenvalue of the scaled columns' Gram matrix, per column
_GLANCED_ROWS = 100  # per column
_MOST_UNTHREADED = 400_000  # products; BLAS starts threads for more, which then spin


def is_likely(X: np.ndarray) -> bool:
    """By a sample of the rows. It only picks the program to try first, so it may be wrong."""
    sample = X[:: len(X) // (_GLANCED_ROWS * X.shape[1]) + 1]
    threads = serial_blas() if sample.size * X.shape[1] > _MOST_UNTHREADED else nullcontext()
    with np.errstate(all="ignore"), threads:
        shifted = np.subtract(sample, sample[0], dtype=np.float64)
        gram = shifted.T @ shifted
        varies = np.diagonal(gram) > 0
        gram, lengths = gram[varies][:, varies], np.sqrt(np.diagonal(gram)[varies])
        gram /= lengths * lengths[:, None]
        return bool(np.isfinite(gram).all() and np.any(np.linalg.eigvalsh(gram) < _NULL))


def message(design: Design, rows: HostRows, collinear: np.ndarray, intercept: bool) -> str:
    """Name first the column whose removal would mend the most, or of several the last.

    `collinear` flags the encoded columns whose coefficients are not identified.
    """
    flagged, sources = np.flatnonzero(collinear), design.sources
    blocks: dict[object, list[int]] = {}
    for place, j in enumerate(flagged):
        blocks.setdefault(sources[j][0], []).append(place)
    gram = rows.problem(intercept).gram
    if gram is None:  # With more columns than rows, the one with the most levels is to blame.
        mended = [len(block) for block in blocks.values()]
    else:
        sizes, directions = np.linalg.eigh(np.asarray(gram)[np.ix_(flagged, flagged)])
        relations = directions[:, sizes <= max(_NULL * len(flagged), sizes[0])]
        mended = [np.linalg.matrix_rank(relations[block], 1e-6) for block in blocks.values()]
    names = list(blocks)
    cause = names.pop(len(names) - 1 - int(np.argmax(mended[::-1])))
    others = f" These columns take part too: {listed(names, 8)}." * bool(names)
    n_rows, n_coefficients = np.count_nonzero(rows.weights), design.width + intercept
    too_few = f" There are {n_coefficients:,} coefficients for {n_rows:,} rows."
    return (
        f"Column {cause!r} is constant or collinear with others.{others}"
        f"{too_few * bool(n_coefficients > n_rows)} Predictions are right, but the coefficients of "
        f"these columns are not unique. Drop {cause!r}, or use Ridge."
    )

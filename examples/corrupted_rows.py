"""Find corrupted training rows by their influence on the error of clean ones.

python examples/corrupted_rows.py [ROWS]
"""

import sys

import numpy as np

from jaxreg import linear, selection


def main(n_rows: int) -> None:
    rng = np.random.default_rng(0)
    X, X_clean = rng.normal(size=(2, n_rows, 10))
    y, y_clean = (rows.sum(axis=1) + 0.3 * rng.normal(size=n_rows) for rows in (X, X_clean))
    corrupted = rng.choice(n_rows, n_rows // 20, replace=False)
    y[corrupted] += 5

    effect = selection.influence(linear.fit, X, y, X_clean, y_clean).effect
    suspects = np.argsort(-effect)[: len(corrupted)]
    print(f"Suspects: {len(suspects)}, of which corrupted: {np.isin(suspects, corrupted).sum()}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)

import os

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest

from jaxreg.datasets import load_ames
from jaxreg.estimators._program_cache import release_if_crowded

matplotlib.use("agg")
# Two fits agree to the bit on a CPU. A GPU adds in no fixed order.
REFIT_TOLERANCE = 0 if jax.default_backend() == "cpu" else 1e-12


@pytest.fixture(scope="session", autouse=True)
def share_compiled_programs(tmp_path_factory, worker_id):
    """Most of the suite's time is compilation, so its workers keep one cache between them."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        own = tmp_path_factory.getbasetemp()
        folder = own if worker_id == "master" else own.parent
        jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))


@pytest.fixture(autouse=True)
def leave_room_for_programs():
    """The estimators do this themselves; tests of the core meet as many shapes."""
    release_if_crowded()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def ames():
    X = load_ames()
    y, train = X.pop("Sale_Price"), X.pop("is_train")
    return X[train], y[train], X[~train], y[~train]


@pytest.fixture
def timber():
    """A small frame with one categorical column. Tests share its shape, and so its programs."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "area": rng.integers(20, size=200) * 5.0,
            "age": rng.integers(25, size=200),
            "wood": rng.choice(["oak", "pine", "yew"], 200),
        }
    )
    y = X["area"] + 40 * (X["wood"] == "yew") - X["age"] + rng.normal(size=200)
    return X, y.to_numpy()

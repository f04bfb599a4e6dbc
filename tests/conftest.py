import gc
import os
import shutil
import tempfile

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest

from jaxreg._runtime import folder, table
from jaxreg.datasets import load_ames

matplotlib.use("agg")
# Two fits agree to the bit on a CPU. A GPU adds in no fixed order.
REFIT_TOLERANCE = 0 if jax.default_backend() == "cpu" else 1e-12


def pytest_addoption(parser):
    parser.addoption(
        "--optimised",
        action="store_true",
        help="compile large calls and the tests' own programs with optimisation, as for a user",
    )


def pytest_configure(config):
    """Most of the suite's time is compilation, so its workers and subprocesses share one store.

    It is a temporary one, unless JAXREG_TEST_CACHE_DIR names a folder to keep between runs. Without
    `--optimised`, XLA compiles every program as jaxreg has it compile brief ones.
    """
    gc.set_threshold(50_000, 20, 20)  # Tracing makes millions of objects, and little garbage.
    if not config.getoption("--optimised"):
        jax.config.update("jax_disable_most_optimizations", True)
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    if hasattr(config, "workerinput"):  # A worker inherits the environment.
        return
    path = os.environ.get("JAXREG_TEST_CACHE_DIR")
    if not path:
        path = tempfile.mkdtemp(prefix="jaxreg-")
        config.add_cleanup(lambda: shutil.rmtree(path, ignore_errors=True))
    os.environ[folder.VARIABLE] = os.path.join(path, "programs")


def pytest_collection_modifyitems(items):
    """The longest test starts first, so that no core waits for it at the end.

    Two processes that wait for each other at every step come last, when cores are free.
    """
    places = {"test_four_devices": -1, "test_two_processes_equal_one": 1}
    items.sort(key=lambda item: places.get(item.name, 0))


@pytest.fixture(autouse=True)
def leave_room_for_programs():
    """A test's own `jax.jit` needs mappings too, and does not ask jaxreg for them."""
    table.make_room()


@pytest.fixture
def optimised():
    """For a test of optimised code, or one that runs long. Its programs must be its own."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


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

"""Other backends' shapes, several devices and processes, and data larger than memory."""

import os
import runpy
import socket
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, Ridge, lasso_path

from jaxreg import Status, ensemble, kernel, linear, losses, nonlinear, selection, tree
from jaxreg._numerics import tiles
from jaxreg.estimators import LassoCV

ROOT = Path(__file__).parent.parent
rng = np.random.default_rng(0)
X = rng.normal(size=(3000, 30)) + 2 * rng.normal(size=(3000, 1))
Y = X[:, :5] @ [1, -2, 3, 0.1, 0.5] + rng.standard_t(3, 3000)
KEY, FOLDS = jax.random.key(0), np.arange(3000) % 3


def line(b, x):
    return b[0] * jnp.tanh(b[1] * x[0])


@pytest.mark.exhaustive
def test_a_gpus_tiles_give_the_same_answers(x64, monkeypatch):
    def answers():
        fits = [
            linear.path(X, Y, bounds=(-1, 2)),
            linear.path(
                X[:25].repeat(10, axis=1) + X[25:275].reshape(25, -1), Y[:25], l1_ratio=0.9
            ),
            kernel.fit(X[:, :2], Y, n_neighbors=50),
            nonlinear.fit_many(
                line,
                np.ones((1, 2)),
                X[:50],
                np.tanh(X[:50, 0]) + X[50:60, :5].reshape(-1, 1) * Y[:50] / 999,
            ),
        ]
        assert not any(np.any(fit.status) for fit in fits)
        return [
            fits[0].coef,
            fits[1].coef,
            fits[2].predict(X[:, :2]),
            fits[3].params,
            LassoCV(cv=3).fit(X, Y).mse_path_,
        ]

    expected = answers()
    monkeypatch.setattr(tiles, "for_backend", lambda: tiles.GPU)
    for found, values in zip(answers(), expected, strict=True):
        assert_allclose(found, values, atol=1e-7)


@pytest.mark.exhaustive
@pytest.mark.parametrize("pairs", [1 << 19, tiles.GPU.kernel_pairs], ids=["lanes", "long tiles"])
def test_a_gpus_kernel_steps_give_the_same_answers(x64, monkeypatch, pairs):
    x, y = X[:, :6].reshape(-1, 1), np.sin(X[:, :6]).ravel() + np.repeat(Y, 6) / 50
    queries = np.vstack([X[:700, :2], [[90, 0], [np.nan, 0]]])

    def mean_at(bandwidth, X):
        return kernel.fit(X, Y, bandwidth=bandwidth, degree=0).predict(queries[:-1]).mean()

    def answers():
        fit = kernel.loess(x, y, span=0.4, degree=1)
        narrow = kernel.fit(X[:, :2], Y, bandwidth=0.3, kernel=kernel.quartic)
        return jax.tree.leaves(
            [
                fit.predict(queries[:, :1]),
                narrow.local(queries, with_variance=True)[2:4],
                narrow.loo_predictions(),
                jax.value_and_grad(mean_at, (0, 1))(0.4, X[:, :2]),
            ]
        )

    expected = answers()
    monkeypatch.setattr(tiles, "for_backend", lambda: replace(tiles.GPU, kernel_pairs=pairs))
    for found, values in zip(answers(), expected, strict=True):
        assert_allclose(found, values, rtol=1e-6, atol=1e-9)


CORE = {
    "linear.fit": lambda X, y: [
        linear.fit(X, y, l1=0.1, loss=loss) for loss in (losses.Huber(), losses.Absolute())
    ],
    "linear.path": linear.path,
    "linear.infer": lambda X, y: linear.infer(linear.fit(X, y), X, y, cov="HC3"),
    "linear.ridge_loo": lambda X, y: linear.ridge_loo(X, y, np.ones(2)),
    "nonlinear.fit": lambda X, y: [
        nonlinear.fit(line, np.ones(2), X, y, optimizer=o) for o in (None, optax.adam(0.1))
    ],
    "nonlinear.fit_many": lambda X, y: nonlinear.fit_many(line, np.ones((3, 2)), X, y).best(),
    "kernel.fit": lambda X, y: kernel.fit(X, y, robust="bisquare").noise(),
    "kernel.loess": lambda X, y: kernel.loess(X, y).predict(X),
    "kernel.loo_error": partial(kernel.loo_error, bandwidth=1.0),
    "tree.bin": lambda X, y: tree.bin(X),
    "tree.fit": lambda X, y: tree.fit(X, y).predict(X),
    "tree.cp_table": lambda X, y: tree.cp_table(tree.fit(X, y)),
    "tree.cross_validate_pruning": lambda X, y: tree.cross_validate_pruning(X, y, FOLDS),
    "tree.fit_unpruned": tree.fit_unpruned,
    "ensemble.bag": partial(ensemble.bag, KEY, linear.fit),
    "ensemble.bootstrap_counts": lambda X, y: ensemble.bootstrap_counts(KEY, y),
    "ensemble.stack": lambda X, y: ensemble.stack([linear.fit] * 2, X, y, FOLDS),
    "selection.kfold": lambda X, y: selection.kfold(KEY, len(y), groups=y),
    "selection.cross_validate": lambda X, y: selection.cross_validate(linear.fit, X, y, FOLDS),
    "selection.influence": lambda X, y: selection.influence(linear.fit, X, y, X),
    "selection.tune": lambda X, y: selection.tune(
        lambda l2, X, y, weights: linear.fit(X, y, weights=weights, l2=l2), 1.0, X, y, FOLDS
    ),
}


def test_every_core_function_is_listed():
    public = {
        f"{module.__name__.split('.')[1]}.{name}"
        for module in (linear, nonlinear, kernel, tree, ensemble, selection)
        for name in module.__all__
        if type(getattr(module, name)).__name__ in ("function", "partial")
    }
    assert public - set(CORE) == {"linear.compress"}  # It reads an iterator on the host.


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CORE)
def test_it_lowers_for_cuda_without_a_callback(name, monkeypatch):
    monkeypatch.setattr(tiles, "for_backend", lambda: tiles.GPU)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    lowered = jax.jit(CORE[name]).trace(X[:, :3], Y).lower(lowering_platforms=("cuda",))
    assert "callback" not in lowered.as_text()
    assert "lapack" not in lowered.as_text()


def test_batches_and_memory_maps_give_the_fit_to_all_rows(x64, tmp_path):
    rows, w = X + np.eye(30)[0] * 1e6, np.arange(3000) // 500
    small = linear.compress((rows[k::7], Y[k::7], w[k::7]) for k in range(7))
    assert_allclose(small[2].sum(), w.sum())
    for l2, peer in ((0, LinearRegression()), (0.5, Ridge(0.5 * w.sum()))):
        found = linear.fit(*small[:2], weights=small[2], l2=l2)
        assert_allclose(found.predict(rows), peer.fit(X, Y, w).predict(X), atol=1e-7)
    np.save(tmp_path / "X.npy", X)
    path = linear.path(*linear.compress([(np.load(tmp_path / "X.npy", mmap_mode="r"), Y)])[:2])
    expected = lasso_path(
        X - X.mean(axis=0), Y - Y.mean(), alphas=np.array(path.alphas), tol=1e-13, max_iter=10**5
    )
    assert_allclose(path.coef, expected[1].T, atol=1e-7)


def test_bad_batches(x64):
    with pytest.raises(ValueError, match="used up"):
        linear.compress(iter([]))
    with pytest.raises(ValueError, match="30 and 2 columns"):
        linear.compress([(X, Y), (X[:, :2], Y)])
    assert linear.fit(*linear.compress([(X, Y), (X * np.nan, Y)])[:2]).status != Status.OK


def on_cpus(count):
    """Rows are split before machine code is made, so the quickest way to make it will do."""
    flags = [
        os.environ.get("XLA_FLAGS", ""),
        f"--xla_force_host_platform_device_count={count}",
        "--xla_llvm_disable_expensive_passes",
        "--xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else "",
    ]
    return os.environ | {"XLA_FLAGS": " ".join(flags), "JAX_PLATFORMS": "cpu"}


@pytest.mark.exhaustive
def test_four_devices():
    command = [sys.executable, "-m", "pytest", "-q", "tests/sharded_checks.py"]
    result = subprocess.run(
        command, cwd=ROOT, env=on_cpus(4), capture_output=True, text=True, timeout=1200
    )
    assert result.returncode == 0, result.stdout


def two_processes(*arguments):
    """Each gets its number, the count and a free loopback port after `arguments`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [sys.executable, *arguments]
    processes = [
        subprocess.Popen([*command, str(k), "2", str(port)], cwd=ROOT, env=on_cpus(1), **pipes)
        for k in (0, 1)
    ]
    try:
        return [(one.communicate(timeout=600)[0], one.returncode) for one in processes]
    finally:
        for one in processes:
            one.kill()


@pytest.mark.exhaustive
def test_two_processes_equal_one(x64):
    example = runpy.run_path(str(ROOT / "examples" / "distributed.py"))
    X, y = map(np.concatenate, zip(*map(example["own_rows"], (0, 1)), strict=True))
    expected = example["predictions"](X, y, None)
    for printed, code in two_processes("examples/distributed.py"):
        assert code == 0, printed
        found = printed.split("Predictions:")[1].split()[:3]
        assert_allclose(np.array(found, float), expected, rtol=1e-6)


@pytest.mark.exhaustive
def test_a_process_that_dies_gives_the_other_an_error():
    code = """
import os, sys
from examples.distributed import *
number = int(sys.argv[1])
connect(*map(int, sys.argv[1:]))
X, y, weights = devices.shard_rows(*own_rows(number))
if number == 1:
    os._exit(0)
print("Finished", linear.fit(X, y, weights=weights).coef.tolist())"""
    (printed, status), _ = two_processes("-c", code)
    assert status != 0
    assert "Finished" not in printed

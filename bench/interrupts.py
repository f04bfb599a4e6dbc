"""`python -m bench.interrupts`: how long each estimator takes to obey Ctrl-C, once compiled."""

import os
import signal
import threading
import time
from contextlib import suppress
from typing import Any

import jax.numpy as jnp

from bench.data import friedman, linear, waves
from bench.definitions import Data
from bench.nonlinear_jobs import START, curves, logistic
from jaxreg import estimators as est


def delay(model: Any, data: Data) -> str:
    """The signal comes halfway through a fit."""
    model.fit(data.X, data.y)
    start = time.perf_counter()
    model.fit(data.X, data.y)
    whole = time.perf_counter() - start
    threading.Timer(whole / 2, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.perf_counter()
    with suppress(KeyboardInterrupt):
        model.fit(data.X, data.y)
        time.sleep(whole)
    return f"a fit of {whole:.1f} s stopped after {time.perf_counter() - start - whole / 2:.2f} s"


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    curve = est.NonlinearRegression(lambda b, x: logistic(b, x[0], jnp), START, "absolute")
    for model, make_data in (
        (est.RegressionTree(0, 2), lambda: friedman(1_000_000)),
        (est.BaggedTrees(20), lambda: friedman(300_000)),
        (est.LassoCV(), lambda: linear(500, 10_000, 50)),
        (est.QuantileRegression(), lambda: linear(20_000, 400, 50, tails=3)),
        (est.RobustRegression("bisquare", l1=1e-3), lambda: linear(7000, 1000, 50, tails=3)),
        (est.Loess(robust_iterations=1), lambda: waves(20_000, 2)),
        (curve, lambda: curves(200_000)),
    ):
        print(f"{type(model).__name__}: {delay(model, make_data())}", flush=True)


if __name__ == "__main__":
    main()

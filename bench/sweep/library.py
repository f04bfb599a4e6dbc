"""The sweep's cases for the estimators and the core."""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np

import jaxreg
from bench.sweep import peers as counterparts
from bench.sweep.features import Feature, features_for
from bench.sweep.tables import TABLES, Table
from bench.sweep.timing import Result, beside, fastest

_N_QUERIES = 2000
_SAVED_ON = "500x10", "20000x8"


def measure(table_name: str, wanted: list[str] | None) -> list[Result]:
    warnings.simplefilter("ignore")
    os.environ["JAXREG_CACHE_DIR"] = "off"  # A first call must not find its programs on disk.
    jax.config.update("jax_enable_x64", True)
    table, results = TABLES[table_name](), list[Result]()
    for name, feature in features_for(table).items():
        if not wanted or name in wanted:
            jax.clear_caches()  # Each feature's first call compiles all that it needs.
            for operation, run, peer in _operations(table, feature, table_name in _SAVED_ON):
                results.append(beside((table_name, name, operation), run, peer))
    return results


def _operations(
    table: Table, feature: Feature, is_saved: bool
) -> Iterator[tuple[str, Callable[[], Any], tuple[str, float]]]:
    (X, y), model = table, feature.model
    is_array = isinstance(X, np.ndarray)
    X = X if feature.n_columns is None else X[:, : feature.n_columns].copy()
    is_tree = hasattr(model, "max_bins")
    peers = {
        counterparts.name_of(peer): peer if is_array else counterparts.for_frame(peer, X, is_tree)
        for peer in feature.peers
    }
    queries = {"predict": X[:_N_QUERIES], "predict one row": X[:1]}

    def fit(one: Any) -> Any:
        """A smoother's work lies in predicting, so its fit is timed with that."""
        one.fit(X, y)
        return one.predict(queries["predict"]) if is_lazy else None

    is_lazy = isinstance(model, jaxreg.estimators.KernelRegression)
    fitting = fastest({name: partial(fit, peer) for name, peer in peers.items()})
    yield "fit", partial(fit, model), fitting
    if feature.core and is_array:
        yield "core fit", partial(_in_core, feature.core, X, y, is_lazy), fitting
    if not all(hasattr(peer, "predict") for peer in peers.values()):
        return
    for operation, rows in queries.items():
        predicting = fastest({name: partial(peer.predict, rows) for name, peer in peers.items()})
        yield operation, partial(model.predict, rows), predicting
    if is_saved and not hasattr(model, "init"):
        with tempfile.TemporaryDirectory() as folder:
            own, other = Path(folder, "own.npz"), Path(folder, "other.pkl")
            dump = partial(joblib.dump, peers[fitting[0]], other)
            yield "save", partial(jaxreg.save, model, own), fastest({"joblib": dump})
            yield (
                "load",
                partial(jaxreg.load, own),
                fastest({"joblib": partial(joblib.load, other)}),
            )


def _in_core(fit: Callable[..., Any], X: np.ndarray, y: np.ndarray, is_lazy: bool) -> None:
    found = fit(X, y)
    jax.block_until_ready(found.predict(X[:_N_QUERIES]) if is_lazy else found)

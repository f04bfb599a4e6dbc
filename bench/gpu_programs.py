"""`python -m bench.gpu_programs SPEC [job ...]`: compile fits for a GPU without having one.

It needs the `cuda` extra. SPEC describes the card; XLA's repository has such files under
xla/backends/gpu/target_config/specs. Scratch memory shows whether sums over pairs are fused.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
from jax.experimental import topologies

from bench.steps import core_forest, many_curves
from jaxreg import kernel, linear, losses, tree

MILLION = 1_000_000


def smoothing(X: Any, y: Any, **settings: Any) -> Any:
    return kernel.fit(X, y, **settings).predict(X[:100_000] + 1)


def kernel_gradient(X: Any, y: Any) -> Any:
    return jax.grad(lambda *data: smoothing(*data, bandwidth=0.3).sum(), (0, 1))(X, y)


TALL, SURFACE = ((MILLION, 50), (MILLION,)), ((MILLION, 3), (MILLION,))
JOBS: dict[str, tuple[Any, tuple[tuple[int, ...], ...]]] = {
    "depth-8 tree": (partial(tree.fit_unpruned, max_depth=8), TALL),
    "100 bagged trees": (core_forest, ((100_000, 20), (100_000,))),
    "lasso path": (linear.path, ((MILLION, 500), (MILLION,))),
    "Huber": (partial(linear.fit, loss=losses.Huber()), TALL),
    "Nadaraya-Watson": (partial(smoothing, bandwidth=0.3, degree=0), SURFACE),
    "local linear": (partial(smoothing, bandwidth=0.3), SURFACE),
    "its gradient": (kernel_gradient, SURFACE),
    "neighbours": (partial(smoothing, n_neighbors=20, kernel=kernel.uniform, degree=0), SURFACE),
    "curves": (many_curves, ((50, 1), (50, MILLION))),
}


def main(spec: str, *names: str) -> None:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    card = topologies.get_topology_desc(
        platform="cuda", target_config=Path(spec).read_text(), topology="1x1x1"
    )
    placement = jax.NamedSharding(jax.sharding.Mesh(card.devices, ("card",)), jax.P())
    print("Job | X | Scratch (MiB)")
    with patch.object(jax, "default_backend", lambda: "gpu"):
        for name in names or JOBS:
            function, shapes = JOBS[name]
            data = (jax.ShapeDtypeStruct(shape, float, sharding=placement) for shape in shapes)
            memory: Any = jax.jit(function).lower(*data).compile().memory_analysis()
            print(name, shapes[0], f"{memory.temp_size_in_bytes >> 20:,}", sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What a gradient costs: of the summed predictions, in the data, the queries and a setting."""

from functools import partial
from typing import Any

import numpy as np

from bench.data import friedman, linear, waves
from bench.definitions import Contender, Data, Job, Work
from bench.nonlinear_jobs import START, curves, logistic


def fit_in_core(name: str, X: Any, y: Any, weights: Any, setting: Any) -> Any:
    import jax.numpy as jnp

    import jaxreg
    from jaxreg import losses

    def curve(params: Any, x: Any) -> Any:
        return logistic(params, x[0], jnp)

    fits: dict[str, Any] = {
        "ridge": partial(jaxreg.linear.fit, l2=setting),
        "lasso": partial(jaxreg.linear.fit, l1=setting),
        "huber": partial(jaxreg.linear.fit, loss=losses.Huber(1 + setting)),
        "quantile": partial(jaxreg.linear.fit, loss=losses.Quantile(setting)),
        "curve": partial(jaxreg.nonlinear.fit, curve, START, l2=setting / 1e3),
        "kernel": partial(jaxreg.kernel.fit, bandwidth=setting, degree=0),
        "local-linear": partial(jaxreg.kernel.fit, bandwidth=setting),
        "tree": partial(jaxreg.tree.fit_unpruned, max_depth=8),
    }
    return fits[name](X, y, weights=weights)


def in_core(name: str, with_gradient: bool) -> Contender:
    def prepare(data: Data) -> Work:
        import jax

        jax.config.update("jax_enable_x64", True)

        def total(X: Any, y: Any, weights: Any, setting: Any, queries: Any) -> Any:
            return fit_in_core(name, X, y, weights, setting).predict(queries).sum()

        run = jax.jit(jax.value_and_grad(total, range(5)) if with_gradient else total)
        arguments = jax.device_put((data.X, data.y, np.ones(len(data.y)), 0.3, data.X_test))
        return Work(lambda: jax.block_until_ready(run(*arguments)), lambda _: np.nan)

    return prepare


TALL = "100,000 x 50", partial(linear, 100_000, 50, 20, tails=3)
SURFACE = "10,000 x 3", partial(waves, 10_000, 3)
TABLES = {
    **dict.fromkeys(("ridge", "lasso", "huber", "quantile"), TALL),
    "curve": ("200,000 points", partial(curves, 200_000)),
    "kernel": SURFACE,
    "local-linear": SURFACE,
    "tree": ("100,000 x 20", partial(friedman, 100_000)),
}
JOBS = {
    f"gradient-{name}": Job(
        f"A value and gradient against the value alone: {name}, {size}",
        data,
        in_core(name, True),
        {"the fit": in_core(name, False)},
        target=0.333,
    )
    for name, (size, data) in TABLES.items()
}

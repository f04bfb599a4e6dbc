"""What every fit promises under JAX's transformations, checked in one compiled program."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from jaxreg import Status, losses

rng = np.random.default_rng(0)
X = rng.uniform(0, 3, size=(48, 3))
Y = 2 * np.exp(-X[:, 0]) + X[:, 1] + 0.3 * rng.standard_t(4, 48)
DATA = {"X": X, "y": Y, "weights": rng.uniform(0.5, 2, 48)}
QUERIES = rng.uniform(0.5, 2.5, size=(4, 3))
LOSSES = {
    "squared": lambda t: losses.Squared(),
    "huber": losses.Huber,
    "bisquare": lambda t: losses.Bisquare(4 * t),
    "own": lambda t: lambda r: jnp.sqrt(t + r**2),
    "absolute": lambda t: losses.Absolute(),
    "quantile": lambda t: losses.Quantile(t / 2),
    "epsilon": lambda t: losses.EpsilonInsensitive(t / 10),
}
# No penalty, each kind alone, and all together. A penalty of 0 may only grow, so it is not moved.
PENALTIES = [
    {"l1": l1, "l2": l2, "upper": upper, "t": 1.2}
    for l1, l2, upper in [(0, 0, 9), (0.03, 0, 9), (0, 0.05, 9), (0, 0, 0.8), (0.03, 0.05, 0.8)]
]


def check(fit, settings, *, held=(), step=1e-5, single_tolerance=1e-3):
    """`fit(X, y, weights, **one of the settings)` has no gradient in the inputs that are `held`."""

    def measure(point):
        fitted = fit(**point)
        return jnp.sin(fitted.predict(QUERIES.astype(point["y"].dtype))).sum(), fitted.status

    def derivatives(point, direction):
        def with_slope(point):
            (value, status), gradient = jax.value_and_grad(measure, has_aux=True)(point)
            slope = sum(jnp.vdot(gradient[name], direction[name]) for name in point)
            return (value, slope), status

        return jax.jvp(with_slope, (point,), (direction,), has_aux=True)

    lanes = []
    for chosen in settings:
        point = {name: np.asarray(value, float) for name, value in (DATA | chosen).items()}
        direction = {
            name: np.random.default_rng(k).normal(size=value.shape) * value * (name not in held)
            for k, (name, value) in enumerate(point.items())
        }
        for shift in (0, -step, step):
            lanes.append(
                ({name: point[name] + shift * direction[name] for name in point}, direction)
            )
    lanes.append((point | {"y": np.where(np.arange(48) == 7, np.nan, Y)}, direction))
    batch = jax.tree.map(lambda *values: np.stack(values), *lanes)

    with jax.enable_x64(True):
        traced = jax.jit(jax.vmap(derivatives)).trace(*batch)
        assert "callback" not in str(traced.jaxpr)
        (value, reverse), (forward, second), status = traced.lower().compile()(*batch)
    value, reverse, forward, second = map(np.asarray, (value, reverse, forward, second))
    assert status.tolist() == [Status.OK] * (len(lanes) - 1) + [Status.INVALID_Y]
    assert_allclose([value[-1], reverse[-1], forward[-1]], np.nan)
    assert np.isfinite([value[:-1], reverse[:-1], second[:-1]]).all()
    assert_allclose(forward[:-1], reverse[:-1], rtol=1e-7, atol=1e-9)
    for values, slopes in ((value, reverse), (reverse, second)):
        differences = (values[2::3] - values[1::3]) / (2 * step)
        assert_allclose(slopes[:-1:3], differences, rtol=2e-3, atol=1e-4)

    # Alone, outside vmap, and in float32.
    narrow = jax.jit(measure).trace(jax.tree.map(np.float32, point))
    assert "callback" not in narrow.lower(lowering_platforms=("cuda",)).as_text()
    single, status = narrow.lower().compile()(jax.tree.map(np.float32, point))
    assert (single.dtype, status) == (np.float32, Status.OK)
    assert_allclose(single, value[-4], atol=single_tolerance)

"""Users' models, losses, metrics and kernels: their indices, rules, callbacks and precision."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg import Status, kernel, linear, nonlinear
from jaxreg._numerics.tracing import trace
from jaxreg.estimators import KernelRegression, NonlinearRegression, RobustRegression

rng = np.random.default_rng(0)
X = np.column_stack([np.arange(60) % 3, rng.uniform(0.5, 2, 60)])
Y = (1 + X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=60)
TABLE = np.arange(12.0).reshape(3, 4)


def traced(function):
    return trace(function, ((3,), (2,)), np.float32, "It must work")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda b, x: b[0] * x[7], r"index 7 .* shape \(2,\)"),
        (lambda b, x: b[0] * x[2], r"index 2 .* shape \(2,\)"),
        (lambda b, x: b[5] * x[0], r"index 5 .* shape \(3,\)"),
        (lambda b, x: b[0] * x[-3], "index -3 "),
        (lambda b, x: b[:2] @ x[np.array([0, 2])], "index 2 "),
        (lambda b, x: b @ x[jnp.arange(3)], "index 2 "),
        (lambda b, x: b[:2] @ x[jnp.array([-4, 0])], "index -4 "),
        (lambda b, x: jnp.outer(b, x)[x[0].astype(int), 2], "index 2 .* axis 1"),
        (jax.jit(lambda b, x: b[0] * x[7]), "index 7 "),
        (lambda b, x: jax.jit(lambda x, k: x[k])(x, 4) * b[0], "index 4 "),
        (lambda b, x: jax.lax.cond(x[0] > 0, lambda: b[3], lambda: b[0]), "index 3 "),
        (lambda b, x: b[x[0].astype(int) + 1] * x[1], "at row 2 an index"),
        (lambda b, x: b[x.astype(int) + np.array([1, 0])] @ x, "at row 2 an index"),
        (lambda b, x: jax.lax.fori_loop(0, 3, lambda k, s: s + b[k] * x[k], 0.0), "at row 0 an"),
    ],
)
def test_an_index_out_of_bounds_is_an_error(model, message):
    with pytest.raises(IndexError, match=message):
        NonlinearRegression(model, np.ones(3)).fit(X, Y)
    with pytest.raises(IndexError, match=message):
        nonlinear.fit(model, np.ones(3), X, Y)


def test_other_functions_have_their_indices_checked():
    for model in (
        KernelRegression(metric=lambda a, b: jnp.abs(a - b)[2]),
        KernelRegression(kernel=lambda u: jnp.stack([1 / (1 + u), u])[2]),
        RobustRegression(lambda r: jnp.stack([r**2, r])[2]),
    ):
        with pytest.raises(IndexError, match="index 2 is out of bounds"):
            model.fit(X, Y)


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: b[-3] + x[-1] + x[:7].sum() + b[np.array([-1, 2])].sum(),
        lambda b, x: x.at[7].get(mode="clip") + x.at[7].get(mode="fill", fill_value=2),
        lambda b, x: b.at[x[1].astype(int)].get(mode="clip"),
        lambda b, x: b.at[x.astype(int)].get(mode="clip").sum(),
        lambda b, x: jnp.take(b, 9, mode="wrap") + jnp.take(b, 9, mode="clip"),
        lambda b, x: jnp.where(x[1] < 3, b[x[1].astype(int)], 0),
        lambda b, x: jnp.interp(x[1], b, b**2) + jnp.median(b),
        lambda b, x: jnp.asarray(TABLE)[x[0].astype(int), -1],
    ],
)
def test_deliberate_and_valid_indices_keep_their_values(function):
    b, x = jnp.array([1.0, 2, 4]), jnp.array([1.0, 8])
    assert_allclose(jax.jit(traced(function).__call__)(b, x), jax.jit(function)(b, x))


def test_indices_from_the_data():
    def by_group(b, x):
        return b[x[0].astype(int)] * x[1]

    beyond = np.vstack([X, [3, 1]])
    model = NonlinearRegression(by_group, np.ones(3)).fit(beyond, np.append(Y, 9), beyond[:, 0] < 3)
    slopes = [X[k::3, 1] @ Y[k::3] / np.sum(X[k::3, 1] ** 2) for k in range(3)]
    assert_allclose(model.params_, slopes)
    with pytest.raises(ValueError, match="row 60"):
        model.predict(beyond)
    fit = jax.jit(lambda X: nonlinear.fit(by_group, np.ones(3), X, Y))(X + 1)
    assert fit.status == Status.INVALID_START


def with_jvp(slope, value=jnp.sin):
    function = jax.custom_jvp(lambda u: value(u))
    function.defjvp(lambda primals, tangents: (function(*primals), slope(*primals) * tangents[0]))
    return function


def with_vjp(slope, value=jnp.sin):
    function = jax.custom_vjp(lambda u: value(u))
    function.defvjp(lambda u: (function(u), u), lambda u, change: (slope(u) * change,))
    return function


def on_host(function):
    return lambda u: jax.pure_callback(lambda u: function(np.asarray(u)), jax.typeof(u), u)


@pytest.mark.parametrize("with_rule", [with_jvp, with_vjp])
def test_programs_are_equal_only_if_their_rules_are(with_rule):
    def program(slope, wrap=lambda function: function):
        function = wrap(with_rule(slope))
        return traced(lambda b, x: function(b[0] * x[0])).program

    assert program(jnp.cos) == program(jnp.cos) != program(jnp.tanh)
    assert program(jnp.cos, jax.jit) == program(jnp.cos, jax.jit) != program(jnp.tanh, jax.jit)
    assert program(lambda u: 2 * u) != program(lambda u: 3 * u)
    # These differ only in their second derivatives.
    assert program(with_rule(jnp.sin, jnp.cos)) != program(with_rule(jnp.tanh, jnp.cos))


def test_common_functions_share_their_programs():
    def model(b, x):
        hidden = jax.nn.relu(b * x[0]) + jax.nn.softplus(b) + jax.scipy.special.xlogy(b, x[1])
        looped = jax.lax.scan(lambda total, value: (total + value, None), x[0], hidden)[0]
        return looped + jnp.take(b, x[0].astype(int)) + b.at[0].add(1.0) @ jnp.sort(b)

    assert traced(model).program == traced(lambda b, x: model(b, x)).program


@pytest.mark.parametrize("with_rule", [with_jvp, with_vjp])
def test_each_callback_gives_its_own_fit_in_float64(with_rule):
    assert not jax.config.read("jax_enable_x64")
    for value, slope in ((np.sinh, np.cosh), (np.exp, np.exp)):
        function = with_rule(on_host(slope), on_host(value))
        model = NonlinearRegression(lambda b, x, f=function: f(b * x[1]), 1.0)
        y = value(0.7 * X[:, 1])
        assert_allclose(model.fit(X, y).params_, 0.7, rtol=1e-12)
        assert_allclose(model.predict(X), y, rtol=1e-12)


def test_a_callback_without_a_rule_may_read_only_the_data():
    for value in (np.sin, np.cos):
        model = NonlinearRegression(lambda b, x, f=value: b * on_host(f)(x[1]), 1.0)
        assert_allclose(model.fit(X, 3 * value(X[:, 1])).params_, 3, rtol=1e-12)
    with pytest.raises(ValueError, match="custom_jvp"):
        NonlinearRegression(lambda b, x: on_host(np.sin)(b * x[1]), 1.0).fit(X, Y)


def test_products_have_the_highest_precision_unless_they_ask():
    def square(u, **how):
        return jnp.dot(jnp.stack([u, 2 * u]), jnp.stack([u, u]), **how)

    def precisions(run):
        text = jax.jit(run).trace(X, Y).lower(lowering_platforms=("cuda",)).as_text()
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        return {(re.findall(r"precision = \[(\w+)", line) or ["DEFAULT"])[0] for line in products}

    ruled = with_vjp(square, jax.jit(square))
    for run in (
        lambda X, y: nonlinear.fit(lambda b, x: ruled(b @ x), np.ones(2), X, y).theta,
        lambda X, y: linear.fit(X, y, loss=square).coef,
        lambda X, y: kernel.fit(
            X, y, bandwidth=1.0, degree=0, metric=lambda a, b: jnp.sqrt((a - b) @ (a - b))
        ).predict(X),
    ):
        assert precisions(run) == {"HIGHEST"}
    coarse = trace(lambda u: square(u, precision="default"), ((),), np.float32, "")
    assert precisions(lambda X, y: coarse.elementwise(y)) == {"DEFAULT"}
    assert jax.config.jax_default_matmul_precision is None


def test_a_metric_that_looks_up_a_code_beyond_its_table():
    places, codes = jnp.array([0.0, 1.0, 3.0]), (np.arange(30.0) % 3)[:, None]

    def apart(a, b):
        return jnp.abs(places[a[0].astype(int)] - places[b[0].astype(int)])

    model = KernelRegression(bandwidth=1.0, degree=0, metric=apart)
    with pytest.raises(IndexError, match="at row 2 an index"):
        model.fit(codes + 1, codes[:, 0])
    with pytest.raises(ValueError, match="NaN at row 1"):
        model.fit(codes, codes[:, 0]).predict([[2], [3]])

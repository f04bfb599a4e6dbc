"""Programs in memory: `compiled` acts as `jax.jit` does, and evicts only its own."""

import gc
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from numpy.testing import assert_allclose, assert_array_equal

from jaxreg import ensemble, selection
from jaxreg._numerics.compiling import compiled
from jaxreg._runtime import internals, table

X = np.array([1, -3, 2], np.float32)
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="options are for a CPU")


@pytest.fixture(autouse=True)
def own_table(monkeypatch):
    """Other tests keep their programs, and collections need not visit their objects."""
    monkeypatch.setattr(table, "_table", table._Table())
    gc.freeze()
    yield
    gc.unfreeze()


def counting(function, **settings):
    """`function` compiled, and a list that grows each time that it is traced."""
    traces = []
    return compiled(lambda x: traces.append(1) or function(x), **settings), traces


def test_static_arguments_go_by_position_or_by_name():
    @partial(compiled, static=("power", "sign"))
    def raised(x, power=1, shift=0.0, *, sign=1):
        return {"value": int(sign) * x ** int(power) + shift}

    assert_array_equal(raised(X)["value"], X)
    assert_array_equal(raised(X, 2, 1.0)["value"], X**2 + 1)
    assert_array_equal(raised(shift=2.0, x=X, sign=-1, power=3)["value"], 2 - X**3)
    assert_array_equal(jax.vmap(lambda x: raised(x, 2, sign=-1))(X)["value"], -(X**2))


def test_what_jit_refuses_is_refused_in_its_words():
    with pytest.raises(TypeError, match="abstract array"):
        compiled(jnp.sin)("text")


def test_threads_that_want_one_program_compile_it_once():
    slow, traces = counting(lambda x: time.sleep(0.05) or -x)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(slow, [X, jnp.asarray(X)] * 2))
    assert_array_equal(results, [-X] * 4)
    assert len(traces) == 1


def test_a_failed_trace_is_tried_again():
    answers = iter([None, 2])
    scaled = compiled(lambda x: x * float(next(answers)))
    with pytest.raises(TypeError, match="NoneType"):
        scaled(X)
    assert_array_equal(scaled(X), 2 * X)


def test_jaxs_debugging_modes_hold_for_a_program_that_exists():
    logarithm, traces = counting(jnp.log)
    logarithm(X)
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        logarithm(X)
    with jax.debug_infs(True), pytest.raises(FloatingPointError):
        logarithm(0 * X)
    traces.clear()
    with jax.disable_jit():
        logarithm(X), logarithm(X)
        assert compiled(lambda x: 1 if x[0] > 0 else 2)(X) == 1
    assert len(traces) == 2


def test_a_call_at_compile_time_is_concrete():
    total = compiled(jnp.sum)

    @jax.jit
    def repeated(x):
        with jax.ensure_compile_time_eval():
            count = int(total(np.arange(3)))
        return jnp.repeat(x, count)

    assert repeated(X).shape == (9,)
    with jax.ensure_compile_time_eval():
        assert total(X) == 0


def test_a_new_random_generator_takes_effect():
    draw = compiled(lambda seed: jax.random.key_data(jax.random.key(seed)))
    assert draw(0).shape == (2,)
    with jax.default_prng_impl("rbg"):
        assert draw(0).shape == (4,)


def test_keys_and_unusual_layouts_are_taken():
    key, table = jax.random.key(0), jnp.arange(6.0).reshape(2, 3)
    assert compiled(jax.random.uniform)(key) == jax.random.uniform(key)
    by_columns = jax.device_put(table, Format(Layout((1, 0)), table.sharding))
    flat = compiled(jnp.ravel)
    for values in (by_columns, jax.device_put(table, table.sharding), by_columns):
        assert_array_equal(flat(values), np.arange(6))


def test_without_jaxs_private_parts_it_is_jit(monkeypatch):
    monkeypatch.setattr(internals, "ARE_KNOWN", False)
    monkeypatch.delattr(internals, "trace_context")
    negative, traces = counting(jnp.negative)
    assert_array_equal([negative(X), negative(X)], [-X, -X])
    assert len(traces) == 1


@on_cpu
@pytest.mark.parametrize("is_debugging", [False, True])
def test_options_that_xla_rejects_are_left_out(is_debugging):
    options = {
        f"xla_unheard_of_{is_debugging}": 1,
        "xla_cpu_prefer_vector_width": str(is_debugging),
    }
    with jax.debug_nans(is_debugging):
        assert_array_equal(compiled(lambda x: -x, options=options)(X), -X)


@on_cpu
def test_only_brief_calls_go_unoptimised(monkeypatch):
    levels, compile = [], jax.stages.Lowered.compile

    def noting(lowered, options):
        levels.append(options.get("xla_backend_optimization_level"))
        return compile(lowered, options)

    monkeypatch.setattr(jax.stages.Lowered, "compile", noting)
    for brief in (3, 2, 0):
        compiled(lambda x: -x, brief=brief)(X)
    assert levels == [0, None, None]


def test_the_least_recently_used_programs_go_and_the_users_stay(monkeypatch):
    monkeypatch.setattr(table, "MOST_PROGRAMS", 4)
    own_traces = []
    own = jax.jit(lambda x: own_traces.append(1) or x)
    (often, often_traces), (once, once_traces) = counting(jnp.negative), counting(jnp.negative)
    own(X)
    for size in range(1, 8):
        often(X), once(np.ones(size))
    own(X), once(np.ones(7))
    assert (len(own_traces), len(often_traces), len(once_traces)) == (1, 1, 7)
    once(np.ones(1))
    assert len(once_traces) == 8


@on_cpu
@pytest.mark.skipif(sys.platform != "linux", reason="the limit on mappings is Linux's")
@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap], ids=["plain", "vmap"])
def test_eviction_returns_the_mappings(monkeypatch, transform):
    def total(x):
        return jnp.sum(jnp.sin(x))

    run, client = transform(compiled(total)), jax.devices()[0].client
    run(np.ones((2, 1)))
    gc.collect()
    mappings, n_programs = table.count_mappings(), len(client.live_executables())
    for name, value in {"MOST_MAPPINGS": 0, "_FEWEST_PROGRAMS": 2, "_PAUSE": 0}.items():
        monkeypatch.setattr(table, name, value)
    monkeypatch.setattr(table._table, "_next_count", 0)  # An earlier test may have begun a pause.
    for size in range(2, 14):
        assert_allclose(np.sum(run(np.ones((2, size)))), 2 * size * np.sin(1), rtol=1e-5)
    assert len(client.live_executables()) <= n_programs + 2
    assert table.count_mappings() < mappings + 25  # Twelve programs take at least 36.


def test_programs_and_their_data_go_with_their_function():
    data = np.ones(3)
    shifted, reference = compiled(partial(jnp.add, data)), weakref.ref(data)
    shifted(X)
    del shifted, data
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("name", ["bag", "cross_validate", "gradient"])
def test_a_loop_around_a_users_fit_leaves_no_program_behind(name):
    class Mean(NamedTuple):
        value: jax.Array
        status: jax.Array

        def predict(self, rows):
            return jnp.full(len(rows), self.value)

    def fit(rows, y, weights):
        return Mean(weights @ y / weights.sum(), jnp.int32(0))

    def held_out(y):
        return selection.cross_validate(fit, X[:, None], y, np.arange(3)).predictions

    run = {
        "bag": partial(ensemble.bag, jax.random.key(0), fit, X[:, None], n_models=2),
        "cross_validate": held_out,
        "gradient": jax.grad(lambda y: held_out(y).sum()),
    }[name]
    counts = []
    for _ in range(3):
        run(X)
        gc.collect()
        counts.append(len(jax.devices()[0].client.live_executables()))
    assert counts[2] <= counts[0]

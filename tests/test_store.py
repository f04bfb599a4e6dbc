"""Programs on disk: reused when nothing has changed, never stale, and harmless when damaged."""

import errno
import os
import shutil
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg import losses
from jaxreg._numerics import precision, tiles
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.tracing import Traced, trace
from jaxreg._runtime import environment, folder, source
from jaxreg._runtime.dispatch import Dispatcher
from jaxreg._runtime.identity import Description, UnknownError

X = np.array([1, -3, 2], np.float32)
posix = pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv(folder.VARIABLE, str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
def builds(monkeypatch):
    """`builds(function, *args)` calls it as a new process would, and tells if that compiled."""
    build, calls = Dispatcher._build, []
    monkeypatch.setattr(Dispatcher, "_build", lambda *args: calls.append(1) or build(*args))

    def call(function, *args, **settings):
        calls.clear()
        call.result = compiled(function, **settings)(*args)
        return bool(calls)

    return call


def python(code, **variables):
    command, variables = [sys.executable, "-c", code], os.environ | variables
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True)


def test_a_later_process_neither_traces_nor_compiles_nor_prints(tmp_path):
    """It uses the default folder, and a factorisation, which JAX prepares only when it lowers."""
    code = """
import os, jax, numpy as np
del os.environ["JAXREG_CACHE_DIR"]
settings, events = dict(jax.config.values), []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
import jaxreg
X = np.random.default_rng(0).normal(size=(300, 40))
fit = jaxreg.Ridge(0.0).fit(X, X @ np.arange(40))
assert np.allclose(fit.predict(np.eye(40)), np.arange(40))
assert settings == jax.config.values
print(sum("/compile/" in name for name in events))"""
    home = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path))
    first, later = (python(code, **home, JAX_ENABLE_COMPILATION_CACHE="0") for _ in range(2))
    assert int(first.stdout) > 0
    assert (int(later.stdout), later.stderr) == (0, "")


def test_a_loaded_program_gives_results_like_those_of_a_compiled_one(builds):
    traces = []
    own = jax.jit(lambda values: traces.append(1) or values)
    for is_first in (True, False, False):
        assert builds(jnp.sort, X) == is_first
        assert_array_equal(own(builds.result), np.sort(X))
        assert not builds.result.committed
    assert len(traces) == 1


def test_numpys_arrays_and_jaxs_share_a_program(builds):
    assert builds(jnp.cumsum, X)
    assert not builds(jnp.cumsum, jnp.asarray(X))
    assert not builds(jnp.cumsum, X.astype(np.float64))  # Outside 64-bit mode it is narrowed.


def test_each_type_of_argument_and_each_option_has_its_own_program(builds):
    committed = jax.device_put(X, jax.devices()[0])
    for values in (X, X[:2], X.astype(np.int32), committed, 2.0, np.float32(2)):
        assert builds(jnp.negative, values)
        assert jax.typeof(builds.result) == jax.typeof(jax.jit(jnp.negative)(values))
    assert builds(jnp.positive, X)
    if jax.default_backend() == "cpu":
        assert builds(jnp.negative, X, brief=0)
        assert builds(jnp.negative, X, options={"xla_llvm_disable_expensive_passes": True})
    assert not builds(jnp.negative, X)


@pytest.mark.parametrize(
    "setting",
    [
        partial(jax.enable_x64, True),
        partial(jax.default_matmul_precision, "bfloat16"),
        partial(jax.default_prng_impl, "rbg"),
        partial(jax.threefry_partitionable, False),
        partial(jax.numpy_rank_promotion, "raise"),
        partial(jax.numpy_dtype_promotion, "strict"),
        lambda: jax.default_device(jax.devices()[-1]),
    ],
)
def test_each_setting_of_jax_has_its_own_program(builds, setting):
    assert builds(jnp.negative, X)
    with setting():
        assert builds(jnp.negative, X)
        assert not builds(jnp.negative, X)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (jax, "__version__", "0.0.1"),
        (environment.jaxlib, "__version__", "0.0.1"),
        (np, "__version__", "0.0.1"),
        (environment, "_processor", lambda: ["flags: sse2"]),
        (environment, "_core_count", lambda: 1000),
        (tiles, "for_backend", lambda: tiles.Tiles(**vars(tiles.CPU) | {"rows": 3})),
        (source, "_digest_of_texts", lambda: "another"),
    ],
)
def test_another_installation_has_its_own_program(builds, monkeypatch, owner, name, value):
    monkeypatch.setattr(environment, "installation", environment.installation.__wrapped__)
    assert builds(jnp.negative, X)
    assert not builds(jnp.negative, X)
    monkeypatch.setattr(owner, name, value)
    assert builds(jnp.negative, X)


def test_static_arguments_count_by_exact_value_and_type(builds):
    flags = np.array([True])
    for value in (1, True, 1.0, 0.0, -0.0, np.float16(1)):
        assert builds(jnp.append, flags, value, static="values")
        expected = jnp.append(flags, value)
        assert np.asarray(builds.result).tobytes() == np.asarray(expected).tobytes()
        assert not builds(jnp.append, flags, value, static="values")


def test_structures_count_by_exact_value_and_type():
    structures = [{1: 0}, {True: 0}, {"1": 0}, [0], (0,), ((0,),), (0, None), losses.Huber()]
    texts = {Description(jax.tree.structure(one)).text for one in structures}
    assert len(texts) == len(structures)


def test_a_users_functions_and_classes_stay_out(builds, store):
    class Own(losses.Huber):
        pass

    @wraps(precision.binary_scale)
    def impostor(values):
        return -values

    point = namedtuple("Point", "x")(X)
    for call in [(lambda x: x + 1, X), (impostor, X), (jax.tree.leaves, Own()), (sum, point)]:
        assert builds(*call)
    assert not list(store.iterdir())


def test_a_traced_function_is_identified_by_its_steps(builds):
    def of(function):
        return trace(function, ((),), np.float32, "")

    def with_slope(slope):
        function = jax.custom_jvp(lambda x: x)
        function.defjvps(lambda tangent, _, x: slope * tangent)
        return function

    one = np.float32(1)
    assert builds(Traced.__call__, of(lambda x: 2 * jnp.sin(x)), one)
    assert not builds(Traced.__call__, of(lambda t: 3 * jnp.sin(t)), one)
    assert_allclose(builds.result, 3 * np.sin(1), rtol=1e-6)
    assert builds(Traced.__call__, of(lambda x: 2 * jnp.cos(x)), one)
    assert len({Description(of(with_slope(slope)).program).text for slope in (2, 2, 3)}) == 2
    with pytest.raises(UnknownError):
        Description(of(lambda x: jax.pure_callback(np.sin, x, x)).program)


def test_a_result_holds_the_callers_own_function_and_not_an_earlier_one(builds):
    for is_first in (True, False):
        function = trace(lambda x: 2 * x, ((),), np.float32, "")
        assert builds(jax.lax.stop_gradient, function) == is_first
        assert builds.result.program is function.program


def test_patched_code_is_neither_given_a_program_nor_leaves_one(builds, monkeypatch):
    assert builds(precision.binary_scale, X)
    with monkeypatch.context() as patch:
        patch.setattr(precision, "binary_scales", lambda largest: -largest)
        assert builds(precision.binary_scale, X)
        assert builds.result == -3
    assert builds(precision.binary_scale, X)
    assert builds.result == 4


def test_edited_source_and_other_compiler_flags_never_get_an_old_program(tmp_path, store):
    copy = tmp_path / "copy" / "jaxreg"
    shutil.copytree(Path(jaxreg.__file__).parent, copy, ignore=shutil.ignore_patterns("*.pyc"))
    (copy / "_shift.py").write_text("def shift(x): return x + 1")

    def run(before="", after="", **variables):
        code = f"""
import pathlib, sys
sys.path.insert(0, {str(copy.parent)!r})
from jaxreg._numerics.compiling import compiled
edit = pathlib.Path({str(copy / "_shift.py")!r}).write_text
{before}
from jaxreg._shift import shift
{after}
print(compiled(shift)(0))"""
        printed = python(code, **variables, JAX_ENABLE_COMPILATION_CACHE="0").stdout
        return int(printed), len(list(store.iterdir()))

    assert run() == (1, 1)
    assert run(before="edit('def shift(x): return x + 20')") == (20, 1)
    assert run(after="edit('def shift(x): return x + 300')") == (20, 1)
    assert run() == (300, 2)
    assert run(XLA_FLAGS="--xla_cpu_enable_fast_math=true") == (300, 3)


def test_a_program_from_jaxs_own_cache_is_not_stored_in_part(tmp_path):
    code = """
import os, shutil, jax.numpy as jnp, numpy as np
from jaxreg._numerics.compiling import compiled
for _ in range(2):
    shutil.rmtree(os.environ["JAXREG_CACHE_DIR"], ignore_errors=True)
    print(*(compiled(jnp.cumsum)(np.arange(4))[-1] for _ in range(2)))"""
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax")}
    printed = python(code, **cache, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0").stdout
    assert list((tmp_path / "jax").iterdir())
    assert printed.split() == ["6"] * 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, other: b"",
        lambda content, other: content[:-100],
        lambda content, other: content[:-999] + bytes([content[-999] ^ 1]) + content[-998:],
        lambda content, other: other,
    ],
    ids=["empty", "cut short", "one bit", "another entry"],
)
def test_a_damaged_entry_is_replaced_without_being_unpickled(builds, store, monkeypatch, damage):
    builds(jnp.negative, X)
    (entry,) = store.iterdir()
    builds(jnp.square, X)
    (other,) = set(store.iterdir()) - {entry}
    entry.write_bytes(damage(entry.read_bytes(), other.read_bytes()))
    with monkeypatch.context() as patch:
        patch.setattr("jaxreg._runtime.packing.unpack", lambda *_: pytest.fail("It was opened."))
        assert builds(jnp.negative, X)
    assert not builds(jnp.negative, X)
    assert_array_equal(builds.result, -X)


def test_an_entry_that_jax_cannot_load_costs_a_compilation(builds, store):
    builds(jnp.negative, X)
    (entry,) = store.iterdir()
    folder.chosen().write(entry.stem, b"{}\nno pickle")
    assert builds(jnp.negative, X)
    assert_array_equal(builds.result, -X)


def test_a_full_disk_costs_a_compilation_and_leaves_no_file(builds, store, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", no_room)
    assert builds(jnp.negative, X)
    assert_array_equal(builds.result, -X)
    assert not list(store.iterdir())


def test_a_folder_that_cannot_be_made_costs_a_compilation(builds, store):
    store.write_text("A file is in the way.")
    assert builds(jnp.negative, X)
    assert_array_equal(builds.result, -X)


@pytest.mark.parametrize("value", ["", "0", "off"])
def test_the_store_can_be_turned_off(builds, monkeypatch, tmp_path, value):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(folder.VARIABLE, value)
    assert builds(jnp.negative, X)
    assert builds(jnp.negative, X)
    assert not list(tmp_path.iterdir())


@posix
def test_the_folder_and_its_files_are_private(builds, store):
    mask = os.umask(0)
    try:
        builds(jnp.negative, X)
    finally:
        os.umask(mask)
    assert [path.stat().st_mode & 0o777 for path in (store, *store.iterdir())] == [0o700, 0o600]


@posix
@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
def test_a_folder_that_others_can_write_is_not_used(builds, store, caplog, mode):
    builds(jnp.negative, X)
    store.chmod(mode)
    assert builds(jnp.negative, X)
    assert builds(jnp.square, X)
    assert len(list(store.iterdir())) == 1
    assert caplog.text.count("another user can write") == 1


@posix
def test_what_another_user_owns_or_can_write_is_not_read(builds, store, monkeypatch):
    builds(jnp.negative, X)
    next(store.iterdir()).chmod(0o666)
    assert builds(jnp.negative, X)
    monkeypatch.setattr(os, "geteuid", lambda: store.stat().st_uid + 1)
    assert builds(jnp.negative, X)


def test_the_least_recently_used_entries_make_room_and_other_files_stay(store, monkeypatch):
    monkeypatch.setattr(folder, "MOST_BYTES", 16_000)
    files, keys = folder.chosen(), [f"{number:064x}" for number in range(60)]
    (store / "notes.program").write_bytes(bytes(99_000))
    for number, key in enumerate(keys):
        files.write(key, bytes(900))
        os.utime(store / f"{key}.program", (number, number))
        assert files.read(keys[0]) is not None
        assert sum(path.stat().st_size for path in store.glob("0*")) <= 16_000
    assert [files.read(key) is not None for key in keys[1:]] == sorted(
        files.read(key) is not None for key in keys[1:]
    )
    assert all(map(files.read, keys[-10:]))
    assert (store / "notes.program").exists()


def test_writers_that_share_only_the_folder_never_show_half_an_entry(store):
    key, contents = "0" * 64, [bytes([number]) * 300_000 for number in range(4)]
    folder.chosen().write(key, contents[0])

    def write_and_read(content):
        files = folder.Folder(str(store))
        return all(files.write(key, content) or files.read(key) in contents for _ in range(25))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, contents))
    assert len(list(store.iterdir())) == 1

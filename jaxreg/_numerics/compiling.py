"""Steer XLA's compiler."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._runtime.dispatch import Dispatcher, is_outermost

__all__ = [
    "ONE_CORE",
    "TREES",
    "compiled",
    "is_outermost",
    "keeps_barriers",
    "materialize",
    "run_once",
    "without_passes",
]

Values = TypeVar("Values")

# JAX 0.10 has an older code generator too, which compiles a third faster.
_QUICK = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
# The newer one gets the arctangent wrong in such vectors before JAX 0.12.2.
_WIDE = {"xla_cpu_prefer_vector_width": 512}
_IS_WIDE_SAFE = bool(_QUICK) or jax.__version_info__ >= (0, 12, 2)
_SERIAL = {
    "xla_llvm_disable_expensive_passes": True,
    # Estimators give each core its own task, and splitting small kernels only adds hand-overs.
    # The tree rewrite turns short vectorised reductions into scalar ones.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter",
}
ONE_CORE = _QUICK | _SERIAL | (_WIDE if _IS_WIDE_SAFE else {})
TREES = _SERIAL | _WIDE  # They run no user's function, and are slow with the older generator.
_UNOPTIMISED = _QUICK | {"xla_backend_optimization_level": 0}
_BRIEF = 4096


def compiled(
    function: Callable[..., Values],
    static: str | tuple[str, ...] = (),
    options: dict[str, Any] = _QUICK,
    brief: int = _BRIEF,
) -> Callable[..., Values]:
    """`jax.jit` with `options` for a CPU, which only an outermost call may set.

    The programs of outermost calls are kept on disk for later processes. So while it is traced,
    `function` may read only its arguments, constants, JAX's settings and `tiles.for_backend()`.

    A call whose largest array has at most `brief` values is compiled without optimisation, which
    takes 0.6 of the time and may run four times as long. With `brief=0` every call is optimised.
    """

    names = (static,) if isinstance(static, str) else static
    dispatcher = Dispatcher(function, names, partial(_options_for, options, brief), _surroundings)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return dispatcher.call(args, kwargs)

    return call


def run_once(work: Callable[[], Values]) -> Values:
    """`work()`, as a program that is freed afterwards. The arrays that it reads are not copied in.

    This is for a `lax` loop around a user's function. Outside `jit`, JAX compiles such a loop at
    every call, and keeps thousands of them, which would use up the memory mappings.
    """
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return work()
    closed, shapes = jax.make_jaxpr(work, return_shape=True)()

    def loop(constants: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(closed.jaxpr, constants)

    results = compiled(loop, options={}, brief=0)(closed.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)  # type: ignore[no-any-return]


def _options_for(options: dict[str, Any], brief: int, largest: int) -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    return options | _UNOPTIMISED if brief and largest <= brief else options


def _surroundings() -> tuple[tiles.Tiles, str]:
    """What traced code may read besides its arguments, JAX's settings and constants."""
    return tiles.for_backend(), jax.default_backend()


def without_passes(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """`options` with more of XLA's passes turned off."""
    earlier = filter(None, [options.get("xla_disable_hlo_passes")])
    return options | {"xla_disable_hlo_passes": ",".join([*earlier, *names])}


# Each value that XLA moves out of a loop becomes a kernel to compile.
UNHOISTED = without_passes(ONE_CORE, "while-loop-invariant-code-motion")


def keeps_barriers() -> bool:
    """Older CPU compilers drop optimisation barriers before they fuse."""
    return jax.__version_info__ >= (0, 12) or jax.default_backend() != "cpu"


def materialize(values: Values) -> Values:
    """Write `values` to memory here, so that XLA does not recompute them inside their users."""
    if keeps_barriers():
        return lax.optimization_barrier(values)

    # Nothing fuses across a loop.
    def never_run(state: tuple[Array, Values]) -> tuple[Array, Values]:
        return ~state[0], jax.tree.map(jnp.zeros_like, state[1])

    hidden_false = lax.optimization_barrier(jnp.bool(False))
    return lax.while_loop(lambda state: state[0], never_run, (hidden_false, values))[1]

"""Steer XLA's compiler."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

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
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
_BRIEF = 4096

with jax.core.eval_context():
    _OUTERMOST = core.get_opaque_trace_state()


def is_outermost() -> bool:
    """Whether no transformation is tracing."""
    return core.get_opaque_trace_state() == _OUTERMOST


def compiled(
    function: Callable[..., Values],
    static: str | tuple[str, ...] = (),
    options: dict[str, Any] = _QUICK,
    brief: int = _BRIEF,
) -> Callable[..., Values]:
    """`jax.jit` with `options` for a CPU, which only an outermost call may set.

    A call whose largest array has at most `brief` values is compiled without optimisation, which
    takes 0.6 of the time and may run four times as long. With `brief=0` every call is optimised.
    """

    @cache
    def jitted(may_set: bool, is_brief: bool) -> Callable[..., Any]:
        chosen = options | _UNOPTIMISED if is_brief else options
        is_set = may_set and jax.default_backend() == "cpu"
        return jax.jit(
            function, static_argnames=static, compiler_options=chosen if is_set else None
        )

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_outermost():
            return jitted(False, False)(*args, **kwargs)
        leaves = jax.tree.leaves((args, kwargs))
        sizes = (leaf.size for leaf in leaves if isinstance(leaf, Array | np.ndarray))
        return jitted(True, max(sizes, default=1) <= brief)(*args, **kwargs)

    return call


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

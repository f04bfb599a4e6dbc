"""Make a user's program fit to run inside the solvers, at any depth of its calls and rules."""

from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jaxreg._numerics.derivative_rules import (
    in_forward_mode,
    is_program,
    replaced,
    with_changed_rule,
)
from jaxreg._numerics.index_checks import is_unguarded_read, with_nan_outside


def runnable(program: Any, guards_reads: bool) -> Any:
    """With callbacks that work on any thread, and rules that work in forward mode.

    If it `guards_reads`, an index out of range gives NaN.
    """
    change = partial(runnable, guards_reads=guards_reads)
    if not isinstance(program, core.Jaxpr):
        return program.map_jaxpr(change)

    def of_setting(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(of_setting, value))
        return change(value) if is_program(value) else value

    def of_step(step: Any) -> Any:
        if step.primitive.name == "pure_callback":
            return _on_any_thread(step)
        if guards_reads and is_unguarded_read(step):
            return with_nan_outside(step)
        if step.primitive.name == "custom_vjp_call":
            step = in_forward_mode(step)
        if step.primitive.name == "custom_jvp_call":
            step = with_changed_rule(step, change)
        return step.replace(params={name: of_setting(v) for name, v in step.params.items()})

    return program.replace(eqns=[*map(of_step, program.eqns)])


def _on_any_thread(step: Any) -> Any:
    """XLA may call back on a thread whose 64-bit mode is off, where JAX would round what passes.

    So 64-bit values travel as pairs of 32-bit words.
    """
    inputs, outputs = ([atom.aval for atom in atoms] for atoms in (step.invars, step.outvars))
    has_wide_values = any(map(_is_wide, inputs + outputs))

    def on_host(*words: Any) -> list[np.ndarray]:
        with jax.enable_x64(has_wide_values or jax.config.read("jax_enable_x64")):
            values = [
                jnp.asarray(np.array(a).view(kind.dtype)[..., 0] if _is_wide(kind) else a)
                for a, kind in zip(words, inputs, strict=True)
            ]
            results = zip(step.params["callback"](*values), outputs, strict=True)
            arrays = [np.array(a, kind.dtype, order="C") for a, kind in results]
        return [a[..., None].view(np.uint32) if _is_wide(a) else a for a in arrays]

    @jax.custom_jvp
    def call(*values: Array) -> list[Array]:
        shapes = [
            jax.ShapeDtypeStruct((*kind.shape, 2), np.uint32) if _is_wide(kind) else kind
            for kind in outputs
        ]
        results = jax.pure_callback(
            on_host,
            shapes,
            *(lax.bitcast_convert_type(a, np.uint32) if _is_wide(a) else a for a in values),
            sharding=step.params["sharding"],
            vmap_method=step.params["vmap_method"] or "sequential",
        )
        return [
            lax.bitcast_convert_type(a, kind.dtype) if _is_wide(kind) else a
            for a, kind in zip(results, outputs, strict=True)
        ]

    call.defjvp(_refuse_derivative)
    return replaced(step, call)


def _refuse_derivative(*_: Any) -> NoReturn:
    """Words have derivative 0, which would end a fit wherever it began."""
    raise ValueError(
        "The fit needs a derivative of your function, but a pure_callback in it has none. Give "
        "the callback one with jax.custom_jvp."
    )


def _is_wide(values: Any) -> bool:
    return bool(values.dtype.itemsize == 8 and values.dtype.kind in "fiu")

"""A user's function as a program and its constants, so that no value it reads goes stale."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.derivative_rules import full_precision
from jaxreg._numerics.index_checks import OutOfBoundsError, check_fixed_indices
from jaxreg._numerics.inputs import is_traced, without_gradient
from jaxreg._numerics.program_keys import key_of
from jaxreg._numerics.records import Record, static
from jaxreg._numerics.rewriting import runnable


class Program:
    """Equal to a program with the same steps and rules, which lets it share a compilation."""

    def __init__(self, function: Callable[..., Any], shapes: tuple[Any, ...], dtype: Any) -> None:
        self.source = function, shapes, dtype
        with full_precision():
            closed = jax.make_jaxpr(lambda *args: jnp.asarray(function(*args), dtype))(
                *(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes)
            )
        self.shape = closed.out_avals[0].shape
        self.jaxpr, numbers = _without_numbers(closed.jaxpr)
        # Copies, since the user may change an array in place.
        self.constants = [
            c if isinstance(c, Array) else np.array(c) for c in (*closed.consts, *numbers)
        ]
        self._key = key_of(self.jaxpr)
        self._hash = hash(self._key)
        self.has_computed_indices = False  # `trace` finds out.

    @cached_property
    def guarded(self) -> Any:
        """The jaxpr that fits run, in which an index out of range gives NaN."""
        return runnable(self.jaxpr, guards_reads=True)

    def identity(self) -> Any:
        """For the store on disk, which refuses it if any part is known only in this process."""
        return self._key

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Program) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return _traced_again, (*self.source, jax.config.read("jax_enable_x64"))


def _traced_again(function: Any, shapes: tuple[Any, ...], dtype: Any, is_x64: bool) -> Program:
    with jax.enable_x64(is_x64 or dtype == np.float64):
        return Program(function, shapes, dtype)


class Traced(Record):
    """A function of arrays that returns one number. It is differentiable in its constants."""

    constants: list[Any]
    program: Program = static()

    def __call__(self, *arrays: Array) -> Array:
        return jax.core.eval_jaxpr(self.program.guarded, self.constants, *arrays)[0].reshape(())

    def clamped(self, *arrays: Array) -> Array:
        """As JAX itself would compute it: an index out of range reads the nearest entry."""
        jaxpr = runnable(self.program.jaxpr, guards_reads=False)
        return jax.core.eval_jaxpr(jaxpr, self.constants, *arrays)[0].reshape(())

    def fingerprint(self) -> np.ndarray:
        """Its values at a few fixed points, by which a saved model recognises it."""
        _, shapes, dtype = self.program.source
        rng, sizes = np.random.RandomState(0), np.geomspace(1e-3, 10, 9)
        points = [(rng.uniform(0.5, 1.5, (*shape, 9)) * sizes).astype(dtype) for shape in shapes]
        with jax.enable_x64(dtype == np.float64 or jax.config.read("jax_enable_x64")):
            return np.asarray(jax.jit(jax.vmap(self.clamped, -1))(*points))

    def elementwise(self, values: Array) -> Array:
        return jnp.vectorize(self.__call__)(values)


def trace(function: Any, shapes: tuple[Any, ...], dtype: Any, contract: str) -> Traced:
    """`contract` says what the function must do, for the error if it does not."""
    try:
        program = Program(function, shapes, dtype)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            f"{contract}, with jax.numpy: use jnp in place of np or math, and jnp.where in place "
            "of if."
        ) from error
    except (TypeError, IndexError, KeyError, ValueError) as error:
        raise ValueError(f"{contract}, but it raised {type(error).__name__}: {error}") from error
    if np.prod(program.shape) != 1:
        raise ValueError(f"{contract}, but it returned shape {program.shape}.")
    known = dict(
        zip((*program.jaxpr.constvars, *program.jaxpr.invars), program.constants, strict=False)
    )
    with jax.core.eval_context():
        program.has_computed_indices = check_fixed_indices(program.jaxpr, known, contract)
    return Traced(program.constants, program)


def check_computed_indices(
    function: Traced, first: Any, second: Any, weights: Any, contract: str
) -> None:
    """Raise at a row where `function(first[row], second[row])` reads outside an array.

    Leading axes are several fits, all of which must do so. Under `jit` nothing can be raised, and
    the function gives NaN there.
    """
    if not function.program.has_computed_indices:
        return
    is_outside = _reads_outside(*without_gradient((function, first, second, weights)))
    if not is_traced(is_outside) and is_outside.any():
        raise OutOfBoundsError(
            f"{contract}, but at row {is_outside.argmax()} an index that it computes is out of "
            "bounds. Correct the index or the row, or read with .at[index].get(mode='clip')."
        )


@compiled
def _reads_outside(function: Traced, first: Array, second: Array, weights: Array) -> Array:
    def of_row(*arrays: Array) -> Array:
        return jnp.isnan(function(*arrays)) & ~jnp.isnan(function.clamped(*arrays))

    is_outside = jnp.vectorize(of_row, signature="(a),(b)->()")(first, second) & (weights > 0)
    return is_outside.reshape(-1, weights.shape[-1]).all(axis=0)


def _without_numbers(jaxpr: Any) -> tuple[Any, list[Any]]:
    """Make constants of the floats written in a program. An exponent stays, to be simplified."""
    names, numbers = [], []

    def lifted(operand: Any) -> Any:
        kind = operand.aval
        if not (isinstance(operand, core.Literal) and kind.dtype.kind == "f"):
            return operand
        names.append(core.Var(kind))
        numbers.append(np.asarray(operand.val, kind.dtype))
        return names[-1]

    steps = [
        step if step.primitive.name == "pow" else step.replace(invars=[*map(lifted, step.invars)])
        for step in jaxpr.eqns
    ]
    return jaxpr.replace(eqns=steps, constvars=[*jaxpr.constvars, *names]), numbers

"""How a program that reads a whole table is compiled."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import jax

from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg._numerics.inputs import is_traced

Result = TypeVar("Result")

# XLA splits each long sum into stages and among cores, which triples its kernels. That repays
# only a table with more values than this.
_SMALL_TABLE = 1 << 17


def whole_table(
    function: Callable[..., Result], static: str | tuple[str, ...] = ()
) -> Callable[..., Result]:
    """`compiled`, with the options that suit the size of the largest array.

    Arrays that are known get a program of their own also during a transformation. So an eager
    `jax.grad` shares the plain fit's program, and can read its status.
    """
    small, large = compiled(function, static, ONE_CORE), compiled(function, static)

    @wraps(function)
    def call(*arguments: Any, **settings: Any) -> Result:
        leaves = jax.tree.leaves(arguments)
        program = small if max(getattr(a, "size", 1) for a in leaves) <= _SMALL_TABLE else large
        if is_traced(leaves):
            return program(*arguments, **settings)
        with jax.core.eval_context():
            return program(*arguments, **settings)

    return call

"""Call a function through its compiled programs, as `jax.jit` does, but keep them ourselves.

`jax.jit` cannot be given a program from disk without tracing, and cannot forget one shape. So an
outermost call looks its program up here. A call inside a transformation needs JAX's tracing, and
gets a `jax.jit` of its own for each shape, whose eviction frees all that JAX derived from it.
"""

import inspect
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, cached_property, wraps
from typing import Any

import jax
import numpy as np

# Importing this adds fields to JAX's trace context, so it must come before any program's key.
from jax.extend import core
from jax.tree_util import tree_flatten

from jaxreg._runtime import internals, store
from jaxreg._runtime.garbage import collected_later
from jaxreg._runtime.options import with_accepted
from jaxreg._runtime.packing import Executable
from jaxreg._runtime.table import Shelf

Options = dict[str, Any]
Statics = tuple[tuple[int | str, type, Hashable], ...]  # position or keyword, type, value

_SCALARS = frozenset((bool, int, float, complex, *np.sctypeDict.values()))
_config: Any = jax.config

with jax.core.eval_context():
    _OUTERMOST = core.get_opaque_trace_state()


def is_outermost() -> bool:
    """Whether no transformation is tracing."""
    return core.get_opaque_trace_state() == _OUTERMOST


class Dispatcher:
    """One function and its programs.

    Args:
        static: The names of the arguments that are part of the program.
        options_for: The compiler's options, given the size of a call's largest array.
        surroundings: Whatever else the function reads while it is traced.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static: tuple[str, ...],
        options_for: Callable[[int], Options],
        surroundings: Callable[[], Hashable],
    ) -> None:
        self._function, self._static = function, static
        self._options_for, self._surroundings = options_for, surroundings
        self._name = getattr(function, "__name__", "function")
        self._shelf = Shelf()

    def identity(self) -> Any:
        """For a program that is given this function, and traces it as a part of itself."""
        return self._function, self._static

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        statics, dynamic = self._split(args, kwargs) if self._static else ((), (args, kwargs))
        leaves, structure = tree_flatten(dynamic)
        # JAX leaves the generator out of its own context.
        form = structure, statics, self._surroundings(), _config.jax_default_prng_impl
        if not is_outermost():
            return self._jitted(form, leaves)(())(*args, **kwargs)
        if (executable := self._executable(form, leaves)) is not None:
            # A program refuses an array whose layout in memory is unusual.
            with suppress(ValueError):
                return executable.structure.unflatten(executable.run(*leaves))
        jitted = self._jitted(form, leaves)
        options = self._options_for(_largest(leaves))
        return with_accepted(options, lambda kept: jitted(tuple(kept.items()))(*args, **kwargs))

    @cached_property
    def _static_positions(self) -> list[int]:
        parameters = inspect.signature(self._function).parameters.values()
        return [
            position
            for position, parameter in enumerate(parameters)
            if parameter.name in self._static and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        ]

    def _split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Statics, Any]:
        """The static arguments, and all arguments with None in the place of those."""
        statics: list[tuple[int | str, type, Hashable]] = []
        positional, named = list(args), dict(kwargs)
        for position in self._static_positions:
            if position < len(args):
                statics.append((position, type(args[position]), args[position]))
                positional[position] = None
        for name in self._static:
            if name in kwargs:
                statics.append((name, type(kwargs[name]), kwargs[name]))
                named[name] = None
        return tuple(statics), (positional, named)

    def _jitted(self, form: tuple[Any, ...], leaves: list[Any]) -> Callable[[Any], Any]:
        """Maps the items of the compiler's options to a `jax.jit` for this call's shapes."""
        key = form, *(getattr(leaf, "shape", ()) for leaf in leaves), "jit"
        function, static = self._function, self._static
        return self._shelf.find(key) or self._shelf.obtain(key, lambda: _jits(function, static))  # type: ignore[no-any-return]

    def _executable(self, form: tuple[Any, ...], leaves: list[Any]) -> Executable | None:
        """None for a call that only `jax.jit` can serve, or refuse in its own words."""
        if _needs_jit():
            return None
        context = internals.trace_context()
        try:
            alias = form, context, *map(_quick_type, leaves)
            if (found := self._shelf.find(alias)) is not None:
                return found  # type: ignore[no-any-return]
            # Unlike the quick types, these are the same for an array of NumPy's and one of JAX's.
            types = tuple(map(_full_type, leaves))
        except TypeError:
            return None
        options = self._options_for(_largest(leaves))

        def make() -> Executable:
            recipe = self._function, form, types, options
            return store.load_or_build(
                self._name, recipe, lambda: self._build(form[0], form[1], types, options)
            )

        return self._shelf.obtain((form, types, context), make, alias)  # type: ignore[no-any-return]

    def _build(self, structure: Any, statics: Statics, types: Any, options: Options) -> Executable:
        function, structures = self._function, []

        # JAX's caches hold a function weakly, so they keep nothing of this one.
        def on_leaves(*leaves: Any) -> list[Any]:
            args, kwargs = structure.unflatten(leaves)
            for place, _, value in statics:
                (args if isinstance(place, int) else kwargs)[place] = value
            results, result_structure = tree_flatten(function(*args, **kwargs))
            structures.append(result_structure)
            return results

        on_leaves.__name__ = on_leaves.__qualname__ = self._name
        shapes = [
            jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=place, weak_type=kind.weak_type)
            for kind, place in types
        ]
        with collected_later():
            lowered = jax.jit(on_leaves).lower(*shapes)
        return Executable(with_accepted(options, lowered.compile), structures[0])


def _jits(function: Callable[..., Any], static: tuple[str, ...]) -> Callable[[Any], Any]:
    @wraps(function)
    def copy(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return cache(
        lambda options: jax.jit(
            copy, static_argnames=static, compiler_options=dict(options) or None
        )
    )


def _needs_jit() -> bool:
    """Under these settings `jax.jit` does more, or less, than run a program."""
    return (
        not internals.ARE_KNOWN
        or _config.jax_disable_jit
        or _config.jax_debug_nans
        or _config.jax_debug_infs
        or not jax.sharding.get_abstract_mesh().empty
    )


def _quick_type(leaf: Any) -> Any:
    kind = type(leaf)
    if kind is internals.ArrayImpl:
        return leaf.aval, leaf.sharding if leaf.committed else None
    if kind is np.ndarray:
        return leaf.shape, leaf.dtype
    return kind if kind in _SCALARS else _full_type(leaf)


def _full_type(leaf: Any) -> tuple[Any, Any]:
    """The shape and dtype, and the devices if the array is bound to any."""
    kind = jax.typeof(leaf)
    if isinstance(leaf, jax.core.Tracer) or type(kind) is not jax.core.ShapedArray:
        raise TypeError("The argument is no concrete array.")
    return kind, leaf.sharding if getattr(leaf, "committed", False) else None


def _largest(leaves: list[Any]) -> int:
    return max((getattr(leaf, "size", 1) for leaf in leaves), default=1)

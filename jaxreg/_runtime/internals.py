"""All that the runtime needs from JAX's private modules.

If a release of JAX moves any of it, `ARE_KNOWN` is False and every call goes through `jax.jit`.
"""

import copyreg
from types import FunctionType
from typing import Any

import jax
import numpy as np

try:
    from jax._src import compilation_cache
    from jax._src.array import ArrayImpl
    from jax._src.config import trace_context
    from jax._src.core import AxisEnv
    from jax._src.lib import xla_client
    from jax._src.util import register_cache
    from jax.experimental.serialize_executable import _JaxPjrtPickler, serialize
    from jaxlib.lapack import prepare_lapack_call
except ImportError:
    ARE_KNOWN = False
else:
    ARE_KNOWN = True

__all__ = ["ArrayImpl", "AxisEnv", "trace_context"]


def clear_with_jax(cache: Any) -> None:
    """Let a user's `jax.clear_caches` call `cache.cache_clear`."""
    if ARE_KNOWN:
        register_cache(cache, "jaxreg")


def compiler_flags() -> bytes:
    """As XLA read them from `XLA_FLAGS`, which may have changed since."""
    return bytes(xla_client.CompileOptions().SerializeAsString())


def has_disk_cache() -> bool:
    """Whether JAX's own cache may have supplied a program."""
    return getattr(compilation_cache, "_cache", True) is not None


def load_lapack() -> None:
    """JAX does this while it lowers a factorisation. A program that runs without it crashes."""
    prepare_lapack_call("potrf_ffi", np.dtype(np.float64))


def serialized(program: jax.stages.Compiled) -> tuple[bytes, Any, Any]:
    """JAX's `serialize`, with a pickler whose output is safe to load.

    JAX keeps one object for each type of array, and compares types by identity. Its own pickle
    copies the marker of a default layout, so a loaded program's results would get new types, and
    every jitted function that met them would be traced again.
    """

    class Pickler(_JaxPjrtPickler):
        def reducer_override(self, value: Any) -> Any:
            if type(value) is not jax.core.ShapedArray:
                return NotImplemented
            args, settings = value.__getnewargs_ex__()
            usual = jax.core.ShapedArray.__new__.__kwdefaults__ or {}
            unusual = {name: one for name, one in settings.items() if one is not usual.get(name)}
            return copyreg.__newobj_ex__, (type(value), args, unusual)  # type: ignore[attr-defined]

    names = serialize.__globals__ | {"_JaxPjrtPickler": Pickler}
    return FunctionType(serialize.__code__, names, argdefs=serialize.__defaults__)(program)  # type: ignore[no-any-return]

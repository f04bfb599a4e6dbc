"""Turn on JAX's cache on disk, for a user's own programs. jaxreg's are kept in any case."""

import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache


def enable_cache(folder: str | os.PathLike[str] | None = None) -> Path:
    """Let later processes reuse what your own `jit` compiles. Returns the folder.

    By default that is JAX's own setting, or else one in the user's cache. This sets JAX's cache
    for the whole process. Its files hold code, so use a folder that only you can write to.
    """
    import platformdirs

    default = platformdirs.user_cache_path("jaxreg") / "jax"
    own = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    path = Path(folder or own or default).expanduser()
    compilation_cache.reset_cache()  # JAX would keep to what its first compilation found.
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return path

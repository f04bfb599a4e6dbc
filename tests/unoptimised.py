"""A fixture for tests whose own `jit` and `grad` compile much and run little."""

import jax
import pytest


@pytest.fixture
def unoptimised():
    """XLA compiles as jaxreg has it compile its own brief calls, in 0.6 of the time."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)

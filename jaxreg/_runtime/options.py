"""Compile without the options that XLA rejects. It adds and drops some in every release."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")

_rejected: set[tuple[str, Any]] = set()


def with_accepted(options: dict[str, Any], attempt: Callable[[dict[str, Any]], Result]) -> Result:
    """`attempt(options)`, again without each option that an error of XLA's names."""
    while True:
        kept = dict(option for option in options.items() if option not in _rejected)
        try:
            return attempt(kept)
        except jax.errors.JaxRuntimeError as error:
            named = {option for option in kept.items() if option[0] in str(error)}
            if not named or "INVALID_ARGUMENT" not in str(error):
                raise
            _rejected.update(named)

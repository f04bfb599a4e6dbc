"""An estimator's `devices`: the first runs its single programs, and all share its tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax

_IN_USE: ContextVar[tuple[Any, ...]] = ContextVar("devices", default=())


def in_use() -> tuple[Any, ...]:
    return _IN_USE.get()


@contextmanager
def on(setting: Any) -> Iterator[None]:
    if setting is None:
        yield
        return
    devices = _chosen(setting)
    token = _IN_USE.set(devices)
    try:
        with jax.default_device(devices[0]):
            yield
    finally:
        _IN_USE.reset(token)


def _chosen(setting: Any) -> tuple[Any, ...]:
    known = jax.local_devices()
    wanted = known if setting == "all" else setting if isinstance(setting, list | tuple) else []
    chosen = tuple(dict(enumerate(known)).get(one, one) for one in wanted)
    if not chosen or any(device not in known for device in chosen):
        raise ValueError(
            f"devices={setting!r} is invalid. Give None, 'all', or a list of this process's "
            f"devices or of their positions, from 0 to {len(known) - 1}."
        )
    return chosen

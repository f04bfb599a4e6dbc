"""Bound the programs in memory, by evicting the least recently used.

XLA maps each CPU kernel into memory separately. Linux allows a process 65,530 mappings by default,
and XLA crashes at that limit.
"""

import gc
import math
import time
from collections.abc import Callable, Hashable
from itertools import count
from threading import RLock
from typing import Any
from weakref import WeakSet

from jaxreg._runtime import internals

MOST_PROGRAMS = 2000
MOST_MAPPINGS = 39_000
_USUAL_LIMIT = 65_530
_FEWEST_PROGRAMS = 16  # A fit keeps its programs even if the user's own fill the process.
_PAUSE = 20  # Counting many mappings is slow, so it gets one part in this many of the time.

_clock = count()


class Slot:
    """The place of one program. Of the threads that want it, one makes it and the others wait."""

    def __init__(self) -> None:
        self.program: Any = None
        self.last_use = next(_clock)
        self.lock = RLock()


class Shelf:
    """One function's programs. They go when the function goes, or when they are evicted."""

    def __init__(self) -> None:
        self.slots: dict[Hashable, Slot] = {}
        with _table.lock:
            _table.shelves.add(self)

    def find(self, key: Hashable) -> Any:
        """The program, or None."""
        if (slot := self.slots.get(key)) is None:
            return None
        slot.last_use = next(_clock)
        return slot.program

    def obtain(self, key: Hashable, make: Callable[[], Any], alias: Hashable = None) -> Any:
        """The program of `key`, made if need be. From then on `alias` finds it too."""
        with _table.lock:
            slot = self.slots.setdefault(key, Slot())
            slot.last_use = next(_clock)
            if alias is not None:
                self.slots[alias] = slot
        with slot.lock:
            if slot.program is None:
                _table.make_room()
                slot.program = make()
                slot.last_use = next(_clock)
            return slot.program


class _Table:
    def __init__(self) -> None:
        self.shelves: WeakSet[Shelf] = WeakSet()
        self.lock = RLock()
        self._next_count = 0.0

    def make_room(self) -> None:
        with self.lock:
            # A program has at least one key, and keys are quicker to count.
            n_keys = sum(len(shelf.slots) for shelf in self.shelves)
            if n_keys > MOST_PROGRAMS and len(self._slots()) > MOST_PROGRAMS:
                self._evict(0.25)
                gc.collect()
            if time.monotonic() < self._next_count:
                return
            while self._is_crowded() and len(self._slots()) > _FEWEST_PROGRAMS:
                self._evict(0.25)
                gc.collect()  # JAX holds what it derived from a program weakly, but in cycles.

    def _slots(self) -> set[Slot]:
        return {slot for shelf in self.shelves for slot in shelf.slots.values()}

    def _is_crowded(self) -> bool:
        start = time.monotonic()
        is_crowded = count_mappings() > MOST_MAPPINGS * min(_mapping_limit() / _USUAL_LIMIT, 1)
        self._next_count = start + _PAUSE * (time.monotonic() - start)
        return is_crowded

    def _evict(self, share: float) -> None:
        """A thread that is running one of these programs keeps it alive until it returns."""
        uses = sorted(slot.last_use for slot in self._slots())
        last = uses[math.ceil(share * len(uses)) - 1] if uses else -1
        for shelf in self.shelves:
            shelf.slots = {key: slot for key, slot in shelf.slots.items() if slot.last_use > last}

    def cache_clear(self) -> None:
        """JAX also calls this at exit, where collecting garbage would only delay the user."""
        with self.lock:
            self._evict(1)


def count_mappings() -> int:
    """0 on a system that has no such limit."""
    try:
        with open("/proc/self/maps", "rb") as file:
            return file.read().count(b"\n")
    except OSError:
        return 0


def _mapping_limit() -> int:
    try:
        with open("/proc/sys/vm/max_map_count", "rb") as file:
            return int(file.read())
    except OSError:
        return _USUAL_LIMIT


_table = _Table()
internals.clear_with_jax(_table)
make_room = _table.make_room

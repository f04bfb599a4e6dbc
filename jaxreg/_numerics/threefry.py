"""Random numbers that saved models can rely on: Threefry-2x32 (Salmon et al., 2011) in NumPy.

Neither JAX nor NumPy promises the same stream in its next version. These streams never change.
"""

import math
from typing import Any

import numpy as np

Key = tuple[int, int]

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def derived(key: Key, *numbers: int) -> Key:
    """The key of an independent stream, by a path of numbers from `key`."""
    for number in numbers:
        high, low = _encrypted(key, [number])
        key = int(high[0]), int(low[0])
    return key


def bits(key: Key, count: int) -> np.ndarray:
    """The first `count` 32-bit numbers of a stream."""
    return np.bitwise_xor(*_encrypted(key, np.arange(count)))


def permutation(key: Key, count: int) -> np.ndarray:
    """A random order of `count` places. Sorting again makes ties between random keys harmless."""
    order = np.arange(count)
    for _ in range(math.ceil(3 * math.log(max(count, 1)) / math.log(2**32 - 1))):
        ranked = bits(derived(key, 1), count).astype(np.uint64) << 32
        ranked |= np.arange(count, dtype=np.uint64)
        key, order = derived(key, 0), order[np.sort(ranked).astype(np.uint32)]
    return order


def _encrypted(key: Key, counters: Any) -> tuple[np.ndarray, np.ndarray]:
    """Twenty rounds on each block (0, counter)."""
    schedule = *key, key[0] ^ key[1] ^ _PARITY
    low = np.asarray(counters).astype(np.uint32) + np.uint32(schedule[1])
    high = np.full_like(low, schedule[0])
    for step in range(1, 6):
        for distance in _ROTATIONS[(step - 1) % 2]:
            high += low
            low = (low << distance | low >> (32 - distance)) ^ high
        high += np.uint32(schedule[step % 3])
        low += np.uint32((schedule[(step + 1) % 3] + step) % 2**32)
    return high, low

"""A compiled program as bytes, and back."""

import io
import pickle
import re
from typing import Any, NamedTuple

import jax
from jax.experimental import serialize_executable

from jaxreg._runtime import internals
from jaxreg._runtime.identity import Description

# How machine code begins in ELF and in Mach-O, and the name of its section in COFF.
_OBJECT_CODE = re.compile(rb"\x7fELF\x02\x01|\xcf\xfa\xed\xfe[\x07\x0c]\0\0\x01|\.text\0\0\0")
_FEATURES = re.compile(rb"\+64bit(,[-+][-\w.]+)+")


class Executable(NamedTuple):
    """`run` maps the leaves of the arguments to the leaves of a result of this `structure`."""

    run: jax.stages.Compiled
    structure: Any


def pack(executable: Executable, given: list[Any]) -> bytes:
    """Call it before the program first runs, after which XLA cannot serialise a sort.

    An object of the arguments that is `given`, and returns in the result's structure, is written
    as its position. Raises if the program cannot be kept, as when it calls back into Python.
    """
    Description(executable.structure)
    code, inputs, outputs = internals.serialized(executable.run)
    devices = executable.run.runtime_executable().local_devices()  # type: ignore[union-attr]
    platform = devices[0].platform
    if platform == "cpu":
        # A program from JAX's disk cache comes out without its kernels, and fails only when run.
        if internals.has_disk_cache() and not _OBJECT_CODE.search(code):
            raise ValueError("The program may lack its machine code.")
        code = _without_false_alarm(code)
    positions = {id(part): position for position, part in enumerate(given)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return positions.get(id(value))

    file = io.BytesIO()
    numbers = [device.id for device in devices]
    Pickler(file).dump((code, inputs, outputs, platform, numbers, executable.structure))
    return file.getvalue()


def unpack(content: bytes, given: list[Any]) -> Executable:
    """This runs code, so `content` must be trusted."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return given[position]

    code, inputs, outputs, platform, numbers, structure = Unpickler(io.BytesIO(content)).load()
    if b"lapack_" in code:
        internals.load_lapack()
    known = {device.id: device for device in jax.devices(platform)}
    devices = [known[number] for number in numbers]
    run = serialize_executable.deserialize_and_load(code, inputs, outputs, platform, devices)
    return Executable(run, structure)


def _without_false_alarm(code: bytes) -> bytes:
    """Strike AVX-512 from the list of features that the loader compares with the processor's.

    With it, older releases add two hints such as "prefer-no-gather" to the list, and then print
    errors because no processor has them. The machine code is untouched, and the store's key
    already covers the real features.
    """
    if jax.__version_info__ >= (0, 12, 2):
        return code
    return _FEATURES.sub(lambda found: re.sub(rb"\+(avx512|prefer-)", rb"-\1", found[0]), code)

"""Rebuild a model from its document, each part by its schema."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._numerics.records import Record
from jaxreg._numerics.tracing import Traced
from jaxreg.storage import schemas
from jaxreg.storage.documents import Part, RefusalError, map_values


def rebuild(document: Any, supplied: dict[str, Any]) -> Any:
    """The model, with the user's `supplied` code in the places that the document names."""
    used: set[str] = set()

    def of_the_user(name: str, needed: bool) -> Any:
        used.add(name)
        if needed and name not in supplied:
            raise RefusalError(
                f"This model was fitted with your own {name}, and files hold no code. Pass it "
                f"again: jaxreg.load(path, {name}=...)."
            )
        return supplied.get(name, f"<not saved: pass {name}= to load>")

    def read(value: Any) -> Any:
        if not isinstance(value, Part):
            return value
        fields = map_values(read, value.fields)
        if value.kind == "supplied":
            return of_the_user(fields["name"], fields["needed"])
        if value.kind == "supplied form":
            return _like(of_the_user(fields["name"], True), fields["values"])
        return schemas.named(value.kind).read(fields)

    # Layouts are rebuilt in the precision of their arrays, whatever JAX's mode.
    with jax.enable_x64(True):
        model = read(document)
    if unused := sorted(supplied.keys() - used):
        raise RefusalError(f"This model takes no {unused[0]}= at load. Leave it out.")
    # Estimators compute in float64 whatever JAX's mode, so they keep NumPy arrays.
    return _on_device(model) if isinstance(model, Record | tuple) else model


def _like(template: Any, numbers: list[Any]) -> Any:
    leaves, structure = jax.tree.flatten(template)
    if len(leaves) != len(numbers):
        raise RefusalError("init has another form than in the fit. Pass one of the same form.")
    pairs = zip(leaves, numbers, strict=True)
    return jax.tree.unflatten(
        structure, [leaf if number is None else number for leaf, number in pairs]
    )


def _on_device(fit: Any) -> Any:
    def placed(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray | np.generic | jax.Array):
            return leaf
        if leaf.dtype == np.float64 and not jax.config.read("jax_enable_x64"):
            raise RefusalError(
                "This fit has 64-bit values, which JAX would now narrow. Call "
                "jax.config.update('jax_enable_x64', True) before loading it."
            )
        return jnp.asarray(np.asarray(leaf))

    return jax.tree.map(placed, fit, is_leaf=lambda part: isinstance(part, Traced))

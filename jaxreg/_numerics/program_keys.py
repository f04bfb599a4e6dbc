"""Keys that are equal only for programs that compute the same values and derivatives.

A program's printed text will not do: it shows only the names of callbacks and derivative rules,
and none of the arrays that inner functions hold. Whatever cannot be compared by value is compared
by identity, so a doubt costs a compilation and never gives another function's answer.
"""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from jax.extend import core

from jaxreg._numerics.derivative_rules import in_forward_mode, is_program, opened, rule_of
from jaxreg._numerics.index_checks import is_unguarded_read
from jaxreg._numerics.inputs import is_traced

_DEEPEST_RULE = 4
# JAX traces a jitted function once, so its key need be found only once too.
_OF_JITTED: WeakKeyDictionary[Any, Hashable] = WeakKeyDictionary()


def key_of(jaxpr: Any, outer_rules: tuple[Hashable, ...] | None = ()) -> Hashable:
    """For a jaxpr without its constants. With `outer_rules` None, rules are left out."""
    numbers = {name: k for k, name in enumerate((*jaxpr.constvars, *jaxpr.invars))}

    def operands(atoms: list[Any]) -> Hashable:
        return tuple(
            (atom.aval, _of_array(atom.val)) if isinstance(atom, core.Literal) else numbers[atom]
            for atom in atoms
        )

    key: list[Hashable] = [tuple(name.aval for name in numbers)]
    for step in jaxpr.eqns:
        key.append((step.primitive, operands(step.invars), _of_step(step, outer_rules)))
        numbers.update({name: (len(key), k) for k, name in enumerate(step.outvars)})  # type: ignore[misc]
    return *key, operands(jaxpr.outvars)


def _of_step(step: Any, outer_rules: tuple[Hashable, ...] | None) -> Hashable:
    name = step.primitive.name
    if name in ("custom_jvp_call", "custom_vjp_call"):
        values = _of_setting(step.params["call_jaxpr"], None)
        return values, None if outer_rules is None else _of_rule(step, outer_rules)
    if name == "jit" and outer_rules == ():
        if (inner := step.params["jaxpr"]) not in _OF_JITTED:
            _OF_JITTED[inner] = _of_setting(inner, ())
        return _OF_JITTED[inner]
    settings = tuple((name, _of_setting(value, outer_rules)) for name, value in step.params.items())
    return settings, is_unguarded_read(step)


def _of_rule(step: Any, outer_rules: tuple[Hashable, ...]) -> Hashable:
    """A rule usually calls its own function, so rules are followed until one repeats."""
    if len(outer_rules) == _DEEPEST_RULE:
        return object()
    # Such a rule may differ for each choice of the arguments that move.
    if step.params["symbolic_zeros"] and len(step.invars) - step.params["num_consts"] > 1:
        return object()
    try:
        is_reverse = step.primitive.name == "custom_vjp_call"
        rule, constants = rule_of(in_forward_mode(step) if is_reverse else step)
    except Exception:
        # A rule that fails is reported if it is ever needed. Many fits need none.
        return object()
    own = key_of(rule, None), *map(_of_array, constants)
    if own in outer_rules:
        return outer_rules.index(own)
    return own, key_of(rule, (*outer_rules, own))


def _of_setting(value: Any, outer_rules: tuple[Hashable, ...] | None) -> Hashable:
    if is_program(value):
        jaxpr, constants = opened(value)
        return key_of(jaxpr, outer_rules), *map(_of_array, constants)
    if isinstance(value, tuple | list):
        return tuple(_of_setting(item, outer_rules) for item in value)
    if isinstance(value, float | np.generic):  # NaN, as a fill value, would not equal itself.
        return _of_array(value)
    try:
        hash(value)
    except TypeError:
        return object()
    return value  # type: ignore[no-any-return]


def _of_array(values: Any) -> Hashable:
    if is_traced(values):
        return object()
    try:
        values = np.asarray(values)
    except TypeError:  # Random keys have no NumPy form.
        return object()
    return values.dtype, values.shape, values.tobytes()

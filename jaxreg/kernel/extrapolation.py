"""Keep a local polynomial from extrapolating its noise.

In a gap or beyond the data, a narrow window holds a few rows to one side of the query. Their slope
is mostly noise, which the distance then multiplies. Where the value's standard error would pass
both the noise of one row and half the deviation of y, the polynomial is drawn towards the window's
mean, which is never wild.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.kernel.bookkeeping import namespace
from jaxreg.kernel.polynomial import quadratic_form
from jaxreg.kernel.table import Table


class Restraint(NamedTuple):
    """Variances are multiples of one observation's."""

    precision: Any  # 1 over the greatest variance that is left as it is; 0 leaves any
    most_copies: Any  # of one observation

    @staticmethod
    def none(dtype: Any) -> "Restraint":
        return Restraint(np.zeros((), dtype), np.ones((), np.int32))

    @staticmethod
    def for_noise(error: Array, table: Table, most_copies: Array) -> "Restraint":
        """From the root mean squared leave-one-out `error` on the `table`.

        The precision is rounded to a power of two, so that like the search it has no gradient.
        """
        xp, weights = namespace(table.y), table.weights * table.trust
        shares = weights / weights.sum()
        y = xp.where(weights > 0, table.y - xp.sum(shares * table.y), 0)
        most_variance = xp.maximum(xp.sum(shares * (y / error) ** 2) / 4, 1)
        precision = 2 ** -xp.round(xp.log2(most_variance))
        return Restraint(xp.where(precision > 0, precision, 0), most_copies)

    def may_apply(self, leverage: Array, total_weight: Array, peak: Array) -> Array:
        """A test that needs no further sums, per query.

        The variance is at most the `leverage` of a row of weight 1 at the query, times the weight
        of the heaviest observation in the window. That is at most the window's total, and at most
        the kernel's `peak` for each copy.
        """
        return self.precision * leverage * jnp.minimum(total_weight, peak * self.most_copies) > 1

    def shrinkage(self, influence: Array, moments: Array) -> Array:
        """Per query, the factor on the polynomial's departure from the window's mean.

        The value is sum(l_i y_i), where l_i is the row's weight times its terms times the
        (terms, queries) `influence`. Its variance sum(l_i^2) is a quadratic form in the
        (terms, terms, queries) `moments` under the squared weights.
        """
        influence = jnp.where(self.precision > 0, influence, 0)
        return 1 / jnp.maximum(self.precision * quadratic_form(moments, influence), 1)

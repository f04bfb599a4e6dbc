"""Ensembles of any fit."""

from typing import TYPE_CHECKING

from jaxreg import _lazy

if TYPE_CHECKING:
    from jaxreg.ensemble.bagging import Bagged as Bagged
    from jaxreg.ensemble.bagging import bag as bag
    from jaxreg.ensemble.bootstrap import bootstrap_counts as bootstrap_counts
    from jaxreg.ensemble.stacking import Stacked as Stacked
    from jaxreg.ensemble.stacking import stack as stack
else:
    __getattr__, __dir__, __all__ = _lazy.exports(
        __name__,
        {
            "bagging": ["Bagged", "bag"],
            "bootstrap": ["bootstrap_counts"],
            "stacking": ["Stacked", "stack"],
        },
    )

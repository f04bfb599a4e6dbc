"""The trees in `saved/every-answer/format-1-trees`, beside the answers that they gave then."""

from functools import partial

import jax
import numpy as np
import pandas as pd

from jaxreg import ensemble, tree
from jaxreg.estimators import BaggedTrees, RegressionTree, RegressionTreeCV

k = np.arange(150)
FRAME = pd.DataFrame(
    {
        "size": np.where(k % 17 == 0, np.nan, (k * 37 % 101) / 7.3 + k / 1009),
        "age": k * 7 % 23 + (k * 37 % 101) // 20,
        "wood": [f"wood {number}" for number in k * k % 37 % 20],
        "grade": pd.Categorical(np.array(["c", "a", "b"])[k % 3], ["c", "a", "b"]),
    }
)
Y = (k * 37 % 101) / 20 + k * k % 37 % 20 % 3 + (k % 3 == 1) + (k * 11 % 13) / 7 + k / 997
WEIGHTS = k % 4 / 3
GAPS = FRAME.assign(
    age=FRAME["age"].where(k % 3 > 0), wood=FRAME["wood"].where(k % 5 > 0, "unknown")
)[::2]
CODES = np.column_stack([FRAME["size"], FRAME["age"], k * k % 37 % 20])
LEVELS = {"n_levels": (0, 0, 20)}


def ordered(frame):
    return frame.assign(grade=frame["grade"].cat.as_ordered())


RELEASED = {
    "pruned": lambda: RegressionTree(0.001, 6).fit(ordered(FRAME), Y, WEIGHTS).prune(0.01),
    "tuned": lambda: RegressionTreeCV(cv=3, max_depth=[2, None]).fit(FRAME, Y),
    "weighted-forest": lambda: BaggedTrees(7, random_state=0).fit(ordered(FRAME), Y, WEIGHTS),
    "grouped-forest": lambda: BaggedTrees(3, missing="surrogate", random_state=1).fit(
        FRAME, Y, WEIGHTS * (k > 20), groups=k // 6
    ),
    "long-forest": lambda: BaggedTrees(2, max_depth=3, random_state=2).fit(
        pd.concat([FRAME] * 15), np.tile(Y, 15)
    ),
    "core-forest": lambda: ensemble.bag(
        jax.random.key(0), partial(tree.fit_unpruned, **LEVELS), CODES, Y, n_models=2
    ),
    "core-table": lambda: tree.cross_validate_pruning(CODES, Y, k % 3, **LEVELS)[1],
}


def answers(model, has_rows=True):
    """Every public method and attribute, as arrays by name."""
    if isinstance(model, tree.CpTable):
        found = vars(model) | {"best": model.best_cp()}
    elif isinstance(model, ensemble.Bagged):
        found = {"mean": model.predict(CODES), "interval": model.interval(CODES)}
        found |= {"oob": model.oob_prediction, **model.models.nodes._asdict()}
    elif isinstance(model, BaggedTrees):
        found = {"curve": model.oob_curve_, "rmse": model.oob_rmse_}
        found["quantiles"] = model.predict_quantiles(FRAME[1::4], [0, 0.3, 0.5, 1])
        found["interval"] = model.predict_interval(FRAME[1::4])
        if has_rows:
            found |= {"oob": model.oob_prediction_, "rises": model.oob_permutation_importance()}
    else:
        found = {
            "text": model.export_text(),
            "nodes": model.nodes_.to_csv(lineterminator=";"),
            "cp": model.cp_,
        }
        found |= {"size": [model.get_n_leaves(), model.get_depth()], "leaf": model.apply(GAPS)}
        found |= {"table": model.cp_table_, "larger": model.prune(0.002).predict(GAPS)}
        if isinstance(model, RegressionTreeCV):
            found |= {
                "grid": model.grid_.to_csv(lineterminator=";"),
                "best": repr(model.best_params_),
            }
    if hasattr(model, "feature_importances_"):
        found |= {"mean": model.predict(GAPS), "importances": model.feature_importances_}
    return {name: np.asarray(values) for name, values in found.items()}

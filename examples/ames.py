"""Trees and bagging on the Ames house prices, from a first tree to the test error.

Run `python examples/ames.py [FOLDER]`. With a folder, the pictures are written there.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold, cross_val_score

from jaxreg import plot
from jaxreg.datasets import load_ames
from jaxreg.estimators import BaggedTrees, RegressionTree, RegressionTreeCV, UnseenLevelWarning

# A few rare labels occur only in held-out rows, where they count as missing.
warnings.simplefilter("ignore", UnseenLevelWarning)

X = load_ames()
y, train = X.pop("Sale_Price"), X.pop("is_train")
X_train, y_train = X[train], y[train]

print("1. One tree, at rpart's defaults")
tree = RegressionTree().fit(X_train, y_train)
print(tree.export_text())

print("\n2. Its cp table, with 10-fold errors")
tuned = RegressionTreeCV(cp=0.01).fit(X_train, y_train)
print(tuned.cp_table_.round(4))

print("\n3. A grid of size limits, all on the same folds")
grid = RegressionTreeCV(min_samples_split=range(5, 21), max_depth=range(8, 16))
grid.fit(X_train, y_train)
print(grid.grid_.nsmallest(5, "xerror").round(5).to_string())
print(f"Chosen: {grid.best_params_}, with {grid.get_n_leaves()} leaves")

print("\n4. Bagging, and its out-of-bag error as trees are added")
bagged = BaggedTrees(random_state=0).fit(X_train, y_train)
for n_trees in (1, 10, 25, 50, 100):
    print(f"{n_trees:>4} trees: {bagged.oob_curve_[n_trees - 1]:,.0f}")

print("\n5. Cross-validation tells much the same as the out-of-bag error")
folds = KFold(5, shuffle=True, random_state=0)
scores = cross_val_score(bagged, X_train, y_train, cv=folds, scoring="neg_mean_squared_error")
print(f"5-fold RMSE {(-scores.mean()) ** 0.5:,.0f}, out-of-bag {bagged.oob_rmse_:,.0f}")

print("\n6. Each column's share of the fall in SSE")
print(pd.Series(bagged.feature_importances_, X.columns).nlargest(8).round(3).to_string())

print("\n7. Test RMSE")
for name, model in {"default tree": tree, "best of the grid": grid, "bagged trees": bagged}.items():
    print(f"{name:>16}: {root_mean_squared_error(y[~train], model.predict(X[~train])):,.2f}")

if len(sys.argv) > 1:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    pictures: dict[str, Any] = {
        "tree": plot.tree(tree),
        "cp": plot.cp_curve(tuned),
        "oob": plot.oob_curve(bagged),
        "importance": plot.importance(bagged),
    }
    for name, ax in pictures.items():
        ax.figure.savefig(folder / f"{name}.png", dpi=100)

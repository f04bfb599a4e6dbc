"""Stack three models on the Ames house prices, and compare their test errors."""

import warnings

import pandas as pd
from sklearn.metrics import root_mean_squared_error

from jaxreg import estimators
from jaxreg.datasets import load_ames

warnings.simplefilter("ignore", estimators.UnseenLevelWarning)

X = load_ames()
y, train = X.pop("Sale_Price"), X.pop("is_train")
members = {
    "Tree": estimators.RegressionTree(),
    "Lasso": estimators.LassoCV(standardize=True),
    "Random forest": estimators.BaggedTrees(max_features=1 / 3, random_state=0),
}
stack = estimators.Stacking(members).fit(X[train], y[train])
errors = {
    name: root_mean_squared_error(y[~train], model.predict(X[~train]))
    for name, model in (stack.named_estimators_ | {"Stack": stack}).items()
}
print(pd.DataFrame({"Weight": [*stack.weights_, 1], "Test RMSE": pd.Series(errors)}).round(2))

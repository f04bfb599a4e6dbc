"""Jobs for trees and bagging."""

from functools import partial
from typing import Any

from bench.data import ames, as_codes, friedman
from bench.definitions import Job, fitting, model, predicting
from bench.external import in_r


def forests(
    n_trees: int, max_depth: int | None = None, max_features: float = 1.0
) -> dict[str, Any]:
    """The same forest in each library. Boosters sample 63.2% of the rows, a bootstrap's share."""
    common = {"n_estimators": n_trees, "max_depth": max_depth, "random_state": 0, "n_jobs": -1}
    forest = common | {"max_features": max_features}
    sampling = {"subsample": 0.632, "colsample_bynode": max_features, "reg_lambda": 0}
    one_round = {"n_estimators": 1, "num_parallel_tree": n_trees, "learning_rate": 1}
    single_rows = {
        "subsample_freq": 1,
        "min_child_samples": 1,
        "num_leaves": 2 ** (max_depth or 17),
    }
    return {
        "jaxreg": model("jaxreg.estimators.BaggedTrees", **forest),
        "scikit-learn": model("sklearn.ensemble.RandomForestRegressor", **forest),
        "intelex": model("sklearnex.ensemble.RandomForestRegressor", **forest),
        "xgboost": model(
            "xgboost.XGBRegressor", **common | sampling | one_round | {"max_depth": max_depth or 30}
        ),
        "lightgbm": model(
            "lightgbm.LGBMRegressor",
            boosting_type="rf",
            verbose=-1,
            **common,
            **sampling,
            **single_rows,
        ),
    }


def forest_job(
    about: str,
    data: Any,
    models: dict[str, Any],
    peers: list[str],
    timing: Any = fitting,
    **goals: Any,
) -> Job:
    return Job(
        about,
        data,
        timing(models["jaxreg"]),
        {name: timing(models[name]) for name in peers},
        **goals,
    )


RPART_GRID = """
cells <- expand.grid(minsplit = 5:20, maxdepth = 8:15)
folds <- sample(rep_len(1:10, nrow(train)))
fits <- parallel::mclapply(seq_len(nrow(cells)), mc.cores = cores, function(i)
  rpart(y ~ ., train, minsplit = cells$minsplit[i], maxdepth = cells$maxdepth[i], xval = folds,
        maxcompete = 0, y = FALSE))
best <- fits[[which.min(sapply(fits, function(fit) min(fit$cptable[, "xerror"])))]]
prune(best, best$cptable[which.min(best$cptable[, "xerror"]), "CP"])
"""
RANGER = """ranger(y ~ ., train, num.trees = 100, mtry = ncol(train) - 1, min.node.size = 1,
  respect.unordered.factors = "order", num.threads = cores)"""
FULL_TREE = {"cp": 0, "min_samples_split": 2, "max_depth": None}
FRIEDMAN = partial(friedman, 100_000)

JOBS = {
    "bag-deep": forest_job(
        "100 full-depth bagged trees, Friedman-1, 100,000 x 20",
        FRIEDMAN,
        forests(100),
        ["intelex", "scikit-learn"],
        target=2,
        memory_target=("scikit-learn", 0.5),
    ),
    "bag-depth8": forest_job(
        "The same at depth 8",
        FRIEDMAN,
        forests(100, 8),
        ["xgboost", "intelex", "lightgbm"],
        target=1.2,
    ),
    "bag-predict": forest_job(
        "Prediction of 100,000 rows by 20 full-depth trees",
        partial(FRIEDMAN, n_test=100_000),
        forests(20),
        ["xgboost", "intelex", "scikit-learn"],
        predicting,
        target=2,
    ),
    "ames-bag": Job(
        "Ames, 100 bagged trees",
        ames,
        fitting(forests(100)["jaxreg"]),
        {
            "intelex": fitting(forests(100)["intelex"], as_codes),
            "scikit-learn": fitting(forests(100)["scikit-learn"], as_codes),
            "ranger": in_r("ranger", RANGER, "predict(model, test)$predictions"),
        },
        target=2,
    ),
    "ames-grid": Job(
        "Ames, a 128-cell grid with 10 folds",
        ames,
        fitting(
            model(
                "jaxreg.estimators.RegressionTreeCV",
                cp=0.01,
                select="min",
                min_samples_split=range(5, 21),
                max_depth=range(8, 16),
            )
        ),
        {"rpart": in_r("rpart", RPART_GRID, "predict(model, test)")},
        target=20,
    ),
    "ames-tree": Job(
        "Ames, one tree at rpart's defaults",
        ames,
        fitting(model("jaxreg.estimators.RegressionTree")),
        {"rpart": in_r("rpart", "rpart(y ~ ., train, xval = 0)", "predict(model, test)")},
    ),
    "forest": forest_job(
        "50 trees that search a third of the columns, 30,000 x 45",
        partial(friedman, 30_000, 45),
        forests(50, max_features=1 / 3),
        ["intelex", "scikit-learn"],
    ),
    "bag-small": forest_job(
        "100 bagged trees, 500 x 10",
        partial(friedman, 500, 10),
        forests(100),
        ["intelex", "scikit-learn"],
    ),
    **{
        f"tree-{name}": Job(
            f"One full tree with surrogates, {rows:,} x {columns}",
            partial(friedman, rows, columns),
            fitting(model("jaxreg.estimators.RegressionTree", **FULL_TREE)),
            {"scikit-learn": fitting(model("sklearn.tree.DecisionTreeRegressor"))},
        )
        for name, rows, columns in (("small", 500, 10), ("large", 100_000, 20))
    },
    **{
        f"growth-{name}": forest_job(
            f"10 full-depth bagged trees, {rows:,} x 20", partial(friedman, rows), forests(10), []
        )
        for name, rows in (("10k", 10_000), ("100k", 100_000), ("1m", 1_000_000))
    },
}

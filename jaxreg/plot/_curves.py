"""Errors against model size, and importances."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxreg.plot._models import fitted, pipeline_names
from jaxreg.plot._style import BLUE, GREY, ORANGE, axes, shortened

_MOST_ERROR_BARS = 40


def cp_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """A `RegressionTreeCV`'s error against tree size, with the one-standard-error line."""
    model, table = fitted(model, "cp_table_", "Pass a RegressionTreeCV.")
    if "xerror" not in table:
        raise TypeError(
            "This tree was not cross-validated, so it has no xerror. Pass a RegressionTreeCV."
        )
    leaves, error, spread = (table[name].to_numpy() for name in ("nsplit", "xerror", "xstd"))
    leaves = leaves + 1
    ax = axes(ax)
    if len(table) <= _MOST_ERROR_BARS:
        ax.errorbar(
            leaves,
            error,
            spread,
            fmt="o-",
            color=BLUE,
            ms=4,
            capsize=2,
            label="cross-validated ± 1 SE",
        )
    else:
        ax.set_xscale("log")
        ax.plot(leaves, error, color=BLUE, label="cross-validated ± 1 SE")
        ax.fill_between(leaves, error - spread, error + spread, color=BLUE, alpha=0.2, lw=0)
    ax.plot(leaves, table["rel_error"], color=GREY, lw=1, label="training")
    best = error.argmin()
    ax.axhline(error[best] + spread[best], color=ORANGE, ls="--", lw=1, label="minimum + 1 SE")
    ax.axvline(
        model.get_n_leaves(),
        color=ORANGE,
        ls=":",
        lw=1,
        label=f"chosen: {model.get_n_leaves()} leaves",
    )

    is_linear = len(table) <= _MOST_ERROR_BARS
    spaced = np.linspace(1, leaves[-1], 8) if is_linear else np.geomspace(1, leaves[-1], 8)
    marked = np.unique(np.abs(leaves[:, None] - spaced).argmin(axis=0))
    ax.set_xticks(leaves[marked], [str(n) for n in leaves[marked]])
    ax.set_xticks([], minor=True)
    top = ax.secondary_xaxis("top")
    top.set_xticks(leaves[marked], [f"{cp:.2g}" for cp in table["cp"].iloc[marked]], fontsize=9)
    top.set_xticks([], minor=True)
    top.set_xlabel("cp")
    ax.set(xlabel="Leaves", ylabel="Squared error, relative to the root's")
    ax.legend(frameon=True, edgecolor="none")
    return ax


def oob_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """The out-of-bag RMSE against the number of trees."""
    model, curve = fitted(model, "oob_curve_", "Pass a BaggedTrees or a Bagging.")
    ax = axes(ax)
    ax.plot(np.arange(1, len(curve) + 1), curve, color=BLUE, marker="o", ms=4, markevery=[-1])
    ax.annotate(
        f"{curve[-1]:,.5g}",
        (len(curve), curve[-1]),
        (0, 8),
        textcoords="offset points",
        ha="center",
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Members" if hasattr(model, "estimators_") else "Trees", ylabel="Out-of-bag RMSE")
    ax.grid(axis="y", alpha=0.3)
    return ax


def importance(model: Any, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """The `top` columns by fall in SSE, with the first at 100."""
    renamed = pipeline_names(model)
    model, shares = fitted(model, "feature_importances_", "Pass a tree or bagged trees.")
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(len(shares))])
    names = [renamed.get(name, name) for name in names]
    order = np.argsort(-shares, kind="stable")[:top]
    ax = axes(ax, (7, 1.2 + 0.25 * len(order)))
    bars = ax.barh(np.arange(len(order)), 100 * shares[order] / (shares.max() or 1), color=BLUE)
    ax.bar_label(bars, fmt="%.1f", padding=3, fontsize=8, color=GREY)
    ax.set_yticks(np.arange(len(order)), [shortened(names[j], 40) for j in order], parse_math=False)
    ax.set(
        xlim=(0, 100),
        ylim=(len(order) - 0.4, -0.6),
        xlabel="Importance (fall in SSE; the largest is 100)",
    )
    return ax

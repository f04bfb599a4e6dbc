"""Draw a tree."""

import textwrap
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from jaxreg.plot._models import fitted, pipeline_names
from jaxreg.plot._style import GREY, axes, shortened

_LINE = 22  # characters
_MOST_LEVEL_LINES = 3
_FONT_SIZE = 8
_BOX = 1.5, 1.25  # inches for one box and the space around it, at that size


def tree(model: Any, *, max_leaves: int = 16, ax: Axes | None = None) -> Axes:
    """A tree's nodes, shaded by mean. Each shows the rule that leads to it, its rows and its mean.

    A larger tree is cut to its strongest splits that give `max_leaves` boxes across; a dashed box
    stands for a whole branch. Long level lists are shortened; `export_text()` has them in full.
    """
    _, nodes = fitted(model, "nodes_", "Pass a RegressionTree or a RegressionTreeCV.")
    renamed = pipeline_names(model)
    shown = nodes[nodes.index.isin(_strongest(nodes, max_leaves))]
    is_end = ~shown.index.isin(shown["parent"])
    x = pd.Series(np.cumsum(is_end) - 1.0, shown.index)
    for node in shown.index[~is_end][::-1]:
        x[node] = x[shown["parent"] == node].mean()

    width, height = int(is_end.sum()), int(shown["depth"].max()) + 1
    ax = axes(ax, (max(width * _BOX[0], 3), max(height * _BOX[1], 2)))
    ax.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    ax.set_axis_off()
    inches = np.multiply(ax.get_position().size, ax.figure.bbox.size) / ax.figure.dpi
    font_size = _FONT_SIZE * min(1, *(1.3 * inches / (width * _BOX[0], height * _BOX[1])))
    shade = Normalize(shown["mean"].min(), shown["mean"].max())
    for (node, row), ends in zip(shown.iterrows(), is_end, strict=True):
        depth, parent = row["depth"], row["parent"]
        if parent >= 0:
            xs, ys = (
                [x[parent], x[parent], x[node], x[node]],
                [depth - 1, depth - 0.5, depth - 0.5, depth],
            )
            ax.plot(xs, ys, color=GREY, lw=0.8)
        darkness = 0.05 + 0.8 * shade(row["mean"])
        ax.text(
            x[node],
            depth,
            _label(row, renamed),
            ha="center",
            va="center",
            fontsize=font_size,
            color="white" if darkness > 0.6 else "black",
            parse_math=False,
            in_layout=False,
            bbox={
                "boxstyle": "round,pad=0.35",
                "facecolor": mpl.colormaps["Blues"](darkness),
                "edgecolor": GREY,
                "linestyle": "--" if ends and not row["is_leaf"] else "-",
            },
        )
    if len(shown) < len(nodes):
        note = (
            f"The strongest {width - 1} of {len(nodes) // 2:,} splits. Dashed boxes split further."
        )
        ax.text(
            0,
            1,
            note,
            transform=ax.transAxes,
            va="top",
            color=GREY,
            fontsize=font_size + 2,
            in_layout=False,
        )
    return ax


def _strongest(nodes: pd.DataFrame, max_leaves: int) -> list[int]:
    """The nodes left by opening, from the root, always the split that lowers the SSE most."""
    branches = nodes[nodes["parent"] >= 0].groupby("parent")
    gain = (nodes["sse"] - branches["sse"].sum()).dropna()
    shown, closed = [0], {0}
    while len(closed) < max_leaves and (splits := [node for node in closed if node in gain]):
        node = max(splits, key=gain.get)
        children = list(branches.get_group(node).index)
        shown += children
        closed = closed - {node} | set(children)
    return shown


def _label(node: pd.Series, renamed: dict[str, str]) -> str:
    column = str(node["column"])
    name = renamed.get(column, column)
    if node["parent"] < 0:
        lines = ["all rows"]
    elif node["levels"]:
        lines = [f"{shortened(name, _LINE - 1)}:", *_level_lines(node["levels"])]
        lines += ["or missing"] * node["takes_gaps"]
    else:
        name, condition = shortened(name, _LINE), node["rule"][len(column) + 1 :]
        rule = f"{name} {condition}"
        lines = [rule] if len(rule) <= _LINE else [name, *textwrap.wrap(condition, _LINE)]
    return "\n".join([*lines, f"n = {node['count']:,}", f"mean {node['mean']:,.6g}"])


def _level_lines(levels: tuple[Any, ...]) -> list[str]:
    lines: list[list[str]] = []
    for label in (shortened(str(level), _LINE) for level in levels):
        if lines and len(", ".join([*lines[-1], label])) <= _LINE:
            lines[-1].append(label)
        else:
            lines.append([label])
    if len(lines) > _MOST_LEVEL_LINES:
        lines = lines[: _MOST_LEVEL_LINES - 1]
        lines.append([f"and {len(levels) - sum(map(len, lines)):,} more"])
    return [", ".join(line) for line in lines]

"""One tree as a diagram."""

from typing import Any

from matplotlib.axes import Axes

from stagewise.data import dates
from stagewise.data.values import as_level
from stagewise.estimators.summary import figure
from stagewise.model.inspection import left_levels, splits_levels
from stagewise.model.model import Model
from stagewise.model.trees import LEAF
from stagewise.plot.canvas import BLUE, GREY, ORANGE, axes, label, trees_of

_LISTED_LEVELS = 3


def tree(model: Any, index: int = 0, *, max_depth: int = 3, ax: Axes | None = None) -> Axes:
    """The top of one tree, from left to right. A leaf shows what it adds to the raw score."""
    fitted = trees_of(model)
    trees = fitted.trees
    if not 0 <= index < trees.n_trees:
        raise ValueError(f"The model has trees 0 to {trees.n_trees - 1:,}, and no tree {index}.")
    root = int(trees.tree_start[index])
    places: dict[int, tuple[int, float]] = {}
    ends: list[int] = []

    def children(node: int) -> tuple[int, int]:
        return root + trees.left[node], root + trees.right[node]

    def place(node: int, depth: int) -> float:
        if trees.feature[node] == LEAF or depth >= max_depth:
            places[node] = depth, len(ends)
            ends.append(node)
        else:
            places[node] = depth, sum(place(child, depth + 1) for child in children(node)) / 2
        return places[node][1]

    place(root, 0)
    deepest = max(depth for depth, _ in places.values())
    ax = axes(ax, 0.8 + 0.55 * len(ends), 2.3 * (deepest + 1))
    leaf_of_node = trees.leaf_of_node()
    for node, (x, y) in places.items():
        if trees.feature[node] == LEAF:
            values = trees.value[leaf_of_node[node]]
            text = ", ".join(figure(value, 3) for value in values[:3]) + ", …" * (len(values) > 3)
            colour = GREY if len(values) > 1 else ORANGE if values[0] > 0 else BLUE
        else:
            text, colour = _question(fitted, node) + " …" * (node in ends), GREY
        text += f"\n{trees.weight[node] / (trees.weight[root] or 1):.1%} of rows"
        box = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": colour}
        ax.text(x, y, text, ha="center", va="center", fontsize=8, bbox=box)
        if node not in ends:
            gap_goes = int(not trees.missing_left[node])
            for side, child in enumerate(children(node)):
                to = places[child][1]
                ax.plot([x, x, x + 1], [y, to, to], color=GREY, linewidth=1, zorder=0)
                answer = ("yes", "no")[side] + " or missing" * (side == gap_goes)
                shift, align = ((2, 2), "bottom") if side == 0 else ((2, -2), "top")
                ax.annotate(answer, (x, to), shift, textcoords="offset points", va=align, size=7)
    ax.set(xlim=(-0.5, deepest + 0.5), ylim=(len(ends) - 0.4, -0.6), title=f"Tree {index}")
    ax.set_axis_off()
    return ax


def _question(model: Model, node: int) -> str:
    """What a row must meet to go left."""
    trees, schema = model.trees, model.schema
    feature, threshold = trees.feature[node], float(trees.threshold[node])
    name = model.feature_names[feature]
    column = schema.column(schema.feature_sources[feature]) if feature < schema.n_features else None
    if splits_levels(model, node):
        levels = left_levels(model, node)
        listed = ", ".join(label(level, 10) for level in levels[:_LISTED_LEVELS])
        more = f" +{len(levels) - _LISTED_LEVELS:,}" * (len(levels) > _LISTED_LEVELS)
        return f"{label(name, 26)} in\n{listed}{more}"
    shown = f"{threshold:.6g}"
    if column and name == column.name and abs(threshold) < dates.LAST_SECOND:
        if column.kind in ("datetime", "time"):
            shown = str(as_level(dates.to_value(column.kind, round(threshold), column.zone)))
            shown = shown.replace("T", " ")
        elif column.origin:
            shown = str(column.origin + int(threshold // 1))
    return f"{label(name, 26)}{' ' if len(name + shown) < 22 else chr(10)}≤ {shown}"

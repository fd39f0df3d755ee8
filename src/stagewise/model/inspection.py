"""A model's trees in the user's terms."""

from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from stagewise.model.model import Model
from stagewise.model.outline import outline
from stagewise.model.trees import LEAF


def to_frame(columns: dict[str, Any]) -> Any:
    """A pandas frame, or a polars one where pandas is not installed."""
    backend: Any = "pandas" if find_spec("pandas") else "polars"
    return nw.from_dict(columns, backend=backend).to_native()


def gain_importances(model: Model) -> NDArray[np.float64]:
    """Each of the user's columns' share of the gain of all splits."""
    trees = model.trees
    splits = trees.feature != LEAF
    # A split that a constraint or an oblivious level forced can have a gain below zero.
    gains = np.bincount(trees.feature[splits], trees.gain[splits].clip(0), model.n_features)
    by_column = gains @ model.column_shares
    return by_column / (by_column.sum() or 1.0)


def node_table(model: Model) -> dict[str, Any]:
    """Columns with a row per node. What does not apply to a node is None, NaN or -1."""
    trees = model.trees
    tree, is_split = trees.tree_of_node(), trees.feature != LEAF
    splits, left, right = trees.splits()
    parent = np.full(len(tree), -1)
    parent[left] = parent[right] = splits

    is_categorical = splits_levels(model, np.arange(len(tree)))
    levels: list[list[str] | None] = [None] * len(tree)
    for node in np.flatnonzero(is_categorical).tolist():
        levels[node] = left_levels(model, node)
    threshold = np.where(is_split & ~is_categorical, trees.threshold, np.nan)
    for position, column in model.schema.special.items():
        if column.origin:
            feature = np.searchsorted(model.schema.feature_sources, position)
            threshold[trees.feature == feature] += float(column.origin)
    values = trees.node_values(np.nan).T
    value_names = ["value"] if len(values) == 1 else [f"value_{i}" for i in range(len(values))]
    root = trees.tree_start[tree]
    return {
        "tree": tree,
        "round": trees.tree_round[tree],
        "output": trees.tree_output[tree],
        "node": np.arange(len(tree)) - root,
        "depth": outline(trees).depth,
        "parent": np.where(parent < 0, -1, parent - root),
        "left": np.where(is_split, trees.left, -1),
        "right": np.where(is_split, trees.right, -1),
        "feature": np.array([*model.feature_names, None], object)[trees.feature].tolist(),
        "threshold": threshold,
        "left_levels": levels,
        "missing": np.array([None, "right", "left"])[is_split * (1 + trees.missing_left)].tolist(),
        "gain": np.where(is_split, trees.gain, np.nan),
        "weight": trees.weight,
        **dict(zip(value_names, values, strict=True)),
    }


def splits_levels(model: Model, nodes: Any) -> Any:
    """Whether each node divides levels: by a set of them, or by a threshold among their codes."""
    trees, n_levels = model.trees, model.schema.n_levels
    feature = trees.feature[nodes]
    is_category = (feature < len(n_levels)) & (n_levels.take(feature, mode="clip") > 0)
    has_set = trees.category_start[nodes] < trees.category_start[nodes + 1]
    return (feature != LEAF) & (is_category | has_set)


def left_levels(model: Model, node: int) -> list[str]:
    """The levels that such a node sends left. A column of numbers has its codes."""
    trees, schema = model.trees, model.schema
    feature = trees.feature[node]
    if feature >= schema.n_features or not schema.n_levels[feature]:
        return [*map(str, trees.left_codes(node).tolist())]
    levels = schema.column(schema.feature_sources[feature]).levels
    codes = np.flatnonzero(trees.levels_going_left(node, len(levels)))
    return [str(levels[code]) for code in codes.tolist()]

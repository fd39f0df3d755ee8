"""The trees as one TreeEnsembleRegressor, which compares in double precision."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from stagewise.formats.export.onnx_features import CODE_SHIFT, GAP_CODE
from stagewise.formats.export.onnx_graph import Value
from stagewise.model.trees import LEAF, Trees

_MODES = np.array([b"LEAF", b"BRANCH_LEQ", b"BRANCH_EQ"], object)


def raw_scores(features: Value, trees: Trees, n_levels: NDArray[Any]) -> Value:
    """Of shape (rows, outputs).

    The operator rounds its sums to float32. So each leaf's value is split into a whole number of
    units, whose sum float32 holds exactly, and a small remainder that is summed apart.
    """
    graph, n_outputs = features.graph, trees.n_outputs
    if not trees.n_trees:
        zeros = graph("Slice", graph("IsNaN", features), [0], [1], [1]).cast(np.float64) * 0.0
        return zeros + trees.base
    leaves = np.flatnonzero(trees.feature == LEAF)
    largest = np.maximum.reduceat(np.abs(trees.value).max(axis=1), trees.leaf_start()[:-1]).sum()
    unit = 2.0 ** (np.frexp(largest)[1] - 23)
    scaled = trees.value / unit
    parts = np.stack([np.trunc(scaled), scaled - np.trunc(scaled)], axis=1)

    nodes, first_id = _nodes(trees, n_levels)
    tree = trees.tree_of_node()[leaves]
    output = trees.tree_output[tree, None] + np.arange(trees.value.shape[1])
    sums = graph(
        "TreeEnsembleRegressor",
        features,
        n_targets=2 * n_outputs,
        target_treeids=np.repeat(tree, parts[0].size).tolist(),
        target_nodeids=np.repeat(first_id[leaves], parts[0].size).tolist(),
        target_ids=np.stack([output, output + n_outputs], axis=1).ravel().tolist(),
        target_weights_as_tensor=numpy_helper.from_array(parts.ravel()),
        **nodes,
    )
    whole, remainder = graph.several(2, "Split", sums.cast(np.float64), axis=1, num_outputs=2)
    return (whole + remainder) * unit + trees.base


def _nodes(trees: Trees, n_levels: NDArray[Any]) -> tuple[dict[str, Any], NDArray[np.int64]]:
    """The operator's node attributes, and the id of each of our nodes.

    It has no test for a set. A categorical split becomes a chain of tests for the codes of its
    smaller side, which all lead to the same child.
    """
    is_split = trees.feature != LEAF
    is_category = is_split & (n_levels[trees.feature] > 0)
    lengths, tests_right = np.ones(len(is_split), np.int64), np.zeros(len(is_split), np.bool_)
    tested: list[NDArray[Any]] = [np.empty(0)]
    for node in np.flatnonzero(is_category).tolist():
        count = n_levels[trees.feature[node]]
        goes_left = np.append(trees.missing_left[node], trees.levels_going_left(node, count))
        tests_right[node] = 2 * goes_left.sum() > len(goes_left)
        codes = np.flatnonzero(goes_left != tests_right[node]) + GAP_CODE
        tested.append(codes if len(codes) else np.array([count]))
        lengths[node] = len(tested[-1])

    tree_of_node, first = trees.tree_of_node(), np.cumsum(lengths) - lengths
    root = trees.tree_start[tree_of_node]
    first_id = first - first[root]
    left, right = (first_id[root + child * is_split] for child in (trees.left, trees.right))
    if_true, if_false = np.where(tests_right, [right, left], [left, right])

    ours = np.repeat(np.arange(len(lengths)), lengths)
    link = np.arange(len(ours)) - first[ours]
    ids = first_id[ours] + link
    values = np.where(is_split, trees.threshold, 0)[ours]
    values[is_category[ours]] = np.concatenate(tested) + CODE_SHIFT
    attributes = {
        "nodes_treeids": tree_of_node[ours],
        "nodes_nodeids": ids,
        "nodes_featureids": np.maximum(trees.feature, 0)[ours],
        "nodes_modes": _MODES[is_split.astype(int) + is_category][ours],
        "nodes_truenodeids": if_true[ours],
        "nodes_falsenodeids": np.where(link + 1 < lengths[ours], ids + 1, if_false[ours]),
        "nodes_missing_value_tracks_true": (trees.missing_left & ~is_category)[ours].astype(int),
    }
    lists = {name: array.tolist() for name, array in attributes.items()}
    return lists | {"nodes_values_as_tensor": numpy_helper.from_array(values)}, first_id

"""XGBoost's JSON model, in the form that version 3.1 introduced."""

import json
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.columns import TIME_KINDS, Column
from stagewise.formats.float32 import floor32, step32
from stagewise.formats.node_order import breadth_first
from stagewise.model.model import Model
from stagewise.model.trees import LEAF, Trees

# For each link: the objective, its parameters, and the intercept that adds nothing.
_REGRESSION = {"reg_loss_param": {"scale_pos_weight": "1"}}
_OBJECTIVES: dict[str, tuple[str, dict[str, Any], str]] = {
    "identity": ("reg:squarederror", _REGRESSION, "0"),
    "exp": ("count:poisson", {"poisson_regression_param": {"max_delta_step": "0.7"}}, "1"),
    "sigmoid": ("reg:logistic", _REGRESSION, "0.5"),
    "logistic": ("binary:logistic", _REGRESSION, "0.5"),
    "doubled_logistic": ("binary:logistic", _REGRESSION, "0.5"),
    "softmax": ("multi:softprob", {}, "0"),
}
_NO_PARENT = 2**31 - 1
_INT64_LEVELS = 15  # XGBoost's code for that type
_LARGEST = np.finfo(np.float32).max


def to_xgboost_json(model: Model) -> bytes:
    _check_expressible(model)
    trees, schema = model.trees, model.schema
    kept = [at for at, column in enumerate(schema.columns) if column.kind != "ignored"]
    columns = [schema.column(at) for at in kept]
    column_of_feature = np.searchsorted(kept, schema.feature_sources)
    scale = 2 if model.link == "doubled_logistic" else 1

    # Before version 3.1 the intercept is one number, so ours goes into each output's first tree.
    records: list[dict[str, Any]] = []
    outputs, rounds, unspent = [], [], trees.base.copy()
    for number, (record, is_leaf, values) in enumerate(_trees(trees, columns, column_of_feature)):
        for output, value in enumerate(values.T, start=int(trees.tree_output[number])):
            value, unspent[output] = scale * (value + unspent[output]), 0
            if np.abs(value).max() > _LARGEST:
                raise _refusal("its values are too large for float32")
            conditions = np.where(is_leaf, value, record["split_conditions"])
            own = {
                "id": len(records),
                "split_conditions": conditions,
                "base_weights": value * is_leaf,
            }
            records.append(record | own)
            outputs.append(output)
            rounds.append(trees.tree_round[number])
    if unspent.any():
        raise _refusal("one of its outputs has no tree")

    objective, parameters, intercept = _OBJECTIVES[model.link]
    n_classes, n_targets = (trees.n_outputs, 1) if model.link == "softmax" else (0, trees.n_outputs)
    if n_classes:
        parameters = {"softmax_multiclass_param": {"num_class": str(n_classes)}}
    types = ["c" if column.kind == "category" else "float" for column in columns]
    booster = {
        "cats": _levels(columns),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(records))},
        "iteration_indptr": np.searchsorted(rounds, np.arange(trees.n_rounds + 1)),
        "tree_info": outputs,
        "trees": records,
    }
    learner = {
        "attributes": {"classes": json.dumps(model.classes.values.tolist())}
        if model.classes
        else {},
        "feature_names": [column.name for column in columns] if schema.named else [],
        "feature_types": types if schema.named or "c" in types else [],
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": {
            "base_score": intercept,
            "boost_from_average": "0",
            "num_class": str(n_classes),
            "num_feature": str(len(columns)),
            "num_target": str(n_targets),
        },
        "objective": {"name": objective, **parameters},
    }
    document = {"learner": learner, "version": [3, 1, 0]}
    # XGBoost's parser does not decode \u escapes.
    return json.dumps(
        document, default=np.ndarray.tolist, separators=(",", ":"), ensure_ascii=False
    ).encode()


def _refusal(reason: str) -> ValueError:
    return ValueError(
        f"XGBoost's format cannot hold this model: {reason}. Export to .onnx instead."
    )


def _check_expressible(model: Model) -> None:
    schema, trees = model.schema, model.trees
    if model.link not in _OBJECTIVES:
        steps = {"sorted": "sorts its quantiles", "normalized": "averages its trees' probabilities"}
        raise _refusal(f"it {steps.get(model.link, f'has the link {model.link!r}')}")
    if model.offset_column is not None or model.exposure_column is not None:
        raise _refusal("it reads an offset or an exposure from a column")
    for feature in np.unique(trees.feature[trees.feature != LEAF]).tolist():
        if feature >= schema.n_features:
            raise _refusal(
                f"it splits on the derived feature {model.feature_names[feature]!r}, which a fit "
                "with feature_crosses=0 and categorical_encoding='partition' would not have"
            )
        column = schema.column(schema.feature_sources[feature])
        if column.kind in TIME_KINDS:
            raise _refusal(f"column {column.name!r} holds dates or times")
        thresholds = np.unique(trees.threshold[trees.feature == feature])
        if column.origin or (column.kind == "number" and _too_fine_for_float32(thresholds)):
            raise _refusal(f"float32 cannot tell apart the values of column {column.name!r}")
    for column in schema.columns:
        if column.kind != "ignored" and any(c in "[]<" or c < " " for c in column.name):
            raise _refusal(f"the name {column.name!r} holds [, ], < or a control character")


def _too_fine_for_float32(thresholds: NDArray[np.float64]) -> bool:
    """Whether two thresholds merge, or one lies between whole numbers that merge."""
    thresholds = thresholds[np.isfinite(thresholds)]
    if (np.abs(thresholds) > _LARGEST).any():
        return True
    apart = np.diff(thresholds) > 1e-12 * np.abs(thresholds[1:])
    halves = thresholds[thresholds % 1 == 0.5]
    merged = (halves - 0.5).astype(np.float32) == (halves + 0.5).astype(np.float32)
    return bool(merged.any() or (apart & (np.diff(_conditions(thresholds)) == 0)).any())


def _conditions(thresholds: NDArray[np.float64]) -> NDArray[np.float32]:
    """The c for which XGBoost's `float32(x) < c` stands for `x <= threshold`.

    The float32 nearest to a threshold stands for numbers on both sides of it. If the threshold has
    few bits, the data were float32, and that number goes by its own value. Otherwise it goes where
    its shortest decimal does, since that is what a table would hold.
    """
    thresholds = thresholds.clip(-_LARGEST, _LARGEST)
    nearest = thresholds.astype(np.float32)
    decimal_left = nearest.astype(str).astype(np.float64) <= thresholds
    by_decimal = np.where(decimal_left, nearest, step32(nearest, -1))
    has_few_bits = thresholds.view(np.uint64) % 2**16 == 0
    last_left = np.where(has_few_bits, floor32(thresholds), by_decimal)
    return step32(last_left, 1).clip(-_LARGEST, _LARGEST)


def _trees(
    trees: Trees, columns: list[Column], column_of_feature: NDArray[np.intp]
) -> Iterator[tuple[dict[str, Any], NDArray[np.bool_], NDArray[np.float64]]]:
    """Each tree's record, which of its nodes are leaves, and their values."""
    is_split = trees.feature != LEAF
    column = np.where(is_split, column_of_feature[trees.feature], 0)
    is_category = np.array([one.kind == "category" for one in columns])[column] & is_split
    # XGBoost lists the codes that go right, and sends all others left.
    right_codes, mirrored = {}, np.zeros(len(column), np.bool_)
    for node in np.flatnonzero(is_category).tolist():
        own = columns[column[node]]
        goes_left = trees.levels_going_left(node, len(own.levels))
        mirrored[node] = own.rest and not goes_left[-1]
        # It cannot read an empty list, so a code that no level has stands in.
        right_codes[node] = np.flatnonzero(goes_left == mirrored[node]).tolist() or [len(goes_left)]

    children = np.where(mirrored, [trees.right, trees.left], [trees.left, trees.right])
    # Its predictor takes a right child to follow the left one.
    order, starts, new_left = breadth_first(trees.tree_start, is_split, *children)
    distinct, inverse = np.unique(trees.threshold, return_inverse=True)
    conditions = np.where(is_category, 0, _conditions(np.nan_to_num(distinct))[inverse])
    values = trees.node_values()
    for start, stop in pairwise(starts):
        nodes, left = order[start:stop], new_left[start:stop]
        splits = np.flatnonzero(left >= 0)
        parents = np.append(_NO_PARENT, np.repeat(splits, 2))
        codes = [right_codes[node] for node in nodes[is_category[nodes]].tolist()]
        record = {
            "categories": [code for some in codes for code in some],
            "categories_nodes": np.flatnonzero(is_category[nodes]),
            "categories_segments": [*accumulate(map(len, codes), initial=0)][:-1],
            "categories_sizes": [*map(len, codes)],
            "default_left": (trees.missing_left[nodes] != mirrored[nodes]).astype(int),
            "left_children": left,
            "right_children": np.where(left < 0, -1, left + 1),
            "parents": parents,
            "loss_changes": np.minimum(2 * trees.gain[nodes], _LARGEST),
            "split_conditions": conditions[nodes],
            "split_indices": column[nodes],
            "split_type": is_category[nodes].astype(int),
            "sum_hessian": np.minimum(trees.weight[nodes], _LARGEST),
            "tree_param": {
                "num_deleted": "0",
                "num_feature": str(len(columns)),
                "num_nodes": str(len(nodes)),
                "size_leaf_vector": "1",
            },
        }
        yield record, left < 0, values[nodes]


def _levels(columns: list[Column]) -> dict[str, Any]:
    """The levels by which XGBoost recodes the categories of a frame."""
    if not any(column.kind == "category" for column in columns):
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    encodings, segments, sorted_positions = [], [0], []
    for column in columns:
        levels: list[Any] = list(column.levels[:-1] if column.rest else column.levels)
        if all(type(level) is str for level in levels):
            levels = [level.encode() for level in levels]
            offsets = [*accumulate(map(len, levels), initial=0)] if levels else []
            encodings.append({"offsets": offsets, "values": np.frombuffer(b"".join(levels), "i1")})
        elif all(type(level) is int and abs(level) < 2**63 for level in levels):
            encodings.append({"type": _INT64_LEVELS, "values": levels})
        else:
            raise _refusal(f"the levels of column {column.name!r} are neither text nor integers")
        sorted_positions += sorted(range(len(levels)), key=levels.__getitem__)
        segments.append(len(sorted_positions))
    return {"enc": encodings, "feature_segments": segments, "sorted_idx": sorted_positions}

"""The one table of parameters that cannot work together."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from stagewise.data.containers import is_dask
from stagewise.grow.tree import MAX_OBLIVIOUS_DEPTH

# Each test sees the resolved parameters, `chosen` (those that the user set), and whether
# the fit `has_X_val` and `is_sparse`.
_REFUSED: list[tuple[Callable[[Any], bool], str]] = [
    (
        lambda p: p.max_leaf_nodes == 1,
        "max_leaf_nodes=1 allows no split. Set it to 2 or more, or to 0 for no limit.",
    ),
    (
        lambda p: (
            p.growth == "oblivious"
            and not 0 < p.max_depth <= MAX_OBLIVIOUS_DEPTH
            and not 0 < p.max_leaf_nodes <= 2**MAX_OBLIVIOUS_DEPTH
        ),
        f"growth='oblivious' needs a max_depth from 1 to {MAX_OBLIVIOUS_DEPTH}.",
    ),
    (
        lambda p: p.growth == "oblivious" and p.random_thresholds,
        "growth='oblivious' shares one threshold among nodes, but random_thresholds=True draws one "
        "for each. Choose one of them.",
    ),
    (
        lambda p: p.growth == "oblivious" and p.categorical_encoding == "partition",
        "growth='oblivious' shares one split among nodes, but categorical_encoding='partition' "
        "orders the levels in each node. Use categorical_encoding='target'.",
    ),
    (
        lambda p: p.split_finder == "exact" and "max_bins" in p.chosen,
        'max_bins has no effect with split_finder="exact", which uses no bins. Leave it out, or '
        'set split_finder="histogram".',
    ),
    (
        lambda p: p.is_sparse and p.split_finder != "histogram",
        "A sparse X needs split_finder='histogram': the others would write out all its zeros. "
        "Set that, or pass X.toarray().",
    ),
    (
        lambda p: p.bundle_features and p.split_finder != "histogram",
        "bundle_features=True needs split_finder='histogram'.",
    ),
    (
        lambda p: p.ordered and (p.growth != "oblivious" or p.split_finder != "histogram"),
        "ordered=True needs growth='oblivious' and split_finder='histogram', as preset='catboost' "
        "has them.",
    ),
    (
        lambda p: p.ordered and (p.is_sparse or p.bundle_features),
        "ordered=True works neither with a sparse X nor with bundle_features=True. Pass a dense X "
        "without bundling, or set ordered=False.",
    ),
    (
        lambda p: p.category_permutations > 1 and (p.ordered or "time_column" in p.chosen),
        "category_permutations must be 1 with ordered=True or a time_column, which fix the order "
        "of the rows.",
    ),
    (
        lambda p: (
            p.shared_trees
            and (p.loss != "log_loss" or p.method != "newton" or "monotonic_cst" in p.chosen)
        ),
        "shared_trees=True needs loss='log_loss' and method='newton', and no monotonic_cst.",
    ),
    (
        lambda p: p.shared_trees and (p.ordered or p.category_permutations > 1),
        "shared_trees=True needs ordered=False and category_permutations=1.",
    ),
    (
        lambda p: p.feature_crosses and p.loss == "lambdarank",
        "feature_crosses are chosen on a sample of rows, which would break up a ranker's groups.",
    ),
    (
        lambda p: "max_partition_levels" in p.chosen and p.categorical_encoding,
        "max_partition_levels chooses between the two encodings, so it needs categorical_encoding "
        "left at None, and a growth other than 'oblivious'.",
    ),
    (
        lambda p: p.has_X_val and "validation_fraction" in p.chosen,
        "validation_fraction and X_val both say which rows to validate on. Give only one.",
    ),
    (
        lambda p: "cv" in p.chosen and (p.has_X_val or "validation_fraction" in p.chosen),
        "cv chooses the rows to validate on, as do X_val and validation_fraction. Give only one.",
    ),
    (
        lambda p: (
            "scoring" in p.chosen
            and not (p.early_stopping or p.has_X_val or {"cv", "validation_fraction"} & {*p.chosen})
        ),
        "scoring needs rows to validate on, and early_stopping=False holds none out. Set cv or "
        "validation_fraction, or pass X_val.",
    ),
]


def refuse_dask(subject: str, *values: Any) -> None:
    """For what would otherwise bring all the rows to the client unasked."""
    if any(map(is_dask, values)):
        raise TypeError(
            f"{subject} does not take Dask collections. Call compute() on them, or on a sample."
        )


def refuse_conflicts(
    resolved: dict[str, Any], chosen: dict[str, Any], has_X_val: bool, is_sparse: bool
) -> None:
    parameters = SimpleNamespace(
        **resolved, chosen=chosen, has_X_val=has_X_val, is_sparse=is_sparse
    )
    for conflicts, message in _REFUSED:
        if conflicts(parameters):
            raise ValueError(message)

"""Where a fit runs, and what a GPU can be asked for."""

from typing import Any

from stagewise.boost.dataset import Dataset
from stagewise.estimators.presets import PRESETS

# Only what has run on a GPU is listed. Any other parameter must keep its default.
_ANY_VALUE = {
    *("n_estimators", "learning_rate", "max_depth", "max_leaf_nodes", "max_bins"),
    *("min_samples_leaf", "min_hessian_leaf", "min_split_gain"),
    *("l2_regularization", "l1_regularization", "tweedie_power", "class_weight"),
    *("subsample", "max_features", "max_features_per_tree", "random_thresholds"),
    *("categorical_features", "categorical_encoding", "category_pairs"),
    *("max_partition_levels", "feature_crosses"),
    *("early_stopping", "validation_fraction", "n_iter_no_change", "tol", "cv", "scoring"),
    *("exposure_column", "offset_column", "group_column", "time_column"),
    *("preset", "random_state", "n_jobs", "device", "verbose", "callbacks", "warm_start"),
}
_SOME_VALUES: dict[str, list[Any]] = {
    "loss": ["squared_error", "poisson", "gamma", "tweedie", "log_loss", "exponential"],
    "growth": ["depthwise", "leafwise", "oblivious"],
    "bundle_features": [None, False],
}


def gpu_workspace(train: Dataset, parameters: dict[str, Any]) -> Any:
    """The class, if the parameters ask for a GPU."""
    if parameters.get("device") != "cuda":
        return None
    _refuse_on_gpu(train, parameters)
    from stagewise.cuda.workspace import GpuWorkspace

    return GpuWorkspace


def _refuse_on_gpu(train: Dataset, parameters: dict[str, Any]) -> None:
    for name, value in parameters.items():
        allowed = _SOME_VALUES.get(name, [PRESETS["auto"].get(name)])
        is_plain = isinstance(value, str | int | float | None)
        if name not in _ANY_VALUE and not (is_plain and value in allowed):
            choices = " or ".join(map(repr, allowed))
            raise ValueError(
                f"device='cuda' does not support {name}={value!r}. "
                f"Set {name} to {choices}, or set device='cpu'."
            )
    if train.features.is_sparse:
        raise ValueError(
            "device='cuda' does not support a sparse X. Pass X.toarray(), or set device='cpu'."
        )
    if train.target.ndim > 1:
        raise ValueError(
            "device='cuda' does not support a y of several columns. Fit a model for each column, "
            "or set device='cpu'."
        )

"""Each library under equal settings, through its quickest interface and on its best input form.

A library is imported only when it runs, so that any of them may be absent.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from benchmarks.datasets import Dataset, Table, as_frame, as_matrix


@dataclass(frozen=True)
class Settings:
    """Leaf-wise growth is limited by `leaves` alone, and the others by `depth` alone. A library
    without oblivious trees grows depth-wise ones.

    The least leaf is given by its hessian, because XGBoost cannot count a leaf's rows.
    """

    threads: int
    growth: str = "depthwise"
    rounds: int = 100
    learning_rate: float = 0.1
    depth: int = 6
    leaves: int = 63
    bins: int = 255
    l2: float = 1.0
    least_hessian: float = 1.0

    @property
    def leafwise(self) -> bool:
        return self.growth == "leafwise"

    def describe(self) -> str:
        return (
            f"Depth {self.depth} or {self.leaves} leaves, learning rate {self.learning_rate}, "
            f"{self.bins} bins, L2 {self.l2:g}, least hessian {self.least_hessian:g}, no sampling."
        )


class Library:
    """`overrides` are parameters in the library's own names, which replace the equal settings."""

    name: str

    def __init__(self, name: str | None = None, **overrides: Any) -> None:
        self.name = name or type(self).__name__.lower()
        self.overrides = overrides

    def prepare(self, X: Table) -> Any:
        """The input form that the library reads fastest. This step is never timed."""
        return as_matrix(X)

    def fit(self, X: Any, data: Dataset, settings: Settings) -> Any:
        """Bin and fit `X`, which is `data.X` prepared."""
        raise NotImplementedError

    def predict(self, model: Any, X: Any) -> NDArray[Any]:
        """Values or probabilities."""
        return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


class Stagewise(Library):
    def __init__(self, name: str | None = None, form: str = "array", **overrides: Any) -> None:
        super().__init__(name, **overrides)
        self.form = form

    def prepare(self, X: Table) -> Any:
        return as_frame(X, self.form) if self.form in ("pandas", "polars") else X

    def parameters(self, data: Dataset, settings: Settings) -> dict[str, Any]:
        return {
            "preset": "lightgbm" if settings.leafwise else "xgboost",
            "growth": settings.growth,
            "n_estimators": settings.rounds,
            "learning_rate": settings.learning_rate,
            "max_depth": 0 if settings.leafwise else settings.depth,
            "max_leaf_nodes": settings.leaves if settings.leafwise else 0,
            "max_bins": settings.bins,
            "l2_regularization": settings.l2,
            "min_hessian_leaf": settings.least_hessian,
            "min_samples_leaf": 1,
            "n_jobs": settings.threads,
        } | self.overrides

    def fit(self, X: Any, data: Dataset, settings: Settings) -> Any:
        import stagewise as sw

        estimator = sw.BoostingClassifier if data.n_classes else sw.BoostingRegressor
        return estimator(**self.parameters(data, settings)).fit(X, data.y)


class XGBoost(Library):
    def parameters(self, data: Dataset, settings: Settings) -> dict[str, Any]:
        return (
            {
                "regression": {"objective": "reg:squarederror"},
                "binary": {"objective": "binary:logistic"},
                "multiclass": {"objective": "multi:softprob", "num_class": data.n_classes},
            }[data.task]
            | {
                "tree_method": "hist",
                "grow_policy": "lossguide" if settings.leafwise else "depthwise",
                "learning_rate": settings.learning_rate,
                "max_depth": 0 if settings.leafwise else settings.depth,
                "max_leaves": settings.leaves if settings.leafwise else 0,
                "max_bin": settings.bins,
                "reg_lambda": settings.l2,
                "min_child_weight": settings.least_hessian,
                "nthread": settings.threads,
            }
            | self.overrides
        )

    def fit(self, X: Any, data: Dataset, settings: Settings) -> Any:
        import xgboost

        parameters = self.parameters(data, settings)
        reading: dict[str, Any] = {"nthread": settings.threads}
        if categorical := data.categorical:
            types = ["c" if column in categorical else "q" for column in range(X.shape[1])]
            reading |= {"feature_types": types, "enable_categorical": True}
        if parameters["tree_method"] == "hist":
            matrix = xgboost.QuantileDMatrix(X, data.y, max_bin=parameters["max_bin"], **reading)
        else:
            matrix = xgboost.DMatrix(X, data.y, **reading)
        return xgboost.train(parameters, matrix, settings.rounds)

    def predict(self, model: Any, X: Any) -> NDArray[Any]:
        return model.inplace_predict(X)


class LightGBM(Library):
    """It has no depth-wise order, but with a full budget of leaves it grows the same tree."""

    def parameters(self, data: Dataset, settings: Settings) -> dict[str, Any]:
        return {
            "objective": data.task,
            "num_class": data.n_classes if data.task == "multiclass" else 1,
            "learning_rate": settings.learning_rate,
            "max_depth": -1 if settings.leafwise else settings.depth,
            "num_leaves": settings.leaves if settings.leafwise else 2**settings.depth,
            "max_bin": settings.bins,
            "lambda_l2": settings.l2,
            "min_sum_hessian_in_leaf": settings.least_hessian,
            "min_data_in_leaf": 1,
            "num_threads": settings.threads,
            "force_row_wise": sparse.issparse(data.X),  # or its trial of both layouts adds a fifth
            "metric": "none",
            "verbose": -1,
        } | self.overrides

    def fit(self, X: Any, data: Dataset, settings: Settings) -> Any:
        import lightgbm

        parameters = self.parameters(data, settings)
        rows = lightgbm.Dataset(X, data.y, categorical_feature=data.categorical, params=parameters)
        # Otherwise it ends by writing the model as text and reading it back.
        return lightgbm.train(parameters, rows, settings.rounds, keep_training_booster=True)


class CatBoost(Library):
    """Depth-wise, it grows its oblivious trees, which are its fastest. Categories of up to 255
    levels are one-hot, which is quicker than its target statistics."""

    def prepare(self, X: Table) -> Any:
        if not isinstance(X, pd.DataFrame):
            return np.asfortranarray(X) if isinstance(X, np.ndarray) else X.tocsc()
        # It refuses a gap in a category, so the gap's code becomes a level.
        columns = X.select_dtypes("category")
        return X.assign(**{name: X[name].cat.codes.astype("category") for name in columns})

    def fit(self, X: Any, data: Dataset, settings: Settings) -> Any:
        import catboost

        leafwise = {"grow_policy": "Lossguide", "max_leaves": settings.leaves, "depth": 16}
        parameters = (leafwise if settings.leafwise else {"depth": settings.depth}) | {
            "iterations": settings.rounds,
            "learning_rate": settings.learning_rate,
            "border_count": settings.bins - 1,
            "l2_leaf_reg": settings.l2,
            "boosting_type": "Plain",
            "bootstrap_type": "No",
            "random_strength": 0,
            "leaf_estimation_iterations": 1,
            "one_hot_max_size": 255,
            "max_ctr_complexity": 1,
            "thread_count": settings.threads,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
        estimator = catboost.CatBoostClassifier if data.n_classes else catboost.CatBoostRegressor
        model = estimator(**parameters | self.overrides)
        return model.fit(X, data.y, cat_features=data.categorical)

    def predict(self, model: Any, X: Any) -> NDArray[Any]:
        return model.predict_proba(X) if len(model.classes_) else model.predict(X)


class Sklearn(Library):
    """The histogram booster. It has no least hessian, and reads categories of more than 255
    levels as numbers."""

    def prepare(self, X: Table) -> Any:
        return np.asfortranarray(as_matrix(X), np.float64)

    def fit(self, X: Any, data: Dataset, settings: Settings) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
        from threadpoolctl import threadpool_limits

        categorical = [c for c in data.categorical if len(data.X.dtypes.iloc[c].categories) <= 255]
        parameters = {
            "max_iter": settings.rounds,
            "learning_rate": settings.learning_rate,
            "max_depth": None if settings.leafwise else settings.depth,
            "max_leaf_nodes": settings.leaves if settings.leafwise else None,
            "max_bins": settings.bins,
            "l2_regularization": settings.l2,
            "min_samples_leaf": 1,
            "categorical_features": categorical or None,
            "early_stopping": False,
            "random_state": 0,
        }
        estimator = (
            HistGradientBoostingClassifier if data.n_classes else HistGradientBoostingRegressor
        )
        with threadpool_limits(settings.threads, "openmp"):
            return estimator(**parameters | self.overrides).fit(X, data.y)


class Bonsai(Library):
    """It has no categorical splits, and reads the codes as numbers."""

    def fit(self, X: Any, data: Dataset, settings: Settings) -> Any:
        import bonsai

        objectives = {"regression": "mse", "binary": "logloss", "multiclass": "softmax"}
        parameters = {
            "dispatch.objective_name": objectives[data.task],
            "dispatch.grower_name": settings.growth.replace("oblivious", "levelwise"),
            "booster.n_iters": settings.rounds,
            "booster.learning_rate": settings.learning_rate,
            "tree.max_depth": settings.leaves - 1 if settings.leafwise else settings.depth,
            "tree.max_leaves": settings.leaves if settings.leafwise else 2**settings.depth,
            "tree.lambda_l2": settings.l2,
            "tree.min_child_hess": settings.least_hessian,
            "tree.min_data_in_leaf": 1,
            "bin_mapper.max_bin": settings.bins,
            "parallel.n_threads": settings.threads,
        }
        if data.task == "multiclass":
            parameters["objective.n_classes"] = data.n_classes
        return bonsai.train(parameters | self.overrides, X, data.y.astype(np.float32))

    def predict(self, model: Any, X: Any) -> NDArray[Any]:
        return model.predict_proba(X) if model.objective_name == "softmax" else model.predict(X)


PEERS = [
    XGBoost(),
    LightGBM(),
    LightGBM("lightgbm-quantised", use_quantized_grad=True),
    CatBoost(),
    Sklearn(),
    Bonsai(),
]

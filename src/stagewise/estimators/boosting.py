"""The boosting estimators."""

from contextlib import nullcontext
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags

from stagewise.boost.journal import FolderJournal
from stagewise.estimators.descriptions import documented
from stagewise.estimators.fitted import FittedClassifier, FittedRegressor, FittedTrees
from stagewise.estimators.fitting import Fit
from stagewise.estimators.intervals import predict_interval
from stagewise.estimators.lazy import by_partition
from stagewise.estimators.parameters import BoostingParameters
from stagewise.estimators.presets import PRESETS
from stagewise.estimators.problem import target_name
from stagewise.estimators.progress import progress_bar
from stagewise.estimators.training import Outcome
from stagewise.losses.base import Task
from stagewise.runtime.threads import thread_count


class BoostedTrees(BoostingParameters, FittedTrees):
    """What the regressor, the classifier and the ranker share."""

    _task: ClassVar[Task]
    saved_attributes = FittedTrees.saved_attributes | {
        "calibration_": list | None,
        "members_": list | None,
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        preset = PRESETS.get(str(self.preset), PRESETS["auto"])
        tags.input_tags.sparse = (self.split_finder or preset["split_finder"]) == "histogram"
        return tags

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """X is an array, a sparse matrix, or a pandas, polars or Arrow table, as it is.

        X and X_val may also be files from `stagewise.scan`, which bring their own y and weights.
        A Dask DataFrame or array is fitted on the active cluster.
        """
        chosen = self._chosen_parameters()
        earlier = self._outcome() if self.warm_start and self.__sklearn_is_fitted__() else None
        fit = Fit(self._task, chosen, earlier)
        given = (X, y, sample_weight), (X_val, y_val, sample_weight_val)
        journal = None if self.checkpoint_dir is None else FolderJournal(self.checkpoint_dir)
        with progress_bar() if self.verbose else nullcontext() as bar:
            outcome = fit.run(given, journal, [bar] if bar else [])
        self.model_, self.params_ = outcome.model, outcome.parameters
        self.history_, self.validation_loss_ = outcome.history, outcome.validation_loss
        self.calibration_, self.members_ = outcome.calibration, outcome.members
        self.target_name_ = target_name(y, X)
        return self

    def _outcome(self) -> Outcome:
        """The last fit's. A model from another library has no record of its training."""
        own = vars(self)
        record = map(own.get, ("validation_loss_", "calibration_", "members_"))
        return Outcome(self.model_, self.params_, own.get("history_", {}), *record)


@documented
class BoostingRegressor(FittedRegressor, BoostedTrees):
    """Gradient-boosted trees that predict a quantity."""

    _task = "regression"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @by_partition
    def predict_interval(self, X: Any, coverage: float = 0.9) -> NDArray[np.float64]:
        """A lower and an upper bound for each row, between which this share of targets falls.

        The fit must have held rows out. Several target columns give the shape (rows, columns, 2).
        """
        calibration = getattr(self, "calibration_", None)
        return predict_interval(self._model, calibration, X, coverage, thread_count(self.n_jobs))


@documented
class BoostingClassifier(FittedClassifier, BoostedTrees):
    """Gradient-boosted trees that predict a class, and the probability of each."""

    _task = "classification"

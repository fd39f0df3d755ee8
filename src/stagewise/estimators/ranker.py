"""The estimator that orders the rows of each group."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags

from stagewise.estimators.boosting import BoostedTrees
from stagewise.estimators.descriptions import documented


@documented
class BoostingRanker(BoostedTrees):
    """LambdaMART. `group_column` names each row's query, and y is its relevance: 0, 1, 2, ..."""

    _task = "ranking"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        return tags

    def predict(self, X: Any) -> NDArray[np.float64]:
        """A score for each row, in the order given. Within a group, higher ranks first."""
        return self.predict_raw(X)

    def staged_predict(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """The scores after each round."""
        return self.staged_predict_raw(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean NDCG@10 of the groups whose rows differ in relevance."""
        from stagewise.estimators.metrics import evaluate

        return evaluate(self, X, y, sample_weight)[0].value

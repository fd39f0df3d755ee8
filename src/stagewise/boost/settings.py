"""The settings of one boosting run."""

from dataclasses import dataclass

from stagewise.boost.journal import RunRecord
from stagewise.grow.settings import TreeSettings


@dataclass(frozen=True, kw_only=True)
class Settings(TreeSettings):
    """Each field is the resolved value of the estimators' parameter of the same name."""

    n_estimators: int
    learning_rate: float
    split_finder: str
    method: str
    sampling: str
    subsample: float
    n_iter_no_change: int
    tol: float
    random_state: int
    record: RunRecord | None = None  # the run's checkpoint

"""Gradient-boosted trees for tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# A public name stands twice: here for type checkers, and below to be imported on first use.
if TYPE_CHECKING:
    from stagewise import plot as plot
    from stagewise.data.files.source import scan as scan
    from stagewise.data.files.whole import read_table as read_table
    from stagewise.estimators.boosting import BoostingClassifier as BoostingClassifier
    from stagewise.estimators.boosting import BoostingRegressor as BoostingRegressor
    from stagewise.estimators.conversion import convert as convert
    from stagewise.estimators.forest import ForestClassifier as ForestClassifier
    from stagewise.estimators.forest import ForestRegressor as ForestRegressor
    from stagewise.estimators.persistence import load as load
    from stagewise.estimators.ranker import BoostingRanker as BoostingRanker
    from stagewise.estimators.stacking import StackingClassifier as StackingClassifier
    from stagewise.estimators.stacking import StackingRegressor as StackingRegressor
    from stagewise.estimators.tuning import tune as tune
    from stagewise.losses.custom import CustomLoss as CustomLoss

_MODULES = {
    "BoostingClassifier": "estimators.boosting",
    "BoostingRanker": "estimators.ranker",
    "BoostingRegressor": "estimators.boosting",
    "CustomLoss": "losses.custom",
    "ForestClassifier": "estimators.forest",
    "ForestRegressor": "estimators.forest",
    "StackingClassifier": "estimators.stacking",
    "StackingRegressor": "estimators.stacking",
    "convert": "estimators.conversion",
    "load": "estimators.persistence",
    "read_table": "data.files.whole",
    "scan": "data.files.source",
    "tune": "estimators.tuning",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "plot":  # not in __all__, since it needs an extra
        return import_module(f"{__name__}.plot")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULES[name]}")
    globals()[name] = getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

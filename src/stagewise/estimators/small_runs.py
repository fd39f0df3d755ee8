"""Short runs on a sample, which only help a fit to decide something."""

from typing import Any

from stagewise.boost.dataset import Dataset
from stagewise.boost.loop import boost
from stagewise.boost.memory_workspace import MemoryWorkspace
from stagewise.boost.monitor import Monitor
from stagewise.boost.settings import Settings
from stagewise.boost.shared_trees import SharedTreeWorkspace
from stagewise.estimators.presets import PRESETS
from stagewise.losses.base import Loss
from stagewise.losses.softmax import Softmax
from stagewise.model.trees import Trees
from stagewise.runtime.threads import Team


def small_run(
    train: Dataset, held: Dataset | None, loss: Loss, parameters: dict[str, Any]
) -> tuple[Trees, Any]:
    """The trees, and their raw scores for any `held` rows. Other parameters are LightGBM's."""
    settings = Settings.of(PRESETS["lightgbm"] | parameters)
    kind = SharedTreeWorkspace if isinstance(loss, Softmax) else MemoryWorkspace
    workspace = kind(train, held, loss, settings, Team(1))
    trees = boost(workspace, settings, Monitor(settings, False, ()))
    return trees, None if held is None else workspace.validation_scores()

"""The seam between the boosting loop and the ways to find splits."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stagewise.data.features import Features
from stagewise.data.spread import Spread
from stagewise.grow.gradients import Gradients
from stagewise.grow.tree import GrowingTree
from stagewise.runtime.spans import I32, Bools


class TrainingRows(Protocol):
    """What a finder reads of the rows that it is made for."""

    @property
    def features(self) -> Features: ...

    @property
    def rows(self) -> NDArray[np.int32] | None: ...

    @property
    def n_levels(self) -> NDArray[Any]: ...

    @property
    def spread(self) -> Spread: ...


class Router(Protocol):
    slots: I32

    def route(self) -> None:
        """Set `slots` to each row's leaf in the finder's current tree."""


class SplitFinder(Protocol):
    """Holds the training rows' features in the form that its search needs."""

    tree: GrowingTree  # each call of `grow` overwrites it
    has_missing: Bools  # by feature

    @property
    def router(self) -> Router:
        """That of the training rows, sampled or not."""

    def grow(self, gradients: Gradients, key: int) -> GrowingTree: ...

    def router_for(self, features: Features, rows: NDArray[np.int32] | None) -> Router: ...

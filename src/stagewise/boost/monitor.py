"""Watching the loss, and deciding when to stop."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.settings import Settings


class Progress(NamedTuple):
    """What a callback is told after each round. If it returns True, the run ends there."""

    round: int  # from 1
    n_rounds: int  # at most
    train_loss: float | None  # a forest follows none
    validation_loss: float | None
    score: float | None = None  # of the validation rows, by `scoring`


Callback = Callable[[Progress], Any]
# From the validation rows' raw scores to a figure for which higher is better.
Scoring = Callable[[NDArray[Any]], float]


class Monitor:
    def __init__(self, settings: Settings, stops_early: bool, callbacks: Sequence[Callback]):
        self.history: dict[str, list[float]] = {"train": [], "validation": []}
        self.rounds_to_keep = 0
        self.validation_loss: float | None = None  # that of the last round kept
        self._earlier_rounds = 0
        self.kept_raw: Any = None  # the validation rows' raw scores after the last round kept
        self._settings, self._stops_early, self._callbacks = settings, stops_early, callbacks
        self._best: tuple[float, float] | None = None
        self._last_gain = (0, math.inf)  # its round and its loss
        self._read_raw: Callable[[], NDArray[Any]] | None = None
        self._scoring: Scoring | None = None

    @contextmanager
    def watching(
        self, read_raw: Callable[[], NDArray[Any]], scoring: Scoring | None
    ) -> Iterator[None]:
        """Follow the validation rows' raw scores during a run, and then let go of its memory."""
        self._read_raw, self._scoring = read_raw, scoring
        yield
        # Until now, a GPU's copy may have stayed there.
        self.kept_raw = np.asarray(self.kept_raw if self._stops_early else read_raw())
        self._read_raw = self._scoring = None

    def take_up(self, n_rounds: int, validation_loss: float | None) -> None:
        """The run follows so many earlier rounds, which a new one must beat to be kept."""
        self._earlier_rounds = n_rounds
        self._judge(validation_loss)

    def should_stop(self, train_loss: float, validation_loss: float | None) -> bool:
        self.history["train"].append(train_loss)
        n_rounds = len(self.history["train"])
        if not math.isfinite(train_loss):
            raise ValueError(
                f"The fit diverged: its loss is {train_loss} after round {n_rounds}. "
                "Lower learning_rate."
            )
        score = self._judge(validation_loss)
        for name, figure in (("validation", validation_loss), ("score", score)):
            if figure is not None:
                self.history.setdefault(name, []).append(figure)
        done, most = (self._earlier_rounds + n for n in (n_rounds, self._settings.n_estimators))
        progress = Progress(done, most, train_loss, validation_loss, score)
        answers = [callback(progress) for callback in self._callbacks]
        return n_rounds - self._last_gain[0] >= self._settings.n_iter_no_change or True in answers

    def _judge(self, validation_loss: float | None) -> float | None:
        """Keep the rounds so far, unless fewer did better. Returns their score."""
        score = (
            self._scoring(np.asarray(self._read_raw()))
            if self._scoring and self._read_raw
            else None
        )
        # A score such as accuracy stays level for many rounds, so the loss breaks its ties.
        standing = None if validation_loss is None else (-(score or 0.0), validation_loss)
        if not (self._stops_early and standing and self._best) or standing < self._best:
            self.rounds_to_keep = len(self.history["train"])
            if self._is_gain(standing):
                self._last_gain = (self.rounds_to_keep, validation_loss or 0.0)
            self._best, self.validation_loss = standing, validation_loss
            if self._stops_early and self._read_raw:
                self.kept_raw = self._read_raw()
        return score

    def _is_gain(self, standing: tuple[float, float] | None) -> bool:
        """Whether a new best round starts the wait anew."""
        if not (self._stops_early and standing and self._best):
            return True
        return standing[0] < self._best[0] or standing[1] < self._last_gain[1] - self._settings.tol

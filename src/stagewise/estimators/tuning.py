"""A search for better parameters within a time budget."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from stagewise.boost.splits import Split
from stagewise.data.containers import check_same_order
from stagewise.estimators.metrics import Metric, objective
from stagewise.estimators.refusals import refuse_dask
from stagewise.estimators.resampling import Sample
from stagewise.estimators.search_space import search_space, starting_point
from stagewise.extras import needs_extra

_REFEREE_FOLDS = 4  # one of them, the last, is kept out of the search
_MOST_SEARCH_FOLDS = 4
_TRIALS_WORTH_A_FOLD = 30  # a further fold per trial is paid for only if so many trials remain


@dataclass(frozen=True)
class Tuning:
    """`model` is fitted on all rows, with `parameters` set; those are empty if the default stood.

    The two scores are of `metric`, on rows that the search never saw. They are None if the search
    found no challenger, or had no time to judge it.
    """

    model: Any
    parameters: dict[str, Any] = field(default_factory=dict)
    n_trials: int = 0
    metric: str | None = None
    default_score: float | None = None
    challenger_score: float | None = None


class _OutOfTimeError(Exception):
    pass


def tune(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    seconds: float,
    on_trial: Callable[[int], object] | None = None,
) -> Tuning:
    """Search the parameters that `estimator` leaves at None, and fit the winner on all rows.

    The estimator as given is fitted first, and always to the end. It is kept unless the search's
    best beats it both on the search's folds and on a quarter of the rows kept out of the search.
    All of that happens within `seconds`. `on_trial` is told the number of trials after each.
    """
    with needs_extra("tune"):
        import optuna

    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be a positive number, not {seconds!r}.")
    if not {"preset", "learning_rate"} <= estimator.get_params().keys():
        raise TypeError(f"tune takes a boosting estimator, not {type(estimator).__name__}.")
    refuse_dask("tune", X, y, sample_weight)
    check_same_order(X, y, "y")
    check_same_order(X, sample_weight, "sample_weight")
    deadline = time.monotonic() + seconds
    sample = Sample(X, y, sample_weight)
    default = sample.fit(estimator)
    searched, refereed = sample.folds(estimator, _REFEREE_FOLDS)[-1]
    search = _Search(estimator, sample.take(searched), deadline)

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(
            seed=default.params_["random_state"], n_startup_trials=6
        )
        with suppress(_OutOfTimeError):
            search.run(optuna.create_study(sampler=sampler), default.params_, on_trial)
    finally:
        optuna.logging.set_verbosity(verbosity)
    result = Tuning(default, n_trials=search.n_trials)
    if not search.best:
        return result
    with suppress(_OutOfTimeError):
        old, new = (
            _judge(search.fit(search.sample, parameters, deadline), sample.take(refereed))
            for parameters in ({}, search.best)
        )
        scores = (search.n_trials, old.name, old.value, new.value)
        if new.as_loss < old.as_loss:
            return Tuning(search.fit(sample, search.best, deadline), search.best, *scores)
        return Tuning(default, {}, *scores)
    return result


class _Search:
    """`best` is the best trial's parameters, and empty while none has beaten the default."""

    def __init__(self, estimator: Any, sample: Sample, deadline: float) -> None:
        self.estimator = estimator
        self.sample = sample
        self.deadline = deadline
        self.best: dict[str, Any] = {}
        self.n_trials = 0

    def run(
        self, study: Any, defaults: dict[str, Any], on_trial: Callable[[int], object] | None
    ) -> None:
        # In time order the last fold is the most like the future, so it comes first.
        folds = self.sample.folds(self.estimator, _MOST_SEARCH_FOLDS)[::-1]
        losses, default_seconds = self._score({}, folds[:1], self.deadline)
        affordable = (self.deadline - time.monotonic()) / (_TRIALS_WORTH_A_FOLD * default_seconds)
        folds = folds[: max(1, int(affordable))]
        losses += self._score({}, folds[1:], self.deadline)[0]
        best_loss, best_seconds = float(np.mean(losses)), default_seconds

        space = search_space(self.estimator, defaults)
        study.enqueue_trial(starting_point(space, defaults))
        while space:
            # Left over for the end: both fits for the referee, and the winner's on all rows.
            stop = self.deadline - _finishing_seconds(default_seconds, best_seconds)
            trial = study.ask(space)
            parameters = {name: _rounded(value) for name, value in trial.params.items()}
            losses, seconds = self._score(parameters, folds, stop)
            loss = float(np.mean(losses))
            study.tell(trial, loss if math.isfinite(loss) else math.inf)
            can_finish = time.monotonic() + _finishing_seconds(default_seconds, seconds)
            if loss < best_loss and can_finish < self.deadline:
                self.best, best_loss, best_seconds = parameters, loss, seconds
            self.n_trials += 1
            if on_trial:
                on_trial(self.n_trials)

    def fit(self, sample: Sample, parameters: dict[str, Any], deadline: float) -> Any:
        def check_time(_: object = None) -> None:
            if time.monotonic() > deadline:
                raise _OutOfTimeError

        check_time()
        own = {"callbacks": self.estimator.callbacks, "verbose": self.estimator.verbose}
        watched = {"callbacks": [*(own["callbacks"] or ()), check_time], "verbose": False}
        return sample.fit(clone(self.estimator).set_params(**parameters, **watched)).set_params(
            **own
        )

    def _score(
        self, parameters: dict[str, Any], folds: Sequence[Split], deadline: float
    ) -> tuple[list[float], float]:
        """The loss on each fold, and the seconds that one took."""
        started, losses = time.monotonic(), []
        for train, test in folds:
            fitted = self.fit(self.sample.take(train), parameters, deadline)
            losses.append(_judge(fitted, self.sample.take(test)).as_loss)
        return losses, max(time.monotonic() - started, 1e-3) / max(len(folds), 1)


def _judge(fitted: Any, rows: Sample) -> Metric:
    return objective(fitted, rows.X, rows.y, rows.weights)


def _rounded(value: float) -> float:
    """Three digits are easy to copy, and more mean nothing."""
    return value if isinstance(value, int) else float(f"{value:.3g}")


def _finishing_seconds(default_seconds: float, challenger_seconds: float) -> float:
    """A search fold trains on 9/16 of the rows. The half on top is for extra rounds and noise."""
    return 1.5 * (12 * default_seconds + (12 + 16) * challenger_seconds) / 9

"""Fitting each recipe on folds and then on all the rows, and averaging them into one model."""

import math
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.boost.splits import Split, validated_once
from stagewise.data.crosses import Cross, Crosses
from stagewise.data.target_statistics import TargetStatistics
from stagewise.estimators.auto.blend import best_shares
from stagewise.estimators.auto.centring import quantile_shifts, total_shifts
from stagewise.estimators.auto.folds import PLENTY_OF_ROWS
from stagewise.estimators.auto.side_by_side import SideBySide
from stagewise.estimators.cv import cv_splits
from stagewise.estimators.encoding import choose_combinations, encode_categories
from stagewise.estimators.outliers import TargetRange
from stagewise.estimators.training import Outcome, Run, Trainer
from stagewise.model.model import Model
from stagewise.model.trees import Trees
from stagewise.runtime.random import random_key

Parameters = dict[str, Any]

# A run on all the rows can use more rounds than one on a fold's.
_MORE_ROUNDS = 1.15
_NEARLY_ALL = 0.95
# Threads take turns at the Python in each round, so only runs of this many values each gain.
_VALUES_PER_THREAD = 5_000
_MOST_VALUES_AT_ONCE = 16_000_000


class _Job(NamedTuple):
    recipe: int
    split: int  # one past the last stands for all the rows
    parameters: Parameters
    is_last: bool = False


def fit_auto(
    trainer: Trainer, recipes: list[Parameters], splits: list[Split], holds_out: bool
) -> Outcome:
    """Where the user gave the validation rows or their share, the best recipe is the model."""
    target_range = TargetRange.find(
        trainer.problem.train, trainer.loss, recipes[0]["min_samples_leaf"]
    )
    trainer = replace(trainer, target_range=target_range)
    if "cv" in recipes[0]:
        splits = cv_splits(trainer.problem, recipes[0]["cv"], recipes[0]["random_state"])
    if splits:
        return _Members(trainer, recipes, splits).fit()
    runner = _runner(trainer, recipes[0], len(recipes))
    outcomes = runner.map(lambda own, parameters: own.fit(parameters, holds_out), recipes)
    return min(outcomes, key=_standing)


def _runner(trainer: Trainer, parameters: Parameters, n_runs: int) -> SideBySide:
    n_rows, spread = len(trainer.problem.train), trainer.problem.train.spread
    n_values = n_rows * trainer.problem.schema.n_features
    # Large runs use all the threads well, and one at a time they hold less memory.
    is_large = n_values > _MOST_VALUES_AT_ONCE or n_rows >= PLENTY_OF_ROWS
    # Processes must make their exchanges in one order.
    takes_turns = is_large or parameters.get("device") == "cuda" or not spread.is_alone
    return SideBySide(trainer, n_runs, 1 if takes_turns else max(1, n_values // _VALUES_PER_THREAD))


def _standing(outcome: Outcome) -> tuple[float, float]:
    return -max(outcome.history.get("score", [0])), outcome.validation_loss or 0


class _Members:
    def __init__(self, trainer: Trainer, recipes: list[Parameters], splits: list[Split]) -> None:
        self.recipes, self.problem, self.trainer = recipes, trainer.problem, trainer
        self.splits, data = splits, trainer.problem.train
        # Folds in time order have not seen the latest rows, however many they have seen.
        is_timed = self.problem.times is not None
        self.refits = is_timed or data.spread.sum(len(splits[-1][0])) < _NEARLY_ALL * data.count
        self.runner = _runner(trainer, recipes[0], len(recipes) * (len(self.splits) + self.refits))
        self.combinations = choose_combinations(self.problem, None, recipes[0])

        # Each fold chooses its own crosses, or they would flatter its validation rows.
        wanted = max(recipes, key=lambda recipe: recipe["feature_crosses"])
        self.crosses: list[list[Cross]] = self.runner.map(
            lambda own, at: own.crosses(self._rows(at), _seeded(wanted, "crosses", at)),
            range(len(self.splits) + self.refits),
        )
        self.crossed = self.problem.with_crosses(Crosses(sorted(set().union(*self.crosses))))
        self.whole: tuple[TargetStatistics | None, Dataset] | None = None  # from the last refit

    def fit(self) -> Outcome:
        recipes, n_splits = range(len(self.recipes)), len(self.splits)
        # Later recipes take longer, so they start first.
        jobs = [_Job(r, at, self.recipes[r]) for at, r in product(range(n_splits), recipes[::-1])]
        runs = dict(zip((job[:2] for job in jobs), self.runner.map(self._run, jobs), strict=True))
        done = [at for at in range(n_splits) if all(runs[r, at] for r in recipes)]
        folds: list[list[Any]] = [[runs[r, at] for at in done] for r in recipes]

        rows, once = validated_once([self.splits[at] for at in done])
        held = self.problem.train.take(rows)
        raws = [np.concatenate([run.raw for run in own])[once] for own in folds]
        shares, raw, validation_loss = best_shares(raws, held, self.trainer.loss)
        validation_loss += sum(shares[r] * _luck_of_stopping(folds[r]) for r in recipes)
        used = [r for r in recipes[::-1] if shares[r]]

        jobs = [self._refit_job(r, folds[r], r == used[-1]) for r in used]
        refits = self.runner.map(self._run, jobs)
        refit_share = 1.0 if self.problem.times is not None else 0.5 if len(done) > 2 else 0.7
        members, described = [], []
        for r, refit in zip(used, refits, strict=True):
            own = refit_share if refit else 0.0
            of_folds = [(run, (1 - own) / len(done), "fold") for run in folds[r]]
            for run, share, kind in [*of_folds, (refit, own, "all")]:
                if run and share:
                    members.append((run.trees, shares[r] * share))
                    described.append(_describe(self.recipes[r], kind, *members[-1]))

        trees = Trees.average(*zip(*members, strict=True))
        shifts = quantile_shifts(self.trainer.loss, held, raw)
        model, raw = self._model(replace(trees, base=trees.base + shifts)), raw + shifts
        weighted = [(run, shares[r] / len(done)) for r in used for run in folds[r]]
        return Outcome(
            model,
            self.recipes[int(shares.argmax())],
            _mean_history(weighted, trees.n_rounds),
            float(validation_loss),
            self.trainer.calibrate(model, held, raw),
            described,
        )

    def _model(self, trees: Trees) -> Model:
        link, plain = self.trainer.loss.link, self.crossed.train
        statistics, data = self.whole or self._encode(None, self.recipes[0])
        model = self.crossed.model(trees, link, statistics)
        if link != "exp" or not self.problem.is_on_host:
            return model
        shifts = total_shifts(plain, self.trainer.scores(model, data, plain))
        return replace(model, trees=replace(trees, base=trees.base + shifts))

    def _encode(self, rows: Any, parameters: Parameters) -> tuple[TargetStatistics | None, Dataset]:
        return encode_categories(self.crossed, rows, parameters, self.combinations)[:2]

    def _rows(self, split: int) -> NDArray[np.int32] | None:
        return self.splits[split][0] if split < len(self.splits) else None

    def _refit_job(self, recipe: int, folds: list[Run], is_last: bool) -> _Job:
        parameters = self.recipes[recipe]
        n_rounds = math.ceil(_MORE_ROUNDS * np.mean([run.trees.n_rounds for run in folds]))
        fixed = {"n_estimators": min(n_rounds, parameters["n_estimators"]), "early_stopping": False}
        return _Job(recipe, len(self.splits), parameters | fixed, is_last)

    def _run(self, trainer: Trainer, job: _Job) -> Run | None:
        if (self.runner.is_stopped and job.split) or job.split == len(self.crosses):
            return None
        parameters, rows = _seeded(job.parameters, *job[:2]), self._rows(job.split)
        statistics, data = self._encode(rows, parameters)
        if job.is_last:
            self.whole = statistics, data
        own = self.crosses[job.split] if parameters["feature_crosses"] else []
        others = np.flatnonzero([cross not in own for cross in self.crossed.crosses.members])
        data = data.without(others + self.problem.schema.n_features)
        if rows is None:
            return trainer.run(data, None, parameters)
        return trainer.run(data.take(rows), data.take(self.splits[job.split][1]), parameters)


def _luck_of_stopping(folds: list[Run]) -> float:
    """What the folds' mean loss gained by stopping at their own best round, not at the others'."""
    if len(folds) < 2:
        return 0.0
    n_rounds, gains = sum(run.trees.n_rounds for run in folds), []
    for run in folds:
        curve = run.monitor.history["validation"]
        theirs = round((n_rounds - run.trees.n_rounds) / (len(folds) - 1))
        gains.append(curve[min(theirs, len(curve)) - 1] - curve[run.trees.n_rounds - 1])
    return float(np.mean(gains))


def _seeded(parameters: Parameters, *purpose: int | str) -> Parameters:
    return parameters | {"random_state": random_key(parameters["random_state"], *purpose)}


def _describe(recipe: Parameters, rows: str, trees: Trees, share: float) -> dict[str, Any]:
    names = ("growth", "random_thresholds", "feature_crosses", "learning_rate", "max_features")
    fitted = {"share": float(share), "rows": rows, "rounds": trees.n_rounds}
    return fitted | {name: recipe[name] for name in names}


def _mean_history(runs: list[tuple[Run, float]], n_rounds: int) -> dict[str, list[float]]:
    """The fold members' mean after each round. A member that has ended keeps its last figure."""

    def mean(name: str) -> Any:
        return sum(
            share * np.take(run.monitor.history[name][: run.trees.n_rounds], rounds, mode="clip")
            for run, share in runs
        )

    rounds = np.arange(n_rounds)
    return {name: mean(name).tolist() for name in runs[0][0].monitor.history}

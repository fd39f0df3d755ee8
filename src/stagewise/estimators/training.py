"""From a problem and resolved parameters to a model."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.boost.folds import FoldsInStep
from stagewise.boost.journal import Journal
from stagewise.boost.loop import boost
from stagewise.boost.memory_workspace import MemoryWorkspace
from stagewise.boost.monitor import Callback, Monitor, Progress
from stagewise.boost.ordered import OrderedWorkspace
from stagewise.boost.permuted import PermutedWorkspace
from stagewise.boost.settings import Settings
from stagewise.boost.shared_trees import SharedTreeWorkspace
from stagewise.boost.splits import Split, holdout, validated_once
from stagewise.data.crosses import Cross, Crosses
from stagewise.data.features import Features
from stagewise.estimators.checkpoints import with_record
from stagewise.estimators.constraints import Constraints
from stagewise.estimators.crossing import choose_crosses
from stagewise.estimators.cv import cv_splits
from stagewise.estimators.devices import gpu_workspace
from stagewise.estimators.encoding import encode_categories
from stagewise.estimators.intervals import Calibration, calibrate
from stagewise.estimators.outliers import TargetRange
from stagewise.estimators.problem import Problem
from stagewise.estimators.scoring import folds_scoring
from stagewise.losses.base import Loss
from stagewise.model.model import Model
from stagewise.model.trees import Trees
from stagewise.runtime.threads import Team


@dataclass(frozen=True)
class Outcome:
    model: Model
    parameters: dict[str, Any]
    history: dict[str, list[float]]
    validation_loss: float | None
    calibration: list[Calibration] | None = None
    members: list[dict[str, Any]] | None = None  # of a model that is an average


class Run(NamedTuple):
    trees: Trees
    monitor: Monitor
    raw: Any  # the trees' scores for the validation rows, of shape (rows, outputs); or None


@dataclass(frozen=True)
class Trainer:
    problem: Problem
    loss: Loss
    callbacks: Sequence[Callback]
    team: Team
    first_round: int = 0  # above 0 where the datasets start from an earlier model's scores
    journal: Journal | None = None
    target_range: TargetRange | None = None  # which runs hold the fit's own rows to

    def fit(self, parameters: dict[str, Any], holds_out: bool) -> Outcome:
        """One model, on all the rows or on those that an internal split leaves for training."""
        if "cv" in parameters:
            return self._fit_by_cv(parameters)
        problem, held = self.problem, self.problem.validation
        train_rows, held_rows = self.split(parameters, holds_out)
        problem = problem.with_crosses(Crosses(self.crosses(train_rows, parameters)))
        statistics, train, validation = encode_categories(problem, train_rows, parameters)
        if train_rows is not None:
            train, validation = train.take(train_rows), train.take(held_rows)
            held = problem.train.take(held_rows)
        trees, monitor, raw = self.run(train, validation, parameters)
        model = problem.model(trees, self.loss.link, statistics)
        calibration = None if held is None else self.calibrate(model, held, raw)
        return Outcome(model, parameters, monitor.history, monitor.validation_loss, calibration)

    def split(self, parameters: dict[str, Any], holds_out: bool) -> tuple[Any, Any]:
        """The rows to train on and to hold out; None and None to train on all."""
        if not holds_out:
            return None, None
        fraction, seed = parameters["validation_fraction"], parameters["random_state"]
        return holdout(len(self.problem.train), fraction, seed, **self.problem.roles)

    def crosses(self, rows: Any, parameters: dict[str, Any]) -> list[Cross]:
        """Those that the training `rows` (None for all) choose."""
        if not parameters["feature_crosses"]:
            return []
        data = self.problem.train if rows is None else self.problem.train.take(rows)
        count, seed = parameters["feature_crosses"], parameters["random_state"]
        may_combine = Constraints.read(self.problem, parameters).may_combine
        return choose_crosses(data, self.loss, count, seed, may_combine)

    def run(self, train: Dataset, validation: Dataset | None, parameters: dict[str, Any]) -> Run:
        """One run of the boosting loop."""
        if self.target_range is not None:
            train = self.target_range.levelled(train)
            if validation is not None and self.problem.validation is None:
                validation = self.target_range.clipped(validation)
        workspace = self._workspace(train, validation, parameters)
        trees, monitor = self._boost(
            workspace, [] if validation is None else [validation], parameters
        )
        return Run(train.renumber_features(trees), monitor, monitor.kept_raw)

    def scores(self, model: Model, data: Dataset, plain: Dataset) -> NDArray[np.float64]:
        """A model's raw scores for `data`, which is `plain` with its categories encoded."""
        features = data.features
        if data.model_features is not None:  # it lacks the codes that have statistics
            assert model.statistics is not None
            added = features.without(np.arange(features.n_features - model.statistics.n_features))
            features = Features(plain.features.blocks + added.blocks, features.n_rows)
        by_batch = [
            model.predictor.scores(batch if rows is None else batch.take(rows), self.team.size)
            for batch, rows in features.batches(data.rows)
        ]
        scores = np.concatenate([np.empty((0, model.trees.n_outputs)), *by_batch])
        return scores if data.offset is None else scores + data.offset[:, None]

    def calibrate(self, model: Model, held: Dataset, raw: Any) -> list[Calibration] | None:
        """`held` is the user's validation set, or some rows of the problem's training set."""
        problem = self.problem
        roles = {} if held.rows is None else {"groups": problem.groups, "times": problem.times}
        return calibrate(model, held, raw, **roles)

    def _fit_by_cv(self, parameters: dict[str, Any]) -> Outcome:
        """The folds choose the rounds and give the history. Then all the rows are fitted."""
        splits = cv_splits(self.problem, parameters["cv"], parameters["random_state"])
        monitor = self._cross_validate(splits, parameters)
        plain = {name: own for name, own in parameters.items() if name not in ("cv", "scoring")}
        plain |= {"n_estimators": monitor.rounds_to_keep, "early_stopping": False}
        # A callback that ended the search, as one on a time budget does, would end this at once.
        observers = [partial(_observe, callback) for callback in self.callbacks]
        model = replace(self, callbacks=observers).fit(plain, holds_out=False).model
        rows, once = validated_once(splits)
        held = self.problem.train.take(rows)
        calibration = self.calibrate(model, held, monitor.kept_raw[once])
        return Outcome(model, parameters, monitor.history, monitor.validation_loss, calibration)

    def _cross_validate(self, splits: Sequence[Split], parameters: dict[str, Any]) -> Monitor:
        workspaces, held = [], []
        for train_rows, held_rows in splits:
            problem = self.problem.with_crosses(Crosses(self.crosses(train_rows, parameters)))
            _, data, _ = encode_categories(problem, train_rows, parameters)
            held.append(data.take(held_rows))
            workspaces.append(self._workspace(data.take(train_rows), held[-1], parameters))
        return self._boost(FoldsInStep(workspaces), held, parameters)[1]

    def _workspace(
        self, train: Dataset, validation: Dataset | None, parameters: dict[str, Any]
    ) -> Any:
        constraints = Constraints.read(self.problem, parameters).tree_settings(train)
        settings = Settings.of(parameters | constraints)
        kind = gpu_workspace(train, parameters) or _workspace_kind(train, parameters)
        if self.journal is not None:
            settings = with_record(settings, self.journal, train, parameters)
        return kind(train, validation, self.loss, settings, self.team)

    def _boost(
        self, workspace: Any, held: Sequence[Dataset], parameters: dict[str, Any]
    ) -> tuple[Trees, Monitor]:
        settings, scoring = Settings.of(parameters), None
        monitor = Monitor(settings, parameters["early_stopping"], self.callbacks)
        if held and "scoring" in parameters:
            scoring = folds_scoring(parameters["scoring"], self.problem, self.loss.link, held)
        with monitor.watching(workspace.validation_scores, scoring) if held else nullcontext():
            if self.first_round:
                monitor.take_up(self.first_round, workspace.validation_loss())
            return boost(workspace, settings, monitor, self.first_round), monitor


def _workspace_kind(train: Dataset, parameters: dict[str, Any]) -> type[MemoryWorkspace]:
    if parameters["shared_trees"]:
        return SharedTreeWorkspace
    if train.moments is not None:
        return OrderedWorkspace
    return PermutedWorkspace if train.other_forms else MemoryWorkspace


def _observe(callback: Callback, progress: Progress) -> None:
    callback(progress)

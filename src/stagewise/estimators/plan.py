"""From the user's parameters to those of each run, and which kind of fit they ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from stagewise.boost.journal import Journal
from stagewise.boost.monitor import Callback
from stagewise.boost.splits import Split
from stagewise.estimators.auto.copies import with_copies_grouped
from stagewise.estimators.auto.defaults import auto_recipes, may_validate
from stagewise.estimators.auto.folds import default_splits
from stagewise.estimators.auto.members import fit_auto
from stagewise.estimators.constraints import described_constraints
from stagewise.estimators.continuing import continue_fit, kept_parameters
from stagewise.estimators.encoding import learns_from_other_rows
from stagewise.estimators.loss_choice import make_loss
from stagewise.estimators.presets import PRESETS, resolve
from stagewise.estimators.problem import Problem
from stagewise.estimators.refusals import refuse_conflicts
from stagewise.estimators.training import Outcome, Trainer
from stagewise.losses.base import Loss, Task
from stagewise.runtime.threads import Team


@dataclass(frozen=True)
class Plan:
    problem: Problem
    loss: Loss
    chosen: dict[str, Any]
    recipes: list[dict[str, Any]]  # several only under "auto"
    reported: list[str]  # the parameters that a preset or the loss fills
    earlier: Outcome | None  # of the fit that this one continues
    splits: list[Split]  # those that "auto" chose to validate on, if any

    @classmethod
    def make(
        cls, problem: Problem, task: Task, chosen: dict[str, Any], earlier: Outcome | None
    ) -> "Plan":
        described, loss = make_loss(task, chosen, problem)
        is_auto, defaults = chosen["preset"] == "auto", [PRESETS[chosen["preset"]]]
        has_X_val, splits = problem.validation is not None, []
        is_split_given = not {"cv", "validation_fraction"}.isdisjoint(chosen)
        if is_auto:
            validates = may_validate(problem, chosen)
            if validates and not (has_X_val or is_split_given):
                problem = with_copies_grouped(problem)
                splits = default_splits(problem, (defaults[0] | chosen)["random_state"])
                validates = bool(splits)
            defaults = auto_recipes(problem, loss, chosen, validates)
        kept = {} if earlier is None else kept_parameters(earlier, chosen)
        recipes = [resolve(chosen, own, has_X_val) | kept | described for own in defaults]
        for parameters in recipes:
            refuse_conflicts(parameters, chosen, has_X_val, problem.train.features.is_sparse)
        copies_matter = (
            is_split_given
            or (recipes[0]["early_stopping"] and not has_X_val)
            or learns_from_other_rows(problem.train, recipes[0])
        )
        if is_auto and copies_matter and not splits:
            problem = with_copies_grouped(problem)
        reported = ["preset", *described, *defaults[0]]
        return cls(problem, loss, chosen, recipes, reported, earlier, splits)

    def carry_out(
        self, callbacks: Sequence[Callback], team: Team, journal: Journal | None = None
    ) -> Outcome:
        trainer = Trainer(self.problem, self.loss, callbacks, team, journal=journal)
        first = self.recipes[0]
        has_share = "validation_fraction" in self.chosen
        holds_out = has_share or (first["early_stopping"] and self.problem.validation is None)
        if self.earlier is not None:
            outcome = continue_fit(trainer, self.earlier, first, holds_out)
        elif len(self.recipes) > 1:
            outcome = fit_auto(trainer, self.recipes, self.splits, holds_out)
        else:
            outcome = trainer.fit(first, holds_out)
        is_one_split = holds_out and outcome.members is None and "cv" not in first
        return replace(outcome, parameters=self._report(outcome.parameters, is_one_split))

    def _report(self, used: dict[str, Any], is_one_split: bool) -> dict[str, Any]:
        """A parameter that played no part is None, so that all can be given to an estimator."""
        is_idle = {
            "validation_fraction": not is_one_split,
            "n_iter_no_change": not used["early_stopping"],
            "tol": not used["early_stopping"],
            "max_bins": used["split_finder"] == "exact",
            "max_partition_levels": used["categorical_encoding"] or used["growth"] == "oblivious",
        }
        reported = {name: None if is_idle.get(name) else used[name] for name in self.reported}
        return reported | described_constraints(self.problem.schema, self.recipes[0])

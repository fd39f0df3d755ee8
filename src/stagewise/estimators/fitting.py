"""A boosting estimator's fit, from the user's tables to the outcome."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from stagewise.boost.journal import Journal
from stagewise.boost.monitor import Callback
from stagewise.estimators.gpu_input import read_any_problem
from stagewise.estimators.plan import Plan
from stagewise.estimators.sources import cluster_tables, open_sources
from stagewise.estimators.training import Outcome
from stagewise.losses.base import Task
from stagewise.runtime.threads import Team, thread_count

# X, y and the weights, for training and then for validation.
Given = tuple[tuple[Any, Any, Any], tuple[Any, Any, Any]]

# These act where `fit` was called, and need not be picklable.
_OF_THE_CLIENT = ("callbacks", "checkpoint_dir")


@dataclass(frozen=True)
class Fit:
    task: Task
    chosen: dict[str, Any]
    earlier: Outcome | None  # of the fit that this one continues

    def run(self, given: Given, journal: Journal | None, bars: Sequence[Callback]) -> Outcome:
        callbacks = self.chosen.get("callbacks", ())
        if (tables := cluster_tables(*given, self.chosen)) is None:
            n_threads = thread_count(self.chosen.get("n_jobs"))
            return self._run_here(given, [*callbacks, *bars], journal, n_threads)
        from stagewise.distributed.client import ClusterFit

        sent = {name: own for name, own in self.chosen.items() if name not in _OF_THE_CLIENT}
        work = replace(self, chosen=sent)._run_on_worker
        return ClusterFit(journal or Journal(), callbacks, bars).run(work, tables)

    def _run_on_worker(
        self, tables: list[Any], callbacks: Sequence[Callback], journal: Journal, n_threads: int
    ) -> Outcome:
        n_jobs = self.chosen.get("n_jobs", -1)
        n_threads = n_jobs if n_jobs > 0 else max(1, n_threads + 1 + n_jobs)
        train, validation = ((own, None, None) for own in tables)
        return self._run_here((train, validation), callbacks, journal, n_threads)

    def _run_here(
        self, given: Given, callbacks: Sequence[Callback], journal: Journal | None, n_threads: int
    ) -> Outcome:
        chosen, model = self.chosen, self.earlier.model if self.earlier else None
        with ExitStack() as stack:
            train, validation = open_sources(*given, chosen, stack)
            problem = read_any_problem(train, validation, chosen, self.task, model)
            plan = Plan.make(problem, self.task, chosen, self.earlier)
            return plan.carry_out(callbacks, stack.enter_context(Team(n_threads)), journal)

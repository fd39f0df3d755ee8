"""Workers as threads, which exchange only pickles, and fail where real ones would hang."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce

import numpy as np

from stagewise.data.spread import Collective, Spread
from stagewise.estimators.plan import Plan
from stagewise.estimators.problem import read_problem
from stagewise.runtime.threads import Team


class ThreadCollective(Collective):
    def __init__(self, rank, posted, barrier):
        self.size, self.n_calls, self.n_bytes = len(posted), 0, 0
        self._rank, self._posted, self._barrier = rank, posted, barrier

    def combine(self, own, merge):
        return reduce(merge, reversed(self.exchange(own)))

    def add(self, counts):
        assert counts.dtype == np.int64
        assert counts.flags.c_contiguous
        counts[...] = np.sum(self.exchange(counts), axis=0)

    def exchange(self, own):
        frame, callers = sys._getframe(1), []
        while frame is not None and len(callers) < 4:
            callers.append(frame.f_code.co_qualname)
            frame = frame.f_back
        message = pickle.dumps(own)
        self.n_calls, self.n_bytes = self.n_calls + 1, self.n_bytes + len(message)
        self._posted[self._rank] = (callers, message)
        self._barrier.wait()
        posted = list(self._posted)
        self._barrier.wait()
        places = {" < ".join(callers) for callers, _ in posted}
        assert len(places) == 1, f"Out of step: {places}"
        return [pickle.loads(message) for _, message in posted]


def on_workers(work, sizes, owners):
    """Each worker's `work(spread, rows)`. Part i has `sizes[i]` rows, and lies on `owners[i]`.

    `rows` are the worker's positions among all. A worker that owns no part has none.
    """
    sizes, owners = np.array(sizes, np.int64), np.array(owners)
    count = int(owners.max()) + 1
    posted, barrier = [None] * count, threading.Barrier(count, timeout=60)

    def run(rank):
        collective = ThreadCollective(rank, posted, barrier)
        try:
            spread = Spread(collective, sizes, np.flatnonzero(owners == rank))
            result = work(spread, np.flatnonzero(np.repeat(owners, sizes) == rank))
            collective.exchange(None)  # meets any call that another worker still makes
            return result
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(run, rank) for rank in range(count)]
    errors = [future.exception() for future in futures if future.exception()]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))
    return [future.result() for future in futures]


def layouts(n_rows):
    """Sizes and owners: uneven halves, then interleaved and empty parts with an idle worker."""
    cuts = np.diff([0, 1, n_rows // 7, n_rows // 7, n_rows // 2 + 3, n_rows - 5, n_rows])
    return [([n_rows // 3, n_rows - n_rows // 3], [0, 1]), (cuts, [2, 0, 1, 2, 0, 2])]


def own_dataset(data, spread, rows):
    """The `rows` of a dataset, as if the worker had read no others."""
    own = data.take(rows.astype(np.int32))
    return replace(own, features=data.features.take(rows), rows=None, spread=spread)


def fit_on_workers(
    estimator, X, y, sizes, owners, sample_weight=None, validation=(None,) * 3, earlier=None
):
    """Each worker's `Outcome`, for a problem that is read here and then dealt out."""
    chosen, task = estimator._chosen_parameters(), estimator._task
    problem = read_problem((X, y, sample_weight), validation, chosen, task)

    def fit(spread, rows):
        roles = {name: getattr(problem, name) for name in ("groups", "times")}
        own = {name: role[rows] for name, role in roles.items() if role is not None}
        own["train"] = own_dataset(problem.train, spread, rows)
        if (held := problem.validation) is not None:  # all on the owner of the last part
            counts = np.append(np.zeros(len(sizes) - 1, np.int64), len(held))
            held_rows = np.arange(counts[spread.own].sum())
            own["validation"] = own_dataset(held, replace(spread, sizes=counts), held_rows)
        with Team(1) as team:
            return Plan.make(replace(problem, **own), task, chosen, earlier).carry_out([], team)

    return on_workers(fit, sizes, owners)

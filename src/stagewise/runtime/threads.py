"""A team of threads that kernels can hand work to in a fraction of a microsecond.

Each helper thread watches a mailbox, spinning briefly and then asleep. The leader takes back any
work that a helper has not yet started, and works alone while other programs take the cores. A team
belongs to one call of `fit` or `predict`, so forks and concurrent calls share nothing.
"""

import ctypes
import math
import os
import threading
import time
from functools import cache
from typing import Self

import joblib
import numpy as np

from stagewise.runtime.atomics import (
    acquire_lock,
    atomic_load,
    atomic_replace,
    atomic_swap,
    pause,
    release_lock,
)
from stagewise.runtime.kernels import inline, kernel, perform, perform_words, task_words
from stagewise.runtime.spans import I64, aligned_zeros
from stagewise.runtime.structs import Struct, Task

# Float sums are taken block by block, so that they do not depend on who takes which block.
SUM_BLOCK = 1024

# A mailbox fills two cache lines, since processors fetch them in pairs.
_MAILBOX = 16
_STATE, _FUNCTION, _STRUCT, _HELPER_BELL, _LEADER_BELL = range(5)
_IDLE, _ASLEEP, _POSTED, _TAKEN, _AWAITED, _DISMISSED = range(6)
# Some 0.2 ms: longer than the Python between two kernels, shorter than a time slice.
_SPINS = 10_000
# Helpers save at least this share of the time, which pays for stalls of up to so many seconds.
_SAVING, _MOST_CREDIT = 0.25, 0.005
# Past that, the leader works alone for so many times what was lost, up to so many seconds.
_REST, _LONGEST_REST = 20, 0.2
# Work that outlasts a time slice gains from helpers even on busy cores.
_TIME_SLICE = 0.005

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_take_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


@cache
def _cores(process: int) -> int:
    """Follows affinity and container quotas, which take a millisecond to read."""
    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """The threads meant by scikit-learn's `n_jobs`."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = _cores(os.getpid())
    # joblib and Dask tell their worker processes their share of the cores this way.
    allotted = os.environ.get("OMP_NUM_THREADS", "")
    if allotted.isdigit() and int(allotted) > 0:
        cores = min(cores, int(allotted))
    return max(1, cores + 1 + (n_jobs or -1))


class Team(Struct):
    """Use as a context manager, which starts and ends the threads."""

    size: int
    mailboxes: I64
    is_resting: bool  # the leader does every thread's share

    def __init__(self, size: int) -> None:
        super().__init__(size=size, mailboxes=aligned_zeros(size * _MAILBOX, np.int64))
        self._helpers: list[threading.Thread] = []
        self._bells: list[int] = []
        self._credit, self._rest_end, self._paced = _MOST_CREDIT, 0.0, (0.0, -math.inf)

    def pace(self) -> None:
        """Call between short pieces of work. Time off the core shows that the cores are busy."""
        if (now := time.perf_counter()) - self._paced[0] < _TIME_SLICE / 4:
            return
        (start, start_on_core), self._paced = self._paced, (now, time.thread_time())
        if (on_core := self._paced[1] - start_on_core) < _TIME_SLICE:
            lost = now - start - on_core
            self._credit = min(self._credit + _SAVING * on_core - lost, _MOST_CREDIT)
        if self._credit < 0:
            rest = min(-_REST * self._credit, _LONGEST_REST)
            self._rest_end, self._credit = max(self._rest_end, now + rest), 0.0
        self.is_resting = self.size > 1 and now < self._rest_end

    def threads_for(self, work: int, least_share: int) -> int:
        """How many threads can each have a share of the work that repays the hand-over."""
        return max(1, min(self.size, work // least_share))

    def threads_for_rows(self, n_rows: int) -> int:
        """The same for every pass over the rows, so that a thread keeps its own in its cache."""
        return self.threads_for(n_rows, 2 * SUM_BLOCK)

    def __enter__(self) -> Self:
        for thread in range(1, self.size):
            for bell in (_HELPER_BELL, _LEADER_BELL):
                self._bells.append(_new_lock())
                _take_lock(self._bells[-1], 0)
                self.mailboxes[thread * _MAILBOX + bell] = self._bells[-1]
            helper = threading.Thread(target=_serve.bind(self), args=(thread,), daemon=True)
            helper.start()
            self._helpers.append(helper)
        return self

    def __exit__(self, *exception: object) -> None:
        for thread, helper in enumerate(self._helpers, 1):
            _post(self, thread, _DISMISSED)
            helper.join()
        for bell in self._bells:
            _free_lock(bell)


@kernel
def _serve(team: Team, thread: int) -> None:
    mailbox = team.mailboxes[thread * _MAILBOX :]
    spins = 0
    while True:
        state = atomic_load(mailbox, _STATE)
        if state == _DISMISSED:
            return
        if state == _POSTED and atomic_replace(mailbox, _STATE, _POSTED, _TAKEN):
            perform_words(mailbox[_FUNCTION], mailbox[_STRUCT], thread)
            if atomic_swap(mailbox, _STATE, _IDLE) == _AWAITED:
                release_lock(mailbox[_LEADER_BELL])
            spins = 0
        elif spins > _SPINS and atomic_replace(mailbox, _STATE, _IDLE, _ASLEEP):
            acquire_lock(mailbox[_HELPER_BELL])
            spins = 0
        else:
            pause()
            spins += 1


@kernel
def _post(team: Team, thread: int, state: int) -> None:
    mailbox = team.mailboxes[thread * _MAILBOX :]
    if atomic_swap(mailbox, _STATE, state) == _ASLEEP:
        release_lock(mailbox[_HELPER_BELL])


@kernel
def run_threads(team: Team, task: Task, n_threads: int) -> None:
    """Perform `task(thread)` for each below `n_threads`, which is at most the team's size."""
    if team.is_resting:
        for thread in range(n_threads):
            perform(task, thread)
        return
    for thread in range(1, n_threads):
        mailbox = team.mailboxes[thread * _MAILBOX :]
        mailbox[_FUNCTION], mailbox[_STRUCT] = task_words(task)
        _post(team, thread, _POSTED)
    perform(task, 0)
    for thread in range(1, n_threads):
        if atomic_replace(team.mailboxes, thread * _MAILBOX + _STATE, _POSTED, _IDLE):
            perform(task, thread)
    for thread in range(1, n_threads):
        mailbox = team.mailboxes[thread * _MAILBOX :]
        spins = 0
        while atomic_load(mailbox, _STATE) == _TAKEN:
            pause()
            spins += 1
            if spins > _SPINS and atomic_replace(mailbox, _STATE, _TAKEN, _AWAITED):
                acquire_lock(mailbox[_LEADER_BELL])


@inline
def share(count: int, thread: int, n_threads: int, unit: int) -> tuple[int, int]:
    """The thread's range of `count` items, which are cut only at multiples of `unit`."""
    units = (count + unit - 1) // unit
    start, stop = units * thread // n_threads * unit, units * (thread + 1) // n_threads * unit
    return (start if start < count else count), (stop if stop < count else count)

"""Waiting for tasks. Dask would wait for ever for one that needs a lost worker."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, Scheduler, wait

_SECONDS_BETWEEN_ROLL_CALLS = 1.0


class LostWorkerError(Exception):
    """Another attempt may succeed."""


class Watch:
    def __init__(self, client: Client) -> None:
        self.client, self._has_started = client, False
        self._last_roll_call = time.monotonic()

    def check(self, tasks: Sequence[Future], workers: Collection[str]) -> None:
        """Raise the error of a task, or LostWorkerError."""
        self._has_started |= bool(workers)
        for task in tasks:
            if task.status == "error" and not isinstance(task.exception(), KilledWorker):
                task.result()
        if any(task.status in ("error", "cancelled") for task in tasks):
            raise LostWorkerError("A task or its rows were lost.")
        if time.monotonic() > self._last_roll_call + _SECONDS_BETWEEN_ROLL_CALLS:
            if missing := set(workers) - set(self.client.nthreads()):
                raise LostWorkerError(f"The worker {min(missing)} has gone.")
            self._last_roll_call = time.monotonic()

    def await_rows(self, tasks: Sequence[Future]) -> None:
        """A cluster may take any time to start. Then it may stand idle only so long."""
        patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        workers, last_activity = list(self.client.nthreads()), time.monotonic()
        while not self._are_done(tasks):
            self.check(tasks, workers)
            running = self.client.processing()
            self._has_started |= bool(running)
            if any(running.values()) or not self._has_started:
                last_activity = time.monotonic()
            is_overdue = time.monotonic() > last_activity + patience
            if is_overdue and self.client.run_on_scheduler(_has_stranded_tasks):
                raise ConnectionError(
                    f"For {patience:g} s no worker has taken up the rows: theirs may be lost or "
                    "paused. Add workers, and fit again. With checkpoint_dir, the fit then resumes."
                )
        if any(task.status == "cancelled" for task in tasks):
            raise ConnectionError(
                "Some rows were lost with their worker or cancelled, and Dask cannot compute them "
                "again. Load them anew, and fit again. With checkpoint_dir, the fit then resumes."
            )
        self.check(tasks, workers)

    def await_workers(self) -> dict[str, int]:
        """Each one's threads. It waits by a task, which makes an adaptive cluster start one."""
        while not (workers := self.client.nthreads()):
            self.await_rows([self.client.submit(int, pure=False)])
        return workers

    def await_end(self, tasks: Sequence[Future]) -> None:
        """Briefly, so that the workers' memory is free when the fit returns."""
        self._are_done(tasks)

    def release(self, tasks: Sequence[Future]) -> None:
        """Dask cancels or forgets each, unless the user holds it too."""
        for task in tasks:
            task.release()
        if self.client.status == "running":
            self.client.nthreads()  # a round trip, after which the releases have been sent

    def _are_done(self, tasks: Sequence[Future]) -> bool:
        if not all(task.done() for task in tasks):
            with suppress(Exception):  # the tasks' states say it all
                wait(tasks, timeout=_SECONDS_BETWEEN_ROLL_CALLS)
        return all(task.done() for task in tasks)


def _has_stranded_tasks(dask_scheduler: Scheduler) -> bool:
    """A cluster is also idle while its scheduler takes in a large graph."""
    return bool(dask_scheduler.unrunnable or dask_scheduler.queued)

"""The client's side of a fit: it pins a task to each worker, and starts again if one is lost."""

import pickle
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from distributed import Client, Future, get_client, get_worker, worker_client

from stagewise.boost.journal import Journal
from stagewise.boost.monitor import Callback
from stagewise.distributed.mailbox import Mailbox
from stagewise.distributed.tables import ClusterTable, Deal
from stagewise.distributed.task import Order, Work, serve
from stagewise.distributed.watch import LostWorkerError, Watch

_MOST_ATTEMPTS_WITHOUT_PROGRESS = 3


class ClusterFit:
    """The `callbacks` and `observers` run here, and see each round once. Callbacks can stop."""

    def __init__(
        self, journal: Journal, callbacks: Sequence[Callback], observers: Sequence[Callback]
    ) -> None:
        self._journal, self._callbacks, self._observers = journal, callbacks, observers
        self._answers: list[bool] = []  # for each round so far
        self._notes: set[str] = set()  # which several workers or attempts may send

    def run(self, work: Work, tables: Sequence[ClusterTable | None]) -> Any:
        """The result of `work`, which every worker that holds rows does on its own."""
        n_idle_attempts = 0
        with _active_client() as client:
            watch = Watch(client)
            while True:
                n_rounds = len(self._answers)
                try:
                    with ExitStack() as stack:
                        return self._attempt(work, tables, watch, stack)
                except LostWorkerError as loss:
                    n_idle_attempts = 1 if len(self._answers) > n_rounds else n_idle_attempts + 1
                    if n_idle_attempts == _MOST_ATTEMPTS_WITHOUT_PROGRESS:
                        raise ConnectionError(
                            f"The fit broke off {n_idle_attempts} times after round "
                            f"{len(self._answers):,}. {loss} See the workers' logs: they may lack "
                            "memory, or a firewall may keep them from each other's ports."
                        ) from None

    def _attempt(
        self, work: Work, tables: Sequence[ClusterTable | None], watch: Watch, stack: ExitStack
    ) -> Any:
        client, name = watch.client, f"stagewise-{secrets.token_hex(8)}"
        deals = [table.deal(watch, stack) if table else None for table in tables]
        workers = sorted({worker for deal in deals if deal for worker in deal.shares})
        openers = [deal.opener if deal else None for deal in deals]
        order = Order(name, secrets.token_hex(), len(workers), work, openers, bool(self._callbacks))
        reports = stack.enter_context(closing(Mailbox(client, name, "client")))
        first_worker = stack.enter_context(closing(Mailbox(client, name, 0)))
        tasks: list[Future] = []
        stack.callback(watch.release, tasks)
        for rank, worker in enumerate(workers):
            shares = [deal.shares.get(worker, {}) if deal else {} for deal in deals]
            task = client.submit(serve, order, rank, shares, key=f"{name}-{rank}", workers=[worker])
            tasks.append(task)
        is_failing = False
        while True:
            for kind, *content in reports.get() or ():
                if kind == "result":
                    watch.await_end(tasks)
                    return pickle.loads(*content)
                if kind == "abandoned" and not is_failing:
                    raise LostWorkerError(*content)
                if kind == "note":
                    self._tell(deals[content[0]], content[1])
                is_failing |= kind == "failed"
                self._handle(kind, content, first_worker.put)
            watch.check(tasks, workers)

    def _tell(self, deal: Deal | None, text: str) -> None:
        if deal and deal.note and text not in self._notes:
            self._notes.add(text)
            deal.note(text)

    def _handle(self, kind: str, content: list[Any], answer: Callable[[Any], None]) -> None:
        if kind == "append":
            self._journal.append(*content)
        elif kind == "read":
            answer(self._journal.read(*content))
        elif kind == "round":
            number, pickled = content
            if number > len(self._answers):
                progress, everyone = pickle.loads(pickled), (*self._callbacks, *self._observers)
                self._answers.append(True in [callback(progress) for callback in everyone])
            if self._callbacks:
                answer(self._answers[number - 1])


@contextmanager
def _active_client() -> Iterator[Client]:
    try:
        get_worker()
    except ValueError:
        pass
    else:  # the fit is itself a task, whose thread the workers may need
        with worker_client() as client:
            yield client
        return
    try:
        client = get_client()
    except ValueError:
        raise ValueError(
            "X is for a Dask cluster, and no cluster is active. Start a dask.distributed.Client "
            "first. Or fit here: compute() the collections, or scan without on_cluster."
        ) from None
    if client.asynchronous:
        raise ValueError("fit blocks, so it needs a Client with asynchronous=False.")
    yield client

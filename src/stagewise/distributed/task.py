"""The one long task that each worker runs for a fit."""

import gc
import operator
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import get_client, get_worker, secede
from distributed.core import Status

from stagewise.boost.journal import Journal
from stagewise.boost.monitor import Callback, Progress
from stagewise.data.parts import Note
from stagewise.data.spread import Collective
from stagewise.distributed.collective import CubeCollective, peers_of
from stagewise.distributed.links import Abandoned, Links
from stagewise.distributed.mailbox import Mailbox

# From a worker's share of a table, by the parts' places.
Opener = Callable[[dict[int, Any], Collective, Note], AbstractContextManager[Any]]
# From the tables, the callbacks, the journal and the worker's number of threads.
Work = Callable[[list[Any], Sequence[Callback], Journal, int], Any]

# A report costs some milliseconds. A lost worker costs the rounds since the last one.
_SECONDS_BETWEEN_REPORTS = 0.5


@dataclass(frozen=True, repr=False)
class Order:
    """What all the workers are told alike."""

    name: str
    secret: str  # by which they know one another
    size: int
    work: Work
    openers: list[Opener | None]
    waits_for_callbacks: bool


def serve(order: Order, rank: int, shares: list[dict[int, Any]]) -> None:
    # The task waits for its peers, so it must not hold a thread that another fit's task needs.
    secede()
    with ExitStack() as stack:
        task = _Task(order, rank, stack)
        try:
            return task.run(shares)
        except Abandoned as reason:
            task.reports.put([("abandoned", str(reason))])
        except Exception:
            # Before the links close, so that the client does not take this for a lost worker.
            task.reports.put([("failed",)])
            raise
    gc.collect()  # the broken exchange's traceback holds the rows and bins in a cycle


class _Task(Journal):
    """The first worker speaks for all, and the client keeps their journal."""

    def __init__(self, order: Order, rank: int, stack: ExitStack) -> None:
        self._order, self._rank, self._stack, self._worker = order, rank, stack, get_worker()
        self._state = self._worker.state.tasks[self._worker.get_current_task()]
        self.reports, self._inbox = self._mailbox("client"), self._mailbox(rank)
        self._links = stack.enter_context(Links(self._worker, order.secret, self._is_called_off))
        self._collective = CubeCollective(rank, order.size, self._links.exchange)
        self._unreported: list[tuple[Any, ...]] = []
        self._last_report, self._n_rounds = 0.0, 0

    def run(self, shares: list[dict[int, Any]]) -> None:
        self._meet_peers()
        tables = [self._open(number, share) for number, share in enumerate(shares)]
        result = self._order.work(tables, [self._after_round], self, self._worker.state.nthreads)
        traffic = {"exchanges": self._links.n_exchanges, "bytes": self._links.n_bytes_received}
        self._worker.log_event("stagewise", {"rounds": self._n_rounds} | traffic)
        if self._rank == 0:
            self._report(("result", pickle.dumps(result)), is_urgent=True)

    def read(self, name: str) -> bytes:
        return self._ask(("read", name))

    def append(self, name: str, text: bytes) -> None:
        self._report(("append", name, text))

    def _open(self, table: int, share: dict[int, Any]) -> Any:
        if (opener := self._order.openers[table]) is None:
            return None
        relay = partial(self._relay_note, table)
        return self._stack.enter_context(opener(share, self._collective, relay))

    def _relay_note(self, table: int, text: str) -> None:
        self.reports.put([("note", table, text)])

    def _after_round(self, progress: Progress) -> bool:
        self._check()
        self._n_rounds += 1
        message = ("round", self._n_rounds, pickle.dumps(progress))
        if self._order.waits_for_callbacks:
            return self._ask(message)
        self._report(message)
        return False

    def _meet_peers(self) -> None:
        """Of each pair, the later worker calls the earlier one."""
        twin, neighbours = peers_of(self._rank, self._order.size)
        peers = neighbours if twin is None else [*neighbours, twin]
        callers = [peer for peer in peers if peer > self._rank]
        if callers:
            address = self._links.listen()
            for caller in callers:
                self._mailbox(caller).put((self._rank, address))
        addresses = dict(self._receive() for peer in peers if peer < self._rank)
        self._links.connect(self._rank, addresses, len(callers))

    def _ask(self, question: tuple[Any, ...]) -> Any:
        self._report(question, is_urgent=True)
        answers = [self._receive()] if self._rank == 0 else []
        return self._collective.combine(answers, operator.add)[0]

    def _report(self, message: tuple[Any, ...], is_urgent: bool = False) -> None:
        if self._rank > 0:
            return
        self._unreported.append(message)
        if is_urgent or time.monotonic() > self._last_report + _SECONDS_BETWEEN_REPORTS:
            self.reports.put(self._unreported)
            self._unreported, self._last_report = [], time.monotonic()

    def _receive(self) -> Any:
        while (message := self._inbox.get()) is None:
            self._check()
        return message

    def _mailbox(self, owner: int | str) -> Mailbox:
        return self._stack.enter_context(closing(Mailbox(get_client(), self._order.name, owner)))

    def _check(self) -> None:
        if self._is_called_off():
            raise Abandoned(f"The task on {self._worker.address} was cancelled.")

    def _is_called_off(self) -> bool:
        """Dask only marks a running task, when its client cancels it or has gone."""
        is_closing = self._worker.status in (Status.closing, Status.closed)
        return is_closing or self._state.state not in ("executing", "long-running")

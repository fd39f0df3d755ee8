"""Messages through the scheduler, which is all that a client and its workers can count on."""

import asyncio
from concurrent.futures import Future, wait
from typing import Any

from distributed import Client, Queue

_SECONDS_TO_WAIT = 0.25


class Mailbox:
    """It exists for as long as anyone has it open. Messages are plain values, but not None."""

    def __init__(self, client: Client, fit: str, owner: int | str) -> None:
        self._client, self._queue = client, Queue(f"{fit}-{owner}", client)
        self._awaited: Future[Any] | None = None

    def put(self, message: Any) -> None:
        self._queue.put(message)

    def get(self) -> Any:
        """The next message, or None if it does not come at once."""
        # The queue's own timeout would be logged as an error of the scheduler.
        if self._awaited is None:
            loop: Any = self._client.loop
            self._awaited = asyncio.run_coroutine_threadsafe(
                self._queue.get(asynchronous=True), loop.asyncio_loop
            )
        if not wait([self._awaited], _SECONDS_TO_WAIT).done:
            return None
        arrived, self._awaited = self._awaited, None
        return arrived.result()

    def close(self) -> None:
        if self._awaited is not None and self._client.status == "running":
            self._queue.put(None)  # which ends the scheduler's wait
        self._queue.close()

"""Dask's own connections between the tasks of one fit.

They run on an event loop in the task's thread. Through actors and the worker's loop, a round trip
takes about 1 ms, and here a few hundredths of that.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from typing import Any, Self, TypeVar

import numpy as np
from distributed import Worker
from distributed.comm import Comm, CommClosedError, connect, listen
from distributed.comm.addressing import (
    get_address_host,
    parse_address,
    unparse_address,
    unparse_host_port,
)
from distributed.comm.tcp import TCP

Result = TypeVar("Result")

_SECONDS_BETWEEN_CHECKS = 0.1
_LENGTH_BYTES = 8
_MOST_BYTES_TO_JOIN = 100_000  # up to here, a copy takes less time than a second packet


class Abandoned(BaseException):
    """The fit cannot go on here: a peer has gone, or the client has called it off.

    Like KeyboardInterrupt, it must pass any handler of the fit's own errors.
    """


class Links:
    """A context manager. Whatever waits for a peer gives up once `is_called_off`."""

    def __init__(self, worker: Worker, secret: str, is_called_off: Callable[[], bool]) -> None:
        self.n_exchanges = self.n_bytes_received = 0
        self._worker, self._secret, self._is_called_off = worker, secret, is_called_off
        self._comms: dict[int, Comm] = {}
        self._arrived: asyncio.Queue[tuple[int, Comm]] = asyncio.Queue()
        self._received = np.empty(0, np.uint8)
        self._listener: Any = None

    def __enter__(self) -> Self:
        self._runner = asyncio.Runner()
        self._loop = self._runner.get_loop()
        self._loop.call_soon(self._check)
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_called_off = lambda: False
        with self._runner:
            self._runner.run(self._close())

    def listen(self) -> str:
        """The address for peers: a free port, on the worker's interface and with its security."""
        return self._wait(self._listen())

    def connect(self, rank: int, addresses: dict[int, str], n_callers: int) -> None:
        """Call the peers at `addresses`, await those that call here, and then stop listening."""
        self._wait(self._connect(rank, addresses, n_callers))

    def exchange(self, peer: int, payload: memoryview) -> memoryview:
        comm = self._comms[peer]
        try:
            if isinstance(comm, TCP):
                received = self._swap_bytes(comm.stream, payload)
            else:
                received = self._loop.run_until_complete(self._swap_messages(comm, payload))
        except (OSError, asyncio.CancelledError) as error:
            raise self._abandoned(error) from error
        self.n_exchanges += 1
        self.n_bytes_received += len(received)
        return received

    def _wait(self, work: Coroutine[Any, Any, Result]) -> Result:
        try:
            return self._loop.run_until_complete(work)
        except (OSError, asyncio.CancelledError) as error:
            raise self._abandoned(error) from error

    def _abandoned(self, error: BaseException) -> Abandoned:
        return Abandoned(f"{self._worker.address} lost a peer: {error!r}.")

    def _check(self) -> None:
        if self._is_called_off():
            for task in asyncio.all_tasks(self._loop):
                task.cancel()
            for comm in self._comms.values():
                comm.abort()
        self._loop.call_later(_SECONDS_BETWEEN_CHECKS, self._check)

    async def _listen(self) -> str:
        worker = self._worker
        scheme, _ = parse_address(worker.address)
        if scheme == "inproc":
            self._listener = await listen("inproc://", self._admit)
            return self._listener.contact_address
        host, security = get_address_host(worker.listen_address), worker.security
        anywhere = unparse_address(scheme, unparse_host_port(host, 0))
        self._listener = await listen(anywhere, self._admit, **security.get_listen_args("worker"))
        _, port = self._listener.get_host_port()
        host = get_address_host(worker.contact_address or worker.address)
        return unparse_address(scheme, unparse_host_port(host, port))

    async def _admit(self, comm: Comm) -> None:
        try:
            secret, rank = await comm.read()
            if secrets.compare_digest(secret, self._secret):
                self._arrived.put_nowait((rank, comm))
                return
        except (OSError, TypeError, ValueError):
            pass
        comm.abort()

    async def _connect(self, rank: int, addresses: dict[int, str], n_callers: int) -> None:
        for peer, address in addresses.items():
            self._comms[peer] = await connect(address, **self._worker.connection_args)
            await self._comms[peer].write((self._secret, rank))
        for _ in range(n_callers):
            peer, comm = await self._arrived.get()
            self._comms[peer] = comm
        self._stop_listening()

    def _swap_bytes(self, stream: Any, payload: memoryview) -> memoryview:
        """On the stream under a TCP or TLS connection, which is 4 to 8 times as quick."""
        if stream is None:
            raise CommClosedError
        asyncio.set_event_loop(self._loop)  # where the stream makes its futures
        header = len(payload).to_bytes(_LENGTH_BYTES)
        if len(payload) <= _MOST_BYTES_TO_JOIN:
            sent = stream.write(header + payload)
        else:
            stream.write(header)
            sent = stream.write(payload)
        length = int.from_bytes(self._result(stream.read_bytes(_LENGTH_BYTES)))
        if length > len(self._received):
            self._received = np.empty(length, np.uint8)
        received = self._received[:length].data
        if length:
            self._result(stream.read_into(received))
        self._result(sent)  # the loop stands still between exchanges, and would send nothing more
        return received

    def _result(self, future: asyncio.Future[Result]) -> Result:
        return future.result() if future.done() else self._loop.run_until_complete(future)

    async def _swap_messages(self, comm: Comm, payload: memoryview) -> memoryview:
        _, received = await asyncio.gather(comm.write(bytes(payload)), comm.read())
        return memoryview(received)

    def _stop_listening(self) -> None:
        if self._listener is not None:
            self._listener.stop()
            self._listener.abort_handshaking_comms()
            self._listener = None

    async def _close(self) -> None:
        self._stop_listening()
        for comm in self._comms.values():
            comm.abort()
        while not self._arrived.empty():
            self._arrived.get_nowait()[1].abort()

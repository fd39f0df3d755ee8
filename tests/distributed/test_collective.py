"""Workers are threads here, with Dask's real connections between them."""

import asyncio
import operator
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Security
from distributed.comm import CommClosedError, connect

from stagewise.distributed.collective import CubeCollective, peers_of
from stagewise.distributed.links import Abandoned, Links


def in_threads(size, work):
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, range(size)))


def over_queues(size, work):
    """Each worker's result, and the sizes of the messages that it received."""
    pipes = {pair: queue.Queue() for pair in product(range(size), repeat=2)}

    def run(rank):
        sizes = []

        def exchange(peer, payload):
            pipes[rank, peer].put(bytes(payload))
            sizes.append(len(received := pipes[peer, rank].get(timeout=60)))
            return memoryview(received)

        return work(rank, CubeCollective(rank, size, exchange)), sizes

    return zip(*in_threads(size, run), strict=True)


def random_words(size, shape):
    return np.random.default_rng(0).integers(-(2**63), 2**63, (size, *shape))


def adding(words):
    def work(rank, collective):
        collective.add(own := words[rank].copy())
        return own

    return work


@pytest.mark.parametrize("size", [1, 2, 3, 4, 6, 7, 8, 13])
@pytest.mark.parametrize("shape", [(0,), (3, 5), (40_001,)])
def test_every_worker_gets_the_wrapped_sum(size, shape):
    words = random_words(size, shape)
    sums, _ = over_queues(size, adding(words))
    for own in sums:
        np.testing.assert_array_equal(own, words.sum(axis=0))


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 11])
def test_every_worker_merges_in_the_same_order(size):
    results, _ = over_queues(size, lambda rank, own: own.combine([rank], operator.add))
    assert sorted(results[0]) == list(range(size))
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize("size", [2, 4, 8, 16, 32, 50])
def test_traffic_does_not_grow_with_the_workers(size):
    words, n_axes = random_words(size, (2**16,)), size.bit_length() - 1
    _, received = over_queues(size, adding(words))
    has_twins = size > 2**n_axes
    assert max(map(sum, received)) <= (2.2 + has_twins) * words[0].nbytes
    assert max(map(len, received)) <= 2 * n_axes + 2 * has_twins


def worker(scheme="tcp", security=None):
    security, address = security or Security(), f"{scheme}://127.0.0.1:1"
    return SimpleNamespace(
        address=address,
        listen_address=address,
        contact_address=None,
        security=security,
        connection_args=security.get_connection_args("worker"),
    )


def over_links(size, work, host, before_calling=lambda address: None):
    addresses, barrier = {}, threading.Barrier(size, timeout=60)

    def run(rank):
        twin, neighbours = peers_of(rank, size)
        peers = {*neighbours, twin} - {None}
        with Links(host, "secret", lambda: False) as links:
            addresses[rank] = links.listen()
            barrier.wait()
            earlier = {peer: addresses[peer] for peer in peers if peer < rank}
            for address in earlier.values():
                before_calling(address)
            links.connect(rank, earlier, len(peers) - len(earlier))
            return work(rank, CubeCollective(rank, size, links.exchange))

    return in_threads(size, run)


@pytest.mark.parametrize("scheme", ["tcp", "tls", "inproc"])
def test_arrays_larger_than_a_socket_holds_are_added(scheme):
    security = Security.temporary() if scheme == "tls" else None
    words = random_words(5, (1_500_000,))
    for own in over_links(5, adding(words), worker(scheme, security)):
        np.testing.assert_array_equal(own, words.sum(axis=0))


@pytest.mark.parametrize("greeting", [("another fit's", 1), "hello", (1, 1)])
def test_only_the_peers_of_this_fit_are_admitted(greeting):
    async def call(address):
        assert address.startswith("tcp://127.0.0.1:")
        comm = await connect(address)
        await comm.write(greeting)
        with pytest.raises(CommClosedError):
            await comm.read()

    def work(rank, collective):
        return collective.combine(rank + 1, operator.add)

    assert over_links(2, work, worker(), lambda address: asyncio.run(call(address))) == [3, 3]


def test_a_peer_that_leaves_ends_the_wait():
    with pytest.raises(Abandoned, match="lost a peer"):
        over_links(2, lambda rank, own: rank or own.combine(0, max), worker())


def test_calling_off_ends_the_wait():
    with Links(worker(), "secret", iter([False, True]).__next__) as links:
        links.listen()
        with pytest.raises(Abandoned):
            links.connect(0, {}, n_callers=1)

"""Sums over the workers, in which each exchanges with about log₂ of their number.

The first 2ᵏ workers are the corners of a cube, and exchange along one axis after another. Each of
the rest hands its value to a corner first, and is given the result (Thakur et al. 2005).
"""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import Collective, T

# Sends bytes to a peer and returns the peer's, which last until the next call.
Exchange = Callable[[int, memoryview], memoryview]

# Below this, a further round trip takes longer than the bytes that halving saves.
_LEAST_BYTES_TO_HALVE = 2**16
_NOTHING = memoryview(b"")


def peers_of(rank: int, size: int) -> tuple[int | None, list[int]]:
    """The worker's twin outside or inside the cube, if any, and its neighbour along each axis."""
    n_axes = size.bit_length() - 1
    twin = rank ^ 1 << n_axes
    neighbours = [] if twin < rank else [rank ^ 1 << axis for axis in range(n_axes)]
    return twin if twin < size else None, neighbours


class CubeCollective(Collective):
    def __init__(self, rank: int, size: int, exchange: Exchange) -> None:
        self.size, self._rank, self._exchange = size, rank, exchange
        self._twin, self._neighbours = peers_of(rank, size)

    def combine(self, own: T, merge: Callable[[T, T], T]) -> T:
        if self._twin is not None and not self._neighbours:
            self._exchange(self._twin, _pickled(own))
            return pickle.loads(self._exchange(self._twin, _NOTHING))
        if self._twin is not None:
            own = merge(own, pickle.loads(self._exchange(self._twin, _NOTHING)))
        for peer in self._neighbours:
            theirs = pickle.loads(self._exchange(peer, _pickled(own)))
            own = merge(own, theirs) if self._rank < peer else merge(theirs, own)
        if self._twin is not None:
            self._exchange(self._twin, _pickled(own))
        return own

    def add(self, counts: NDArray[np.int64]) -> None:
        words = counts.reshape(-1, copy=False)
        if self._twin is not None and not self._neighbours:
            self._swap(self._twin, words)
            words[:] = self._swap(self._twin, words[:0])
            return
        if self._twin is not None:
            words += self._swap(self._twin, words[:0])
        self._add_along(self._neighbours, words)
        if self._twin is not None:
            self._swap(self._twin, words)

    def _add_along(self, peers: list[int], words: NDArray[np.int64]) -> None:
        """With halving, a worker receives under twice the array, however many axes there are."""
        if len(peers) < 2 or words.nbytes < _LEAST_BYTES_TO_HALVE:
            for peer in peers:
                words += self._swap(peer, words)
            return
        halves = words[: len(words) // 2], words[len(words) // 2 :]
        kept, given = halves if self._rank < peers[0] else halves[::-1]
        kept += self._swap(peers[0], given)
        self._add_along(peers[1:], kept)
        given[:] = self._swap(peers[0], kept)

    def _swap(self, peer: int, words: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.frombuffer(self._exchange(peer, words.view(np.uint8).data), np.int64)


def _pickled(value: Any) -> memoryview:
    return memoryview(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

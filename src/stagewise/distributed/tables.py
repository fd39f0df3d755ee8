"""Dask collections and files, as the parts of a table on each worker."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from distributed import Future, futures_of

from stagewise.data.containers import is_dask
from stagewise.data.parts import Batch, MemoryPart, Note, Parts, UnreadTable
from stagewise.data.spread import Collective
from stagewise.distributed.pairing import check_paired, check_traceable, length, measure
from stagewise.distributed.shares import Shares
from stagewise.distributed.task import Opener
from stagewise.distributed.watch import LostWorkerError, Watch


class Deal(NamedTuple):
    shares: dict[str, dict[int, Any]]  # by worker, then by the part's place in the table
    opener: Opener
    note: Note | None = None


class ClusterTable(Protocol):
    def deal(self, watch: Watch, stack: ExitStack) -> Deal:
        """For the workers that there are now. The parts stay until the `stack` unwinds."""


@dataclass(frozen=True)
class Collections:
    """X, y and the weights, paired by position. Any of them may lie in the client's memory."""

    values: Sequence[Any]
    labels: Sequence[str]

    def __post_init__(self) -> None:
        for at, (value, label) in enumerate(zip(self.values, self.labels, strict=True)):
            if is_dask(value):
                check_dimensions(value, label, (1, 2) if at else (2,))
            check_traceable(self.values[0], value, (self.labels[0], label))

    def deal(self, watch: Watch, stack: ExitStack) -> Deal:
        client, held = watch.client, list[Future]()
        stack.callback(watch.release, held)
        chunks = _persist(watch, self.values, held)
        counted = {at: client.map(measure, own, pure=False) for at, own in chunks.items()}
        held += [count for own in counted.values() for count in own]
        watch.await_rows(held)
        extents = client.gather(counted)
        bounds = {at: np.cumsum([0, *(e.n_rows for e in own)]) for at, own in extents.items()}
        for at in extents.keys() - {0}:
            check_paired(extents[0], extents[at], (self.labels[0], self.labels[at]))

        columns = [chunks[0]]
        for at, value in enumerate(self.values[1:], 1):
            if at not in chunks:
                columns.append([value] * len(chunks[0]))
            elif np.array_equal(bounds[at], bounds[0]):
                columns.append(chunks[at])
            else:
                columns.append(_cut_anew(watch, chunks[at], bounds[at], bounds[0]))
                held += columns[-1]
        watch.await_rows(held)

        sizes = np.diff(bounds[0]).tolist()
        shares = {
            worker: {place: [column[place] for column in columns] for place in places}
            for worker, places in self._share_out(watch, chunks[0], sizes).places.items()
            if places
        }
        return Deal(shares, partial(_open, len(sizes)))

    def _share_out(self, watch: Watch, chunks: list[Future], sizes: list[int]) -> Shares:
        holders, threads = watch.client.who_has(chunks), watch.client.nthreads()
        shares = Shares(sizes, threads)
        for place in np.flatnonzero(sizes).tolist() or [0]:
            if not (workers := [own for own in holders[chunks[place].key] if own in threads]):
                raise LostWorkerError("Some rows were lost.")
            shares.give(place, workers)
        # Persisted rows stay. Others lie by chance: a fresh cluster may have put all on one worker.
        if is_dask(self.values[0]) and not futures_of(self.values[0]):
            shares.even_out()
        return shares


@dataclass(frozen=True)
class Files:
    """Every worker can read any of them. The largest go first, each to whoever has the least."""

    table: UnreadTable
    opener: Opener
    note: Note | None

    def deal(self, watch: Watch, stack: ExitStack) -> Deal:
        sizes, threads = self.table.part_sizes(), watch.await_workers()
        dealt = Shares(sizes, threads)
        for place in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
            dealt.give(place, sorted(threads))
        shares = {worker: dict.fromkeys(own) for worker, own in dealt.places.items() if own}
        return Deal(shares, self.opener, self.note)


def check_dimensions(collection: Any, label: str, allowed: Sequence[int]) -> None:
    if (count := getattr(collection, "ndim", 0)) not in allowed:
        wanted = " or ".join(map(str, allowed))
        raise ValueError(f"{label} must have {wanted} dimensions, and it has {count}. Reshape it.")


def is_array(collection: Any) -> bool:
    return hasattr(collection, "numblocks")


def with_whole_rows(collection: Any) -> Any:
    is_split = is_array(collection) and collection.npartitions > collection.numblocks[0]
    return collection.rechunk({1: -1}) if is_split else collection


def by_kind(values: Sequence[Any]) -> list[dict[int, Any]]:
    """The collections by their places. Together they share their work, and so their rows' order.

    But Dask cannot optimise frames with arrays.
    """
    kinds: dict[bool, dict[int, Any]] = defaultdict(dict)
    for at, value in enumerate(values):
        if is_dask(value):
            kinds[is_array(value)][at] = value
    return [*kinds.values()]


def _persist(watch: Watch, values: Sequence[Any], held: list[Future]) -> dict[int, list[Future]]:
    """The chunks of each value that has rows, in order."""
    chunks: dict[int, list[Future]] = {}
    for at, value in enumerate(values):
        if not (is_dask(value) or value is None or np.isscalar(value)):
            chunks[at] = [watch.client.submit(_Local(value), pure=False)]
    for own in by_kind([*map(with_whole_rows, values)]):
        for at, persisted in zip(own, watch.client.persist([*own.values()]), strict=True):
            # Futures of their own, since a persisted collection may come back as it is.
            keys = sorted((chunk.key for chunk in futures_of(persisted)), key=lambda key: key[1:])
            chunks[at] = [Future(key, watch.client) for key in keys]
    held += [chunk for own in chunks.values() for chunk in own]
    return chunks


@dataclass(frozen=True, repr=False)
class _Local:
    """Keeps Dask from searching a list or dict for tasks."""

    value: Any

    def __call__(self) -> Any:
        return self.value


def _cut_anew(watch: Watch, chunks: list[Future], bounds: Any, wanted: Any) -> list[Future]:
    pieces = []
    for start, stop in pairwise(wanted.tolist()):
        first = min(int(bounds.searchsorted(start, "right")), len(chunks)) - 1
        own = chunks[first : max(first + 1, bounds.searchsorted(stop))]
        rows = slice(start - int(bounds[first]), stop - int(bounds[first]))
        pieces.append(watch.client.submit(_join, own, rows, pure=False))
    return pieces


def _join(chunks: list[Any], rows: slice) -> Any:
    if len(chunks) == 1:
        (whole,) = chunks
    elif hasattr(chunks[0], "iloc"):
        import pandas as pd

        whole = pd.concat(chunks)
    else:
        whole = np.concatenate(chunks)
    return getattr(whole, "iloc", whole)[rows]


class _Partition(MemoryPart):
    def batches(self) -> Iterable[Batch]:
        """An array that came over the network may be unaligned, and slow to read by column."""
        for X, *rest in super().batches():
            yield Batch(np.require(X, requirements="A") if type(X) is np.ndarray else X, *rest)


@contextmanager
def _open(n_parts: int, share: dict[int, Any], collective: Collective, _: Note) -> Iterator[Parts]:
    own = {
        place: _Partition(X, y, np.full(length(X), weight) if np.isscalar(weight) else weight)
        for place, (X, y, weight) in share.items()
    }
    yield Parts(own, n_parts, collective)

"""A table that comes in parts, such as files or partitions, which are read on demand."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.data.spread import Collective
from stagewise.data.unread import in_memory

Note = Callable[[str], None]  # tells the user how something was read


class Batch(NamedTuple):
    X: Any
    y: Any
    weight: Any = None


class Part:
    """Consecutive rows. They are read several times, and must be the same each time."""

    label = "a part of X"

    def batches(self) -> Iterable[Batch]:
        """Read once, to learn from. Floats of X may stand as zeros, unless all are gaps."""
        raise NotImplementedError

    def columns(self, names: Sequence[str]) -> Iterable[Any]:
        """Tables of the same rows, with at least these columns of X, as they are."""
        return (batch.X for batch in self.batches())


class MemoryPart(Part):
    def __init__(self, X: Any, y: Any, weight: Any = None) -> None:
        self._batch = Batch(X, y, weight)

    def batches(self) -> Iterable[Batch]:
        return [self._batch]


@dataclass(frozen=True)
class Parts:
    """X, y and the weights of a table, as one of the processes that hold it sees them."""

    own: Mapping[int, Part]  # by their places among all the parts
    n_parts: int
    collective: Collective = field(default_factory=Collective)
    allocate: Callable[[int, int], NDArray[np.uint8]] = in_memory  # as `Scratch` does
    categories: Sequence[str] = ()  # columns of X that the user declared to be such


class UnreadTable:
    """Stands for X, y and the weights, which a fit reads from where they lie."""

    target: str
    on_cluster: bool  # the workers of the active Dask cluster read it
    note: Note

    def for_cluster(self) -> "UnreadTable":
        raise NotImplementedError

    def part_sizes(self) -> list[int]:
        """In any unit."""
        raise NotImplementedError

    def parts(
        self,
        places: Iterable[int] | None = None,
        collective: Collective | None = None,
        relay: Note | None = None,
    ) -> AbstractContextManager[Parts]:
        """On a worker, `relay` takes the notes to the client."""
        raise NotImplementedError

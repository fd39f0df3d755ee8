"""Where one bin ends and the next begins."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.binning import FeatureReader, level_edges, read_values
from stagewise.data.features import Features, dense
from stagewise.data.spread import ALONE, Spread
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import F64, I64
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import (
    compress,
    count_ones,
    lane_numbers,
    mask_bits,
    maximum,
    minimum,
    reinterpret,
)

# Some 500 rows for each of 255 bins.
_SAMPLE_ROWS = 2**17
# A chunk stays in the second-level cache, unless it must be wide to use the lines of a matrix.
_CHUNK_VALUES, _MATRIX_CHUNK_WIDTH, _MOST_THREADS = 2**16, 8, 4
# A thread takes 0.1 ms to start and end, and these values 0.4 ms to sort.
_THREAD_VALUES = 2**17
# A sample that must be copied is taken for so many values at a time.
_COPIED_VALUES = 2**22
_SLOTS, _HASH_FACTOR = 2**11, 0x9E37_79B9_7F4A_7C15 - (1 << 64)
_RUN = 16  # distinct values that are passed over at once


def find_edges(
    features: Features,
    rows: NDArray[Any] | None,
    n_levels: NDArray[Any],
    max_bins: int,
    n_threads: int,
    most_threads: int = _MOST_THREADS,
    spread: Spread = ALONE,
) -> list[NDArray[Any]]:
    """For each feature, edges that give its bins near-equal shares of `rows` (None for all).

    `spread` is that of `rows`.
    """
    n_threads, numeric = min(n_threads, most_threads), np.flatnonzero(n_levels == 0)
    if spread.is_alone and not features.is_streamed:
        found = _cut(features, numeric, sample_rows(features.n_rows, rows), max_bins, n_threads)
    else:
        found = []
        for some in _gathered_samples(features.without(np.flatnonzero(n_levels)), rows, spread):
            every = np.arange(some.n_features), np.arange(some.n_rows)
            found += _cut(some, *every, max_bins, n_threads)
    edges = iter(found)
    return [level_edges(count) if count else next(edges) for count in n_levels.tolist()]


def _gathered_samples(
    features: Features, rows: NDArray[Any] | None, spread: Spread
) -> Iterator[Features]:
    """The whole table's sample, some features at a time. Its rows are in any order."""
    chosen = sample_rows(spread.count(features.n_rows if rows is None else len(rows)), None)
    _, own = spread.locate(chosen)
    for _, some in features.groups(_COPIED_VALUES // len(chosen)):
        sample = some.take(own if rows is None else rows[own])
        if not spread.is_alone:
            values = np.vstack([dense(block).T for block in sample.blocks])
            values = spread.collective.combine(values, lambda a, b: np.hstack([a, b]))
            sample = Features([values.T], len(chosen))
        yield sample


def _cut(
    features: Features, chosen: I64, sample: I64, max_bins: int, n_threads: int
) -> list[NDArray[Any]]:
    reader = FeatureReader(features)
    n_workers = max(1, min(n_threads, len(chosen), len(chosen) * len(sample) // _THREAD_VALUES))
    width = _CHUNK_VALUES // len(sample)
    if reader.strides.max() > 1:  # within the memory that the bins will take
        room = features.n_rows * len(chosen) // (8 * n_workers * len(sample))
        width = max(width, min(_MATRIX_CHUNK_WIDTH, room))
    width = max(1, min(width, len(chosen) // n_workers))
    edges, counts = np.empty((len(chosen), max_bins)), np.empty(len(chosen), np.int64)
    starts = iter(range(0, len(chosen), width))

    def work(chunk: _Chunk) -> None:
        for start in starts:
            own = slice(start, start + width)
            chunk.cut(chosen[own], edges[own], counts[own])

    # Made here, since what a short-lived thread frees stays in its own heap for the whole fit.
    first, *others = (_Chunk(reader, sample, width, max_bins) for _ in range(n_workers))
    with ThreadPoolExecutor(n_workers) as pool:
        helpers = pool.map(work, others)
        work(first)
        list(helpers)
    return [own[:count] for own, count in zip(edges, counts.tolist(), strict=True)]


def sample_rows(n_rows: int, rows: NDArray[Any] | None) -> NDArray[np.int64]:
    count = n_rows if rows is None else len(rows)
    if count <= _SAMPLE_ROWS:
        return np.arange(count) if rows is None else rows.astype(np.int64)
    # One row from each stretch: ascending, and blind to any period in the data.
    bounds = np.arange(_SAMPLE_ROWS + 1) * count // _SAMPLE_ROWS
    chosen = np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
    return chosen if rows is None else rows[chosen].astype(np.int64)


class _Chunk(Struct):
    """One thread's room for the samples of a few features."""

    reader: FeatureReader
    sample: I64
    max_bins: int
    columns: F64
    sizes: I64  # by column: the values at its front that its edges depend on
    longest: int  # of the sizes. Infinities fill the other columns up to it
    fits_singles: bool
    slots: I64
    ends: I64

    def __init__(self, reader: FeatureReader, sample: I64, width: int, max_bins: int) -> None:
        super().__init__(
            reader=reader,
            sample=sample,
            max_bins=max_bins,
            columns=np.empty((width, len(sample))),
            sizes=np.empty(width, np.int64),
            slots=np.empty(_SLOTS, np.int64),
            ends=np.empty(len(sample) + 1, np.int64),
        )
        self._singles = np.empty((width, len(sample)), np.float32)

    def cut(self, features: I64, edges: F64, counts: I64) -> None:
        _read_columns(self, features)
        front = np.s_[: len(features), : self.longest]
        if self.fits_singles:  # which are sorted in half the time
            self._singles[front] = self.columns[front]
            self._singles[front].sort()
            self.columns[front] = self._singles[front]
        else:
            self.columns[front].sort()
        _cut_columns(self, edges, counts)


@kernel
def _read_columns(chunk: _Chunk, features: I64) -> None:
    n_rows = len(chunk.sample)
    # Block by block, so that a row of a matrix is fetched once for all its columns.
    for start in range(0, n_rows, 512):
        block = chunk.sample[start : start + 512]
        for at in range(len(features)):
            read_values(chunk.reader, features[at], block, chunk.columns[at * n_rows + start :])
    longest, fits = 0, True
    for at in range(len(features)):
        column = chunk.columns[at * n_rows : (at + 1) * n_rows]
        size = _keep_few(column, chunk.max_bins, chunk.slots, chunk.ends)
        chunk.sizes[at] = size = _keep_present(column[:size])
        longest = maximum(longest, size)
        for row in range(size):
            fits &= np.float32(column[row]) == column[row]
    for at in range(len(features)):
        for row in range(chunk.sizes[at], longest):
            chunk.columns[at * n_rows + row] = np.inf
    chunk.longest, chunk.fits_singles = longest, fits


@inline
def _keep_present(column: F64) -> int:
    size, n_in_vectors = 0, len(column) // 8 * 8
    for row in range(0, n_in_vectors, 8):
        values = load(column, row, 8)
        store(column, size, compress(values, values == values))
        size += count_ones(mask_bits(values == values))
    for row in range(n_in_vectors, len(column)):
        column[size] = value = column[row]
        size += value == value
    return size


@inline
def _keep_few(column: F64, most: int, slots: I64, seen: I64) -> int:
    """Leaves each value once at the front, and counts them; or all, if they are too many.

    Values that all get a bin of their own need no sorting and counting of their rows.
    """
    vacant = count = 0  # the word of a NaN
    for slot in range(_SLOTS):
        slots[slot] = vacant
    for row in range(len(column)):
        word = ~reinterpret(column[row], np.int64)
        slot = ((word ^ word >> 32) * _HASH_FACTOR >> 53) & (_SLOTS - 1)
        while slots[slot] != word:
            if slots[slot] != vacant:
                slot = (slot + 1) & (_SLOTS - 1)
            elif count == most:
                return len(column)
            else:
                slots[slot] = seen[count] = word
                count += 1
    for index in range(count):
        column[index] = reinterpret(~seen[index], np.float64)
    return count


@inline
def threshold_between(low: float, high: float) -> float:
    """The midpoint, unless rounding or an infinity would put it on the wrong side."""
    middle = 0.5 * low + 0.5 * high
    return middle if low <= middle < high else low


@kernel
def find_distinct(ordered: F64, ends: I64) -> int:
    """Moves the distinct ones of ascending values with NaN last to the front, and counts them.

    Distinct value d had the positions from `ends[d]` to `ends[d + 1]`.
    """
    n_present = len(ordered)
    while n_present and ordered[n_present - 1] != ordered[n_present - 1]:
        n_present -= 1
    n_distinct, previous, start = 0, np.nan, 0
    while start < n_present:
        stop = minimum(start + _RUN, n_present)
        if stop < n_present and ordered[start] != previous:
            run = load(ordered, start, _RUN)
            if not mask_bits(run == load(ordered, start + 1, _RUN)):
                store(ordered, n_distinct, run)
                store(ends, n_distinct, lane_numbers(np.int64, _RUN) + start)
                n_distinct, start = n_distinct + _RUN, stop
                continue
        for index in range(start, stop):
            value = ordered[index]
            ordered[n_distinct], ends[n_distinct] = value, index
            n_distinct, previous = n_distinct + (value != previous), value
        start = stop
    ends[n_distinct] = n_present
    return n_distinct


@kernel
def cut_distinct(distinct: F64, ends: I64, edges: F64) -> int:
    """Fills `edges` from what `find_distinct` leaves, and returns how many there are."""
    n_distinct, n_present = len(distinct), ends[len(distinct)]
    # A frequent value gets a bin of its own, and the others share the bins that remain.
    max_bins = len(edges)
    frequent = n_present // max_bins + 1
    bins_left, rows_left = max_bins, n_present
    for value in range(n_distinct):
        count = ends[value + 1] - ends[value]
        if count >= frequent:
            bins_left, rows_left = bins_left - 1, rows_left - count

    n_edges = filled = value = 0
    while value < n_distinct - 1:
        # Most runs of values hold no edge, as their sums show.
        while value + _RUN + max_bins < n_distinct:
            ahead = ends[value + _RUN + 1] - ends[value]
            if ahead >= frequent or (filled + ahead) * bins_left > rows_left:
                break
            filled, value = filled + ends[value + _RUN] - ends[value], value + _RUN
        end = ends[value + 1]
        count, following = end - ends[value], ends[value + 2] - end
        filled += count if count < frequent else 0
        is_full = (2 * filled + following) * bins_left > 2 * rows_left
        all_fit = n_distinct - value <= max_bins - n_edges
        if is_full or all_fit or count >= frequent or following >= frequent:
            if n_edges < max_bins - 1:
                edges[n_edges] = threshold_between(distinct[value], distinct[value + 1])
                n_edges += 1
            bins_left, rows_left, filled = bins_left - (filled > 0), rows_left - filled, 0
        value += 1
    return n_edges


@kernel
def _cut_columns(chunk: _Chunk, edges: F64, counts: I64) -> None:
    for at in range(len(counts)):
        values = chunk.columns[at * len(chunk.sample) :][: chunk.sizes[at]]
        distinct = values[: find_distinct(values, chunk.ends)]
        own = edges[at * chunk.max_bins :][: chunk.max_bins]
        counts[at] = cut_distinct(distinct, chunk.ends, own)

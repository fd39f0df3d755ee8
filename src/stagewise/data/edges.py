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

# Some 500 rows for each of 255 bins.
_SAMPLE_ROWS = 2**17
# Each thread holds some 4 MB while it sorts a chunk.
_CHUNK_VALUES, _MOST_THREADS = 2**18, 4
# A sample that must be copied is taken for so many values at a time.
_COPIED_VALUES = 2**22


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
    numbers, n_threads = features.without(np.flatnonzero(n_levels)), min(n_threads, most_threads)
    if spread.is_alone and not numbers.is_streamed:
        found = _cut(numbers, sample_rows(features.n_rows, rows), max_bins, n_threads)
    else:
        found = [
            edges
            for sample in _gathered_samples(numbers, rows, spread)
            for edges in _cut(sample, np.arange(sample.n_rows), max_bins, n_threads)
        ]
    numeric = iter(found)
    return [level_edges(count) if count else next(numeric) for count in n_levels.tolist()]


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


def _cut(features: Features, sample: I64, max_bins: int, n_threads: int) -> list[NDArray[Any]]:
    width = _CHUNK_VALUES // len(sample)
    chunks = [
        block[:, start : start + width]
        for block in features.blocks
        for start in range(0, block.shape[1], width)
    ]

    is_large = len(sample) * features.n_features > 2 * _CHUNK_VALUES
    n_workers = n_threads if is_large else 1
    # Made here, since what a short-lived thread frees stays in its own heap for the whole fit.
    buffers = np.empty((n_workers, min(width, features.n_features), len(sample)))
    ends = np.empty((n_workers, len(sample) + 1), np.int64)
    found: list[list[NDArray[Any]]] = [[] for _ in chunks]

    def work(worker: int) -> None:
        for index in range(worker, len(chunks), n_workers):
            found[index] = _cut_chunk(
                chunks[index], sample, max_bins, buffers[worker], ends[worker]
            )

    if n_workers > 1:
        with ThreadPoolExecutor(n_workers) as pool:
            list(pool.map(work, range(n_workers)))
    else:
        work(0)
    return [own for chunk in found for own in chunk]


def sample_rows(n_rows: int, rows: NDArray[Any] | None) -> NDArray[np.int64]:
    count = n_rows if rows is None else len(rows)
    if count <= _SAMPLE_ROWS:
        return np.arange(count) if rows is None else rows.astype(np.int64)
    # One row from each stretch: ascending, and blind to any period in the data.
    bounds = np.arange(_SAMPLE_ROWS + 1) * count // _SAMPLE_ROWS
    chosen = np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
    return chosen if rows is None else rows[chosen].astype(np.int64)


def _cut_chunk(
    chunk: NDArray[Any], sample: I64, max_bins: int, buffer: F64, ends: I64
) -> list[NDArray[Any]]:
    ordered = buffer[: chunk.shape[1]]
    _read_columns(FeatureReader(Features([chunk], len(chunk))), sample, ordered)
    for column in ordered:
        own = column.astype(chunk.dtype, copy=False)
        own.sort()  # which takes half as long for float32
        column[:] = own
    edges, counts = np.empty((len(ordered), max_bins)), np.empty(len(ordered), np.int64)
    _cut_columns(ordered, ends, edges, counts)
    return [own[:count] for own, count in zip(edges, counts, strict=True)]


@kernel
def _read_columns(reader: FeatureReader, rows: I64, columns: F64) -> None:
    """Block by block, so that a row of a matrix is fetched once for all its columns."""
    for start in range(0, len(rows), 512):
        block = rows[start : start + 512]
        for feature in range(len(columns) // len(rows)):
            read_values(reader, feature, block, columns[feature * len(rows) + start :])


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
    n_distinct, previous = 0, np.nan
    for index in range(n_present):
        value = ordered[index]
        ordered[n_distinct], ends[n_distinct] = value, index
        n_distinct, previous = n_distinct + (value != previous), value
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

    n_edges = filled = 0
    for value in range(n_distinct - 1):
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
    return n_edges


@kernel
def _cut_columns(ordered: F64, ends: I64, edges: F64, counts: I64) -> None:
    n_rows, max_bins = len(ordered) // len(counts), len(edges) // len(counts)
    for column in range(len(counts)):
        values = ordered[column * n_rows : (column + 1) * n_rows]
        own = edges[column * max_bins : (column + 1) * max_bins]
        counts[column] = cut_distinct(values[: find_distinct(values, ends)], ends, own)

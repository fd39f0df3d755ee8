"""Filling the masks of a model's conditions from a block of rows."""

from functools import cache
from typing import Any

import numpy as np

from stagewise.data.binning import FeatureReader
from stagewise.model.conditions import BLOCK_ROWS, MASK_BYTES, SEARCH_GROUP, Conditions
from stagewise.model.tiles import RUN, count_in_line, fetch_ahead, fill_tile
from stagewise.runtime.kernels import Kernel, inline, kernel
from stagewise.runtime.spans import I32, U8, prefetch, span_at
from stagewise.runtime.vector_memory import LINE_BYTES, load, store
from stagewise.runtime.vectors import Lanes, count_ones, lane_numbers, mask_bits, splat, where

# Up to here, comparing all rows with every threshold is quicker than a search for each row.
_MOST_COMPARED = 32


@inline
def _copy(column: Lanes, stride: int, n_rows: int, place: int, values: Lanes) -> None:
    if stride == 1:
        for row in range(n_rows):
            values[row] = column[row]
    else:
        for row in range(n_rows):
            values[row] = column[row * stride]
        # Neighbouring features share cache lines, and so the work of fetching the next block.
        for row in range(BLOCK_ROWS + (place & 7), 2 * n_rows, 8):
            prefetch(column, row * stride)


@inline
def _fetch_column(reader: FeatureReader, feature: int, start: int) -> None:
    """The processor follows only a few columns by itself."""
    column, item_size = span_at(reader.addresses[feature], np.uint8, 0), reader.item_sizes[feature]
    for byte in range(start * item_size, (start + BLOCK_ROWS) * item_size, LINE_BYTES):
        prefetch(column, byte)


@inline
def _compare(thresholds: Lanes, values: Lanes, masks: U8) -> None:
    for start in range(0, len(values), 64):
        some, bit = load(values, start, 64), splat(1 << (start >> 6), np.uint8, 64)
        rows = load(masks, 0, MASK_BYTES)
        store(masks, 0, where(some != some, rows | bit, rows))
        for rank in range(len(masks) // MASK_BYTES - 2):
            rows = load(masks, (rank + 2) * MASK_BYTES, MASK_BYTES)
            rows = where(some > thresholds[rank], rows | bit, rows)
            store(masks, (rank + 2) * MASK_BYTES, rows)


@inline
def _search(conditions: Conditions, place: int, tables: Lanes, values: Lanes, ranks: I32) -> None:
    """Count the thresholds below each value, and one more unless it is missing."""
    starts, n_used = conditions.tier_start[place:], len(conditions.used)
    top = conditions.n_tiers[place] - 1
    table = tables[starts[top * n_used] :]
    for start in range(0, len(values), 64):
        some, rank = load(values, start, 64), splat(0, np.int32, 64)
        for entry in range(conditions.n_top[place]):
            rank = where(some > table[entry], rank + 1, rank)
        store(ranks, start, rank)
    for tier in range(top - 1, -1, -1):
        table = tables[starts[tier * n_used] :]
        for row in range(len(values)):
            group = ranks[row] * SEARCH_GROUP
            below = load(table, group, SEARCH_GROUP) < values[row]
            ranks[row] = group + count_ones(mask_bits(below))
    for start in range(0, len(values), 64):
        some, rank = load(values, start, 64), load(ranks, start, 64)
        store(ranks, start, where(some == some, rank + 1, rank))


@kernel
def _mark(ranks: I32, masks: U8) -> None:
    """Mark each row at the highest threshold below its value, then at all lower ones."""
    for start in range(0, len(ranks), 64):
        store(ranks, start, load(ranks, start, 64) * MASK_BYTES + lane_numbers(np.int32, 64))
        bit = 1 << (start >> 6)
        for row in range(64):
            masks[ranks[start + row]] |= bit
    above = splat(0, np.uint8, MASK_BYTES)
    for mask in range(len(masks) - MASK_BYTES, MASK_BYTES, -MASK_BYTES):
        above |= load(masks, mask, MASK_BYTES)
        store(masks, mask, above)


@cache
def mask_filler(dtype: Any) -> Kernel[Any, None]:
    """Float32 compares twice as many values at once, but only suits features that all have it."""
    lanes = LINE_BYTES // np.dtype(dtype).itemsize

    @kernel
    def fill_masks(
        conditions: Conditions,
        reader: FeatureReader,
        start: int,
        n_rows: int,
        tables_at: int,
        values_at: int,
        scratch: I32,
        masks: U8,
    ) -> None:
        # Whole vectors are processed: the rows past the last get bits that nobody reads.
        padded = (n_rows + 63) // 64 * 64
        tables = span_at(tables_at, dtype, conditions.table_size)
        ranks, tile = scratch[:padded], span_at(values_at, dtype, lanes * RUN)
        n_tiled = n_left = tile_address = 0
        for place in range(len(conditions.used)):
            feature = conditions.used[place]
            stride, item_size = reader.strides[feature], reader.item_sizes[feature]
            address = reader.addresses[feature] + start * stride * item_size
            extent = (n_rows - 1) * stride + 1
            if not n_left:
                features, tile_address = conditions.used[place:], address
                n_tiled = n_left = count_in_line(reader, features, start, LINE_BYTES // lanes)
                if n_tiled:
                    fill_tile(span_at(address, dtype, extent + lanes), stride, tile)
            values = tile[(address - tile_address) * lanes // LINE_BYTES * RUN :][:padded]
            if stride == 1:
                _fetch_column(reader, conditions.used[(place + 2) % len(conditions.used)], start)
            if n_left:
                n_left -= 1
                fetch_ahead(tile_address, stride * item_size, n_left, n_tiled)
            elif item_size == 4:
                _copy(span_at(address, np.float32, extent), stride, n_rows, place, values)
            else:
                _copy(span_at(address, np.float64, extent), stride, n_rows, place, values)
            own = masks[conditions.first_mask[place] : conditions.first_mask[place + 1]]
            for mask in range(0, len(own), MASK_BYTES):
                store(own, mask, splat(0, np.uint8, MASK_BYTES))
            if len(own) // MASK_BYTES - 2 <= _MOST_COMPARED:
                _compare(tables[conditions.tier_start[place] :], values, own)
            else:
                _search(conditions, place, tables, values, ranks)
                _mark(ranks, own)

        own = masks[conditions.first_mask[len(conditions.used)] :]
        for split in range(len(conditions.term_start) - 1):
            side = splat(0, np.uint8, MASK_BYTES)
            for term in range(conditions.term_start[split], conditions.term_start[split + 1]):
                side ^= load(masks, conditions.terms[term], MASK_BYTES)
            store(own, split * MASK_BYTES, side)

    return fill_masks

"""Building the histograms of a search's jobs from packed rows.

Threads add up a large node's rows shard by shard. A small node is not worth merging their tallies,
so then each thread adds all its rows, for the *tile* of packs that it goes on to scan.
"""

import numpy as np

from stagewise.data.packs import Packs
from stagewise.grow.histograms import (
    TALLY_CELLS,
    add_rows,
    add_tallies,
    clear_tallies,
    drop_digit,
    finish_planes,
    take_digit,
    tally_size,
)
from stagewise.grow.node_search import NO_NODE, NodeSearch
from stagewise.grow.partition import count_rows, rows_of
from stagewise.grow.pool import cells_of, count_cells
from stagewise.grow.scan import padded
from stagewise.runtime.kernels import inline, kernel, perform
from stagewise.runtime.spans import I32, I64, aligned_zeros
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.threads import run_threads, share

PLANES = 2
# A tile is a cache line of each row, or less where that keeps its tallies in the first cache until
# they are scanned.
_LARGE_TILE, _SMALL_TILE, _SMALL_NODE = 64, 16, 2048
# The rows in each shard, for each pack, from which adding by shard repays the merge.
_SHARD_ROWS = 64
_MOST_SHARDED_JOBS, _MOST_SHARDED_PACKS = 16, 48
# Blocks made narrow tables of millions of rows 6 to 16% quicker, and wider ones no quicker.
_CACHED_BYTES, _BLOCK_BYTES, _NARROW_PACKS = 2**23, 3 * 2**18, 20
_BY_TILE = -1


class Builder(Struct):
    nodes: NodeSearch
    packs: Packs
    tile_tallies: I64  # by thread, then by pack of a tile; all zero between jobs
    shard_tallies: I64  # by shard, then by place, then by pack
    n_shard_places: int
    shard_places: I32  # by job, or _BY_TILE
    n_blocks: int  # of a shard, in which the jobs take turns while it is in the cache
    running: I64  # by thread: two rows of a pack's running cells, each by plane
    add_shard: Task

    def __init__(self, nodes: NodeSearch, packs: Packs) -> None:
        n_shards, n_threads = nodes.partition.n_shards, nodes.team.size
        super().__init__(nodes=nodes, packs=packs, n_blocks=count_blocks(packs, n_shards))
        if n_shards * self.n_blocks > 1 and packs.n_packs < _MOST_SHARDED_PACKS * n_threads:
            self.n_shard_places = min(len(nodes.built), _MOST_SHARDED_JOBS)
        cells = n_threads * PLANES * TALLY_CELLS
        self.tile_tallies = aligned_zeros(cells * _LARGE_TILE, np.int64)
        self.shard_tallies = aligned_zeros(cells * self.n_shard_places * packs.n_packs, np.int64)
        self.shard_places = np.zeros(len(nodes.built), np.int32)
        self.running = aligned_zeros(2 * cells, np.int64)
        self.add_shard = _add_shard.bind(self)


def count_blocks(packs: Packs, n_shards: int) -> int:
    """Rows of a small node lie far apart, and each takes a cache line from memory, or two."""
    n_bytes = packs.bins.n_rows * (packs.n_packs + 8)
    if n_bytes < _CACHED_BYTES or packs.n_packs > _NARROW_PACKS:
        return 1
    return max(1, n_bytes // (n_shards * _BLOCK_BYTES))


@kernel
def add_shards(builder: Builder) -> None:
    """List the jobs' rows, and add up those of the large jobs."""
    nodes, partition, n_places = builder.nodes, builder.nodes.partition, 0
    least_rows = _SHARD_ROWS * builder.packs.n_packs * partition.n_shards
    most_places = 0 if nodes.team.is_resting and builder.n_blocks == 1 else builder.n_shard_places
    for job in range(nodes.n_jobs):
        is_large = count_rows(partition, nodes.built[job]) >= least_rows
        builder.shard_places[job] = n_places if is_large and n_places < most_places else _BY_TILE
        n_places += builder.shard_places[job] != _BY_TILE
    if n_places or partition.lists_on_demand:
        run_threads(nodes.team, builder.add_shard, partition.n_shards)


@inline
def tile_size(builder: Builder, job: int) -> int:
    nodes = builder.nodes
    is_large = (
        builder.shard_places[job] == _BY_TILE and nodes.sizes[nodes.built[job]] >= _SMALL_NODE
    )
    return (_LARGE_TILE if is_large else _SMALL_TILE) // nodes.words.cell_format.n_planes


@inline
def _shard_tallies(builder: Builder, shard: int, job: int) -> I64:
    place = shard * builder.n_shard_places + builder.shard_places[job]
    return builder.shard_tallies[place * builder.packs.n_packs * PLANES * TALLY_CELLS :]


@inline
def _tile_tallies(builder: Builder, thread: int) -> I64:
    return builder.tile_tallies[thread * _LARGE_TILE * PLANES * TALLY_CELLS :]


@kernel
def _add_shard(builder: Builder, shard: int) -> None:
    nodes, packs, words = builder.nodes, builder.packs, builder.nodes.words
    if nodes.partition.lists_on_demand:
        perform(nodes.partition.list_shard, shard)
    n_blocks = builder.n_blocks if nodes.n_jobs > 1 else 1
    for block in range(n_blocks):
        for job in range(nodes.n_jobs):
            if builder.shard_places[job] == _BY_TILE:
                continue
            tallies = _shard_tallies(builder, shard, job)
            if block == 0:  # Others have read them, and writing in order takes them back fastest.
                clear_tallies(tallies[: packs.n_packs * tally_size(words)])
            # Equal shares of two nodes' rows lie in about the same part of the table.
            rows, n_rows = rows_of(nodes.partition, shard, nodes.built[job])
            first, stop = share(n_rows, block, n_blocks, 1)
            add_rows(tallies, packs, 0, packs.n_packs, words, rows[first:], stop - first)


@kernel
def add_tile(builder: Builder, thread: int, job: int, first: int, count: int) -> None:
    nodes, packs, words = builder.nodes, builder.packs, builder.nodes.words
    tallies, size = _tile_tallies(builder, thread), tally_size(words)
    for shard in range(nodes.partition.n_shards):
        if builder.shard_places[job] == _BY_TILE:
            rows, n_rows = rows_of(nodes.partition, shard, nodes.built[job])
            add_rows(tallies, packs, first, count, words, rows, n_rows)
        else:
            add_tallies(
                tallies[: count * size], _shard_tallies(builder, shard, job)[first * size :]
            )


@inline
def _targets(nodes: NodeSearch, job: int, feature: int) -> tuple[I64, I64]:
    """The built node's cells, and those to take them from, which may be none."""
    cells = cells_of(nodes.pool, nodes.built[job], feature)
    if nodes.derived[job] == NO_NODE or not nodes.is_alone:
        return cells, cells[:0]
    return cells, cells_of(nodes.pool, nodes.derived[job], feature)


@kernel
def finish_pack(builder: Builder, thread: int, job: int, pack: int, place: int) -> None:
    """Empty its tally into its features' cells. `place` is the pack's in the tile."""
    nodes, packs, stride = builder.nodes, builder.packs, builder.nodes.pool.plane_stride
    first, stop, n_cells = packs.starts[pack], packs.starts[pack + 1], padded(packs.n_codes[pack])
    tally = _tile_tallies(builder, thread)[place * tally_size(nodes.words) :]
    if stop == first + 1:
        cells, parent_cells = _targets(nodes, job, packs.features[first])
        finish_planes(nodes.words, tally, cells, parent_cells, n_cells, stride)
        return
    both = builder.running[2 * thread * PLANES * TALLY_CELLS :]
    finish_planes(nodes.words, tally, both, both[:0], n_cells, TALLY_CELLS)
    for plane in range(nodes.words.cell_format.n_planes):
        running, n_codes = both[plane * TALLY_CELLS :], packs.n_codes[pack]
        rest = running[PLANES * TALLY_CELLS :]
        for member in range(first, stop):
            feature, radix = packs.features[member], packs.radices[member]
            cells, parent_cells = _targets(nodes, job, feature)
            cells = cells[plane * stride :][: count_cells(nodes.pool, feature)]
            if len(parent_cells):
                parent_cells = parent_cells[plane * stride :]
            take_digit(running[:n_codes], radix, packs.lowest_bins[member], cells, parent_cells)
            if member + 1 < stop:
                drop_digit(running, n_codes, radix, rest)
                running, rest, n_codes = rest, running, n_codes // radix

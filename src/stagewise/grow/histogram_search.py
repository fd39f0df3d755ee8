"""Adding up and scanning the histograms of a table that has a bin for every value.

Threads add up a large node's rows shard by shard. A small node is not worth merging their tallies,
so then each thread adds all its rows, for the packs of features that it goes on to scan.
"""

from functools import partial

import numpy as np

from stagewise.data.binning import TABLE_SIZE
from stagewise.data.bins import Binning
from stagewise.data.packs import Packs
from stagewise.data.spread import Spread
from stagewise.grow.categories import scan_levels
from stagewise.grow.exchange import exchange_histograms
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
from stagewise.grow.node_search import NO_NODE, NodeSearch, allowed_for, count_sides, node_of, offer
from stagewise.grow.oblivious import add_level_gains, follow_level, reset_level, take_level_gains
from stagewise.grow.partition import Partition, count_rows, rows_of
from stagewise.grow.pool import HistogramPool, cells_of, count_cells
from stagewise.grow.scan import padded, reset, scan_feature
from stagewise.grow.settings import TreeSettings
from stagewise.grow.tree import OBLIVIOUS
from stagewise.runtime.kernels import inline, kernel, perform
from stagewise.runtime.spans import F64, I32, I64, aligned_zeros
from stagewise.runtime.structs import PythonTask, Struct, Task
from stagewise.runtime.threads import run_lanes, share
from stagewise.runtime.vectors import minimum

# A thread takes its packs a cache line of each row at a time, or fewer for a small node, so
# that their tallies stay in the first cache until they are scanned.
_LARGE_TILE, _SMALL_TILE, _SMALL_NODE = 64, 16, 2048
# The rows in each shard, for each pack, from which adding by shard repays the merge.
_SHARD_ROWS = 64
_MOST_SHARDED_JOBS = 16
# Blocks made narrow tables of millions of rows 6 to 16% quicker, and wider ones no quicker.
_CACHED_BYTES, _BLOCK_BYTES, _NARROW_PACKS = 2**23, 3 * 2**18, 20
_PLANES, _BY_TILE = 2, -1


class HistogramSearch(Struct):
    nodes: NodeSearch
    binning: Binning
    packs: Packs
    lane_starts: I64  # by lane: its first pack
    tile_tallies: I64  # by lane, then by pack of a tile; all zero between jobs
    shard_tallies: I64  # by shard, then by place, then by pack
    n_shard_places: int
    n_blocks: int  # of a shard, in which the jobs take turns while it is in the cache
    shard_places: I32  # by job, or _BY_TILE
    running: I64  # by lane: two rows of a pack's running cells, each by plane
    builds: bool  # what the lanes do in their turn
    scans: bool
    add_shard: Task
    do_lane: Task
    exchange: Task  # sums the built histograms over all processes, and derives the others
    level_gains: F64  # of an oblivious tree: by feature, then by the missing side, then by cut
    gain_starts: I64  # by feature

    def __init__(
        self,
        partition: Partition,
        packs: Packs,
        binning: Binning,
        settings: TreeSettings,
        spread: Spread,
        max_jobs: int,
    ) -> None:
        tree, team, n_features = partition.tree, partition.team, len(binning.n_bins)
        n_lanes = team.lanes_for(packs.n_packs, 1)
        nodes = NodeSearch(partition, settings, n_features, spread, n_lanes, max_jobs)
        super().__init__(nodes=nodes, packs=packs, binning=binning)
        nodes.edges, nodes.edge_starts = binning.tables, np.arange(n_features) * TABLE_SIZE
        self.lane_starts = np.arange(n_lanes + 1) * packs.n_packs // n_lanes
        owners, n_cells = np.empty(n_features, np.int64), padded(binning.n_bins)
        owners[packs.features] = np.repeat(range(n_lanes), np.diff(packs.starts[self.lane_starts]))
        nodes.pool = HistogramPool(tree, n_cells, _PLANES, owners if spread.is_alone else 0)
        nodes.do_jobs = _do_jobs.bind(self).unowned()
        self.n_blocks = count_blocks(packs, partition.n_shards)
        if partition.n_shards * self.n_blocks > 1 and packs.n_packs < 48 * team.size:
            self.n_shard_places = min(max_jobs, _MOST_SHARDED_JOBS)
        pack_cells = team.size * _PLANES * TALLY_CELLS
        self.tile_tallies = aligned_zeros(pack_cells * _LARGE_TILE, np.int64)
        self.shard_tallies = aligned_zeros(
            pack_cells * self.n_shard_places * packs.n_packs, np.int64
        )
        self.shard_places = np.zeros(max_jobs, np.int32)
        self.running = aligned_zeros(2 * pack_cells, np.int64)
        self.add_shard, self.do_lane = _add_shard.bind(self), _do_lane.bind(self)
        self.exchanging = None
        if not spread.is_alone:
            room = np.empty(_PLANES * max_jobs * n_cells.sum(), np.int64)
            self.exchanging = PythonTask(partial(exchange_histograms, nodes, spread, room))
            self.exchange = self.exchanging
        if tree.growth == OBLIVIOUS:
            self.level_gains = aligned_zeros(2 * n_cells.sum(), np.float64)
            self.gain_starts, in_order = np.empty(n_features, np.int64), n_cells[packs.features]
            self.gain_starts[packs.features] = 2 * (np.cumsum(in_order) - in_order)
            nodes.offer_splits = offer_splits.bind(self).unowned()
            nodes.follow_split = _follow.bind(self).unowned()


def count_blocks(packs: Packs, n_shards: int) -> int:
    """Rows of a small node lie far apart, and each takes a cache line from memory, or two."""
    n_bytes = packs.bins.n_rows * (packs.n_packs + 8)
    if n_bytes < _CACHED_BYTES or packs.n_packs > _NARROW_PACKS:
        return 1
    return max(1, n_bytes // (n_shards * _BLOCK_BYTES))


@kernel
def _do_jobs(search: HistogramSearch, unused: int) -> None:
    nodes, partition, n_places = search.nodes, search.nodes.partition, 0
    least_rows = _SHARD_ROWS * search.packs.n_packs * partition.n_shards
    most_places = 0 if nodes.team.is_resting and search.n_blocks == 1 else search.n_shard_places
    for job in range(nodes.n_jobs):
        is_sharded = (
            count_rows(partition, nodes.built[job]) >= least_rows and n_places < most_places
        )
        search.shard_places[job] = n_places if is_sharded else _BY_TILE
        n_places += is_sharded
    if n_places or partition.lists_on_demand:
        run_lanes(nodes.team, search.add_shard, partition.n_shards)
    search.builds, search.scans = True, nodes.is_alone
    run_lanes(nodes.team, search.do_lane, len(nodes.lanes))
    if not nodes.is_alone:
        perform(search.exchange, 0)
        search.builds, search.scans = False, True
        run_lanes(nodes.team, search.do_lane, len(nodes.lanes))


@inline
def _packs_of(search: HistogramSearch, lane: int) -> tuple[int, int]:
    if search.nodes.team.is_resting:  # then one scan, with one bar to pass, is quicker
        return 0, 0 if lane else search.packs.n_packs
    return search.lane_starts[lane], search.lane_starts[lane + 1]


@inline
def _shard_tallies(search: HistogramSearch, shard: int, job: int) -> I64:
    place = shard * search.n_shard_places + search.shard_places[job]
    return search.shard_tallies[place * search.packs.n_packs * _PLANES * TALLY_CELLS :]


@inline
def _tile_tallies(search: HistogramSearch, lane: int) -> I64:
    return search.tile_tallies[lane * _LARGE_TILE * _PLANES * TALLY_CELLS :]


@kernel
def _add_shard(search: HistogramSearch, shard: int) -> None:
    nodes, packs, words = search.nodes, search.packs, search.nodes.words
    if nodes.partition.lists_on_demand:
        perform(nodes.partition.list_shard, shard)
    n_blocks = search.n_blocks if nodes.n_jobs > 1 else 1
    for block in range(n_blocks):
        for job in range(nodes.n_jobs):
            if search.shard_places[job] == _BY_TILE:
                continue
            tallies = _shard_tallies(search, shard, job)
            if block == 0:  # Others have read them, and writing in order takes them back fastest.
                clear_tallies(tallies[: packs.n_packs * tally_size(words)])
            # Equal shares of two nodes' rows lie in about the same part of the table.
            rows, n_rows = rows_of(nodes.partition, shard, nodes.built[job])
            first, stop = share(n_rows, block, n_blocks, 1)
            add_rows(tallies, packs, 0, packs.n_packs, words, rows[first:], stop - first)


@kernel
def _do_lane(search: HistogramSearch, lane: int) -> None:
    nodes, packs = search.nodes, search.packs
    first, stop = _packs_of(search, lane)
    for job in range(nodes.n_jobs):
        for side in range(count_sides(nodes, job)):
            scanner, size = nodes.lanes[lane].scanners[side], nodes.sizes[node_of(nodes, job, side)]
            scanner.has_few_rows = nodes.is_alone and size < 1 << scanner.cell_format.count_bits
            reset(scanner)
        tile = _SMALL_TILE if nodes.sizes[nodes.built[job]] < _SMALL_NODE else _LARGE_TILE
        tile = _SMALL_TILE if search.shard_places[job] != _BY_TILE else tile
        tile //= nodes.words.cell_format.n_planes
        for start in range(first, stop, tile):
            count = minimum(tile, stop - start)
            if search.builds:
                _add_tile(search, lane, job, start, count)
            for pack in range(start, start + count):
                if search.builds:
                    _finish_pack(search, lane, job, pack, pack - start)
                for member in range(packs.starts[pack], packs.starts[pack + 1] * search.scans):
                    _scan_feature(search, lane, job, packs.features[member])
        offer(nodes.lanes[lane], job)


@kernel
def _add_tile(search: HistogramSearch, lane: int, job: int, first: int, count: int) -> None:
    nodes, packs, words = search.nodes, search.packs, search.nodes.words
    tallies, size = _tile_tallies(search, lane), tally_size(words)
    for shard in range(nodes.partition.n_shards):
        if search.shard_places[job] == _BY_TILE:
            rows, n_rows = rows_of(nodes.partition, shard, nodes.built[job])
            add_rows(tallies, packs, first, count, words, rows, n_rows)
        else:
            add_tallies(tallies[: count * size], _shard_tallies(search, shard, job)[first * size :])


@inline
def _targets(nodes: NodeSearch, job: int, feature: int) -> tuple[I64, I64]:
    """The built node's cells, and those to take them from, which may be none."""
    cells = cells_of(nodes.pool, nodes.built[job], feature)
    if nodes.derived[job] == NO_NODE or not nodes.is_alone:
        return cells, cells[:0]
    return cells, cells_of(nodes.pool, nodes.derived[job], feature)


@kernel
def _finish_pack(search: HistogramSearch, lane: int, job: int, pack: int, place: int) -> None:
    """Empty its tally into its features' cells. `place` is the pack's in the tile."""
    nodes, packs, stride = search.nodes, search.packs, search.nodes.pool.plane_stride
    first, stop, n_cells = packs.starts[pack], packs.starts[pack + 1], padded(packs.n_codes[pack])
    tally = _tile_tallies(search, lane)[place * tally_size(nodes.words) :]
    if stop == first + 1:
        cells, parent_cells = _targets(nodes, job, packs.features[first])
        finish_planes(nodes.words, tally, cells, parent_cells, n_cells, stride)
        return
    both = search.running[2 * lane * _PLANES * TALLY_CELLS :]
    finish_planes(nodes.words, tally, both, both[:0], n_cells, TALLY_CELLS)
    for plane in range(nodes.words.cell_format.n_planes):
        running, n_codes = both[plane * TALLY_CELLS :], packs.n_codes[pack]
        rest = running[_PLANES * TALLY_CELLS :]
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


@kernel
def _scan_feature(search: HistogramSearch, lane_number: int, job: int, feature: int) -> None:
    nodes, pool = search.nodes, search.nodes.pool
    lane, n_cells = nodes.lanes[lane_number], count_cells(pool, feature)
    for turn in range(count_sides(nodes, job)):
        # A level's gains are summed in the nodes' order, whichever of them was built.
        side = turn ^ (NO_NODE < nodes.derived[job] < nodes.built[job])
        node = node_of(nodes, job, side)
        if allowed_for(nodes, job, side)[feature] and nodes.tree.nodes[node].is_open:
            scanner, cells = lane.scanners[side], cells_of(pool, node, feature)
            scanner.node, scanner.feature = node, feature
            if nodes.tree.growth == OBLIVIOUS:
                gains = level_gains_of(search, feature)
                add_level_gains(scanner, gains, cells, n_cells, pool.plane_stride)
            elif search.binning.is_categorical[feature]:
                scan_levels(scanner, lane.sorter, feature, cells, n_cells, pool.plane_stride)
            else:
                scan_feature(scanner, feature, cells, n_cells, pool.plane_stride)


@inline
def level_gains_of(search: HistogramSearch, feature: int) -> F64:
    pool, n_sides = search.nodes.pool, 2 if search.packs.bins.has_missing[feature] else 1
    return search.level_gains[search.gain_starts[feature] :][: n_sides * count_cells(pool, feature)]


@kernel
def offer_splits(search: HistogramSearch, lane: int) -> None:
    nodes = search.nodes
    shared = reset_level(nodes.lanes[lane].scanners[0])
    first, stop = _packs_of(search, lane)
    for member in range(search.packs.starts[first], search.packs.starts[stop]):
        feature = search.packs.features[member]
        n_cells = count_cells(nodes.pool, feature)
        take_level_gains(shared, feature, level_gains_of(search, feature), n_cells)


@kernel
def _follow(search: HistogramSearch, node: int) -> None:
    nodes, pool = search.nodes, search.nodes.pool
    split = nodes.tree.nodes[node:]
    cells, n_cells = cells_of(pool, node, split[0].feature), count_cells(pool, split[0].feature)
    nodes.lanes[0].scanners[1].node = node
    follow_level(nodes.lanes[0].scanners[1], split, cells, n_cells, pool.plane_stride)

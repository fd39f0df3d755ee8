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
    drop_digit,
    finish_tally,
    move_tally,
    take_digit,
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
# The rows in each shard from which adding by shard repays the merge.
_SHARD_ROWS = 1024
_MOST_SHARDED_JOBS = 16
_PLANES, _BY_TILE = 2, -1


class HistogramSearch(Struct):
    nodes: NodeSearch
    binning: Binning
    packs: Packs
    # Tallies are all zero between jobs.
    tile_tallies: I64  # by lane, then by plane, then by pack of a tile
    shard_tallies: I64  # by lane, then by place, then by plane, then by pack
    n_shard_places: int
    shard_places: I32  # by job, or _BY_TILE
    running: I64  # by lane: two rows of a pack's running cells
    builds: bool  # what the lanes do in their turn
    scans: bool
    add_shard: Task
    do_lane: Task
    exchange: Task  # sums the built histograms over all processes, and derives the others
    level_gains: F64  # of an oblivious tree: by feature, then by the missing side, then by cut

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
        nodes.pool = HistogramPool(tree, padded(binning.n_bins), _PLANES)
        nodes.do_jobs = _do_jobs.bind(self).unowned()
        if partition.n_shards > 1 and packs.n_packs < 48 * team.size:
            self.n_shard_places = min(max_jobs, _MOST_SHARDED_JOBS)
        pack_cells = team.size * _PLANES * TALLY_CELLS
        self.tile_tallies = aligned_zeros(pack_cells * _LARGE_TILE, np.int64)
        self.shard_tallies = aligned_zeros(
            pack_cells * self.n_shard_places * packs.n_packs, np.int64
        )
        self.shard_places = np.zeros(max_jobs, np.int32)
        self.running = aligned_zeros(team.size * 2 * TALLY_CELLS, np.int64)
        self.add_shard, self.do_lane = _add_shard.bind(self), _do_lane.bind(self)
        self.exchanging = None
        if not spread.is_alone:
            room = np.empty(_PLANES * max_jobs * nodes.pool.offsets[-1], np.int64)
            self.exchanging = PythonTask(partial(exchange_histograms, nodes, spread, room))
            self.exchange = self.exchanging
        if tree.growth == OBLIVIOUS:
            self.level_gains = aligned_zeros(2 * nodes.pool.offsets[-1], np.float64)
            nodes.offer_splits = offer_splits.bind(self).unowned()
            nodes.follow_split = _follow.bind(self).unowned()


@kernel
def _do_jobs(search: HistogramSearch, unused: int) -> None:
    nodes, partition, n_places = search.nodes, search.nodes.partition, 0
    for job in range(nodes.n_jobs):
        is_large = count_rows(partition, nodes.built[job]) >= _SHARD_ROWS * partition.n_shards
        is_sharded = is_large and n_places < search.n_shard_places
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
def _shard_tallies(search: HistogramSearch, lane: int, job: int, plane: int) -> I64:
    place = lane * search.n_shard_places + search.shard_places[job]
    return search.shard_tallies[(place * _PLANES + plane) * search.packs.n_packs * TALLY_CELLS :]


@inline
def _tile_tallies(search: HistogramSearch, lane: int, plane: int) -> I64:
    return search.tile_tallies[(lane * _PLANES + plane) * _LARGE_TILE * TALLY_CELLS :]


@kernel
def _add_shard(search: HistogramSearch, shard: int) -> None:
    nodes, packs, words = search.nodes, search.packs, search.nodes.words
    if nodes.partition.lists_on_demand:
        perform(nodes.partition.list_shard, shard)
    for job in range(nodes.n_jobs):
        rows, n_rows = rows_of(nodes.partition, shard, nodes.built[job])
        for plane in range(words.cell_format.n_planes * (search.shard_places[job] != _BY_TILE)):
            tallies, own = (
                _shard_tallies(search, shard, job, plane),
                words.planes[plane * words.n_rows :],
            )
            add_rows(tallies, packs.n_packs, packs.codes, packs.stride, own, rows, n_rows)


@kernel
def _do_lane(search: HistogramSearch, lane: int) -> None:
    nodes, packs = search.nodes, search.packs
    first, stop = share(packs.n_packs, lane, len(nodes.lanes), 1)
    for job in range(nodes.n_jobs):
        reset(nodes.lanes[lane].scanners[0])
        reset(nodes.lanes[lane].scanners[1])
        tile = _SMALL_TILE if nodes.sizes[nodes.built[job]] < _SMALL_NODE else _LARGE_TILE
        for start in range(first, stop, tile):
            count = minimum(tile, stop - start)
            if search.builds and search.shard_places[job] == _BY_TILE:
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
    for shard in range(nodes.partition.n_shards):
        rows, n_rows = rows_of(nodes.partition, shard, nodes.built[job])
        for plane in range(words.cell_format.n_planes if n_rows else 0):
            tallies, own = _tile_tallies(search, lane, plane), words.planes[plane * words.n_rows :]
            add_rows(tallies, count, packs.codes[first:], packs.stride, own, rows, n_rows)


@inline
def _targets(nodes: NodeSearch, job: int, feature: int, plane: int) -> tuple[I64, I64]:
    """The built node's cells, and those to take them from, which may be none."""
    pool, offset = nodes.pool, plane * nodes.pool.plane_stride
    cells = cells_of(pool, nodes.built[job], feature)[offset : offset + count_cells(pool, feature)]
    if nodes.derived[job] == NO_NODE or not nodes.is_alone:
        return cells, cells[:0]
    return cells, cells_of(pool, nodes.derived[job], feature)[offset:]


@kernel
def _finish_pack(search: HistogramSearch, lane: int, job: int, pack: int, place: int) -> None:
    """Empty its tallies into its features' cells. `place` is the pack's in the tile."""
    nodes, packs = search.nodes, search.packs
    first, stop, n_cells = packs.starts[pack], packs.starts[pack + 1], padded(packs.n_codes[pack])
    for plane in range(nodes.words.cell_format.n_planes):
        tally = _tile_tallies(search, lane, plane)[place * TALLY_CELLS :]
        if search.shard_places[job] != _BY_TILE:
            tally = _shard_tallies(search, lane, job, plane)[pack * TALLY_CELLS :]
            for shard in range(nodes.partition.n_shards):
                if shard != lane:
                    other = _shard_tallies(search, shard, job, plane)[pack * TALLY_CELLS :]
                    move_tally(other, tally, n_cells)
        if stop == first + 1:
            cells, parent_cells = _targets(nodes, job, packs.features[first], plane)
            finish_tally(tally, cells, parent_cells)
            continue
        running, n_codes = search.running[2 * lane * TALLY_CELLS :], packs.n_codes[pack]
        rest = running[TALLY_CELLS:]
        finish_tally(tally, running[:n_cells], running[:0])
        for member in range(first, stop):
            cells, parent_cells = _targets(nodes, job, packs.features[member], plane)
            radix = packs.radices[member]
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
    return search.level_gains[2 * pool.offsets[feature] :][: n_sides * count_cells(pool, feature)]


@kernel
def offer_splits(search: HistogramSearch, lane: int) -> None:
    nodes = search.nodes
    shared = reset_level(nodes.lanes[lane].scanners[0])
    first, stop = share(search.packs.bins.n_features, lane, len(nodes.lanes), 1)
    for feature in range(first, stop):
        n_cells = count_cells(nodes.pool, feature)
        take_level_gains(shared, feature, level_gains_of(search, feature), n_cells)


@kernel
def _follow(search: HistogramSearch, node: int) -> None:
    nodes, pool = search.nodes, search.nodes.pool
    split = nodes.tree.nodes[node:]
    cells, n_cells = cells_of(pool, node, split[0].feature), count_cells(pool, split[0].feature)
    nodes.lanes[0].scanners[1].node = node
    follow_level(nodes.lanes[0].scanners[1], split, cells, n_cells, pool.plane_stride)

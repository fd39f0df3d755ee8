"""Searching a table that has a bin for every value. Each thread scans its own packs of features."""

from functools import partial

import numpy as np

from stagewise.data.binning import TABLE_SIZE
from stagewise.data.bins import Binning
from stagewise.data.packs import Packs
from stagewise.data.spread import Spread
from stagewise.grow.building import PLANES, Builder, add_shards, add_tile, finish_pack, tile_size
from stagewise.grow.categories import scan_levels
from stagewise.grow.exchange import exchange_histograms
from stagewise.grow.node_search import NO_NODE, NodeSearch, allowed_for, count_sides, node_of, offer
from stagewise.grow.oblivious import add_level_gains, follow_level, reset_level, take_level_gains
from stagewise.grow.partition import Partition
from stagewise.grow.pool import HistogramPool, cells_of, count_cells
from stagewise.grow.scan import Scanner, padded, reset, scan_feature
from stagewise.grow.settings import TreeSettings
from stagewise.grow.tree import OBLIVIOUS
from stagewise.runtime.kernels import inline, kernel, perform
from stagewise.runtime.spans import F64, I64, aligned_zeros
from stagewise.runtime.structs import PythonTask, Struct, Task
from stagewise.runtime.threads import run_threads, share
from stagewise.runtime.vectors import minimum


class HistogramSearch(Struct):
    nodes: NodeSearch
    binning: Binning
    packs: Packs
    builder: Builder
    builds: bool  # what the threads do in their turn
    scans: bool
    do_packs: Task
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
        n_threads = team.threads_for(packs.n_packs, 1)
        nodes = NodeSearch(partition, settings, n_features, spread, n_threads, max_jobs)
        super().__init__(nodes=nodes, packs=packs, binning=binning, builder=Builder(nodes, packs))
        nodes.edges, nodes.edge_starts = binning.tables, np.arange(n_features) * TABLE_SIZE
        first_packs = np.arange(n_threads + 1) * packs.n_packs // n_threads
        owners, n_cells = np.empty(n_features, np.int64), padded(binning.n_bins)
        owners[packs.features] = np.repeat(range(n_threads), np.diff(packs.starts[first_packs]))
        nodes.pool = HistogramPool(tree, n_cells, PLANES, owners if spread.is_alone else 0)
        nodes.do_jobs = _do_jobs.bind(self).unowned()
        self.do_packs = _do_packs.bind(self)
        self.exchanging = None
        if not spread.is_alone:
            room = np.empty(PLANES * max_jobs * n_cells.sum(), np.int64)
            self.exchanging = PythonTask(partial(exchange_histograms, nodes, spread, room))
            self.exchange = self.exchanging
        if tree.growth == OBLIVIOUS:
            self.level_gains = aligned_zeros(2 * n_cells.sum(), np.float64)
            self.gain_starts, in_order = np.empty(n_features, np.int64), n_cells[packs.features]
            self.gain_starts[packs.features] = 2 * (np.cumsum(in_order) - in_order)
            nodes.offer_splits = offer_splits.bind(self).unowned()
            nodes.follow_split = _follow.bind(self).unowned()


@kernel
def _do_jobs(search: HistogramSearch, unused: int) -> None:
    nodes = search.nodes
    add_shards(search.builder)
    search.builds, search.scans = True, nodes.is_alone
    run_threads(nodes.team, search.do_packs, len(nodes.threads))
    if not nodes.is_alone:
        perform(search.exchange, 0)
        search.builds, search.scans = False, True
        run_threads(nodes.team, search.do_packs, len(nodes.threads))


@inline
def packs_of(search: HistogramSearch, thread: int) -> tuple[int, int]:
    if search.nodes.team.is_resting:  # then one scan, with one bar to pass, is quicker
        return 0, 0 if thread else search.packs.n_packs
    return share(search.packs.n_packs, thread, len(search.nodes.threads), 1)


@inline
def _turn_to(nodes: NodeSearch, scanner: Scanner, node: int) -> None:
    scanner.node = node
    scanner.has_few_rows = (
        nodes.is_alone and nodes.sizes[node] < 1 << scanner.cell_format.count_bits
    )
    reset(scanner)


@kernel
def _do_packs(search: HistogramSearch, thread: int) -> None:
    nodes, packs = search.nodes, search.packs
    first, stop = packs_of(search, thread)
    for job in range(nodes.n_jobs):
        for side in range(count_sides(nodes, job)):
            _turn_to(nodes, nodes.threads[thread].scanners[side], node_of(nodes, job, side))
        tile = tile_size(search.builder, job)
        for start in range(first, stop, tile):
            count = minimum(tile, stop - start)
            if search.builds:
                add_tile(search.builder, thread, job, start, count)
            for pack in range(start, start + count):
                if search.builds:
                    finish_pack(search.builder, thread, job, pack, pack - start)
                for member in range(packs.starts[pack], packs.starts[pack + 1] * search.scans):
                    _scan_feature(search, thread, job, packs.features[member])
        offer(nodes.threads[thread], job)


@kernel
def _scan_feature(search: HistogramSearch, number: int, job: int, feature: int) -> None:
    nodes, pool = search.nodes, search.nodes.pool
    thread, n_cells = nodes.threads[number], count_cells(pool, feature)
    for turn in range(count_sides(nodes, job)):
        # A level's gains are summed in the nodes' order, whichever of them was built.
        side = turn ^ (NO_NODE < nodes.derived[job] < nodes.built[job])
        node = node_of(nodes, job, side)
        if allowed_for(nodes, job, side)[feature] and nodes.tree.nodes[node].is_open:
            scanner, cells = thread.scanners[side], cells_of(pool, node, feature)
            scanner.feature = feature
            if nodes.tree.growth == OBLIVIOUS:
                gains = level_gains_of(search, feature)
                add_level_gains(scanner, gains, cells, n_cells, pool.plane_stride)
            elif search.binning.is_categorical[feature]:
                scan_levels(scanner, thread.sorter, feature, cells, n_cells, pool.plane_stride)
            else:
                scan_feature(scanner, feature, cells, n_cells, pool.plane_stride)


@inline
def level_gains_of(search: HistogramSearch, feature: int) -> F64:
    pool, n_sides = search.nodes.pool, 2 if search.packs.bins.has_missing[feature] else 1
    return search.level_gains[search.gain_starts[feature] :][: n_sides * count_cells(pool, feature)]


@kernel
def offer_splits(search: HistogramSearch, thread: int) -> None:
    nodes = search.nodes
    shared = reset_level(nodes.threads[thread].scanners[0])
    first, stop = packs_of(search, thread)
    for member in range(search.packs.starts[first], search.packs.starts[stop]):
        feature = search.packs.features[member]
        n_cells = count_cells(nodes.pool, feature)
        take_level_gains(shared, feature, level_gains_of(search, feature), n_cells)


@kernel
def _follow(search: HistogramSearch, node: int) -> None:
    nodes, pool = search.nodes, search.nodes.pool
    split = nodes.tree.nodes[node:]
    cells, n_cells = cells_of(pool, node, split[0].feature), count_cells(pool, split[0].feature)
    scanner = nodes.threads[0].scanners[1]
    _turn_to(nodes, scanner, node)
    follow_level(scanner, split, cells, n_cells, pool.plane_stride)

"""A node's histogram from its rows' entries. One thread scans each bundle."""

import numpy as np

from stagewise.data.entry_bins import EntryBinning, EntryBins
from stagewise.grow.bundles import Bundle, deal_features, list_cells
from stagewise.grow.entry_bounds import add_gain_changes
from stagewise.grow.entry_scan import BundleScan, scan_bundle
from stagewise.grow.entry_tally import Tally, add_entries, take_marked_lines
from stagewise.grow.histograms import move_tally
from stagewise.grow.node_search import NO_NODE, NodeSearch, offer
from stagewise.grow.partition import rows_of
from stagewise.grow.pool import HistogramPool, cells_of
from stagewise.grow.scan import LANES, reset
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I32, I64, prefetch
from stagewise.runtime.structs import Struct, Structs, Task
from stagewise.runtime.threads import SUM_BLOCK, run_threads
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import splat

# A histogram is kept if it has at most so many cells for each entry of its node, so that all kept
# histograms together follow the table's entries.
_CELLS_PER_ENTRY = 3


class _Thread(Struct):
    scan: BundleScan
    tallies: Structs[Tally]  # its own, and then those of the shards after the first
    all_lines: I32
    touched_lines: I32

    def __init__(self, scan: BundleScan, n_tallies: int) -> None:
        n_lines = len(scan.bundle.band_of_line)
        super().__init__(
            scan=scan,
            tallies=Structs(Tally(scan.bundle) for _ in range(n_tallies)),
            all_lines=np.arange(n_lines, dtype=np.int32),
            touched_lines=np.empty(n_lines, np.int32),
        )


class EntrySearch(Struct):
    nodes: NodeSearch
    threads: Structs[_Thread]
    least_sharded_rows: int
    is_sharded: bool  # the job in hand
    add_shard: Task
    do_bundle: Task

    def __init__(self, nodes: NodeSearch, table: EntryBins, binning: EntryBinning) -> None:
        shares = deal_features(table, len(nodes.threads))
        bundles = [Bundle(table, binning, own) for own in shares]
        n_cells = np.array([len(bundle.band_of_line) * LANES for bundle in bundles])
        nodes.pool = HistogramPool(
            nodes.tree, n_cells, 2, np.arange(len(bundles)), holds_levels=False
        )
        rows_per_cell = table.n_rows / max(int(table.starts[-1]), 1)
        nodes.pool.least_rows = int(n_cells.sum() * rows_per_cell / _CELLS_PER_ENTRY)
        # With fewer bundles than threads, the threads share the rows of a large node.
        n_shards = nodes.partition.n_shards
        least = max(int(n_cells.sum() * rows_per_cell * n_shards), SUM_BLOCK)
        is_sharded = len(bundles) < n_shards and least <= table.n_rows
        n_tallies = n_shards if is_sharded else 1
        threads = Structs(
            _Thread(BundleScan(nodes, thread, own, binning.is_categorical), n_tallies)
            for thread, own in enumerate(bundles)
        )
        super().__init__(nodes=nodes, threads=threads)
        self.least_sharded_rows = least if is_sharded else table.n_rows + 1
        run_threads(nodes.team, _list_cells.bind(self), len(threads))
        self.add_shard, self.do_bundle = _add_shard.bind(self), _do_bundle.bind(self)
        nodes.do_jobs = _do_job.bind(self).unowned()


@kernel
def _list_cells(search: EntrySearch, thread: int) -> None:
    list_cells(search.threads[thread].scan.bundle)


@kernel
def _do_job(search: EntrySearch, unused: int) -> None:
    nodes = search.nodes
    search.is_sharded = nodes.sizes[nodes.built[0]] >= search.least_sharded_rows
    if search.is_sharded:
        run_threads(nodes.team, search.add_shard, nodes.partition.n_shards)
    run_threads(nodes.team, search.do_bundle, len(search.threads))


@kernel
def _add_shard(search: EntrySearch, shard: int) -> None:
    rows, n_rows = rows_of(search.nodes.partition, shard, search.nodes.built[0])
    for thread in range(len(search.threads)):
        add_entries(search.threads[thread].tallies[shard], search.nodes.words, rows, n_rows, False)


@kernel
def _do_bundle(search: EntrySearch, thread_number: int) -> None:
    nodes, pool, thread = search.nodes, search.nodes.pool, search.threads[thread_number]
    built, derived, tally = nodes.built[0], nodes.derived[0], thread.tallies[0]
    n_planes, lines = nodes.words.cell_format.n_planes, thread.all_lines
    is_kept = nodes.sizes[built] >= pool.least_rows  # as every sharded node is
    for shard in range(nodes.partition.n_shards):
        if not search.is_sharded:
            rows, n_rows = rows_of(nodes.partition, shard, built)
            add_entries(tally, nodes.words, rows, n_rows, not is_kept)
        elif shard:
            move_tally(thread.tallies[shard].cells, tally.cells, n_planes * tally.n_cells)
    if not is_kept:
        lines = thread.touched_lines[: take_marked_lines(tally, thread.touched_lines)]

    reset(nodes.threads[thread_number].scanners[0])
    reset(nodes.threads[thread_number].scanners[1])
    if nodes.tree.nodes[built].is_open:
        _scan(thread.scan, 0, tally.cells, tally.n_cells, lines)
    none = tally.cells[:0]
    for plane in range(n_planes):
        offset = plane * pool.plane_stride
        kept = cells_of(pool, built, thread_number)[offset:] if is_kept else none
        parent = cells_of(pool, derived, thread_number)[offset:] if derived != NO_NODE else none
        _empty_tally(tally.cells[plane * tally.n_cells :], lines, kept, parent)
    if derived != NO_NODE:
        cells = cells_of(pool, derived, thread_number)
        _scan(thread.scan, 1, cells, pool.plane_stride, thread.all_lines)
    offer(nodes.threads[thread_number], 0)


@kernel
def _scan(scan: BundleScan, side: int, cells: I64, stride: int, lines: I32) -> None:
    if len(scan.changes):
        add_gain_changes(scan, side, cells, stride, lines)
    else:
        scan_bundle(scan, side, cells, stride, lines)


@kernel
def _empty_tally(tally: I64, lines: I32, kept: I64, parent: I64) -> None:
    """Copy it to `kept` and take it from `parent`, unless they are empty."""
    for index in range(len(lines)):
        if len(parent) and index + 16 < len(lines):
            prefetch(parent, lines[index + 16] * LANES)
        start = lines[index] * LANES
        own = load(tally, start, LANES)
        store(tally, start, splat(0, np.int64, LANES))
        if len(kept):
            store(kept, start, own)
        if len(parent):
            store(parent, start, load(parent, start, LANES) - own)

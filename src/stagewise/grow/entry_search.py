"""A node's histogram from its rows' entries. Each thread adds and scans one bundle."""

import numpy as np

from stagewise.data.entry_bins import EntryBinning, EntryBins
from stagewise.grow.bundles import (
    Bundle,
    add_entries,
    deal_features,
    list_cells,
    mark_lines,
    take_marked_lines,
)
from stagewise.grow.entry_scan import BundleScan, scan_bundle
from stagewise.grow.node_search import NO_NODE, NodeSearch, offer
from stagewise.grow.partition import rows_of
from stagewise.grow.pool import HistogramPool, cells_of
from stagewise.grow.scan import LANES, reset
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I32, I64, aligned_zeros, prefetch
from stagewise.runtime.structs import Struct, Structs, Task
from stagewise.runtime.threads import run_lanes
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import splat

# A histogram is kept if it has at most so many cells for each entry of its node, so that all kept
# histograms together follow the table's entries.
_CELLS_PER_ENTRY = 3


class _Lane(Struct):
    scan: BundleScan
    tally: I64  # by plane; all zero between nodes
    all_lines: I32
    touched_lines: I32

    def __init__(self, scan: BundleScan) -> None:
        n_lines = len(scan.bundle.band_of_line)
        super().__init__(
            scan=scan,
            tally=aligned_zeros((scan.nodes.tree.width + 1) * n_lines * LANES, np.int64),
            all_lines=np.arange(n_lines, dtype=np.int32),
            touched_lines=np.empty(n_lines, np.int32),
        )


class EntrySearch(Struct):
    nodes: NodeSearch
    lanes: Structs[_Lane]
    do_bundle: Task

    def __init__(self, nodes: NodeSearch, table: EntryBins, binning: EntryBinning) -> None:
        shares = deal_features(table, binning, len(nodes.lanes))
        lanes = Structs(
            _Lane(BundleScan(nodes, lane, Bundle(table, binning, own), binning.is_categorical))
            for lane, own in enumerate(shares)
        )
        super().__init__(nodes=nodes, lanes=lanes)
        run_lanes(nodes.team, _list_cells.bind(self), len(lanes))
        n_cells = np.array([len(lane.all_lines) * LANES for lane in lanes])
        nodes.pool = HistogramPool(nodes.tree, n_cells, nodes.tree.width + 1)
        entries_per_row = max(int(table.starts[-1]), 1) / table.n_rows
        nodes.pool.least_rows = int(n_cells.sum() / (_CELLS_PER_ENTRY * entries_per_row))
        nodes.do_jobs, self.do_bundle = _do_job.bind(self).unowned(), _do_bundle.bind(self)


@kernel
def _list_cells(search: EntrySearch, lane: int) -> None:
    list_cells(search.lanes[lane].scan.bundle)


@kernel
def _do_job(search: EntrySearch, unused: int) -> None:
    run_lanes(search.nodes.team, search.do_bundle, len(search.lanes))


@kernel
def _do_bundle(search: EntrySearch, lane_number: int) -> None:
    nodes, pool, lane = search.nodes, search.nodes.pool, search.lanes[lane_number]
    bundle, words, stride = lane.scan.bundle, nodes.words, len(lane.all_lines) * LANES
    is_kept = nodes.sizes[nodes.built[0]] >= pool.least_rows
    for shard in range(nodes.partition.n_shards):
        rows, n_rows = rows_of(nodes.partition, shard, nodes.built[0])
        for plane in range(words.cell_format.n_planes):
            own = words.planes[plane * words.n_rows :]
            add_entries(bundle, lane.tally[plane * stride :], own, rows, n_rows)
        if not is_kept:
            mark_lines(bundle, rows[:n_rows])
    lines = lane.all_lines
    if not is_kept:
        lines = lane.touched_lines[: take_marked_lines(bundle, lane.touched_lines)]

    reset(nodes.lanes[lane_number].scanners[0])
    reset(nodes.lanes[lane_number].scanners[1])
    if nodes.tree.nodes[nodes.built[0]].is_open:
        scan_bundle(lane.scan, 0, lane.tally, stride, lines)
    none = lane.tally[:0]
    for plane in range(words.cell_format.n_planes):
        offset = plane * pool.plane_stride
        kept = cells_of(pool, nodes.built[0], lane_number)[offset:] if is_kept else none
        has_parent = nodes.derived[0] != NO_NODE
        parent = cells_of(pool, nodes.derived[0], lane_number)[offset:] if has_parent else none
        _empty_tally(lane.tally[plane * stride :], lines, kept, parent)
    if nodes.derived[0] != NO_NODE:
        cells = cells_of(pool, nodes.derived[0], lane_number)
        scan_bundle(lane.scan, 1, cells, pool.plane_stride, lane.all_lines)
    offer(nodes.lanes[lane_number], 0)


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

"""An oblivious tree's level from a table's entries, one feature at a time.

A whole level's histograms would outgrow the entries. So each row is labelled with its node, and a
feature is added up and scanned only in the nodes that hold some of its entries.
"""

import numpy as np

from stagewise.data.entry_bins import EntryBinning, EntryBins
from stagewise.grow.entry_scan import FEATURE_CELLS, finish_entries
from stagewise.grow.node_search import NodeSearch, allowed_for, count_sides, node_of
from stagewise.grow.oblivious import add_level_gains, follow_level, reset_level, take_level_gains
from stagewise.grow.partition import rows_of
from stagewise.grow.pool import HistogramPool
from stagewise.grow.scan import LANES, padded
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import F64, I32, I64, aligned_zeros
from stagewise.runtime.structs import Struct, Structs
from stagewise.runtime.vectors import lowest_one


class _Lane(Struct):
    first: int  # its features
    stop: int
    tallies: I64  # by place, then by plane; all zero between features
    touched: I64  # a bit for each place
    running: I64  # by plane
    gains: F64


class EntryLevels(Struct):
    """The open nodes of a level take places 0, 1, 2, ... in the order of their jobs."""

    nodes: NodeSearch
    table: EntryBins
    n_bins: I64
    lanes: Structs[_Lane]
    labels: I64  # by row: its node's place plus `first_label`, or less if it is in no open node
    first_label: int
    next_label: int
    level_start: int  # the first node of the level that has these labels
    places: I32  # by node
    occupants: I32  # by place
    totals: I64  # by place, then by plane

    def __init__(self, nodes: NodeSearch, table: EntryBins, binning: EntryBinning) -> None:
        super().__init__(nodes=nodes, table=table, n_bins=binning.n_bins)
        tree, n_lanes = nodes.tree, len(nodes.lanes)
        n_places, max_planes = tree.max_leaves, tree.width + 1
        work = np.cumsum(np.minimum(np.diff(table.starts), 1) * binning.n_bins * 8)
        work += table.starts[1:]
        bounds = [0, *work.searchsorted(np.arange(1, n_lanes) * work[-1] / n_lanes), len(work)]
        self.lanes = Structs(
            _Lane(
                first=int(bounds[lane]),
                stop=int(bounds[lane + 1]),
                tallies=aligned_zeros(n_places * max_planes * FEATURE_CELLS, np.int64),
                touched=aligned_zeros(n_places // 64 + LANES, np.int64),
                running=aligned_zeros(max_planes * FEATURE_CELLS, np.int64),
                gains=aligned_zeros(2 * FEATURE_CELLS, np.float64),
            )
            for lane in range(n_lanes)
        )
        self.labels = np.full(table.n_rows, -1, np.int64)
        self.places, self.occupants = np.zeros((2, len(tree.nodes)), np.int32)
        self.totals = np.zeros(n_places * max_planes, np.int64)
        nodes.pool = HistogramPool(tree, np.array([LANES]), 1)  # stays empty
        nodes.do_jobs = _label_rows.bind(self).unowned()
        nodes.offer_splits, nodes.follow_split = (
            _offer_splits.bind(self).unowned(),
            _follow.bind(self).unowned(),
        )


@kernel
def _label_rows(levels: EntryLevels, unused: int) -> None:
    nodes, words = levels.nodes, levels.nodes.words
    n_planes = words.cell_format.n_planes
    if nodes.built[0] == 0 or nodes.tree.first_new != levels.level_start:
        levels.first_label, levels.level_start = levels.next_label, nodes.tree.first_new
    for side in range(count_sides(nodes, 0)):
        node, label = node_of(nodes, 0, side), levels.next_label
        if not nodes.tree.nodes[node].is_open:
            continue
        levels.places[node], levels.next_label = label - levels.first_label, label + 1
        levels.occupants[levels.places[node]] = node
        for plane in range(n_planes):
            own, total = words.planes[plane * words.n_rows :], 0
            for shard in range(nodes.partition.n_shards):
                rows, n_rows = rows_of(nodes.partition, shard, node)
                for index in range(n_rows):
                    levels.labels[rows[index]] = label
                    total += own[rows[index]]
            levels.totals[levels.places[node] * n_planes + plane] = total


@kernel
def _add_feature(levels: EntryLevels, lane: _Lane, feature: int, first: int, stop: int) -> None:
    """Tally the feature's entries in the places from `first` to `stop`."""
    table, words, first_label = levels.table, levels.nodes.words, levels.first_label
    n_planes, n_cells = words.cell_format.n_planes, padded(levels.n_bins[feature])
    for entry in range(table.starts[feature], table.starts[feature + 1]):
        row = table.rows[entry]
        place = levels.labels[row] - first_label
        if first <= place < stop:
            lane.touched[place >> 6] |= 1 << (place & 63)
            for plane in range(n_planes):
                cell = (place * n_planes + plane) * n_cells + table.bins[entry]
                lane.tallies[cell] += words.planes[plane * words.n_rows + row]


@kernel
def _finish_place(levels: EntryLevels, lane: _Lane, feature: int, place: int) -> None:
    n_planes, n_cells = levels.nodes.words.cell_format.n_planes, padded(levels.n_bins[feature])
    lane.touched[place >> 6] &= ~(1 << (place & 63))
    for plane in range(n_planes):
        own, running = place * n_planes + plane, lane.running[plane * FEATURE_CELLS :][:n_cells]
        common = levels.table.common[feature]
        finish_entries(lane.tallies[own * n_cells :], common, levels.totals[own], running)


@kernel
def _offer_splits(levels: EntryLevels, lane_number: int) -> None:
    table, lane = levels.table, levels.lanes[lane_number]
    n_places = levels.next_label - levels.first_label
    scanners = levels.nodes.lanes[lane_number].scanners
    shared = reset_level(scanners[0])
    for feature in range(lane.first, lane.stop):
        is_empty = table.starts[feature] == table.starts[feature + 1]
        if is_empty or not allowed_for(levels.nodes, 0, 0)[feature]:
            continue
        _add_feature(levels, lane, feature, 0, n_places)
        n_cells = padded(levels.n_bins[feature])
        gains = lane.gains[: n_cells * (1 + table.has_missing[feature])]
        for word in range((n_places + 63) >> 6):
            while lane.touched[word]:
                place = 64 * word + lowest_one(lane.touched[word])
                _finish_place(levels, lane, feature, place)
                scanners[1].node, scanners[1].feature = levels.occupants[place], feature
                add_level_gains(scanners[1], gains, lane.running, n_cells, FEATURE_CELLS)
        take_level_gains(shared, feature, gains, n_cells)


@kernel
def _follow(levels: EntryLevels, node: int) -> None:
    split, lane, place = levels.nodes.tree.nodes[node:], levels.lanes[0], levels.places[node]
    feature, scanner = split[0].feature, levels.nodes.lanes[0].scanners[1]
    _add_feature(levels, lane, feature, place, place + 1)
    _finish_place(levels, lane, feature, place)
    scanner.node = node
    follow_level(scanner, split, lane.running, padded(levels.n_bins[feature]), FEATURE_CELLS)

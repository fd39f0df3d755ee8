"""An oblivious tree's level from a table's entries, one feature at a time.

A whole level's histograms would outgrow the entries, so they only leave a bound for each feature.
Each row is labelled with its node. The few features that may win are then added up again, and
scanned in the nodes that hold some of their entries.
"""

import numpy as np

from stagewise.data.entry_bins import EntryBinning, EntryBins
from stagewise.grow.entry_bounds import take_bounds
from stagewise.grow.entry_scan import FEATURE_CELLS, finish_entries
from stagewise.grow.entry_search import EntrySearch
from stagewise.grow.node_search import NodeSearch, allowed_for, count_sides, node_of
from stagewise.grow.oblivious import add_level_gains, follow_level, reset_level, take_level_gains
from stagewise.grow.partition import rows_of
from stagewise.grow.scan import LANES, padded
from stagewise.runtime.kernels import kernel, perform
from stagewise.runtime.spans import F64, I32, I64, U8, aligned_zeros
from stagewise.runtime.structs import Struct, Structs, Task
from stagewise.runtime.vector_memory import load
from stagewise.runtime.vectors import lowest_one, mask_bits, maximum

_PLACE_CELLS = 2 * FEATURE_CELLS + LANES  # at a power of two, places would share the cache's sets


class _Thread(Struct):
    bounds: F64  # by member of its bundle
    order: I64  # of the members, by feature
    tallies: I64  # by place, then by plane; all zero between features, but for place 0
    touched: U8  # by place
    running: I64  # by plane
    gains: F64


class EntryLevels(Struct):
    """The open nodes of a level take places 1, 2, ... in the order of their jobs.

    Other rows are added to place 0, which spares a branch.
    """

    nodes: NodeSearch
    search: EntrySearch
    do_job: Task
    table: EntryBins
    n_bins: I64
    threads: Structs[_Thread]
    labels: I64  # by row: its node's place plus `no_label`; at most that if in no open node
    no_label: int
    last_label: int
    is_followed: bool  # the level's split has been tallied again
    level_start: int  # the first node of the level that has these labels
    places: I32  # by node
    occupants: I32  # by place
    totals: I64  # by place, then by plane

    def __init__(self, nodes: NodeSearch, table: EntryBins, binning: EntryBinning) -> None:
        super().__init__(nodes=nodes, table=table, n_bins=binning.n_bins)
        self.search, tree = EntrySearch(nodes, table, binning), nodes.tree
        self.do_job, n_places = nodes.do_jobs, tree.max_leaves + 1
        self.threads = Structs(
            _Thread(
                bounds=np.zeros(len(thread.scan.bundle.features)),
                order=np.argsort(thread.scan.bundle.features),
                tallies=aligned_zeros(n_places * _PLACE_CELLS, np.int64),
                touched=aligned_zeros(n_places + 64, np.uint8),
                running=aligned_zeros(2 * FEATURE_CELLS, np.int64),
                gains=aligned_zeros(2 * FEATURE_CELLS, np.float64),
            )
            for thread in self.search.threads
        )
        self.labels = np.full(table.n_rows, -1, np.int64)
        self.places, self.occupants = np.zeros((2, len(tree.nodes) + 1), np.int32)
        self.totals = np.zeros(2 * n_places, np.int64)
        nodes.do_jobs = _do_job.bind(self).unowned()
        nodes.offer_splits, nodes.follow_split = (
            _offer_splits.bind(self).unowned(),
            _follow.bind(self).unowned(),
        )


@kernel
def _do_job(levels: EntryLevels, unused: int) -> None:
    nodes, words = levels.nodes, levels.nodes.words
    n_planes = words.cell_format.n_planes
    perform(levels.do_job, 0)
    if nodes.built[0] == 0 or nodes.tree.first_new != levels.level_start:
        levels.no_label, levels.level_start = levels.last_label, nodes.tree.first_new
        levels.is_followed = False
    for side in range(count_sides(nodes, 0)):
        node, label = node_of(nodes, 0, side), levels.last_label + 1
        if not nodes.tree.nodes[node].is_open:
            continue
        levels.places[node], levels.last_label = label - levels.no_label, label
        levels.occupants[levels.places[node]] = node
        for plane in range(n_planes):
            own, total = words.planes[plane * words.n_rows :], 0
            for shard in range(nodes.partition.n_shards):
                rows, n_rows = rows_of(nodes.partition, shard, node)
                for index in range(n_rows):
                    levels.labels[rows[index]] = label
                    total += own[rows[index]]
            levels.totals[2 * levels.places[node] + plane] = total


@kernel
def _add_feature(levels: EntryLevels, thread: _Thread, feature: int) -> None:
    table, words, labels = levels.table, levels.nodes.words, levels.labels
    first, stop, no_label = table.starts[feature], table.starts[feature + 1], levels.no_label
    rows, bins, touched = table.rows[first:stop], table.bins[first:stop], thread.touched
    for plane in range(words.cell_format.n_planes):
        tallies, own = thread.tallies[plane * FEATURE_CELLS :], words.planes[plane * words.n_rows :]
        for entry in range(len(rows)):
            place = maximum(labels[rows[entry]] - no_label, 0)
            tallies[place * _PLACE_CELLS + bins[entry]] += own[rows[entry]]
            touched[place] = 1
    touched[0] = 0


@kernel
def _finish_place(levels: EntryLevels, thread: _Thread, feature: int, place: int) -> None:
    n_cells, thread.touched[place] = padded(levels.n_bins[feature]), 0
    for plane in range(levels.nodes.words.cell_format.n_planes):
        tally = thread.tallies[place * _PLACE_CELLS + plane * FEATURE_CELLS :]
        running, total = thread.running[plane * FEATURE_CELLS :], levels.totals[2 * place + plane]
        finish_entries(tally, levels.table.common[feature], total, running[:n_cells])


@kernel
def _offer_splits(levels: EntryLevels, thread_number: int) -> None:
    thread, scan = levels.threads[thread_number], levels.search.threads[thread_number].scan
    bounds, features, scanner = (
        thread.bounds,
        scan.bundle.features,
        scan.nodes.threads[thread_number].scanners[0],
    )
    take_bounds(scan, bounds)
    likeliest, highest = 0, 0.0
    for member in range(len(bounds)):
        if not allowed_for(levels.nodes, 0, 0)[features[member]]:
            bounds[member] = 0.0
        if highest < bounds[member] < np.inf:
            likeliest, highest = member, bounds[member]
    shared = reset_level(scanner)
    if highest > 0:
        _scan_feature(levels, thread_number, features[likeliest])
    least_gain = shared[0].gain
    reset_level(scanner)  # the first of equal features must win, so they are scanned in order
    for index in range(len(bounds)):
        bound = bounds[thread.order[index]]
        if bound >= least_gain and bound > shared[0].gain:
            _scan_feature(levels, thread_number, features[thread.order[index]])


@kernel
def _scan_feature(levels: EntryLevels, thread_number: int, feature: int) -> None:
    thread, scanners = levels.threads[thread_number], levels.nodes.threads[thread_number].scanners
    _add_feature(levels, thread, feature)
    n_cells = padded(levels.n_bins[feature])
    gains = thread.gains[: n_cells * (1 + levels.table.has_missing[feature])]
    for start in range(0, levels.last_label - levels.no_label + 1, 64):
        touched = mask_bits(load(thread.touched, start, 64) != 0)
        while touched:
            place, touched = start + lowest_one(touched), touched & (touched - 1)
            _finish_place(levels, thread, feature, place)
            scanners[1].node, scanners[1].feature = levels.occupants[place], feature
            add_level_gains(scanners[1], gains, thread.running, n_cells, FEATURE_CELLS)
    take_level_gains(scanners[0].best, feature, gains, n_cells)


@kernel
def _follow(levels: EntryLevels, node: int) -> None:
    """Every open node of the level comes here, and empties its own place."""
    split, thread = levels.nodes.tree.nodes[node:], levels.threads[0]
    feature, scanner = split[0].feature, levels.nodes.threads[0].scanners[1]
    if not levels.is_followed:
        _add_feature(levels, thread, feature)
    _finish_place(levels, thread, feature, levels.places[node])
    scanner.node, levels.is_followed = node, True
    follow_level(scanner, split, thread.running, padded(levels.n_bins[feature]), FEATURE_CELLS)

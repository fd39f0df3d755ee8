"""Which new nodes get a histogram from their rows, and which from their parent's and sibling's.

A *job* is a node that is built from its rows, and perhaps its sibling, which is derived. How
histograms are laid out, added up and scanned is left to the tasks that a search is given.
"""

import numpy as np

from stagewise.data.binning import MAX_BINS
from stagewise.data.spread import Spread
from stagewise.grow.categories import LevelSorter
from stagewise.grow.cells import CellFormat, Words
from stagewise.grow.columns import ColumnSampler, allow_features, sample_tree_features
from stagewise.grow.gradients import Gradients
from stagewise.grow.interactions import make_sampler
from stagewise.grow.monotone import make_scanner
from stagewise.grow.partition import Partition, count_rows, split_rows, start_rows
from stagewise.grow.pool import NOT_KEPT, HistogramPool, clear_pool, give_up_place, take_place
from stagewise.grow.scan import Scanner
from stagewise.grow.settings import TreeSettings
from stagewise.grow.tree import (
    BIN_SET_BYTES,
    NODE,
    OBLIVIOUS,
    GrowingTree,
    Nodes,
    bin_set_of,
    least_rows_to_split,
    take_split,
)
from stagewise.model.trees import LEAF
from stagewise.runtime.kernels import inline, kernel, perform
from stagewise.runtime.spans import F64, I32, I64, U8, Bools, aligned_zeros
from stagewise.runtime.structs import Struct, Structs, Task
from stagewise.runtime.threads import Team, run_threads
from stagewise.runtime.vectors import maximum

NO_NODE = -1


class ScanThread(Struct):
    """What one thread scans with, and the best split that it found for each side of each job."""

    scanners: Structs[Scanner]  # for the node that is built, and for its sibling
    sorter: LevelSorter
    nodes: Nodes
    bin_sets: U8


class NodeSearch(Struct):
    team: Team
    tree: GrowingTree
    words: Words
    partition: Partition
    pool: HistogramPool
    columns: ColumnSampler
    threads: Structs[ScanThread]
    edges: F64  # bin b of feature f holds the values up to `edges[edge_starts[f] + b - 1]`
    edge_starts: I64
    search: Task
    is_alone: bool
    sizes: I64  # by node: its rows, which are estimated where other processes hold some
    # The jobs in hand:
    n_jobs: int
    built: I32
    derived: I32
    allowed: Bools  # by job, then by side, then by feature
    do_jobs: Task  # calls `offer` for each job on each thread, unless the tree is oblivious
    # Of an oblivious tree, once a level's jobs are done:
    offer_splits: Task  # leaves a thread's best split for the level in its first scanner
    follow_split: Task  # given a node that has a copy of the level's split, calls `follow_level`

    def __init__(
        self,
        partition: Partition,
        settings: TreeSettings,
        n_features: int,
        spread: Spread,
        n_threads: int,
        max_jobs: int = 1,
    ) -> None:
        tree, team, n_rows = partition.tree, partition.team, spread.count(partition.n_rows)
        super().__init__(team=team, tree=tree, partition=partition, is_alone=spread.is_alone)
        cell_format = CellFormat(settings, n_rows, 1)
        self.words = Words(cell_format, partition.n_rows)
        self.columns = make_sampler(settings, n_features, tree)
        self.sizes = np.full(len(tree.nodes), n_rows)
        self.built, self.derived = np.zeros((2, max_jobs), np.int32)
        partition.wanted = self.built
        self.allowed = np.ones(2 * max_jobs * n_features, np.bool_)
        self.threads = Structs(
            ScanThread(
                scanners=Structs(
                    make_scanner(cell_format, MAX_BINS + 1, tree, settings) for _ in range(2)
                ),
                sorter=LevelSorter(2),
                nodes=aligned_zeros(2 * max_jobs, NODE),
                bin_sets=aligned_zeros(2 * max_jobs * BIN_SET_BYTES, np.uint8),
            )
            for _ in range(n_threads)
        )
        self.search = (_search_level if tree.growth == OBLIVIOUS else _search_new_nodes).bind(self)

    def start_tree(self, gradients: Gradients, key: int) -> None:
        """After this, the grower can call `search`."""
        self.words.fill(gradients, key)
        self.partition.tree, self.partition.weight = self.tree, gradients.sample


@inline
def count_sides(search: NodeSearch, job: int) -> int:
    return 1 if search.derived[job] == NO_NODE else 2


@inline
def node_of(search: NodeSearch, job: int, side: int) -> int:
    return search.derived[job] if side else search.built[job]


@inline
def allowed_for(search: NodeSearch, job: int, side: int) -> Bools:
    return search.allowed[(2 * job + side) * search.columns.n_features :]


@kernel
def offer(thread: ScanThread, job: int) -> None:
    """Keep the scanners' best splits as the thread's for this job."""
    for side in range(2):
        scanner = thread.scanners[side]
        take_split(thread, 2 * job + side, scanner.best, scanner.best_bin_set)


@kernel
def _search_new_nodes(search: NodeSearch, unused: int) -> None:
    tree, partition, pool, sizes = search.tree, search.partition, search.pool, search.sizes
    if tree.first_new == 0:
        sample_tree_features(search.columns, search.words.cell_format.key)
        clear_pool(pool)
        start_rows(partition)
        if search.is_alone:
            sizes[0] = count_rows(partition, 0)
        _add_job(search, 0, NO_NODE)
    else:
        split_rows(partition)
    for left in range(tree.first_new or tree.n_nodes, tree.n_nodes, 2):
        parent = tree.nodes[left].parent
        pool.places[left] = pool.places[left + 1] = NOT_KEPT
        if tree.nodes[left].is_open:
            _size_children(search, parent)
            small, large = (left, left + 1) if sizes[left] <= sizes[left + 1] else (left + 1, left)
            if tree.nodes[large].is_open and pool.places[parent] != NOT_KEPT:
                pool.places[large], pool.places[parent] = pool.places[parent], NOT_KEPT
                _add_job(search, small, large)
            else:
                for child in range(left, left + 2):
                    if tree.nodes[child].is_open:
                        _add_job(search, child, NO_NODE)
        give_up_place(pool, parent)
    _do_jobs(search)


@kernel
def _size_children(search: NodeSearch, parent: int) -> None:
    """Counting all processes' rows would take an exchange, so their hessians stand in.

    A child that seems larger than it is stays open, and its scan finds no valid cut.
    """
    tree, node = search.tree, search.tree.nodes[parent]
    least_rows = least_rows_to_split(tree, search.words.cell_format.min_rows)
    for child in range(node.left, node.left + 2):
        size = count_rows(search.partition, child)
        if not search.is_alone:
            share = node.left_share if child == node.left else 1 - node.left_share
            size = maximum(int(share * search.sizes[parent]), least_rows if share else 0)
        search.sizes[child], tree.nodes[child].is_open = size, size >= least_rows


@kernel
def _add_job(search: NodeSearch, built: int, derived: int) -> None:
    if search.n_jobs == len(search.built) or search.pool.n_free == 0:
        _do_jobs(search)
    tree, job = search.tree, search.n_jobs
    take_place(search.pool, built)
    search.built[job], search.derived[job], search.n_jobs = built, derived, job + 1
    for side in range(count_sides(search, job)):
        node = tree.first_new if tree.growth == OBLIVIOUS else node_of(search, job, side)
        allow_features(search.columns, tree, node, allowed_for(search, job, side))


@kernel
def _do_jobs(search: NodeSearch) -> None:
    """Leaves a place in the pool free."""
    tree, pool = search.tree, search.pool
    if search.n_jobs:
        search.partition.n_wanted = search.n_jobs
        perform(search.do_jobs, 0)
    for job in range(0 if pool.holds_levels else search.n_jobs):
        for side in range(count_sides(search, job)):
            index = node_of(search, job, side)
            node = tree.nodes[index]
            may_split = node.is_open
            if tree.growth != OBLIVIOUS:
                _take_best(search, 2 * job + side, index)
                may_split = node.feature != LEAF
            has_use = may_split and node.depth + 1 < tree.max_depth
            if not has_use or search.sizes[index] < pool.least_rows or pool.n_free == 0:
                give_up_place(pool, index)
    search.n_jobs = 0


@kernel
def _take_best(search: NodeSearch, position: int, index: int) -> None:
    """Give a node the best of the threads' splits. Of equal ones, that of the first feature."""
    node = search.tree.nodes[index]
    for number in range(len(search.threads)):
        thread = search.threads[number]
        best = thread.nodes[position]
        wins_tie = best.gain == node.gain and best.feature < node.feature
        if best.feature != LEAF and (best.gain > node.gain or wins_tie):
            take_split(search.tree, index, thread.nodes[position:], bin_set_of(thread, position))
    if node.feature != LEAF:
        node.threshold = search.edges[search.edge_starts[node.feature] + node.cut - 1]


@kernel
def _search_level(search: NodeSearch, unused: int) -> None:
    tree = search.tree
    _search_new_nodes(search, 0)
    run_threads(search.team, search.offer_splits, len(search.threads))
    for thread in range(len(search.threads)):
        offer(search.threads[thread], 0)
    for index in range(tree.first_new, tree.n_nodes):
        if tree.nodes[index].is_open:
            _take_best(search, 0, index)
        if tree.nodes[index].feature != LEAF:
            perform(search.follow_split, index)
        if tree.nodes[index].feature == LEAF:
            give_up_place(search.pool, index)

"""Which rows are in which node, while a tree grows and once it is complete."""

import numpy as np

from stagewise.grow.gradients import NO_WEIGHTS
from stagewise.grow.tree import GrowingTree
from stagewise.runtime.kernels import inline, kernel, perform
from stagewise.runtime.spans import F32, I32, Bools, aligned_zeros
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.threads import Team, run_threads

# Kernels may read this many rows past the last, to fetch ahead.
LOOK_AHEAD = 32
# A thread's share of a partition must outweigh the hand-over, of about 0.3 µs.
_LEAST_SHARE = 256
_SAME_SLOTS = np.empty(0, np.int32)


class Partition(Struct):
    """Rows are cut into one shard for each thread, and a node has a stretch of every shard.

    Subclasses keep the rows in their own way, and supply the tasks, each of which takes a shard.
    """

    team: Team
    tree: GrowingTree
    n_rows: int
    weight: F32  # rows of weight 0 are left out; empty if there are none
    n_shards: int
    rows: I32
    stretches: I32  # by shard, then by node: start and stop among `rows`
    shard_stride: int
    is_divided: Bools  # by node: it has handed its rows to its children
    is_started: bool  # the root has its rows
    parents: I32  # the nodes to divide next, each after its own parent
    n_parents: int
    slots: I32  # by row, after `route`
    final_slots: I32  # by slot of a trial tree; otherwise empty
    start_shard: Task
    split_shard: Task
    write_slots: Task
    finish_shard: Task
    # Where `rows` holds only the nodes that are asked for:
    lists_on_demand: bool
    list_shard: Task
    wanted: I32
    n_wanted: int

    def __init__(self, tree: GrowingTree, n_rows: int, team: Team) -> None:
        """Make it with the largest tree that it is to follow."""
        super().__init__(team=team, tree=tree, n_rows=n_rows, weight=NO_WEIGHTS)
        self.n_shards = team.threads_for_rows(n_rows)
        self.shard_stride = (2 * len(tree.nodes) + 31) // 32 * 32
        self.stretches = aligned_zeros(self.n_shards * self.shard_stride, np.int32)
        self.is_divided = np.zeros(len(tree.nodes), np.bool_)
        self.parents = np.zeros(tree.max_leaves, np.int32)
        self.finish_shard = _finish_shard.bind(self)
        self.final_tree = tree

    def route(self) -> None:
        """Set `slots` to each row's leaf, going on from a search that saw all the rows."""
        if not self.is_started or len(self.weight):
            self.tree, self.final_slots, self.weight = self.final_tree, _SAME_SLOTS, NO_WEIGHTS
            self.is_started = False
        _finish(self)


@inline
def stretch_of(partition: Partition, shard: int, node: int) -> I32:
    return partition.stretches[shard * partition.shard_stride + 2 * node :]


@inline
def rows_of(partition: Partition, shard: int, node: int) -> tuple[I32, int]:
    """The rows from the node's first on, and how many of them are the node's."""
    stretch = stretch_of(partition, shard, node)
    return partition.rows[stretch[0] :], stretch[1] - stretch[0]


@kernel
def count_rows(partition: Partition, node: int) -> int:
    count = 0
    for shard in range(partition.n_shards):
        stretch = stretch_of(partition, shard, node)
        count += stretch[1] - stretch[0]
    return count


@kernel
def start_rows(partition: Partition) -> None:
    partition.is_started, partition.is_divided[0] = True, False
    run_threads(partition.team, partition.start_shard, partition.n_shards)


@kernel
def split_rows(partition: Partition) -> None:
    """Give the tree's new nodes their rows, if they are open."""
    tree, n_parents, n_rows = partition.tree, 0, 0
    for left in range(tree.first_new, tree.n_nodes, 2):
        parent, is_open = tree.nodes[left].parent, tree.nodes[left].is_open
        partition.is_divided[parent], partition.parents[n_parents] = is_open, parent
        partition.is_divided[left] = partition.is_divided[left + 1] = False
        n_parents, n_rows = n_parents + is_open, n_rows + is_open * count_rows(partition, parent)
    partition.n_parents = n_parents
    if n_rows >= _LEAST_SHARE * partition.n_shards or (n_parents and partition.lists_on_demand):
        run_threads(partition.team, partition.split_shard, partition.n_shards)
    else:
        for shard in range(partition.n_shards):
            perform(partition.split_shard, shard)


@kernel
def _finish(partition: Partition) -> None:
    tree, n_parents = partition.tree, 0
    for left in range(1, tree.n_nodes, 2):
        parent = partition.parents[n_parents] = tree.nodes[left].parent
        n_parents += not (partition.is_started and partition.is_divided[parent])
    partition.n_parents = n_parents
    run_threads(partition.team, partition.finish_shard, partition.n_shards)
    partition.is_started = False


@kernel
def _finish_shard(partition: Partition, shard: int) -> None:
    if not partition.is_started:
        perform(partition.start_shard, shard)
    perform(partition.split_shard, shard)
    perform(partition.write_slots, shard)

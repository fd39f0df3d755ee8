"""The partition that suits a table of bins."""

from stagewise.data.bins import Bins
from stagewise.grow.partition import Partition
from stagewise.grow.row_lists import RowLists, split_stretch
from stagewise.grow.row_marks import MAX_SLOTS, RowMarks
from stagewise.grow.tree import GrowingTree
from stagewise.runtime.kernels import kernel
from stagewise.runtime.threads import Team


def partition_of(tree: GrowingTree, bins: Bins, team: Team) -> Partition:
    return (RowMarks if tree.max_leaves <= MAX_SLOTS else BinLists)(tree, bins, team)


class BinLists(RowLists):
    bins: Bins

    def __init__(self, tree: GrowingTree, bins: Bins, team: Team) -> None:
        super().__init__(tree, bins.n_rows, team)
        self.bins, self.split_shard = bins, _split_shard.bind(self)


@kernel
def _split_shard(partition: BinLists, shard: int) -> None:
    bins = partition.bins
    for index in range(partition.n_parents):
        parent = partition.parents[index]
        column = bins.by_column[partition.tree.nodes[parent].feature * bins.column_stride :]
        split_stretch(partition, shard, parent, column)

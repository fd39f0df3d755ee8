"""The leaf that each row reaches in a grown tree, by its values and with no bins."""

import numpy as np
from numpy.typing import NDArray

from stagewise.data.binning import MAX_BINS, MISSING_BIN, FeatureReader
from stagewise.data.features import Features
from stagewise.grow.tree import BIN_SET_BYTES, GrowingTree, in_bin_set
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import I32, span_at
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import SUM_BLOCK, Team, run_threads, share


class ValueRouter(Struct):
    tree: GrowingTree
    reader: FeatureReader
    rows: I32  # empty for all
    slots: I32
    n_threads: int

    def __init__(
        self,
        tree: GrowingTree,
        features: Features,
        rows: NDArray[np.int32] | None,
        team: Team,
    ) -> None:
        super().__init__(tree=tree, reader=FeatureReader(features))
        self.rows = np.empty(0, np.int32) if rows is None else rows
        self.slots = np.zeros(features.n_rows if rows is None else len(rows), np.int32)
        self.n_threads = team.threads_for_rows(len(self.slots))
        self._team = team

    def route(self) -> None:
        run_threads(self._team, _walk_rows.bind(self), self.n_threads)


@inline
def value_of(router: ValueRouter, feature: int, row: int) -> float:
    reader = router.reader
    position = (router.rows[row] if len(router.rows) else row) * reader.strides[feature]
    if reader.item_sizes[feature] == 4:
        return span_at(reader.addresses[feature], np.float32, position + 1)[position]
    return span_at(reader.addresses[feature], np.float64, position + 1)[position]


@kernel
def _walk_rows(router: ValueRouter, thread: int) -> None:
    tree = router.tree
    first, stop = share(len(router.slots), thread, router.n_threads, SUM_BLOCK)
    for row in range(first, stop):
        index = 0
        while tree.nodes[index].left:
            node = tree.nodes[index]
            value = value_of(router, node.feature, row)
            if node.is_categorical:
                own = int(value) + 1 if value < MAX_BINS else MISSING_BIN
                right = in_bin_set(tree.bin_sets[index * BIN_SET_BYTES :], own)
            else:
                right = (value > node.threshold) | ((value != value) & (not node.missing_left))
            index = node.left + right
        router.slots[row] = tree.nodes[index].slot

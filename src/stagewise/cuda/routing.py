"""Which node each row has reached. Rows never move: passes over them read memory in order."""

import numpy as np

from stagewise.cuda.bins import GpuBins
from stagewise.cuda.driver import Device
from stagewise.grow.tree import BIN_SET_BYTES, GrowingTree, in_bin_set, right_bins
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import I64, U8
from stagewise.runtime.structs import Struct

# A row's node takes 16 bits, whose highest value marks a row that is not in the sample.
MAX_LEAVES = 2**15
LEFT_OUT = 2**16 - 1

# A step is a node in one word: its left child (0 at a leaf), the bins that go right, whether they
# are a set, and the feature (at a leaf, the slot).
_LOW, _EXTENT, _IS_SET, _FEATURE = 16, 24, 32, 33


class Routes(Struct):
    """The device's copy of the tree so far."""

    steps: I64
    bin_sets: U8

    def __init__(self, device: Device, tree: GrowingTree) -> None:
        self._tree, self._packed = tree, np.zeros(len(tree.nodes), np.int64)
        self.steps = self._steps = device.zeros(len(tree.nodes), np.int64)
        self.bin_sets = self._bin_sets = device.zeros(len(tree.bin_sets), np.uint8)

    def update(self) -> None:
        tree = self._tree
        _pack_steps(tree, self._packed)
        self._steps.write(self._packed[: tree.n_nodes])
        if tree.has_categories:
            self._bin_sets.write(tree.bin_sets[: tree.n_nodes * BIN_SET_BYTES].copy())


@kernel
def _pack_steps(tree: GrowingTree, steps: I64) -> None:
    for index in range(tree.n_nodes):
        node = tree.nodes[index]
        low, extent = right_bins(node)
        sides = low << _LOW | (extent & 255) << _EXTENT | node.is_categorical << _IS_SET
        feature = np.int64(node.feature if node.left else node.slot) << _FEATURE
        steps[index] = node.left | sides | feature


@inline
def descend(routes: Routes, bins: GpuBins, row: int, node: int) -> tuple[int, int]:
    """The leaf that the row reaches from a node, and its slot."""
    step = routes.steps[node]
    while step & 0xFFFF:
        # Bins by column too would save 7% of a fit on 28 features, for 40% more memory.
        own = bins.by_row[row * bins.row_stride + (step >> _FEATURE)]
        if step >> _IS_SET & 1:
            goes_right = in_bin_set(routes.bin_sets[node * BIN_SET_BYTES :], own)
        else:
            goes_right = (own - (step >> _LOW)) & 255 <= step >> _EXTENT & 255
        node = (step & 0xFFFF) + goes_right
        step = routes.steps[node]
    return node, step >> _FEATURE

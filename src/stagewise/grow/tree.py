"""The tree that is being grown."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from stagewise.grow.settings import TreeSettings
from stagewise.model.trees import LEAF
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.random import random_bits
from stagewise.runtime.spans import F64, U8
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load, store

DEPTHWISE, LEAFWISE, OBLIVIOUS = range(3)
_GROWTHS = {"depthwise": DEPTHWISE, "leafwise": LEAFWISE, "oblivious": OBLIVIOUS}
MAX_OBLIVIOUS_DEPTH = 16
BIN_SET_BYTES = 32
_NO_LIMIT = 2**31 - 1

NODE = np.dtype(
    [
        ("parent", np.int32),
        ("left", np.int32),  # 0 at a leaf; the right child follows the left one
        ("depth", np.int32),
        ("slot", np.int32),  # the leaf's number: a left child takes over its parent's
        ("path", np.uint32),  # a hash of the turns that lead here, which keys the node's draws
        ("is_open", np.bool_),  # the limits allow a split, so the node is to be searched
        # The best split that the search found:
        ("is_categorical", np.bool_),
        ("missing_left", np.bool_),
        ("feature", np.int32),  # LEAF if there is none
        ("cut", np.int32),  # the last bin that goes left
        ("threshold", np.float64),
        ("gain", np.float64),
        ("middle", np.float64),  # between the sides' values, where a monotone constraint needs it
        ("left_share", np.float64),  # of the node's hessian
        # Known once the tree is complete:
        ("weight", np.float64),
    ],
    align=True,
)
Nodes = Annotated[NDArray[Any], NODE]


class GrowingTree(Struct):
    """Split s makes the nodes 2s + 1 and 2s + 2, and the leaf slot s + 1."""

    nodes: Nodes
    bin_sets: U8  # for each categorical split, the bit set of the bins that go right
    values: F64  # by slot, then by output
    width: int  # outputs
    n_nodes: int
    first_new: int  # the nodes from here on have not been searched
    growth: int
    max_depth: int
    max_leaves: int

    def __init__(
        self,
        settings: TreeSettings,
        n_rows: int,
        width: int,
        has_categories: bool,
        spare_leaves: int = 0,
    ) -> None:
        self.has_categories = has_categories
        self.set_words = BIN_SET_BYTES // 4  # of each set of levels, that the model keeps
        self.growth, self.width = _GROWTHS[settings.growth], width
        self.max_depth = settings.max_depth or _NO_LIMIT
        limit = min(settings.max_leaf_nodes or _NO_LIMIT, 2 ** min(self.max_depth, 31))
        if self.growth == OBLIVIOUS:  # each level can leave an empty leaf beside every full one
            self.max_leaves = min(limit, n_rows * MAX_OBLIVIOUS_DEPTH)
        else:
            self.max_leaves = min(limit, max(n_rows // settings.min_samples_leaf, 1))
        if self.growth == LEAFWISE and not settings.max_leaf_nodes:
            self.growth = DEPTHWISE  # the same tree, with no search for the best leaf
        self.max_leaves += spare_leaves
        self.nodes = np.zeros(2 * self.max_leaves - 1, NODE)
        self.node_bytes = self.nodes.view(np.uint8)  # records are slow to slice and copy
        self.bin_sets = np.zeros(len(self.nodes) * BIN_SET_BYTES, np.uint8)
        self.values = np.zeros(self.max_leaves * width)


@inline
def count_leaves(tree: GrowingTree) -> int:
    return (tree.n_nodes + 1) // 2


@inline
def right_bins(node: Any) -> tuple[int, int]:
    """A numeric split sends the bins from `low` to `low + extent`, modulo 256, to the right."""
    return (node.cut + 1) & 255, 255 - node.cut - node.missing_left


@inline
def in_bin_set(bin_set: U8, number: int) -> bool:
    return bin_set[number >> 3] >> (number & 7) & 1 == 1


@kernel
def add_node(tree: GrowingTree, parent: int, depth: int, slot: int) -> None:
    node = tree.nodes[tree.n_nodes]
    node.parent, node.left, node.depth, node.slot = parent, 0, depth, slot
    node.feature, node.gain, node.is_open = LEAF, 0.0, depth < tree.max_depth
    node.path = random_bits(tree.nodes[parent].path, 1 + (tree.n_nodes & 1)) if depth else 0
    tree.n_nodes += 1


@inline
def bin_set_of(tree: Any, index: int) -> U8:
    return tree.bin_sets[index * BIN_SET_BYTES :]


@kernel
def copy_split(source: Nodes, source_set: U8, target: Nodes, target_set: U8) -> None:
    split, node = source[0], target[0]
    node.feature, node.cut, node.threshold = split.feature, split.cut, split.threshold
    node.is_categorical, node.missing_left = split.is_categorical, split.missing_left
    node.gain, node.middle, node.left_share = split.gain, split.middle, split.left_share
    if split.is_categorical:
        store(target_set, 0, load(source_set, 0, BIN_SET_BYTES))


@inline
def take_split(tree: Any, index: int, source: Nodes, source_set: U8) -> None:
    copy_split(source, source_set, tree.nodes[index:], bin_set_of(tree, index))


@inline
def least_rows_to_split(tree: GrowingTree, min_rows: int) -> int:
    """A node takes its oblivious level's split even if all its rows go one way."""
    return min_rows if tree.growth == OBLIVIOUS else 2 * min_rows

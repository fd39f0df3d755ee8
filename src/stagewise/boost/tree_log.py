"""Grown trees, kept cheaply round by round and turned into the flat format at the end."""

from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.grow.tree import BIN_SET_BYTES, NODE, GrowingTree, Nodes
from stagewise.model.trees import LEAF, Trees
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import F64, I32, I64, U32, Bools
from stagewise.runtime.structs import Struct
from stagewise.runtime.vectors import where

_HELD_WORDS = BIN_SET_BYTES // 4


class TreeLog:
    def __init__(self, base: NDArray[Any]) -> None:
        self._base = base
        self._rounds: list[int] = []
        self._entries: list[tuple[Any, ...]] = []

    def append(self, tree: GrowingTree, round: int, output: int) -> None:
        n_nodes, self._width, self._set_words = tree.n_nodes, tree.width, tree.set_words
        nodes = tree.node_bytes[: n_nodes * NODE.itemsize].tobytes()
        values = tree.values[: (n_nodes + 1) // 2 * self._width].tobytes()
        bin_sets = tree.bin_sets[: n_nodes * BIN_SET_BYTES * tree.has_categories].tobytes()
        self._rounds.append(round)
        self._entries.append((output, n_nodes, nodes, values, bin_sets))

    def first_rounds(self, n_rounds: int) -> Trees:
        if n_rounds == 0:
            return self.first_rounds(1).first_rounds(0)
        n_trees = bisect_left(self._rounds, n_rounds)
        outputs, sizes, *contents = zip(*self._entries[:n_trees], strict=True)
        dtypes: list[Any] = [NODE, np.float64, np.uint32]
        nodes, leaf_values, bin_sets = (
            np.frombuffer(b"".join(parts), dtype)
            for parts, dtype in zip(contents, dtypes, strict=True)
        )
        tree_start = np.cumsum([0, *sizes], dtype=np.int64)
        flat = _FlatNodes(len(nodes), len(leaf_values) // self._width, self._width)
        _fill_nodes(flat, nodes, leaf_values, tree_start, self._set_words)
        words = np.empty(flat.category_start[-1], np.uint32)
        if len(words):
            _fill_left_codes(words, flat.category_start, bin_sets)
        return Trees(
            base=self._base,
            tree_start=tree_start,
            tree_round=np.array(self._rounds[:n_trees], np.int32),
            tree_output=np.array(outputs, np.int32),
            category_words=words,
            **{name: getattr(flat, name) for name in flat.numba_type.fields},
        )


class _FlatNodes(Struct):
    """The arrays of `Trees` that have an item for each node or leaf."""

    feature: I32
    threshold: F64
    missing_left: Bools
    left: I32
    right: I32
    value: F64
    weight: F64
    gain: F64
    category_start: I64

    def __init__(self, n_nodes: int, n_leaves: int, width: int) -> None:
        self.feature, self.left, self.right = np.empty((3, n_nodes), np.int32)
        self.threshold, self.weight, self.gain = np.empty((3, n_nodes))
        self.missing_left, self.value = np.empty(n_nodes, np.bool_), np.empty((n_leaves, width))
        self.category_start = np.zeros(n_nodes + 1, np.int64)


@kernel
def _fill_nodes(
    flat: _FlatNodes, nodes: Nodes, leaf_values: F64, tree_start: I64, set_words: int
) -> None:
    n_leaves = n_words = 0
    width = 2 * len(leaf_values) // (len(nodes) + len(tree_start) - 1)
    for tree in range(len(tree_start) - 1):
        first_slot = (tree_start[tree] + tree) // 2
        for index in range(tree_start[tree], tree_start[tree + 1]):
            node = nodes[index]
            is_split = node.left != 0
            is_set = is_split & node.is_categorical
            flat.feature[index] = where(is_split, node.feature, LEAF)
            flat.threshold[index] = where(is_split ^ is_set, node.threshold, 0.0)
            flat.missing_left[index] = is_split & node.missing_left
            flat.left[index], flat.right[index] = node.left, node.left + is_split
            flat.weight[index], flat.gain[index] = node.weight, where(is_split, node.gain, 0.0)
            flat.category_start[index + 1] = n_words = n_words + is_set * set_words
            # A split writes too, which spares a branch. A tree's last node is a leaf.
            values = leaf_values[(first_slot + node.slot) * width :]
            for output in range(width):
                flat.value[n_leaves * width + output] = values[output]
            n_leaves += not is_split


@kernel
def _fill_left_codes(words: U32, starts: I64, bin_sets: U32) -> None:
    """The sets hold the bins that go right. Code c lies in bin c + 1, modulo 256."""
    for index in range(len(starts) - 1):
        bins = bin_sets[index * _HELD_WORDS :]
        for word in range(starts[index + 1] - starts[index]):
            words[starts[index] + word] = ~(bins[word] >> 1 | bins[(word + 1) % _HELD_WORDS] << 31)

"""Walking rows down trees over their floats: the path for few rows and for very large trees.

One walk would wait on memory and mispredict at every node. So a few hundred walks, of one row in
many trees or of many rows in one, each take a step in turn, without a branch.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from stagewise.model.trees import LEAF, Trees
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import F64, I32, I64, U32
from stagewise.runtime.structs import Struct
from stagewise.runtime.vectors import convert, minimum, reinterpret, where

WALKS = 256
WORK_SIZE = 3 * WALKS

# A child is a position among the splits, or the complement of a leaf's number.
_SPLIT = np.dtype(
    [
        ("threshold", np.float64),  # NaN in a categorical split
        ("slot", np.int32),
        ("left", np.int32),
        ("right", np.int32),
        ("first_word", np.int32),
        ("n_codes", np.int32),  # the bit after theirs is for missing and unknown codes
        ("padding", np.int32),
    ]
)
Splits = Annotated[NDArray[Any], _SPLIT]


class Paths(Struct):
    """The trees, laid out for walking.

    A row has two slots for each feature in `used`. In the second, NaN has become -inf, so that
    one comparison also sends missing values the right way.
    """

    splits: Splits
    words: U32
    roots: I32
    used: I64
    base: F64
    value: F64
    width: int  # values per leaf
    tree_output: I32

    def __init__(self, trees: Trees) -> None:
        nodes, left, right = trees.splits()
        is_split = trees.feature != LEAF
        child = np.where(is_split, np.cumsum(is_split) - 1, ~trees.leaf_of_node())
        feature, missing_left = trees.feature[nodes], trees.missing_left[nodes]
        is_used = np.bincount(feature) > 0
        first_word = trees.category_start[nodes]
        n_words = trees.category_start[nodes + 1] - first_word
        categorical = np.flatnonzero(n_words)

        splits = np.zeros(len(nodes), _SPLIT)
        splits["threshold"] = np.where(n_words > 0, np.nan, trees.threshold[nodes])
        splits["slot"] = 2 * (np.cumsum(is_used) - 1)[feature] + missing_left
        splits["left"], splits["right"] = child[left], child[right]
        splits["n_codes"] = 32 * n_words
        # Numeric splits share a first word of zeros, and each categorical one gains a last word.
        splits["first_word"][categorical] = (
            first_word[categorical] + 1 + np.arange(categorical.size)
        )
        ends = np.append(0, (first_word + n_words)[categorical])
        words = np.insert(trees.category_words, ends, np.append(0, missing_left[categorical]))
        super().__init__(
            splits=splits,
            words=words,
            roots=child[trees.tree_start[:-1]].astype(np.int32),
            used=np.flatnonzero(is_used),
            base=trees.base,
            value=trees.value,
            width=trees.value.shape[1],
            tree_output=trees.tree_output,
        )


@inline
def set_slots(slots: F64, stride: int, value: float) -> None:
    slots[0] = value
    slots[stride] = where(value == value, value, -np.inf)


@inline
def in_left_set(words: U32, split: Any, value: float) -> int:
    """1 if a categorical split sends the value left. Always 0 for a numeric one."""
    # Negative numbers and NaN are no codes. Their bits, unsigned, exceed any code's.
    bits = reinterpret(value + 0.0, np.uint64)
    is_code = bits < reinterpret(convert(split.n_codes, np.float64), np.uint64)
    code = where(is_code, convert(value, np.int64), split.n_codes)
    return words[split.first_word + (code >> 5)] >> (code & 31) & 1


@kernel
def walk(paths: Paths, slots: F64, n_rows: int, first_tree: int, n_trees: int, work: I64) -> None:
    """Leaves the complement of each row's leaf in `work[tree * n_rows + row]`.

    There are at most WALKS pairs of row and tree.
    """
    at, row_start, unfinished = work, work[WALKS:], work[2 * WALKS :]
    n_unfinished = 0
    for tree in range(n_trees):
        root = paths.roots[first_tree + tree]
        for row in range(n_rows):
            pair = tree * n_rows + row
            at[pair], row_start[pair] = root, row * 2 * len(paths.used)
            unfinished[n_unfinished] = pair
            n_unfinished += root >= 0
    has_categories = len(paths.words) > 1
    while n_unfinished:
        n_stepping, n_unfinished = n_unfinished, 0
        for position in range(n_stepping):
            pair = unfinished[position]
            split = paths.splits[at[pair]]
            value = slots[row_start[pair] + split.slot]
            goes_left = convert(value <= split.threshold, np.int64)
            if has_categories:
                goes_left |= in_left_set(paths.words, split, value)
            child = split.right + goes_left * (split.left - split.right)
            at[pair] = child
            unfinished[n_unfinished] = pair
            n_unfinished += child >= 0


@kernel
def add_walked(paths: Paths, slots: F64, n_rows: int, scores: F64, work: I64) -> None:
    """Add every tree's values, in the trees' order, to scores of shape (rows, outputs)."""
    group, width, n_outputs = WALKS // n_rows, paths.width, len(paths.base)
    for first_tree in range(0, len(paths.roots), group):
        n_trees = minimum(group, len(paths.roots) - first_tree)
        walk(paths, slots, n_rows, first_tree, n_trees, work)
        if n_outputs == 1:
            for row in range(n_rows):
                total = scores[row]
                for tree in range(n_trees):
                    total += paths.value[~work[tree * n_rows + row]]
                scores[row] = total
            continue
        for tree in range(n_trees):
            output = paths.tree_output[first_tree + tree]
            for row in range(n_rows):
                leaf = ~work[tree * n_rows + row]
                for column in range(width):
                    scores[row * n_outputs + output + column] += paths.value[leaf * width + column]

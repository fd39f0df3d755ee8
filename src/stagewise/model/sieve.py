"""Trees laid out so that masks of rows pass through them with no branch that depends on a row.

Number a tree's leaves from left to right, and let `beyond[k]` be the rows whose leaf is k or
later. A split whose leaves are `low:high`, and whose right child's are `middle:high`, gives

    beyond[middle] = beyond[high] | (beyond[low] & goes_right)

Bit b of the rows' leaf numbers is then the XOR of `beyond[k]` over the multiples k of 2**b. In an
oblivious tree those bits are just the conditions of its levels. The nodes of a level may differ in
where they send gaps: such a tree is oblivious for a block that has none there.
"""

from itertools import count
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from stagewise.model.completion import completed
from stagewise.model.conditions import MASK_BYTES, Conditions
from stagewise.model.outline import outline
from stagewise.model.trees import LEAF, Trees, starts_of, take_ranges
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.small_tables import ENTRIES, has_small_tables, small_tables
from stagewise.runtime.spans import F64, I32, I64, U8, aligned_zeros
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import Lanes, mask_bits, splat

MAX_LEAVES = 1 << 16
GROUP = 8  # trees whose values are added in one pass over the scores
SLAB = 8  # outputs that are added as one vector, where leaves have many
_FEWEST_IN_SLABS = 5

_STEP = np.dtype([(name, np.int32) for name in ("mask", "flip", "low", "middle", "high")])
Steps = Annotated[NDArray[Any], _STEP]


class Sieve(Struct):
    """The trees stand in groups that add to the same outputs, each output's in their own order."""

    conditions: Conditions
    group_output: I32
    tree: I64  # the model's number for each tree here
    step_start: I64
    steps: Steps
    n_leaves: I64
    n_levels: I64  # of an oblivious tree, whose first steps these are; else -1
    gaps: I32  # for each step, the mask of rows for which it does not stand for its level
    value_start: I64
    values: F64  # (slabs, leaves, outputs of a slab)
    leaf_numbers: I32  # the model's, laid out as the leaves of the values
    n_slabs: int
    most_leaves: int

    def __init__(self, trees: Trees) -> None:
        trees, origin = completed(trees)
        first_leaf, n_below, depth = outline(trees)
        tree, is_split = trees.tree_of_node(), trees.feature != LEAF
        n_leaves = (np.diff(trees.tree_start) + 1) // 2
        is_oblivious, is_mixed = _find_oblivious(trees, tree, first_leaf, depth)
        has_mixed = np.logical_or.reduceat(is_mixed, trees.tree_start[:-1])

        is_level = is_oblivious[tree] & (first_leaf == 0)
        nodes = np.flatnonzero(is_split & (is_level | (has_mixed | ~is_oblivious)[tree]))
        nodes = nodes[np.argsort(2 * tree[nodes] + ~is_level[nodes], kind="stable")]
        right = trees.tree_start[tree[nodes]] + trees.right[nodes]
        self.conditions = Conditions(trees, nodes)
        steps = np.empty(len(nodes), _STEP)
        steps["mask"], steps["flip"] = self.conditions.pairs
        steps["low"], steps["middle"] = (
            first_leaf[nodes] * MASK_BYTES,
            first_leaf[right] * MASK_BYTES,
        )
        steps["high"] = (first_leaf[nodes] + n_below[nodes]) * MASK_BYTES

        # Groups are filled up with a last tree, of one leaf, whose -0.0 changes no sum.
        n_leaves = np.append(n_leaves, 1)
        width, self.most_leaves = trees.value.shape[1], int(n_leaves.max())
        self.slab = slab = SLAB if trees.n_outputs == width >= _FEWEST_IN_SLABS else 1
        self.n_slabs = -(-width // slab)
        self.in_small_tables = has_small_tables() and self.most_leaves <= ENTRIES and slab == 1
        leaf_start = starts_of(n_leaves.clip(ENTRIES if self.in_small_tables else 0))
        leaves = np.flatnonzero(~is_split)
        places = leaf_start[tree[leaves]] + first_leaf[leaves]
        values = aligned_zeros(self.n_slabs * leaf_start[-1] * slab, np.float64)
        for first, own in zip(count(0, slab), values.reshape(self.n_slabs, -1, slab)):
            own[leaf_start[-2]] = -0.0
            own[places, : width - first] = trees.value[:, first : first + slab]
        self.leaf_numbers = np.zeros(leaf_start[-1], np.int32)
        self.leaf_numbers[places] = origin
        self.values = small_tables(values) if self.in_small_tables else values
        order = self.tree = _in_groups(trees)
        step_start = starts_of(np.bincount(tree[nodes], minlength=trees.n_trees + 1))
        self.step_start, chosen = take_ranges(step_start, order)
        self.steps, self.value_start = steps.take(chosen), leaf_start[np.append(order, 0)]
        self.n_leaves = n_leaves[order]
        self.gaps = (self.conditions.gaps * is_mixed[nodes]).take(chosen)
        n_levels = np.bincount(tree[is_level & is_split], minlength=trees.n_trees + 1)
        self.n_levels = np.where(np.append(is_oblivious, True), n_levels, -1)[order]
        self.usual_steps = int(np.where(self.n_levels < 0, self.n_leaves - 1, self.n_levels).sum())
        self.group_output = trees.tree_output[order[::GROUP]]


def _in_groups(trees: Trees) -> NDArray[np.int64]:
    # Leaves with several values may overlap in their outputs, so such trees cannot be reordered.
    order = np.arange(trees.n_trees)
    if trees.value.shape[1] == 1:
        order = np.argsort(trees.tree_output, kind="stable")
    ends = np.flatnonzero(np.diff(trees.tree_output[order], append=-1)) + 1
    return np.insert(order, np.repeat(ends, -np.diff(ends, prepend=0) % GROUP), trees.n_trees)


def _find_oblivious(
    trees: Trees, tree: NDArray[np.int64], first_leaf: I32, depth: I32
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The trees in which every node is like the leftmost one at its depth, and the leftmost nodes
    of the numeric levels that send gaps both ways."""
    level = trees.tree_start[tree] + depth
    leftmost = np.flatnonzero(first_leaf == 0)
    model = np.full(len(tree), -1)
    model[level[leftmost]] = leftmost
    model = model[level]
    n_words = np.diff(trees.category_start)
    alike = (model >= 0) & (trees.feature == trees.feature[model])
    is_turned = (trees.feature != LEAF) & (trees.missing_left != trees.missing_left[model])
    is_mixed = np.zeros(len(tree), np.bool_)
    is_mixed[model[alike & is_turned]] = True
    alike &= (trees.feature == LEAF) | (
        ~(is_turned & (n_words > 0))
        & (n_words == n_words[model])
        & ((trees.threshold == trees.threshold[model]) | (n_words > 0))
    )
    categorical = np.flatnonzero(alike & (n_words > 0) & (trees.feature != LEAF))
    own, shared = (
        take_ranges(trees.category_start, at)[1] for at in (categorical, model[categorical])
    )
    differs = trees.category_words[own] != trees.category_words[shared]
    alike[np.repeat(categorical, n_words[categorical])[differs]] = False
    return np.logical_and.reduceat(alike, trees.tree_start[:-1]), is_mixed


@inline
def _mask(masks: U8, start: int) -> Lanes:
    return load(masks, start, MASK_BYTES)


@kernel
def sift(sieve: Sieve, tree: int, masks: U8, beyond: U8, bits: U8) -> None:
    """Write a mask for each bit of the rows' leaf numbers. `beyond` starts with all rows."""
    steps = sieve.steps[sieve.step_start[tree] : sieve.step_start[tree + 1]]
    bit_of_rows = splat(0, np.uint8, MASK_BYTES)
    for bit in range(8 if sieve.most_leaves <= 256 else 16):
        store(bits, bit * MASK_BYTES, bit_of_rows)
    n_levels, strays = sieve.n_levels[tree], bit_of_rows
    if n_levels < len(steps):
        for level in range(n_levels):
            strays |= _mask(masks, sieve.gaps[sieve.step_start[tree] + level])
    if n_levels >= 0 and mask_bits(strays != 0) == 0:
        for level in range(n_levels):
            step = steps[level]
            goes_right = _mask(masks, step.mask) ^ _mask(masks, step.flip)
            store(bits, (n_levels - 1 - level) * MASK_BYTES, goes_right)
        return
    end = sieve.n_leaves[tree] * MASK_BYTES
    store(beyond, end, bit_of_rows)
    for index in range(len(steps)):
        step = steps[index]
        goes_right = _mask(masks, step.mask) ^ _mask(masks, step.flip)
        store(
            beyond, step.middle, _mask(beyond, step.high) | (_mask(beyond, step.low) & goes_right)
        )
    n_bits = 0
    while MASK_BYTES << n_bits < end:
        n_bits += 1
    for bit in range(n_bits - 1, -1, -1):
        leaf = MASK_BYTES << bit
        while leaf < end:
            bit_of_rows ^= _mask(beyond, leaf)
            leaf += 2 * MASK_BYTES << bit
        store(bits, bit * MASK_BYTES, bit_of_rows)


@inline
def _exchange(first: Lanes, second: Lanes, shift: int, kept: int) -> tuple[Lanes, Lanes]:
    differing = ((first >> shift) ^ second) & kept
    return first ^ (differing << shift), second ^ differing


@kernel
def transpose(bits: I64) -> None:
    """Turn eight masks, one for each bit of the rows' numbers, into a byte for each row."""
    a, b, c, d = load(bits, 0, 8), load(bits, 8, 8), load(bits, 16, 8), load(bits, 24, 8)
    e, f, g, h = load(bits, 32, 8), load(bits, 40, 8), load(bits, 48, 8), load(bits, 56, 8)
    for shift, kept in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        # Each round pairs neighbours, and deals them out so that the next pairs are neighbours.
        (a, e), (b, f), (c, g), (d, h) = (
            _exchange(a, b, shift, kept),
            _exchange(c, d, shift, kept),
            _exchange(e, f, shift, kept),
            _exchange(g, h, shift, kept),
        )
    start = 0
    for vector in (a, b, c, d, e, f, g, h):
        store(bits, start, vector)
        start += 8

"""Oblivious trees stop at nodes that no training row reached. The sieve wants all their leaves."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stagewise.model.outline import outline
from stagewise.model.trees import LEAF, Trees, starts_of, take_ranges

_MOST_GROWTH = 4


def completed(trees: Trees) -> tuple[Trees, NDArray[np.int64]]:
    """The same function, in which such a leaf is split like its level into copies of itself; and
    for each leaf the one that it stands for."""
    depth, tree, is_split = outline(trees).depth, trees.tree_of_node(), trees.feature != LEAF
    roots, sizes = trees.tree_start[:-1], np.diff(trees.tree_start)
    level = roots[tree] + depth
    of_level = np.zeros(len(tree), np.int64)
    of_level[level[is_split]] = np.flatnonzero(is_split)
    like = of_level[level]
    alike = (trees.feature == trees.feature[like]) & (trees.threshold == trees.threshold[like])
    alike &= np.diff(trees.category_start) == 0
    heights = np.maximum.reduceat(depth, roots).astype(np.int64)
    full = 2 ** (np.minimum(heights, 40) + 1) - 1
    grows = np.logical_and.reduceat(alike | ~is_split, roots) & (sizes < full)
    grows &= full <= np.minimum(_MOST_GROWTH * sizes, 2 ** int(sizes.max()).bit_length())
    if not grows.any():
        return trees, np.arange(len(trees.value))

    sizes = np.where(grows, full, sizes)
    starts = starts_of(sizes)
    origin = np.arange(starts[-1]) + np.repeat(roots - starts[:-1], sizes)
    source = origin.copy()  # whose fields the node takes
    left, right = trees.left.take(origin, mode="clip"), trees.right.take(origin, mode="clip")
    for at in range(heights[grows].max()):
        growing = np.flatnonzero(grows & (heights > at))[:, None]
        within = np.arange(2**at - 1, 2 ** (at + 1) - 1)  # numbered breadth first
        nodes = starts[growing] + within
        old, left[nodes], right[nodes] = origin[nodes], 2 * within + 1, 2 * within + 2
        source[nodes] = np.where(is_split[old], old, of_level[roots[growing] + at])
        for side, child in ((left, trees.left), (right, trees.right)):
            below = starts[growing] + side[nodes]
            origin[below] = source[below] = np.where(
                is_split[old], roots[growing] + child[old], old
            )

    category_start, words = take_ranges(trees.category_start, source)
    leaves = trees.leaf_of_node()[origin[~is_split[source]]].astype(np.int64)
    taken = ("feature", "threshold", "missing_left", "weight", "gain")
    whole = replace(
        trees,
        tree_start=starts,
        left=left,
        right=right,
        category_start=category_start,
        category_words=trees.category_words[words],
        value=trees.value[leaves],
        **{name: getattr(trees, name)[source] for name in taken},
    )
    return whole, leaves

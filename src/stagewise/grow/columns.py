"""Which features a node may split on."""

import numpy as np

from stagewise.grow.settings import TreeSettings
from stagewise.grow.tree import GrowingTree
from stagewise.runtime.kernels import inline, kernel, perform
from stagewise.runtime.random import random_bits
from stagewise.runtime.spans import I32, Bools
from stagewise.runtime.structs import Struct, Task


class ColumnSampler(Struct):
    n_features: int
    per_tree: int
    per_node: int
    key: int
    tree_features: I32  # the first per_tree are this tree's
    shuffled: I32  # the first n_candidates are those that a node draws from
    n_candidates: int
    is_restricted: bool
    list_candidates: Task  # if restricted: given a node, sets its candidates and `per_node`

    def __init__(self, settings: TreeSettings, n_features: int) -> None:
        per_tree = max(1, round(settings.max_features_per_tree * n_features))
        per_node = max(1, round(settings.max_features * per_tree))
        super().__init__(n_features=n_features, per_tree=per_tree, per_node=per_node)
        self.n_candidates = per_tree
        self.tree_features, self.shuffled = np.empty((2, n_features), np.int32)


@inline
def draw_item(items: I32, index: int, key: int) -> int:
    """Move a random one of the items from `index` on to that place, by Fisher and Yates."""
    other = index + (random_bits(key, index) * (len(items) - index) >> 32)
    items[index], items[other] = items[other], items[index]
    return items[index]


@kernel
def _shuffle_front(items: I32, count: int, key: int) -> None:
    """Move a uniform sample to the front."""
    for index in range(count if count < len(items) else 0):
        draw_item(items, index, key)


@kernel
def sample_tree_features(sampler: ColumnSampler, key: int) -> None:
    sampler.key = key
    for feature in range(sampler.n_features):
        sampler.tree_features[feature] = feature
    _shuffle_front(sampler.tree_features, sampler.per_tree, key)


@kernel
def allow_features(sampler: ColumnSampler, tree: GrowingTree, node: int, allowed: Bools) -> None:
    """Fill the node's mask, which must start all true."""
    if sampler.is_restricted:
        perform(sampler.list_candidates, node)
    elif sampler.per_node == sampler.n_features:
        return
    else:
        for index in range(sampler.per_tree):
            sampler.shuffled[index] = sampler.tree_features[index]
    shuffled = sampler.shuffled[: sampler.n_candidates]
    _shuffle_front(shuffled, sampler.per_node, random_bits(~sampler.key, tree.nodes[node].path))
    for feature in range(sampler.n_features):
        allowed[feature] = False
    for index in range(sampler.per_node):
        allowed[shuffled[index]] = True

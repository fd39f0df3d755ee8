"""Leaf-wise growth in batches, since threads and workers must meet after each.

The search works on a *trial* tree. When the grower splits a leaf that the trial has not, the trial
also splits the leaves that are likely to follow. The grower sees only what it asks for, so its tree
is the same. For 63 leaves, some 20 batches replace 62, and add up 1 to 4% more rows.
"""

import numpy as np

from stagewise.grow.order import grow_tree, split_node, start_tree
from stagewise.grow.tree import GrowingTree, bin_set_of, count_leaves, take_split
from stagewise.runtime.kernels import kernel, perform
from stagewise.runtime.spans import F64, I32
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.vector_memory import load_within
from stagewise.runtime.vectors import count_ones, mask_bits, minimum

# The least gain that a tree takes is seldom below this share of the last tree's.
_GAIN_SHARE = 0.8


class Lookahead(Struct):
    tree: GrowingTree
    trial: GrowingTree
    search_trial: Task
    search: Task
    reach: float  # the share of the remaining splits that may be tried ahead
    is_paused: bool  # while one thread works alone
    least_gain: float  # of the last tree's splits
    sources: I32  # by node: the trial's
    ranks: F64  # by node of the trial: the least gain on its path. The grower takes the highest
    final_slots: I32  # by slot of the trial
    node_slots: I32

    def __init__(self, tree: GrowingTree, trial: GrowingTree, search: Task, reach: float) -> None:
        super().__init__(tree=tree, trial=trial, search_trial=search, reach=reach)
        self.sources, self.node_slots = np.zeros((2, len(trial.nodes)), np.int32)
        self.ranks = np.zeros(len(trial.nodes))
        self.final_slots = np.zeros(-(-trial.max_leaves // 32) * 32, np.int32)
        self.search = _search_new_nodes.bind(self)


@kernel
def grow_ahead(ahead: Lookahead) -> None:
    tree, trial, node_slots = ahead.tree, ahead.trial, ahead.node_slots
    start_tree(trial)
    grow_tree(tree, ahead.search)
    if 0 < tree.first_new < tree.n_nodes:  # the last split's children are not searched
        _follow_split(ahead, False)
    least_gain = np.inf if count_leaves(tree) == tree.max_leaves else 0.0
    for index in range(trial.n_nodes):
        node_slots[index] = -1
    for index in range(tree.n_nodes):
        node = tree.nodes[index]
        node_slots[ahead.sources[index]] = node.slot
        least_gain = minimum(least_gain, node.gain) if node.left else least_gain
    for index in range(trial.n_nodes):
        node = trial.nodes[index]
        if node_slots[index] < 0:
            node_slots[index] = node_slots[node.parent]
        ahead.final_slots[node.slot] = node_slots[index]
    ahead.least_gain = least_gain


@kernel
def _search_new_nodes(ahead: Lookahead, unused: int) -> None:
    tree, trial = ahead.tree, ahead.trial
    if tree.first_new:
        _follow_split(ahead, True)
    else:
        _search_trial(ahead)
    for index in range(tree.first_new, tree.n_nodes):
        source = ahead.sources[index]
        take_split(tree, index, trial.nodes[source:], bin_set_of(trial, source))


@kernel
def _follow_split(ahead: Lookahead, is_searched: bool) -> None:
    """Find the trial's nodes for the tree's two new ones."""
    tree, trial = ahead.tree, ahead.trial
    source = ahead.sources[tree.nodes[tree.first_new].parent]
    if not trial.nodes[source].left:
        trial.first_new = trial.n_nodes
        split_node(trial, source)
        if is_searched:
            if not ahead.is_paused:
                _split_likely_leaves(ahead)
            _search_trial(ahead)
    for index in range(tree.first_new, tree.n_nodes):
        ahead.sources[index] = trial.nodes[source].left + index - tree.first_new


@kernel
def _split_likely_leaves(ahead: Lookahead) -> None:
    tree, trial, ranks = ahead.tree, ahead.trial, ahead.ranks[: ahead.trial.first_new]
    n_remaining = tree.max_leaves - count_leaves(tree)
    most_above = count_leaves(tree) - 1 + ahead.reach * n_remaining
    bar = _GAIN_SHARE * ahead.least_gain
    for index in range(len(ranks)):
        has_room = count_leaves(trial) + n_remaining < trial.max_leaves
        if has_room and ranks[index] > bar and not trial.nodes[index].left:
            n_above = 0
            for start in range(0, len(ranks), 8):
                n_above += count_ones(mask_bits(load_within(ranks, start, 8) > ranks[index]))
            if n_above < most_above:
                split_node(trial, index)
            else:
                bar = ranks[index]


@kernel
def _search_trial(ahead: Lookahead) -> None:
    trial, ranks = ahead.trial, ahead.ranks
    perform(ahead.search_trial, 0)
    for index in range(trial.first_new, trial.n_nodes):
        node = trial.nodes[index]
        ranks[index] = minimum(node.gain, ranks[node.parent]) if index else node.gain

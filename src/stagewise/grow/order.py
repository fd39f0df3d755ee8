"""The one grower: which nodes split next, within the limits on depth and leaves."""

from stagewise.grow.tree import LEAFWISE, OBLIVIOUS, GrowingTree, add_node, count_leaves
from stagewise.model.trees import LEAF
from stagewise.runtime.kernels import kernel, perform
from stagewise.runtime.structs import Task


@kernel
def grow_tree(tree: GrowingTree, search: Task) -> None:
    """`search` finds the best split of each new node that is open.

    Where the search is a Python function, run the same code as `grow_tree.python`.
    """
    start_tree(tree)
    while tree.first_new < tree.n_nodes and count_leaves(tree) < tree.max_leaves:
        perform(search, 0)
        _split_batch(tree)


@kernel
def grow_depth_first(tree: GrowingTree, search: Task) -> None:
    """The same splits where the leaves have no limit, while a subtree's rows are in the cache."""
    start_tree(tree)
    while True:
        perform(search, 0)
        tree.first_new, index = tree.n_nodes, tree.n_nodes - 1
        while tree.nodes[index].left or tree.nodes[index].feature == LEAF:
            if index == 0:
                return
            # A right child has an even number, and goes before its sibling.
            index = tree.nodes[index].parent if index & 1 else index - 1
        split_node(tree, index)


@kernel
def start_tree(tree: GrowingTree) -> None:
    tree.n_nodes = tree.first_new = 0
    add_node(tree, 0, 0, 0)


@kernel
def _split_batch(tree: GrowingTree) -> None:
    first, stop = tree.first_new, tree.n_nodes
    tree.first_new = stop
    room = tree.max_leaves - count_leaves(tree)
    n_wanted = 0
    for index in range(first, stop):
        n_wanted += tree.nodes[index].feature != LEAF
    if tree.growth == LEAFWISE:
        _split_best(tree, 0, stop)
    elif n_wanted <= room:
        for index in range(first, stop):
            if tree.nodes[index].feature != LEAF:
                split_node(tree, index)
    elif tree.growth != OBLIVIOUS:
        for _ in range(room):
            _split_best(tree, first, stop)


@kernel
def _split_best(tree: GrowingTree, first: int, stop: int) -> None:
    best, best_gain = -1, 0.0
    for index in range(first, stop):
        gain = 0.0 if tree.nodes[index].left else tree.nodes[index].gain
        if gain > best_gain:
            best, best_gain = index, gain
    if best >= 0:
        split_node(tree, best)


@kernel
def split_node(tree: GrowingTree, index: int) -> None:
    node, new_slot = tree.nodes[index], count_leaves(tree)
    node.left = tree.n_nodes
    add_node(tree, index, node.depth + 1, node.slot)
    add_node(tree, index, node.depth + 1, new_slot)

"""Random trees and rows for them, and the plainest possible predictor as an oracle."""

import math

import numpy as np

from stagewise.data.features import Features
from stagewise.model.trees import LEAF, Trees

AWKWARD = [np.nan, np.inf, -np.inf, 0.0, -0.0, -1.0, -0.5, 0.5, 1e300, -1e300, 5e-324, 2.0**31]


def random_trees(
    rng, n_levels, n_rounds=5, n_leaves=8, n_outputs=1, width=1, oblivious=False, grid=10
):
    """`n_levels` has 0 for a number. Thresholds come from `grid` values, so that they repeat."""
    thresholds = np.append(rng.normal(size=grid), [np.inf, -np.inf, 0.0, 1e300])
    thresholds[: grid // 2] = thresholds[: grid // 2].astype(np.float32)

    def random_split():
        feature = int(rng.integers(len(n_levels)))
        split = {"feature": feature, "missing_left": rng.random() < 0.5, "words": []}
        split["threshold"] = rng.choice(thresholds)
        if n_levels[feature] and rng.random() < 0.9:
            n_words = rng.integers(1, n_levels[feature] // 32 + 2)
            split["words"] = rng.integers(0, 2**32, n_words).tolist()
        return split

    def leaf(weight, depth):
        blank = {"feature": LEAF, "threshold": 0.0, "missing_left": False, "words": []}
        return blank | {"left": 0, "right": 0, "weight": weight, "depth": depth}

    nodes, starts = [], [0]
    for _ in range(n_rounds * (n_outputs // width)):
        tree, leaves = [leaf(100.0, 0)], [0]
        size = int(rng.integers(1, n_leaves + 1)) if rng.random() < 0.3 else n_leaves
        levels = [random_split() for _ in range(size.bit_length() - 1)]
        while len(leaves) < (2 ** len(levels) if oblivious else size):
            node = tree[leaves.pop(0 if oblivious else rng.integers(len(leaves)))]
            node |= levels[node["depth"]] if oblivious else random_split()
            node["left"], node["right"] = (len(tree) + rng.permutation(2)).tolist()
            share = rng.choice([0.0, 1.0]) if rng.random() < 0.1 else rng.uniform(0.05, 0.95)
            leaves += [len(tree), len(tree) + 1]
            tree += [leaf(node["weight"] * part, node["depth"] + 1) for part in (share, 1 - share)]
        nodes += tree
        starts.append(len(nodes))

    def column(name, dtype):
        return np.array([node[name] for node in nodes], dtype)

    outputs = np.arange(0, n_outputs, width, dtype=np.int32)
    return Trees(
        base=rng.normal(size=n_outputs),
        tree_start=np.array(starts),
        tree_round=np.repeat(np.arange(n_rounds, dtype=np.int32), len(outputs)),
        tree_output=np.tile(outputs, n_rounds),
        feature=column("feature", np.int32),
        threshold=column("threshold", np.float64),
        missing_left=column("missing_left", np.bool_),
        left=column("left", np.int32),
        right=column("right", np.int32),
        value=rng.normal(size=(len(nodes), width))[column("feature", np.int32) == LEAF],
        weight=column("weight", np.float64),
        gain=rng.random(len(nodes)),
        category_start=np.cumsum([0, *(len(node["words"]) for node in nodes)]),
        category_words=np.array([word for node in nodes for word in node["words"]], np.uint32),
    )


def awkward_rows(rng, trees, n_levels, n_rows):
    """Ordinary values, values on and beside thresholds, gaps, extremes and unseen codes."""
    cuts = np.append(trees.threshold, 0.0)
    near = np.concatenate([cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)])
    X = rng.normal(size=(n_rows, len(n_levels)))
    for column, levels in zip(X.T, n_levels, strict=True):
        if levels:
            column[:] = rng.integers(0, levels + 40, n_rows)
        for share, pool in ((0.1 if levels else 0.4, near), (0.15, AWKWARD)):
            column[:] = np.where(rng.random(n_rows) < share, rng.choice(pool, n_rows), column)
    return X


def as_features(X):
    return Features([X], len(X))


def goes_left(trees, node, value):
    words = trees.category_words[trees.category_start[node] : trees.category_start[node + 1]]
    if math.isnan(value) or (len(words) and not 0 <= value < 32 * len(words)):
        return bool(trees.missing_left[node])
    if len(words):
        return bool(int(words[int(value) // 32]) >> int(value) % 32 & 1)
    return value <= trees.threshold[node]


def plain_leaves(trees, X):
    """As rows of `trees.value`."""
    leaves = np.zeros((len(X), trees.n_trees), int)
    for row, values in enumerate(X.tolist()):
        for tree, root in enumerate(trees.tree_start[:-1]):
            node = root
            while trees.feature[node] != LEAF:
                left = goes_left(trees, node, values[trees.feature[node]])
                node = root + (trees.left if left else trees.right)[node]
            leaves[row, tree] = node
    return np.searchsorted(np.flatnonzero(trees.feature == LEAF), leaves)


def plain_scores(trees, X):
    scores = np.tile(trees.base, (len(X), 1))
    for output, leaves in zip(trees.tree_output, plain_leaves(trees, X).T, strict=True):
        scores[:, output : output + trees.value.shape[1]] += trees.value[leaves]
    return scores

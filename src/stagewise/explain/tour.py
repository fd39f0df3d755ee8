"""The edges of a model's trees, in the order in which SHAP visits them."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import roots_sh_legendre

from stagewise.model.outline import outline
from stagewise.model.trees import LEAF, Trees, starts_of
from stagewise.model.walk import Paths
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import F64, I32, I64
from stagewise.runtime.structs import Struct
from stagewise.runtime.vectors import maximum

# Each node has the edge that leads to it, and a tree's edges are in depth-first order. A root's
# edge, at depth 0, splits on no feature and is followed by all.
_EDGE = np.dtype(
    [
        ("split", np.int32),  # among the splits of Paths
        ("is_left", np.int32),
        ("depth", np.int32),
        ("leaf", np.int32),  # its number, or -1
        ("earlier", np.int32),  # the depth of the last edge above on the same feature, or 0
        ("n_features", np.int32),  # distinct ones, from the root to here
        ("share", np.float64),  # of the parent's training weight
        ("cover", np.float64),  # the product of this feature's shares, from the root to here
        ("reach", np.float64),  # the product of all shares
    ]
)
Edges = Annotated[NDArray[Any], _EDGE]


class Tour(Struct):
    paths: Paths
    edges: Edges
    tree_start: I64
    point_start: I64  # each tree's first point of integration
    n_points: I64
    points: F64
    point_weights: F64
    stray_ratios: F64  # g(t) at each point, for a row that does not follow a feature

    def __init__(self, trees: Trees, paths: Paths) -> None:
        shape, is_leaf, tree = outline(trees), trees.feature == LEAF, trees.tree_of_node()
        nodes, left, right = trees.splits()
        edges = np.zeros(len(tree), _EDGE)
        edges["depth"], edges["leaf"] = shape.depth, np.where(is_leaf, trees.leaf_of_node(), -1)
        edges["is_left"][left] = 1
        # Halved, two finite weights have a finite sum. Where no training row came, sides are equal.
        total = trees.weight[left] / 2 + trees.weight[right] / 2
        for child in (left, right):
            edges["split"][child] = np.arange(len(nodes))
            even = np.full(len(nodes), 0.5)
            edges["share"][child] = np.divide(trees.weight[child] / 2, total, even, where=total > 0)
        self.paths, self.tree_start = paths, trees.tree_start
        self.edges = edges.take(
            np.lexsort((shape.depth, trees.tree_start[tree] + shape.first_leaf))
        )
        self.most_depth = int(shape.depth.max(initial=0))
        self.n_points = np.ones(trees.n_trees, np.int64)
        _follow_features(self, np.zeros(self.most_depth + 1, np.int32))

        # Gauss's rule with n points is exact up to degree 2n - 1.
        counts, rule = np.unique(np.append(self.n_points, 1), return_inverse=True)
        self.points, self.point_weights = np.hstack([*map(roots_sh_legendre, counts)])
        self.stray_ratios = 1 / (self.points - 1)
        self.point_start, self.most_points = starts_of(counts)[rule], int(counts[-1])

        leaves = self.edges[self.edges["leaf"] >= 0]
        means = trees.value[leaves["leaf"]] * leaves["reach"][:, None]
        self.expected = trees.base.copy()
        outputs = trees.tree_output[tree[is_leaf]]  # either order of leaves goes tree by tree
        for column, mean in enumerate(means.T):
            self.expected += np.bincount(outputs + column, mean, trees.n_outputs)


@kernel
def _follow_features(tour: Tour, path: I32) -> None:
    edges, splits = tour.edges, tour.paths.splits
    for tree in range(len(tour.n_points)):
        path[0] = tour.tree_start[tree]
        edges[path[0]].cover = edges[path[0]].reach = 1.0
        for index in range(path[0] + 1, tour.tree_start[tree + 1]):
            edge = edges[index]
            path[edge.depth] = index
            for depth in range(1, edge.depth):
                if splits[edges[path[depth]].split].slot >> 1 == splits[edge.split].slot >> 1:
                    edge.earlier = depth
            parent = edges[path[edge.depth - 1]]
            edge.cover = edges[path[edge.earlier]].cover * edge.share
            edge.reach = parent.reach * edge.share
            edge.n_features = parent.n_features + (edge.earlier == 0)
            tour.n_points[tree] = maximum(tour.n_points[tree], (edge.n_features + 1) // 2)

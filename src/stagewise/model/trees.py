"""The one flat tree format, which predicts without the trainer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAF = -1
_CHECKED_NODES = 2**16

_TREE_FIELDS = {"tree_round": np.int32, "tree_output": np.int32}
_NODE_FIELDS = {
    "feature": np.int32,
    "threshold": np.float64,
    "missing_left": np.bool_,
    "left": np.int32,
    "right": np.int32,
    "weight": np.float64,
    "gain": np.float64,
}
_OTHER_FIELDS = {
    "base": np.float64,
    "value": np.float64,
    "tree_start": np.int64,
    "category_start": np.int64,
    "category_words": np.uint32,
}


@dataclass(frozen=True)
class Trees:
    """Raw scores are `base` plus the values of the leaves that a row reaches.

    The nodes of tree t are `tree_start[t]:tree_start[t + 1]`, with the root first. Children are
    numbered within their tree, and come after their parent.

    NaN goes left where `missing_left`. A number goes left if it is at most `threshold`. Node i is
    a categorical split if it owns words, `category_words[category_start[i]:category_start[i + 1]]`:
    code c then goes left if bit c of them is set, and codes past their end go as NaN does.
    """

    base: NDArray[np.float64]  # per output

    tree_start: NDArray[np.int64]
    tree_round: NDArray[np.int32]  # ascending from 0
    tree_output: NDArray[np.int32]  # the first of the outputs that the tree's values add to

    feature: NDArray[np.int32]  # LEAF at a leaf
    threshold: NDArray[np.float64]
    missing_left: NDArray[np.bool_]
    left: NDArray[np.int32]
    right: NDArray[np.int32]
    weight: NDArray[np.float64]  # training weight that reached the node; can be 0
    gain: NDArray[np.float64]

    value: NDArray[np.float64]  # (leaves in the order of their nodes, outputs per tree), shrunk

    category_start: NDArray[np.int64]
    category_words: NDArray[np.uint32]

    @property
    def n_trees(self) -> int:
        return len(self.tree_round)

    @property
    def n_rounds(self) -> int:
        return int(self.tree_round[-1]) + 1 if self.n_trees else 0

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    def tree_of_node(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(self.n_trees), np.diff(self.tree_start))

    def leaf_start(self) -> NDArray[np.int64]:
        """Each tree's first leaf, and then the number of leaves."""
        return (self.tree_start + np.arange(len(self.tree_start))) // 2

    def leaf_of_node(self) -> NDArray[np.int32]:
        """For each node that is a leaf, its row of `value`."""
        return np.cumsum(self.feature == LEAF, dtype=np.int32) - 1

    def node_values(self, of_split: float = 0.0) -> NDArray[np.float64]:
        """`value` with a row for every node."""
        values = np.full((len(self.feature), self.value.shape[1]), of_split)
        values[self.feature == LEAF] = self.value
        return values

    def splits(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """The nodes that split and their left and right children, numbered across all trees."""
        nodes = np.flatnonzero(self.feature != LEAF)
        roots = np.repeat(self.tree_start[:-1], np.diff(self.tree_start))[nodes]
        return nodes, roots + self.left[nodes], roots + self.right[nodes]

    def left_codes(self, node: int) -> NDArray[np.int64]:
        """The category codes that a node sends left."""
        words = self.category_words[self.category_start[node] : self.category_start[node + 1]]
        return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))

    def levels_going_left(self, node: int, n_levels: int) -> NDArray[np.bool_]:
        """For each code of a categorical feature, whether a node of either kind sends it left."""
        codes = np.arange(n_levels)
        n_bits = 32 * (self.category_start[node + 1] - self.category_start[node])
        if not n_bits:
            return codes <= self.threshold[node]
        goes_left = np.zeros(max(n_levels, n_bits), np.bool_)
        goes_left[self.left_codes(node)], goes_left[n_bits:] = True, self.missing_left[node]
        return goes_left[:n_levels]

    def take(self, chosen: NDArray[np.int64]) -> "Trees":
        """The chosen trees in the given order, with the same base."""
        tree_start, nodes = take_ranges(self.tree_start, chosen)
        category_start, words = take_ranges(self.category_start, nodes)
        return Trees(
            base=self.base,
            tree_start=tree_start,
            category_start=category_start,
            category_words=self.category_words[words],
            value=self.value[take_ranges(self.leaf_start(), chosen)[1]],
            **{name: getattr(self, name)[chosen] for name in _TREE_FIELDS},
            **{name: getattr(self, name)[nodes] for name in _NODE_FIELDS},
        )

    def first_rounds(self, n_rounds: int) -> "Trees":
        """The model as it stood after so many rounds. It shares this one's memory."""
        return self._stretch(0, int(np.searchsorted(self.tree_round, n_rounds)))

    def _stretch(self, first: int, stop: int) -> "Trees":
        low, high = self.tree_start[first], self.tree_start[stop]
        word_starts = self.category_start[low : high + 1]
        return Trees(
            base=self.base,
            tree_start=self.tree_start[first : stop + 1] - low,
            category_start=word_starts - word_starts[0],
            category_words=self.category_words[word_starts[0] : word_starts[-1]],
            value=self.value[(low + first) // 2 : (high + stop) // 2],
            **{name: getattr(self, name)[first:stop] for name in _TREE_FIELDS},
            **{name: getattr(self, name)[low:high] for name in _NODE_FIELDS},
        )

    def followed_by(self, later: "Trees") -> "Trees":
        """These rounds and then `later`'s, which were boosted on top of them."""
        later = replace(later, tree_round=later.tree_round + self.n_rounds)
        return _concatenate([self, later], self.base)

    @staticmethod
    def average(members: Sequence["Trees"], weights: Sequence[float] | None = None) -> "Trees":
        """The weighted mean of models over the same features.

        Its stage m is the members' mean after m rounds, or after a member's last.
        """
        shares = np.ones(len(members)) if weights is None else np.asarray(weights, np.float64)
        shares = shares / shares.sum()
        scaled = [
            replace(member, value=member.value * share, gain=member.gain * share)
            for member, share in zip(members, shares, strict=True)
        ]
        base = np.sum(shares[:, None] * [member.base for member in members], axis=0)
        joined = _concatenate(scaled, base)
        return joined.take(np.argsort(joined.tree_round, kind="stable"))

    def validate(self, n_features: int) -> None:
        """Raise ValueError unless the trees are safe for kernels, which check no bounds."""
        self._validate_shapes()
        rounds = self.tree_round
        steps = np.diff(rounds.astype(np.int64), prepend=-1)
        in_order = (rounds >= 0) & ((steps == 0) | (steps == 1))
        _require(in_order, "the rounds do not count up from 0")
        last_output = self.n_outputs - self.value.shape[1]
        known = (self.tree_output >= 0) & (self.tree_output <= last_output)
        _require(known, "a tree adds to an output that does not exist")
        _require(np.isfinite(self.base), "a base is not finite")
        # A few trees at a time, so that the checks of a large forest need no fresh memory.
        step = max(1, _CHECKED_NODES * self.n_trees // max(len(self.feature), 1))
        for first in range(0, self.n_trees, step):
            self._stretch(first, min(first + step, self.n_trees))._validate_nodes(n_features)

    def _validate_nodes(self, n_features: int) -> None:
        sizes = np.diff(self.tree_start)
        known = (self.feature >= LEAF) & (self.feature < n_features)
        _require(known, "a node splits on a feature that does not exist")

        nodes, left, right = self.splits()
        ends = np.repeat(self.tree_start[1:], sizes)[nodes]
        for child in (left, right):
            _require((child > nodes) & (child < ends), "a child does not follow its parent")
        reached = np.zeros(len(self.feature), np.bool_)
        reached[left] = reached[right] = reached[self.tree_start[:-1]] = True
        once = 2 * len(nodes) + self.n_trees == len(reached)
        _require(once and reached, "a node has no parent, or two")

        _require(self.missing_left.view(np.uint8) <= 1, "a direction is neither left nor right")
        numeric = self.category_start[nodes] == self.category_start[nodes + 1]
        _require(~(np.isnan(self.threshold[nodes]) & numeric), "a threshold is NaN")
        for name in ("value", "weight", "gain"):
            _require(np.isfinite(getattr(self, name)), f"a {name} is not finite")
        _require(self.weight >= 0, "a weight is negative")

    def _validate_shapes(self) -> None:
        for name, dtype in (_TREE_FIELDS | _NODE_FIELDS | _OTHER_FIELDS).items():
            array, ndim = getattr(self, name), 2 if name == "value" else 1
            typed = isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == ndim
            _require(typed and array.flags.c_contiguous, f"{name} is the wrong kind of array")
        n_nodes, n_words = len(self.feature), len(self.category_words)
        _require(n_nodes < 2**31 and n_words < 2**26, "there are too many nodes")
        _require(1 <= self.value.shape[1] <= self.n_outputs, "values and outputs do not match")
        _require(2 * len(self.value) == n_nodes + self.n_trees, "value has the wrong length")
        for names, length in ((_TREE_FIELDS, self.n_trees), (_NODE_FIELDS, n_nodes)):
            for name in names:
                _require(len(getattr(self, name)) == length, f"{name} has the wrong length")
        for starts, count, total, least in (
            (self.tree_start, self.n_trees, n_nodes, 1),
            (self.category_start, n_nodes, n_words, 0),
        ):
            spans = len(starts) == count + 1 and starts[0] == starts.min() == 0
            spans = spans and starts[-1] == total
            _require(
                spans and (starts[1:] > starts[:-1] if least else starts[1:] >= starts[:-1]),
                "ranges overlap or leave a gap",
            )


def _require(condition: Any, fault: str) -> None:
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise ValueError(f"The trees are not valid: {fault}.")


def starts_of(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(sizes)])


def take_ranges(
    starts: NDArray[np.int64], chosen: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where the chosen ranges start when laid end to end, and the positions of their items."""
    sizes = np.diff(starts)[chosen]
    new_starts = starts_of(sizes)
    shifts = np.repeat(starts[chosen] - new_starts[:-1], sizes)
    return new_starts, shifts + np.arange(len(shifts))


def _concatenate(parts: Sequence[Trees], base: NDArray[np.float64]) -> Trees:
    fields = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in (*_TREE_FIELDS, *_NODE_FIELDS, "value", "category_words")
    }
    for name in ("tree_start", "category_start"):
        fields[name] = starts_of(np.concatenate([np.diff(getattr(part, name)) for part in parts]))
    return Trees(base=base, **fields)

"""The form into which each library's reader puts a model, and the step from it to a Model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stagewise.data.columns import Column
from stagewise.data.limits import MAX_CLASSES, MAX_COLUMNS
from stagewise.data.names import find_column
from stagewise.data.schema import Schema
from stagewise.data.targets import Classes
from stagewise.data.values import plain
from stagewise.formats.node_order import breadth_first
from stagewise.model.links import CLASS_LINKS
from stagewise.model.model import Model
from stagewise.model.trees import LEAF, Trees

_REST_LEVEL = "(any other)"


@dataclass
class SourceTree:
    """As `Trees`, but the nodes after the root may be in any order, and some may be unused."""

    round: int
    output: int
    feature: ArrayLike  # negative at a leaf
    threshold: ArrayLike
    missing_left: ArrayLike
    left: ArrayLike
    right: ArrayLike
    value: ArrayLike
    weight: ArrayLike
    gain: ArrayLike
    # For each categorical split, the library's codes that go left.
    left_codes: dict[int, Iterable[int]] = field(default_factory=dict)


@dataclass
class Source:
    n_columns: int
    names: list[str] | None
    trees: list[SourceTree]
    base: ArrayLike
    link: str
    loss: str  # stagewise's name for it where it has one, and otherwise the library's
    labels: ArrayLike | None = None  # by default 0, 1, 2, ...
    # For each categorical column, the level that each of the library's codes stands for.
    levels: dict[int, dict[int, Any]] = field(default_factory=dict)
    unseen_apart: bool = False  # an unseen level goes right, and not where a gap goes
    is_forest: bool = False
    absent_is_gap: bool = False


@dataclass(frozen=True)
class Hints:
    """What the user knows of the columns, and the model does not store."""

    feature_names: Sequence[str] | None = None
    categories: Mapping[str | int, Sequence[Any]] | None = None

    def names(self, stored: Sequence[str] | None, n_columns: int) -> list[str] | None:
        if self.feature_names is None:
            return None if stored is None else [str(name) for name in stored]
        if len(self.feature_names) != n_columns:
            raise ValueError(
                f"It has {n_columns} columns, and feature_names has {len(self.feature_names)}."
            )
        return [str(name) for name in self.feature_names]

    def levels(self, names: list[str] | None, n_columns: int) -> dict[int, dict[int, Any]]:
        return {
            find_column(key, names, n_columns, named=True): dict(enumerate(levels))
            for key, levels in (self.categories or {}).items()
        }


def unsupported(what: str) -> ValueError:
    return ValueError(f"It has {what}, which stagewise cannot represent.")


def to_model(source: Source) -> Model:
    if not 0 < source.n_columns <= MAX_COLUMNS or not source.trees:
        raise ValueError("It has no columns or no trees.")
    if source.names is not None and len(source.names) != source.n_columns:
        raise ValueError("It is damaged: its names do not match its columns.")
    names = source.names or [f"x{at}" for at in range(source.n_columns)]
    columns = [Column(name) for name in names]
    for at, levels in source.levels.items():
        kept: list[Any] = [plain(level) for level in levels.values() if plain(level) is not None]
        kept += [_REST_LEVEL] if source.unseen_apart else []
        columns[at] = Column(names[at], "category", tuple(kept), rest=source.unseen_apart)
    schema = Schema.from_columns(columns, named=source.names is not None)

    trees, classes = _to_trees(source, schema), None
    if source.link in CLASS_LINKS:
        if trees.n_outputs > MAX_CLASSES:
            raise unsupported(f"more than {MAX_CLASSES:,} classes")
        labels = np.arange(max(trees.n_outputs, 2)) if source.labels is None else source.labels
        classes = Classes.from_dict(Classes(np.asarray(labels)).to_dict())
    return Model(schema, trees, source.link, classes, absent_is_gap=source.absent_is_gap)


def _to_trees(source: Source, schema: Schema) -> Trees:
    def joined(name: str, dtype: Any) -> NDArray[Any]:
        parts = [np.asarray(getattr(tree, name), dtype) for tree in source.trees]
        if [*map(len, parts)] != sizes:
            raise ValueError(f"It is damaged: a tree has the wrong number of {name} entries.")
        return np.concatenate(parts)

    sizes = [np.size(tree.feature) for tree in source.trees]
    starts = np.cumsum([0, *sizes])
    feature = joined("feature", np.int32)
    children = joined("left", np.int64), joined("right", np.int64)
    order, tree_start, left = breadth_first(starts, feature >= 0, *children)
    is_leaf = left < 0
    missing_left = joined("missing_left", np.bool_)

    words = _category_words(source, schema, starts, feature, missing_left)
    n_words = np.zeros(len(feature), np.int64)
    n_words[list(words)] = [len(some) for some in words.values()]
    n_words = np.where(is_leaf, 0, n_words[order])
    kept_words = [words[node] for node in order[n_words > 0].tolist()]
    value = joined("value", np.float64).reshape(len(feature), -1)
    return Trees(
        base=np.array(source.base, np.float64).ravel(),
        tree_start=tree_start,
        tree_round=np.array([tree.round for tree in source.trees], np.int32),
        tree_output=np.array([tree.output for tree in source.trees], np.int32),
        feature=np.where(is_leaf, LEAF, feature[order]).astype(np.int32),
        threshold=np.where(is_leaf | (n_words > 0), 0, joined("threshold", np.float64)[order]),
        missing_left=missing_left[order] & ~is_leaf,
        left=np.where(is_leaf, 0, left).astype(np.int32),
        right=np.where(is_leaf, 0, left + 1).astype(np.int32),
        value=value[order[is_leaf]],
        weight=joined("weight", np.float64)[order].clip(0),
        gain=np.where(is_leaf, 0, np.nan_to_num(joined("gain", np.float64)[order]).clip(0)),
        category_start=np.append(0, np.cumsum(n_words)),
        category_words=np.concatenate([np.empty(0, np.uint32), *kept_words]),
    )


def _category_words(
    source: Source,
    schema: Schema,
    starts: NDArray[np.int64],
    feature: NDArray[np.int32],
    missing_left: NDArray[np.bool_],
) -> dict[int, NDArray[np.uint32]]:
    """The bits of each categorical split, by its node across all trees."""
    our_codes, blank_codes = {}, {}
    for at, levels in source.levels.items():
        blank_codes[at] = [code for code, level in levels.items() if plain(level) is None]
        kept = [code for code in levels if code not in blank_codes[at]]
        our_codes[at] = dict(zip(kept, range(len(kept)), strict=True))

    words = {}
    for start, tree in zip(starts.tolist(), source.trees, strict=False):
        for node, codes in tree.left_codes.items():
            at, codes = int(feature[start + node]), set(codes)
            if at < 0:
                continue
            if any((code in codes) != missing_left[start + node] for code in blank_codes[at]):
                raise unsupported(f"an empty text in {schema.name(at)!r} that is not a gap")
            bits = np.zeros(32 * (len(schema.column(at).levels) // 32 + 1), np.bool_)
            bits[[our_codes[at][code] for code in codes if code in our_codes[at]]] = True
            words[start + node] = np.packbits(bits, bitorder="little").view(np.uint32)
    return words

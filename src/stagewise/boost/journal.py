"""Checkpoints: the splits of each run's trees, written down as they are found.

A fit is deterministic. So one that is repeated can read its splits instead of searching for them,
and the loop then arrives at the same leaves, scores and losses, with no other state to restore.
"""

import base64
import binascii
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.features import Features
from stagewise.data.spread import Spread
from stagewise.grow.finder import Router, SplitFinder
from stagewise.grow.gradients import Gradients
from stagewise.grow.sketch_finder import SketchFinder
from stagewise.grow.tree import BIN_SET_BYTES, NODE, GrowingTree
from stagewise.model.trees import LEAF
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I32

# A tree is filed under three words: its random key, and checksums of its gradients and hessians.
_LABEL_BYTES = 24


class Journal:
    """The text of each run, by the run's name. This one keeps it in memory."""

    def __init__(self) -> None:
        self._texts: dict[str, bytearray] = {}

    def read(self, name: str) -> bytes:
        return bytes(self._texts.get(name, b""))

    def append(self, name: str, text: bytes) -> None:
        self._texts.setdefault(name, bytearray()).extend(text)


class FolderJournal(Journal):
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)

    def read(self, name: str) -> bytes:
        with suppress(FileNotFoundError):
            return self._path(name).read_bytes()
        return b""

    def append(self, name: str, text: bytes) -> None:
        with self._path(name).open("ab") as file:
            file.write(text)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.checkpoint"


class RunRecord:
    """A line for each tree. One that is damaged or cut off fails its checksum, and is skipped."""

    def __init__(self, journal: Journal, name: str, spread: Spread) -> None:
        self._journal, self._name, self._spread = journal, name, spread
        self._trees: dict[bytes, bytes] = {}
        for line in journal.read(name).split():
            with suppress(binascii.Error, zlib.error):
                packed = zlib.decompress(base64.b64decode(line))
                self._trees[packed[:_LABEL_BYTES]] = packed[_LABEL_BYTES:]

    def grow(
        self, finder: SplitFinder, n_levels: NDArray[Any], gradients: Gradients, key: int
    ) -> None:
        sums = (_add_words(own.view(np.int32)) for own in (gradients.gradient, gradients.hessian))
        label = np.array([0, *sums], np.int64)
        self._spread.collective.add(label)
        label[0], tree = key, finder.tree
        if _restore(tree, self._trees.pop(label.tobytes(), b""), n_levels):
            if isinstance(finder, SketchFinder):
                finder.propose_bins(gradients)
            return
        self._trees.clear()  # a router may rely on its finder's search from now on
        finder.grow(gradients, key)
        nodes = tree.nodes[: tree.n_nodes].view(np.uint8)
        bin_sets = tree.bin_sets[: tree.n_nodes * BIN_SET_BYTES * tree.has_categories]
        packed = zlib.compress(b"".join([label.data, nodes.data, bin_sets.data]), 1)
        self._journal.append(self._name, b"\n" + base64.b64encode(packed))


class _RecordedFinder:
    """Searches only for the trees that the record lacks."""

    def __init__(self, finder: SplitFinder, n_levels: NDArray[Any], record: RunRecord) -> None:
        self.tree, self.has_missing, self.router = finder.tree, finder.has_missing, finder.router
        self._finder, self._n_levels, self._record = finder, n_levels, record

    def grow(self, gradients: Gradients, key: int) -> GrowingTree:
        self._record.grow(self._finder, self._n_levels, gradients, key)
        return self.tree

    def router_for(self, features: Features, rows: NDArray[np.int32] | None) -> Router:
        return self._finder.router_for(features, rows)


def recorded(finder: SplitFinder, n_levels: NDArray[Any], record: RunRecord | None) -> SplitFinder:
    return finder if record is None else _RecordedFinder(finder, n_levels, record)


def _restore(tree: GrowingTree, packed: bytes, n_levels: NDArray[Any]) -> bool:
    n_nodes, rest = divmod(len(packed), NODE.itemsize + BIN_SET_BYTES * tree.has_categories)
    if rest or n_nodes % 2 == 0 or n_nodes > len(tree.nodes):
        return False
    if not _is_tree(np.frombuffer(packed, NODE, n_nodes), n_levels):
        return False
    nodes, bin_sets = np.split(np.frombuffer(packed, np.uint8), [n_nodes * NODE.itemsize])
    tree.nodes.view(np.uint8)[: len(nodes)], tree.bin_sets[: len(bin_sets)] = nodes, bin_sets
    tree.n_nodes = n_nodes
    return True


def _is_tree(nodes: NDArray[Any], n_levels: NDArray[Any]) -> bool:
    """Kernels check no bounds."""
    lefts, parents = np.arange(1, len(nodes), 2), nodes["parent"][1::2]
    if not ((parents >= 0) & (parents < lefts) & (parents == nodes["parent"][2::2])).all():
        return False
    splits, slots = nodes[parents], nodes["slot"]
    return bool(
        np.count_nonzero(nodes["left"]) == len(lefts)
        and np.array_equal(splits["left"], lefts)
        and ((slots >= 0) & (slots <= len(lefts))).all()
        and ((splits["feature"] > LEAF) & (splits["feature"] < len(n_levels))).all()
        and n_levels[splits["feature"][splits["is_categorical"]]].all()
    )


@kernel
def _add_words(words: I32) -> int:
    total = 0
    for index in range(len(words)):
        total += words[index]
    return total

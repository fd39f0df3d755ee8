"""The conditions of a model's splits, as bit masks over a block of rows.

A mask has a bit for each of 512 rows, so one vector instruction routes them all through a node.
Row r is bit r // 64 of byte r % 64, which every processor can pack and unpack a vector at a time.
"""

import numpy as np
from numpy.typing import NDArray

from stagewise.model.trees import Trees, starts_of, take_ranges
from stagewise.runtime.spans import I32, I64, aligned_zeros
from stagewise.runtime.structs import Struct

MASK_BYTES = 64
BLOCK_ROWS = 8 * MASK_BYTES
NO_ROWS, ALL_ROWS = 0, MASK_BYTES  # masks are known by where they start
SEARCH_GROUP = 16  # thresholds that a search compares at once


class Conditions(Struct):
    """How to fill the masks. The rows that go right at a split are the XOR of two of them.

    Each used feature has a mask of its missing rows, a spare one, and for each
    threshold one of the rows above it. A categorical split is a function of the code that changes
    sides at some thresholds, so it has a mask of its own: the XOR of theirs.
    """

    used: I64
    first_mask: I64  # for each used feature, and then the first categorical split's
    n_tiers: I64
    n_top: I64  # thresholds in the top tier
    table_size: int
    tier_start: I64  # (tiers, used features)
    term_start: I64
    terms: I32

    def __init__(self, trees: Trees, nodes: NDArray[np.int64]) -> None:
        word_start, words = take_ranges(trees.category_start, nodes)
        numeric, categorical = word_start[1:] == word_start[:-1], word_start[1:] > word_start[:-1]
        missing_left, feature = trees.missing_left[nodes], trees.feature[nodes]
        owner, code = _changes_of_side(
            trees.category_words[words], np.diff(word_start)[categorical], missing_left[categorical]
        )
        cut_feature = np.concatenate([feature[numeric], feature[categorical][owner]])
        cut = np.concatenate([trees.threshold[nodes[numeric]], np.nextafter(code, -np.inf)])

        values, value_rank = np.unique(cut, return_inverse=True)
        stride = max(len(values), 1)
        keys, key_rank = np.unique(cut_feature * np.int64(stride) + value_rank, return_inverse=True)
        counts = np.bincount(keys // stride)
        place = (np.cumsum(counts > 0) - 1)[cut_feature]
        self.used = np.flatnonzero(counts)
        counts = counts[self.used]
        self.first_mask = (2 + starts_of(counts + 2)) * MASK_BYTES
        self._set_tables(values[keys % stride], counts)

        above = (key_rank + 2 * place + 4) * MASK_BYTES
        n_numeric = np.count_nonzero(numeric)
        own_mask = self._set_terms(above[n_numeric:], owner, feature[categorical])
        self.n_bytes = int(self.first_mask[-1]) + (len(self.term_start) - 1) * MASK_BYTES
        self.pairs = np.empty((2, len(nodes)), np.int64)
        self.pairs[:, numeric] = above[:n_numeric], self.first_mask[place[:n_numeric]]
        self.pairs[0, categorical] = self.first_mask[-1] + own_mask * MASK_BYTES
        self.pairs[1, categorical] = ALL_ROWS
        self.gaps = self.pairs[1].astype(np.int32)  # of a numeric split's feature
        self.pairs[1, missing_left] = NO_ROWS

    def _set_terms(self, terms: I64, owner: I64, feature: I32) -> NDArray[np.int64]:
        """Returns the number of each categorical split's mask, which equal splits share.

        In order of feature and length, terms are read from the nearest cache, by loops whose ends
        the processor foresees.
        """
        n_splits = len(feature)
        sizes = np.bincount(owner, minlength=n_splits)
        order = np.lexsort((np.bincount(owner, np.sqrt(terms), n_splits), sizes, feature))
        terms, sizes = terms[take_ranges(starts_of(sizes), order)[1]], sizes[order]
        is_new = np.diff(sizes, prepend=-1) != 0
        differs = terms != terms[np.arange(len(terms)) - sizes.repeat(sizes)]
        is_new[np.arange(n_splits).repeat(sizes)[differs]] = True
        self.terms = terms[is_new.repeat(sizes)].astype(np.int32)
        self.term_start = starts_of(sizes[is_new])
        numbers = np.empty(n_splits, np.int64)
        numbers[order] = np.cumsum(is_new) - 1
        return numbers

    def _set_tables(self, edges: NDArray[np.float64], counts: NDArray[np.int64]) -> None:
        """Tier 0 holds the thresholds, and each next one the last of every full group below."""
        tiers: list[NDArray[np.float64]] = []
        tier_starts, n_tiers, n_top, size = [], np.zeros_like(counts), counts, 0
        while not tiers or counts.any():
            n_tiers += counts > 0
            n_top = np.where(counts > 0, counts, n_top)
            starts = starts_of(counts // SEARCH_GROUP + 1) * SEARCH_GROUP
            within = np.arange(len(edges)) - np.repeat(starts_of(counts)[:-1], counts)
            tiers.append(np.full(starts[-1], np.inf))
            tiers[-1][np.repeat(starts[:-1], counts) + within] = edges
            tier_starts.append(size + starts[:-1])
            edges, counts = edges[within % SEARCH_GROUP == SEARCH_GROUP - 1], counts // SEARCH_GROUP
            size += starts[-1]
        self.n_tiers, self.n_top, self.table_size = n_tiers, n_top, size
        self.tier_start = np.array(tier_starts)
        doubles = np.concatenate(tiers, out=aligned_zeros(size, np.float64))
        singles = aligned_zeros(size, np.float32)
        # Rounded down, a threshold divides the float32 values just as it did.
        with np.errstate(over="ignore"):
            singles[:] = doubles
            np.nextafter(singles, -np.inf, out=singles, where=singles > doubles)
        self.tables = {np.float32: singles, np.float64: doubles}


def _changes_of_side(
    words: NDArray[np.uint32], n_words: NDArray[np.int64], missing_left: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The splits and the codes at which a split's side differs from that of the code before."""
    starts = starts_of(n_words)
    # Turned so that the side of unknown codes is 0, and followed by a word of such codes.
    turned = words ^ np.repeat(missing_left * np.uint32(0xFFFF_FFFF), n_words)
    turned = np.insert(turned, starts[1:], 0)
    changes = turned ^ (turned << 1) ^ (np.roll(turned, 1) >> 31)
    busy = np.flatnonzero(changes)
    bits = np.flatnonzero(np.unpackbits(changes[busy].view(np.uint8), bitorder="little"))
    word, starts = busy[bits >> 5], starts + np.arange(len(starts))
    owner = np.repeat(np.arange(len(n_words)), n_words + 1)[word]
    return owner, (word - starts[owner]) * 32.0 + (bits & 31)

"""Bins row by row, where features of few bins share a byte, so that one addition serves all."""

from bisect import bisect_right

import numpy as np

from stagewise.data.bins import Binning, Bins
from stagewise.data.features import Features
from stagewise.data.scratch import drop_pages, is_mapped
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I64, U8, aligned_zeros
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import Team, run_threads, share
from stagewise.runtime.vector_memory import load, store, store_within
from stagewise.runtime.vectors import convert, minimum, repack, splat

_BLOCK = 512
_MAPPED_ROWS = 2**17
_GROUP = 8  # packs, whose bytes for a row are written as one word


class Packs(Struct):
    """A pack's *code* has a digit for each member, the first member's highest."""

    codes: U8  # by row, then by pack
    stride: int
    n_packs: int
    n_codes: I64  # by pack
    starts: I64  # by pack: its first member
    features: I64  # by member
    lowest_bins: I64  # by member: the bin of digit 0
    radices: I64
    bins: Bins
    first_row: int  # of those that are being filled
    n_filled: int
    n_threads: int
    blocks: U8  # by thread, then by row, then by pack of a group

    def __init__(
        self, bins: Bins, binning: Binning, most_codes: int, features: Features, team: Team
    ) -> None:
        """A pack of several has at most `most_codes`. One feature alone has its bins as codes."""
        super().__init__(bins=bins, n_threads=team.threads_for(bins.n_rows, _BLOCK))
        self._n_bins, self._team = binning.n_bins, team
        self._all = group_features((binning.n_bins - ~bins.has_missing).tolist(), most_codes)
        self._arrange(self._all)
        self.codes = features.allocate(self.stride * bins.n_rows)
        self.blocks = aligned_zeros(self.n_threads * _BLOCK * _GROUP, np.uint8)
        self.fill()

    def keep_only(self, features: set[int]) -> None:
        """Fill the rows anew with those of all the packs that hold any of these features."""
        self._arrange([pack for pack in self._all if not features.isdisjoint(pack)])
        self.fill()

    def _arrange(self, packs: list[list[int]]) -> None:
        sizes, has_missing = np.array([len(pack) for pack in packs]), self.bins.has_missing
        self.n_packs, self.starts = len(packs), np.cumsum([0, *sizes])
        self.features = np.array([feature for pack in packs for feature in pack])
        self.lowest_bins = (np.repeat(sizes, sizes) > 1) * 1 & ~has_missing[self.features]
        self.radices = self._n_bins[self.features] - self.lowest_bins
        self.n_codes = np.multiply.reduceat(self.radices, self.starts[:-1])
        # No stride is a multiple of 256, whose rows share cache sets.
        self.stride = self.n_packs + (self.n_packs % 256 == 0)

    def fill(self) -> None:
        n_rows, columns = self.bins.n_rows, self.bins.by_column
        step = _MAPPED_ROWS if is_mapped(columns) else max(n_rows, 1)
        for first in range(0, n_rows, step):
            self.first_row, self.n_filled = first, min(step, n_rows - first)
            run_threads(self._team, _pack_rows.bind(self), self.n_threads)
            drop_pages(columns)


def group_features(radices: list[int], most_codes: int) -> list[list[int]]:
    """Each pack starts with the largest feature left, and takes the largest that still fit."""
    waiting = sorted(range(len(radices)), key=radices.__getitem__)
    sizes, packs = [radices[feature] for feature in waiting], []
    while waiting:
        pack, room = [waiting.pop()], most_codes // sizes.pop()
        while fitting := bisect_right(sizes, room):
            pack.append(waiting.pop(fitting - 1))
            room //= sizes.pop(fitting - 1)
        packs.append(pack[::-1])
    return sorted(packs, key=min)


@kernel
def _pack_rows(packs: Packs, thread: int) -> None:
    block = packs.blocks[thread * _BLOCK * _GROUP :]
    first, stop = share(packs.n_filled, thread, packs.n_threads, _BLOCK)
    first, stop = first + packs.first_row, stop + packs.first_row
    for start in range(first, stop, _BLOCK):
        count = minimum(_BLOCK, stop - start)
        codes = packs.codes[start * packs.stride : (start + count) * packs.stride]
        # The last group spills into the next row, whose own groups then mend that.
        for group in range((packs.n_packs - 1) // _GROUP * _GROUP, -1, -_GROUP):
            _pack_group(packs, group, start, count, block)
            for row in range(count):
                store_within(codes, row * packs.stride + group, load(block, row * _GROUP, _GROUP))


@kernel
def _pack_group(packs: Packs, group: int, start: int, count: int, block: U8) -> None:
    bins = packs.bins
    for row in range(0, count, 64):
        words = splat(0, np.uint64, 64)
        for pack in range(minimum(group + _GROUP, packs.n_packs) - 1, group - 1, -1):
            codes = splat(0, np.uint8, 64)
            for member in range(packs.starts[pack], packs.starts[pack + 1]):
                column = bins.by_column[packs.features[member] * bins.column_stride + start :]
                digits = load(column, row, 64) - packs.lowest_bins[member]
                codes = codes * packs.radices[member] + digits
            words = words << 8 | convert(codes, np.uint64)
        store(block, row * _GROUP, repack(words, np.uint8))

"""Finding the few features of a bundle that are worth the gain scan.

A feature is passed over only if none of its cuts can match the best split so far, so the result is
that of scanning them all.
"""

import numpy as np

from stagewise.data.binning import MAX_BINS
from stagewise.grow.bundles import NO_FEATURE, Bundle, cell_of
from stagewise.grow.categories import scan_levels
from stagewise.grow.cells import gradient_of, mass_of, may_be_leaf
from stagewise.grow.gain import bar_terms, may_reach
from stagewise.grow.histograms import finish_tally
from stagewise.grow.node_search import NodeSearch, allowed_for, node_of
from stagewise.grow.scan import LANES, padded, raise_bar, scan_feature, score_parent
from stagewise.grow.tree import OBLIVIOUS
from stagewise.runtime.kernels import kernel
from stagewise.runtime.maths import exact_float
from stagewise.runtime.spans import F64, I32, I64, Bools, aligned_zeros, prefetch
from stagewise.runtime.structs import Struct
from stagewise.runtime.vector_memory import load
from stagewise.runtime.vectors import (
    lane_sum,
    lowest_one,
    mask_bits,
    minimum,
    splat,
    where,
)

FEATURE_CELLS = MAX_BINS + 1


class BundleScan(Struct):
    nodes: NodeSearch
    thread: int
    bundle: Bundle
    is_categorical: Bools
    tally: I64  # of one feature; all zero between uses
    running: I64  # of one feature, by plane
    # Of an oblivious tree's level, from `add_gain_changes`:
    changes: F64  # by cell
    parent_scores: float

    def __init__(
        self, nodes: NodeSearch, thread: int, bundle: Bundle, is_categorical: Bools
    ) -> None:
        super().__init__(nodes=nodes, thread=thread, bundle=bundle, is_categorical=is_categorical)
        self.tally = aligned_zeros(FEATURE_CELLS, np.int64)
        self.running = aligned_zeros(2 * FEATURE_CELLS, np.int64)
        if nodes.tree.growth == OBLIVIOUS:
            self.changes = aligned_zeros(len(bundle.band_of_line) * LANES, np.float64)


@kernel
def finish_entries(tally: I64, common: int, total: int, running: I64) -> None:
    """Empty a feature's tally into running cells. Its common bin has what the others leave."""
    others = splat(0, np.int64, LANES)
    for start in range(0, len(running), LANES):
        others += load(tally, start, LANES)
    tally[common] = total - lane_sum(others)
    finish_tally(tally, running, running[:0])


@kernel
def scan_bundle(scan: BundleScan, side: int, cells: I64, stride: int, lines: I32) -> None:
    """`cells` are the plain sums of one node of the job, and are zero outside `lines`."""
    bundle, scanner = scan.bundle, scan.nodes.threads[scan.thread].scanners[side]
    cell_format = scanner.cell_format
    masses, l2 = cells[(cell_format.n_planes - 1) * stride :], cell_format.l2
    shift, mass_mask = cell_format.gradient_shift, cell_format.mass_mask
    total, total_mass = gradient_of(cell_format, cells[0]), mass_of(cell_format, masses[0])
    score_parent(scanner, cells, stride)
    both, last_band, scanned = total_mass + 2 * l2, 0, 0
    terms = bar_terms(raise_bar(scanner), total, both, l2)
    words = mass_words = splat(0, np.int64, LANES)
    for index in range(1, len(lines)):
        prefetch(cells, lines[minimum(index + 16, len(lines) - 1)] * LANES)
        start, band = lines[index] * LANES, bundle.band_of_line[lines[index]]
        same, last_band = where(band == last_band, -1, 0), band
        words = (words & same) + load(cells, start, LANES)
        mass_words = (mass_words & same) + load(masses, start, LANES)
        mass = mass_words & mass_mask
        is_high = may_reach(terms, exact_float(words >> shift), exact_float(mass))
        scanned &= same
        irregular = bundle.irregular[band]
        hopeful = (mask_bits(is_high) | irregular) & mask_bits(mass > 0) & ~scanned
        if hopeful:
            is_valid = may_be_leaf(cell_format, mass) & (total_mass - mass >= cell_format.min_mass)
            sure = mask_bits(is_valid) | irregular
            scanned |= _scan_band(scan, side, cells, stride, band, hopeful, sure)
            terms = bar_terms(raise_bar(scanner), total, both, l2)


@kernel
def _scan_band(
    scan: BundleScan, side: int, cells: I64, stride: int, band: int, hopeful: int, sure: int
) -> int:
    """Scan the hopeful lanes whose sides may be large enough, and return which are done with."""
    bundle, starts, done = scan.bundle, scan.bundle.table.starts, 0
    while hopeful:
        lane = lowest_one(hopeful)
        member, hopeful = bundle.members[band * LANES + lane], hopeful & (hopeful - 1)
        feature = NO_FEATURE if member == NO_FEATURE else bundle.features[member]
        if feature == NO_FEATURE or not allowed_for(scan.nodes, 0, side)[feature]:
            done |= 1 << lane
            continue
        n_entries = starts[feature + 1] - starts[feature]
        count_may_wrap = n_entries >> scan.nodes.words.cell_format.count_bits
        if sure >> lane & 1 or count_may_wrap:
            _scan_member(scan, side, cells, stride, member)
            done |= 1 << lane
    return done


@kernel
def _scan_member(scan: BundleScan, side: int, cells: I64, stride: int, member: int) -> None:
    bundle, thread = scan.bundle, scan.nodes.threads[scan.thread]
    feature, scanner = bundle.features[member], thread.scanners[side]
    n_bins, common = bundle.n_bins[feature], bundle.table.common[feature]
    n_cells = padded(n_bins)
    for plane in range(scanner.cell_format.n_planes):
        own = cells[plane * stride :]
        for index in range(1 - bundle.table.has_missing[feature], n_bins):
            if index != common:
                scan.tally[index] = own[cell_of(bundle, member, index)]
        finish_entries(scan.tally, common, own[0], scan.running[plane * FEATURE_CELLS :][:n_cells])

    scanner.node = node_of(scan.nodes, 0, side)
    if scan.is_categorical[feature]:
        scan_levels(scanner, thread.sorter, feature, scan.running, n_cells, FEATURE_CELLS)
    else:
        scan_feature(scanner, feature, scan.running, n_cells, FEATURE_CELLS)

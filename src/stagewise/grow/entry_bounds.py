"""The most that each feature of a bundle can gain in a level of an oblivious tree.

A cut's gain in a node changes only at the lines where that node has entries. So each node adds
those changes, and their running sums are the level's gains. These are rounded unlike the gain
scan's, and ignore some of its rules, so they only say which features are worth that scan.
"""

import numpy as np

from stagewise.grow.bundles import NO_FEATURE
from stagewise.grow.cells import gradient_of, mass_of
from stagewise.grow.entry_scan import BundleScan
from stagewise.grow.gain import shrink, split_score
from stagewise.grow.scan import LANES, score_parent
from stagewise.runtime.kernels import kernel
from stagewise.runtime.maths import exact_float
from stagewise.runtime.spans import F64, I32, I64
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import maximum, splat, where

_ROUNDING = 1e-9  # of the level's largest scores: far more than all its sums can lose


@kernel
def add_gain_changes(scan: BundleScan, side: int, cells: I64, stride: int, lines: I32) -> None:
    """Takes what `scan_bundle` does. Gains are in the units of scores."""
    scanner = scan.nodes.threads[scan.thread].scanners[side]
    cell_format, changes, bands = scanner.cell_format, scan.changes, scan.bundle.band_of_line
    masses, l1, l2 = cells[(cell_format.n_planes - 1) * stride :], cell_format.l1, cell_format.l2
    total, total_mass = gradient_of(cell_format, cells[0]), mass_of(cell_format, masses[0])
    shift, mass_mask, least = (
        cell_format.gradient_shift,
        cell_format.mass_mask,
        cell_format.min_mass,
    )
    score_parent(scanner, cells, stride)
    cost, last_band = scanner.parent_score + cell_format.min_gain / cell_format.gain_scale, 0
    scan.parent_scores += scanner.parent_score
    words = mass_words = splat(0, np.int64, LANES)
    gain = splat(0, np.float64, LANES)
    for index in range(1, len(lines)):
        start, band = lines[index] * LANES, bands[lines[index]]
        same, last_band = where(band == last_band, -1, 0), band
        words = (words & same) + load(cells, start, LANES)
        mass_words = (mass_words & same) + load(masses, start, LANES)
        mass, own = mass_words & mass_mask, exact_float(words >> shift)
        own, rest, curvature = shrink(own, l1), shrink(total - own, l1), exact_float(mass)
        above, below = split_score(
            own * own, curvature + l2, rest * rest, (total_mass - curvature) + l2
        )
        before, is_valid = gain * (same & 1), (mass >= least) & (mass <= total_mass - least)
        gain = where(is_valid, maximum(above / below - cost, 0.0), 0.0)
        store(changes, start, load(changes, start, LANES) + (gain - before))


@kernel
def take_bounds(scan: BundleScan, bounds: F64) -> None:
    """Empty the changes into a bound for each member. One with missing values has none."""
    bundle, changes, bands = scan.bundle, scan.changes, scan.bundle.band_of_line
    scale, line = scan.nodes.words.cell_format.gain_scale, 1
    slack, scan.parent_scores = _ROUNDING * scan.parent_scores, 0.0
    for member in range(len(bounds)):
        bounds[member] = 0.0
    while line < len(bands):
        band = bands[line]
        gain = highest = splat(0, np.float64, LANES)
        while line < len(bands) and bands[line] == band:
            gain += load(changes, line * LANES, LANES)
            store(changes, line * LANES, splat(0, np.float64, LANES))
            highest, line = maximum(gain, highest), line + 1
        for lane in range(LANES):
            member, bound = bundle.members[band * LANES + lane], highest[lane] * (1 + _ROUNDING)
            if bundle.irregular[band] >> lane & 1:
                bound = np.inf
            if member != NO_FEATURE:
                bounds[member] = maximum((bound + slack) * scale, bounds[member])

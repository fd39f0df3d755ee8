"""An oblivious level's split, judged on rows that the leaf values did not come from.

The rows lie in *parts*: for each supporting model its body, which it has learned from, and then its
tail, which it has not. A cut gives each body leaf a Newton step. Its score is the fall in the
tails' second-order objective at the best common multiple of those steps: CatBoost's cosine score.
"""

import numpy as np

from stagewise.data.bins import Binning
from stagewise.data.packs import Packs
from stagewise.data.spread import ALONE
from stagewise.grow.cells import CellFormat, gradient_of, mass_of
from stagewise.grow.histogram_search import HistogramSearch, level_gains_of, offer_splits, packs_of
from stagewise.grow.histograms import TALLY_CELLS, add_rows, finish_planes, tally_size
from stagewise.grow.node_search import allowed_for, count_sides, node_of
from stagewise.grow.oblivious import add_level_gains
from stagewise.grow.partition import rows_of
from stagewise.grow.pool import cells_of, count_cells
from stagewise.grow.routing import BinLists
from stagewise.grow.scan import LANES
from stagewise.grow.settings import TreeSettings
from stagewise.grow.tree import GrowingTree
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.maths import exact_float
from stagewise.runtime.spans import F64, I32, I64, aligned_zeros
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.threads import Team, run_threads, share
from stagewise.runtime.vector_memory import load, store
from stagewise.runtime.vectors import Lanes, maximum, minimum, splat, where

_TILE = 16
_TILE_CELLS = _TILE * TALLY_CELLS
# The body's and the tail's running cells, each in two planes, and then the tallies.
_THREAD_CELLS = 4 * _TILE_CELLS + 2 * _TILE_CELLS


class OrderedSearch(Struct):
    """The first two parts are all the rows. Limits and gains are the plain search's, on those."""

    plain: HistogramSearch
    part_starts: I64
    cells: I64  # by thread
    agreement: F64  # Σ -step·G over the tails, laid out as the level's gains
    step_squares: F64  # Σ step²·H
    do_features: Task

    def __init__(
        self,
        tree: GrowingTree,
        packs: Packs,
        binning: Binning,
        part_starts: I64,
        settings: TreeSettings,
        team: Team,
    ) -> None:
        """Each pack must be one feature."""
        partition = BinLists(tree, packs.bins, team)
        plain = HistogramSearch(partition, packs, binning, settings, ALONE, max_jobs=1)
        super().__init__(plain=plain, part_starts=part_starts)
        self.cells = aligned_zeros(len(plain.nodes.threads) * _THREAD_CELLS, np.int64)
        self.agreement = aligned_zeros(len(plain.level_gains), np.float64)
        self.step_squares = aligned_zeros(len(plain.level_gains), np.float64)
        self.do_features = _do_features.bind(self)
        plain.nodes.do_jobs = _do_job.bind(self).unowned()
        plain.nodes.offer_splits = _offer_splits.bind(self).unowned()


@kernel
def _do_job(search: OrderedSearch, unused: int) -> None:
    nodes = search.plain.nodes
    run_threads(nodes.team, search.do_features, len(nodes.threads))


@kernel
def _do_features(search: OrderedSearch, thread: int) -> None:
    """Both nodes are added up from their rows: keeping every part's histogram would be slower."""
    nodes, cells = search.plain.nodes, search.cells[thread * _THREAD_CELLS :]
    first, stop = share(search.plain.packs.bins.n_features, thread, len(nodes.threads), 1)
    for side in range(count_sides(nodes, 0)):
        node = node_of(nodes, 0, side)
        for start in range(first, stop if nodes.tree.nodes[node].is_open else first, _TILE):
            count = minimum(_TILE, stop - start)
            for body in range(0, len(search.part_starts) - 1, 2):
                n_body_rows = _add_part(search, cells, node, body, start, count)
                n_tail_rows = _add_part(search, cells, node, body + 1, start, count)
                for feature in range(start, start + count):
                    own = cells[(feature - start) * TALLY_CELLS :]
                    if body == 0:
                        _scan_plainly(search, thread, side, feature, own)
                    if n_body_rows and n_tail_rows:
                        _add_agreement(search, feature, own)


@inline
def _count_below(rows: I32, limit: int) -> int:
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows[middle] < limit else (low, middle)
    return low


@kernel
def _add_part(
    search: OrderedSearch, cells: I64, node: int, part: int, first: int, count: int
) -> int:
    """Fill the running cells of the node's rows in a part, and return how many those are."""
    packs, nodes, tallies = search.plain.packs, search.plain.nodes, cells[4 * _TILE_CELLS :]
    n_added = 0
    for shard in range(nodes.partition.n_shards):
        rows, n_rows = rows_of(nodes.partition, shard, node)
        low = _count_below(rows[:n_rows], search.part_starts[part])
        n_own = _count_below(rows[low:n_rows], search.part_starts[part + 1])
        add_rows(tallies, packs, first, count, nodes.words, rows[low:], n_own)
        n_added += n_own
    for index in range(count):
        running = cells[2 * (part & 1) * _TILE_CELLS + index * TALLY_CELLS :]
        tally, n_cells = (
            tallies[index * tally_size(nodes.words) :],
            count_cells(nodes.pool, first + index),
        )
        finish_planes(nodes.words, tally, running, running[:0], n_cells, _TILE_CELLS)
    return n_added


@kernel
def _scan_plainly(search: OrderedSearch, thread: int, side: int, feature: int, parts: I64) -> None:
    nodes, pool = search.plain.nodes, search.plain.nodes.pool
    cells, n_cells = cells_of(pool, node_of(nodes, 0, side), feature), count_cells(pool, feature)
    for plane in range(nodes.words.cell_format.n_planes):
        body, tail = parts[plane * _TILE_CELLS :], parts[(2 + plane) * _TILE_CELLS :]
        for start in range(0, n_cells, LANES):
            both = load(body, start, LANES) + load(tail, start, LANES)
            store(cells, plane * pool.plane_stride + start, both)
    if allowed_for(nodes, 0, side)[feature]:
        scanner, gains = nodes.threads[thread].scanners[side], level_gains_of(search.plain, feature)
        scanner.node, scanner.feature = node_of(nodes, 0, side), feature
        add_level_gains(scanner, gains, cells, n_cells, pool.plane_stride)


@inline
def _sides(cell_format: CellFormat, cells: I64, start: int, last: int, moved: int) -> tuple:
    """The gradient and the mass to the left of some cuts, and then to their right."""
    masses = cells[(cell_format.n_planes - 1) * _TILE_CELLS :]
    gradient = gradient_of(cell_format, load(cells, start, LANES) - (cells[0] & moved))
    mass: Lanes = exact_float(
        mass_of(cell_format, load(masses, start, LANES) - (masses[0] & moved))
    )
    total_gradient, total_mass = (
        gradient_of(cell_format, cells[last]),
        mass_of(cell_format, masses[last]),
    )
    return gradient, mass, total_gradient - gradient, exact_float(total_mass) - mass


@kernel
def _add_agreement(search: OrderedSearch, feature: int, parts: I64) -> None:
    pool, cell_format = search.plain.nodes.pool, search.plain.nodes.words.cell_format
    n_cells, l2 = count_cells(pool, feature), cell_format.l2
    least = exact_float(cell_format.min_mass)
    for missing_left in range(1 + search.plain.packs.bins.has_missing[feature]):
        offset, moved = search.plain.gain_starts[feature] + missing_left * n_cells, missing_left - 1
        agreement, step_squares = search.agreement[offset:], search.step_squares[offset:]
        for start in range(0, n_cells, LANES):
            body = _sides(cell_format, parts, start, n_cells - 1, moved)
            tail = _sides(cell_format, parts[2 * _TILE_CELLS :], start, n_cells - 1, moved)
            left, right = maximum(body[1], least) + l2, maximum(body[3], least) + l2
            inverse = 1.0 / (left * right)
            left, right = body[0] * right * inverse, body[2] * left * inverse
            own = left * tail[0] + right * tail[2]
            store(agreement, start, load(agreement, start, LANES) + own)
            own = left * left * tail[1] + right * right * tail[3]
            store(step_squares, start, load(step_squares, start, LANES) + own)


@kernel
def _offer_splits(search: OrderedSearch, thread: int) -> None:
    """Score the cuts that gain. Should the tails agree with none, the plain gain decides."""
    plain = search.plain
    first, stop = packs_of(plain, thread)  # those that this thread goes on to offer
    end = plain.gain_starts[stop - 1] + 2 * count_cells(plain.nodes.pool, stop - 1) if stop else 0
    for start in range(plain.gain_starts[first], end, LANES):
        gain, agreement = (
            load(plain.level_gains, start, LANES),
            load(search.agreement, start, LANES),
        )
        step_squares = load(search.step_squares, start, LANES)
        is_scored = (gain > 0.0) & (agreement > 0.0) & (step_squares > 0.0)
        score = agreement * agreement / step_squares * plain.nodes.words.cell_format.gain_scale
        store(plain.level_gains, start, where(is_scored, score, gain * 1e-100))
        store(search.agreement, start, splat(0, np.float64, LANES))
        store(search.step_squares, start, splat(0, np.float64, LANES))
    offer_splits(plain, thread)

"""A running cell for each distinct value among a node's items, and the way back from a cell."""

from typing import Any

import numpy as np

from stagewise.data.edges import threshold_between
from stagewise.grow.cells import Words
from stagewise.grow.presorted import rank_of, row_of
from stagewise.grow.scan import LANES
from stagewise.grow.value_routing import ValueRouter, value_of
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import I64
from stagewise.runtime.vector_memory import store
from stagewise.runtime.vectors import minimum, splat


@kernel
def run_cells(items: I64, words: Words, cells: I64, stride: int) -> int:
    """Fill and pad the cells, two planes at a time. Returns how many there are."""
    n_planes, cell = words.cell_format.n_planes, 0
    for plane in range(0, n_planes, 2):
        next_plane = minimum(plane + 1, n_planes - 1)
        first_words, first_cells = words.planes[plane * words.n_rows :], cells[plane * stride :]
        second_words = words.planes[next_plane * words.n_rows :]
        second_cells = cells[next_plane * stride :]
        cell = rank = first = second = first_cells[0] = second_cells[0] = 0
        for index in range(len(items)):
            item = items[index]
            cell, rank = cell + (rank_of(item) != rank), rank_of(item)
            first, second = first + first_words[row_of(item)], second + second_words[row_of(item)]
            first_cells[cell], second_cells[cell] = first, second
        store(first_cells, cell + 1, splat(first, np.int64, LANES))
        store(second_cells, cell + 1, splat(second, np.int64, LANES))
    return cell + 1


@kernel
def list_candidates(items: I64, candidates: I64) -> int:
    """An item for each of the cells that `run_cells` fills. Returns how many."""
    cell = rank = candidates[0] = 0
    for index in range(len(items)):
        cell += rank_of(items[index]) != rank
        rank, candidates[cell] = rank_of(items[index]), items[index]
    return cell + 1


@inline
def place_cut(node: Any, candidates: I64, values: ValueRouter) -> None:
    """Turn a numeric split's cut among the candidates into a rank and a threshold."""
    low = candidates[node.cut]
    node.threshold = np.inf  # missing against present
    if node.cut + 1 < len(candidates):
        node.threshold = threshold_between(
            value_of(values, node.feature, row_of(low)),
            value_of(values, node.feature, row_of(candidates[node.cut + 1])),
        )
    node.cut = rank_of(low)

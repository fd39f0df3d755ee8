"""Summing a batch's histograms over all processes, in one exchange."""

from stagewise.data.spread import Spread
from stagewise.grow.node_search import NO_NODE, NodeSearch
from stagewise.grow.pool import cells_of
from stagewise.runtime.kernels import inline, kernel
from stagewise.runtime.spans import I64


def exchange_histograms(nodes: NodeSearch, spread: Spread, room: I64, unused: int) -> None:
    """Also derives their siblings. A new array in place of `room` would cost its page faults."""
    built = room[: _collect(nodes, room)]
    spread.collective.add(built)
    _hand_back(nodes, built)


@inline
def _histogram(nodes: NodeSearch, node: int, plane: int) -> I64:
    """All its features' cells, which lie together where the pool has one owner."""
    pool = nodes.pool
    return cells_of(pool, node, 0)[plane * pool.plane_stride :][: pool.strides[0]]


@kernel
def _collect(nodes: NodeSearch, built: I64) -> int:
    start = 0
    for job in range(nodes.n_jobs):
        for plane in range(nodes.words.cell_format.n_planes):
            cells = _histogram(nodes, nodes.built[job], plane)
            for index in range(len(cells)):
                built[start + index] = cells[index]
            start += len(cells)
    return start


@kernel
def _hand_back(nodes: NodeSearch, built: I64) -> None:
    for job in range(nodes.n_jobs):
        for plane in range(nodes.words.cell_format.n_planes):
            cells = _histogram(nodes, nodes.built[job], plane)
            for index in range(len(cells)):
                cells[index] = built[index]
            if nodes.derived[job] != NO_NODE:
                parent_cells = _histogram(nodes, nodes.derived[job], plane)
                for index in range(len(cells)):
                    parent_cells[index] -= built[index]
            built = built[len(cells) :]

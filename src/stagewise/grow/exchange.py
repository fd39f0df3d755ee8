"""Summing a batch's histograms over all processes, in one exchange."""

from stagewise.data.spread import Spread
from stagewise.grow.node_search import NO_NODE, NodeSearch
from stagewise.grow.pool import cells_of
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I64


def exchange_histograms(nodes: NodeSearch, spread: Spread, room: I64, unused: int) -> None:
    """Also derives their siblings. A new array in place of `room` would cost its page faults."""
    built = room[: _collect(nodes, room)]
    spread.collective.add(built)
    _hand_back(nodes, built)


@kernel
def _collect(nodes: NodeSearch, built: I64) -> int:
    pool, start = nodes.pool, 0
    size = pool.strides[0]  # the cells have one owner
    for job in range(nodes.n_jobs):
        for plane in range(nodes.words.cell_format.n_planes):
            cells = cells_of(pool, nodes.built[job], 0)[plane * pool.plane_stride :]
            for index in range(size):
                built[start + index] = cells[index]
            start += size
    return start


@kernel
def _hand_back(nodes: NodeSearch, built: I64) -> None:
    pool, start = nodes.pool, 0
    size = pool.strides[0]  # the cells have one owner
    for job in range(nodes.n_jobs):
        for plane in range(nodes.words.cell_format.n_planes):
            cells = cells_of(pool, nodes.built[job], 0)[plane * pool.plane_stride :]
            for index in range(size):
                cells[index] = built[start + index]
            if nodes.derived[job] != NO_NODE:
                cells = cells_of(pool, nodes.derived[job], 0)[plane * pool.plane_stride :]
                for index in range(size):
                    cells[index] -= built[start + index]
            start += size

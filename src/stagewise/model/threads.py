"""Running a batch on as many threads as it is worth."""

from typing import Any

from stagewise.runtime.atomics import atomic_add
from stagewise.runtime.kernels import Kernel, inline
from stagewise.runtime.spans import I64
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import Team, run_threads
from stagewise.runtime.vectors import minimum

_LANE_NANOSECONDS = 300_000  # a thread takes 200 µs to start and join, and its caches are cold


def threads_for(nanoseconds: float, n_threads: int) -> int:
    """The threads for work that would take one thread about so long."""
    return max(1, min(n_threads, int(nanoseconds // _LANE_NANOSECONDS)))


def run_batch(task: Kernel[Any, None], batch: Struct, n_threads: int) -> None:
    if n_threads == 1:
        task(batch, 0)
        return
    with Team(n_threads) as team:
        run_threads(team, task.bind(batch), n_threads)


@inline
def claim_rows(next_row: I64, block_rows: int, n_rows: int) -> tuple[int, int]:
    """The start and length of the next block that no thread has. The length ends at 0 or less."""
    start = atomic_add(next_row, 0, block_rows)
    return start, minimum(block_rows, n_rows - start)

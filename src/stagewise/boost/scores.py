"""Adding a tree's values to the scores of the rows in its leaves."""

from stagewise.grow.tree import GrowingTree
from stagewise.losses.rows import ScoredRows, of_output
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I32
from stagewise.runtime.structs import Struct, Task
from stagewise.runtime.threads import SUM_BLOCK, run_threads, share


class ScoreUpdate(Struct):
    tree: GrowingTree
    rows: ScoredRows
    slots: I32
    first_output: int
    add_values: Task

    def __init__(self, tree: GrowingTree, rows: ScoredRows, slots: I32) -> None:
        super().__init__(tree=tree, rows=rows, slots=slots, add_values=_add_values.bind(self))

    def apply(self, first_output: int) -> None:
        self.first_output = first_output
        _apply(self)


@kernel
def _apply(update: ScoreUpdate) -> None:
    run_threads(update.rows.team, update.add_values, update.rows.n_threads)


@kernel
def _add_values(update: ScoreUpdate, thread: int) -> None:
    rows, width = update.rows, update.tree.width
    first, stop = share(rows.n_rows, thread, rows.n_threads, SUM_BLOCK)
    for output in range(width):
        scores = of_output(rows, rows.scores, update.first_output + output)
        values = update.tree.values[output:]
        for row in range(first, stop):
            scores[row] += values[update.slots[row] * width]

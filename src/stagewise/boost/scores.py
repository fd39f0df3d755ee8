"""Adding a tree's values to the scores of the rows in its leaves."""

from stagewise.grow.tree import GrowingTree
from stagewise.losses.rows import ScoredRows, of_output
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I32
from stagewise.runtime.structs import Struct
from stagewise.runtime.threads import SUM_BLOCK, run_lanes, share


class ScoreUpdate(Struct):
    tree: GrowingTree
    rows: ScoredRows
    slots: I32
    first_output: int

    def apply(self, first_output: int) -> None:
        self.first_output = first_output
        run_lanes(self.rows.team, _add_values.bind(self), self.rows.n_lanes)


@kernel
def _add_values(update: ScoreUpdate, lane: int) -> None:
    rows, width = update.rows, update.tree.width
    first, stop = share(rows.n_rows, lane, rows.n_lanes, SUM_BLOCK)
    for output in range(width):
        scores = of_output(rows, rows.scores, update.first_output + output)
        values = update.tree.values[output:]
        for row in range(first, stop):
            scores[row] += values[update.slots[row] * width]

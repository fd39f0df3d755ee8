"""How near the kernel that adds up histograms comes to the processor's limit on stores."""

import numpy as np

from benchmarks.markdown import print_row, print_table_head
from benchmarks.measure import best_time
from benchmarks.options import Options
from stagewise.data.packs import Packs
from stagewise.grow.cells import CellFormat, Words
from stagewise.grow.histograms import TALLY_CELLS, add_rows
from stagewise.grow.partition import LOOK_AHEAD
from stagewise.runtime.kernels import kernel
from stagewise.runtime.spans import I64, U8, aligned_zeros

# Rows, features, and the share of the rows that a node has.
CASES = [(20_000, 8, 1), (20_000, 32, 1), (20_000, 32, 1 / 16)]
CASES += [(2_000_000, 8, 1), (2_000_000, 8, 1 / 16), (2_000_000, 32, 1), (2_000_000, 32, 1 / 16)]
N_UPDATES = 2**24


def run(options: Options) -> None:
    print_table_head(
        "Histograms",
        "Nanoseconds to add one row to one feature's histogram, on one thread. The limit is a loop "
        "that only stores to as many random cells, all in the first cache.",
        ["rows", "features", "node's share", "narrow cells", "wide cells", "limit", "of the limit"],
    )
    rng = np.random.default_rng(0)
    codes, tallies = rng.integers(256, size=4096, dtype=np.uint8), aligned_zeros(2**12, np.int64)
    limit = best_time(5, _store_only, tallies, codes, N_UPDATES // len(codes))[0] / N_UPDATES
    for n_rows, n_features, share in CASES:
        rows = np.flatnonzero(rng.random(options.rows(n_rows)) < share).astype(np.int32)
        narrow, wide = (_time_per_update(rows, n_features, n_planes, rng) for n_planes in (1, 2))
        times = (f"{1e9 * own:.2f}" for own in (narrow, wide, limit))
        print_row([f"{n_rows:,}", n_features, f"{share:.0%}", *times, f"**{limit / narrow:.0%}**"])


def _time_per_update(
    rows: np.ndarray, n_features: int, n_planes: int, rng: np.random.Generator
) -> float:
    n_rows = int(rows[-1]) + 1
    packs, words = Packs.__new__(Packs), Words.__new__(Words)
    packs.codes = rng.integers(256, size=n_rows * n_features, dtype=np.uint8)
    packs.stride, words.n_rows, words.planes = n_features, n_rows, np.ones(2 * n_rows, np.int64)
    words.cell_format = CellFormat.__new__(CellFormat)
    words.cell_format.n_planes = n_planes
    tallies = aligned_zeros(2 * n_features * TALLY_CELLS, np.int64)
    repeated = np.tile(rows, max(1, N_UPDATES // (len(rows) * n_features)))
    listed = np.pad(repeated, (0, LOOK_AHEAD))
    seconds, _ = best_time(5, add_rows, tallies, packs, 0, n_features, words, listed, len(repeated))
    return seconds / (len(repeated) * n_features)


@kernel
def _store_only(tallies: I64, codes: U8, n_passes: int) -> None:
    for word in range(n_passes):
        for start in range(0, len(codes), 4):
            first, second, third = codes[start], codes[start + 1], codes[start + 2]
            tallies[3 * TALLY_CELLS + codes[start + 3]] = tallies[2 * TALLY_CELLS + third] = word
            tallies[TALLY_CELLS + second] = tallies[first] = word

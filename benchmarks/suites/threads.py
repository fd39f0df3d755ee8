"""What a second thread gains, on idle cores and beside another program."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import median

from benchmarks.datasets import Dataset
from benchmarks.generators import generate
from benchmarks.libraries import Settings, Stagewise
from benchmarks.markdown import print_row, print_table_head
from benchmarks.measure import best_time
from benchmarks.options import Options
from benchmarks.trials import warm_up

N_COLUMNS = 31
# Rows: rounds, and how often each fit is timed.
SIZES = {1_000: (100, 9), 10_000: (100, 7), 100_000: (100, 3), 1_000_000: (30, 1)}
SIZES |= {4_000_000: (20, 1)}


def run(options: Options) -> None:
    print_table_head(
        "Threads",
        f"Median seconds for two classes and {N_COLUMNS} columns, with depth 6 or 63 leaves. "
        "`busy` is beside one spinning process for each core. `serial` is the share of the work "
        "on one thread that Amdahl's law gives for the idle gain; it includes waiting for memory.",
        ["case", "rounds", "1 thread", "2", "gain", "serial", "busy, 1", "busy, 2", "busy gain"],
    )
    for n_rows, (rounds, repeats) in SIZES.items():
        for growth in ("depthwise", "leafwise"):
            if not options.wants(case := f"{n_rows}-rows-{growth}"):
                continue
            data = generate("continuous", options.rows(n_rows), N_COLUMNS, 2, seed=0)
            settings, n_times = Settings(2, growth, rounds), repeats * options.repeats
            warm_up(Stagewise(), data, settings)
            idle = _one_and_two(data, settings, n_times)
            with _busy_cores():
                busy = _one_and_two(data, settings, n_times)
            serial = f"{max(2 * idle[1] / idle[0] - 1, 0):.0%}" if n_rows >= 1_000_000 else ""
            print_row([case, rounds, *_cells(*idle), serial, *_cells(*busy)])


def _one_and_two(data: Dataset, settings: Settings, repeats: int) -> list[float]:
    """Timed in turn, so that a drift of the machine's speed falls on both."""
    both = [replace(settings, threads=threads) for threads in (1, 2)]
    times = [
        [best_time(1, Stagewise().fit, data.X, data, own)[0] for own in both]
        for _ in range(repeats)
    ]
    return [median(own) for own in zip(*times, strict=True)]


def _cells(one: float, two: float) -> list[str]:
    return [f"{one:.3g}", f"{two:.3g}", f"**{one / two:.2f}x**"]


@contextmanager
def _busy_cores() -> Iterator[None]:
    command = [sys.executable, "-S", "-c", "while True: pass"]
    spinners = [subprocess.Popen(command) for _ in range(os.cpu_count() or 1)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()

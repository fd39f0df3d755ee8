"""How the time and memory of a fit grow with its table."""

from typing import Any

import numpy as np
import pyarrow as pa

import stagewise as sw
from benchmarks.markdown import print_row, print_table_head
from benchmarks.measure import added_peak_bytes, best_time
from benchmarks.options import Options

USUAL = {"rows": 20_000, "columns": 50, "levels": 1_000, "classes": 3}


def run(options: Options) -> None:
    usual = USUAL | {"rows": options.rows(USUAL["rows"])}
    print_table_head(
        "Growth with the table",
        'Seconds and peak added megabytes for 30 rounds of the "lightgbm" preset, on '
        f"{', '.join(f'{count:,} {name}' for name, count in usual.items())}, and with ten times "
        "as many of each. The levels are those of one text column.",
        ["ten times the", "seconds", "times the usual", "MB"],
    )
    model = sw.BoostingClassifier(preset="lightgbm", n_estimators=30, n_jobs=options.threads)
    model.fit(*_table(**usual))
    seconds = {}
    for grown in ("nothing", *usual):
        X, y = _table(**{name: n * (10 if name == grown else 1) for name, n in usual.items()})
        seconds[grown], _ = best_time(options.repeats, model.fit, X, y)
        peak, ratio = added_peak_bytes(model.fit, X, y), seconds[grown] / seconds["nothing"]
        print_row([grown, f"{seconds[grown]:.2f}", f"{ratio:.1f}", f"{peak / 1e6:.0f}"])


def _table(rows: int, columns: int, levels: int, classes: int) -> tuple[pa.Table, Any]:
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(columns, rows)), rng.integers(0, levels, rows)
    score = numbers[:5].sum(axis=0) + rng.normal(size=levels)[codes] + rng.normal(size=rows)
    text = pa.array([f"level {code}" for code in range(levels)]).take(codes)
    table = pa.table({f"x{n}": column for n, column in enumerate(numbers)} | {"text": text})
    return table, score.argsort().argsort() * classes // rows

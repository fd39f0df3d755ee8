"""A fit that streams its files, beside the same fit on the table in memory."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import stagewise as sw
from benchmarks.markdown import print_row, print_table_head
from benchmarks.measure import best_time, in_fresh_process, peak_bytes
from benchmarks.options import Options

N_FILES = 8
PLAIN = {"preset": "lightgbm", "n_estimators": 100}


class Case(NamedTuple):
    suffix: str
    n_rows: int
    n_columns: int
    parameters: dict[str, Any]
    memory: int | None = None


CASES = {
    # With room for the bins by row, so that those by column are mapped.
    "files-parquet": Case("parquet", 2_000_000, 240, PLAIN, memory=500_000_000),
    "files-default": Case("parquet", 200_000, 20, {}),
    "files-csv": Case("csv", 400_000, 50, PLAIN),
}


class Fit(NamedTuple):
    reading: float
    fitting: float
    peak: int
    predictions: bytes


def run(options: Options) -> None:
    print_table_head(
        "Files",
        f"A classifier on float64 columns in {N_FILES} files, which lie in the page "
        "cache. Each fit has a fresh process, whose whole peak resident memory is given. A "
        "streamed fit's seconds include all its reading, and those in memory none.",
        [
            *("case", "table", "values, MB", "files, MB", "peak, MB", "values / peak"),
            *("streamed, s", "in memory, s", "ratio", "reading into memory, s", "its peak, MB"),
        ],
    )
    for name, case in CASES.items():
        if options.wants(name):
            print_row([name, *_compare(case._replace(n_rows=options.rows(case.n_rows)), options)])


def _compare(case: Case, options: Options) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.threads) as pool:
        paths = [Path(folder, f"{number}.{case.suffix}") for number in range(N_FILES)]
        list(pool.map(lambda path: _write(path, case), paths))
        on_disk = sum(path.stat().st_size for path in paths)
        _warm_up(case, options)  # fills the kernel cache
        streamed, held = (in_fresh_process(_fit, paths, case, options, s) for s in (True, False))
    if streamed.predictions != held.predictions:
        raise AssertionError("The two fits gave different models.")
    values = 8 * case.n_rows * case.n_columns
    return [
        f"{case.n_rows:,} by {case.n_columns}",
        *(f"{size / 1e6:,.0f}" for size in (values, on_disk, streamed.peak)),
        f"**{values / streamed.peak:.1f}x**",
        *(f"{fit.fitting:.1f}" for fit in (streamed, held)),
        f"**{streamed.fitting / held.fitting:.2f}**",
        f"{held.reading:.1f}",
        f"{held.peak / 1e6:,.0f}",
    ]


def _table(seed: int, n_rows: int, n_columns: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    X = rng.random((n_columns, n_rows)) - 0.5
    slopes = 4 / np.arange(1, len(X[3:43]) + 1) ** 0.5
    score = np.sin(6 * X[0]) + 8 * X[1] * X[2] + slopes @ X[3:43]
    columns = {f"x{number}": column for number, column in enumerate(X)}
    return pl.DataFrame(columns | {"y": score + rng.logistic(size=n_rows) > 0})


def _write(path: Path, case: Case) -> None:
    table = _table(int(path.stem), case.n_rows // N_FILES, case.n_columns)
    getattr(table, f"write_{case.suffix}")(path)


def _classifier(case: Case, options: Options) -> sw.BoostingClassifier:
    return sw.BoostingClassifier(**case.parameters, n_jobs=options.threads)


def _warm_up(case: Case, options: Options) -> pl.DataFrame:
    X = _table(N_FILES, 12_000, case.n_columns)
    y = X.drop_in_place("y")
    _classifier(case, options).set_params(callbacks=[lambda progress: True]).fit(X, y)
    return X


def _fit(paths: list[Path], case: Case, options: Options, streams: bool) -> Fit:
    few = _warm_up(case, options)  # loads the libraries and kernels
    if streams:
        reading, given = 0.0, [sw.scan(paths, "y", memory=case.memory)]
    else:
        scan = getattr(pl, f"scan_{case.suffix}")
        reading, table = best_time(1, scan(paths).collect)
        # Each column in one piece, so that the fit need not copy it.
        *columns, y = (table.drop_in_place(name).rechunk() for name in table.columns)
        given = [pl.DataFrame(columns), y]
    fitting, model = best_time(1, _classifier(case, options).fit, *given)
    return Fit(reading, fitting, peak_bytes(), model.predict_raw(few).tobytes())

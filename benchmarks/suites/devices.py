"""LightGBM's and CatBoost's own devices, each against the library that is known for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.datasets import Dataset, real_table, synthetic, table_index
from benchmarks.libraries import CatBoost, Library, LightGBM, Settings, Stagewise
from benchmarks.markdown import ABSENT, excess, print_row, print_table_head, speedup
from benchmarks.measure import added_peak_bytes, in_fresh_process
from benchmarks.options import Options
from benchmarks.trials import run_trial, warm_up


@dataclass(frozen=True)
class Case:
    name: str
    draw: Callable[..., Dataset]
    settings: Settings
    ours: Library
    theirs: Library
    n_seeds: int = 1


def run(options: Options) -> None:
    print_table_head(
        "Devices",
        "Seconds, binning included, and in brackets the test loss (RMSE or log loss). "
        + Settings(options.threads, leaves=31).describe(),
        [
            "case",
            "rows",
            "columns",
            "rounds",
            "stagewise",
            "peer",
            "peer's time",
            "vs peer",
            "loss",
        ],
    )
    for case in [*_lightgbm_cases(options), *_catboost_cases(options)]:
        if not options.wants(case.name):
            continue
        data, pair = case.draw(), [case.ours, case.theirs]
        seeds = [data, *(case.draw(seed=seed) for seed in range(1, case.n_seeds))]
        ours, theirs = (
            run_trial(library, seeds, case.settings, options.repeats)
            if options.chosen([library])
            else None
            for library in pair
        )
        size = [*(f"{length:,}" for length in data.X.shape), case.settings.rounds]
        compared = [ABSENT] * 2
        if ours and theirs:
            compared = [speedup(ours.seconds, [theirs.seconds]), excess(ours.loss, [theirs.loss])]
        print_row([case.name, *size, ours or ABSENT, case.theirs.name, theirs or ABSENT, *compared])
    _print_memory(options)


def _print_memory(options: Options) -> None:
    cases = [case for case in _lightgbm_cases(options) if case.name.startswith("sparse-")]
    if cases := [
        case for case in cases if options.wants(f"memory-{case.name.removeprefix('sparse-')}")
    ]:
        print_table_head(
            "Memory for sparse input",
            "Peak resident megabytes that 3 rounds add to a fresh process that holds the matrix.",
            ["case", "stagewise", "lightgbm"],
        )
    for case in cases:
        settings, peaks = replace(case.settings, rounds=3), []
        for library in (case.ours, case.theirs):
            if options.chosen([library]):
                peak = in_fresh_process(_measure_fit, library, case.draw, settings)
                peaks.append(f"{peak / 1e6:.0f}")
            else:
                peaks.append(ABSENT)
        print_row([f"memory-{case.name.removeprefix('sparse-')}", *peaks])


def _measure_fit(library: Library, draw: Callable[[], Dataset], settings: Settings) -> int:
    data = draw()
    warm_up(library, data.head(10_000), settings)
    return added_peak_bytes(library.fit, data.X, data, settings)


def _lightgbm_cases(options: Options) -> Iterator[Case]:
    n_rows = options.rows(100_000)
    draws: dict[str, tuple[Callable[[], Dataset], int]] = {
        "sparse-counts": (partial(documents, n_rows, 50_000, 50), 100),
        "sparse-uniform": (partial(scattered, n_rows // 2, 10_000, 20), 100),
        "one-hot-sparse": (partial(one_hot, 2 * n_rows, is_sparse=True), 100),
        "one-hot-dense": (partial(one_hot, n_rows, is_sparse=False), 100),
    }
    settings = Settings(options.threads, "leafwise", leaves=31)
    for name, (draw, rounds) in draws.items():
        # Leaves of 20 rows are LightGBM's default, and let it drop the rarest columns.
        ours, theirs = Stagewise(min_samples_leaf=20), LightGBM(min_data_in_leaf=20)
        yield Case(name, draw, replace(settings, rounds=rounds), ours, theirs)
    for name, draw in _real(options, "hiva", "grants"):
        yield Case(name, draw, settings, Stagewise(categorical_encoding="partition"), LightGBM(), 6)


def _catboost_cases(options: Options) -> Iterator[Case]:
    settings = Settings(options.threads, rounds=200, l2=3.0, least_hessian=0.0)
    ours = partial(Stagewise, growth="oblivious")
    numeric = [("synthetic", partial(synthetic, "binary", options.rows(100_000), 28))]
    numeric += _real(options, "protein")
    for name, draw in numeric:
        yield Case(f"oblivious-{name}", draw, settings, ours(), CatBoost())
    for name, draw in numeric:
        theirs = CatBoost(boosting_type="Ordered")
        yield Case(f"ordered-{name}", draw, settings, ours(ordered=True), theirs)
    encoded, peer = partial(ours, preset="catboost"), partial(CatBoost, one_hot_max_size=2)
    for name, draw in _real(options, "amazon", "adult"):
        yield Case(f"statistics-{name}", draw, settings, encoded(category_pairs=0), peer())
        yield Case(f"pairs-{name}", draw, settings, encoded(), peer(max_ctr_complexity=2))


def _real(options: Options, *names: str) -> Iterator[tuple[str, Callable[[], Dataset]]]:
    if options.data:
        index = table_index(options.data)
        for name in filter(index.__contains__, names):
            n_rows = options.rows(index[name]["rows"])
            yield name, partial(real_table, options.data, name, most_rows=n_rows)


def documents(n_rows: int, n_columns: int, n_words: int) -> Dataset:
    """Counts of words whose frequencies follow Zipf's law."""
    rng = np.random.default_rng(0)
    n_all = n_rows * 5 // 4
    ranks = (10 * (n_columns / 10 + 1) ** rng.random(n_all * n_words) - 10).astype(np.int32)
    X = _matrix(np.ones(len(ranks)), rng.permutation(n_columns)[ranks], n_all, n_columns)
    return _labelled(X, n_rows, rng.normal(size=n_columns) * (rng.random(n_columns) < 0.2), rng)


def scattered(n_rows: int, n_columns: int, n_entries: int) -> Dataset:
    """Uniform values in uniform places, so that nearly every entry has a bin of its own."""
    rng = np.random.default_rng(0)
    n_all = n_rows * 5 // 4
    columns = rng.integers(n_columns, size=n_all * n_entries)
    X = _matrix(rng.random(len(columns)), columns, n_all, n_columns)
    return _labelled(X, n_rows, rng.normal(size=n_columns) * (rng.random(n_columns) < 0.01), rng)


def one_hot(n_rows: int, is_sparse: bool) -> Dataset:
    """20 categories of 50 unequally frequent levels."""
    rng = np.random.default_rng(0)
    n_all = n_rows * 5 // 4
    columns = (50 * rng.random((n_all, 20)) ** 2).astype(np.int32) + 50 * np.arange(20)
    X = _matrix(np.ones(columns.size), columns.ravel(), n_all, 1000)
    return _labelled(X if is_sparse else X.toarray(), n_rows, rng.normal(size=1000), rng)


def _matrix(values: Any, columns: Any, n_rows: int, n_columns: int) -> Any:
    starts = np.arange(n_rows + 1) * (len(values) // n_rows)
    X = sparse.csr_matrix((values, columns, starts), (n_rows, n_columns), np.float32)
    X.sum_duplicates()
    return X


def _labelled(X: Any, n_rows: int, slopes: Any, rng: np.random.Generator) -> Dataset:
    signal = X @ slopes.astype(np.float32)
    scores = 3 * (signal - signal.mean()) / signal.std()
    y = (scores + rng.logistic(size=len(scores)) > 0).astype(np.int64)
    return Dataset("binary", X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])

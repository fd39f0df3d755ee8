"""Default settings on real tables, beside the peers' defaults."""

from statistics import geometric_mean
from typing import Any

import numpy as np

import stagewise as sw
from benchmarks.datasets import Dataset, real_table, synthetic
from benchmarks.libraries import CatBoost, LightGBM, Settings, Stagewise
from benchmarks.markdown import print_row, print_table_head
from benchmarks.measure import added_peak_bytes, best_time, in_fresh_process, let_threads_rest
from benchmarks.options import Options
from stagewise.data.containers import take_rows

PEERS = ["CatBoost", "ChimeraBoost", "LightGBM", "XGBoost"]
# Test losses at the defaults of CatBoost 1.2.10, ChimeraBoost 0.34, LightGBM 4.7 and XGBoost 3.4.1,
# on the split that `real_table` makes of at most 100,000 rows with seed 0.
PEER_LOSSES = {
    "california": (46177, 45655, 48119, 47295),
    "ames": (0.13074, 0.12264, 0.13163, 0.1418),
    "diamonds": (0.087289, 0.08178, 0.09139, 0.088955),
    "bike": (41.489, 38.476, 41.228, 41.57),
    "protein": (3.8596, 3.5011, 4.1413, 3.9108),
    "communities": (0.13772, 0.13995, 0.13416, 0.1457),
    "concrete": (3.8915, 4.1407, 4.3707, 4.5341),
    "adult": (0.27244, 0.27702, 0.27473, 0.28103),
    "bank": (0.27489, 0.27898, 0.27614, 0.2903),
    "amazon": (0.14178, 0.1485, 0.17996, 0.30888),
    "credit_default": (0.43323, 0.43079, 0.43328, 0.459),
    "flights": (0.44343, 0.44291, 0.48433, 0.63916),
    "magic": (0.28787, 0.29408, 0.29877, 0.3079),
    "higgs_small": (0.55135, 0.54843, 0.56629, 0.62365),
    "grants": (0.24503, 0.24227, 0.23582, 0.28229),
    "hiva": (0.11855, 0.11604, 0.1771, 0.16334),
    "letter": (0.11742, 0.077006, 0.10738, 0.11869),
    "covertype_small": (0.38103, 0.32312, 0.37575, 0.37372),
    "fars": (1.1072, 1.1311, 1.1127, 1.1224),
}
_TOO_SLOW_FOR_CATBOOST = {"fars"}


def run(options: Options) -> None:
    if options.data and (names := [name for name in PEER_LOSSES if options.wants(name)]):
        _real_tables(names, options)
    if options.wants("million"):
        _million_rows(options)


def _real_tables(names: list[str], options: Options) -> None:
    print_table_head(
        "Default settings",
        "Test loss (RMSE or log loss), its ratio to each peer's, and seconds to fit and predict. "
        "`scoring` is how many times as fast we score a row as 500 LightGBM trees of 31 leaves.",
        ["table", "loss", *PEERS, "seconds", "CatBoost's", "speed-up", "scoring"],
    )
    ratios, speedups = [], []
    for name in names:
        data = real_table(options.data, name, most_rows=100_000)
        fit_default(real_table(options.data, name, most_rows=1000), options)  # loads the kernels
        seconds, (model, loss) = best_time(1, fit_default, data, options)
        ratios.append([loss / theirs for theirs in PEER_LOSSES[name]])
        timings = [f"{seconds:.2f}", "-", "-"]
        if options.chosen([CatBoost()]) and name not in _TOO_SLOW_FOR_CATBOOST:
            theirs = best_time(1, _catboost_loss, data, options)[0]
            speedups.append(theirs / seconds)
            timings[1:] = [f"{theirs:.1f}", f"{speedups[-1]:.1f}x"]
        scoring = _scoring_speedup(model, data, options) if options.chosen([LightGBM()]) else "-"
        print_row([name, f"{loss:.5g}", *(f"{own:.3f}" for own in ratios[-1]), *timings, scoring])
    by_peer = list(zip(*ratios, strict=True))
    speed = f"**{geometric_mean(speedups):.1f}x**" if speedups else "-"
    means = [f"**{geometric_mean(own):.3f}**" for own in by_peer]
    print_row(["geometric mean", "", *means, "", "", speed, ""])
    wins = [f"{sum(ratio < 1 for ratio in own)} of {len(own)}" for own in by_peer]
    print_row(["tables won", "", *wins, "", "", "", ""])


def _million_rows(options: Options) -> None:
    print_table_head(
        "Default settings on a million rows",
        "Synthetic regression with 28 columns. Memory is the peak that the fit adds.",
        ["", "seconds", "test RMSE", "memory, as a multiple of the input"],
    )
    seconds, loss, memory = in_fresh_process(_measured_million, options)
    print_row(["stagewise", f"{seconds:.1f}", f"{loss:.5f}", f"{memory:.1f}"])
    if options.chosen([CatBoost()]):
        seconds, loss = best_time(1, _catboost_loss, _million(options), options)
        print_row(["CatBoost", f"{seconds:.1f}", f"{loss:.5f}", "-"])


def _million(options: Options) -> Dataset:
    return synthetic("regression", options.rows(1_000_000), 28)


def _measured_million(options: Options) -> tuple[float, float, float]:
    data, results = _million(options), []
    fit_default(data.head(1000), options)
    added = added_peak_bytes(lambda: results.extend(best_time(1, fit_default, data, options)))
    return results[0], results[1][1], added / data.X.nbytes


def fit_default(data: Dataset, options: Options, **parameters: Any) -> tuple[Any, float]:
    """The model and its test loss."""
    estimator = sw.BoostingClassifier if data.n_classes else sw.BoostingRegressor
    model = estimator(n_jobs=options.threads, **parameters).fit(data.X, data.y)
    return model, data.test_loss(Stagewise().predict(model, data.X_test))


def _catboost_loss(data: Dataset, options: Options) -> float:
    import catboost

    library = CatBoost()
    estimator = catboost.CatBoostClassifier if data.n_classes else catboost.CatBoostRegressor
    model = estimator(thread_count=options.threads, allow_writing_files=False, verbose=False)
    model.fit(library.prepare(data.X), data.y, cat_features=data.categorical)
    return data.test_loss(library.predict(model, library.prepare(data.X_test)))


def _scoring_speedup(model: Any, data: Dataset, options: Options) -> str:
    """LightGBM gets a ready matrix, and we get the table. Many classes share its 500 trees."""
    rounds = 500 // data.n_classes if data.n_classes > 2 else 500
    library = LightGBM(min_sum_hessian_in_leaf=0, learning_rate=0.02)
    settings = Settings(options.threads, "leafwise", rounds, leaves=31)
    theirs = library.fit(library.prepare(data.X), data, settings)
    rows = take_rows(data.X_test, np.arange(20_000) % len(data.y_test))
    seconds = best_time(2, library.predict, theirs, library.prepare(rows))[0]
    let_threads_rest()
    return f"{seconds / best_time(2, Stagewise().predict, model, rows)[0]:.1f}x"

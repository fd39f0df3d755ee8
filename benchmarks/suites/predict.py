"""What users call on a fitted model: predict, explain, save and load."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.datasets import as_frame
from benchmarks.generators import generate
from benchmarks.libraries import CatBoost, LightGBM, Settings, Stagewise, XGBoost
from benchmarks.markdown import ABSENT, print_row, print_table_head, speedup
from benchmarks.measure import let_threads_rest, steady_time
from benchmarks.options import Options
from benchmarks.predictors import READERS, PeerModel, Runner, own_runner, stagewise_runner

MODELS = [
    PeerModel(XGBoost(), 100),
    PeerModel(XGBoost(), 40, n_columns=500),
    PeerModel(LightGBM(), 2000, leaves=15),
    PeerModel(LightGBM(), 100, leaves=255),
    PeerModel(CatBoost(), 100),
    PeerModel(CatBoost(), 1000),
]
PREDICTED_ROWS = [1, 100, 10_000, 100_000]
EXPLAINED_ROWS = [1, 500]
COLUMNS = [f"predict {n:,}" for n in PREDICTED_ROWS] + [f"explain {n}" for n in EXPLAINED_ROWS]
COLUMNS += ["save", "load"]

Times = dict[str, float]  # by column


def run(options: Options) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table_head(
            "Arrays",
            "Median milliseconds of stagewise, and how many times as fast that is as the fastest "
            "peer, which is named. Each model is trained by a peer (`own`) on 20,000 rows, and "
            "every library's predictions and SHAP values are checked to agree.",
            ["model", *COLUMNS],
        )
        for case in (case for case in MODELS if options.wants(case.name)):
            _print_times(case.name, _with_arrays(case, options, Path(folder)))
        print_table_head(
            "Frames",
            "The same for each library's own classifier of 500 trees of depth 6, on 10 numeric "
            "and 20 text columns. `dict` is `predict_one`, against the peers on a pandas row.",
            ["input", *COLUMNS],
        )
        if options.wants("frames"):
            _with_frames(options, Path(folder))


def _with_arrays(case: PeerModel, options: Options, folder: Path) -> dict[str, Times]:
    data, model, path = case.train(options.rows(20_000), options.threads, folder)
    X = np.random.default_rng(1).standard_normal((PREDICTED_ROWS[-1], case.n_columns), np.float32)
    own, times = READERS["own"](model, path, X, options.threads), {}
    for name in options.libraries or READERS:
        runner = READERS[name](model, path, data.X, options.threads)
        predicted = np.ravel(runner.predict(runner.prepare(X[:2000])))
        np.testing.assert_allclose(predicted, own.predict(X[:2000]), atol=1e-4)
        if runner.explain and own.explain:
            values = runner.explain(X[:5])[:, : case.n_columns]
            np.testing.assert_allclose(values, own.explain(X[:5])[:, :-1], atol=1e-4)
        times[name] = _times(runner, lambda n, to=runner.prepare: to(X[:n]), path.with_stem(name))
    return times


def _with_frames(options: Options, folder: Path) -> None:
    data = generate("categorical", options.rows(5_000), 30, 2, seed=0)
    settings = Settings(options.threads, rounds=500, learning_rate=0.02)
    frame = as_frame(data.X, "pandas")
    ours = Stagewise().fit(frame, data, settings)
    runners = {"stagewise": stagewise_runner(ours)}
    for library in options.chosen([XGBoost(), LightGBM(), CatBoost()]):
        model = library.fit(frame, data, settings)
        runners[library.name] = own_runner(library.name, model, options.threads)

    # XGBoost refuses polars' other kinds of text.
    enums = {c: pl.Enum(frame[c].cat.categories) for c in frame.select_dtypes("category")}

    def rows(form: str, count: int) -> Any:
        table = as_frame(data.X_test.iloc[np.arange(count) % len(data.X_test)], form)
        return table.cast(enums) if form == "polars" else table

    times = {}
    for form in ("polars", "pandas"):
        # LightGBM reads no text from polars.
        readers = [name for name in runners if (name, form) != ("lightgbm", "polars")]
        table = partial(rows, form)
        times = {name: _times(runners[name], table, folder / f"{name}.ubj") for name in readers}
        _print_times(form, times)
    (row,) = rows("pandas", 1).to_dict("records")
    ours.predict_one(row)
    _print_times("dict", times | {"stagewise": {COLUMNS[0]: steady_time(ours.predict_one, row)}})


def _times(runner: Runner, rows: Callable[[int], Any], file: Path) -> Times:
    calls = [(runner.predict, rows(n)) for n in PREDICTED_ROWS]
    calls += [(runner.explain, rows(n)) for n in EXPLAINED_ROWS]
    calls += [(runner.save, str(file)), (runner.load, str(file))]
    runner.predict(rows(2000))  # some libraries set up on first use
    if runner.explain:
        runner.explain(rows(1))
    let_threads_rest()
    return {
        column: steady_time(action, argument)
        for column, (action, argument) in zip(COLUMNS, calls, strict=True)
        if action
    }


def _print_times(case: str, times: dict[str, Times]) -> None:
    peers, cells = dict(times), []
    ours = peers.pop("stagewise", {})
    for column in COLUMNS:
        theirs = {name: own[column] for name, own in peers.items() if column in own}
        cells.append(f"{ours[column] * 1e3:.3g}" if column in ours else ABSENT)
        if column in ours and theirs:
            fastest = min(theirs, key=theirs.__getitem__)
            cells[-1] += f" ({speedup(ours[column], [theirs[fastest]])} {fastest})"
    print_row([case, *cells])

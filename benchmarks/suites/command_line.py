"""From a CSV file to a saved model, and from there to a file of predictions."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.markdown import print_row, print_table_head, speedup
from benchmarks.measure import best_time, in_fresh_process
from benchmarks.options import Options

POLARS_AND_LIGHTGBM = """
import sys

import lightgbm
import polars as pl

command, data, model, out, threads = sys.argv[1:]
texts = [f"text{n_levels}" for n_levels in (3, 10, 50, 200, 1000)]
levels = pl.Enum([f"level {code}" for code in range(1000)])
frame = pl.read_csv(data, schema_overrides=dict.fromkeys(texts, levels) | {"day": pl.Date})
X = frame.drop("y").select(pl.all().to_physical().cast(pl.Float32)).to_numpy()
if command == "fit":
    categorical = [*map(frame.get_column_index, texts)]
    rows = lightgbm.Dataset(X, frame["y"].to_numpy(), categorical_feature=categorical)
    parameters = {"objective": "binary", "num_threads": int(threads), "verbose": -1}
    lightgbm.train(parameters, rows, 100).save_model(model)
else:
    predicted = lightgbm.Booster(model_file=model).predict(X, num_threads=int(threads))
    pl.DataFrame({"probability": predicted}).write_csv(out)
"""
SIZES = [10_000, 1_000_000]


def run(options: Options) -> None:
    print_table_head(
        "Command line",
        "Seconds and peak megabytes of whole processes, on a CSV of 10 floats, 4 integers, 5 text "
        "columns of 3 to 1,000 levels and a date, with LightGBM's default settings. The peer is a "
        "script that knows the columns' types and levels, reads with polars and runs LightGBM.",
        ["case", "stagewise", "peer", "speed-up"],
    )
    with tempfile.TemporaryDirectory() as folder:
        data, ours, theirs, out = (Path(folder, name) for name in ("in.csv", "a", "b", "out.csv"))
        settings = ("--set", "preset=lightgbm", "--set", f"n_jobs={options.threads}")
        commands = {
            "fit": ("-m", "stagewise", "fit", data, "--target", "y", "-o", ours, *settings),
            "predict": ("-m", "stagewise", "predict", ours, data, "-o", out),
        }
        # In another process, since a child's peak memory starts from its parent's.
        in_fresh_process(_write_table, data, 20_000)
        for warm_up in commands.values():
            _peak_bytes(warm_up, options.threads)
        for n_rows in (options.rows(size) for size in SIZES if options.wants(f"{size}-rows")):
            in_fresh_process(_write_table, data, n_rows)
            for name, command in commands.items():
                peer = ("-c", POLARS_AND_LIGHTGBM, name, data, theirs, out, options.threads)
                both = [
                    best_time(options.repeats, _peak_bytes, own, options.threads)
                    for own in (command, peer)
                ]
                cells = [f"{seconds:.2f} s, {peak / 1e6:.0f} MB" for seconds, peak in both]
                print_row([f"{name}-{n_rows}-rows", *cells, speedup(both[0][0], [both[1][0]])])


def _write_table(path: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    columns = {f"float{i}": rng.normal(size=n_rows).round(4) for i in range(10)}
    columns |= {f"integer{i}": rng.integers(0, 10 ** (i + 1), n_rows) for i in range(4)}
    signal = columns["float0"] + columns["float1"] * columns["float2"] + columns["integer0"] % 3
    for n_levels in (3, 10, 50, 200, 1000):
        codes = rng.integers(0, n_levels, n_rows)
        columns[f"text{n_levels}"] = pl.Series([f"level {i}" for i in range(n_levels)])[codes]
        signal += rng.normal(0, 0.5, n_levels)[codes]
    columns["day"] = np.datetime64("2020-01-01") + rng.integers(0, 1000, n_rows)
    columns["y"] = (signal + rng.logistic(size=n_rows) > 1).astype(int)
    pl.DataFrame(columns).write_csv(path)


def _peak_bytes(arguments: tuple[object, ...], threads: int) -> int:
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"POLARS_MAX_THREADS": str(threads)}
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

"""Fits on a Dask cluster of one machine: time, traffic, and the price of checkpoints."""

import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, wait

from benchmarks.datasets import Dataset, synthetic
from benchmarks.libraries import Library, LightGBM, Settings, Stagewise, XGBoost
from benchmarks.markdown import print_row, print_table_head, speedup
from benchmarks.measure import best_time
from benchmarks.options import Options
from benchmarks.trials import Trial

N_ROWS, N_COLUMNS, N_CHUNKS = 2_000_000, 28, 8
GROWTHS = ("depthwise", "leafwise")
CLUSTER_SIZES = (2, 4, 8)
TRAFFIC_ROWS = 200_000  # a histogram's size does not depend on them
# The estimate's table and cluster, and its network's seconds for an exchange and for a byte.
MANY_ROWS, MANY_WORKERS, LATENCY, BYTE_TIME = 10**9, 100, 2e-4, 8 / 10e9


class DaskXGBoost(XGBoost):
    def fit(self, X: Any, data: Dataset, settings: Settings) -> Any:
        from xgboost import dask as xgboost

        client, parameters = Client.current(), self.parameters(data, settings)
        matrix = xgboost.DaskQuantileDMatrix(client, X, data.y, max_bin=settings.bins)
        return xgboost.train(client, parameters, matrix, settings.rounds)["booster"]


class DaskLightGBM(LightGBM):
    def fit(self, X: Any, data: Dataset, settings: Settings) -> Any:
        import lightgbm

        parameters = self.parameters(data, settings) | {"tree_learner": "data"}
        del parameters["num_threads"]  # it takes each worker's
        model = lightgbm.DaskLGBMRegressor(n_estimators=settings.rounds, **parameters)
        return model.fit(X, data.y).booster_


class OnCluster(Stagewise):
    def fit(self, X: Any, data: Dataset, settings: Settings) -> Any:
        import stagewise as sw

        return sw.BoostingClassifier(**self.parameters(data, settings)).fit(X, data.y)


# With quantised gradients, LightGBM 4.7 diverges on several workers: its log loss ended above 16.
PEERS = [
    DaskXGBoost("xgboost"),
    DaskLightGBM("lightgbm"),
]


def run(options: Options) -> None:
    data = synthetic("binary", options.rows(N_ROWS), N_COLUMNS)
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    if options.wants("checkpoints"):
        _checkpoints(data, options)
    with Client(n_workers=2, threads_per_worker=1, **local) as client:
        if any(map(options.wants, GROWTHS)):
            _times(client, data, options)
        if options.wants("traffic"):
            _estimate(data, _traffic(client, data.head(TRAFFIC_ROWS)))


def _dealt(client: Client, data: Dataset, workers: Sequence[str]) -> Dataset:
    """With Dask arrays whose chunks lie on these workers in turn."""

    def scattered(values: Any) -> da.Array:
        chunks = []
        for at, own in enumerate(np.array_split(values, max(N_CHUNKS, len(workers)))):
            (future,) = client.scatter([own], workers=workers[at % len(workers)], hash=False)
            chunks.append(da.from_delayed(dask.delayed(future), own.shape, own.dtype))
        whole = client.persist(da.concatenate(chunks), workers=workers)
        wait(whole)
        return whole

    return replace(data, X=scattered(data.X), y=scattered(data.y))


def _trial(library: Library, dealt: Dataset, settings: Settings, repeats: int) -> Trial:
    library.fit(dealt.X, dealt, replace(settings, rounds=1))  # imports and compiles
    seconds, model = best_time(repeats, library.fit, dealt.X, dealt, settings)
    return Trial(seconds, dealt.test_loss(library.predict(model, dealt.X_test)))


def _times(client: Client, data: Dataset, options: Options) -> None:
    peers, workers, settings = options.chosen(PEERS), list(client.nthreads()), Settings(threads=1)
    print_table_head(
        "Two workers of one thread",
        f"{len(data.y):,} rows of {N_COLUMNS} columns and two classes, already on the workers. "
        f"Seconds for {settings.rounds} rounds, and the test loss. {settings.describe()}",
        [
            "growth",
            "stagewise",
            "on one worker",
            *(own.name for own in peers),
            "vs fastest",
            "vs one",
        ],
    )
    client.run(os.dup2, 2, 1)  # the peers' remarks would break up the table
    on_two, on_one = _dealt(client, data, workers), _dealt(client, data, workers[:1])
    for growth in filter(options.wants, GROWTHS):
        own = replace(settings, growth=growth)
        two, one = (_trial(OnCluster(), rows, own, options.repeats) for rows in (on_two, on_one))
        with redirect_stdout(sys.stderr):
            theirs = [_trial(peer, on_two, own, options.repeats) for peer in peers]
        gains = ([trial.seconds for trial in trials] for trials in (theirs, [one]))
        print_row([growth, two, one, *theirs, *(speedup(two.seconds, own) for own in gains)])


def _traffic(client: Client, data: Dataset) -> dict[str, Any]:
    """Returns each growth's exchanges and bytes in a round, for two workers."""
    few, many, of_two = 2, 12, {}
    print_table_head(
        "Traffic",
        f"What the busiest worker receives: in a round (the mean of rounds {few + 1} to {many}), "
        "and once for the whole fit.",
        [
            "workers",
            *(f"{own}: {what}" for own in GROWTHS for what in ("exchanges", "kB")),
            "once: MB",
        ],
    )
    for size in CLUSTER_SIZES:
        client.cluster.scale(size)
        client.wait_for_workers(size)
        dealt, cells = _dealt(client, data, list(client.nthreads())), []
        for growth in GROWTHS:
            short, long = (_received(client, dealt, Settings(1, growth, n)) for n in (few, many))
            exchanges, n_bytes = (long - short) / (many - few)
            of_two.setdefault(growth, (exchanges, n_bytes))
            cells += [f"{exchanges:.0f}", f"{n_bytes / 1e3:,.0f}"]
        print_row([size, *cells, f"{(short[1] - few * n_bytes) / 1e6:.1f}"])
    return of_two


def _estimate(data: Dataset, of_two: dict[str, Any]) -> None:
    """Past 2²⁴ rows a histogram's cells are twice as wide, so the work is timed on that many."""
    print_table_head(
        f"An estimate for {MANY_WORKERS} workers and {MANY_ROWS:,} rows",
        f"Not measured. Milliseconds in a round, with one thread each, {LATENCY * 1e3:g} ms an "
        f"exchange and {8e-9 / BYTE_TIME:g} Gbit/s.",
        ["growth", "work", "exchanges", "bytes", "round"],
    )
    copies = 2**24 // len(data.y) + 1
    large = replace(data, X=np.tile(data.X, (copies, 1)), y=np.tile(data.y, copies))
    n_axes = MANY_WORKERS.bit_length() - 1
    for growth, (n_sums, n_bytes) in of_two.items():
        ends: list[float] = []
        timed = Stagewise(callbacks=[lambda _, ends=ends: ends.append(time.perf_counter())])
        timed.fit(large.X, large, Settings(1, growth, rounds=5))
        work = np.median(np.diff(ends)) * MANY_ROWS / MANY_WORKERS / len(large.y)
        # From a twin, along each axis and back, and to the twin: four times the wide cells.
        parts = [work, n_sums * (2 * n_axes + 1) * LATENCY, 4 * 2 * n_bytes * BYTE_TIME]
        print_row([growth, *(f"{1e3 * seconds:.0f}" for seconds in (*parts, sum(parts)))])


def _received(client: Client, dealt: Dataset, settings: Settings) -> Any:
    n_earlier = len(client.get_events("stagewise"))
    OnCluster().fit(dealt.X, dealt, settings)
    time.sleep(0.2)  # the workers send their events in batches
    events = [event for _, event in client.get_events("stagewise")[n_earlier:]]
    assert len(events) == len(client.nthreads())
    return np.max([[event["exchanges"], event["bytes"]] for event in events], axis=0)


def _checkpoints(data: Dataset, options: Options) -> None:
    print_table_head(
        "Checkpoints",
        f"Seconds in one process, for {len(data.y):,} rows.",
        ["growth", "no checkpoint", "writing one", "reading all its rounds"],
    )
    for growth in GROWTHS[1:]:
        settings = Settings(options.threads, growth)
        with tempfile.TemporaryDirectory() as folder:
            plain, recorded = Stagewise(), Stagewise(checkpoint_dir=folder)
            recorded.fit(data.X, data, replace(settings, rounds=1, l2=2.0))
            fits = [
                best_time(1, own.fit, data.X, data, settings) for own in (plain, recorded, recorded)
            ]
        print_row([growth, *(f"{seconds:.2f}" for seconds, _ in fits)])

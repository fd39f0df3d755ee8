"""On one LocalCluster of worker processes, against fits in this process."""

import json
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import Client, wait
from mixed_table import mixed_table
from same_trees import assert_same_trees
from sklearn.base import clone

import stagewise as sw
from stagewise.cli.main import main

pytestmark = pytest.mark.xdist_group("cluster")

N_WORKERS, N_ROWS = 3, 3000
X, y = mixed_table(N_ROWS)
y = pd.Series(y, name="y")
labels = pd.cut(y, 3, labels=["low", "middle", "high"]).astype(str)
NUMBERS = X.select_dtypes("number").to_numpy()


@pytest.fixture(scope="module")
def cluster():
    options = {"threads_per_worker": 1, "memory_limit": None, "silence_logs": 50}
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with Client(n_workers=N_WORKERS, host="127.0.0.1", **options) as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(N_WORKERS, timeout=60)
    workers = cluster.nthreads()
    yield cluster
    until(lambda: not any(cluster.run(lambda dask_worker: len(dask_worker.active_keys)).values()))
    queues = cluster.cluster.scheduler.extensions["queues"].queues
    if cluster.nthreads() != workers:
        queues.clear()  # a killed worker closes none
    until(lambda: not queues)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def cut(table, *ends):
    """With partitions that end at these rows, and unknown categories."""
    bounds = zip((0, *ends), (*ends, len(table)), strict=True)
    pieces = [table.iloc[first:stop] for first, stop in bounds]
    if table.ndim == 2:
        pieces = [
            own.apply(lambda c: c.cat.remove_unused_categories() if c.dtype == "category" else c)
            if len(own)
            else own
            for own in pieces
        ]
    return dd.from_map(lambda piece: piece, pieces, enforce_metadata=False)


def frames(*tables):
    return [cut(table, *range(500, len(table), 500)) for table in tables]


def regressor(**parameters):
    return sw.BoostingRegressor(**{"preset": "lightgbm", "n_estimators": 8} | parameters)


def assert_same(one, other):
    assert_same_trees(one.model_, other.model_)
    assert one.validation_loss_ == other.validation_loss_
    assert one.params_ == other.params_


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (regressor(n_jobs=2, subsample=0.7, monotonic_cst={"size": 1}), y),
        (regressor(preset="xgboost", loss="quantile", quantile=0.8, sampling="goss"), y),
        (regressor(preset="catboost", cv=2), y),
        (regressor(), pd.DataFrame({"one": y, "other": y**2})),
        (sw.BoostingClassifier(n_estimators=8, class_weight="balanced"), labels),
        (sw.BoostingClassifier(learning_rate=0.5, n_iter_no_change=3), y > 4),
    ],
)
def test_a_cluster_grows_the_trees_of_one_process(client, estimator, target):
    n_events = len(client.get_events("stagewise"))
    fitted, alone = clone(estimator).fit(*frames(X, target)), clone(estimator).fit(X, target)
    assert_same(fitted, alone)
    np.testing.assert_array_equal(fitted.predict_raw(X), alone.predict_raw(X))
    assert fitted.target_name_ == alone.target_name_
    until(lambda: len(client.get_events("stagewise")) >= n_events + N_WORKERS)


def test_rows_are_paired_by_position_however_they_are_cut(client):
    order = np.argsort(labels.to_numpy(), kind="stable")
    rows, target, weight = X.iloc[order], labels.iloc[order], np.arange(N_ROWS) % 4.0
    model = sw.BoostingClassifier(preset="lightgbm", n_estimators=5)
    fitted = clone(model).fit(
        cut(rows, 0, 1, 700, 700, 2900),
        cut(target, 1000, 1000, 1001, 3000),
        da.from_array(weight, 450),
    )
    assert_same(fitted, model.fit(rows, target, weight))


def test_one_index_in_two_orders_is_refused(client):
    rows, target = X.sample(frac=1, random_state=0), y.sample(frac=1, random_state=0)
    sorted_rows = dd.from_pandas(rows, npartitions=4)
    for method in (regressor().fit, regressor().fit(X, y).score):
        with pytest.raises(ValueError, match="X and y have the same index in a different order"):
            method(sorted_rows, target)
    with pytest.raises(ValueError, match="X and sample_weight have the same index"):
        regressor().fit(sorted_rows, y, cut(target.abs(), 700))
    renumbered = cut(X, 1000).reset_index(drop=True), cut(y, 2000).reset_index(drop=True)
    assert_same(regressor().fit(*renumbered), regressor().fit(X, y))


def test_values_without_an_index_are_refused_beside_a_table_that_dask_sorts(client):
    table = pd.DataFrame(NUMBERS).add_prefix("x").assign(y=y)
    in_order = dd.from_pandas(table, npartitions=3)
    shuffled = dd.from_pandas(table.sample(frac=1, random_state=0), npartitions=3)
    for lazy in (shuffled, in_order.sort_values("x0"), in_order.set_index("x0", drop=False)):
        for method in (regressor().fit, regressor().fit(NUMBERS, y).score):
            for target in (y.to_numpy(), lazy["y"].values):
                with pytest.raises(ValueError, match="y has no index to show"):
                    method(lazy.drop(columns="y"), target)
    fitted = regressor().fit(in_order.drop(columns="y"), y.to_numpy())
    assert_same(fitted, regressor().fit(table.drop(columns="y"), y))


def test_a_score_pairs_the_rows_of_a_table_that_dask_sorts(client, tmp_path):
    table = pd.DataFrame(NUMBERS).add_prefix("x").assign(key=np.arange(N_ROWS) % 7, y=y)
    dd.from_pandas(table, npartitions=8).to_parquet(tmp_path)
    lazy, rows = dd.read_parquet(tmp_path).sort_values("key"), table.drop(columns="y")
    model = regressor().fit(rows, y)
    assert model.score(lazy.drop(columns="y"), lazy["y"]) == pytest.approx(model.score(rows, y))


def test_arrays_may_have_unknown_sizes_and_split_columns(client):
    rows, is_kept = da.from_array(NUMBERS, (400, 2)), NUMBERS[:, 1] > -2
    fitted = regressor().fit(rows[rows[:, 1] > -2], y[is_kept].tolist(), 2.0)
    assert_same(fitted, regressor().fit(NUMBERS[is_kept], y[is_kept], 2.0))


@pytest.mark.parametrize("place", [frames, lambda *tables: tables])
def test_validation_rows_stop_the_fit(client, place):
    model, held = regressor(n_estimators=99, learning_rate=0.7), (X[2000:], y[2000:])
    X_val, y_val = place(*held)
    fitted = clone(model).fit(*frames(X[:2000], y[:2000]), X_val=X_val, y_val=y_val)
    assert_same(fitted, model.fit(X[:2000], y[:2000], X_val=held[0], y_val=held[1]))
    assert fitted.n_estimators_ < 80


def test_a_fit_continues_a_model_from_one_process(client):
    model = sw.BoostingClassifier(preset="lightgbm", n_estimators=3, warm_start=True)
    whole = clone(model).set_params(n_estimators=6).fit(X, labels)
    assert_same(model.fit(X, labels).set_params(n_estimators=6).fit(*frames(X, labels)), whole)


def test_the_workers_share_out_files(client, tmp_path):
    for number, rows in enumerate(np.array_split(np.arange(N_ROWS), 5)):
        X.assign(y=y).iloc[rows].to_csv(tmp_path / f"{number}.csv", index=False)
    fitted = regressor().fit(sw.scan(tmp_path, "y", on_cluster=True))
    assert_same(fitted, regressor().fit(sw.scan(tmp_path, "y")))


def test_paths_are_the_client_s_and_so_are_the_reader_s_warnings(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("rows", "room"):
        Path(folder).mkdir()
    for number in range(3):
        Path(f"rows/{number}.csv").write_text("a,y\n1,2\n" + ",\n" * number + "3,4\n", "utf-8")
    source = sw.scan("rows", "y", temp_dir="room", on_cluster=True)
    with pytest.warns(UserWarning, match="Blank rows") as caught:
        regressor().fit(source, X_val=sw.scan("rows/0.csv", "y"))
    notes = sorted(Path(str(own.message)).name for own in caught if own.category is UserWarning)
    assert notes == [f"{n}.csv: Blank rows are skipped: {n}." for n in (1, 2)]


def test_the_command_line_fits_on_a_scheduler(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = X.assign(y=(y // 3).astype(int)).sort_values("y")
    table[:0].to_csv("0.csv", index=False)
    table[:100].to_csv("1.csv", index=False)  # of one class
    table[100:].to_csv("2.csv", index=False)
    fit = "fit 0.csv 1.csv 2.csv --target y --validation 2.csv --set n_estimators=4 --json -o"
    records = []
    for options in (["here"], ["there", "--scheduler", client.scheduler.address]):
        result = CliRunner().invoke(main, [*fit.split(), *options])
        assert result.exit_code == 0, result.output
        records.append(json.loads(result.stdout) | {"seconds": 0, "model": ""})
    assert_same(sw.load("here"), sw.load("there"))
    assert records[0]["rows"] == records[1]["rows"] == N_ROWS
    assert records[0]["validation"] == records[1]["validation"]


def test_a_malformed_scheduler_address_is_named(tmp_path):
    X.assign(y=y).to_csv(path := tmp_path / "rows.csv", index=False)
    options = ["--target", "y", "-o", str(tmp_path / "model"), "--scheduler", "127.0.0.1:port"]
    result = CliRunner().invoke(main, ["fit", str(path), *options])
    assert result.exit_code == 2
    assert "--scheduler needs an address" in result.output


def test_the_manual_s_examples_run(client, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "dask.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    table = X[["size", "count"]].assign(churned=y > 4)[:150]
    dd.from_pandas(table, npartitions=3).to_parquet("customers")
    names = {"address": client.scheduler.address, "sw": sw}
    try:
        for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            exec(example, names)
    finally:
        names["client"].close()
    assert len(pd.read_parquet("scores")) == 150


def test_rows_stay_on_their_workers(client):
    rows = client.persist(da.random.default_rng(0).normal(size=(900_000, 4), chunks=(50_000, 4)))
    wait(rows)

    def received(dask_worker):
        return sum(own["total"] for own in dask_worker.transfer_incoming_log)

    before = sum(client.run(received).values())
    regressor(n_estimators=2).fit(rows, rows[:, 0] > 0)
    assert sum(client.run(received).values()) - before < rows.nbytes / 20


def test_predictions_are_lazy_and_in_order(cluster):
    model = sw.BoostingClassifier(n_estimators=5, callbacks=[threading.Lock().__eq__])
    rows = X.set_axis(X.index[::-1])
    model.fit(rows, labels.to_numpy())
    lazy = {name: getattr(model, name)(cut(rows, 0, 1, 2000)) for name in ("predict", "apply")}
    probabilities = model.predict_proba(cut(rows, 10))
    expected = {name: getattr(model, name)(rows) for name in lazy}
    frame = pd.DataFrame(model.predict_proba(rows), rows.index, model.classes_.tolist())
    assert model.score(*frames(X, labels)) == model.score(X, labels)
    model.fit(X[:100], y[:100] > 4)
    pd.testing.assert_frame_equal(probabilities.compute(), frame)
    for name, own in lazy.items():
        np.testing.assert_array_equal(own.compute(), expected[name])


def test_arrays_give_arrays(cluster):
    model = regressor(validation_fraction=0.3).fit(NUMBERS, np.c_[y, -y])
    rows = da.from_array(NUMBERS, (700, 2))
    for method in (model.predict, model.predict_raw, model.predict_interval):
        lazy, expected = method(rows), method(NUMBERS)
        assert lazy.shape == expected.shape
        np.testing.assert_array_equal(lazy.compute(), expected)
    assert model.score(rows[rows[:, 1] > -9], np.c_[y, -y]) == model.score(NUMBERS, np.c_[y, -y])
    with pytest.raises(ValueError, match="3"):
        model.predict(rows[:, :2])


def test_callbacks_run_on_the_client_and_stop_at_their_round(client, capsys):
    seen = []

    def stop(progress):
        seen.append(progress.round)
        return progress.round == 5

    fitted = regressor(callbacks=[stop], verbose=True).fit(*frames(X, y))
    assert seen == [1, 2, 3, 4, 5]
    assert fitted.n_estimators_ == 5
    assert "Fitting" in capsys.readouterr().err


def test_ctrl_c_ends_the_tasks_and_a_checkpoint_resumes_anywhere(client, tmp_path):
    def press_ctrl_c(progress):
        if progress.round == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        regressor(callbacks=[press_ctrl_c], checkpoint_dir=tmp_path).fit(*frames(X, y))
    regressor(n_estimators=6, checkpoint_dir=tmp_path).fit(X, y)
    assert_same(regressor(checkpoint_dir=tmp_path).fit(cut(X, 9), y), regressor().fit(X, y))
    (file,) = tmp_path.iterdir()
    assert len(file.read_bytes().split()) == 8


def test_an_error_on_one_worker_is_the_error_of_the_fit(client):
    def gradient(y, raw):
        if y.max(initial=0) > 999:
            raise ZeroDivisionError("only here")
        return raw - y

    loss = sw.CustomLoss(lambda y, raw: (raw - y) ** 2 / 2, gradient)
    with pytest.raises(ZeroDivisionError, match="only here"):
        regressor(loss=loss).fit(*frames(X, y.mask(y.index == 2222, 1000)))


@pytest.mark.parametrize(
    ("fit", "error", "message"),
    [
        (lambda X, y: regressor().fit(X, y.mask(y == y.max())), ValueError, f"row {y.argmax():,}"),
        (lambda X, y: regressor().fit(X, y[y > 3]), ValueError, "X has 3,000 rows, but y has"),
        (lambda X, y: regressor().fit(X[y > 99], y[y > 99]), ValueError, "0 "),
        (lambda X, y: regressor().fit(y, y), ValueError, "X must have 2 dimensions"),
        (lambda X, y: regressor().fit(X, y.sum()), ValueError, "y must have 1 or 2 dimensions"),
        (lambda X, y: regressor().fit(X), ValueError, "needs both X and y"),
        (lambda X, y: regressor().fit(NUMBERS, y), TypeError, "X is not on a Dask cluster"),
        (lambda X, y: regressor(preset="friedman").fit(X, y), ValueError, "'exact'.*cluster"),
        (lambda X, y: regressor(ordered=True).fit(X, y), ValueError, "ordered=True.*cluster"),
        (lambda X, y: regressor(device="cuda").fit(X, y), ValueError, "'cuda'.*cluster"),
        (lambda X, y: sw.ForestRegressor().fit(X, y), TypeError, "forest"),
        (lambda X, y: sw.StackingRegressor([("a", regressor())]).fit(X, y), TypeError, "stack"),
        (lambda X, y: sw.tune(regressor(), X, y, seconds=1), TypeError, "tune"),
    ],
)
def test_mistakes_are_named(client, fit, error, message):
    with pytest.raises(error, match=message):
        fit(*frames(X, y))


def test_fits_at_once_and_fits_within_tasks_do_not_deadlock(client):
    def fit(seed, rows=X, target=y):
        model = sw.BoostingRegressor(n_estimators=8, random_state=seed)
        return model.fit(dd.from_pandas(rows, npartitions=6), target)

    tasks = client.map(fit, range(N_WORKERS), pure=False)
    with ThreadPoolExecutor(2) as pool:
        fitted = [*pool.map(fit, [3, 4]), *client.gather(tasks)]
    for own in fitted:
        assert_same(own, clone(own).fit(X, y))


def killing(client, rounds, seen):
    """A callback that kills a worker in these rounds. Its nanny starts another."""

    def kill(progress):
        seen.append(progress.round)
        if progress.round in rounds:
            busy = [worker for worker, keys in sorted(client.processing().items()) if keys]
            victim = busy[rounds[progress.round]]
            os.kill(client.run(os.getpid, workers=[victim])[victim], 9)

    return kill


def test_a_fit_outlives_killed_workers(client, tmp_path):
    seen = []
    model = regressor(n_estimators=12, subsample=0.8, checkpoint_dir=tmp_path)
    model.set_params(callbacks=[killing(client, {4: -1, 9: 0}, seen)]).fit(*frames(X, y))
    assert_same(model, regressor(n_estimators=12, subsample=0.8).fit(X, y))
    assert seen == list(range(1, 13))
    (file,) = tmp_path.iterdir()
    assert len(file.read_bytes().split()) == 12  # no tree was searched for twice


def test_rows_that_no_worker_may_take_give_an_error(cluster):
    rows = cluster.persist(da.ones((9, 2)), workers=["a worker that has gone"])
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(ConnectionError, match="no worker has taken up the rows"),
    ):
        regressor().fit(rows, np.arange(9))


def test_rows_that_are_lost_for_good_give_an_error(cluster):
    cluster.wait_for_workers(N_WORKERS, timeout=60)
    rows = dd.from_delayed(cluster.scatter([X[:1000], X[1000:]]), meta=X[:0])

    def kill_all(progress):
        for process in cluster.run(os.getpid).values():
            os.kill(process, 9)

    with pytest.raises(ConnectionError, match="rows were lost"):
        regressor(callbacks=[kill_all]).fit(rows, y)

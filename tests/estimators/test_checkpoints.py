import base64
import zlib

import numpy as np
import pandas as pd
import pytest
from same_trees import assert_same_trees
from scipy import sparse
from sklearn.base import clone

import stagewise as sw
from stagewise.boost.journal import FolderJournal
from stagewise.grow.tree import NODE

N_ROWS = 1500


def make_table(n_classes=2):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(N_ROWS, 4)), columns=list("abcd"))
    few, many = rng.integers(6, size=N_ROWS), rng.integers(60, size=N_ROWS)
    score = X.a * X.b + np.sin(few) + many % 2 + rng.normal(size=N_ROWS)
    X = X.mask(rng.random(X.shape) < 0.1).assign(few=few.astype(str), many=many.astype(str))
    return X, pd.qcut(score, n_classes, labels=False).to_numpy()


def model(**parameters):
    return sw.BoostingClassifier(**{"preset": "lightgbm", "n_estimators": 12} | parameters)


def assert_same(one, other):
    assert_same_trees(one.model_, other.model_)
    assert one.history_ == other.history_


def interrupt(estimator, X, y, after):
    def press_ctrl_c(progress):
        if progress.round >= after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        clone(estimator).set_params(callbacks=[press_ctrl_c]).fit(X, y)


@pytest.fixture
def searched(monkeypatch):
    """An item for each tree that was searched for, and not read."""
    names, append = [], FolderJournal.append

    def counting(self, name, text):
        names.append(name)
        append(self, name, text)

    monkeypatch.setattr(FolderJournal, "append", counting)
    return names


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"preset": "xgboost", "subsample": 0.6, "max_features": 0.5},
        {"preset": "catboost"},
        {"preset": "catboost", "ordered": True},
        {"preset": "friedman"},
        {"split_finder": "sketch", "max_bins": 16},
        {"bundle_features": True, "sampling": "goss"},
        {"shared_trees": True},
        {"monotonic_cst": {"a": 1}, "interaction_cst": [["a", "b"]]},
        {"cv": 2},
        {"n_iter_no_change": 3, "learning_rate": 0.5, "n_estimators": 50},
        {"preset": "auto", "n_estimators": None, "n_jobs": 2, "learning_rate": 0.3},
    ],
    ids=str,
)
def test_an_interrupted_fit_resumes_to_the_same_model(parameters, tmp_path, searched):
    X, y = make_table(3 if "shared_trees" in parameters else 2)
    whole = model(**parameters, checkpoint_dir=tmp_path / "whole").fit(X, y)
    n_trees = len(searched)
    assert_same(whole, model(**parameters).fit(X, y))

    resumed = model(**parameters, checkpoint_dir=tmp_path / "cut")
    searched.clear()
    interrupt(resumed, X, y, after=100 if parameters.get("preset") == "auto" else 3)
    assert 3 <= len(searched) < n_trees
    assert_same(resumed.fit(X, y), whole)
    assert len(searched) == n_trees


def test_a_sparse_fit_resumes_with_more_rounds_on_other_threads(tmp_path, searched):
    X, y = sparse.random_array((N_ROWS, 40), density=0.1, rng=0).tocsr(), make_table()[1]
    model(n_estimators=5, n_jobs=1, checkpoint_dir=str(tmp_path)).fit(X, y)
    assert_same(model(n_jobs=2, checkpoint_dir=tmp_path).fit(X, y), model().fit(X, y))
    assert len(searched) == 12


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: (X.assign(a=2 * X.a), y, None, {}),  # the same bins, at other thresholds
        lambda X, y: (X.assign(d=X.d.mask(X.index == 7, 0.5)), y, None, {}),
        lambda X, y: (X, y[::-1], None, {}),
        lambda X, y: (X, y, np.linspace(1, 2, N_ROWS), {}),
        lambda X, y: (X, y, None, {"max_leaf_nodes": 5}),
        lambda X, y: (X, y, None, {"monotonic_cst": {"a": -1}}),
    ],
)
def test_other_rows_or_parameters_start_anew(change, tmp_path, searched):
    X, y = make_table()
    model(checkpoint_dir=tmp_path).fit(X, y)
    *data, parameters = change(X, y)
    fitted = model(**parameters, checkpoint_dir=tmp_path).fit(*data)
    assert_same(fitted, model(**parameters).fit(*data))
    assert len(searched) == 24


def test_a_changed_custom_loss_does_not_read_the_old_trees(tmp_path):
    X, y = make_table(10)

    def fitted(power, **parameters):
        loss = sw.CustomLoss(
            lambda y, raw: np.abs(raw - y) ** (power + 1) / (power + 1),
            lambda y, raw: np.sign(raw - y) * np.abs(raw - y) ** power,
        )
        return sw.BoostingRegressor(loss=loss, n_estimators=5, **parameters).fit(X, y)

    fitted(1, checkpoint_dir=tmp_path)
    assert_same(fitted(0.5, checkpoint_dir=tmp_path), fitted(0.5))


def with_field(name, value):
    def damage(line):
        entry = bytearray(zlib.decompress(base64.b64decode(line)))
        np.frombuffer(entry, NODE, 2, offset=24)[name] = value
        return base64.b64encode(zlib.compress(entry))

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[:-9],
        lambda line: line[:40] + bytes(30) + line[70:],
        *(with_field(name, 10**6) for name in ("feature", "left", "slot", "parent")),
    ],
)
def test_a_damaged_checkpoint_is_used_up_to_the_damage(damage, tmp_path, searched):
    X, y = make_table()
    whole = model(checkpoint_dir=tmp_path).fit(X, y)
    (file,) = tmp_path.iterdir()
    lines = file.read_bytes().split()
    file.write_bytes(b"\n".join([*lines[:7], damage(lines[7])]))
    for _ in range(2):  # the second fit also reads what the first wrote after the damage
        assert_same(model(checkpoint_dir=tmp_path).fit(X, y), whole)
        assert len(searched) == 12 + 5


def test_a_model_file_does_not_name_the_folder(tmp_path):
    model(checkpoint_dir=str(tmp_path)).fit(*make_table()).save(tmp_path / "model.stagewise")
    assert sw.load(tmp_path / "model.stagewise").checkpoint_dir is None

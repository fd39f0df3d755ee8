import hashlib
import io
import json
import pickle
import struct

import numpy as np
import pandas as pd
import pytest
import zstandard
from random_trees import random_trees
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import stagewise as sw
from stagewise.data.schema import Schema
from stagewise.data.target_statistics import TargetStatistics
from stagewise.data.targets import Classes
from stagewise.estimators import fitted, persistence
from stagewise.formats import container
from stagewise.model.inspection import node_table
from stagewise.model.model import Model
from stagewise.model.sieve_batch import SiftedBatch

NAMES = ['a, "b"', "[возраст]", "dict", "array"]
TABLE = pd.DataFrame(
    {
        NAMES[0]: np.linspace(-2, 2, 300),
        NAMES[1]: [f"level {i % 50}" for i in range(300)],
        NAMES[2]: pd.date_range("2024-01-01", periods=300),
        NAMES[3]: np.linspace(1, 2, 300),
    }
)


class Specimen(fitted.FittedClassifier):
    def __init__(self, option=None, cv=3, n_jobs=None):
        self.option, self.cv, self.n_jobs = option, cv, n_jobs

    def fit(self, X, y):
        raise NotImplementedError("The fixture sets the fitted attributes.")


@pytest.fixture
def specimen(monkeypatch):
    monkeypatch.setitem(persistence.ESTIMATORS, "Specimen", "fitted")
    monkeypatch.setattr(fitted, "Specimen", Specimen, raising=False)
    schema = Schema.learn(TABLE, ignore=[3])
    statistics, _ = TargetStatistics.learn(
        schema.transform(TABLE), None, np.arange(300), None, [(1,)], 0, n_levels=schema.n_levels
    )
    trees = random_trees(np.random.default_rng(0), [*schema.n_levels, 0, 0], n_outputs=3)
    estimator = Specimen()
    classes = Classes(np.array(["x", "y", "z"], object))
    estimator.model_ = Model(schema, trees, "softmax", classes, statistics, offset_column=3)
    estimator.params_, estimator.validation_loss_ = {"max_depth": 3}, 0.25
    estimator.history_ = {"train": [0.5, np.inf], "validation": []}
    return estimator


@pytest.fixture
def path(specimen, tmp_path):
    specimen.save(tmp_path / "m.stagewise")
    return tmp_path / "m.stagewise"


def test_a_loaded_model_is_the_saved_one(specimen, path):
    loaded = sw.load(path)
    np.testing.assert_array_equal(loaded.predict_proba(TABLE), specimen.predict_proba(TABLE))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(loaded)).apply(TABLE), loaded.apply(TABLE)
    )
    one = loaded.predict_one(TABLE.iloc[7].to_dict())
    np.testing.assert_allclose(list(one.values()), loaded.predict_proba(TABLE)[7])
    assert loaded.feature_importances_.sum() == pytest.approx(1)
    pd.testing.assert_frame_equal(loaded.trees_table(), specimen.trees_table())
    assert (list(loaded.feature_names_in_), list(loaded.classes_)) == (NAMES, ["x", "y", "z"])
    for name in ("params_", "history_", "validation_loss_"):
        assert getattr(loaded, name) == getattr(specimen, name)
    before = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "option", [{0: 1.5, "dict": -1}, [{"a", "b"}, (0, 1)], np.float32(0.5), "text", [0.1, None]]
)
def test_parameters_come_back_as_they_were(specimen, path, option):
    specimen.set_params(option=option).save(path)
    assert sw.load(path).option == option


def test_columns_given_as_an_index_range_or_array_are_kept(specimen, path):
    for option in (TABLE.columns, range(3), np.array(NAMES), np.array([True, False])):
        specimen.set_params(option=option).save(path)
        assert list(sw.load(path).option) == list(option)


def test_code_and_the_thread_count_are_not_saved(specimen, path):
    specimen.set_params(option=[print], cv=KFold(), n_jobs=64).save(path)
    assert sw.load(path).get_params() == Specimen().get_params()


def test_only_fitted_estimators_of_our_own_classes_are_saved(specimen, path):
    with pytest.raises(NotFittedError):
        Specimen().save(path)
    specimen.__class__ = type("Mine", (Specimen,), {})
    with pytest.raises(TypeError, match=r"cannot hold a Mine.*pickle"):
        specimen.save(path)


def test_a_failed_save_leaves_the_old_file_whole(specimen, path, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        specimen.set_params(option=1).save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def frame_that_states(size):
    """Ten million zeros, under a header that gives another size or none."""
    frame = zstandard.ZstdCompressor(write_content_size=False).compress(bytes(10**7))
    if size is None:
        return frame
    return frame[:4] + b"\xc0" + frame[5:6] + struct.pack("<Q", size) + frame[6:]


def resealed(body):
    head = container.MAGIC + struct.pack("<I", container.VERSION)
    return head + hashlib.sha256(body).digest() + body


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: b"", "is empty"),
        (lambda whole: whole[:20], "cut short"),
        (lambda whole: whole[:-1], "cut short"),
        (lambda whole: whole + b"\n", "altered"),
        (lambda whole: whole[:99] + bytes([whole[99] ^ 1]) + whole[100:], "altered"),
        (lambda whole: whole[:12] + b"\x03" + whole[13:], "format 3.*Upgrade"),
        (lambda whole: pickle.dumps({}), "not a stagewise model"),
        (lambda whole: resealed(frame_that_states(2**40)), "limit"),
        (lambda whole: resealed(frame_that_states(2**17)), "damaged"),
        (lambda whole: resealed(frame_that_states(None)), "damaged"),
        (lambda whole: container.pack([b'{"os.system":"ls"}']), "does not know"),
        (lambda whole: container.pack([b"[" * 10**5]), "damaged"),
        (lambda whole: container.pack([b"[1]"]), "no model"),
    ],
)
def test_a_damaged_file_gets_an_error_that_names_it(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"m\.stagewise.*{message}"):
        sw.load(path)


STRAYS = [None, True, -1, 0, 1, 2, 7, 2**31, 10**30, 0.5, float("nan"), "", "exp", "<i8", [], {}]


def corrupt_document(rng, text):
    def places(node):
        if isinstance(node, list | dict):
            for key in node if isinstance(node, dict) else range(min(len(node), 16)):
                yield node, key
                yield from places(node[key])

    document = json.loads(text)
    found = list(places(document))
    (node, key), (other, other_key) = (found[i] for i in rng.integers(len(found), size=2))
    action = rng.integers(4)
    if action == 0:
        del node[key]
    elif action == 1:
        node[key] = json.loads(json.dumps(other[other_key]))
    else:
        node[key] = STRAYS[rng.integers(len(STRAYS))]
    return json.dumps(document).encode()


def corrupt_array(rng, data):
    data = bytearray(data)
    for position in rng.integers(len(data), size=rng.integers(1, 3)):
        data[position] = rng.choice([0, 1, 2, 3, 127, 128, 255, rng.integers(256)])
    return bytes(data)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # corrupt leaf values may overflow
def test_corrupt_contents_under_a_valid_checksum_are_refused_or_safe_to_run(path):
    rng = np.random.default_rng(0)
    sections = [*map(bytes, container.unpack(io.BytesIO(path.read_bytes())))]
    refusals, n_run = [], 0
    for _ in range(1200):
        changed, which = list(sections), rng.integers(2) * rng.integers(len(sections))
        changed[which] = (corrupt_array if which else corrupt_document)(rng, sections[which])
        path.write_bytes(container.pack(changed))
        try:
            loaded = sw.load(path)
        except ValueError as error:
            refusals.append(str(error))
            continue
        try:
            probabilities = loaded.model_.linked(loaded.model_.predict_raw(TABLE))
        except ValueError:  # the model now wants other columns
            continue
        assert probabilities.shape == (300, 3)
        model = loaded.model_
        sifted = np.empty((300, 3))
        sifter = SiftedBatch(model.predictor.sieve, model.trees.base, 1)
        sifter.write_scores(model.features(TABLE), sifted)
        np.testing.assert_array_equal(sifted, model.predictor.scores(model.features(TABLE)))
        assert loaded.explain(TABLE[:3]).values.shape[::2] == (3, 3)
        assert len(node_table(model)["node"]) == len(model.trees.feature)
        n_run += 1
    assert all("m.stagewise" in message for message in refusals)
    assert min(n_run, len(refusals)) > 200

"""Models trained by the peers, and what every library that can read one does with it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.datasets import Dataset, synthetic
from benchmarks.libraries import Library, Settings

_SUFFIXES = {"xgboost": ".ubj", "lightgbm": ".txt", "catboost": ".cbm"}


@dataclass(frozen=True)
class Runner:
    """One library with one model. `prepare` gives the input form that it reads fastest."""

    predict: Callable[[Any], Any]
    prepare: Callable[[Any], Any] = np.ascontiguousarray
    explain: Callable[[Any], Any] | None = None  # a column for each feature comes first
    save: Callable[[str], object] | None = None
    load: Callable[[str], object] | None = None


@dataclass(frozen=True)
class PeerModel:
    library: Library
    rounds: int
    leaves: int = 0  # leaf-wise if given, else depth 6
    n_columns: int = 28

    @property
    def name(self) -> str:
        shape = f"{self.leaves}-leaves" if self.leaves else "depth-6"
        return f"{self.library.name}-{self.rounds}-trees-{shape}-{self.n_columns}-columns"

    def train(self, n_rows: int, threads: int, folder: Path) -> tuple[Dataset, Any, Path]:
        """A regression problem, the library's own model, and its file."""
        data = synthetic("regression", n_rows, self.n_columns)
        growth = "leafwise" if self.leaves else "depthwise"
        settings = Settings(threads, growth, self.rounds, learning_rate=0.05, leaves=self.leaves)
        model = self.library.fit(self.library.prepare(data.X), data, settings)
        path = folder / f"model{_SUFFIXES[self.library.name]}"
        model.save_model(str(path))
        return data, model, path


def stagewise_runner(estimator: Any) -> Runner:
    import stagewise as sw

    return Runner(
        getattr(estimator, "predict_proba", estimator.predict),
        explain=lambda rows: estimator.explain(rows).values,
        save=estimator.save,
        load=sw.load,
    )


def own_runner(library: str, model: Any, threads: int) -> Runner:
    module = importlib.import_module(library)
    runner = partial(Runner, save=model.save_model)
    if library == "xgboost":
        matrix = partial(module.DMatrix, nthread=threads, enable_categorical=True)
        return runner(
            model.inplace_predict,
            explain=lambda rows: model.predict(matrix(rows), pred_contribs=True),
            load=lambda path: module.Booster(model_file=path),
        )
    if library == "lightgbm":
        predict = partial(model.predict, num_threads=threads)
        return runner(
            predict,
            explain=partial(predict, pred_contrib=True),
            load=lambda path: module.Booster(model_file=path),
        )
    pool = partial(module.Pool, cat_features=model.get_cat_feature_indices())
    return runner(
        partial(getattr(model, "predict_proba", model.predict), thread_count=threads),
        np.asfortranarray,
        lambda rows: model.get_feature_importance(pool(rows), "ShapValues", thread_count=threads),
        load=lambda path: module.CatBoost().load_model(path),
    )


def _converted(model: Any, path: Path, X: Any, threads: int) -> Runner:
    import stagewise as sw

    return stagewise_runner(sw.convert(path).set_params(n_jobs=threads))


def _own(model: Any, path: Path, X: Any, threads: int) -> Runner:
    return own_runner(type(model).__module__.partition(".")[0], model, threads)


def _lignum(model: Any, path: Path, X: Any, threads: int) -> Runner:
    """Compiled to C where it can be, and tuned to use that where it is faster."""
    if path.suffix == ".ubj":
        model.save_model(path := path.with_suffix(".json"))
    loaded = importlib.import_module("lignum").load(str(path))
    if path.suffix != ".cbm":
        loaded.compile()
        loaded.autotune(X[:4096], n_jobs=threads, budget=0.3)
    return Runner(lambda rows: loaded.predict(rows, n_jobs=threads), partial(np.array, dtype=float))


def _onnx(model: Any, path: Path, X: Any, threads: int) -> Runner:
    import onnxmltools
    import onnxruntime
    from onnxmltools.convert.common.data_types import FloatTensorType

    graph = path.with_suffix(".onnx")
    if path.suffix == ".cbm":
        model.save_model(str(graph), format="onnx")
    else:
        convert = getattr(onnxmltools, f"convert_{type(model).__module__.partition('.')[0]}")
        inputs = [("X", FloatTensorType([None, X.shape[1]]))]
        graph.write_bytes(convert(model, initial_types=inputs).SerializeToString())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(str(graph), options)
    name = session.get_inputs()[0].name
    return Runner(lambda rows: session.run(None, {name: rows})[0])


READERS = {"stagewise": _converted, "own": _own, "pylignum": _lignum, "onnxruntime": _onnx}

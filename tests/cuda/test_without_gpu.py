"""What any machine can check."""

import importlib
import os
import pkgutil
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import stagewise as sw

X = np.random.default_rng(0).random((300, 3))
y = X.sum(axis=1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loss", "huber"),
        ("method", "gradient"),
        ("sampling", "goss"),
        ("split_finder", "exact"),
        ("monotonic_cst", {0: 1}),
        ("ordered", True),
    ],
)
def test_what_has_not_run_on_a_gpu_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"device='cuda' does not support {name}="):
        sw.BoostingRegressor(device="cuda", **{name: value}).fit(X, y)


def test_one_tree_for_all_classes_is_refused():
    with pytest.raises(ValueError, match="does not support shared_trees=True"):
        sw.BoostingClassifier(device="cuda", shared_trees=True).fit(X, np.arange(300) % 5)


def test_sparse_tables_and_several_targets_are_refused():
    with pytest.raises(ValueError, match="does not support a sparse X"):
        sw.BoostingRegressor(device="cuda").fit(sparse.random(300, 200, 0.01, "csr"), y)
    with pytest.raises(ValueError, match="does not support a y of several columns"):
        sw.BoostingRegressor(device="cuda").fit(X, X)


@pytest.mark.parametrize("preset", ["auto", "xgboost", "lightgbm", "catboost"])
def test_presets_get_as_far_as_the_missing_extra(monkeypatch, preset):
    for name in ("workspace", "bins", "arrays", "driver"):
        monkeypatch.delitem(sys.modules, f"stagewise.cuda.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'stagewise\[cuda\]'"):
        sw.BoostingRegressor(preset=preset, device="cuda").fit(X, y)


def test_no_gpu_is_a_clear_error():
    pytest.importorskip("cuda.bindings")
    script = "from stagewise.cuda.driver import current_device; current_device()"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    ended = subprocess.run([sys.executable, "-c", script], env=hidden, capture_output=True)
    assert b"RuntimeError: device='cuda' found no NVIDIA GPU" in ended.stderr


def test_every_kernel_compiles_to_ptx_that_needs_nothing_else():
    """Kernels call the CPU's formulas, so a change to those can break them."""
    pytest.importorskip("cuda.bindings")
    from stagewise.cuda.compiler import GpuKernel
    from stagewise.cuda.rows import formula_pass
    from stagewise.losses.logistic import Logistic
    from stagewise.losses.tweedie import Tweedie

    kernels = {formula_pass(loss.formula) for loss in (Logistic, Tweedie)}
    for module in pkgutil.iter_modules(sys.modules["stagewise.cuda"].__path__):
        members = vars(importlib.import_module(f"stagewise.cuda.{module.name}")).values()
        kernels |= {member for member in members if isinstance(member, GpuKernel)}
    assert len(kernels) > 15
    for kernel in kernels:
        assert b".entry" in kernel.ptx()
        assert b".extern .func" not in kernel.ptx()
        parameters = re.findall(rb"\.param .* entry_param_\d+\[(\d+)\]", kernel.ptx())
        assert 0 < sum(map(int, parameters)) <= 4096  # the most that every driver takes

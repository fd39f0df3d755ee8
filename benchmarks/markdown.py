"""Results as Markdown, printed row by row so that a run cut short still shows its rows."""

import os
import platform
import sys
from importlib import metadata

import llvmlite.binding as llvm

from benchmarks.options import Options

ABSENT = "-"


def print_table_head(title: str, method: str, columns: list[str]) -> None:
    print(f"\n### {title}\n\n{method}\n")
    print_row(columns)
    print_row(["---"] + ["--:"] * (len(columns) - 1))


def print_row(cells: list[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def speedup(ours: float | None, theirs: list[float]) -> str:
    """How many times as fast we are as the fastest of them."""
    return f"**{min(theirs) / ours:.1f}x**" if ours and theirs else ABSENT


def excess(ours: float | None, theirs: list[float]) -> str:
    """How far our loss lies above the worst of theirs."""
    return f"{ours / max(theirs) - 1:+.2%}" if ours and theirs else ABSENT


def print_environment(options: Options) -> None:
    """The hardware, and the version of each library that the run imported."""
    owners = metadata.packages_distributions()
    imported = [module for module in _REPORTED if module in sys.modules]
    names = [name for module in imported for name in owners.get(module, [])]
    versions = "".join(f", {name} {metadata.version(name)}" for name in dict.fromkeys(names))
    features = llvm.get_host_cpu_features()
    vectors = next((name for name in ("avx512f", "avx2", "neon") if features.get(name)), "plain")
    print(
        f"\n{options.threads} threads on {os.cpu_count()} cores of {llvm.get_host_cpu_name()} "
        f"({vectors}), {platform.system()} {platform.machine()}. "
        f"Python {platform.python_version()}{versions}."
    )


_REPORTED = [
    "stagewise",
    "xgboost",
    "lightgbm",
    "catboost",
    "sklearn",
    "bonsai",
    "lignum",
    "onnxruntime",
    "distributed",
    "numba",
    "numpy",
]

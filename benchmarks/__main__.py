"""Run benchmark suites and print their results as Markdown."""

import argparse
import importlib
import pkgutil
from pathlib import Path

import joblib

from benchmarks import suites
from benchmarks.markdown import print_environment
from benchmarks.options import Options

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]
DEFAULT_SUITES = ["fit", "threads", "memory", "startup"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        default=DEFAULT_SUITES,
        help=f"any of {', '.join(SUITES)}; by default {', '.join(DEFAULT_SUITES)}",
    )
    add = parser.add_argument
    add("--data", type=Path, metavar="FOLDER", help="real tables, described by its index.json")
    add("--only", action="append", default=[], metavar="NAME", help="cases with this in their name")
    add("--libraries", type=_names, default=[], metavar="A,B", help="run only these libraries")
    add("--threads", type=int, default=joblib.cpu_count(), help="threads for every library")
    add("--repeats", type=int, default=1, help="time each fit this often and keep the best")
    add("--scale", type=float, default=1.0, help="share of each case's rows, for a quick check")
    arguments = vars(parser.parse_args())

    names = arguments.pop("suites")
    if unknown := [name for name in names if name not in SUITES]:
        parser.error(f"no suite is named {unknown[0]!r}; choose from {', '.join(SUITES)}")
    options = Options(**arguments)
    for name in names:
        importlib.import_module(f"{suites.__name__}.{name}").run(options)
    print_environment(options)


def _names(text: str) -> list[str]:
    return text.lower().split(",")


if __name__ == "__main__":
    main()

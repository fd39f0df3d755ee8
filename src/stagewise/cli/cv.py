"""stagewise cv"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from stagewise.cli import display, options

if TYPE_CHECKING:
    from stagewise.cli.assignment import Request
    from stagewise.data.files import ReadOptions


@click.command()
@options.request
@click.option("--folds", type=click.IntRange(2), metavar="N", default=5, show_default=True)
@options.as_json
@options.one_file
def cv(data: Path, reading: "ReadOptions", request: "Request", folds: int, as_json: bool) -> None:
    """Estimate accuracy by cross-validation.

    Each fold is scored by a model that was fitted, and stopped early, without it. Folds keep the
    mix of classes, and respect --set group_column=NAME and --set time_column=NAME.
    """
    import numpy as np

    from stagewise.cli.assignment import read_assignment
    from stagewise.estimators.summary import figure

    assignment = read_assignment(data, reading, request)
    estimator, sample = assignment.estimator, assignment.sample
    by_fold = []
    for number, (train, test) in enumerate(sample.folds(estimator, folds), 1):
        with display.progress(estimator, f"Fold {number}/{folds}"):
            fitted = sample.take(train).fit(estimator)
        by_fold.append(sample.take(test).evaluate(fitted))

    names = [metric.name for metric in by_fold[0]]
    values = np.array([[metric.value for metric in fold] for fold in by_fold])
    baselines = np.array([[metric.baseline for metric in fold] for fold in by_fold])
    figures = {
        "metrics": values.mean(axis=0),
        "standard_deviation": values.std(axis=0, ddof=1),
        "baseline": baselines.mean(axis=0),
    }
    result = assignment.record()
    result |= {key: dict(zip(names, row, strict=True)) for key, row in figures.items()}
    result["folds"] = [display.metric_record(fold)["metrics"] for fold in by_fold]
    rows = zip(names, *(map(figure, row) for row in figures.values()), strict=True)
    table = display.table([("", "mean", "sd", "constant"), *rows])
    display.show(result, [assignment.headline(), f"Over {folds} folds:", *table], as_json)

"""stagewise fit"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stagewise.cli import display, options

if TYPE_CHECKING:
    from stagewise.cli.assignment import Request
    from stagewise.data.files import ReadOptions


@click.command()
@options.request
@options.model_output
@click.option("--validation", type=options.EXISTING_FILE, help="Rows to stop early on.")
@click.option("--scheduler", metavar="ADDRESS", help="Fit on this Dask cluster, from its files.")
@options.as_json
@options.many_files
def fit(
    data: tuple[Path, ...],
    reading: "ReadOptions",
    request: "Request",
    output: Path | None,
    validation: Path | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Fit a model to a table, and save it.

    DATA is a CSV, TSV or Parquet file, or several, or a folder of them, which need not fit in
    memory. Every column but the target is used, as it is: numbers, text, dates and gaps. The task
    and each column's kind are inferred, and printed.
    """
    from stagewise.cli.assignment import open_assignment
    from stagewise.cli.describe import column_lines, training_lines
    from stagewise.cli.reading import read_like
    from stagewise.cli.writing import default_model_path, output_path
    from stagewise.data.files.listing import list_files

    files = list_files(data)
    output = output or default_model_path(data[0].resolve() if data[0].is_dir() else files[0].path)
    with (
        output_path(output, validation, *(file.path for file in files)) as temporary,
        open_assignment(files, reading, request, scheduler) as assignment,
    ):
        estimator, rows = assignment.estimator, assignment.sample
        held = read_like(rows, validation, reading) if validation else None
        given = (
            {"X_val": held.X, "y_val": held.y, "sample_weight_val": held.weights} if held else {}
        )
        started = time.perf_counter()
        with display.progress(estimator):
            estimator.fit(*assignment.training_data(), **given)
        seconds = time.perf_counter() - started
        metrics = held.evaluate(estimator) if held else []
        estimator.save(temporary)

    from stagewise.estimators.summary import summarize

    summary = summarize(estimator)
    result = assignment.record() | summary | {"seconds": seconds, "model": str(output)}
    lines = [assignment.headline(), *column_lines(summary), *training_lines(summary)]
    if metrics:
        result["validation"] = display.metric_record(metrics)
        lines += [f"On {validation}:", *display.metric_table(metrics)]
    display.show(result, [*lines, f"Fitted in {seconds:.1f} s, and saved as {output}"], as_json)

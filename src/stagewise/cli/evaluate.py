"""stagewise evaluate"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from stagewise.cli import display, options

if TYPE_CHECKING:
    from stagewise.data.files import ReadOptions


@click.command()
@options.model
@options.scored_target
@options.weight
@options.as_json
@options.many_files
def evaluate(
    model: Path,
    data: tuple[Path, ...],
    reading: "ReadOptions",
    target: str | None,
    weight: str | None,
    as_json: bool,
) -> None:
    """Score a model on rows with known targets.

    Each metric stands beside that of the best constant prediction for the same rows. Rows that
    the model was fitted on give too good a score.
    """
    from stagewise.cli.reading import read_scored_sample
    from stagewise.data.files.listing import list_files
    from stagewise.estimators.conversion import load_any

    estimator = load_any(model)
    sample = read_scored_sample(estimator, list_files(data), reading, target, weight)
    metrics = sample.evaluate(estimator)
    result = {"target": sample.y.name, "rows": len(sample.y)} | display.metric_record(metrics)
    headline = f"'{sample.y.name}' on {len(sample.y):,} rows of {', '.join(map(str, data))}:"
    display.show(result, [headline, *display.metric_table(metrics)], as_json)

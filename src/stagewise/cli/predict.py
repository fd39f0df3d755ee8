"""stagewise predict"""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stagewise.cli import options

if TYPE_CHECKING:
    import polars as pl

    from stagewise.data.files import ReadOptions

_OTHER_FORMATS = (".gz", ".zip", ".xls", ".xlsx", ".json", ".jsonl", ".feather", ".arrow")


@click.command()
@options.model
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    help="A .csv, .tsv or .parquet file to write.  [default: CSV on standard output]",
)
@click.option("--keep", metavar="COLUMN", multiple=True, help="Copy a column. Repeatable.")
@options.many_files
def predict(
    model: Path,
    data: tuple[Path, ...],
    reading: "ReadOptions",
    output: Path | None,
    keep: tuple[str, ...],
) -> None:
    """Predict each row of a table.

    The output has the kept columns, `prediction` and, for a classifier, `probability_CLASS` for
    each class. DATA is a file, several or a folder. It is read in batches, so it need not fit in
    memory.
    """
    import polars as pl

    from stagewise.cli.levels import ModelLevels
    from stagewise.cli.reading import from_each_file, model_columns, tree_members
    from stagewise.cli.writing import output_path, write_table
    from stagewise.data.files import TableFile
    from stagewise.data.files.listing import list_files
    from stagewise.estimators.conversion import load_any

    if output and output.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"Cannot write {output.suffix}. Give -o a .csv, .tsv or .parquet file.")
    files, estimator = list_files(data), load_any(model)
    columns = model_columns(estimator)
    levels = ModelLevels(tree_members(estimator).values())

    def scored_batches(file: TableFile) -> Iterator[pl.DataFrame]:
        for rows, kept in file.batches_and_copies(columns, dict.fromkeys(keep)):
            predictions = _predictions(estimator, levels.respell(rows))
            if clash := set(predictions).intersection(keep):
                raise ValueError(f"--keep '{clash.pop()}' clashes with a column of the output.")
            yield pl.DataFrame(kept.to_dict() | predictions)

    inputs = [model, *(file.path for file in files)]
    with output_path(output, *inputs) if output else nullcontext() as path:
        write_table(from_each_file(files, reading, columns, scored_batches), path)
    levels.tell_unseen()


def _predictions(estimator: Any, rows: "pl.DataFrame") -> dict[str, Any]:
    import polars as pl

    from stagewise.estimators.metrics import setting, task_of

    if task_of(estimator) == "classification":
        probabilities, labels = estimator.predict_proba(rows), estimator.classes_.tolist()
        names = (f"probability_{str(c).lower() if isinstance(c, bool) else c}" for c in labels)
        best = pl.Series(labels).gather(probabilities.argmax(axis=1))
        return {"prediction": best} | dict(zip(names, probabilities.T, strict=True))
    values = estimator.predict(rows)
    if values.ndim == 1:
        return {"prediction": values}
    is_quantile = setting(estimator, "loss") == "quantile"
    outputs = setting(estimator, "quantile") if is_quantile else range(values.shape[1])
    return {f"prediction_{name}": column for name, column in zip(outputs, values.T, strict=True)}

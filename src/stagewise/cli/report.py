"""stagewise report"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from stagewise.cli import display, options

if TYPE_CHECKING:
    from stagewise.data.files import ReadOptions


@click.command()
@options.model
@click.option("-o", "--output", type=options.FILE, default="report.html", show_default=True)
@options.scored_target
@options.weight
@options.many_files
def report(
    model: Path,
    data: tuple[Path, ...],
    reading: "ReadOptions",
    output: Path,
    target: str | None,
    weight: str | None,
) -> None:
    """Write an HTML page of metrics and plots.

    The page is one file, which works offline. DATA should be rows that the model was not fitted
    on. Needs the extra `plot`.
    """
    from stagewise.cli.reading import read_scored_sample
    from stagewise.cli.writing import output_path
    from stagewise.data.files.listing import list_files
    from stagewise.estimators.conversion import load_any
    from stagewise.report import render

    files = list_files(data)
    with output_path(output, model, *(file.path for file in files)) as temporary:
        estimator = load_any(model)
        rows = read_scored_sample(estimator, files, reading, target, weight)
        source = ", ".join(path.resolve().name if path.is_dir() else path.name for path in data)
        page = render(estimator, rows.X, rows.y, rows.weights, source=source)
        temporary.write_text(page, encoding="utf-8", errors="replace")
    display.show({}, [f"Wrote {output}"], as_json=False)

"""stagewise export"""

from pathlib import Path

import click

from stagewise.cli import display, options


@click.command()
@options.model
@click.option(
    "-o",
    "--output",
    required=True,
    type=options.FILE,
    help="The file to write: .onnx, or .json for XGBoost.",
)
def export(model: Path, output: Path) -> None:
    """Write a model as ONNX or as XGBoost's JSON.

    A model that the format cannot hold is refused with the reason.
    """
    from stagewise.cli.writing import check_is_no_input
    from stagewise.estimators.conversion import load_any

    check_is_no_input(output, model)
    load_any(model).export(output)
    display.show({}, [f"Wrote {output}"], as_json=False)

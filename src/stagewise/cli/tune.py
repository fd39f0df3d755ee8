"""stagewise tune"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stagewise.cli import display, options

if TYPE_CHECKING:
    from stagewise.cli.assignment import Request
    from stagewise.data.files import ReadOptions
    from stagewise.estimators.tuning import Tuning


@click.command()
@options.request
@click.option(
    "--seconds",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="N",
    required=True,
    help="Time for the search and the final fit.",
)
@options.model_output
@options.as_json
@options.one_file
def tune(
    data: Path,
    reading: "ReadOptions",
    request: "Request",
    seconds: float,
    output: Path | None,
    as_json: bool,
) -> None:
    """Search for better parameters, and save the best model.

    The default is kept unless the search's best also beats it on rows that the search never saw.
    Parameters given with --set stay fixed. Needs the extra `tune`.
    """
    from tqdm import tqdm

    from stagewise.cli.assignment import read_assignment
    from stagewise.cli.writing import default_model_path, output_path
    from stagewise.estimators import tuning

    output = output or default_model_path(data)
    with output_path(output, data) as temporary:
        assignment = read_assignment(data, reading, request)
        rows, started = assignment.sample, time.monotonic()
        layout = "Tuning {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        with tqdm(total=seconds, bar_format=layout, leave=False, disable=None) as bar:

            def show(n_trials: int) -> None:
                bar.n = min(time.monotonic() - started, seconds)
                bar.set_postfix_str(f"{n_trials} trials")

            found = tuning.tune(
                assignment.estimator, rows.X, rows.y, rows.weights, seconds=seconds, on_trial=show
            )
        found.model.save(temporary)

    result = assignment.record() | vars(found) | {"model": str(output)}
    display.show(result, [assignment.headline(), *_verdict(found), f"Saved as {output}"], as_json)


def _verdict(found: "Tuning") -> list[str]:
    from stagewise.estimators.summary import figure

    if not found.n_trials:
        return ["There was no time for a trial, so the default is kept. Give more --seconds."]
    if found.default_score is None or found.challenger_score is None:
        return [f"None of {found.n_trials:,} trials beat the default in time, so it is kept."]
    scores = (
        f"The best of {found.n_trials:,} trials has {found.metric} "
        f"{figure(found.challenger_score, 5)} on rows kept out of the search, and the default "
        f"{figure(found.default_score, 5)}."
    )
    if not found.parameters:
        return [scores, "The default is kept."]
    chosen = " ".join(f"--set {name}={value}" for name, value in found.parameters.items())
    return [scores, "The tuned parameters are kept:", f"  {chosen}"]

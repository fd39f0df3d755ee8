"""Arguments and options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

model = click.argument("model", type=EXISTING_FILE)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
weight = click.option("--weight", metavar="COLUMN", help="Column of row weights.")
model_output = click.option(
    "-o", "--output", type=FILE, help="Model file to write.  [default: DATA's name with .stagewise]"
)
scored_target = click.option(
    "--target", metavar="COLUMN", help="Column of true values.  [default: the one at fit]"
)

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
_DECIMALS = {"point": ".", "comma": ","}


def _apply(command: Command, *decorators: Callable[[Command], Command]) -> Command:
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def one_file(command: Command) -> Command:
    return _apply(command, click.argument("data", type=EXISTING_FILE), _text_reading)


def many_files(command: Command) -> Command:
    """DATA as files, folders or patterns."""
    paths = click.argument("data", type=click.Path(path_type=Path), nargs=-1, required=True)
    return _apply(command, paths, _text_reading)


def _text_reading(command: Command) -> Command:
    """The options for reading text, which reach the command as one `reading`."""

    @functools.wraps(command)
    def with_reading(**given: Any) -> Any:
        from stagewise.data.files import ReadOptions

        reading = ReadOptions(
            separator=_SEPARATORS.get(given.pop("separator")),
            decimal=_DECIMALS.get(given.pop("decimal")),
            **{key: given.pop(key) for key in ("encoding", "header_row", "date_order", "missing")},
        )
        return command(reading=reading, **given)

    option = click.option
    return _apply(
        with_reading,
        option("--encoding", metavar="NAME", default="utf-8", help="If not UTF-8, such as cp1252."),
        option("--separator", type=click.Choice(list(_SEPARATORS)), help="If it is misjudged."),
        option("--header-row", type=click.IntRange(1), metavar="N", help="Row of column names."),
        option("--decimal", type=click.Choice(list(_DECIMALS)), help="Settles 1.234 and 1,234."),
        option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Settles 03/04/25."),
        option("--missing", metavar="WORD", multiple=True, help="A gap among numbers or dates."),
    )


def request(command: Command) -> Command:
    """What to learn from DATA. These reach the command as one `request`."""

    @functools.wraps(command)
    def with_request(**given: Any) -> Any:
        from stagewise.cli.assignment import Request

        request = Request(**{key: given.pop(key) for key in Request.__dataclass_fields__})
        return command(request=request, **given)

    option = click.option
    columns = functools.partial(option, metavar="COLUMN", multiple=True)
    return _apply(
        with_request,
        option("--target", metavar="COLUMN", required=True, help="Column to predict."),
        option(
            "--task",
            type=click.Choice(["classification", "regression", "ranking"]),
            help="[default: inferred from the target]",
        ),
        weight,
        columns("--drop", help="Leave a column out. Repeatable."),
        columns("--text", help="Treat a column as categories. Repeatable."),
        columns("--number", help="Read a column such as 00123 as numbers. Repeatable."),
        option(
            "--set",
            "settings",
            metavar="NAME=VALUE",
            multiple=True,
            help="A parameter by its Python name, such as max_depth=4. Repeatable.",
        ),
    )

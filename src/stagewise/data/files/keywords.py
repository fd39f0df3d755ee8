"""The command line's options for files, as Python's callers give them and are told of them."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from stagewise.data.files.options import Kind
from stagewise.data.files.table import TableFile

_OPTION = re.compile(r"--(encoding|separator|header-row|decimal|date-order|missing|text|number)\b")


def words(given: Any) -> tuple[str, ...]:
    """One or several."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(map(str, given if is_many else [given]))


def declared_kinds(file: TableFile, text: Iterable[str], number: Iterable[str]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {file.find(name): "number" for name in number}
    return kinds | {file.find(name): "text" for name in text}


def warn(note: str) -> None:
    warnings.warn(_in_python(note), stacklevel=1)


@contextmanager
def naming_keywords() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(_in_python(str(error))) from None


def _in_python(message: str) -> str:
    """The reader's messages name the command line's options."""
    names = dict.fromkeys(name.replace("-", "_") for name in _OPTION.findall(message))
    return f"{message} In Python, give {' or '.join(names)} as a keyword." if names else message

"""Writing and reading stagewise's own model file."""

import os
from typing import Any, TypeVar

import zstandard

from stagewise.data.crosses import Crosses
from stagewise.data.schema import Schema
from stagewise.data.target_statistics import TargetStatistics
from stagewise.data.targets import Classes
from stagewise.formats import container, document
from stagewise.formats.atomic import atomic_path
from stagewise.model.model import Model
from stagewise.model.trees import LEAF, Trees

Content = TypeVar("Content")


def _build_trees(fields: dict[str, Any]) -> Trees:
    if len(fields["value"]) == len(fields["feature"]):  # format 1 has a row for every node
        fields["value"] = fields["value"][fields["feature"] == LEAF]
    return Trees(**fields)


def _build_model(parts: dict[str, Any]) -> Model:
    if parts["statistics"] is not None:
        n_levels = parts["schema"].n_levels
        parts["statistics"] = TargetStatistics.from_dict(parts["statistics"], n_levels)
    return Model(**parts)


_BUILDERS: document.Builders = {
    "Schema": Schema.from_dict,
    "Classes": Classes.from_dict,
    "Crosses": Crosses.from_dict,  # its Model validates it, and the trees
    "Trees": _build_trees,
    "Model": _build_model,
}
# What the parsers raise on contents that have the right checksum and the wrong structure.
MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    zstandard.ZstdError,
)


def write(path: str | os.PathLike[str], content: Any, describe: document.Describe) -> None:
    """`describe` gives the kind and the state of each object that is not part of a model."""

    def describe_any(value: Any) -> tuple[str, Any]:
        if isinstance(value, Schema | Classes | Crosses):
            return type(value).__name__, value.to_dict()
        if isinstance(value, Trees):
            return "Trees", vars(value)
        if isinstance(value, Model):
            statistics = value.statistics and value.statistics.to_dict()
            return "Model", value.parts() | {"statistics": statistics}
        return describe(value)

    packed = container.pack(document.encode(content, describe_any))
    with atomic_path(path) as temporary:
        temporary.write_bytes(packed)


def read(path: str | os.PathLike[str], builders: document.Builders, kind: type[Content]) -> Content:
    """Raises OSError if the file cannot be read, and ValueError for any fault in it."""
    with open(os.fspath(path), "rb") as file:
        try:
            content = document.decode(container.unpack(file), {**_BUILDERS, **builders})
            if not isinstance(content, kind):
                raise ValueError("It holds no model.")
        except (ValueError, *MALFORMED) as error:
            fault = error if type(error) is ValueError else f"Its contents are damaged: {error!r}."
            raise ValueError(f"Cannot load '{os.fspath(path)}'. {fault}") from error
    return content


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Whether the file starts as ours do. It may still be damaged."""
    with open(os.fspath(path), "rb") as file:
        return file.read(len(container.MAGIC)) == container.MAGIC

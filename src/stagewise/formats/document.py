"""Nested Python values as JSON, with their arrays beside it as raw bytes.

JSON's scalars and lists stand for themselves. Anything else is an object with one key, which
names its kind. Only the kinds listed here or by the caller are rebuilt, so a file runs no code.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Describe = Callable[[Any], tuple[str, Any]]
Builders = Mapping[str, Callable[[Any], Any]]

_SCALARS = frozenset({str, int, float, bool, type(None)})
_NUMBER_DTYPE = re.compile(r"\|b1|[<|][iuf][1248]")


def encode(document: Any, describe: Describe) -> list[memoryview]:
    """`describe` gives the kind and the state of each value that is not plain."""
    arrays: list[memoryview] = []

    def to_json(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return value if _SCALARS.issuperset(map(type, value)) else [*map(to_json, value)]
        if isinstance(value, tuple):
            return {"tuple": to_json(list(value))}
        if isinstance(value, set | frozenset):
            return {"set": to_json(sorted(value, key=repr))}
        if isinstance(value, Mapping):
            return {"dict": [[to_json(key), to_json(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            dtype = value.dtype.newbyteorder("<")
            arrays.append(value.astype(dtype, copy=False).ravel().view(np.uint8).data)
            return {"array": [len(arrays) - 1, dtype.str, value.shape]}
        if isinstance(value, np.ndarray):
            return {"objects": to_json(value.tolist())}
        kind, state = describe(value)
        return {kind: to_json(state)}

    text = json.dumps(to_json(document), separators=(",", ":"))
    return [memoryview(text.encode()), *arrays]


def decode(sections: Sequence[memoryview], builders: Builders) -> Any:
    """The arrays are read-only views of the sections."""
    # Each is used once, so that a small file cannot stand for a huge model.
    unused = dict(enumerate(sections[1:]))

    def to_array(state: Any) -> Any:
        section, dtype, shape = state
        if not _NUMBER_DTYPE.fullmatch(dtype):
            raise ValueError(f"An array has the unknown type {dtype!r}.")
        return np.frombuffer(unused.pop(section), dtype).reshape(shape)

    known: Builders = {
        "tuple": tuple,
        "set": set,
        "dict": dict,
        "array": to_array,
        "objects": lambda items: np.array(items, object),
        **builders,
    }

    def from_json(tagged: dict[str, Any]) -> Any:
        ((kind, state),) = tagged.items()
        if kind not in known:
            raise ValueError(f"It holds a {kind!r}, which this stagewise does not know.")
        return known[kind](state)

    return json.loads(bytes(sections[0]), object_hook=from_json)

"""Files in place of X, y and the weights, and what a fit from them can be asked for."""

from contextlib import ExitStack
from typing import Any

from stagewise.data.parts import UnreadTable
from stagewise.estimators.presets import PRESETS

# Any other value needs all the rows' values at once, or in another order.
_NEEDED = {"split_finder": "histogram", "ordered": False, "device": "cpu"}


def why_not_streamed(chosen: dict[str, Any]) -> str | None:
    parameters = PRESETS.get(str(chosen.get("preset")), {}) | chosen
    for name, needed in _NEEDED.items():
        if (value := parameters.get(name, needed)) != needed:
            origin = "" if name in chosen else f", as preset={chosen['preset']!r} has it,"
            return (
                f"{name}={value!r}{origin} cannot work from files that are streamed. Set "
                f"{name}={needed!r}, or read the table into memory."
            )
    return None


def open_sources(
    train: tuple[Any, ...], validation: tuple[Any, ...], chosen: dict[str, Any], stack: ExitStack
) -> list[Any]:
    """Each is X, y and the weights. Temporary files last until the `stack` is closed."""
    if isinstance(train[0], UnreadTable) and (reason := why_not_streamed(chosen)):
        raise ValueError(reason)
    opened = []
    for (X, y, weight), suffix in ((train, ""), (validation, "_val")):
        if isinstance(X, UnreadTable):
            if y is not None or weight is not None:
                raise ValueError(
                    f"X{suffix} is from scan, which names its own target and weight. Leave out "
                    f"y{suffix} and sample_weight{suffix}."
                )
            X = stack.enter_context(X.parts())
        opened.append((X, y, weight))
    return opened

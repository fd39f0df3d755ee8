"""Files or Dask collections in place of X, y and the weights, and what such a fit can be asked."""

from contextlib import ExitStack
from typing import Any

from stagewise.data.containers import is_dask
from stagewise.data.parts import UnreadTable
from stagewise.estimators.presets import PRESETS
from stagewise.extras import needs_extra

# Any other value needs all the rows' values at once, or in another order.
_NEEDED = {"split_finder": "histogram", "ordered": False, "device": "cpu"}
_FROM_FILES, _ON_A_CLUSTER = "from files that are streamed", "on a Dask cluster"


def why_not_streamed(chosen: dict[str, Any], place: str = _FROM_FILES) -> str | None:
    parameters = PRESETS.get(str(chosen.get("preset")), {}) | chosen
    for name, needed in _NEEDED.items():
        if (value := parameters.get(name, needed)) != needed:
            origin = "" if name in chosen else f", as preset={chosen['preset']!r} has it,"
            return (
                f"{name}={value!r}{origin} cannot work {place}. Set "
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
        if _is_scanned(X, y, weight, suffix):
            X = stack.enter_context(X.parts())
        opened.append((X, y, weight))
    return opened


def cluster_tables(
    train: tuple[Any, ...], validation: tuple[Any, ...], chosen: dict[str, Any]
) -> list[Any] | None:
    """The rows to train and to validate on, if they call for a cluster."""
    if not any(map(_is_on_cluster, train + validation)):
        return None
    if not _is_on_cluster(train[0]):
        raise TypeError(
            "X is not on a Dask cluster, but another argument of fit is. Make X a Dask collection "
            "too, or bring the other here with compute()."
        )
    if reason := why_not_streamed(chosen, _ON_A_CLUSTER):
        raise ValueError(reason)
    with needs_extra("dask"):
        from stagewise.distributed.tables import Collections, Files

    def table(given: tuple[Any, ...], suffix: str) -> Any:
        X, y, weight = given
        if _is_scanned(X, y, weight, suffix):
            return Files(X, X.for_cluster().parts, X.note)
        labels = [f"{name}{suffix}" for name in ("X", "y", "sample_weight")]
        if X is None or y is None:
            raise ValueError(f"fit needs both {labels[0]} and {labels[1]}.")
        return Collections(given, labels)

    has_validation = any(own is not None for own in validation)
    return [table(train, ""), table(validation, "_val") if has_validation else None]


def _is_on_cluster(values: Any) -> bool:
    return is_dask(values) or (isinstance(values, UnreadTable) and values.on_cluster)


def _is_scanned(X: Any, y: Any, weight: Any, suffix: str) -> bool:
    if isinstance(X, UnreadTable) and (y is not None or weight is not None):
        raise ValueError(
            f"X{suffix} is from scan, which names its own target and weight. Leave out "
            f"y{suffix} and sample_weight{suffix}."
        )
    return isinstance(X, UnreadTable)

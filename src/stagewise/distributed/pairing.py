"""Rows are paired by position, so two collections must not hold one index in different orders."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.containers import is_dask
from stagewise.data.tables import count_rows


class Extent(NamedTuple):
    """A chunk's length, and sums from which those of the whole index follow."""

    n_rows: int
    labels: int | None = None  # of their hashes. None without an index
    order: int = 0  # of each hash times its position
    is_renumbered: bool = False  # from 0, which tells nothing of the rows


def measure(chunk: Any) -> Extent:
    if not hasattr(chunk, "iloc"):
        return Extent(length(chunk))
    import pandas as pd

    index = chunk.index
    hashes = pd.util.hash_pandas_object(index, categorize=False).to_numpy()
    order = hashes @ np.arange(len(index), dtype=np.uint64)
    is_renumbered = index.equals(pd.RangeIndex(len(index)))
    return Extent(len(index), int(hashes.sum()), int(order), is_renumbered)


def length(chunk: Any) -> int:
    if isinstance(chunk, Mapping):
        return count_rows(chunk)
    return chunk.shape[0] if hasattr(chunk, "shape") else len(chunk)


def check_paired(ours: Sequence[Extent], theirs: Sequence[Extent], labels: Sequence[str]) -> None:
    (n_ours, *our_sums), (n_theirs, *their_sums) = _whole(ours), _whole(theirs)
    if n_ours != n_theirs:
        raise ValueError(f"{labels[0]} has {n_ours:,} rows, but {labels[1]} has {n_theirs:,}.")
    both = [*ours, *theirs]
    if any(own.labels is None for own in both) or all(own.is_renumbered for own in both):
        return
    if our_sums[0] == their_sums[0] and our_sums[1] != their_sums[1]:
        raise ValueError(
            f"{labels[0]} and {labels[1]} have the same index in a different order, and rows are "
            "paired by position. Dask's from_pandas, for one, sorts by the index. Take both from "
            "one Dask DataFrame."
        )


def check_traceable(table: Any, partner: Any, labels: Sequence[str]) -> None:
    """Values without an index cannot show whether they follow a DataFrame that Dask sorts."""
    if partner is None or np.isscalar(partner) or hasattr(partner, "reset_index"):
        return
    if is_dask(table) and hasattr(table, "reset_index") and any(map(_sorts, table.expr.walk())):
        raise ValueError(
            f"Dask sorts the rows of {labels[0]}, as from_pandas does by the index, and "
            f"{labels[1]} has no index to show that it is in the same order. Pass {labels[1]} as a "
            "column of the same Dask DataFrame."
        )


def _sorts(step: Any) -> bool:
    kind = type(step).__name__
    if kind == "FromPandas":
        return step.operand("sort") and not step.operand("frame").index.is_monotonic_increasing
    return kind in ("SortValues", "SetIndex")


def _whole(chunks: Sequence[Extent]) -> tuple[int, int, int]:
    n_rows = labels = order = 0
    for own in chunks:
        order += own.order + n_rows * (own.labels or 0)
        n_rows, labels = n_rows + own.n_rows, labels + (own.labels or 0)
    return n_rows, labels % 2**64, order % 2**64

"""A Parquet file's columns, whole or by slices of rows."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import polars as pl

# Each slice unpacks the pages at its ends again: 32,768 rows took 3 times as long as 131,072.
_SLICE_CELLS, _LEAST_SLICE_ROWS = 2**22, 2**15


class ParquetFile:
    """With `has_keys`, the folders above it name further columns, as year=2025 does."""

    def __init__(self, path: Path, has_keys: bool) -> None:
        self._path, self._has_keys = path, has_keys
        self._first_stamp = self._stamp()
        self.types = self._scan().collect_schema()
        self.names = self.types.names()

    def select(self, positions: Mapping[str, int]) -> pl.LazyFrame:
        """The columns at these positions, under these names."""
        return self._scan().select(pl.nth(at).alias(name) for name, at in positions.items())

    def slices(self, positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        """Polars' own streaming would hold several whole row groups."""
        chosen = self.select(positions)
        step = max(_SLICE_CELLS // max(len(positions), 8), _LEAST_SLICE_ROWS)
        for start in range(0, self._scan().select(pl.len()).collect().item(), step):
            if self._stamp() != self._first_stamp:
                raise ValueError("The file changed while it was being read.")
            yield chosen.slice(start, step).collect()

    def _scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self._path.resolve(), glob=False, hive_partitioning=self._has_keys)

    def _stamp(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns

"""Reads a pandas, polars or Arrow column. Narwhals does all but text and the commonest types."""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_polars, is_pandas_series

from stagewise.data.cells import (
    Cells,
    Numbers,
    coded,
    from_array,
    from_objects,
    from_ticks,
    positions_in,
)
from stagewise.data.distinct import factorize

# Polars takes 30 µs to start filling gaps, and is then 2 ns a row faster than in converting them.
_ROWS_WORTH_FILLING = 15_000
_FEW_LEVELS = 100  # which are read faster one by one
_LISTED_ROWS = 300  # so few texts are in a list before polars has started on their codes


def from_series(native: Any) -> Cells:
    if not len(native):
        return Numbers(np.empty(0))
    # Narwhals would add 50 µs to each column.
    if isinstance(native, getattr(get_polars(), "Series", ())):
        return _from_polars(native)
    return _from_pandas(native) if is_pandas_series(native) else _from_any(native)


def _from_pandas(series: Any) -> Cells:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        values = series.to_numpy()
        is_text = values.dtype == object and str in map(type, values[:20])
        return _factorize_objects(series) if is_text else from_array(values)
    if dtype.name == "category":
        return coded(series.array.codes, dtype.categories.tolist(), "category")
    if hasattr(dtype, "pyarrow_dtype"):
        import pyarrow as pa

        return from_series(pa.table([series], [""])[0])
    if dtype.name in ("str", "string"):
        codes, distinct = series.array.factorize()
        return coded(codes, distinct.to_numpy(object).tolist())
    return from_array(series.to_numpy()) if hasattr(series, "sparse") else _from_any(series)


def _from_polars(series: Any) -> Cells:
    import polars as pl

    dtype, n_gaps = series.dtype, series.null_count()
    if isinstance(dtype, pl.Float64 | pl.Float32):
        fills = n_gaps and len(series) >= _ROWS_WORTH_FILLING
        return Numbers((series.fill_null(np.nan) if fills else series).to_numpy())
    if not n_gaps and isinstance(dtype, pl.Int64 | pl.Int32 | pl.Boolean):
        return Numbers(series.to_numpy())
    is_text = isinstance(dtype, pl.String | pl.Categorical | pl.Enum)
    return _from_polars_text(series, dtype, n_gaps) if is_text else _from_any(series)


def _from_polars_text(series: Any, dtype: Any, n_gaps: int) -> Cells:
    import polars as pl

    declared = "" if isinstance(dtype, pl.String) else "category"
    if len(series) <= _LISTED_ROWS:
        texts = series.to_list()
        distinct = [*dict.fromkeys(texts)]
        return coded(positions_in(distinct, texts), distinct, declared)
    if not declared:
        series = series.cast(dtype := pl.Categorical(pl.Categories.random()))
    physical = series.to_physical()
    physical_type = physical.dtype
    if n_gaps:
        physical = physical.cast(pl.Int32).fill_null(-1)
    levels = dtype.categories
    if isinstance(levels, pl.Series) and len(levels) <= len(series):
        return coded(physical.to_numpy(), levels.to_list(), declared)
    # Polars shares one list of levels between columns, so only the used ones are read.
    used, codes, counts = factorize(physical.to_numpy())
    if n_gaps:
        used, counts = used[1:], np.roll(counts, -1)
        codes -= 1
    if isinstance(levels, pl.Categories) and len(used) <= _FEW_LEVELS:
        distinct = [levels[at] for at in used.tolist()]
    else:
        distinct = pl.Series(used).cast(physical_type).cat.to(dtype).to_list()
    cells = coded(codes, distinct, declared)
    cells.known_counts = counts if n_gaps else np.append(counts, 0)
    return cells


def _from_any(native: Any) -> Cells:
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if dtype.is_float():
        return Numbers(_to_floats(series))
    if isinstance(dtype, nw.Decimal) and dtype.scale > 0:
        # Text is the one route on which every library rounds to the nearest float.
        return Numbers(_to_floats(series.cast(nw.String).cast(nw.Float64)))
    if dtype == nw.Boolean or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
        if not series.null_count():
            return Numbers(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Numbers(filled.to_numpy(), series.is_null().to_numpy())
    if dtype == nw.Date:
        return from_array(series.cast(nw.Datetime("ms")).to_numpy())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        unit = np.datetime_data(utc.dtype)[0]
        return from_ticks("datetime", utc.view(np.int64), unit, dtype.time_zone)
    if dtype in (nw.Datetime, nw.Duration):
        return from_array(series.to_numpy())
    if series.implementation.is_pyarrow() and dtype in (nw.Categorical, nw.String):
        encoded = native.dictionary_encode().combine_chunks()
        codes = encoded.indices.cast("int32").fill_null(-1).to_numpy()
        return coded(
            codes, encoded.dictionary.to_pylist(), "" if dtype == nw.String else "category"
        )
    return from_objects(series.to_list())


def _to_floats(series: nw.Series[Any]) -> Any:
    if series.implementation.is_pandas():
        return series.to_native().to_numpy(series.to_native().dtype.type, na_value=np.nan)
    return series.to_numpy()


def _factorize_objects(native: Any) -> Cells:
    try:
        codes, distinct = native.factorize()
    except TypeError:
        return from_objects(native.tolist())  # which says what kind of cell is at fault
    return coded(codes, distinct.tolist())

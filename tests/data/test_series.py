"""The quick readers of long columns against each library's own list of cells."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from stagewise.data.series import from_series

N_ROWS = 40_000


@pytest.mark.parametrize("form", ["text", "shared categories", "enum", "pandas"])
@pytest.mark.parametrize("gap_share", [0, 0.3, 1])
@pytest.mark.parametrize("n_levels", [3, 127, 128, 700])
@pytest.mark.parametrize("n_rows", [100, 400, N_ROWS])
def test_codes_give_back_the_cells_and_their_counts(form, gap_share, n_levels, n_rows):
    rng = np.random.default_rng(n_levels)
    levels = [f"level {number}" for number in range(2 * n_levels)]
    picks, is_gap = 2 * rng.integers(n_levels, size=n_rows), rng.random(n_rows) < gap_share
    texts = [None if gap else levels[pick] for pick, gap in zip(picks, is_gap, strict=True)]
    if form == "pandas":
        series = pd.Series(pd.Categorical(texts, levels))
    else:
        dtype = {"text": pl.String, "enum": pl.Enum(levels)}.get(form, pl.Categorical)
        series = pl.Series(levels + texts, dtype=dtype)[len(levels) :]
    cells = from_series(series)
    assert [cells.values[code] for code in cells.codes.tolist()] == texts
    rows = cells.codes.astype(int) % len(cells.values)
    assert_array_equal(cells.counts(), np.bincount(rows, minlength=len(cells.values)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gaps_in_a_long_polars_column_become_nan(dtype):
    values = np.random.default_rng(0).normal(size=N_ROWS).astype(dtype)
    series = pl.Series(values).scatter(np.flatnonzero(values > 1), None)
    assert_array_equal(
        from_series(series).values, np.where(values > 1, np.nan, values), strict=True
    )

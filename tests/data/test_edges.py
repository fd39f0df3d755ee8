"""The tuned search for edges against one that looks at every distinct value."""

import numpy as np
import pytest

from stagewise.data.edges import find_edges, threshold_between
from stagewise.data.features import Features


def plain_edges(column, max_bins):
    values, counts = np.unique(column[~np.isnan(column)].astype(float), return_counts=True)
    values, is_frequent = values.tolist(), counts > counts.sum() // max_bins
    bins_left, rows_left = max_bins - is_frequent.sum(), counts[~is_frequent].sum()
    edges, filled = [], 0
    for at in range(len(values) - 1):
        filled += 0 if is_frequent[at] else counts[at]
        is_full = (filled + counts[at + 1] / 2) * bins_left > rows_left
        if is_full or len(values) - at <= max_bins - len(edges) or is_frequent[at : at + 2].any():
            edges.append(threshold_between(*values[at : at + 2]))
            bins_left, rows_left, filled = bins_left - (filled > 0), rows_left - filled, 0
    return edges[: max_bins - 1]


@pytest.mark.parametrize("max_bins", [2, 16, 255])
@pytest.mark.parametrize("n_rows", [1, 40, 1_000, 12_000])
def test_edges_are_those_of_a_plain_search(n_rows, max_bins):
    rng = np.random.default_rng(n_rows)
    x = rng.normal(size=n_rows)
    columns = [
        *(x.round(digits) for digits in (0, 2, 3, 15)),
        *(rng.integers(count, size=n_rows).astype(float) for count in (max_bins, max_bins + 1)),
        x.astype(np.float32),
        x * 1e300,
        x * np.nan,
        np.maximum(x, 0),
        np.where(x > 1, np.nan, x),
        np.where(abs(x) > 2, np.inf * x, x),
        np.where(rng.random(n_rows) < 0.1, x.round(1), x),
    ]
    features = Features([np.column_stack(columns), *columns], n_rows)
    found = find_edges(features, None, np.zeros(features.n_features, int), max_bins, 2)
    assert [own.tolist() for own in found] == 2 * [plain_edges(own, max_bins) for own in columns]

from itertools import chain

import pytest

from stagewise.distributed.shares import Shares


@pytest.mark.parametrize(
    ("threads", "before", "after"),
    [
        ([1, 1], [8, 0], [4, 4]),
        ([1, 1], [5, 3], [5, 3]),
        ([1, 3], [4, 4], [2, 6]),
        ([1, 1, 1], [1, 0, 0], [1, 0, 0]),
        ([2, 2, 2], [0, 7, 2], [3, 3, 3]),
    ],
)
def test_only_a_large_surplus_moves(threads, before, after):
    holders = [str(at) for at, count in enumerate(before) for _ in range(count)]
    shares = Shares([10] * len(holders), {str(at): own for at, own in enumerate(threads)})
    for place, holder in enumerate(holders):
        shares.give(place, [holder])
    shares.even_out()
    assert [*map(len, shares.places.values())] == after
    assert sorted(chain(*shares.places.values())) == list(range(len(holders)))

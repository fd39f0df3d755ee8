"""The comparison for fits that must agree bit for bit."""

import numpy as np


def assert_same_trees(one, other):
    """Every array of two models' trees."""
    for name, own in vars(one.trees).items():
        np.testing.assert_array_equal(own, getattr(other.trees, name), name)

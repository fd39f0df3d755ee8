from dataclasses import replace

import numpy as np
import pytest
from random_trees import awkward_rows, plain_scores, random_trees

from stagewise.model.links import LINKS
from stagewise.model.trees import Trees

LEVELS = [0, 5, 0, 70]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_each_stage_of_an_average_is_the_mean_of_its_members_stages(rng):
    members = [random_trees(rng, LEVELS, n_rounds, n_outputs=2) for n_rounds in (2, 5, 0)]
    X = awkward_rows(rng, members[1], LEVELS, 30)
    average = Trees.average(members, [1, 2, 5])
    average.validate(len(LEVELS))
    assert average.n_rounds == 5
    for stage in range(7):
        scores = [plain_scores(member.first_rounds(stage), X) for member in members]
        average.first_rounds(stage).validate(len(LEVELS))
        np.testing.assert_allclose(
            plain_scores(average.first_rounds(stage), X), np.average(scores, 0, [1, 2, 5])
        )


def test_later_rounds_add_to_earlier_ones(rng):
    earlier, later = random_trees(rng, LEVELS, 3), random_trees(rng, LEVELS, 2)
    X = awkward_rows(rng, earlier, LEVELS, 30)
    both = earlier.followed_by(later)
    both.validate(len(LEVELS))
    assert both.n_rounds == 5
    np.testing.assert_array_equal(plain_scores(both.first_rounds(3), X), plain_scores(earlier, X))
    expected = plain_scores(earlier, X) + plain_scores(later, X) - later.base
    np.testing.assert_allclose(plain_scores(both, X), expected)


@pytest.mark.parametrize(
    ("field", "position", "value", "fault"),
    [
        ("feature", 0, 4, "feature that does not exist"),
        ("feature", 0, -2, "feature that does not exist"),
        ("feature", 0, -1, "no parent"),
        ("left", 0, 0, "does not follow"),
        ("right", 0, 15, "does not follow"),
        ("right", 0, 14, "no parent, or two"),
        ("tree_output", 1, 1, "output that does not exist"),
        ("tree_round", 4, 6, "do not count up"),
        ("tree_start", 1, 0, "overlap"),
        ("category_start", 3, 10**6, "overlap"),
        ("threshold", 0, np.nan, "NaN"),
        ("value", 5, np.inf, "value is not finite"),
        ("weight", 2, -1, "negative"),
    ],
)
def test_validation_names_what_would_lead_a_kernel_astray(field, position, value, fault):
    trees = random_trees(np.random.default_rng(1), [0] * 4)
    trees.validate(4)
    damaged = getattr(trees, field).copy()
    damaged[position] = value
    with pytest.raises(ValueError, match=fault):
        replace(trees, **{field: damaged}).validate(4)


def test_values_must_be_as_many_as_the_leaves(rng):
    trees = random_trees(rng, LEVELS)
    for value in (trees.value[:-1], trees.node_values()):
        with pytest.raises(ValueError, match="value has the wrong length"):
            replace(trees, value=value).validate(len(LEVELS))


def test_class_links_keep_tiny_probabilities_and_never_overflow():
    raw = np.array([[-800.0], [-40.0], [0.0], [40.0], [800.0]])
    tiny = np.exp(-40)
    expected = [[1, 0], [1, tiny], [0.5, 0.5], [tiny, 1], [0, 1]]
    np.testing.assert_allclose(LINKS["logistic"](raw), expected, atol=1e-300)
    np.testing.assert_allclose(LINKS["doubled_logistic"](raw / 2), expected, atol=1e-300)
    np.testing.assert_allclose(LINKS["softmax"](raw * [0, 1]), expected, atol=1e-300)
    shares = LINKS["normalized"](np.array([[1.0, 3.0], [0.0, 0.0]]))
    np.testing.assert_array_equal(shares, [[0.25, 0.75], [0.5, 0.5]])

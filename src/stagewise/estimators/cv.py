"""The splits that the parameter `cv` stands for."""

from typing import Any

import numpy as np

from stagewise.boost.given_splits import checked_splits
from stagewise.boost.splits import Split, folds
from stagewise.estimators.problem import Problem


def cv_splits(problem: Problem, cv: Any, seed: int) -> list[Split]:
    """The training and the validation rows of each fold, for a count or a user's splitter."""
    data = problem.train
    if isinstance(cv, int):
        return folds(len(data), cv, seed, **problem.roles)
    if not data.spread.is_alone:
        raise ValueError(
            "A splitter or a list in cv needs all the rows in one place. On several workers, give "
            "cv as a count."
        )
    if problem.is_kept is not None and isinstance(cv, list | tuple):
        # The user's positions also count the rows of weight 0, which the problem has dropped.
        place, is_kept = np.cumsum(problem.is_kept) - 1, problem.is_kept
        given = checked_splits(cv, is_kept)
        cv = [[place[rows[is_kept[rows]]] for rows in split] for split in given]
    y = data.target if problem.classes is None else data.target.astype(np.intp)
    groups = None if problem.has_copies else problem.groups
    splits = checked_splits(cv, y, groups=groups, times=problem.times)
    if problem.classes is not None:
        for train_rows, _ in splits:
            if len(absent := np.setdiff1d(y, y[train_rows])):
                raise ValueError(
                    f"A split of cv has no row of class {problem.classes.values.item(absent[0])!r} "
                    "to train on. Give cv as a count, which keeps every class in training."
                )
    return splits

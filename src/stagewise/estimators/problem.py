"""What the user passed to `fit`, checked and turned into numbers."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.boost.dataset import Dataset
from stagewise.data.containers import check_same_order
from stagewise.data.crosses import Crosses
from stagewise.data.features import Features
from stagewise.data.parted_table import open_parts
from stagewise.data.parts import Parts, UnreadTable
from stagewise.data.roles import column_groups, column_order
from stagewise.data.schema import Schema, check_size, positions_of
from stagewise.data.shifts import read_shifts, role_key
from stagewise.data.spread import Spread
from stagewise.data.sums import mean
from stagewise.data.tables import Table
from stagewise.data.target_statistics import TargetStatistics, class_indicators
from stagewise.data.targets import Classes, read_numeric_target, read_weights
from stagewise.estimators.weighting import class_factors, weighty_rows
from stagewise.losses.base import Task
from stagewise.model.model import Model
from stagewise.model.trees import Trees

_SHIFTS = ("offset_column", "exposure_column")


@dataclass(frozen=True)
class Problem:
    schema: Schema
    classes: Classes | None
    train: Dataset
    validation: Dataset | None  # the user's own
    groups: NDArray[Any] | None
    times: NDArray[Any] | None
    shift_columns: dict[str, Any] = field(default_factory=dict)  # positions, by parameter
    is_kept: NDArray[np.bool_] | None = None  # for each of the user's rows, if any has weight 0
    crosses: Crosses = field(default_factory=Crosses)  # which the datasets' features end with
    has_copies: bool = False  # the groups are then sets of equal rows, which the user never named

    @property
    def roles(self) -> dict[str, Any]:
        """What an internal split must respect."""
        classes = None if self.classes is None else self.train.target
        return {
            "classes": classes,
            "groups": self.groups,
            "times": self.times,
            "spread": self.train.spread,
        }

    @property
    def is_on_host(self) -> bool:
        """Whether the features can be read here, and do not lie on a GPU."""
        return isinstance(self.train.features, Features)

    def averaged_targets(self) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """What target statistics average, and with which weights: rates, given an exposure."""
        data = self.train
        if self.classes is not None:
            return class_indicators(data.target, len(self.classes)), data.weight
        if data.offset is None or "exposure_column" not in self.shift_columns:
            return data.target, data.weight
        exposure = np.exp(
            np.maximum(data.offset - data.spread.max(data.offset.max(initial=-np.inf)), -300)
        )
        exposure /= mean(exposure, None, data.spread)
        return (data.target.T / exposure).T, exposure * (1 if data.weight is None else data.weight)

    def with_crosses(self, crosses: Crosses) -> "Problem":
        if not crosses.n_features:
            return self

        def extended(data: Dataset) -> Dataset:
            return data.extended(crosses.sources, crosses.transform(data.features))

        validation = None if self.validation is None else extended(self.validation)
        return replace(self, crosses=crosses, train=extended(self.train), validation=validation)

    def model(self, trees: Trees, link: str, statistics: TargetStatistics | None) -> Model:
        return Model(
            self.schema,
            trees,
            link,
            self.classes,
            statistics and statistics.in_order(),
            crosses=self.crosses,
            **self.shift_columns,
        )


def read_problem(
    train: tuple[Any, Any, Any],
    validation: tuple[Any, Any, Any],
    chosen: dict[str, Any],
    task: Task,
    earlier: Model | None = None,
) -> Problem:
    """`train` and `validation` are each X, y and the weights, or `Parts` in place of X.

    With an `earlier` model, they are read by its schema and classes.
    """
    ranks = task == "ranking"
    if ranks and "group_column" not in chosen:
        raise ValueError("Ranking needs group_column: the column of X that names each row's query.")
    X, y, weight = _aligned(*train, "y", "sample_weight")
    classes, spread = None if earlier is None else earlier.classes, X.spread
    if classes is not None:
        target = classes.encode(y, X.n_rows, "y", spread)
    elif task == "classification":
        classes, target = Classes.learn(y, X.n_rows, spread)
    else:
        target = read_numeric_target(y, X.n_rows, allow_2d=not ranks, spread=spread)
    factors = class_factors(chosen.get("class_weight"), classes, target, weight, spread)
    X, target, weight, is_kept = weighty_rows(X, target, weight, factors)
    if classes is not None and _is_constant(target, spread):
        raise ValueError("Only one class has rows of positive weight. A classifier needs two.")
    columns = _role_columns(X, chosen)
    if earlier is None:
        schema, features = Schema.learn_and_transform(
            X,
            categorical_features=chosen.get("categorical_features"),
            ignore=[chosen[name] for name in columns],
        )
    else:
        schema, features = earlier.schema, earlier.schema.transform(X)
        _refuse_new_categories(X, schema, chosen.get("categorical_features"))
        columns = {name: schema.position(chosen[name]) for name in columns}
        chosen = chosen | {
            name: role_key(X, schema, schema.position(chosen[name]))
            for name in ("group_column", "time_column")
            if name in chosen
        }
    shift_columns = {name: columns[name] for name in _SHIFTS if name in columns}
    group, time = chosen.get("group_column"), chosen.get("time_column")
    groups = None if group is None else column_groups(X, group)

    def dataset(X: Table, features: Features, target: Any, weight: Any) -> Dataset:
        shifts = read_shifts(X, schema, **shift_columns)
        offset: Any = sum(shifts.values()) if shifts else None
        return Dataset(features, schema.n_levels, target, weight, offset=offset, spread=X.spread)

    held = None
    if any(own is not None for own in validation):
        X_val, *rest = _read_validation(*validation, classes, target.shape[1:], factors)
        held = dataset(X_val, schema.transform(X_val), *rest)
        if held.features.is_streamed and not features.is_streamed:  # a finder may want its values
            held = replace(held, features=held.features.take(slice(None)))
        if ranks:
            key = role_key(X_val, schema, columns["group_column"])
            held = replace(held, groups=column_groups(X_val, key))
    data = replace(dataset(X, features, target, weight), groups=groups if ranks else None)
    times = None if time is None else column_order(X, time)
    return Problem(schema, classes, data, held, groups, times, shift_columns, is_kept)


def _is_constant(codes: NDArray[Any], spread: Spread) -> bool:
    return bool(spread.min(codes.min(initial=np.inf)) == spread.max(codes.max(initial=0)))


def _role_columns(table: Table, chosen: dict[str, Any]) -> dict[str, int]:
    """The positions of the columns that are not features, by parameter."""
    names = [name for name in (*_SHIFTS, "group_column") if name in chosen]
    if not names:
        return {}
    check_size(table, 0)
    columns = {name: table.position(chosen[name]) for name in names}
    if len(set(columns.values())) < len(columns):
        raise ValueError(f"{' and '.join(names)} must each name another column.")
    return columns


def _refuse_new_categories(table: Table, schema: Schema, keys: Any) -> None:
    for at in positions_of(table, keys):
        key = table.names[at] if table.names and table.named and schema.names else at
        if schema.column(schema.position(key)).kind == "number":
            raise ValueError(
                f"categorical_features names {key!r}, which the model was fitted on as a number. "
                "Leave it out, or set warm_start=False to fit anew."
            )


def _read_validation(
    X: Any, y: Any, weight: Any, classes: Classes | None, row_shape: tuple[int, ...], factors: Any
) -> tuple[Any, ...]:
    if X is None or (y is None and not isinstance(X, Parts)):
        raise ValueError("Validation needs both X_val and y_val.")
    X, y, weight = _aligned(X, y, weight, "y_val", "sample_weight_val")
    if X.spread.count(X.n_rows) == 0:
        raise ValueError("X_val has no rows. Give it some, or leave it out.")
    if classes is None:
        target = read_numeric_target(
            y, X.n_rows, allow_2d=bool(row_shape), label="y_val", spread=X.spread
        )
        if target.shape[1:] != row_shape:
            raise ValueError(f"y has {row_shape[0]} columns, and y_val must have as many.")
    else:
        target = classes.encode(y, X.n_rows, spread=X.spread)
    return weighty_rows(X, target, weight, factors)[:3]


def _aligned(X: Any, y: Any, weight: Any, *labels: str) -> tuple[Table, Any, Any]:
    """`labels` name y and the weights."""
    if isinstance(X, Parts):
        table, y, weight = open_parts(X, labels)
    else:
        table = Table(X)
        for values, label in zip((y, weight), labels, strict=True):
            check_same_order(X, values, label)
    return table, y, read_weights(weight, table.n_rows, label=labels[1], spread=table.spread)


def target_name(y: Any, X: Any = None) -> str | None:
    """The name of a series, or of the target that files hold."""
    name = X.target if isinstance(X, UnreadTable) else getattr(y, "name", None)
    return name if isinstance(name, str) and name else None

"""What is learned about a table's columns at fit, and applied to every later table."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.data.cells import Coded, find_gaps
from stagewise.data.column_records import column_from_dict, column_to_dict, require
from stagewise.data.columns import Column, to_floats
from stagewise.data.containers import count_rows
from stagewise.data.features import Features
from stagewise.data.inference import has_long_integers, learn_column
from stagewise.data.limits import MAX_COLUMNS, MAX_ROWS
from stagewise.data.names import ColumnKey, absent_columns, check_unique, find_column
from stagewise.data.tables import Table, as_table

_FEW_ROWS = 64  # a frame's column costs 20 to 50 µs to take out, and a cell 0.2 to 4 µs to encode


class Schema:
    """The user's columns, and the features that each becomes, in the same order.

    Only the columns that are not plain numbers are held one by one, in `special`, so a matrix of
    any width costs nothing per column.
    """

    def __init__(
        self, n_columns: int, names: list[str] | None, named: bool, special: Mapping[int, Column]
    ) -> None:
        self.n_columns = n_columns
        self.names = names
        self.named = named  # the names were given, as text
        self.special = {
            position: column
            for position, column in sorted(special.items())
            if column.kind != "number" or column.origin
        }
        self.n_features = n_columns + sum(len(c.feature_names) - 1 for c in self.special.values())

    @classmethod
    def learn(cls, X: Any, *, categorical_features: Any = None, ignore: Any = ()) -> "Schema":
        learned = cls.learn_and_transform(
            X, categorical_features=categorical_features, ignore=ignore
        )
        return learned[0]

    @classmethod
    def learn_and_transform(
        cls, X: Any, *, categorical_features: Any = None, ignore: Any = ()
    ) -> tuple["Schema", Features]:
        """`ignore` names columns that are not features, and need not be there at predict."""
        table = as_table(X)
        ignored = positions_of(table, ignore)
        check_size(table, len(ignored))
        check_unique(table.names or (), table.names or ())
        categorical = positions_of(table, categorical_features)
        categorical |= positions_of(table, table.categories)
        schema = cls(table.n_columns, table.names, table.named, {})
        special, encoded = {}, {}
        for position in sorted(categorical | ignored | _maybe_special(table)):
            name = schema.name(position)
            if position in ignored:
                special[position] = Column(name, "ignored")
                continue
            cells = (table.coded if position in categorical else table.outline)(position)
            special[position], features = learn_column(name, cells, position in categorical)
            if table.is_in_memory or isinstance(cells, Coded):
                encoded[position] = features
        schema = cls(table.n_columns, table.names, table.named, special)
        return schema, schema._assemble(table, range(table.n_columns), encoded)

    @classmethod
    def from_columns(cls, columns: Sequence[Column], *, named: bool = True) -> "Schema":
        """A schema declared by hand: `Column("age")`, `Column("town", "category", levels)`."""
        names = [column.name for column in columns] if named else None
        schema = cls(len(columns), names, named, dict(enumerate(columns)))
        return cls.from_dict(schema.to_dict())

    def transform(self, X: Any) -> Features:
        table = as_table(X)
        places = self.match(table)
        for position, column in self.special.items() if table.matrix is not None else ():
            if column.has_only_words and not find_gaps(table.cells(places[position])).all():
                raise ValueError(
                    f"Column {column.name!r} holds text such as {column.levels[0]!r}, but X is a "
                    "matrix of numbers. Pass a table with the levels themselves, not their codes."
                )
        return self._assemble(table, places, {})

    def few_rows(self, X: Any) -> list[dict[ColumnKey, Any]]:
        """A short frame's rows, for `transform_row`. Any other table gives none."""
        if not hasattr(type(X), "columns") or count_rows(X) > _FEW_ROWS:
            return []
        table = Table(X)
        keys: Sequence[ColumnKey] = self.names or range(self.n_columns)
        places = list(zip(keys, self.match(table), strict=True))
        return [{key: row[place] for key, place in places} for row in table.rows()]

    def transform_row(self, row: Mapping[Any, Any], out: Any) -> None:
        """Writes the features of one row, keyed by column name or else position, into `out`."""
        values: list[float] = []
        for key, is_number, codes, encode in self._row_plan:
            try:
                cell = row[key]
            except KeyError:
                cell = self._cell_by_other_key(row, key)
            kind = type(cell)
            if is_number and (kind is float or kind is int):
                values.append(cell)
            elif kind is str and cell in codes:
                values.append(codes[cell])
            else:
                values += encode(cell)
        out[: self.n_features] = values

    def name(self, position: int) -> str:
        return self.names[position] if self.names else f"x{position}"

    def text_names(self) -> NDArray[Any]:
        """The names as scikit-learn's `feature_names_in_`, which is absent unless they are text."""
        if not self.named:
            raise AttributeError("feature_names_in_ needs a fit on columns that are named by text.")
        return np.array(self.names, object)

    def column(self, position: int) -> Column:
        return self.special.get(position) or Column(self.name(position))

    def position(self, name_or_index: ColumnKey) -> int:
        return find_column(name_or_index, self.names, self.n_columns, self.named)

    @cached_property
    def columns(self) -> list[Column]:
        return [self.column(position) for position in range(self.n_columns)]

    @cached_property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    @cached_property
    def feature_sources(self) -> NDArray[np.intp]:
        """The position of the user's column behind each feature."""
        widths = np.ones(self.n_columns, np.intp)
        widths[list(self.special)] = [len(c.feature_names) for c in self.special.values()]
        return np.repeat(np.arange(self.n_columns), widths)

    @cached_property
    def first_features(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The columns that have features, and the first feature of each."""
        return np.unique(self.feature_sources, return_index=True)

    @cached_property
    def n_levels(self) -> NDArray[np.intp]:
        """For each feature, its number of levels, or 0 if it is a number."""
        levels = np.zeros(self.n_columns, np.intp)
        levels[list(self.special)] = [len(column.levels) for column in self.special.values()]
        return levels[self.feature_sources]

    def to_dict(self) -> dict[str, Any]:
        special = [[position, column_to_dict(c)] for position, c in self.special.items()]
        sizes = {"n_columns": self.n_columns, "names": self.names, "named": self.named}
        return sizes | {"special": special}

    @classmethod
    def from_dict(cls, record: Any) -> "Schema":
        keys = {"n_columns", "names", "named", "special"}
        require(isinstance(record, dict) and set(record) == keys, "schema has the wrong fields")
        n_columns, names, named = record["n_columns"], record["names"], record["named"]
        require(type(n_columns) is int and 0 < n_columns <= MAX_COLUMNS, "column count is wrong")
        require(named is False or (named is True and names is not None), "names are missing")
        if names is not None:
            are_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
            require(are_text and len(set(names)) == len(names) == n_columns, "names are wrong")
        require(isinstance(record["special"], list), "columns are not a list")
        unlearned, special = cls(n_columns, names, named, {}), {}
        for pair in record["special"]:
            require(isinstance(pair, list) and len(pair) == 2, "columns are malformed")
            position = pair[0]
            inside = type(position) is int and 0 <= position < n_columns
            require(inside and position not in special, "column positions are wrong")
            special[position] = column_from_dict(unlearned.name(position), pair[1])
        schema = cls(n_columns, names, named, special)
        require(schema.n_features > 0, "columns are all ignored")
        return schema

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema.from_dict, (self.to_dict(),)

    def _is_ignored(self, position: int) -> bool:
        return position in self.special and self.special[position].kind == "ignored"

    def match(self, table: Table) -> Sequence[int]:
        """Where each of the schema's columns lies in the table."""
        if self.names and table.names is not None and self._go_by_name(table):
            found = {name: position for position, name in enumerate(table.names)}
            for name in found.keys() - self.names:  # LightGBM stores "a b" as "a_b"
                found.setdefault(name.replace(" ", "_"), found[name])
            wanted = [name for at, name in enumerate(self.names) if not self._is_ignored(at)]
            check_unique(table.names, wanted)
            if absent := [name for name in wanted if name not in found]:
                raise absent_columns(absent, set(table.names).difference(self.names))
            return [found.get(name, -1) for name in self.names]
        if table.n_columns == self.n_columns:
            return range(self.n_columns)
        ignored = [position for position in self.special if self._is_ignored(position)]
        if table.n_columns == self.n_columns - len(ignored):
            return (np.cumsum(~np.isin(np.arange(self.n_columns), ignored)) - 1).tolist()
        raise ValueError(
            f"X has {table.n_columns} features, but stagewise is expecting {self.n_columns} "
            "features as input. Pass the columns that the model was fitted on, in their order."
        )

    def _go_by_name(self, table: Table) -> bool:
        """False if one side has only pandas' default numbers, which the other does not share."""
        unnamed = [
            not side.named and side.names == [*map(str, range(side.n_columns))]
            for side in (self, table)
        ]
        return not any(unnamed) or not set(self.names or ()).isdisjoint(table.names or ())

    def _assemble(
        self, table: Table, places: Sequence[int], encoded: Mapping[int, list[NDArray[Any]]]
    ) -> Features:
        blocks = []
        for start, stop in self._runs(table, places):
            numbers = None if start in self.special else table.numbers(places[start], stop - start)
            if numbers is not None:
                blocks.append(_as_floats(numbers))
            elif start in encoded:
                blocks += encoded[start]
            elif not self._is_ignored(start):
                blocks += table.encode(places[start], self.column(start))
        return Features(blocks, table.n_rows)

    def _runs(self, table: Table, places: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Each column as a range. Plain numbers that are neighbours in one matrix share one."""
        edges = {0, self.n_columns, *self.special, *(position + 1 for position in self.special)}
        if table.matrix is None:
            inner = {place for span in table.number_blocks for place in span[1:]}
            steps = enumerate(pairwise(places), 1)
            edges.update(at for at, (last, own) in steps if own != last + 1 or own not in inner)
        return pairwise(sorted(edges))

    @cached_property
    def _row_plan(self) -> list[tuple[ColumnKey, bool, dict[Any, int], Callable[[Any], Any]]]:
        return [
            (c.name if self.names else at, at not in self.special, c.codes, c.encode_one)
            for at, c in enumerate(self.columns)
            if c.kind != "ignored"
        ]

    def _cell_by_other_key(self, row: Mapping[Any, Any], key: ColumnKey) -> Any:
        name = self.name(key) if isinstance(key, int) else key
        by_text = {str(other): cell for other, cell in row.items()}
        for other in by_text.keys() - (self.names or ()):
            by_text.setdefault(other.replace(" ", "_"), by_text[other])
        if name not in by_text:
            raise absent_columns([name], set(by_text).difference(self.names or ())) from None
        return by_text[name]


def _maybe_special(table: Table) -> set[int]:
    """The columns that must be read one by one to tell whether they are plain numbers."""
    matrix = table.matrix
    if matrix is not None and not has_long_integers(matrix.data if table.is_sparse else matrix):
        return set()
    if matrix is not None and table.is_sparse:
        return set(matrix.indices[np.abs(matrix.data, dtype=float) >= 2**53].tolist())
    special = set(range(table.n_columns))
    for span, block in table.number_blocks.items() if matrix is None else ():
        if not has_long_integers(block):
            special.difference_update(span)
            gaps = np.flatnonzero(np.isnan(block[0]))
            special.update((gaps[np.isnan(block[:, gaps]).all(axis=0)] + span.start).tolist())
    return special


def _as_floats(block: Any) -> Any:
    if not isinstance(block, np.ndarray):
        return type(block)((to_floats(block.data), block.indices, block.indptr), block.shape)
    return to_floats(block)


def positions_of(table: Table, keys: Any) -> set[int]:
    """The columns given by one key, a list of keys or a mask."""
    if keys is None:
        return set()
    keys = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    if keys and all(isinstance(key, bool | np.bool_) for key in keys):
        if len(keys) != table.n_columns:
            raise ValueError(f"A mask of {len(keys)} columns does not fit X's {table.n_columns}.")
        return set(np.flatnonzero(keys).tolist())
    return {table.position(key) for key in keys}


def check_size(table: Table, n_ignored: int) -> None:
    if n_ignored == table.n_columns > 0:
        raise ValueError(
            f"Every column of X is an exposure, offset or group (n_features={n_ignored}), so none "
            "is left to learn from. Add the features to X."
        )
    shape = (table.spread.count(table.n_rows), table.n_columns - n_ignored)
    for count, noun, limit in zip(
        shape, ("sample(s)", "feature(s)"), (MAX_ROWS, MAX_COLUMNS), strict=True
    ):
        if count == 0:
            raise ValueError(f"X has 0 {noun} (shape={shape}) while a minimum of 1 is required.")
        if count > limit:
            raise ValueError(f"X has {count:,} {noun}, and the limit is {limit:,}.")

"""A bounded sample of a column of text, which is the same in whichever order files are read."""

from dataclasses import dataclass

import polars as pl

_MOST_CELLS = 4_000
_MOST_WORDS = 32


@dataclass(frozen=True)
class Glance:
    drawn: pl.DataFrame  # the filled cells with the lowest lots, and their places
    words: pl.Series | None  # every distinct cell, while there are few

    @classmethod
    def empty(cls) -> "Glance":
        schema = pl.Schema({"cell": pl.String, "lot": pl.UInt64, "place": pl.Int64})
        return cls(pl.DataFrame(schema=schema), pl.Series(dtype=pl.String))

    def seen(self, cells: pl.Series, places: pl.Series, lots: pl.Series) -> "Glance":
        """With a batch more. Each row has a place in the table, and a lot that is drawn by it."""
        drawn = pl.DataFrame({"cell": cells, "lot": lots, "place": places})
        if len(self.drawn) == _MOST_CELLS:
            drawn = drawn[(lots < self.drawn["lot"].max()).arg_true()]
        are_few = self.words is not None and cells.head(256).n_unique() <= _MOST_WORDS
        return self.merged(Glance(drawn.drop_nulls(), cells.unique() if are_few else None))

    def merged(self, other: "Glance") -> "Glance":
        drawn, words = self.drawn.vstack(other.drawn), None
        if len(drawn) > _MOST_CELLS:
            drawn = drawn[drawn["lot"].arg_sort()[:_MOST_CELLS]]
        if self.words is not None and other.words is not None:
            words = pl.concat([self.words, other.words]).unique()
        return Glance(drawn, None if words is None or len(words) > _MOST_WORDS else words)

    def cells(self) -> pl.Series:
        """All the filled cells of a short column. Of a long one, a sample and its rare words."""
        cells = self.drawn.sort("place")["cell"]
        if len(cells) < _MOST_CELLS or self.words is None:
            return cells
        return pl.concat([cells, self.words.sort()])

"""`--scheduler`: the workers read the files, and tell the command what it must know of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from distributed import Client

from stagewise.boost.journal import Journal
from stagewise.cli.levels import MOST_COMPARED
from stagewise.cli.reading import NO_ROWS, join_pieces
from stagewise.cli.streaming import digest
from stagewise.data.files import NoRowsError
from stagewise.data.files.source import Scan
from stagewise.distributed.client import ClusterFit
from stagewise.distributed.tables import Files
from stagewise.estimators.resampling import Sample


@dataclass(frozen=True)
class _Distinct(Sample):
    """Some distinct values of each column, and of the target."""

    count: int = 0

    @property
    def n_rows(self) -> int:
        return self.count


@contextmanager
def on_cluster(scheduler: str, source: Scan) -> Iterator[tuple[Scan, Sample]]:
    """The files as the workers find them, and their digest, while the cluster is the active one."""
    source = source.for_cluster()
    try:
        client = Client(scheduler)
    except ValueError as error:
        raise ValueError(
            f"--scheduler needs an address such as tcp://HOST:8786, not '{scheduler}': {error}"
        ) from None
    with client:
        files = Files(source, source.open, None)  # the fit gives the notes
        yield source, ClusterFit(Journal(), (), ()).run(_digest_own, [files])


def _digest_own(tables: list[Any], *_: object) -> Sample:
    (source,) = tables
    try:
        whole = digest(source)
        own = [_merged([_Distinct(whole.X, whole.y, whole.weights, whole.n_rows)])]
    except NoRowsError:
        own = []
    merged = source.opened.collective.combine(own, lambda a, b: [_merged(a + b)] if a or b else [])
    if not merged:
        raise NoRowsError(NO_ROWS)
    return merged[0]


def _merged(samples: list[_Distinct]) -> _Distinct:
    def distinct(pieces: list[pl.Series]) -> pl.Series:
        return join_pieces([own.drop_nulls() for own in pieces]).unique().head(MOST_COMPARED + 1)

    columns = [distinct([own.X[name] for own in samples]) for name in samples[0].X.columns]
    return replace(
        samples[0],
        X=pl.concat([own.to_frame() for own in columns], how="horizontal_extend"),
        y=distinct([own.y for own in samples]),
        count=sum(own.count for own in samples),
    )

"""What the command line must know of files that it does not hold in memory."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from stagewise.cli.levels import is_text
from stagewise.cli.reading import NO_ROWS, join_pieces, refuse_gaps
from stagewise.data.files import NoRowsError
from stagewise.data.files.listing import Listed
from stagewise.data.files.source import Scan
from stagewise.estimators.sources import why_not_streamed

if TYPE_CHECKING:
    from stagewise.estimators.resampling import Sample

_LARGE_BYTES = 256 << 20


def suits_streaming(files: Sequence[Listed], settings: dict[str, Any]) -> bool:
    """One file is read whole if it is small, or if the settings need that."""
    if len(files) > 1 or files[0].has_keys:
        if reason := why_not_streamed(settings):
            raise ValueError(reason)
        return True
    return files[0].path.stat().st_size >= _LARGE_BYTES and not why_not_streamed(settings)


def digest(source: Scan) -> "Sample":
    """The whole target, beside each feature's distinct texts, or else one of its values."""
    from stagewise.estimators.resampling import Sample

    assert source.opened is not None
    files, required = source.opened.files.values(), [source.target, *filter(None, [source.weight])]
    first = next((frame for file in files for frame in file.frames([*source.columns])), None)
    if first is None:
        raise NoRowsError(NO_ROWS)
    shown = {own.name: [_telling(own)] for own in first if own.name not in required}
    unsettled = [name for name, (own,) in shown.items() if is_text(own) or own.is_empty()]
    targets = []
    for file in files:
        frames = []
        for frame in file.frames([*required, *unsettled]):
            frames.append(pl.DataFrame([_joinable(frame[name]) for name in required]))
            for name in unsettled:
                shown[name].append(_telling(frame[name]))
        for values in pl.concat(frames, how="vertical_relaxed") if frames else ():
            refuse_gaps(file.file, values)
        targets += [frame.to_series() for frame in frames]
    distinct = [join_pieces(own).unique().to_frame() for own in shown.values()]
    X = pl.concat(distinct, how="horizontal_extend")
    return Sample(X, join_pieces(targets), source.weight and pl.Series(source.weight))


def _telling(cells: pl.Series) -> pl.Series:
    filled = cells.drop_nulls()
    return _joinable(filled.unique() if is_text(cells) else filled.head(1))


def _joinable(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String) if is_text(cells) else cells

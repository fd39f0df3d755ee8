"""The ways in which numbers, dates, times and booleans are spelt in text.

Each reader takes cleaned cells and a convention, and gives null for a cell that it cannot read.
"""

from collections.abc import Callable, Iterator

import polars as pl

from stagewise.data.files.options import Kind
from stagewise.data.values import PRINTED_GAPS, WRITTEN_GAPS

GAP_WORDS = (*PRINTED_GAPS, *WRITTEN_GAPS, "\\n")  # \N is how databases export a gap


def clean(cells: pl.Series) -> pl.Series:
    """Without outer spaces, and with an empty cell as null."""
    stripped = cells.str.strip_chars()
    empty = stripped == ""
    return stripped.set(empty, None) if empty.any() else stripped


def clean_text(cells: pl.Series) -> pl.Series:
    """Text that looks the same is the same, as `clean_name` has it for one string."""
    if not cells.unique().str.contains(r"^ | $|^$|[^ -~]").any():
        return cells
    return clean(cells).str.replace_all("\N{NO-BREAK SPACE}", " ").str.normalize("NFC")


def read_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Numbers as spreadsheets show them too: 1,234.5, $12, (12), 12- and 12%."""
    if (plain := read_plain_numbers(cells, decimal)) is not None:
        return plain

    point, thousands = (r"\.", r"[,' ’]") if decimal == "." else (",", r"[.' ’]")  # noqa: RUF001
    whole = rf"(\d*|[1-9]\d{{0,2}}({thousands}\d{{2,3}})*{thousands}\d{{3}})"
    text = (
        cells.str.normalize("NFKC")
        .str.replace_all("\N{MINUS SIGN}", "-", literal=True)
        .str.replace(r" ?\p{Sc} ?", "")
        .str.replace(r"^\((.*)\)$|^(.*)-$", "-${1}${2}")
    )
    is_percent = text.str.ends_with("%")
    text = text.str.strip_suffix("%").str.strip_chars_end()
    is_number = text.str.contains(rf"(?i)^[+-]?({whole}({point}\d*)?(e[+-]?\d+)?|inf(inity)?)$")
    text = text.str.replace_all(thousands, "").str.replace(",", ".", literal=True)
    # Through the exponent, 7.1% is the very float that 0.071 is.
    text = (text + "e-2").zip_with(is_percent.fill_null(False), text)
    return text.cast(pl.Float64, strict=False).set(~is_number.fill_null(False), None)


def read_plain_numbers(cells: pl.Series, decimal: str) -> pl.Series | None:
    """Whole numbers stay integers, so that labels and long ids are not rounded."""
    integers = _cast_all(cells, pl.Int64)
    if integers is not None or decimal != ".":
        return integers
    floats = _cast_all(cells, pl.Float64)
    return None if floats is None else floats.fill_nan(None)


def _cast_all(cells: pl.Series, dtype: type[pl.DataType]) -> pl.Series | None:
    """The cells as `dtype`, if every one of them is plainly that."""
    for part in (cells.head(64), cells):  # the head saves a pass over most other columns
        cast = part.cast(dtype, strict=False)
        if cast.null_count() != part.null_count():
            return None
    return cast


def read_booleans(cells: pl.Series, _: str) -> pl.Series:
    words = {"true": True, "false": False}
    return cells.str.to_lowercase().replace_strict(words, default=None, return_dtype=pl.Boolean)


_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")


def read_times(cells: pl.Series, _: str) -> pl.Series:
    times = [cells.str.to_time(clock, strict=False) for clock in _CLOCKS]
    return pl.select(pl.coalesce(times)).to_series()


_SPAN = (
    r"^(?:(?<days>-?\d+) days?,? ?)?"
    r"(?:\+?(?<hours>\d+):(?<minutes>[0-5]\d):(?<seconds>[0-5]\d(?:\.\d+)?))?$"
)
_SECONDS_IN = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}


def read_durations(cells: pl.Series, _: str) -> pl.Series:
    """As pandas and Python print them (2 days 03:00:00), or as spreadsheets do (51:00:00)."""
    parts = cells.str.extract_groups(_SPAN).struct.unnest().cast(pl.Float64)
    micros = pl.sum_horizontal(pl.col(part) * (n * 1e6) for part, n in _SECONDS_IN.items())
    span = micros.round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
    return parts.select(pl.when(pl.any_horizontal(pl.all().is_not_null())).then(span)).to_series()


def _day_formats(order: str) -> Iterator[tuple[str, str]]:
    """Formats, each with how its cells begin: %Y alone would read 24 as the year 24."""
    for mark in "-/.":
        yield rf"^\d{{4}}[{mark}]", f"%Y{mark}%m{mark}%d"
    yield r"^\d{8}$", "%Y%m%d"
    for year, digits in (("%Y", r"\d{4}"), ("%y", r"\d\d\b")):
        for mark in " -":
            yield rf"^\d\d?{mark}\pL+{mark}{digits}", f"%d{mark}%B{mark}{year}"
    for comma in (",", ""):
        yield rf"^\pL+ \d\d?{comma} \d{{4}}", f"%B %d{comma} %Y"

    for mark in "/-" if order == "mdy" else "/-.":
        short = r"\d\d" if mark == "." else r"\d\d?"  # 1.2.10 is a version
        parts = mark.join(f"%{part}" for part in order)
        yield rf"^{short}[{mark}]{short}[{mark}]\d\d(\s|T|$)", parts
        if order != "ymd":
            yield rf"^\d\d?[{mark}]\d\d?[{mark}]\d{{4}}", parts.replace("%y", "%Y")


_TIMES_OF_DAY = (
    "",
    *(f"{mark}{clock}" for mark in " T" for clock in _CLOCKS),
    *(f"{mark}{clock}{space}%#z" for mark in " T" for clock in _CLOCKS[:2] for space in ("", " ")),
)


def _without_ornaments(cells: pl.Series) -> pl.Series:
    """Monday, March 3rd, 2025, 13:05 UTC becomes March 3, 2025 13:05Z."""
    if not cells.str.contains(r"[^\d\-/.: T]").any():
        return cells
    return (
        cells.str.replace(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)\pL*,? ", "")
        .str.replace(r"(?i)\b(\d\d?)(st|nd|rd|th)\b", "${1}")
        .str.replace(r"(?i)\bsept\b", "Sep")
        .str.replace(r", (\d\d?:)", " ${1}")
        .str.replace(r"(?i) ?(utc|gmt)$", "Z")
    )


def read_dates(cells: pl.Series, order: str) -> pl.Series:
    """Dates, or datetimes if any cell has a time. Cells with an offset give instants in UTC."""
    cells = _without_ornaments(cells)
    dates = pl.repeat(None, len(cells), dtype=pl.Datetime("us"), eager=True)
    zoned, has_time = None, False
    for start, day in _day_formats(order):
        if dates.null_count() == cells.null_count():
            break
        rows = (dates.is_null() & cells.str.contains(start)).arg_true()
        for time in _TIMES_OF_DAY:
            if rows.is_empty():
                break
            if zoned not in (None, time.endswith("z")):
                continue  # wall-clock times and instants cannot share a column
            found = cells[rows].str.to_datetime(day + time, time_unit="us", strict=False)
            if found.null_count() < len(found):
                zoned, has_time = time.endswith("z"), has_time or bool(time)
                dates.scatter(rows, found.dt.replace_time_zone(None))
                rows = rows.filter(found.is_null())
    if zoned:
        return dates.dt.replace_time_zone("UTC")
    return dates if has_time else dates.dt.date()


READERS: dict[Kind, tuple[Callable[[pl.Series, str], pl.Series], tuple[str, ...]]] = {
    "number": (read_numbers, (".", ",")),
    "boolean": (read_booleans, ("",)),
    "date": (read_dates, ("dmy", "mdy", "ymd")),
    "time": (read_times, ("",)),
    "duration": (read_durations, ("",)),
}

"""Typing a column of text: what it holds, and under which convention it was written."""

from collections.abc import Collection
from functools import reduce
from itertools import combinations
from operator import or_

import polars as pl

from stagewise.data.files.notations import GAP_WORDS, READERS, clean, clean_text, read_plain_numbers
from stagewise.data.files.options import Kind, ReadOptions

_SAMPLE_CELLS = 2_000
_FEW_WORDS = 5
_CODE = r"^(0\d+|\d{19,})$"  # 00123, or more digits than a number holds
_POINT = r"^-?0?\.|\.(\d{0,2}|\d{4,})$|\d{4}\."  # a point that cannot be marking thousands
_WITH_UNIT = r"^[+-]?\d[\d.,]*\s*(?<unit>[^\d\s.,][^\d\s]{0,11})$"
# A unit in front must come with a fraction or a currency sign, since C123 and v1.2 are codes.
_AFTER_UNIT = r"^(?<unit>'|[^\d\s]{2,4}) ?[+-]?\d[\d.,]*$"
_AMOUNT = r"\d[.,]\d|\p{Sc}"

_SETTLED_BY = {
    "number": "Say which mark is the decimal one, with --decimal point or --decimal comma.",
    "date": "Give the order of day, month and year, with --date-order dmy, mdy or ymd.",
}


class TextColumn:
    """One column, seen in one or more batches: `survey` them all, `settle`, then `convert` each.

    `conventions` are those that read every cell so far: decimal marks, or orders within a date.
    """

    def __init__(self, name: str, kind: Kind | None, options: ReadOptions) -> None:
        self.name = name
        self.kind = kind
        self.conventions: list[str] = []
        self.note: str | None = None
        self._inferred = kind is None
        self._is_plain = True  # whether no doubtful cell holds a comma
        self._options = options
        self._gap_words = [*GAP_WORDS, *(word.strip().lower() for word in options.missing)]
        self._currencies: set[str] = set()
        self._doubts: dict[tuple[str, str], str] = {}  # a cell on which two conventions differ

    def infer(self, sample: pl.Series) -> None:
        """Decide the kind by a sample of the whole column, and not by its first batch."""
        self.kind = self._infer_kind(sample, self._read_plain(sample))

    def anew(self) -> "TextColumn":
        """The same column in another file."""
        column = TextColumn(self.name, self.kind, self._options)
        column._inferred, column._currencies = self._inferred, self._currencies
        return column

    def survey(self, cells: pl.Series, rows: pl.Series) -> dict[str, pl.Series]:
        """Narrow the conventions, and return the values under each one that is left."""
        plain = self._read_plain(cells)
        if self.kind is None:
            self.kind = self._infer_kind(cells, plain)
        elif self.kind == "number" and plain is None and not self.conventions:
            # A model knows a column of true and false as numbers.
            self.kind = "boolean" if self._is_boolean(_sample(cells)) else "number"
        if self.kind is None or self.kind == "text":
            return {"": self.convert(cells)}

        tried = self.conventions or self._allowed_conventions(self.kind)
        readings = self._read_all(cells, tried, plain)
        if not readings:
            raise self._stray_cell(cells, rows, tried)
        self.conventions = list(readings)
        for one, other in combinations(readings, 2):
            if readings[one] is readings[other]:
                continue
            differ = readings[one].ne_missing(readings[other]).arg_true()
            if len(differ):
                self._doubts.setdefault((one, other), _cite(cells, rows, differ[0]))
                self._is_plain &= not cells[differ].str.contains(",", literal=True).any()
        return readings

    def settle(self, usual: Collection[str], separator: str) -> str:
        """Choose the convention, from the `usual` ones of the file if the column leaves a doubt."""
        left = [c for c in self.conventions if c in usual] or self.conventions
        if separator == "," and self._is_plain and "." in left:
            left = ["."]  # between commas, 1.234 is what it seems
        for pair in combinations(left, 2):
            if pair in self._doubts:
                raise ValueError(
                    f"Column '{self.name}' is ambiguous: {self._doubts[pair]} can be read as more "
                    f"than one {self.kind}. {_SETTLED_BY[str(self.kind)]}"
                )
        self.conventions = left[:1]
        return left[0] if left else ""

    def convert(self, cells: pl.Series) -> pl.Series:
        if self.kind is None:
            return pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
        if self.kind == "text":
            return clean_text(cells)
        for values in self._read_all(cells, self.conventions, self._read_plain(cells)).values():
            return values
        raise ValueError("The file changed while it was being read.")

    def _read_plain(self, cells: pl.Series) -> pl.Series | None:
        """Plain numbers, the bulk of most files, need no cleaning."""
        if self.kind not in (None, "number") or self._options.missing:
            return None
        return read_plain_numbers(cells, ".")

    def _read_all(
        self, cells: pl.Series, conventions: list[str], plain: pl.Series | None
    ) -> dict[str, pl.Series]:
        """The values under each convention that reads every cell."""
        assert self.kind is not None
        if plain is not None and plain.dtype.is_integer():
            return dict.fromkeys(conventions, plain)
        if plain is not None and "." in conventions and cells.head(64).str.contains(_POINT).any():
            return {".": plain}

        readings: dict[str, pl.Series] = {}
        distinct = cells.drop_nulls().unique()
        filled = self._filled(distinct)
        if self.kind == "number":
            self._refuse_mixed_currencies(filled)
        read, head, previous = READERS[self.kind][0], filled.head(64), None
        for convention in conventions:
            if read(head, convention).null_count() > head.null_count():
                continue
            values = read(filled, convention)
            if values.null_count() > filled.null_count():
                continue
            if previous is None or not values.equals(previous):
                previous, spread = values, cells.replace_strict(distinct, values, default=None)
            readings[convention] = spread
        return readings

    def _filled(self, cells: pl.Series) -> pl.Series:
        cells = clean(cells)
        is_gap = cells.str.to_lowercase().is_in(self._gap_words).fill_null(False)
        return cells.set(is_gap, None) if is_gap.any() else cells

    def _allowed_conventions(self, kind: Kind) -> list[str]:
        given = {"number": self._options.decimal, "date": self._options.date_order}.get(kind)
        return [given] if given else list(READERS[kind][1])

    def _infer_kind(self, cells: pl.Series, plain: pl.Series | None) -> Kind | None:
        """The kind of nearly all cells. The others are then refused, and never become levels."""
        if plain is not None and plain.count():
            return self._number_or_code(cells)
        sample = self._filled(_sample(cells)).drop_nulls()
        if sample.is_empty():
            sample = _sample(self._filled(cells))
        if sample.is_empty():
            return None
        # A third answer beside true and false makes a category, which loses nothing.
        if self._is_boolean(sample) and self._is_boolean(cells):
            return "boolean"

        kind, readable = _commonest_kind(sample)
        values, words = sample.filter(readable), sample.filter(~readable)
        if _are_strays(words, values):
            return self._number_or_code(cells) if kind == "number" else kind
        if len(values) >= len(sample) / 4:
            self.note = (
                f"Column '{self.name}' is read as text: {len(values) / len(sample):.0%} of its "
                f"cells are {kind}s, and the rest are words such as {words[0]!r}. If those mean a "
                "gap, name them with --missing."
            )
        self._refuse_units(sample)
        return "text"

    def _number_or_code(self, cells: pl.Series) -> Kind:
        """Codes are digits behind zeros, as 00123. Hours and months (01, 02) are numbers."""
        sample = _sample(cells).str.strip_chars()
        codes = sample.filter(sample.str.contains(_CODE))
        if codes.is_empty() or sample.str.contains(r"^[+-]|\d[.,]\d").any():
            return "number"
        widths = sample.filter(sample.str.contains(r"^\d+$")).str.len_chars()
        if widths.le(2).all() or (widths.n_unique() > 1 and len(codes) < 0.05 * len(sample)):
            return "number"
        self.note = (
            f"Column '{self.name}' is read as text, since it holds codes such as {codes[0]!r}. "
            f"Give --number '{self.name}' if they are quantities."
        )
        return "text"

    def _is_boolean(self, cells: pl.Series) -> bool:
        words = self._filled(cells.unique()).drop_nulls().str.to_lowercase()
        return len(words) > 0 and words.is_in(["true", "false"]).all()

    def _refuse_units(self, sample: pl.Series) -> None:
        units = sample.str.extract(_WITH_UNIT).drop_nulls()
        if units.is_empty() and sample.n_unique() > 12 and sample.str.contains(_AMOUNT).any():
            units = sample.str.extract(_AFTER_UNIT).drop_nulls()
        if len(units) < 0.9 * len(sample) or units.n_unique() > 1:
            return
        # A few whole values, such as 3G and 4G, are as good as levels.
        if sample.n_unique() > 12 or sample.str.contains(r"\d[.,]\d").any():
            raise ValueError(
                f"Column '{self.name}' holds numbers with the unit {units[0]!r}, such as "
                f"{sample[0]!r}. Remove the unit, or give --text '{self.name}' to read it as text."
            )

    def _refuse_mixed_currencies(self, cells: pl.Series) -> None:
        signs = cells.filter(cells.str.contains(r"\p{Sc}")).str.extract(r"(\p{Sc})").unique()
        self._currencies.update(signs)
        if len(self._currencies) > 1:
            found = ", ".join(sorted(self._currencies))
            raise ValueError(
                f"Column '{self.name}' holds more than one currency: {found}. "
                "Convert the amounts to one."
            )

    def _stray_cell(self, cells: pl.Series, rows: pl.Series, tried: list[str]) -> ValueError:
        assert self.kind is not None
        filled, read = self._filled(cells), READERS[self.kind][0]
        strays = min(
            ((read(filled, c).is_null() & filled.is_not_null()).arg_true() for c in tried), key=len
        )
        found = _cite(filled, rows, strays[0])
        if len(strays) > 1:
            found += f" and {len(strays) - 1:,} more"
        remedy = f"Correct that cell, or give --missing {filled[strays[0]]!r} if it means a gap"
        if self._inferred:
            return ValueError(
                f"Column '{self.name}' holds {self.kind}s, except {found}. {remedy}, or "
                f"--text '{self.name}' to read the column as text."
            )
        return ValueError(
            f"Column '{self.name}' must hold {self.kind}s, but has {found}. {remedy}."
        )


def _sample(cells: pl.Series) -> pl.Series:
    filled = cells.drop_nulls()
    if len(filled) <= _SAMPLE_CELLS:
        return filled
    return filled.sample(_SAMPLE_CELLS, seed=0, with_replacement=True)


def _commonest_kind(sample: pl.Series) -> tuple[Kind, pl.Series]:
    """The kind that most cells can be read as, and which cells those are."""
    has_digit = sample.str.contains(r"\d")
    if not has_digit.any():
        return "number", has_digit
    readable: dict[Kind, pl.Series] = {}
    for kind in ("number", "date", "time", "duration"):
        read, conventions = READERS[kind]
        readable[kind] = reduce(or_, (read(sample, c).is_not_null() for c in conventions))
        if readable[kind].all():
            break
    return max(readable.items(), key=lambda entry: entry[1].sum())


def _are_strays(words: pl.Series, values: pl.Series) -> bool:
    """Whether the words are faults among the values, and no real part of a column of codes."""
    if len(words) <= 0.02 * len(values) or len(words) == 1 < len(values):
        return True
    n_words, n_values = words.n_unique(), values.n_unique()
    if n_values <= 10 and values.str.contains(r"^\d+$").all():
        return False  # a short scale, such as 1, 2, 3+
    return len(words) <= 0.1 * len(values) or n_words <= min(_FEW_WORDS, n_values - 1)


def _cite(cells: pl.Series, rows: pl.Series, position: int) -> str:
    return f"{cells[position].strip()[:60]!r} in row {rows[position]:,}"

"""What a user can say about a text file that the file does not show."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["number", "boolean", "date", "time", "duration", "text"]

_CHOICES = {
    "separator": (",", ";", "\t", "|"),
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd"),
}


@dataclass(frozen=True)
class ReadOptions:
    """Whatever is left at None is found from the file."""

    encoding: str = "utf-8"
    separator: str | None = None
    header_row: int | None = None  # counted from 1
    decimal: str | None = None  # "." or ","
    date_order: str | None = None  # "dmy", "mdy" or "ymd"
    missing: tuple[str, ...] = ()  # further words for a gap among numbers and dates

    def __post_init__(self) -> None:
        for name, allowed in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                wanted = " or ".join(map(repr, allowed))
                raise ValueError(f"{name} must be {wanted}, not {value!r}.")
        if self.header_row is not None and (
            type(self.header_row) is not int or self.header_row < 1
        ):
            raise ValueError(f"header_row counts from 1, and cannot be {self.header_row!r}.")

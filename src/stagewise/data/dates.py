"""Dates, times and durations as seconds, and the calendar features of a date."""

import datetime as dt
import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from stagewise.data.distinct import factorize
from stagewise.data.values import Value

DAY = 86_400
EPOCH = dt.datetime(1970, 1, 1)
UTC_EPOCH = EPOCH.replace(tzinfo=dt.UTC)
# Python's calendar, less a margin for time zones. Dates beyond it count as its ends.
FIRST_SECOND = (dt.datetime(1, 1, 5) - EPOCH).total_seconds()
LAST_SECOND = (dt.datetime(9999, 12, 27) - EPOCH).total_seconds()

PERIOD_IN_DAYS = {"month": 365, "day of year": 365, "day of month": 31, "weekday": 7, "hour": 1}
_OF_DATE: dict[str, Callable[[dt.date], int]] = {
    "month": lambda date: date.month,
    "day of year": lambda date: date.toordinal() - dt.date(date.year, 1, 1).toordinal() + 1,
    "day of month": lambda date: date.day,
    "weekday": dt.date.weekday,
}

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_ISO_TIME = re.compile(r"\d\d:\d\d:\d\d(\.\d+)?")
_DATEUTIL_ZONE = re.compile(r"tzfile\('(?:.*/zoneinfo/)?(.+)'\)")
_FIXED_ZONE = re.compile(r"(?:UTC)?([+-]\d\d:?\d\d)")


def parse_time(text: str) -> dt.datetime | dt.time | None:
    """The date or time of day that the text spells in ISO 8601."""
    text = text.strip()
    try:
        if _ISO_DATE.fullmatch(text):
            return dt.datetime.fromisoformat(text)
        return dt.time.fromisoformat(text) if _ISO_TIME.fullmatch(text) else None
    except ValueError:
        return None


def to_seconds(value: Value) -> tuple[str, float, str | None] | None:
    """The kind, seconds and zone of a date, time or duration; None for anything else."""
    if isinstance(value, str):
        value = parse_time(value)
    if isinstance(value, dt.datetime):
        if value.tzinfo is None:
            return "datetime", _seconds(value - EPOCH), None
        return "datetime", _seconds(value - UTC_EPOCH), str(value.tzinfo)
    if isinstance(value, dt.date):
        return "datetime", float((value - EPOCH.date()).days * DAY), None
    if isinstance(value, dt.time):
        return "time", _seconds(dt.datetime.combine(EPOCH, value, None) - EPOCH), None
    return ("duration", _seconds(value), None) if isinstance(value, dt.timedelta) else None


def to_value(kind: str, seconds: Any, zone: str | None) -> Value:
    if seconds is None:
        return None
    span = dt.timedelta(seconds=seconds)
    if kind == "datetime":
        return (UTC_EPOCH if zone else EPOCH) + span
    return span if kind == "duration" else (EPOCH + span).time()


def _seconds(span: dt.timedelta) -> float:
    nanoseconds = span.microseconds * 1000 + getattr(span, "nanoseconds", 0)
    return span.days * DAY + span.seconds + nanoseconds / 10**9


@lru_cache
def time_zone(name: str) -> dt.tzinfo:
    if fixed := _FIXED_ZONE.fullmatch(name):
        return dt.datetime.strptime(fixed[1], "%z").tzinfo or dt.UTC
    if path := _DATEUTIL_ZONE.fullmatch(name):
        name = path[1]
    try:
        return dt.UTC if name in ("UTC", "tzutc()") else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"its time zone {name!r} is neither an offset nor a name such as 'Europe/Paris'"
        ) from None


def useful_parts(seconds: NDArray[np.float64], zone: str | None) -> tuple[str, ...]:
    """The cycles that the dates go most of the way round. Others would only repeat the trend."""
    days = (np.nanmax(seconds) - np.nanmin(seconds)) / DAY
    parts = [part for part, period in PERIOD_IN_DAYS.items() if days >= 0.75 * period]
    if "hour" in parts and not any(_hours_vary(some, zone) for some in (seconds[:64], seconds)):
        parts.remove("hour")
    return tuple(parts)


def _hours_vary(seconds: NDArray[np.float64], zone: str | None) -> bool:
    hours = calendar(seconds, zone, ("hour",))[0]
    return bool(np.fmax.reduce(hours) > np.fmin.reduce(hours))


def calendar(
    seconds: NDArray[np.float64], zone: str | None, parts: tuple[str, ...]
) -> list[NDArray[np.float32]]:
    """A feature for each part, by the clock of the zone."""
    gaps = np.isnan(seconds)
    if not parts or gaps.all():
        return [np.full(len(seconds), np.nan, np.float32) for _ in parts]
    local = np.clip(seconds, FIRST_SECOND, LAST_SECOND)
    local[gaps] = local[gaps.argmin()]
    if zone:
        local += _offsets(local, zone)
    days, day_of_row = _distinct_days(local)
    dates = [EPOCH.date() + dt.timedelta(day) for day in days.tolist()]
    features = []
    for part in parts:
        if part == "hour":
            feature = ((local - (days * float(DAY))[day_of_row]) / 3600).astype(np.float32)
        else:
            feature = np.array([*map(_OF_DATE[part], dates)], np.float32)[day_of_row]
        feature[gaps] = np.nan
        features.append(feature)
    return features


def calendar_of_one(seconds: float, zone: str | None, parts: tuple[str, ...]) -> list[float]:
    if math.isnan(seconds):
        return [math.nan] * len(parts)
    local = min(max(seconds, FIRST_SECOND), LAST_SECOND)
    if zone:
        local += utc_offset(local, zone)
    day = math.floor(local / DAY)
    date = EPOCH.date() + dt.timedelta(day)
    hour = float(np.float32((local - day * DAY) / 3600))
    return [hour if part == "hour" else _OF_DATE[part](date) for part in parts]


def _distinct_days(seconds: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    days, day_of_row, _ = factorize(np.floor(seconds / DAY).astype(np.int64))
    return days, day_of_row.astype(np.intp)


def utc_offset(seconds: float, zone: str) -> float:
    moment = (UTC_EPOCH + dt.timedelta(seconds=math.floor(seconds))).astimezone(time_zone(zone))
    return (moment.utcoffset() or dt.timedelta()).total_seconds()


def _offsets(seconds: NDArray[np.float64], zone: str) -> NDArray[np.float64]:
    """Asks the zone twice per day, and per row only on the days on which the clocks change."""
    days, day_of_row = _distinct_days(seconds)
    at_start = np.array([utc_offset(day * DAY, zone) for day in days.tolist()])
    at_end = np.array([utc_offset((day + 1) * DAY, zone) for day in days.tolist()])
    offsets = at_start[day_of_row]
    changing = np.flatnonzero((at_start != at_end)[day_of_row])
    offsets[changing] = [utc_offset(second, zone) for second in seconds[changing].tolist()]
    return offsets

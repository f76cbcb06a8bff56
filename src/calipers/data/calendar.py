"""Cut time into periods of one length. Times are floats: numbers, or microseconds since 1970."""

import datetime
import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.errors import InputError, format_list, quote_value

# Polars' duration for each name of the option `period`.
_DURATIONS = {"minute": "1m", "hour": "1h", "day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
_NAMES = {duration: name for name, duration in _DURATIONS.items()}
_FINE_DURATIONS = ("1s", "10s", "1m", "5m", "15m", "1h", "3h", "6h", "12h", "1d", "2d", "1w", "1mo", "1q", "1y", "10y")
_NAME_FORMATS = {"1mo": "%Y-%m", "1y": "%Y"}
_EPOCH = datetime.datetime(1970, 1, 1)


def _to_datetimes(times: Array) -> pl.Series:
    return pl.Series(times).cast(pl.Int64).cast(pl.Datetime("us"))


def _to_floats(datetimes: pl.Series) -> Array:
    return datetimes.to_physical().cast(pl.Float64).to_numpy()


@dataclass(frozen=True)
class PeriodLength:
    """A Polars duration such as "1mo" for dates and timestamps, or a width for numbers."""

    size: str | float

    @property
    def name(self) -> str | int | float:
        """The length as the option `period` spells it."""
        return _NAMES.get(self.size, self.size) if isinstance(self.size, str) else self.format_time(self.size)

    def truncate_times(self, times: Array) -> Array:
        """Return the start of the period of each of `times`."""
        if isinstance(self.size, str):
            return _to_floats(_to_datetimes(times).dt.truncate(self.size))
        return self._round_bounds(np.floor(np.round(times / self.size, 9)) * self.size)

    def find_starts(self, times: Array) -> Array:
        """Return the ascending starts of the periods that have any of `times`."""
        return np.sort(pl.Series(self.truncate_times(times)).unique().to_numpy())

    def find_ends(self, starts: Array) -> Array:
        if isinstance(self.size, str):
            return _to_floats(_to_datetimes(starts).dt.offset_by(self.size))
        return self._round_bounds(starts + self.size)

    def _round_bounds(self, bounds: Array) -> Array:
        return (np.round(bounds, 12) if float(self.size) % 1 else bounds) + 0.0  # without a negative zero

    def format_time(self, time: float) -> str | int | float:
        """Return `time` as a report has it: an ISO date or timestamp without trailing zeros, or a number."""
        if not isinstance(self.size, str):
            return float(time) if time % 1 else int(time)
        timestamp = _EPOCH + datetime.timedelta(microseconds=time)
        return timestamp.isoformat(" ", "seconds" if timestamp.second else "minutes").removesuffix(" 00:00")

    def format_period(self, start: float, end: float) -> str:
        """Return the name of a period: "2026-11", "2026-Q4", its first day, its only integer, or "10 to under 20"."""
        if not isinstance(self.size, str):
            first = self.format_time(start)
            return str(first) if self.size == 1 else f"{first} to under {self.format_time(end)}"
        timestamp = _EPOCH + datetime.timedelta(microseconds=start)
        if self.size == "1q":
            return f"{timestamp.year}-Q{timestamp.month // 3 + 1}"
        pattern = _NAME_FORMATS.get(self.size)
        return timestamp.strftime(pattern) if pattern else str(self.format_time(start))


def parse_period_length(value: object, has_dates: bool) -> PeriodLength:
    """Return the length that the option `period` gives, for a time column that `has_dates` or else numbers."""
    if has_dates:
        if isinstance(value, str) and value in _DURATIONS:
            return PeriodLength(_DURATIONS[value])
        kind, remedy = "dates", f"Use {format_list(_DURATIONS)}."
    else:
        width = pl.Series([str(value)]).cast(pl.Float64, strict=False)[0]
        if width is not None and 1e-9 <= width < math.inf:
            return PeriodLength(width)
        kind, remedy = "numbers", "Give a positive width, such as --period 7."
    cause = f"The period cannot be {quote_value(value)}, because the times are {kind}."
    raise InputError(cause, remedy, code="invalid_option", option="period")


def _list_widths(times: Array) -> list[float]:
    """Return the round widths up to the range of `times`. They are whole if `times` are."""
    top = math.ceil(math.log10(float(np.ptp(times)) or 1))
    bottom = max(top - 9, -9 if (times % 1).any() else 0)
    return [float(f"{digit}e{power}") for power in range(bottom, max(top, bottom) + 1) for digit in (1, 2, 5)]


def choose_period_length(times: Array, has_dates: bool, max_count: int, is_named: bool) -> PeriodLength:
    """Return the shortest length that cuts the distinct `times` into at most `max_count` periods.

    A longer one is taken if it gives the same starts, so that the firsts of months are months, or for fractional
    `times` the same groups. With `is_named`, a length of dates is one that the option `period` has, or ten years.
    """
    sizes = ([*_DURATIONS.values(), "10y"] if is_named else _FINE_DURATIONS) if has_dates else _list_widths(times)
    chosen, chosen_starts, has_fractions = PeriodLength(sizes[-1]), None, (times % 1).any()
    for length in map(PeriodLength, sizes):
        starts = length.find_starts(times)
        if chosen_starts is None:
            if len(starts) <= max_count:
                chosen, chosen_starts = length, starts
        elif len(starts) == len(chosen_starts) > 1 and (has_fractions or np.array_equal(starts, chosen_starts)):
            chosen = length
    return chosen

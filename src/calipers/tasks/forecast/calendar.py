"""Convert times to whole steps, in which months and business days are evenly spaced."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from calipers.arrays import Array

_HOUR = 3_600_000_000  # in microseconds
_DAY = 24 * _HOUR
_MIN_BUSINESS_DAY_COUNT = 10  # fewer dates can miss every weekend by chance
_MIN_MONTH_LENGTH = 28
# The usual season by the unit of the steps and the number of steps between two observations.
_USUAL_SEASONS = {
    ("month", 1): 12,
    ("month", 3): 4,
    ("business day", 1): 5,
    ("day", 1): 7,
    ("day", 7): 52,
    **{("microsecond", _DAY // count): count for count in (24, 48, 96, 144, 288)},
}


@dataclass(frozen=True)
class Calendar:
    """A monotone map from times to integers. A time between two observations gets the step of the earlier one."""

    unit: str  # "number" for times that are not dates
    convert: Callable[[Array], Array]  # takes the result of `to_physical_times`

    def get_usual_season(self, spacing: int) -> int:
        """Return the usual season of observations that are `spacing` steps apart, or 1 if there is none."""
        return _USUAL_SEASONS.get((self.unit, spacing), 1)


def to_physical_times(times: pl.Series) -> Array:
    """Return parsed `times` as numbers. Dates and timestamps become microseconds."""
    return (times.cast(pl.Datetime("us")).to_physical() if times.dtype.is_temporal() else times).to_numpy()


def _split_days(days: Array) -> tuple[Array, Array]:
    """Return the month number and the day of the month, from 1, of `days` since 1970."""
    months = days.astype("M8[D]").astype("M8[M]")
    return months.astype(np.int64), days - months.astype("M8[D]").astype(np.int64) + 1


def _create_daily_calendar(distinct_times: Array) -> Calendar:
    # Daylight saving time moves a daily timestamp by an hour in UTC.
    offset = distinct_times[0] % _DAY - 2 * _HOUR

    def to_days(times: Array) -> Array:
        return (times - offset) // _DAY

    days = to_days(distinct_times)
    month_days = _split_days(days)[1]
    is_monthly = np.ptp(month_days) == 0 or month_days.min() >= _MIN_MONTH_LENGTH
    if len(days) > 1 and is_monthly and np.diff(days).min() >= _MIN_MONTH_LENGTH:

        def to_months(times: Array) -> Array:
            months, days_of_month = _split_days(to_days(times))
            return months - (days_of_month < month_days.min())

        return Calendar("month", to_months)
    if len(days) >= _MIN_BUSINESS_DAY_COUNT and np.diff(days).min() == 1 and np.is_busday(days.astype("M8[D]")).all():
        return Calendar(
            "business day", lambda times: np.busday_count("1900-01-01", (to_days(times) + 1).astype("M8[D]"))
        )
    return Calendar("day", to_days)


def create_calendar(*time_columns: pl.Series) -> Calendar:
    """Return the calendar of the observations at `time_columns`, which are all dates or all numbers."""
    if all(times.dtype.is_integer() for times in time_columns):
        return Calendar("number", lambda times: times.astype(np.int64, copy=False))
    distinct_times = np.unique(np.concatenate([to_physical_times(times.unique()) for times in time_columns]))
    gaps = np.diff(distinct_times)
    if not time_columns[0].dtype.is_temporal():
        resolution = gaps.min() if len(gaps) else 1.0
        return Calendar("number", lambda times: np.rint((times - distinct_times[0]) / resolution).astype(np.int64))
    if gaps.min(initial=_DAY) >= _DAY - _HOUR:
        return _create_daily_calendar(distinct_times)
    return Calendar("microsecond", lambda times: times)

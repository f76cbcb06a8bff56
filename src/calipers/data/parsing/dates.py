"""Parse dates and times in their common formats."""

import re

import polars as pl

from calipers.data.parsing.cells import is_missing_token

_DAY_PATTERN = (
    r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}"
    r"|[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{4}"
    # Short years need slashes or padding, or versions such as 1.2.10 would be dates.
    r"|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}|[0-9]{2}[-.][0-9]{2}[-.][0-9]{2}"
    r"|[0-9]{1,2}[-/. ]+[A-Za-z]{3,9}[-/., ]+[0-9]{2}(?:[0-9]{2})?"
    r"|[A-Za-z]{3,9}[-. ]+[0-9]{1,2}[-, ]+[0-9]{4}"
)
_DATE_PATTERN = rf"^(?P<day>{_DAY_PATTERN})(?:[T, ]+(?P<time>[0-9]{{1,2}}:[0-9]{{2}}.{{0,24}}))?$"
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%B %d %Y", "%d %B %y", "%d %B %Y")
DATE_ORDERS = {"day_first": ("%d %m %y", "%d %m %Y"), "month_first": ("%m %d %y", "%m %d %Y")}
_TIME_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f%#z", "%H:%M%#z")


def is_date_like(cell: str) -> bool:
    return re.match(_DATE_PATTERN, cell) is not None


def parse_dates(column: pl.Series) -> pl.Series | None:
    """Return `column` as Date or Datetime, or None unless it has exactly one parse. Times with an offset become UTC."""
    candidates = list(parse_dates_by_order(column).values())
    return candidates[0] if candidates and candidates[0].equals(candidates[-1]) else None


def parse_dates_by_order(column: pl.Series) -> dict[str, pl.Series]:
    """Return `column` as dates, under each of the `DATE_ORDERS` in which all its values are valid."""
    distinct = column.drop_nulls().unique()
    dates_by_order = _parse_valid_orders(distinct)
    if len(dates_by_order) > 1 and pl.Series.equals(*dates_by_order.values()):
        return dict.fromkeys(dates_by_order, column.replace_strict(distinct, dates_by_order["day_first"], default=None))
    return {order: column.replace_strict(distinct, dates, default=None) for order, dates in dates_by_order.items()}


def has_ambiguous_dates(column: pl.Series) -> bool:
    """Return whether `column` is text whose dates are valid, and differ, as day first and as month first."""
    if column.dtype != pl.String:
        return False
    dates_by_order = _parse_valid_orders(column.filter(~is_missing_token(column)).unique())
    return len(dates_by_order) > 1 and not pl.Series.equals(*dates_by_order.values())


def parse_distinct_dates(values: pl.Series, order: str) -> pl.Series:
    """Return the text `values` as dates under `order`, one of the `DATE_ORDERS`. An invalid one is null."""
    components = values.str.extract_groups(_DATE_PATTERN).struct.unnest()
    day = pl.col("day").str.replace_all("[-/., ]+", " ")
    is_year_first = day.str.contains("^[0-9]{4}")
    # %Y would also parse the 01 of 01/02/03 as a year.
    date = pl.coalesce(
        pl.when(is_year_first == pattern.startswith("%Y")).then(day.str.to_date(pattern, strict=False))
        for pattern in (*_UNAMBIGUOUS_FORMATS, *DATE_ORDERS[order])
    )
    if components["time"].is_not_null().any():
        timestamp = pl.concat_str(date, pl.col("time").fill_null("0:00").str.replace(" ?UTC$", "Z"), separator=" ")
        date = pl.coalesce(
            timestamp.str.to_datetime(f"%F {pattern}", time_unit="us", strict=False).dt.replace_time_zone(None)
            for pattern in _TIME_FORMATS
        )
    return components.select(date).to_series()


def _parse_valid_orders(values: pl.Series) -> dict[str, pl.Series]:
    """Return `values` as dates under each of the `DATE_ORDERS` in which all are valid."""
    if values.is_empty() or not values.str.contains(_DATE_PATTERN).all():
        return {}
    return {order: dates for order in DATE_ORDERS if not (dates := parse_distinct_dates(values, order)).has_nulls()}


def parse_text_dates(series: pl.Series) -> pl.Series:
    """Return `series` parsed if it holds dates as text, and otherwise unchanged."""
    if series.dtype != pl.String or not any(map(is_date_like, series.head(100).drop_nulls().head(1))):
        return series
    parsed = parse_dates(series)
    return series if parsed is None else parsed.alias(series.name)

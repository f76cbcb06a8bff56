"""Bin a column into readable levels: values, round ranges, periods or lengths. Missing is a level too."""

import datetime
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.columns import to_column
from calipers.data.free_text import is_free_text
from calipers.data.labels import (
    Factorization,
    LabelMatcher,
    canonicalize_label,
    factorize_partitions,
    factorize_spellings,
    merge_number_spellings,
)
from calipers.data.names import tokenize_name
from calipers.data.table import find_distinct_values
from calipers.errors import InputError, format_list, quote_value
from calipers.partitioned.operations import map_elementwise, persist_partitions, sample_rows, take_rows

EACH_VALUE = "each"  # as edges: every value is a level
_MAX_DISCRETE_VALUE_COUNT = 20
_CODE_TOKENS = {"id", "code", "zip", "postcode", "zipcode"}
_PERIODS = ("1h", "6h", "1d", "1w", "1mo", "3mo", "1y", "5y", "10y", "100y")


@dataclass(frozen=True)
class BinnedColumn:
    """A condition is a value, None for missing, {"from", "to"} with from <= x < to, or {"length": such a range}."""

    name: str
    codes: Array
    conditions: Sequence[Any]
    range_count: int = 0  # the number of leading levels that are consecutive ranges

    def merge_conditions(self, first: int, last: int) -> Any:
        """Return the condition for the consecutive levels from index `first` to `last`, inclusive."""
        first_condition, last_condition = self.conditions[first], self.conditions[last]
        if first == last:
            return first_condition
        if "length" in first_condition:
            return {"length": _merge_ranges(first_condition["length"], last_condition["length"])}
        return _merge_ranges(first_condition, last_condition)


def _merge_ranges(first: Mapping[str, object], last: Mapping[str, object]) -> dict[str, object]:
    return {"from": first["from"], "to": last["to"]}


def find_shortest_decimal(low: float, high: float) -> float:
    """Return the number with the fewest digits between `low` and `high`, inclusive."""
    if low <= 0 <= high:
        return 0
    if low == high:
        return low
    power = math.ceil(math.log10(max(abs(low), abs(high))))
    for digits in range(-power, min(17 - power, 308)):
        for step in (5, 1):
            candidate = round(round((low + high) / 2 * 10.0**digits / step) * step / 10.0**digits, digits)
            if low <= candidate <= high:
                return candidate
    return high


def compute_rounded_edges(values: Array, bin_count: int) -> list[float]:
    """Return round edges near the quantiles of `values`. A `bin_count` over 8, as in a search, adds two tail bins."""
    sample = np.sort(values)
    sample = sample[np.isfinite(sample)]
    if not len(sample):
        return []
    tolerance = 0.5 if bin_count > 8 else 0.35
    windows = [((k - tolerance) / bin_count, (k + tolerance) / bin_count) for k in range(1, bin_count)]
    if bin_count > 8:
        windows += [(0.01, 0.03), (0.97, 0.99)]
    edges = {
        find_shortest_decimal(*(float(sample[int(quantile * len(sample))]) for quantile in window))
        for window in windows
    }
    above_lowest = sample[sample > sample[0]]
    if sample[0] in edges and len(above_lowest):  # the lowest value is common, so it is a level of its own
        edges.add(find_shortest_decimal(float(sample[0] + above_lowest[0] * 9) / 10, float(above_lowest[0])))
    return sorted(edge for edge in edges if edge > sample[0])


def _assign_range_codes(values: Array, edges: Sequence[float]) -> Array:
    """Return the index of the range between `edges` that holds each of `values`. NaN gets the last code."""
    codes: Array = np.zeros(len(values), np.uint8 if len(edges) < 250 else np.int32)
    for edge in edges:  # for a few edges, much faster than a binary search
        codes += values >= edge
    codes[np.isnan(values)] = len(edges) + 1
    return codes


def _factorize_with_missing(series: pl.Series) -> Factorization:
    """Return the factorization of `series`, with the label None for its missing values."""
    column = to_column(series, f"column {quote_value(series.name)}")
    is_complete_text = not (column.is_numeric or column.is_nested or series.has_nulls())
    if is_complete_text and "" not in (factorization := factorize_spellings(column.values)).labels:
        return factorization
    is_missing = column.find_missing_mask()
    if is_missing is None:
        return factorize_spellings(column.values)
    present_indices = np.flatnonzero(~is_missing)
    present_codes, labels = (
        factorize_spellings(column.values[present_indices]) if len(present_indices) else (present_indices, [])
    )
    codes = np.full(len(series), len(labels), np.int32)
    codes[present_indices] = present_codes
    return Factorization(codes, [*labels, None])  # type: ignore[list-item]


def _bin_by_value(series: pl.Series, name: str) -> BinnedColumn:
    return BinnedColumn(name, *merge_number_spellings(factorize_partitions(_factorize_with_missing, series)))


def _to_naive_datetimes(series: pl.Series) -> pl.Series:
    """Return the dates or times in `series` as local wall-clock times, in microseconds."""
    return (
        series.cast(pl.Datetime("us"))
        if series.dtype == pl.Date
        else series.dt.replace_time_zone(None).dt.cast_time_unit("us")
    )


def _parse_epoch_microseconds(value: object) -> float:
    """Return the ISO date or time `value` as microseconds since 1970, ignoring its time zone."""
    try:
        timestamp = datetime.datetime.fromisoformat(str(value)).replace(tzinfo=None)
    except ValueError:
        cause = f"{quote_value(value)} is not a date."
        raise InputError(cause, "Write it as 2025-01-31.", code="invalid_option") from None
    return (timestamp - datetime.datetime(1970, 1, 1)) / datetime.timedelta(microseconds=1)


def _format_epoch_microseconds(microseconds: float) -> str:
    timestamp = datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=microseconds)
    return timestamp.isoformat(" ", "minutes").removesuffix(" 00:00")


def _compute_period_edges(timestamps: pl.Series, max_bin_count: int) -> list[float]:
    """Return the edges of the shortest calendar period that splits `timestamps` into at most `max_bin_count` bins."""
    for period in _PERIODS:
        starts = timestamps.drop_nulls().dt.truncate(period).unique().sort()
        if len(starts) <= max_bin_count:
            break
    return starts.to_physical().to_list()[1:]


def _has_dates(series: pl.Series) -> bool:
    return series.dtype == pl.Date or isinstance(series.dtype, pl.Datetime)


def get_binning_values(series: pl.Series, by_length: bool = False) -> Array:
    """Return the floats that the ranges of `series` refer to: its numbers, timestamps, or lengths if `by_length`."""
    if by_length:
        series = series.list.len() if isinstance(series.dtype, pl.List) else series.cast(pl.String).str.len_chars()
    elif _has_dates(series):
        series = _to_naive_datetimes(series).to_physical()
    elif not series.dtype.is_numeric():
        cause = f"The column {quote_value(series.name)} holds neither numbers nor dates, so it has no ranges."
        raise InputError(cause, code="type_mismatch")
    return series.cast(pl.Float64).to_numpy()


def _parse_edge(series: pl.Series, value: object) -> float:
    if _has_dates(series):
        return _parse_epoch_microseconds(value)
    edge = canonicalize_label(value)
    if not isinstance(edge, int | float) or not math.isfinite(edge):
        raise InputError(
            f"The edge {quote_value(value)} for {quote_value(series.name)} is not a number.", code="invalid_option"
        )
    return edge


def _round_to_dtype(edge: float, series: pl.Series) -> float:
    """Return `edge` as `series` would store it, so that a float32 0.7 reaches the edge 0.7."""
    return float(pl.Series([edge], dtype=pl.Float64).cast(series.dtype)[0]) if series.dtype.is_float() else edge


def _is_quantity(series: pl.Series, head: pl.Series) -> bool:
    """Return whether `series`, which starts with `head`, holds numbers that are too varied for a level each."""
    if not head.dtype.is_numeric() or _CODE_TOKENS.intersection(tokenize_name(head.name)[-1:]):
        return False
    max_level_count = _MAX_DISCRETE_VALUE_COUNT if head.dtype.is_integer() else _MAX_DISCRETE_VALUE_COUNT // 2
    return head.n_unique() > max_level_count or len(find_distinct_values(series, max_level_count + 1)) > max_level_count


def bin_column(series: pl.Series, bin_count: int, edges: Sequence[object] | None = None) -> BinnedColumn:
    """Return the levels of `series`. Quantities and lengths form about `bin_count` ranges, unless `edges` are given."""
    head = take_rows(series, slice(2000))
    by_length, has_dates = isinstance(head.dtype, pl.List) or is_free_text(head), _has_dates(head)
    if edges == [EACH_VALUE] or not (edges or by_length or has_dates or _is_quantity(series, head)):
        return _bin_by_value(series, head.name)
    sample = sample_rows(series, 20_000)
    values = get_binning_values(sample, by_length)
    if edges:
        selected_edges = sorted({_parse_edge(head, edge) for edge in edges})
    else:
        selected_edges = (
            _compute_period_edges(_to_naive_datetimes(sample), max(bin_count, 13))
            if has_dates
            else compute_rounded_edges(values, bin_count)
        )
    stored_edges = [_round_to_dtype(edge, head) for edge in selected_edges]
    codes = persist_partitions(
        map_elementwise(
            lambda partition: _assign_range_codes(get_binning_values(partition, by_length), stored_edges), series
        )
    )
    bounds = [None, *map(_format_epoch_microseconds if has_dates else canonicalize_label, selected_edges), None]
    ranges = [{"from": low, "to": high} for low, high in itertools.pairwise(bounds)]
    return BinnedColumn(
        head.name,
        codes,
        [*({"length": value_range} if by_length else value_range for value_range in ranges), None],
        len(ranges),
    )


def compute_condition_mask(series: pl.Series, condition: object) -> Array:
    """Return a mask of the rows of `series` that meet `condition`, in the form that `BinnedColumn` defines."""
    head = take_rows(series, slice(1))
    if not isinstance(condition, Mapping):
        levels = _bin_by_value(series, head.name)
        level = None if condition is None else LabelMatcher(levels.conditions)(condition)
        if level not in levels.conditions:
            cause = f"{quote_value(levels.name)} is never {quote_value(condition)}."
            raise InputError(cause, f"It has {format_list(levels.conditions)}.", code="unknown_label")
        return map_elementwise(np.equal, levels.codes, levels.conditions.index(level))
    value_range = condition.get("length", condition)
    if not value_range.keys() <= {"from", "to"}:
        raise InputError(
            f"A range is written {{'from': low, 'to': high}}, not with {format_list(value_range)}.",
            code="invalid_option",
        )
    low, high = (
        default if value_range.get(end) is None else _round_to_dtype(_parse_edge(head, value_range[end]), head)
        for end, default in (("from", -np.inf), ("to", None))
    )

    def match_range(partition: pl.Series) -> Array:
        values = get_binning_values(partition, "length" in condition)
        return (values >= low) if high is None else (values >= low) & (values < high)

    return map_elementwise(match_range, series)

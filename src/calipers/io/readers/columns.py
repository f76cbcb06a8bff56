"""Infer the format of each text column, and parse it.

Inference reads only a `ColumnProfile`. Profiles merge associatively, so several files, or several chunks of one
file, get the formats that their concatenation would get.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from calipers.data.parsing import cells, dates, numbers
from calipers.data.table import Table
from calipers.errors import InputError, format_list, quote_value

type DataType = pl.DataType | pl.datatypes.DataTypeClass

# The formats are these, the decimal marks "." and ",", and the keys of `dates.DATE_ORDERS`.
TEXT, PLAIN, BOOLEAN, AMBIGUOUS = "text", "plain", "boolean", "ambiguous"
_DECIMAL_MARKS = frozenset(numbers.NUMBER_PATTERNS)
# The dtypes of one format, narrowest first. String stands for identifiers made of digits.
_DTYPE_WIDENING_ORDER: list[DataType] = [pl.Boolean, pl.Date, pl.Datetime, pl.Int64, pl.String, pl.Float64]
# A word among this many first values makes a column text, with no pass over the rest.
_TEXT_PROBE_ROW_COUNT = 20


@dataclass(frozen=True)
class ColumnProfile:
    """The properties of a column's cells that determine its format."""

    # The dtype under each format that parses every value. None if every cell is missing.
    dtypes: Mapping[str, DataType] | None = field(default_factory=dict)
    symbols: frozenset[str] = frozenset()  # the decimal marks and currency signs that occur
    date_orders_differ: bool = False
    keeps_missing_tokens: bool = False  # `keep_na` is set, and a token such as NA occurs
    prefers_point: bool = True  # the file format favours a decimal point

    def merge(self, other: ColumnProfile) -> ColumnProfile:
        """Return the profile of both columns concatenated."""
        left, right = self.dtypes, other.dtypes
        if left is None or right is None:
            dtypes = right if left is None else left
        else:
            dtypes = {key: max(left[key], right[key], key=_DTYPE_WIDENING_ORDER.index) for key in left if key in right}
        symbols = self.symbols | other.symbols
        return ColumnProfile(
            dtypes if len(symbols - _DECIMAL_MARKS) < 2 else {},  # amounts in two currencies are text
            symbols,
            self.date_orders_differ or other.date_orders_differ,
            self.keeps_missing_tokens or other.keeps_missing_tokens,
            self.prefers_point and other.prefers_point,
        )


def infer_column_types(table: Table, *, keep_na: bool, prefers_point: bool, is_machine_written: bool = False) -> Table:
    """Return `table` with its stripped text columns parsed, and with their profiles.

    `prefers_point` means that the file format favours a decimal point. `is_machine_written` leaves 1,5 and 12% as text.
    A column with an ambiguous decimal mark stays text, for `apply_formats` to parse or reject.
    """
    profiles, candidates = {}, {}
    for column in table.frame:
        if not column.dtype.is_nested():
            profile, candidates[column.name] = profile_column(
                column, keep_na=keep_na, is_machine_written=is_machine_written
            )
            profiles[column.name] = replace(profile, prefers_point=prefers_point)
    parsed = {name: candidates[name].get(column_format) for name, column_format in infer_formats(profiles).items()}
    columns = [column if (typed := parsed.get(column.name)) is None else typed for column in table.frame]
    return replace(table, frame=pl.DataFrame(columns), profiles=profiles)


def profile_column(
    column: pl.Series, *, keep_na: bool = False, is_machine_written: bool = False
) -> tuple[ColumnProfile, dict[str, pl.Series]]:
    """Return the profile of `column`, and its parsed values under each format that fits."""
    if column.dtype == pl.Boolean:
        return ColumnProfile({BOOLEAN: pl.Boolean}), {}
    if column.dtype != pl.String:
        return ColumnProfile(dict.fromkeys((PLAIN, "."), pl.Float64 if column.dtype.is_float() else pl.Int64)), {}
    if _is_text(column):
        return ColumnProfile(), {}
    plain, masked = numbers.parse_plain_numbers(column), column
    # NaN parses as a float, but among integers it is a missing-value token like NA.
    if plain is None or plain.null_count() > column.null_count():
        masked = _mask_missing_tokens(column)
        plain = numbers.parse_plain_numbers(masked)
    keeps_missing_tokens = keep_na and masked.null_count() > column.null_count()
    if masked.null_count() == len(masked):
        return ColumnProfile(None, keeps_missing_tokens=keeps_missing_tokens), {}
    parsed = {PLAIN: plain} if plain is not None else _parse_booleans_or_dates(masked)
    symbols = frozenset[str]()
    if plain is not None and plain.dtype != pl.Float64:
        parsed |= dict.fromkeys(_DECIMAL_MARKS, plain)
    elif not is_machine_written and (plain is not None or not parsed):
        for mark in numbers.find_decimal_marks(masked):
            values = plain if mark == "." and plain is not None else _parse_numbers(masked, mark)
            if values is not None:
                parsed[mark], symbols = values, symbols or numbers.find_symbols(masked)
    orders_differ = parsed.keys() == dates.DATE_ORDERS.keys() and not pl.Series.equals(*parsed.values())
    dtypes = {key: values.dtype.base_type() for key, values in parsed.items()}
    return ColumnProfile(dtypes, symbols, orders_differ, keeps_missing_tokens), parsed


def is_plain_word(cell: str) -> bool:
    """Return whether `cell` is not a number, a missing value, a boolean or a date."""
    return (
        cells.classify_cell(cell) == "word" and cell.lower() not in ("true", "false") and not dates.is_date_like(cell)
    )


def _is_text(column: pl.Series) -> bool:
    """Return whether the first values of `column` include a plain word."""
    return any(is_plain_word(cell) for cell in column.head(_TEXT_PROBE_ROW_COUNT).to_list() if cell)


def _mask_missing_tokens(column: pl.Series) -> pl.Series:
    return column.set(cells.is_missing_token(column), None)


def _parse_numbers(values: pl.Series, mark: str) -> pl.Series | None:
    return numbers.parse_plain_numbers(values if mark == PLAIN else numbers.normalize_number_text(values, mark))


def _parse_booleans_or_dates(values: pl.Series) -> dict[str, pl.Series]:
    lower = values.str.to_lowercase()
    return {BOOLEAN: lower == "true"} if lower.is_in(["true", "false"]).all() else dates.parse_dates_by_order(values)


def merge_profiles(table_profiles: Iterable[Mapping[str, ColumnProfile]]) -> dict[str, ColumnProfile]:
    """Return the profiles of the concatenation of several tables, given those of each."""
    merged: dict[str, ColumnProfile] = {}
    for profiles in table_profiles:
        merged |= {name: merged.get(name, profile).merge(profile) for name, profile in profiles.items()}
    return merged


def infer_formats(profiles: Mapping[str, ColumnProfile]) -> dict[str, str]:
    """Return each column's format. Columns that fit only one decimal mark decide it for those that fit both."""
    valid_marks = (_DECIMAL_MARKS.intersection(profile.dtypes or ()) for profile in profiles.values())
    unambiguous_marks = {mark for marks in valid_marks if len(marks) == 1 for mark in marks}
    return {name: _infer_format(profile, unambiguous_marks) for name, profile in profiles.items()}


def _infer_format(profile: ColumnProfile, unambiguous_marks: set[str]) -> str:
    if not (dtypes := profile.dtypes):
        return TEXT
    column_format = _choose_decimal_mark(profile, unambiguous_marks)
    if column_format == AMBIGUOUS:
        return column_format
    if column_format is None or (column_format == "." and PLAIN in dtypes):
        column_format = next((key for key in (PLAIN, BOOLEAN, *dates.DATE_ORDERS) if key in dtypes), None)
    if column_format is None or dtypes[column_format] == pl.String:
        return TEXT
    if profile.date_orders_differ and dtypes.keys() == dates.DATE_ORDERS.keys():
        return TEXT
    return TEXT if profile.keeps_missing_tokens and dtypes[column_format] in (pl.Int64, pl.Boolean) else column_format


def _choose_decimal_mark(profile: ColumnProfile, unambiguous_marks: set[str]) -> str | None:
    """Return the column's decimal mark, AMBIGUOUS, or None if no mark applies."""
    valid_marks = _DECIMAL_MARKS.intersection(profile.dtypes or ())
    if valid_marks == {","} and profile.prefers_point and "." in unambiguous_marks:
        return None  # beside 0.5, "1,2" is a list of two labels
    if len(valid_marks) < 2:
        return next(iter(valid_marks), None)
    if _DECIMAL_MARKS.isdisjoint(profile.symbols):
        return "."
    if len(unambiguous_marks) == 1:
        return next(iter(unambiguous_marks))
    return "." if profile.prefers_point and "," not in profile.symbols else AMBIGUOUS


def parse_column(column: pl.Series, column_format: str) -> pl.Series:
    """Parse a text column whose profile fits `column_format`."""
    if column_format in (TEXT, AMBIGUOUS):
        return column
    values = _mask_missing_tokens(column)
    if values.null_count() == len(values):
        return pl.Series(column.name, dtype=pl.Null).extend_constant(None, len(column))
    if column_format in (BOOLEAN, *dates.DATE_ORDERS):
        return _parse_booleans_or_dates(values)[column_format]
    parsed = _parse_numbers(values, column_format)
    assert parsed is not None
    return parsed.cast(pl.Float64) if parsed.dtype == pl.String else parsed  # 007, where other rows have 1.5


def find_stale_columns(profiles: Mapping[str, ColumnProfile], formats: Mapping[str, str]) -> list[str]:
    """Return the columns that `infer_column_types` did not parse as `formats` requires."""
    return [
        name
        for name, local_format in infer_formats(profiles).items()
        if local_format != formats[name] or local_format == AMBIGUOUS
    ]


def apply_formats(table: Table, formats: Mapping[str, str]) -> Table:
    """Return a table from `infer_column_types` parsed by `formats`, which were inferred for the whole input."""
    columns = []
    for name in find_stale_columns(table.profiles, formats):
        text = table.get_raw_column(name).cast(pl.String)
        if formats[name] == AMBIGUOUS:
            _check_no_decimal_mark(text, table.format_row_location)
        columns.append(parse_column(text, formats[name]))
    return replace(table, frame=table.frame.with_columns(columns)) if columns else table


def describe_formats(formats: Mapping[str, str]) -> tuple[str, ...]:
    """Return the assumptions that a report states about `formats`."""
    comma_columns = [name for name, column_format in formats.items() if column_format == ","]
    return (f"Read decimal commas in {format_list(comma_columns)}.",) if comma_columns else ()


def _check_no_decimal_mark(values: pl.Series, format_location: Callable[[int], str]) -> None:
    """Raise InputError at the first of `values` that has a point or a comma, whose meaning is ambiguous."""
    for row in values.str.contains("[.,]").arg_true().head(1):
        raise InputError(
            f"{format_location(row)}, column {quote_value(values.name)}: {quote_value(values[row])} "
            "may have decimals or thousands, and no other value in the file resolves the ambiguity.",
            "Save numbers without thousands separators, in a comma-separated file with decimal points.",
            code="ambiguous_number",
            location=format_location(row),
        )

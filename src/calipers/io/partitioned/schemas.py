"""Find one schema for fragments whose columns or dtypes differ."""

import re
from collections.abc import Sequence

import polars as pl

from calipers.errors import InputError, format_list, quote_value
from calipers.io.partitioned.fragments import Fragment, Schema
from calipers.io.readers import layout, limits
from calipers.io.readers.columns import DataType

WIDE_INTEGERS = (pl.UInt64, pl.Int128)
# An unnamed column is dropped where it is empty or is a row counter, so only some fragments may have it.
_GENERATED_COLUMN_NAME = re.compile(r"index|column \d+")


def _find_common_dtype(left: DataType, right: DataType, is_parsed: bool) -> DataType | None:
    """Return a dtype that holds the values of `left` and `right` without changing their meaning, or None.

    `is_parsed` means that both were inferred from text, so numbers may revert to strings.
    """
    dtypes = left, right
    if left == right or pl.Null in dtypes:
        return right if left == pl.Null else left
    is_number = [dtype.is_numeric() or dtype == pl.Boolean for dtype in dtypes]
    is_string = [dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in dtypes]
    if all(is_string) or (is_parsed and any(is_string) and any(is_number)):
        return pl.String
    if all(is_number):
        if any(dtype.is_float() or dtype.is_decimal() for dtype in dtypes):
            return pl.Float64
        # `TypePlan` leaves these only where a value exceeds Int64. A text file has such integers as identifiers.
        return pl.String if any(dtype in WIDE_INTEGERS for dtype in dtypes) else pl.Int64
    if all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes):
        time_zones = {getattr(dtype, "time_zone", None) for dtype in dtypes}
        return pl.Datetime("us", time_zones.pop()) if len(time_zones) == 1 else None
    if isinstance(left, pl.List | pl.Array) and isinstance(right, pl.List | pl.Array):
        inner = _find_common_dtype(left.inner, right.inner, is_parsed)
        return None if inner is None else pl.List(inner)
    if isinstance(left, pl.Struct) and isinstance(right, pl.Struct):
        return _find_common_struct(left.to_schema(), right.to_schema(), is_parsed)
    return None


def _find_common_struct(left: Schema, right: Schema, is_parsed: bool) -> pl.Struct | None:
    """Return a struct with the fields of both `left` and `right`, or None if a field has no common dtype."""
    fields = {}
    for name in {**left, **right}:
        if (dtype := _find_common_dtype(left.get(name, pl.Null), right.get(name, pl.Null), is_parsed)) is None:
            return None
        fields[name] = dtype
    return pl.Struct(fields)


def _unify_column_names(fragments: Sequence[Fragment]) -> list[str]:
    """Return the columns of the concatenation of `fragments`. Only a sparse fragment may lack one."""
    source_by_column: dict[str, str] = {}
    for fragment in fragments:
        source_by_column |= {name: fragment.name for name in fragment.schema if name not in source_by_column}
    limits.check_width(len(source_by_column))
    duplicated = {original for name in source_by_column if (original := layout.get_original_name(name)) != name}
    names = [
        name
        for name in source_by_column
        if name not in duplicated or all(name in fragment.schema for fragment in fragments)
    ]
    for fragment in fragments:
        if fragment.is_sparse:
            continue
        absent_names = {name for name in names if fragment.find_source_column(name) is None}
        if missing_names := sorted(name for name in absent_names if not _GENERATED_COLUMN_NAME.fullmatch(name)):
            column_source = source_by_column[missing_names[0]]
            if fragment is fragments[0]:
                mismatched_source, expected_source, verb = column_source, fragment.name, "also has"
            else:
                mismatched_source, expected_source, verb = fragment.name, column_source, "lacks"
            raise InputError(
                f"The columns of {mismatched_source} differ from those of {expected_source}: "
                f"it {verb} {format_list(missing_names)}.",
                "Give them all the same columns, or leave it out.",
                code="column_mismatch",
                location=mismatched_source,
            )
        if absent_names:
            names = [name for name in names if name not in absent_names]
    return names


def unify_schemas(fragments: Sequence[Fragment]) -> Schema:
    """Return the schema of the concatenation of `fragments`, or raise InputError if they are incompatible."""
    is_parsed = fragments[0].is_from_text or fragments[0].is_sparse
    schema: dict[str, DataType] = dict.fromkeys(_unify_column_names(fragments), pl.Null)
    source_by_column: dict[str, str] = {}  # the fragment that last widened each column's dtype
    for fragment in fragments:
        for name, dtype in schema.items():
            fragment_dtype = fragment.schema[column] if (column := fragment.find_source_column(name)) else pl.Null
            common_dtype = _find_common_dtype(dtype, fragment_dtype, is_parsed)
            if common_dtype is None:
                remedy = "Give it the same type in every source."
                if dtype.is_temporal() or fragment_dtype.is_temporal():
                    remedy += " Write dates as 2025-01-31."
                raise InputError(
                    f"The column {quote_value(name)} holds {fragment_dtype} in {fragment.name}, "
                    f"but {dtype} in {source_by_column[name]}.",
                    remedy,
                    code="type_mismatch",
                    location=fragment.name,
                )
            schema[name] = common_dtype
            if common_dtype != dtype:
                source_by_column[name] = fragment.name
    return {name: pl.String if dtype == pl.Null and is_parsed else dtype for name, dtype in schema.items()}

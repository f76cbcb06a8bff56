"""Align two tables by the ids of their rows."""

import shlex
from collections.abc import Collection
from dataclasses import replace
from typing import NoReturn

import polars as pl

from calipers.arrays import Array
from calipers.data.columns import to_column
from calipers.data.names import ID_TOKENS, is_id_name, tokenize_name
from calipers.data.roles import resolve_column_name
from calipers.data.table import Table
from calipers.errors import InputError, format_list, format_plural, quote_value

_MIN_DISTINCT_VALUES = 20  # with fewer, two models' own columns can be permutations of each other by chance
_PER_MODEL_TOKENS = {
    "rank",
    "ranking",
    "order",
    "position",
    "percentile",
    "quantile",
    "fold",
    "cluster",
    "label",
    "class",
}


def has_integer_values(ids: pl.Series) -> bool:
    """Return whether the floats `ids` are all integers that they represent exactly."""
    ids = ids.fill_nan(None)
    return bool(((ids % 1 == 0) & (ids.abs() < 2**53)).all())


def get_id_column(table: Table, name: str) -> pl.Series:
    """Return the column `name` as ids, in which 1 equals 1.0 but 1.1 differs from 1.10."""
    ids = table.frame[name]
    if not ids.dtype.is_float():
        return ids
    return ids.fill_nan(None).cast(pl.Int64) if has_integer_values(ids) else table.get_raw_column(name)


def read_unique_ids(table: Table, name: str, table_title: str) -> pl.Series:
    """Return the normalized ids in the column `name`. Raise `InputError` if one is missing or repeated."""
    ids = get_id_column(table, resolve_column_name(table, name, "--id"))
    column = replace(to_column(ids, f"column {quote_value(ids.name)}"), format_row_location=table.format_row_location)
    if column.is_nested:
        cause = f"The {column.title} of {table_title} holds lists."
        raise InputError(cause, "Give --id a column with one value a row.", code="invalid_shape", option="id")
    if (is_missing := column.find_missing_mask()) is not None:
        column.raise_input_error(is_missing, f"of {table_title} is missing", "Every row needs an id.")
    if not ids.dtype.is_integer():
        ids = ids.cast(pl.String).str.strip_chars().str.normalize("NFC")
    if ids.n_unique() < len(ids):
        column.raise_input_error(
            ~ids.is_first_distinct().to_numpy(), f"of {table_title} repeats an id", "Every row needs a unique id."
        )
    return ids


def reject_unmatched_ids(count: int, ids: pl.Series, source_title: str, target_title: str) -> NoReturn:
    """Raise `InputError` for `count` ids that only the source has, the first of which are `ids`."""
    raise InputError(
        f"{source_title} has {format_plural(count, 'id')} that {target_title} lacks, "
        f"such as {format_list(ids.head(3))}.",
        "Give both the same rows.",
        code="misaligned_rows",
    )


def match_rows_by_id(first: Table, other: Table, name: str, table_titles: tuple[str, str]) -> Array:
    """Return the index in `other` of each row of `first`, by the id column `name`. Both must have the same ids."""
    first_title, other_title = table_titles
    first_ids, other_ids = read_unique_ids(first, name, first_title), read_unique_ids(other, name, other_title)
    if first_ids.dtype != other_ids.dtype:
        first_ids, other_ids = first_ids.cast(pl.String), other_ids.cast(pl.String)
    indexed_ids = other_ids.to_frame("id").with_row_index("index")
    indices = first_ids.to_frame("id").join(indexed_ids, "id", "left", maintain_order="left")["index"]
    if indices.has_nulls():
        reject_unmatched_ids(indices.null_count(), first_ids.filter(indices.is_null()), first_title, other_title)
    if len(other_ids) != len(first_ids):
        unmatched_ids = other_ids.filter(~other_ids.is_in(first_ids.implode()))
        reject_unmatched_ids(len(unmatched_ids), unmatched_ids, other_title, first_title)
    return indices.to_numpy()


def _normalize_values(table: Table, name: str) -> pl.Series:
    return get_id_column(table, name).cast(pl.String).str.strip_chars().str.normalize("NFC").alias("value")


def _is_misaligned(name: str, first: pl.Series, other: pl.Series, is_grouping: bool, is_one_table: bool) -> bool:
    """Return whether a column that differs between two models shows that their rows differ."""
    name_tokens = set(tokenize_name(name))
    if name_tokens & _PER_MODEL_TOKENS and not is_grouping:
        return False
    is_id = is_id_name(name)
    if first.sort().equals(other.sort()):
        return is_id or is_grouping or first.n_unique() >= min(_MIN_DISTINCT_VALUES, len(first))
    if not is_id or not first.is_unique().all():
        return False
    # Disjoint ids may belong to the outputs, as request_id does, or number the rows of one long table.
    return bool(first.is_in(other.implode()).any()) or (name_tokens <= ID_TOKENS and not is_one_table)


def validate_row_order(
    first: Table,
    other: Table,
    names: tuple[str, str],
    output_columns: Collection[str],
    grouping_columns: Collection[str],
    is_one_table: bool,
) -> None:
    """Raise `InputError` if a shared column, other than `output_columns`, contradicts pairing the rows by position."""
    other_names = {tokenize_name(name): name for name in other.frame.columns}
    for name in sorted(first.frame.columns, key=lambda name: not is_id_name(name)):
        other_name = name if name in other.frame.columns else other_names.get(tokenize_name(name))
        if other_name is None or name in output_columns or other_name in output_columns:
            continue
        columns = first.frame[name], other.frame[other_name]
        if any(column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration) for column in columns):
            continue
        if columns[0].equals(columns[1]):
            continue
        first_values, other_values = _normalize_values(first, name), _normalize_values(other, other_name)
        differs = first_values.ne_missing(other_values)
        if differs.any() and _is_misaligned(name, first_values, other_values, name in grouping_columns, is_one_table):
            location = other.format_row_location(int(differs.arg_true()[0]))
            is_key = first_values.is_unique().all() and first_values.sort().equals(other_values.sort())
            raise InputError(
                f"The rows of {quote_value(names[0])} and {quote_value(names[1])} cannot be paired by position: "
                f"{quote_value(name)} differs in {format_plural(int(differs.sum()), 'row')}, first at {location}.",
                f"Give --id {shlex.quote(name)}." if is_key else "Give both the same rows, and their key as --id.",
                code="misaligned_rows",
                location=location,
                option="id",
            )

"""Read the columns of a table that have one role."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from calipers.data.columns import Column, stack_columns, to_column
from calipers.data.free_text import is_prose
from calipers.data.names import tokenize_name
from calipers.data.roles import REFERENCE_TOKENS, resolve_column_name
from calipers.data.roles.rules import RoleRules
from calipers.data.table import Table
from calipers.errors import InputError, quote_value
from calipers.settings import Settings


def build_role_column(table: Table, names: list[str], role: str, settings: Settings, rules: RoleRules) -> Column:
    """Return the columns `names` of `table` as one `Column` for `role`: a vector, a matrix or reference lists."""
    has_na_tokens = table.is_from_text and not settings.keep_na and role not in ("unit", "fold")
    read_column = (
        table.get_raw_column if rules.is_verbatim and role in ("truth", "prediction") else table.frame.get_column
    )
    columns = [
        replace(
            to_column(read_column(name), f"column {quote_value(name)}"),
            names=(name,),
            format_row_location=table.format_row_location,
            has_na_tokens=has_na_tokens,
        )
        for name in names
    ]
    if (
        role == "truth"
        and len(columns) > 1
        and not any(column.is_numeric for column in columns)
        and _are_references(table, names, rules)
    ):
        return replace(columns[0], title="references", values=table.frame.select(pl.concat_list(names)).to_series())
    return stack_columns(columns, role)


def _are_references(table: Table, names: list[str], rules: RoleRules) -> bool:
    return (
        rules.is_verbatim or not REFERENCE_TOKENS.isdisjoint(tokenize_name(names[0])) or is_prose(table.frame[names[0]])
    )


def resolve_column_names(table: Table, value: object, flag: str) -> list[str] | None:
    """Return the columns that `value`, given as the option `flag`, names, or None if it holds a value per row."""
    frame = table.frame
    if isinstance(value, str):
        if not frame.width:
            cause = f"{flag} names the column {quote_value(value)}, but no table was given."
            raise InputError(cause, "Pass it first.", code="unknown_column")
        return [resolve_column_name(table, value, flag)]
    if not isinstance(value, list | tuple) or not value or not frame.width:
        return None
    if all(isinstance(name, str) for name in value) and (
        len(value) != frame.height or set(value) <= set(frame.columns)
    ):
        return [resolve_column_name(table, name, flag) for name in value]
    return None


def get_rater_columns(columns: Mapping[str, Column]) -> list[Column]:
    return [column for role, column in columns.items() if role.startswith("rater ")]

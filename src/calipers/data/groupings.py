"""The columns that the user asked to slice by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from calipers.data.columns import check_index_alignment, to_column_values
from calipers.data.roles import resolve_column_name
from calipers.data.table import Table
from calipers.errors import InputError, quote_value
from calipers.settings import Settings, to_list

Grouping = tuple[str, ...]  # one column, or several that are crossed


@dataclass(frozen=True)
class Groupings:
    slices: list[Grouping]
    protected: list[Grouping]
    edges: dict[str, list[object]]
    added_columns: set[str]  # columns that were passed as values

    @property
    def columns(self) -> set[str]:
        return {name for grouping in (*self.slices, *self.protected) for name in grouping}


def resolve_grouping(table: Table, item: object, flag: str) -> Grouping:
    """Return the columns that `item` of the option `flag` names: one name, a list, or names joined by commas."""
    names = item.split(",") if isinstance(item, str) and item not in table.frame.columns else to_list(item)
    if not table.frame.width:
        cause = f"{flag} names {quote_value(item)}, but there is no table."
        raise InputError(cause, "Pass a dict of names to values.", code="unknown_column")
    return tuple(dict.fromkeys(resolve_column_name(table, str(name), flag) for name in names))


def _extract_named_arrays(
    value: Any, row_count: int, table: Table, default_name: str
) -> Mapping[object, object] | None:
    """Return the arrays in the option `value` by name, or None if it holds column names."""
    if hasattr(value, "columns"):
        return {name: value[name] for name in value.columns}
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple) and value and all(getattr(item, "name", None) for item in value):
        return {series.name: series for series in value}
    if isinstance(value, list | tuple):
        has_only_names = all(isinstance(item, str | list | tuple) for item in value)
        if has_only_names and (
            len(value) != row_count or (table.frame.width and _get_first_name(value) in table.frame.columns)
        ):
            return None
    if value is None or isinstance(value, str):
        return None
    return {getattr(value, "name", None) or default_name: value}


def _get_first_name(items: Sequence[object]) -> str:
    return str(to_list(items[0])[0]).split(",")[0]


def _parse_edges(table: Table, option_value: object) -> dict[str, list[object]]:
    """Return the bin edges by column, from `option_value`: mappings, or strings such as "age=18,30,65"."""
    pairs = []
    for item in to_list(option_value):
        if isinstance(item, Mapping):
            pairs += [(str(name), to_list(edges)) for name, edges in item.items()]
        elif "=" in str(item):
            name, _, edges = str(item).rpartition("=")
            pairs.append((name, edges.split(",")))
        else:
            cause = f"The edges {quote_value(item)} cannot be parsed."
            raise InputError(cause, "Write them as age=18,30,65.", code="invalid_option", option="edges")
    return {resolve_column_name(table, name, "--edges"): edges for name, edges in pairs}


def resolve_groupings(
    table: Table, settings: Settings, row_count: int, other_inputs: Mapping[str, object]
) -> tuple[Table, Groupings]:
    """Return `table`, extended by the groupings that `settings` give as values, and all the groupings.

    Such values must have `row_count` entries, and the same pandas index as `other_inputs`.
    """
    groupings: dict[str, list[Grouping]] = {}
    added_columns = set()
    for option, flag in (("slices", "--slice"), ("protected", "--protected")):
        value = getattr(settings, option)
        arrays = _extract_named_arrays(value, row_count, table, flag.lstrip("-"))
        if arrays is None:
            groupings[option] = list(dict.fromkeys(resolve_grouping(table, item, flag) for item in to_list(value)))
            continue
        for name, values in arrays.items():
            check_index_alignment({**other_inputs, f"slice {quote_value(name)}": values})
            series = pl.Series(str(name), to_column_values(values, f"slice {quote_value(name)}"))
            if len(series) != row_count:
                cause = f"There are {row_count:,} rows, but {len(series):,} values for {quote_value(name)}."
                raise InputError(cause, "Give one value for each row.", code="invalid_shape", option=option)
            if series.name in table.frame.columns and not series.equals(table.frame[series.name]):
                raise InputError(
                    f"There is already another column called {quote_value(name)}.",
                    "Give these values a new name.",
                    code="duplicate_column",
                    option=option,
                )
            frame = table.frame.with_columns(series) if table.frame.width else series.to_frame()
            table = replace(table, frame=frame)
            added_columns.add(series.name)
        groupings[option] = [(str(name),) for name in arrays]
    return table, Groupings(
        groupings["slices"], groupings["protected"], _parse_edges(table, settings.edges), added_columns
    )

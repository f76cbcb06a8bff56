"""Convert one file, data frame, list of records or mapping of columns to a `Table`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from calipers.data.columns import check_index_alignment, to_column_values
from calipers.data.table import Table
from calipers.errors import InputError, format_list, quote_value
from calipers.io.aligned_text import get_reference_files, read_aligned_files
from calipers.settings import Settings


def load_table(data: Any, settings: Settings | None = None) -> Table:
    """Return `data` as an in-memory table. None gives a table with no columns."""
    settings = settings or Settings()
    if data is None:
        return Table(pl.DataFrame())
    if isinstance(data, Table):
        return data
    if reference_paths := get_reference_files(data, settings):
        return read_aligned_files(data, reference_paths)
    if isinstance(data, str | os.PathLike):
        from calipers.io.readers import read_file

        return read_file(data, sheet=settings.sheet, keep_na=settings.keep_na)
    if isinstance(data, pl.DataFrame):
        return Table(data)
    if isinstance(data, list) and data and all(isinstance(record, Mapping) for record in data):
        keys = dict.fromkeys(key for record in data for key in record)
        data = {key: [record.get(key) for record in data] for key in keys}
    if hasattr(data, "items"):  # a mapping or a pandas DataFrame
        columns = _convert_columns(data.items())
        if isinstance(data, Mapping):
            check_index_alignment({f"column {quote_value(name)}": values for name, values in data.items()})
        return Table(pl.DataFrame(columns))
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        return Table(pl.DataFrame(data))
    raise InputError(
        f"The data is a {type(data).__name__}, not a file or a table.",
        "Pass arrays by role: calipers.evaluate(truth=y, prediction=y_hat).",
        code="unsupported_data",
    )


def _convert_columns(items: Iterable[tuple[object, object]]) -> list[pl.Series]:
    """Return a series for each (name, values) pair. The names must be distinct and the lengths equal."""
    columns = [pl.Series(str(name), to_column_values(values, f"column {quote_value(name)}")) for name, values in items]
    names = [column.name for column in columns]
    lengths = {len(column) for column in columns}
    if len(lengths) > 1:
        problem, code = f"lengths {format_list(sorted(lengths))}", "misaligned_rows"
    elif len(set(names)) < len(names):
        problem, code = "the same name twice", "duplicate_column"
    else:
        return columns
    raise InputError(
        f"The columns {format_list(names)} have {problem}.",
        "Give each column a unique name and one value per row.",
        code=code,
    )

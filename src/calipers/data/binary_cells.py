"""Display text for columns that contain binary values, such as embedded images."""

import json

import polars as pl


def contains_binary(dtype: object) -> bool:
    """Return whether `dtype` is Binary or nests a Binary field at any depth."""
    if isinstance(dtype, pl.Struct):
        return any(contains_binary(field.dtype) for field in dtype.fields)
    return contains_binary(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype == pl.Binary


def format_size(content: object) -> str:
    """Return the size of a bytes value, or the text of any other value."""
    return f"{len(content):,} bytes" if isinstance(content, bytes) else str(content)


def summarize_binary(series: pl.Series) -> pl.Series:
    """Return `series` with each binary value replaced by its size. Other columns are returned unchanged."""
    if not contains_binary(series.dtype):
        return series

    def format_cell(cell: object) -> str:
        return (
            format_size(cell) if isinstance(cell, bytes) else json.dumps(cell, default=format_size, ensure_ascii=False)
        )

    return pl.Series(series.name, [None if cell is None else format_cell(cell) for cell in series.to_list()], pl.String)

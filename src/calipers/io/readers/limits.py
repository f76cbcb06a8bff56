"""Size limits for input files, set far above the sizes of real use."""

import polars as pl

from calipers.errors import InputError, quote_value

MAX_COLUMNS = 50_000
MAX_CELL_BYTES = 10_000_000
MAX_NESTING_DEPTH = 64
# A compressed file may expand to the larger of these: a byte count, or a multiple of its own size.
MAX_EXPANDED_BYTES = 256 * 2**20
MAX_EXPANSION_RATIO = 200
# A table is stored densely. It may span the larger of these: a cell count, or a multiple of its filled cells.
MAX_SPANNED_CELLS = 30_000_000
MAX_SPARSITY_RATIO = 10


def check_width(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"it has {column_count:,} columns; the limit is {MAX_COLUMNS:,}.",
            "Keep only the columns to evaluate.",
            code="limit_exceeded",
        )


def check_span(row_count: int, column_count: int, filled_count: int, remedy: str) -> None:
    """Reject a large table in which only `filled_count` cells, a small fraction, have a value."""
    if row_count * column_count > max(MAX_SPANNED_CELLS, MAX_SPARSITY_RATIO * filled_count):
        raise InputError(
            f"it spans {row_count:,} rows and {column_count:,} columns but is nearly empty; "
            f"the limit for that is {MAX_SPANNED_CELLS:,} cells.",
            remedy,
            code="limit_exceeded",
        )


def check_cells(name: str, column: pl.Series) -> None:
    """Reject the column `name` if it has a string longer than `MAX_CELL_BYTES`."""
    if column.dtype != pl.String:
        return
    max_length = column.str.len_bytes().max()
    if isinstance(max_length, int) and max_length > MAX_CELL_BYTES:
        raise InputError(
            f"column {quote_value(name)} has a cell of {max_length:,} bytes; the limit is {MAX_CELL_BYTES:,}.",
            "Shorten it or leave the column out.",
            code="limit_exceeded",
            location=f"column {quote_value(name)}",
        )


def compute_expansion_limit(compressed_bytes: int) -> int:
    return max(MAX_EXPANDED_BYTES, MAX_EXPANSION_RATIO * compressed_bytes)


def check_expansion(compressed_bytes: int, expanded_bytes: int) -> None:
    if expanded_bytes > compute_expansion_limit(compressed_bytes):
        raise InputError(
            f"it expands past the limit of {compute_expansion_limit(compressed_bytes) // 2**20:,} MiB "
            "for a compressed file of its size.",
            "Save the table uncompressed or as Parquet.",
            code="limit_exceeded",
        )

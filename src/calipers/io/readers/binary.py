"""Read the formats that store their own types: Parquet, Arrow and NumPy."""

import io
import sys
from collections.abc import Callable
from tokenize import TokenError

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.parsing import cells
from calipers.data.table import Table
from calipers.errors import InputError, format_list, quote_value
from calipers.io.readers import layout, limits, source

ARROW_STREAM_MARKER = b"\xff\xff\xff\xff"
# The first and last day, counted from 1970, that `datetime.date` can represent.
_DAY_RANGE = (-719_162, 2_932_896)
_UNITS_PER_DAY = {"days": 1, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def read_columnar(data: bytes, format_name: str, read_frame: Callable[[bytes], pl.DataFrame]) -> Table:
    try:
        return _build_table(read_frame(data))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise source.make_corrupt_file_error(format_name, error) from None


def read_arrow_stream(data: bytes) -> Table:
    # The parser would silently return only the rows before a truncation.
    if not data.endswith(ARROW_STREAM_MARKER + bytes(4)):
        raise source.make_corrupt_file_error("Arrow", EOFError("the stream has no end-of-stream marker"))
    return read_columnar(data, "Arrow", pl.read_ipc_stream)


def read_numpy(data: bytes) -> Table:
    """Read the array of an .npy file or the arrays of an .npz file. A matrix in an .npz file is a list column."""
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        arrays = {"value": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (SyntaxError, TokenError, MemoryError, *source.ZIP_ERRORS) as error:
        if "allow_pickle" in str(error) and data.startswith((b"PK", b"\x93NUMPY")):
            raise InputError(
                "it holds Python objects, and loading those can run code.",
                "Save them with .astype(str).",
                code="unsupported_dtype",
            ) from None
        raise source.make_corrupt_file_error("NumPy", error) from None
    if isinstance(loaded, np.ndarray) and loaded.dtype.names:
        arrays = {name: loaded[name] for name in loaded.dtype.names}
    elif isinstance(loaded, np.ndarray) and loaded.ndim == 2:
        limits.check_width(loaded.shape[1])
        arrays = {str(i): column for i, column in enumerate(loaded.T)}
    columns = [_convert_array(name, np.asarray(array)) for name, array in arrays.items()]
    if len({len(column) for column in columns}) > 1:
        lengths = format_list(f"{column.name}: {len(column)}" for column in columns)
        raise InputError(
            f"its arrays differ in length ({lengths}).",
            "Save only those with one entry per row.",
            code="misaligned_rows",
        )
    return _build_table(pl.DataFrame(columns))


def _convert_array(name: str, array: Array) -> pl.Series:
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufUSM":
        raise InputError(
            f"array {quote_value(name)} has shape {array.shape} and type {array.dtype}.",
            "Save vectors or matrices of numbers, text or dates, with one entry per row.",
            code="unsupported_dtype",
            location=f"array {quote_value(name)}",
        )
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "replace")
    wide_dtype = {"f": "float64", "i": "int64", "M": "datetime64[us]"}.get(array.dtype.kind)
    array = array.astype(wide_dtype or array.dtype.newbyteorder("="))
    # Neither NumPy nor Polars validates the code points.
    if array.dtype.kind == "U" and array.nbytes and array.ravel().view(np.uint32).max() > sys.maxunicode:
        raise source.make_corrupt_file_error("NumPy", ValueError(f"array {quote_value(name)} is not Unicode"))
    try:
        column = pl.Series(name, array.ravel())
    except UnicodeError as error:
        raise source.make_corrupt_file_error("NumPy", error) from None
    return column if len(column) in (0, len(array)) else column.reshape(array.shape).arr.to_list()


def _build_table(frame: pl.DataFrame) -> Table:
    """Return `frame` with normalized names and stripped strings, if all its dates are representable."""
    header = ["" if name == "__index_level_0__" else cells.strip_cell(name) for name in frame.columns]
    table = Table(
        cells.strip_text_columns(layout.name_columns(frame, header)),
        format_row_location=lambda row: f"record {row + 1}",
    )
    for column in table.frame.select(pl.selectors.date() | pl.selectors.datetime()):
        unit = getattr(column.dtype, "time_unit", "days")
        days = column.to_physical() // _UNITS_PER_DAY[unit]
        if len(invalid_rows := (~days.is_between(*_DAY_RANGE)).arg_true()):
            location = table.format_row_location(invalid_rows[0])
            raise InputError(
                f"{location}, column {quote_value(column.name)}: the date lies outside the years 1 to 9999.",
                "Correct it, or leave the column out.",
                code="invalid_date",
                location=location,
            )
    return table

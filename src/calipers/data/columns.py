"""The values of one role, converted from any container, with the row locations for error messages."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from calipers.arrays import Array
from calipers.errors import InputError, format_plural, quote_value

if TYPE_CHECKING:
    import polars as pl

# How R, spreadsheets and databases write a missing value in a text file, in lower case.
MISSING_TOKENS = frozenset({"na", "nan", "n/a", "#n/a", "null", "<na>"})
# The start of a list, tuple or set that is written as text.
LIST_START_PATTERN = r"^\s*(?:[\[({]|set\(\))"
# Intervals take fourth powers of errors and sum them, which must stay within a float.
MAX_MAGNITUDE = 1e50
# "at least " while one partition of large data is checked, since its invalid rows may not be all of them.
ROW_COUNT_QUALIFIER = ContextVar("row_count_qualifier", default="")
format_row_index: Callable[[int], str] = "row {} (counting from 0)".format


@dataclass(slots=True)
class Column:
    """`values` is a numeric NumPy vector or matrix, or a Polars series of text or of lists."""

    title: str  # as a message names it: "column 'label'", or "truth"
    values: Any
    names: tuple[str, ...] = ()  # the table's names for it, one for each column of a matrix
    format_row_location: Callable[[int], str] = format_row_index
    has_na_tokens: bool = False  # whether `MISSING_TOKENS` mean "missing"
    is_verbatim: bool = False  # generated text, where even an empty string is a value
    is_inferred: bool = False  # whether Calipers chose the column for its role

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.values, np.ndarray)

    @property
    def is_matrix(self) -> bool:
        return self.is_numeric and self.values.ndim == 2

    @property
    def is_nested(self) -> bool:
        return not self.is_numeric and self.values.dtype.is_nested()

    @property
    def float_type(self) -> type[np.floating]:
        """The precision in which the numbers were stored."""
        dtype = (self.values.head(1).explode().to_numpy() if self.is_nested else self.values).dtype
        return dtype.type if isinstance(dtype, np.dtype) and dtype.kind == "f" else np.float64

    def raise_input_error(
        self, is_invalid: Array, problem: str, remedy: str, code: str = "invalid_value", option: str | None = None
    ) -> NoReturn:
        """Raise `InputError` for the rows or cells where `is_invalid`, with their count and the first location."""
        invalid_indices = np.argwhere(is_invalid)
        row, title = int(invalid_indices[0, 0]), self.title
        value = (
            self.values[tuple(invalid_indices[0][: self.values.ndim])].tolist() if self.is_numeric else self.values[row]
        )
        if is_invalid.ndim == 2 and self.names:
            title = f"column {quote_value(self.names[invalid_indices[0, 1]])}"
        value_suffix = "" if self.is_nested or value is None or value != value else f": {quote_value(value)}"
        row_count, location = format_plural(len(np.unique(invalid_indices[:, 0])), "row"), self.format_row_location(row)
        cause = (
            f"{title[0].upper()}{title[1:]} {problem} in {ROW_COUNT_QUALIFIER.get()}{row_count}, first at {location}"
        )
        raise InputError(f"{cause}{value_suffix}.", remedy, code=code, location=location, option=option)

    def find_missing_mask(self) -> Array | None:
        """Return a mask of the missing values, or None if there are none."""
        if self.is_numeric:
            has_nan = self.values.dtype.kind == "f" and np.isnan(self.values.min(initial=0))
            is_missing = np.isnan(self.values) if has_nan else None
        elif self.is_nested or self.is_verbatim:
            is_missing = self.values.is_null().to_numpy()
        else:
            missing_tokens = {"", *(MISSING_TOKENS if self.has_na_tokens else ())}
            missing_values = self.values.unique().drop_nulls()
            missing_values = missing_values.filter(
                missing_values.str.strip_chars().str.to_lowercase().is_in(missing_tokens)
            )
            if missing_values.is_empty() and not self.values.has_nulls():
                return None
            is_missing = self.values.is_in(missing_values.to_list()).fill_null(True).to_numpy()
        return is_missing if is_missing is not None and is_missing.any() else None

    def take(self, indices: Array) -> Column:
        return replace(
            self,
            values=self.values[indices],
            format_row_location=lambda row: self.format_row_location(int(indices[row])),
        )

    def to_floats(self, check: bool = True) -> Array:
        """Return the values as float64. With `check`, they must be finite and within `MAX_MAGNITUDE`."""
        values = self.values
        if self.is_nested:
            lengths = values.list.len().to_numpy()
            if not lengths[0]:
                self.raise_input_error(lengths == 0, "is an empty list", "Give a number for each class.")
            if (lengths != lengths[0]).any():
                self.raise_input_error(
                    lengths != lengths[0], f"does not have {lengths[0]} numbers", "Give one for each class."
                )
            flattened = Column(
                self.title,
                values.explode(),
                format_row_location=lambda index: self.format_row_location(index // max(1, lengths[0])),
            )
            return _normalize_series_column(flattened).to_floats().reshape(len(values), -1)
        if not self.is_numeric:
            parsed = values.str.strip_chars().cast(float, strict=False)
            is_non_numeric = (parsed.is_null() & values.is_not_null()).to_numpy()
            if is_non_numeric.any():
                self.raise_input_error(
                    is_non_numeric, "is not a number", "Correct it, or empty the cell and use --drop-missing."
                )
            values = parsed.to_numpy()
        values = values.astype(np.float64, copy=False)
        if check and values.size and not -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
            if not np.isfinite(values).all():
                self.raise_input_error(
                    ~np.isfinite(values), "is not a finite number", "Correct those rows or leave them out."
                )
            self.raise_input_error(
                abs(values) > MAX_MAGNITUDE,
                f"is over {MAX_MAGNITUDE:g} in size",
                "Correct those rows, or use a larger unit.",
            )
        return values

    def parse_lists(self) -> Column:
        """Return the column with lists that are written as text, such as "['a', 'b']" in a CSV cell, parsed."""
        if self.is_numeric or self.is_nested:
            return self
        if not self.values.head(1).str.contains(LIST_START_PATTERN).all():
            return self
        text = self.values.str.strip_chars().replace("set()", "{}")
        if not text.str.contains(r"(?s)^(\[.*\]|\(.*\)|\{.*\})$").all():
            return self
        import polars as pl

        items = text.str.slice(1).str.head(-1)
        # NumPy prints lists without commas.
        unquoted_pattern = r"[^,\s][^,]*" if items.str.contains(",", literal=True).any() else r"\S+"
        lists = items.str.extract_all(rf""""[^"]*"|'[^']*'|{unquoted_pattern}""")
        return replace(self, values=lists.list.eval(pl.element().str.strip_chars().str.strip_chars("\"'")))


def _normalize_series_column(column: Column) -> Column:
    """Return `column`, which holds any Polars series, with its values as a NumPy array, text or lists."""
    import polars as pl

    series = column.values
    dtype = series.dtype
    if isinstance(dtype, pl.Array):
        return replace(column, values=series.arr.to_list())
    if isinstance(dtype, pl.List):
        return column
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary, pl.Duration):
        cause = f"The {column.title} holds {dtype}, not labels or numbers."
        raise InputError(cause, "Name another column, or convert it.", code="type_mismatch")
    if dtype == pl.Boolean and not series.has_nulls():
        return replace(column, values=series.to_numpy())
    if dtype.is_numeric() or dtype == pl.Null:
        is_numpy_compatible = dtype.is_float() or (dtype.is_integer() and dtype != pl.Int128)
        return replace(column, values=(series if is_numpy_compatible else series.cast(pl.Float64)).to_numpy())
    return replace(column, values=series.cast(pl.String))


def _ensure_list[T](values: Iterable[T]) -> list[T]:
    return values if type(values) is list else list(values)  # a copy would touch every object in it


def _stack_float_vectors(items: list[object]) -> Array | None:
    """Return `items` as a matrix if they are arrays or lists of floats, all of one length, and otherwise None."""
    first = items[0] if items else None
    if not isinstance(first, list | np.ndarray) or getattr(first, "ndim", 1) != 1:
        return None
    if not len(first) or not isinstance(first[0], float | np.float32):
        return None
    try:
        matrix = np.array(items)
    except ValueError:  # unequal lengths, or a missing row
        return None
    return matrix if matrix.dtype in (np.float32, np.float64) else None


def is_float_list(dtype: pl.DataType) -> bool:
    import polars as pl

    return isinstance(dtype, pl.List) and dtype.inner.is_float()


def stringify_float_lists(series: pl.Series) -> pl.Series:
    """Return lists of floats as lists of strings, as in the hashes that stored reports and reviews may have."""
    import polars as pl

    if not is_float_list(series.dtype):
        return series
    lists = [
        row and [None if value is None or value != value else str(value) for value in row] for row in series.to_list()
    ]
    return pl.Series(series.name, lists, pl.List(pl.String))


def build_series(values: Iterable[object]) -> pl.Series:
    """Return a Polars series of the Python objects in `values`: text, lists, or mixed types with missing values."""
    import polars as pl

    items = values.tolist() if hasattr(values, "tolist") else _ensure_list(values)
    if (matrix := _stack_float_vectors(items)) is not None:
        return pl.Series(matrix).arr.to_list()
    try:
        return pl.Series(items, dtype=pl.String)
    except TypeError, ValueError:
        pass

    def normalize_item(item: object) -> object:
        if isinstance(item, list | tuple | set | frozenset | np.ndarray):
            return [None if element is None else str(element) for element in map(normalize_item, item)]
        item = item.item() if isinstance(item, np.generic) else item
        is_missing = type(item).__name__ in ("NAType", "NaTType") or (isinstance(item, float) and item != item)
        return None if is_missing else item.decode() if isinstance(item, bytes) else item

    items = [normalize_item(item) for item in items]
    item_types = {type(item) for item in items if item is not None}
    if list in item_types:
        return pl.Series(
            [item if item is None or isinstance(item, list) else [str(item)] for item in items],
            dtype=pl.List(pl.String),
        )
    if item_types <= {int, float, bool} or (
        len(item_types) == 1 and next(iter(item_types)).__module__ in ("datetime", "decimal")
    ):
        return pl.Series(items, strict=False)
    return pl.Series([None if item is None else str(item) for item in items], dtype=pl.String)


def _get_library_name(values: object) -> str:
    return type(values).__module__.partition(".")[0]


def to_column_values(values: Any, title: str) -> Any:
    """Return `values` as a numeric NumPy array or a Polars series. `title` names them in error messages."""
    library = _get_library_name(values)
    if library == "polars":
        return values
    if library == "torch":
        values = values.detach().cpu()
        values = (values.float() if values.dtype == sys.modules["torch"].bfloat16 else values).numpy()
    elif library == "scipy":
        values = values.toarray()
    elif library == "pyarrow" or (library == "pandas" and getattr(values.dtype, "storage", "") == "pyarrow"):
        import polars as pl

        return pl.Series(values if library == "pyarrow" else sys.modules["pyarrow"].array(values))
    elif library == "pandas" and (getattr(values.dtype, "tz", None) or hasattr(values.dtype, "freq")):
        datetimes = getattr(values, "dt", values)  # local wall-clock time; for a period, its start
        values = datetimes.tz_localize(None) if hasattr(values.dtype, "tz") else datetimes.to_timestamp()
    elif library == "pandas" and not isinstance(values.dtype, np.dtype):
        return build_series(values.to_numpy(dtype=object))
    elif isinstance(values, np.ma.MaskedArray):
        values = values.tolist()  # masked entries become None
    if isinstance(values, str | bytes | Mapping | set) or not (
        isinstance(values, Iterable) or hasattr(values, "__array__")
    ):
        raise InputError(
            f"The {title} must have a value for each row, in order, not be {quote_value(values)}.", code="invalid_shape"
        )
    if not hasattr(values, "__array__"):
        values = _ensure_list(values)
        if values and isinstance(values[0], str | set | frozenset):
            return build_series(values)
    try:
        array = np.asarray(values)
    except ValueError:  # lists of unequal length
        return build_series(values)
    if not 1 <= array.ndim <= 2:
        cause = f"The {title} has shape {array.shape}."
        raise InputError(cause, "Give one value, or one vector, for each row.", code="invalid_shape")
    if array.ndim == 2 and array.shape[1] == 1 and (array.dtype.kind in "biuf" or not isinstance(values, list)):
        array = array[:, 0]
    if array.dtype.kind == "M":  # in nanoseconds, these would become plain integers
        array = array.astype("M8[us]")
    if array.dtype.kind in "biuf" and array.size:
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return build_series(values if isinstance(values, list) and array.ndim == np.ndim(values[:1]) else array)


def to_column(values: Any, title: str) -> Column:
    """Return `values`, an array, list, series, tensor or frame, as a `Column` called `title`."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "biuf" and values.dtype.isnative:
        return Column(title, values)
    if hasattr(values, "columns"):
        names = getattr(values, "column_names", values.columns)
        columns = [
            replace(to_column(values[name], f"column {quote_value(name)}"), names=(str(name),)) for name in names
        ]
        return stack_columns(columns, title)
    column = Column(title, to_column_values(values, title))
    return column if column.is_numeric else _normalize_series_column(column)


def stack_columns(columns: list[Column], title: str) -> Column:
    """Return numeric `columns` as one matrix column called `title`. A single column is returned unchanged."""
    if len(columns) == 1:
        return columns[0]
    if not columns:
        raise InputError(f"The {title} has no columns.", code="invalid_shape")

    def to_numeric_array(column: Column) -> Array:
        is_missing = None if column.is_numeric else column.find_missing_mask()
        if is_missing is not None:
            column = replace(column, values=column.values.clone().scatter(np.flatnonzero(is_missing), None))
        if column.is_nested:
            raise InputError(
                f"The {title} can be several columns of numbers, but {column.title} holds lists.", code="invalid_shape"
            )
        return column.values if column.is_numeric else column.to_floats(check=False)

    names = tuple(name for column in columns for name in column.names)
    return Column(
        title, np.array([to_numeric_array(column) for column in columns]).T, names, columns[0].format_row_location
    )


def check_index_alignment(inputs: Mapping[str, object]) -> None:
    """Raise `InputError` if the pandas objects in `inputs` have different indexes, which makes pairing ambiguous."""
    indexes = [
        (name, values.index)
        for name, values in inputs.items()
        if _get_library_name(values) == "pandas" and hasattr(values, "index")
    ]
    if not indexes:
        return
    (first_name, first_index), *others = indexes
    for name, index in others:
        if len(index) == len(first_index) and not index.equals(first_index):
            raise InputError(
                f"The {first_name} and the {name} have different pandas indexes.",
                "Align them with .loc, or pass .to_numpy() if they match by position.",
                code="misaligned_rows",
            )


def check_lengths(columns: Iterable[Column]) -> int:
    """Return the common length of `columns`. Raise `InputError` if their lengths differ or are zero."""
    first, *others = columns
    for other in others:
        if len(other) != len(first):
            raise InputError(
                f"The {first.title} has {format_plural(len(first), 'row')} but the {other.title} has {len(other):,}.",
                "Give one value for each row.",
                code="invalid_shape",
            )
    if not len(first):
        raise InputError(f"The {first.title} is empty. There is nothing to evaluate.", code="no_rows")
    return len(first)

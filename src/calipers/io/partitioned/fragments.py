"""Fragments of a table that any machine can read again by column, and the partitions that group them."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NoReturn, Protocol

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.parsing import cells
from calipers.data.table import Table
from calipers.errors import InputError
from calipers.io.partitioned.remote import translate_errors
from calipers.io.readers import layout
from calipers.io.readers.columns import ColumnProfile, DataType

# A partition is processed in memory, and is full when it reaches any of these limits.
MAX_PARTITION_ROWS = 2_000_000
MAX_PARTITION_CELLS = 20_000_000
MAX_PARTITION_BYTES = 64 * 2**20
SIZE_TOLERANCE = 0.001  # in partitions; absorbs the rounding error of summed sizes

type Schema = Mapping[str, DataType]


class _HasSize(Protocol):
    @property
    def size_in_partitions(self) -> float: ...


def compute_size_in_partitions(row_count: int, column_count: int, byte_count: float) -> float:
    """Return the fractional number of partitions that a table of this size fills."""
    return max(
        row_count / MAX_PARTITION_ROWS, row_count * column_count / MAX_PARTITION_CELLS, byte_count / MAX_PARTITION_BYTES
    )


def group_by_size[T: _HasSize](items: Iterable[T], capacity: float = 1) -> Iterator[list[T]]:
    """Yield runs of consecutive `items` that fit in `capacity` partitions. A larger item is a group of its own."""
    group: list[T] = []
    group_size = 0.0
    for item in items:
        if group and group_size + item.size_in_partitions > capacity + SIZE_TOLERANCE:
            yield group
            group, group_size = [], 0.0
        group.append(item)
        group_size += item.size_in_partitions
    if group:
        yield group


@dataclass(frozen=True)
class Fragment:
    """Consecutive rows from one file or batch."""

    name: str  # identifies the source in error messages
    row_count: int
    schema: Schema  # Null for a column that is empty in a text file
    size_in_partitions: float
    read_columns: Callable[[list[str]], Table]
    is_from_text: bool = False
    assumptions: tuple[str, ...] = ()
    needs_stripping: bool = False  # whether its strings still have surrounding whitespace
    profiles: Mapping[str, ColumnProfile] = field(default_factory=dict)  # as in `Table`
    is_sparse: bool = False  # as in `Table`

    def drop_data(self) -> Fragment:
        """Return a copy that has only the metadata, and is cheap to retain or to send between processes."""
        return replace(self, read_columns=_raise_missing_data)

    def find_source_column(self, name: str) -> str | None:
        """Return the column that holds `name`. A fragment has one column for duplicates that are equal in it."""
        return next((column for column in (name, layout.get_original_name(name)) if column in self.schema), None)

    def read_unified_columns(self, names: list[str]) -> Table:
        """Read the columns `names` of the unified schema. Those that the fragment lacks are null."""
        sources = {name: self.find_source_column(name) for name in names}
        if all(name == column for name, column in sources.items()):
            return self.read_columns(names)
        table = self.read_columns(list(dict.fromkeys(filter(None, sources.values()))) or list(self.schema)[:1])
        columns = {name: pl.lit(None) if column is None else table.frame[column] for name, column in sources.items()}
        return replace(
            table,
            frame=table.frame.with_columns(value.alias(name) for name, value in columns.items()).select(names),
            read_raw_column=lambda name: table.read_raw_column(column) if (column := sources.get(name)) else None,
        )


def _raise_missing_data(names: list[str]) -> NoReturn:
    raise RuntimeError(f"Cannot read the columns {names} of a fragment after `drop_data`.")


def _scan_parquet(path: str, constant_columns: Mapping[str, pl.Series]) -> pl.LazyFrame:
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False).drop("__index_level_0__", strict=False)
    scan = scan.rename(cells.strip_cell)
    return scan.with_columns(
        pl.lit(value).first().alias(name)
        for name, value in constant_columns.items()
        if name not in scan.collect_schema()
    )


def _read_parquet_rows(
    path: str, source_name: str, constant_columns: Mapping[str, pl.Series], row_range: range, column_names: list[str]
) -> Table:
    with translate_errors(source_name):
        scan = _scan_parquet(path, constant_columns)
        frame = scan.slice(row_range.start, len(row_range)).select(column_names).collect()
    return Table(frame, format_row_location=lambda row: f"record {row_range.start + row + 1}")


def list_parquet_fragments(
    path: str, source_name: str, constant_columns: Mapping[str, pl.Series], byte_count: int
) -> list[Fragment]:
    """Split the Parquet file at `path` into fragments of at most one partition, each with `constant_columns` added."""
    with translate_errors(source_name):
        scan = _scan_parquet(path, constant_columns)
        schema, row_count = dict(scan.collect_schema()), scan.select(pl.len()).collect().item()
        head = scan.head(100).collect()
    # Strings are far larger in memory than compressed.
    text_bytes = sum(column.estimated_size() for column in head if not column.dtype.is_numeric())
    text_bytes_per_row = text_bytes / max(1, head.height)
    size = compute_size_in_partitions(row_count, len(schema), max(byte_count, row_count * text_bytes_per_row / 4))
    bounds = np.linspace(0, row_count, int(np.ceil(size)) + 1).astype(np.int64).tolist()
    row_ranges = [row_range for row_range in map(range, bounds, bounds[1:], strict=False) if row_range]
    return [
        Fragment(
            source_name,
            len(row_range),
            schema,
            size / len(row_ranges),
            partial(_read_parquet_rows, path, source_name, constant_columns, row_range),
            needs_stripping=True,
        )
        for row_range in row_ranges
    ]


def _select_columns(table: Table, names: list[str]) -> Table:
    return replace(table, frame=table.frame.select(names))


def _read_parquet_buffer(
    buffer: Array, read_source: Callable[[], Table] | None, row_offset: int, names: list[str]
) -> Table:
    frame = pl.read_parquet(buffer.tobytes(), columns=names).select(names)
    if read_source is None:
        return Table(frame, format_row_location=lambda row: Table.format_row_location(row_offset + row))
    get_source_table = cache(read_source)
    return Table(
        frame,
        format_row_location=lambda row: get_source_table().format_row_location(row),
        read_raw_column=lambda name: get_source_table().get_raw_column(name),
    )


def make_in_memory_fragment(table: Table, source_name: str) -> Fragment:
    """Return a fragment that keeps a reference to `table`."""
    frame = table.frame
    is_parsed = table.is_from_text or table.is_sparse
    return Fragment(
        source_name,
        frame.height,
        {column.name: pl.Null if is_parsed and _is_all_missing(column) else column.dtype for column in frame},
        compute_size_in_partitions(frame.height, frame.width, frame.estimated_size() / 4),
        partial(_select_columns, table),
        is_from_text=table.is_from_text,
        assumptions=table.assumptions,
        profiles=table.profiles,
        is_sparse=table.is_sparse,
    )


def _is_all_missing(column: pl.Series) -> bool:
    """Return whether `column` has only nulls and tokens such as NA. Its head usually decides without a full pass."""
    return column.dtype == pl.String and all(
        cells.is_missing_token(values.drop_nulls()).all() for values in (column.head(20), column)
    )


def make_parquet_fragment(
    table: Table, source_name: str, read_source: Callable[[], Table] | None = None, row_offset: int = 0
) -> Fragment:
    """Return a fragment that holds `table` as Parquet, which is faster to read again than text.

    `read_source` reads the original table again, for row locations and raw columns. Without it, a row's location is
    its index plus `row_offset`.
    """
    try:
        table.frame.write_parquet(buffer := io.BytesIO(), compression="lz4", statistics=False)
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        raise InputError(
            f"{source_name} has a column of Python objects.",
            "Drop it, or convert it to text.",
            code="unsupported_dtype",
            location=source_name,
        ) from None
    read_columns = partial(_read_parquet_buffer, np.frombuffer(buffer.getvalue(), np.uint8), read_source, row_offset)
    return replace(make_in_memory_fragment(table, source_name), read_columns=read_columns)


def _cast_column(column: pl.Series, dtype: DataType) -> pl.Series:
    if column.dtype == dtype:
        return column
    if column.null_count() == len(column):
        return pl.Series(column.name, dtype=dtype).extend_constant(None, len(column))
    # Through its decimal text, the Float32 0.7 becomes 0.7 and not 0.699999988.
    return (column.cast(pl.String) if column.dtype == pl.Float32 else column).cast(dtype, strict=False)


def _cast_to_schema(table: Table, schema: Schema) -> pl.DataFrame:
    """Return the columns of `schema` from `table`. A column that becomes String takes its raw text."""
    raw_names = [name for name, dtype in schema.items() if dtype == pl.String != table.frame.schema[name]]
    frame = table.frame.with_columns(map(table.get_raw_column, raw_names))
    return pl.DataFrame([_cast_column(frame[name], dtype) for name, dtype in schema.items()])


def concatenate_tables(tables: Sequence[Table], schema: Schema, source_names: Sequence[str] = ()) -> Table:
    """Concatenate `tables`, cast to `schema`. With `source_names`, a row's location includes its table's name."""
    end_indices = np.cumsum([table.height for table in tables])

    def format_row_location(row: int) -> str:
        index = int(end_indices.searchsorted(row, "right"))
        location = tables[index].format_row_location(int(row - end_indices[index] + tables[index].height))
        return f"{location} of {source_names[index]}" if source_names else location

    def read_raw_column(name: str) -> pl.Series | None:
        if name not in schema or schema[name].is_nested():
            return None
        return pl.concat(table.get_raw_column(name).cast(pl.String) for table in tables)

    is_from_text = any(table.is_from_text for table in tables)
    has_raw_columns = is_from_text or any(table.is_sparse for table in tables)
    return Table(
        pl.concat((_cast_to_schema(table, schema) for table in tables), rechunk=len(tables) > 1),
        is_from_text=is_from_text,
        format_row_location=format_row_location,
        read_raw_column=read_raw_column if has_raw_columns else Table.read_raw_column,
    )


def _shorten_path(path: str) -> str:
    """Strip an absolute `path` of its directories above any `key=value`, since a report may quote a row's location."""
    return re.sub(r"^([^=]*[/\\])", "", path) if os.path.isabs(path) else path


@dataclass(frozen=True)
class Partition:
    """Fragments that are processed together."""

    fragments: Sequence[Fragment]

    def __len__(self) -> int:
        return sum(fragment.row_count for fragment in self.fragments)

    def read_table(self, indices: Array | None = None, *, schema: Schema, has_file_locations: bool) -> Table:
        """Return the rows at the ascending `indices`, or all rows, with the columns of `schema`.

        With `has_file_locations`, a row's location includes the name of its fragment.
        """
        tables, offset = [], 0
        for fragment in self.fragments:
            table = fragment.read_unified_columns(list(schema))
            table = replace(table, is_from_text=fragment.is_from_text, is_sparse=fragment.is_sparse)
            if indices is not None:
                start, end = indices.searchsorted([offset, offset + fragment.row_count])
                table = table.take_rows(indices[start:end] - offset)
            if fragment.needs_stripping:
                table = replace(table, frame=cells.strip_text_columns(table.frame))
            tables.append(table)
            offset += fragment.row_count
        source_names = [_shorten_path(fragment.name) for fragment in self.fragments] if has_file_locations else []
        return concatenate_tables(tables, schema, source_names)

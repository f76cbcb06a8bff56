"""Put the rows of one table in the order of another, by their ids.

Partitioned tables take two shuffles. The first sends equal ids to one partition, where they are matched. The second
sends each row to the partition of its match, so that the result has the layout of the first table.
"""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.columns import ROW_COUNT_QUALIFIER, format_row_index
from calipers.data.ids import has_integer_values, match_rows_by_id, read_unique_ids, reject_unmatched_ids
from calipers.data.roles import resolve_column_name
from calipers.data.table import Table
from calipers.errors import InputError, format_plural, quote_value
from calipers.io.partitioned.fragments import Partition, Schema
from calipers.io.partitioned.table import PartitionedTable
from calipers.partitioned.operations import (
    collect_partitions,
    copy_sizes,
    get_row_offset,
    map_concurrently,
    map_reduce,
    shuffle_partitions,
)

# The helper columns start with a space, which readers strip from the names of a table's own.
_ID, _SOURCE_INDEX, _TARGET_INDEX, _RAW_PREFIX = " id", " source index", " target index", " raw "


@dataclass(frozen=True)
class _AlignedPartition:
    """The rows that match one partition of the first table, as Parquet."""

    buffer: Array
    row_count: int
    is_from_text: bool

    def __len__(self) -> int:
        return self.row_count

    def read_table(self, indices: Array | None = None, *, schema: Schema, has_file_locations: bool) -> Table:
        """Like `Partition.read_table`. A row's location is its index in the input."""

        def read_columns(*names: str) -> pl.DataFrame:
            frame = pl.read_parquet(self.buffer.tobytes(), columns=list(names)).select(names)
            return frame if indices is None else frame[indices]

        def read_raw_column(name: str) -> pl.Series | None:
            has_raw_column = _RAW_PREFIX + name in pl.read_parquet_schema(self.buffer.tobytes())
            return read_columns(_RAW_PREFIX + name).to_series() if has_raw_column else None

        return Table(
            read_columns(*schema),
            is_from_text=self.is_from_text,
            format_row_location=lambda row: format_row_index(read_columns(_SOURCE_INDEX).item(row, 0)),
            read_raw_column=read_raw_column,
        )


@dataclass(frozen=True)
class _IdSplitter:
    """Splits the rows of a partition by the hash of their ids."""

    read_table: Callable[[Partition], Table]
    name: str
    table_title: str
    uses_raw_text: bool  # whether the ids are numbers with fractions, in which 1.1 differs from 1.10
    is_text: bool  # whether the ids are compared as text
    target_count: int

    def split_rows(self, partition: Partition, start: int, keeps_columns: bool) -> list[pl.DataFrame]:
        table = self.read_table(partition)
        id_column = table.get_raw_column(self.name) if self.uses_raw_text else table.frame[self.name]
        with ROW_COUNT_QUALIFIER.set("at least "):
            ids = read_unique_ids(replace(table, frame=id_column.to_frame()), self.name, self.table_title)
        columns = {_ID: ids.cast(pl.String) if self.is_text else ids, _SOURCE_INDEX: np.arange(len(ids)) + start}
        if keeps_columns:
            columns |= table.frame.to_dict()
            for name, dtype in table.frame.schema.items():
                if dtype != pl.String and (raw_column := table.read_raw_column(name)) is not None:
                    columns[_RAW_PREFIX + name] = raw_column
        frame = pl.DataFrame(columns)
        return _split_frame(frame, (frame[_ID].hash() % self.target_count).to_numpy(), self.target_count)


def _split_frame(frame: pl.DataFrame, targets: Array, target_count: int) -> list[pl.DataFrame]:
    """Return the rows of `frame` for each value of `targets` below `target_count`."""
    targets = targets.astype(np.min_scalar_type(target_count))  # a narrow type gets a radix sort
    ends = np.bincount(targets, minlength=target_count).cumsum()
    return [frame[indices] for indices in np.split(np.argsort(targets, kind="stable"), ends[:-1])]


def _concatenate_shards(*shards: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(shards, how="diagonal")  # only partitions that were parsed from text have raw columns


def _make_splitter(table: PartitionedTable, name: str, title: str, is_text: bool, target_count: int) -> _IdSplitter:
    uses_raw_text = table.frame.schema[name].is_float() and not map_reduce(
        has_integer_values, table.read_column(name), merge=min
    )
    return _IdSplitter(table.make_reader([name]), name, title, uses_raw_text, is_text, target_count)


type _Problems = Mapping[tuple[str, int], tuple[int, pl.DataFrame]]  # by kind and side: the count and the first rows


def _find_problems(*sides: pl.DataFrame) -> _Problems:
    """Return the repeated and the unmatched ids of the two `sides` of one partition."""
    first, other = (side.select(_ID, _SOURCE_INDEX) for side in sides)
    problems = {
        ("repeated", 0): first.filter(~pl.col(_ID).is_first_distinct()),
        ("repeated", 1): other.filter(~pl.col(_ID).is_first_distinct()),
        ("unmatched", 0): first.join(other, _ID, "anti"),
        ("unmatched", 1): other.join(first, _ID, "anti"),
    }
    return {key: (rows.height, rows.sort(_SOURCE_INDEX).head(3)) for key, rows in problems.items()}


def _merge_problems(left: _Problems, right: _Problems) -> _Problems:
    return {
        key: (count + right[key][0], pl.concat([rows, right[key][1]]).sort(_SOURCE_INDEX).head(3))
        for key, (count, rows) in left.items()
    }


def _reject_problems(problems: _Problems, tables: tuple[Table, Table], name: str, titles: tuple[str, str]) -> None:
    for (kind, side), (count, rows) in problems.items():
        if count and kind == "unmatched":
            reject_unmatched_ids(count, rows[_ID], titles[side], titles[1 - side])
        if count:
            location = tables[side].format_row_location(rows[_SOURCE_INDEX][0])
            raise InputError(
                f"Column {quote_value(name)} of {titles[side]} repeats an id in {format_plural(count, 'row')}, "
                f"first at {location}: {quote_value(rows[_ID][0])}.",
                "Every row needs a unique id.",
                code="invalid_value",
                location=location,
            )


def _split_by_match(first: pl.DataFrame, other: pl.DataFrame, start_indices: Array) -> list[pl.DataFrame]:
    """Return the rows of `other` for each partition of the first table, which start at `start_indices`."""
    rows = other.join(first.rename({_SOURCE_INDEX: _TARGET_INDEX}), _ID).drop(_ID)
    targets = start_indices.searchsorted(rows[_TARGET_INDEX].to_numpy(), "right") - 1
    return _split_frame(rows, targets, len(start_indices))


def _build_aligned_partition(is_from_text: bool, *shards: pl.DataFrame) -> _AlignedPartition:
    frame = _concatenate_shards(*shards).sort(_TARGET_INDEX).drop(_TARGET_INDEX)
    frame.write_parquet(buffer := io.BytesIO(), compression="lz4", statistics=False)
    return _AlignedPartition(np.frombuffer(buffer.getvalue(), np.uint8), frame.height, is_from_text)


def _align_partitioned_table(
    first: PartitionedTable, other: PartitionedTable, key: str, titles: tuple[str, str]
) -> PartitionedTable:
    first_name, other_name = (resolve_column_name(table, key, "--id") for table in (first, other))
    dtype = first.frame.schema[first_name]
    is_text = not dtype.is_integer() or dtype != other.frame.schema[other_name]
    target_count = first.partitions.layout.partition_count
    first_splitter, other_splitter = map_concurrently(
        lambda side: _make_splitter(*side, is_text, target_count),
        [(first, first_name, titles[0]), (other, other_name, titles[1])],
        first,
    )
    first_rows = shuffle_partitions(
        first_splitter.split_rows,
        first.partitions,
        get_row_offset(first.partitions),
        False,
        combine=_concatenate_shards,
    )
    other_rows = shuffle_partitions(
        replace(other_splitter, read_table=other.make_reader(other.frame.columns)).split_rows,
        other.partitions,
        get_row_offset(other.partitions),
        True,
        combine=_concatenate_shards,
        target=first_rows.layout,
    )
    problems = collect_partitions(_find_problems, first_rows, other_rows)
    _reject_problems(reduce(_merge_problems, problems), (first, other), first_name, titles)
    aligned = shuffle_partitions(
        _split_by_match,
        first_rows,
        other_rows,
        first.partitions.start_indices,
        combine=partial(_build_aligned_partition, other.is_from_text),
        target=first.partitions.layout,
    )
    return other.replace_partitions(copy_sizes(aligned, first.partitions))


def align_table_by_id(first: Table, other: Table, key: str, titles: tuple[str, str]) -> Table:
    """Return the rows of `other` in the order of `first`, by the id column `key`. Both must have the same ids."""
    if isinstance(first, PartitionedTable) and isinstance(other, PartitionedTable):
        return _align_partitioned_table(first, other, key, titles)
    return other.take_rows(match_rows_by_id(first, other, key, titles))

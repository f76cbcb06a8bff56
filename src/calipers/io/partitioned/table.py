"""A table whose rows stay in partitions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.parsing.dates import DATE_ORDERS, is_date_like
from calipers.data.table import Table
from calipers.errors import InputError
from calipers.io.partitioned.fragments import Partition, Schema, concatenate_tables
from calipers.io.partitioned.workers import map_on_workers
from calipers.io.readers.columns import ColumnProfile, infer_formats, parse_column, profile_column
from calipers.partitioned.operations import (
    Partitioned,
    collect_partitions,
    copy_sizes,
    fetch_rows,
    get_row_offset,
    map_elementwise,
    map_partitions,
    map_reduce,
    persist_partitions,
)
from calipers.settings import Settings

_HEAD_ROW_COUNT = 2000  # rows in `PartitionedTable.frame`
MAX_EXACT_DISTINCT_COUNT = 100_000  # a larger number of distinct values is estimated


def estimate_distinct_count(series: pl.Series | Partitioned) -> int:
    """Return the number of distinct values in `series`, estimated from its k minimum hashes if it is large."""

    def select_lowest_hashes(*hashes: Array) -> Array:
        return np.unique(np.concatenate(hashes))[: MAX_EXACT_DISTINCT_COUNT + 1]

    lowest_hashes = map_reduce(
        lambda values: select_lowest_hashes(values.hash().to_numpy()), series, merge=select_lowest_hashes
    )
    if len(lowest_hashes) <= MAX_EXACT_DISTINCT_COUNT:
        return len(lowest_hashes)
    return max(len(lowest_hashes), round(MAX_EXACT_DISTINCT_COUNT * 2**64 / int(lowest_hashes[-1])))


def _read_partition(partition: Partition, indices: Array | None = None, **options: Any) -> Table:
    return partition.read_table(indices, **options)


@dataclass(frozen=True)
class _JoinedPartition:
    """One partition of the result of `Table.join_columns`. It reads only the sides whose columns are requested."""

    left: Partition
    right: Partition
    left_schema: Schema
    right_schema: Schema
    renamed: Mapping[str, str]
    right_name: str | None

    def __len__(self) -> int:
        return len(self.left)

    def read_table(self, indices: Array | None = None, *, schema: Schema, has_file_locations: bool) -> Table:
        def read_side(partition: Partition, side_schema: Schema, renamed: Mapping[str, str]) -> Table:
            read_columns = partial(partition.read_table, indices, has_file_locations=has_file_locations)
            if selected := {name: dtype for name, dtype in side_schema.items() if renamed.get(name, name) in schema}:
                return read_columns(schema=selected)
            first_column = dict([next(iter(side_schema.items()))])
            return Table(
                pl.DataFrame(),
                format_row_location=lambda row: read_columns(schema=first_column).format_row_location(row),
            )

        left, right = read_side(self.left, self.left_schema, self.renamed), read_side(self.right, self.right_schema, {})
        table = left.join_columns(right, self.renamed, self.right_name)
        return replace(table, frame=table.frame.select(list(schema)))


@dataclass(frozen=True, kw_only=True)
class PartitionedTable(Table):
    """A `Table` whose `frame` has only the first rows of the columns that are in use."""

    partitions: Partitioned  # of `Partition`, or of anything with its length and its `read_table`
    open_other_table: Callable[[object, Settings], PartitionedTable]  # opens another input on the same executor
    has_file_locations: bool = False  # whether a row's location includes the name of its file
    is_remote: bool = False  # whether the partitions are on a cluster
    # By column name and `id(indices)`. Each entry also references its `indices`, so that the id is not reused.
    _date_column_cache: dict[tuple[str, int], tuple[object, object]] = field(default_factory=dict)

    is_partitioned = True

    @property
    def height(self) -> int:
        return len(self.partitions)

    def make_reader(self, names: Sequence[str]) -> Callable[..., Table]:
        """Return `Partition.read_table`, bound to the columns `names`."""
        schema = {name: self.frame.schema[name] for name in names}
        return partial(_read_partition, schema=schema, has_file_locations=self.has_file_locations)

    def get_partitioned_column(self, name: str, indices: Array | Partitioned | None) -> Any:
        """Return the column `name` at the partitioned `indices`, or all of it.

        The result is a `Partitioned` that stands in for a `pl.Series`.
        """
        read_table = self.make_reader([name])

        def read_column(partition: Partition, global_indices: Array | None, row_offset: int) -> pl.Series:
            local_indices = None if global_indices is None else global_indices - row_offset
            return read_table(partition, local_indices).frame.to_series()

        column = map_partitions(read_column, self.partitions, indices, get_row_offset(self.partitions))
        return copy_sizes(column, self.partitions if indices is None else indices)

    def get_column(self, name: str, indices: Array | None) -> Any:
        """Return `get_partitioned_column(name, indices)`, with text dates parsed."""
        series, head = self.get_partitioned_column(name, indices), self.frame[name]
        if head.dtype != pl.String or not all(map(is_date_like, head.drop_nulls().head(1))):
            return series  # reading it again is faster than persisting it
        if (key := (name, id(indices))) not in self._date_column_cache:
            full_column = self.get_partitioned_column(name, None)
            profile = map_reduce(lambda values: profile_column(values)[0], full_column, merge=ColumnProfile.merge)
            if profile.dtypes and (date_order := infer_formats({name: profile})[name]) in DATE_ORDERS:
                dtype = profile.dtypes[date_order]
                series = persist_partitions(
                    map_elementwise(lambda values: parse_column(values, date_order).cast(dtype), series)
                )
            self._date_column_cache[key] = series, indices
        return self._date_column_cache[key][0]

    def count_distinct(self, name: str) -> int:
        return estimate_distinct_count(self.get_partitioned_column(name, None))

    def load_subsample(self, indices: Array) -> Table:
        read_table = self.make_reader(self.frame.columns)
        frame = fetch_rows(
            self.partitions, lambda partition, local_indices: read_table(partition, local_indices).frame, indices
        )
        return Table(frame.rechunk(), self.path, self.is_from_text, files=self.files, input_indices=indices)

    def fetch_row_location(self, row: int) -> str:
        """Return the location, such as "line 14", of the row with the global index `row`."""
        read_table = self.make_reader(self.frame.columns[:1])

        def locate_row(partition: Partition, local_indices: Array) -> Array:
            return np.array([read_table(partition).format_row_location(int(local_indices[0]))])

        return str(fetch_rows(self.partitions, locate_row, np.array([row]))[0])

    def read_column(self, name: str) -> Any:
        return self.get_partitioned_column(name, None)

    def map_files(self, function: Callable[[Path], str], paths: Sequence[Path] | None = None) -> list[str]:
        absolute_paths = [path.absolute() for path in (self.files if paths is None else paths)]
        return map_on_workers(self.partitions.layout.executor, function, absolute_paths)

    def replace_partitions(self, partitions: Partitioned) -> PartitionedTable:
        """Return a table of the same columns, whose rows are in the non-empty `partitions`."""
        read_table, head_indices = (
            self.make_reader(self.frame.columns),
            np.arange(min(_HEAD_ROW_COUNT, len(partitions))),
        )
        head = fetch_rows(partitions, lambda partition, indices: read_table(partition, indices).frame, head_indices)
        table = replace(self, frame=head, partitions=partitions, _date_column_cache={})
        return replace(table, format_row_location=table.fetch_row_location)

    def join_columns(self, other: Table, renamed: Mapping[str, str], other_name: str | None = None) -> Table:
        assert isinstance(other, PartitionedTable)
        schemas = dict(self.frame.schema), dict(other.frame.schema)
        partitions = map_elementwise(_JoinedPartition, self.partitions, other.partitions, *schemas, renamed, other_name)
        joined: Any = super().join_columns(other, renamed, other_name)
        return replace(joined, read_raw_column=Table.read_raw_column).replace_partitions(partitions)

    def compute_content_hash(self) -> int:
        """Return the sum, modulo 2**64, of the row hashes of the columns that are not nested."""
        read_table = self.make_reader([name for name, dtype in self.frame.schema.items() if not dtype.is_nested()])

        def sum_row_hashes(partition: Partition) -> int:
            return int(read_table(partition).frame.hash_rows().to_numpy().sum())

        return map_reduce(sum_row_hashes, self.partitions) % 2**64

    def materialize_table(self, feature: str) -> Table:
        """Load all rows into memory for a `feature` that does not support partitions. An error message names it."""
        if self.is_remote:
            raise InputError(
                f"{feature} cannot be evaluated on a cluster.",
                "Leave out the scheduler.",
                code="unsupported_on_cluster",
                option="scheduler",
            )
        tables = map(self.make_reader(self.frame.columns), collect_partitions(lambda value: value, self.partitions))
        table = concatenate_tables(list(tables), self.frame.schema)
        return replace(
            table, path=self.path, files=self.files, assumptions=self.assumptions, reference_paths=self.reference_paths
        )

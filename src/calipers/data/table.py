"""A table of named columns, with its source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from calipers.arrays import Array, concatenate_nested
from calipers.data.columns import format_row_index
from calipers.data.parsing.dates import parse_text_dates
from calipers.partitioned.operations import map_reduce


@dataclass(frozen=True)
class Table:
    """Typed columns. An empty cell is null; a column that mixes text and numbers is text."""

    frame: pl.DataFrame
    path: Path | None = None
    # Text formats and spreadsheets cannot tell the word NA from a missing value.
    is_from_text: bool = False
    # Formats a row index for a message, as "line 14" of a file.
    format_row_location: Callable[[int], str] = format_row_index
    # The reader's assumptions, one sentence each.
    assumptions: tuple[str, ...] = ()
    # The files of references, or of the truth, that were read beside it.
    reference_paths: tuple[Path, ...] = ()
    # Returns the text of a column before type inference, or None if the reader cannot provide it.
    read_raw_column: Callable[[str], pl.Series | None] = lambda name: None

    # The files that a directory or a glob pattern expands to.
    files: tuple[Path, ...] = ()
    # For a subsample, the index of each row in the input, in ascending order.
    input_indices: Array | None = None
    # The `ColumnProfile` of each column that a reader parsed from text.
    profiles: Mapping[str, Any] = field(default_factory=dict)
    # Whether an absent column means missing values, as an absent key does in JSON records.
    is_sparse: bool = False

    # Whether the table has the outputs of several models, of which some were removed.
    is_shared: bool = False

    is_partitioned = False

    @property
    def height(self) -> int:
        return self.frame.height

    def count_distinct(self, name: str) -> int:
        return self.frame[name].n_unique()

    def _to_frame_indices(self, indices: Array) -> Array:
        return indices if self.input_indices is None else self.input_indices.searchsorted(indices)

    def get_rows(self, indices: Array) -> pl.DataFrame:
        """Return the rows at `indices` of the input."""
        return self.frame[self._to_frame_indices(indices)] if self.frame.width else self.frame

    def get_column(self, name: str, indices: Array | None) -> pl.Series:
        """Return the column `name` at `indices` of the input, or all of it for None, with text dates parsed."""
        series = parse_text_dates(self.frame[name])
        return series if indices is None else series.gather(self._to_frame_indices(indices))

    def read_column(self, name: str) -> pl.Series:
        """Return all of the column `name`, as the reader typed it."""
        return self.frame[name]

    def map_files(self, function: Callable[[Path], str], paths: Sequence[Path] | None = None) -> list[str]:
        """Return `function(path)` for each of `paths`, or of `files`, in a process that can read them."""
        return list(map(function, self.files if paths is None else paths))

    def join_columns(self, other: Table, renamed: Mapping[str, str], other_name: str | None = None) -> Table:
        """Return these columns, `renamed`, followed by those of `other`, which has the same rows.

        With `other_name`, a row's location also has its location in `other`.
        """
        original_names = {new: old for old, new in renamed.items()}

        def format_row_location(row: int) -> str:
            location = self.format_row_location(row)
            return f"{location} ({other.format_row_location(row)} of {other_name})" if other_name else location

        def read_raw_column(name: str) -> pl.Series | None:
            if name in other.frame:
                return other.get_raw_column(name)
            return self.read_raw_column(original_names.get(name, name))

        return replace(
            self,
            frame=pl.DataFrame([*self.frame.rename(dict(renamed), strict=False), *other.frame]),
            is_from_text=self.is_from_text or (other_name is not None and other.is_from_text),
            format_row_location=format_row_location,
            read_raw_column=read_raw_column,
        )

    def load_subsample(self, indices: Array) -> Table:
        """Return an in-memory table that has at least the rows at `indices` of the input."""
        return self

    def get_raw_column(self, name: str) -> pl.Series:
        """Return the column `name` before type inference, for text or ids, in which 1.50 differs from 1.5."""
        typed = self.frame[name]
        raw = None if typed.dtype == pl.String else self.read_raw_column(name)
        return typed if raw is None else raw.alias(name)

    def take_rows(self, indices: Array) -> Table:
        """Return the rows at `indices`, which keep their locations in the file."""
        return replace(
            self,
            frame=self.frame[indices],
            format_row_location=lambda row: self.format_row_location(int(indices[row])),
            read_raw_column=lambda name: self.get_raw_column(name).gather(indices) if name in self.frame else None,
        )


def find_distinct_values(series: pl.Series, limit: int) -> pl.Series:
    """Return the first `limit` distinct values of `series`, which may be partitioned. Null counts as a value."""

    def take_distinct(*partitions: pl.Series) -> pl.Series:
        return concatenate_nested(*partitions).unique(maintain_order=True).head(limit)

    return map_reduce(take_distinct, series, merge=take_distinct)

"""Rows, with the table that they came from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.diagnostics import Diagnostics
from calipers.data.groupings import Groupings
from calipers.data.labels import Factorization
from calipers.data.rows import Rows
from calipers.data.table import Table
from calipers.partitioned.operations import get_row_offset, map_elementwise, persist_partitions, take_rows


@dataclass(frozen=True)
class Dataset[R: Rows = Any]:
    """The encoded rows of one model, with their source table and the roles of its columns."""

    rows: R
    table: Table  # with no columns, where every role was given as values
    roles: dict[str, list[str]]  # the table's columns in each role
    input_indices: Array | None  # the index of each row in the input; None if no row was removed
    weight_scale: float  # the factor that converts `rows.weight` back to the user's weights
    diagnostics: Diagnostics
    value_inputs: list[Array | pl.Series]  # the roles that were passed as values
    groupings: Groupings
    folds: Factorization | None  # the cross-validation fold of each row

    def get_column(self, name: str) -> pl.Series:
        """Return the column `name` of `table`, for the rows that were kept."""
        return self.table.get_column(name, self.input_indices)

    def select_usable_rows(self) -> Dataset[R]:
        """Return the dataset of `rows.select_usable_rows()`."""
        rows, indices = self.rows.select_usable_rows()
        if indices is None:
            return replace(self, rows=rows)
        if self.input_indices is None:
            input_indices = map_elementwise(np.add, indices, get_row_offset(self.rows.first_array))
        else:
            input_indices = take_rows(self.input_indices, indices)
        return replace(self, rows=rows, input_indices=persist_partitions(input_indices))

    def take_rows(self, indices: Array, rows: R, keep_all_columns: bool) -> Dataset[R]:
        """Return an in-memory dataset of `rows`, which are the rows at `indices`.

        Without `keep_all_columns`, its table has only the columns that have a role or are in a grouping.
        """
        input_indices = indices if self.input_indices is None else take_rows(self.input_indices, indices)
        used_names = self.groupings.columns.union(*self.roles.values())
        table = replace(
            self.table,
            frame=pl.DataFrame(
                [column for column in self.table.frame if keep_all_columns or column.name in used_names]
            ),
        )
        return replace(
            self, rows=rows, table=table.load_subsample(input_indices), input_indices=input_indices, folds=None
        )

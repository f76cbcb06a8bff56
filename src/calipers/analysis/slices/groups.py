"""Group rows by the levels of one column, or by the combinations of levels of several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.schema.base import Conditions
from calipers.data.binning import BinnedColumn, bin_column
from calipers.data.groupings import Grouping
from calipers.data.labels import factorize_values
from calipers.data.parsing.dates import is_date_like
from calipers.errors import InputError, quote_value
from calipers.io.readers import has_ambiguous_dates
from calipers.partitioned.operations import (
    is_partitioned,
    map_concurrently,
    map_elementwise,
    map_partitions,
    sample_rows,
)
from calipers.statistics.groups import GroupAssignment

_BIN_COUNT = 5


@dataclass(frozen=True)
class Groups:
    """The combinations of levels of `columns` that occur. `assignment` has the group of each row."""

    columns: Sequence[BinnedColumn]
    assignment: GroupAssignment
    levels: Sequence[Array]  # for each column, the level of each group

    @property
    def codes(self) -> Array:
        return self.assignment.codes

    @property
    def sizes(self) -> Array:
        return self.assignment.sizes

    @cached_property
    def _row_indices(self) -> list[Array]:
        return self.assignment.split_row_indices()

    def get_row_indices(self, group: int) -> Array:
        if is_partitioned(self.codes):
            return map_partitions(lambda codes: np.flatnonzero(codes == group), self.codes)
        return self._row_indices[group]

    def get_conditions(self, group: int) -> Conditions:
        return {
            column.name: column.conditions[group_levels[group]]
            for column, group_levels in zip(self.columns, self.levels, strict=True)
        }


def _bin_grouping_column(evaluation: Evaluation, name: str, edges: Sequence[object] | None) -> BinnedColumn:
    """Return the levels of the column `name`. Raise `InputError` if it has dates of ambiguous day and month order."""
    series = evaluation.dataset.get_column(name)
    head = evaluation.dataset.table.frame[name].head(2000)
    has_date_strings = head.dtype == pl.String and any(map(is_date_like, head.drop_nulls().unique()))
    if (has_date_strings or not head.count()) and has_ambiguous_dates(sampled_values := sample_rows(series, 20_000)):
        raise InputError(
            f"In the column {quote_value(name)} the day and the month cannot be told apart, as in "
            f"{quote_value(sampled_values.drop_nulls()[0])}.",
            "Write the dates as 2025-01-31.",
            code="ambiguous_date",
        )
    return bin_column(series, _BIN_COUNT, edges)


def get_binned_column(evaluation: Evaluation, name: str, edges: Sequence[object] | None) -> BinnedColumn:
    """Return the levels of the column `name` between `edges`, or its default ones for None. They are cached."""
    key = "levels", name, *(edges or ())
    return evaluation.rows.get_or_compute(key, partial(_bin_grouping_column, evaluation, name, edges))


def _combine_codes(first_codes: Array, second_codes: Array, second_count: int) -> Array:
    return first_codes.astype(np.int64) * second_count + second_codes


def build_groups(
    evaluation: Evaluation, grouping: Grouping, edges: Mapping[str, Sequence[object]] | None = None
) -> Groups:
    """Return the groups of the columns in `grouping`. `edges`, by column name, overrides the dataset's bin edges."""
    edges = evaluation.dataset.groupings.edges if edges is None else edges
    columns = map_concurrently(
        lambda name: get_binned_column(evaluation, name, edges.get(name)), grouping, evaluation.rows
    )
    if len(columns) == 1:
        assignment = GroupAssignment.from_codes(columns[0].codes, len(columns[0].conditions))
        present_levels = np.flatnonzero(assignment.sizes)
        if len(present_levels) < assignment.count:
            assignment = assignment.select_groups(present_levels)
        return Groups(columns, assignment, [present_levels])
    codes, levels = columns[0].codes, [np.arange(len(columns[0].conditions))]
    for column in columns[1:]:
        codes, unique_keys = factorize_values(
            map_elementwise(_combine_codes, codes, column.codes, len(column.conditions))
        )
        parent_groups, column_levels = divmod(np.array(unique_keys), len(column.conditions))
        levels = [*(parent_levels[parent_groups] for parent_levels in levels), column_levels]
    return Groups(columns, GroupAssignment.from_codes(codes, len(levels[0])), levels)

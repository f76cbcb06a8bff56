"""Infer types once for all the fragments of the input, and convert the fragments that were parsed differently."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from calipers.data.table import Table
from calipers.errors import InputError
from calipers.io.partitioned.fragments import Fragment, Partition, make_in_memory_fragment, make_parquet_fragment
from calipers.io.partitioned.schemas import WIDE_INTEGERS, unify_schemas
from calipers.io.readers import columns, layout, source


@dataclass(frozen=True)
class TypePlan:
    """The types that one file with the rows of all the fragments would have."""

    formats: Mapping[str, str]  # the format of each column that was parsed from text
    mixed_integers: frozenset[str]  # the columns whose integer dtype differs between fragments

    def collect_assumptions(self, fragments: Sequence[Fragment]) -> tuple[str, ...]:
        """Return the distinct assumptions of `fragments`, followed by those about `formats`."""
        distinct = dict.fromkeys(assumption for fragment in fragments for assumption in fragment.assumptions)
        return (*distinct, *columns.describe_formats(self.formats))

    def needs_conversion(self, fragment: Fragment) -> bool:
        return bool(columns.find_stale_columns(fragment.profiles, self.formats) or self._find_wide_integers(fragment))

    def convert_partition(self, partition: Partition, as_parquet: bool = False) -> Partition:
        """Return `partition` with the plan's types. With `as_parquet`, converted rows are held as Parquet."""
        return Partition(
            [self._narrow_integers(self._reparse_fragment(fragment, as_parquet)) for fragment in partition.fragments]
        )

    def _find_wide_integers(self, fragment: Fragment) -> list[str]:
        return [name for name in self.mixed_integers if fragment.schema.get(name) in WIDE_INTEGERS]

    def _narrow_integers(self, fragment: Fragment) -> Fragment:
        """Declare as Int64 the wider columns of `fragment` whose values fit it."""
        if not (names := self._find_wide_integers(fragment)):
            return fragment
        schema = dict(fragment.schema)
        for column in fragment.read_columns(names).frame:
            if column.cast(pl.Int64, strict=False).null_count() == column.null_count():
                schema[column.name] = pl.Int64
        return replace(fragment, schema=schema)

    def _reparse_fragment(self, fragment: Fragment, as_parquet: bool) -> Fragment:
        if not columns.find_stale_columns(fragment.profiles, self.formats):
            return fragment
        read_table = partial(self._read_reparsed_table, fragment)
        if as_parquet:
            return make_parquet_fragment(read_table(), fragment.name, read_table)
        return make_in_memory_fragment(read_table(), fragment.name)

    def _read_reparsed_table(self, fragment: Fragment) -> Table:
        table = replace(
            fragment.read_columns(list(fragment.schema)),
            is_from_text=fragment.is_from_text,
            assumptions=fragment.assumptions,
            profiles=fragment.profiles,
            is_sparse=fragment.is_sparse,
        )
        with source.prefix_errors(fragment.name):
            return columns.apply_formats(table, self.formats)


def plan_types(fragments: Sequence[Fragment]) -> TypePlan:
    """Return the types that one file with the rows of all `fragments` would have."""
    integer_columns = {
        (name, dtype) for fragment in fragments for name, dtype in fragment.schema.items() if dtype.is_integer()
    }
    wide_names = {name for name, dtype in integer_columns if dtype in WIDE_INTEGERS}
    mixed_names = frozenset(name for name in wide_names if sum(other == name for other, _ in integer_columns) > 1)
    profiles = columns.merge_profiles(fragment.profiles for fragment in fragments)
    return TypePlan(columns.infer_formats(profiles), mixed_names)


def check_has_rows(fragments: Sequence[Fragment]) -> None:
    if not any(fragment.row_count for fragment in fragments):
        raise InputError("The data has no rows.", "Check the step that wrote it.", code=layout.NO_ROWS_CODE)


def concatenate_fragments(fragments: Sequence[Fragment], *, has_file_locations: bool) -> Table:
    """Return the rows of `fragments` as one in-memory table with unified types."""
    check_has_rows(fragments)
    fragments = [fragment for fragment in fragments if fragment.row_count]
    plan = plan_types(fragments)
    partition = plan.convert_partition(Partition(fragments))
    table = partition.read_table(schema=unify_schemas(partition.fragments), has_file_locations=has_file_locations)
    return replace(table, assumptions=plan.collect_assumptions(fragments))

"""Encode a partitioned table with the same code as an in-memory one.

The schema rows, which cover every label and extreme, are encoded first with a representative sample. Each partition is
then encoded with those rows prepended, so that all get the same task, classes and codes.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from calipers.arrays import Array, concatenate_nested, sample_strided
from calipers.core.task import find_table_task, get_role_rules
from calipers.data.columns import ROW_COUNT_QUALIFIER, to_column
from calipers.data.dataset import Dataset
from calipers.data.design import normalize_weights
from calipers.data.diagnostics import Diagnostics
from calipers.data.free_text import is_prose
from calipers.data.groupings import resolve_groupings
from calipers.data.labels import MAX_CLASSES, Factorization, factorize_columns, factorize_partitions
from calipers.data.missing import RowCounts, report_removed_rows, select_rows
from calipers.data.roles import RoleResolver, resolve_column_name
from calipers.data.rows import Rows
from calipers.data.table import Table, find_distinct_values
from calipers.errors import InputError, quote_value
from calipers.ingestion.gathering import ROLES, gather_role_columns
from calipers.ingestion.in_memory import encode_table, list_unassigned_columns, prepare_table, report_unused_columns
from calipers.ingestion.nested import unnest_outputs
from calipers.ingestion.pooling import find_split, reject_pooled_models
from calipers.ingestion.survey import select_schema_rows
from calipers.ingestion.truth_file import join_truth_file
from calipers.io.partitioned.fragments import Partition, concatenate_tables
from calipers.io.partitioned.table import MAX_EXACT_DISTINCT_COUNT, PartitionedTable, estimate_distinct_count
from calipers.partitioned.operations import (
    copy_sizes,
    get_row_offset,
    map_elementwise,
    map_partitions,
    map_reduce,
    persist_partitions,
)
from calipers.settings import Settings, to_list

_SAMPLE_SIZE = 50_000  # rows, for inferences that depend on the distribution of values
_HEAD_ROW_COUNT = 500
_UNIT_BUCKET_COUNT = 1 << 17  # many units are hashed into these, which never splits a unit


class _RowSubset(NamedTuple):
    input_indices: Array
    frame: pl.DataFrame


class _Survey(NamedTuple):
    """The result of the first pass over one or more partitions."""

    row_counts: Array  # the fields of `RowCounts`
    schema_rows: _RowSubset
    sample_rows: _RowSubset


@dataclass(frozen=True)
class _PartitionEncoder:
    """Reads, surveys and encodes the columns of a partition that have a role."""

    read_partition: Callable[[Partition], Table]
    settings: Settings  # with the column names of each role
    is_from_text: bool

    def read_table(self, partition: Partition) -> Table:
        return unnest_outputs(self.read_partition(partition), self.settings)[0]

    def _survey_table(self, table: Table) -> tuple[Array, Array, Array]:
        """Return the indices of the kept rows of `table`, the indices of its schema rows, and its `RowCounts`."""
        gathered = gather_role_columns(None, table, self.settings, Diagnostics(), {})
        columns = gathered.input.columns
        required = {role: column for role, column in columns.items() if gathered.rules.requires_values(role)}
        kept_indices, counts = None, RowCounts(table.height, 0, 0, 0, 0)
        if required:
            kept_indices, counts = select_rows(required, self.settings)
        if kept_indices is None:
            kept_indices = np.arange(counts.total)
        elif len(kept_indices):
            columns = {role: column.take(kept_indices) for role, column in columns.items()}
        if not len(kept_indices):
            return kept_indices, kept_indices, np.array(counts)
        schema_indices = select_schema_rows(columns, gathered.rules)
        if "observed" in columns:  # one row with an unobserved label shows that the rows need a mask
            schema_indices = np.union1d(schema_indices, np.flatnonzero(~columns["observed"].values.all(1))[:1])
        return kept_indices, kept_indices[schema_indices], np.array(counts)

    def sample_partition(self, partition: Partition, start: int, sample_size: int) -> _Survey:
        """Return the survey of `partition`, whose first row has the index `start` in the input."""
        table = self.read_table(partition)
        with ROW_COUNT_QUALIFIER.set("at least "):
            kept_indices, schema_indices, counts = self._survey_table(table)
        head_indices = kept_indices[: 0 if start else _HEAD_ROW_COUNT]
        sample_indices = np.union1d(sample_strided(kept_indices, sample_size), head_indices)
        return _Survey(
            counts,
            _RowSubset(schema_indices + start, table.frame[schema_indices]),
            _RowSubset(sample_indices + start, table.frame[sample_indices]),
        )

    def merge_samples(self, *surveys: _Survey) -> _Survey:
        """Return the union of `surveys`. Redundant schema rows are removed once there are many."""
        counts, schema_rows, sample_rows = zip(*surveys, strict=True)
        input_indices, frame = concatenate_nested(*schema_rows)
        if len(input_indices) > _HEAD_ROW_COUNT:
            schema_indices = self._survey_table(Table(frame, is_from_text=self.is_from_text))[1]
            input_indices, frame = input_indices[schema_indices], frame[schema_indices]
        return _Survey(
            np.sum(counts, 0), _RowSubset(input_indices, frame), _RowSubset(*concatenate_nested(*sample_rows))
        )

    def encode_partition(
        self, partition: Partition, start: int, prefix: pl.DataFrame, template: Rows, has_removed_rows: bool
    ) -> dict[str, object]:
        """Return the arrays of `partition`, encoded after the rows `prefix`, which gave the schema of `template`."""
        table = concatenate_tables([Table(prefix), self.read_table(partition)], dict(prefix.schema))
        with ROW_COUNT_QUALIFIER.set("at least "):
            dataset = encode_table(table, replace(self.settings, task=template.task))
        rows = dataset.rows
        if rows.schema != template.schema:
            raise InputError(
                f"The rows from {table.format_row_location(prefix.height)} on encode as task={rows.task!r} "
                f"with other labels or widths than the rows before them (task={template.task!r}).",
                "Give --task, and name each role.",
                option="task",
            )
        arrays = rows.export_partition(prefix.height)
        if has_removed_rows:
            input_indices = np.arange(table.height) if dataset.input_indices is None else dataset.input_indices
            arrays["input_indices"] = input_indices[prefix.height :] + (start - prefix.height)
        return arrays


def _append_class_rows(table: PartitionedTable, head: Table, settings: Settings) -> Table:
    """Return `head` with one more row per true class of `table`, since the classes identify their score columns."""
    with suppress(InputError):
        truth_names = [resolve_column_name(head, name, "--truth") for name in to_list(settings.truth)]
        name = truth_names[0] if truth_names else RoleResolver.find_truth_column(head, get_role_rules(settings))
        truth = head.frame[name]
        if len(truth_names) < 2 and not is_prose(truth) and truth.n_unique() < 0.5 * len(truth) + 100:
            classes = find_distinct_values(table.get_partitioned_column(name, None), MAX_CLASSES)
            class_rows = head.frame[np.zeros(len(classes), np.intp)].with_columns(classes)
            return replace(head, frame=pl.concat([head.frame, class_rows]))
    return head


def _find_memory_reason(settings: Settings) -> str | None:
    """Return the reason why `settings` require an in-memory table, or None."""
    for role in (*ROLES, "reference", "id", "time", "slices", "protected"):
        value = getattr(settings, role)
        names = value if isinstance(value, list | tuple) else [value]
        if value is not None and not all(isinstance(name, str | tuple | list) for name in names):
            return f"Values passed as {role}"
    return None


def _factorize_series(series: pl.Series, title: str) -> Factorization:
    return factorize_partitions(lambda partition: factorize_columns(to_column(partition, title))[0], series)


def _encode_units(series: pl.Series, title: str) -> Array | None:
    """Return the unit codes of the partitioned `series`, or None if every row is its own unit."""
    series = persist_partitions(series)
    if estimate_distinct_count(series) > MAX_EXACT_DISTINCT_COUNT:
        return persist_partitions(
            map_partitions(
                lambda partition: (partition.hash().to_numpy() % _UNIT_BUCKET_COUNT).astype(np.int32), series
            )
        )
    codes, labels = _factorize_series(series, title)
    return codes if len(labels) < len(codes) else None


def _encode_partitions(
    table: PartitionedTable, encoder: _PartitionEncoder, diagnostics: Diagnostics, inferred_roles: dict[str, list[str]]
) -> Dataset:
    """Return the dataset of `table`, without weights, units and folds. One pass surveys it, and a second encodes it."""
    partitions, width = table.partitions, table.frame.width
    sample_size = 0 if get_role_rules(encoder.settings).is_verbatim else min(_SAMPLE_SIZE, 20 * _SAMPLE_SIZE // width)
    partition_sample_size = max(1, sample_size // len(partitions.partition_sizes))
    counts, *subsets = map_reduce(
        encoder.sample_partition,
        partitions,
        get_row_offset(partitions),
        partition_sample_size,
        merge=encoder.merge_samples,
    )
    row_counts = RowCounts(*counts.tolist())
    report_removed_rows(row_counts, encoder.settings, diagnostics)
    prefix_indices, frame = concatenate_nested(*subsets)
    prefix_indices, order = np.unique(prefix_indices, return_index=True)
    prefix = Table(
        frame[order],
        is_from_text=table.is_from_text,
        format_row_location=lambda row: table.format_row_location(int(prefix_indices[row])),
    )
    with ROW_COUNT_QUALIFIER.set("at least "):
        prefix_dataset = encode_table(prefix, encoder.settings, inferred_roles)
    encoder = replace(encoder, settings=replace(encoder.settings, **prefix_dataset.diagnostics.inferred_options))  # type: ignore[arg-type]
    template, has_removed_rows = prefix_dataset.rows, row_counts.kept_count < row_counts.total
    empty_template = template.take(slice(0)).drop_payload()
    encoded_partitions = persist_partitions(
        map_partitions(
            encoder.encode_partition,
            partitions,
            get_row_offset(partitions),
            prefix.frame,
            empty_template,
            has_removed_rows,
        )
    )
    rows, input_indices = template.import_partitions(encoded_partitions), None
    if has_removed_rows:
        input_indices = copy_sizes(map_partitions(operator.itemgetter("input_indices"), encoded_partitions), rows)
    len(rows)  # runs the pass, so that an error in a partition is raised during ingestion
    return replace(prefix_dataset, rows=rows, input_indices=input_indices)


def prepare_partitioned_table(
    table: PartitionedTable, settings: Settings, inferred_roles: dict[str, list[str]]
) -> Dataset:
    """Return the dataset of `table`. An input that cannot be encoded per partition is loaded into memory."""
    if (table_task := find_table_task(table, settings)) and table_task.reshape_table:
        return prepare_table(table.materialize_table(f"The {table_task.name} task"), settings, inferred_roles)
    if settings.truth_file is not None:
        joined_table, settings = join_truth_file(table, settings)
        assert isinstance(joined_table, PartitionedTable)
        return prepare_partitioned_table(joined_table, replace(settings, truth_file=None), inferred_roles)
    head, unnested_settings = unnest_outputs(
        Table(table.frame, table.path, table.is_from_text, table.format_row_location, is_shared=table.is_shared),
        settings,
    )
    memory_reason = _find_memory_reason(settings)
    if memory_reason is None and unnested_settings is not settings:
        memory_reason = "Records of labels and scores"
    if memory_reason is not None:
        return prepare_table(table.materialize_table(memory_reason), settings, inferred_roles)
    sample = head if settings.score else _append_class_rows(table, head, settings)
    task_input, task, resolver = gather_role_columns(None, sample, settings, Diagnostics(), inferred_roles)
    if task_input.memory_reason:
        return prepare_table(table.materialize_table(task_input.memory_reason), settings, inferred_roles)
    groupings = resolve_groupings(head, settings, table.height, {})[1]
    unassigned = [name for name in list_unassigned_columns(resolver, groupings) if name in table.frame.columns]
    if find_split(table, unassigned, resolver.role_columns, settings, split_diagnostics := Diagnostics()):
        return prepare_table(table.materialize_table("A table with training rows"), settings, inferred_roles)
    reject_pooled_models(table, unassigned, resolver.role_columns)
    roles = {role: resolver.role_columns.get(role) for role in ROLES}
    role_names = list(dict.fromkeys(name for names in roles.values() for name in names or ()))
    cleared_options = dict.fromkeys(
        ("reference", "id", "time", "split", "slices", "protected", "edges", "scheduler", "metrics")
    )
    partition_settings = replace(settings, **roles, **cleared_options, task=task.name if task else None)  # type: ignore[arg-type]
    encoder = _PartitionEncoder(table.make_reader(role_names), partition_settings, table.is_from_text)
    diagnostics = Diagnostics([*table.assumptions, *head.assumptions, *split_diagnostics.assumptions])
    dataset = _encode_partitions(table, encoder, diagnostics, inferred_roles)
    report_unused_columns(resolver, groupings, dataset.diagnostics)
    rows, weight_scale = dataset.rows, 1.0
    design_columns = {
        role: (table.get_partitioned_column(names[0], dataset.input_indices), f"column {quote_value(names[0])}")
        for role in ("weight", "unit", "fold")
        if (names := roles[role])
    }
    if "weight" in design_columns:
        series, title = design_columns["weight"]
        weight = persist_partitions(map_elementwise(lambda values: to_column(values, title).to_floats(), series))
        rows.weight, weight_scale = normalize_weights(weight)
    rows.unit = _encode_units(*design_columns["unit"]) if "unit" in design_columns else None
    folds = _factorize_series(*design_columns["fold"]) if "fold" in design_columns else None
    diagnostics = Diagnostics(
        [*diagnostics.assumptions, *dataset.diagnostics.assumptions],
        [*diagnostics.findings, *dataset.diagnostics.findings],
    )
    role_columns = dataset.roles | {role: resolver.role_columns[role] for role in resolver.role_columns.keys() & {"id"}}
    dataset = Dataset(rows, table, role_columns, dataset.input_indices, weight_scale, diagnostics, [], groupings, folds)
    return dataset.select_usable_rows()

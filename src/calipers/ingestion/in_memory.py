"""Encode a table that is in memory."""

from dataclasses import replace

import numpy as np

from calipers.core.task import find_table_task, get_task
from calipers.core.task_matcher import list_matchers
from calipers.data.columns import Column, check_lengths
from calipers.data.dataset import Dataset
from calipers.data.design import attach_sampling_design
from calipers.data.diagnostics import Diagnostics
from calipers.data.groupings import Groupings, resolve_groupings
from calipers.data.ids import get_id_column
from calipers.data.labels import factorize_columns
from calipers.data.roles import RoleResolver
from calipers.data.rows import Rows
from calipers.data.table import Table
from calipers.data.value_kinds import convert_lists_to_matrix, infer_value_kind
from calipers.errors import InputError, format_list, format_plural, quote_value
from calipers.ingestion.gathering import ROLES, GatheredInput, gather_role_columns
from calipers.ingestion.nested import unnest_outputs
from calipers.ingestion.pooling import find_split, mark_training_rows, reject_pooled_models
from calipers.settings import CrossValidationSettings, Settings, get_option_specs, to_list


def list_unassigned_columns(resolver: RoleResolver, groupings: Groupings) -> list[str]:
    """Return the columns that have no role, and that the user did not ask to group by."""
    return [name for name in resolver.unassigned_columns if name not in groupings.columns]


def report_unused_columns(resolver: RoleResolver, groupings: Groupings, diagnostics: Diagnostics) -> None:
    if resolver.role_columns.keys() & {"prediction", "score"} and (
        unused := [name for name in resolver.find_unused_columns() if name not in groupings.columns]
    ):
        diagnostics.add_assumption(
            f"Not used, although named like a truth, a prediction or a score: {format_list(unused, 6)}."
        )


def _prevent_pooling(
    columns: dict[str, Column], resolver: RoleResolver, names: list[str], settings: Settings, diagnostics: Diagnostics
) -> None:
    """Mark the training rows in `columns`, and reject the rows of several models, by the columns `names`."""
    if isinstance(settings, CrossValidationSettings):  # it refits the model, so any earlier split is void
        return
    if split := find_split(resolver.table, names, resolver.role_columns, settings, diagnostics):
        is_training = mark_training_rows(resolver.table, *split)
        columns["is_training"] = Column("split", is_training)
        diagnostics.add_assumption(
            f"{format_plural(int(is_training.sum()), 'training row')} left out, by the column {quote_value(split[0])}. "
            f"To include them, give --slice {quote_value(split[0])}."
        )
    reject_pooled_models(resolver.table, names, resolver.role_columns)


def _encode_rows(gathered: GatheredInput) -> Rows:
    task_input, task = gathered.input, gathered.task
    task_input.remove_incomplete_rows(gathered.rules)
    columns = task_input.columns
    if not gathered.rules.is_verbatim and not gathered.rules.is_truth_optional:
        for role in columns.keys() & {"truth", "prediction", "score"}:
            columns[role] = convert_lists_to_matrix(columns[role], role, gathered.rules)
    if task is None:
        value_kind = infer_value_kind(columns)
        task = get_task(next(matcher.name for matcher in list_matchers() if matcher.value_kind is value_kind))
    return attach_sampling_design(task.encode_rows(task_input), task_input.columns)


def _check_options(rows: Rows, settings: Settings) -> None:
    """Raise `InputError` for an option that the task of `rows` would ignore, which suggests a wrong task."""
    for name in sorted(
        set[str]().union(*(matcher.options for matcher in list_matchers())) - get_task(rows.task).options
    ):
        if (value := getattr(settings, name)) is not False and to_list(value):
            cause = f"{get_option_specs(settings)[name]['flag']} does not apply to a {rows.task} task."
            raise InputError(cause, "Leave it out, or give --task.", code="wrong_task", option=name)


def encode_table(
    table: Table, settings: Settings, inferred_roles: dict[str, list[str]] | None = None, data: object = None
) -> Dataset:
    """Return the dataset of the in-memory `table`, which was made from `data`, before `select_usable_rows`.

    The roles that are found are added to `inferred_roles`. Those that it already has count as inferred too.
    """
    table, settings = unnest_outputs(table, settings)
    if (table_task := find_table_task(table, settings)) and table_task.reshape_table:
        table, settings = table_task.reshape_table(table, settings)
    if settings.truth_file is not None:
        from calipers.ingestion.truth_file import join_truth_file

        table, settings = join_truth_file(table, settings)
    diagnostics = Diagnostics(list(table.assumptions))
    task_input, _, resolver = gathered = gather_role_columns(
        data, table, settings, diagnostics, {} if inferred_roles is None else inferred_roles
    )
    table, columns = task_input.table, task_input.columns
    for name in resolver.role_columns.get("id", ()):
        if table.frame[name].dtype.is_float():
            table = replace(table, frame=table.frame.with_columns(get_id_column(table, name)))
    value_inputs = [
        column.values for role, column in columns.items() if role not in resolver.role_columns and role != "observed"
    ]
    role_inputs = {"table": data, **{role: getattr(settings, role) for role in ROLES}}
    table, groupings = resolve_groupings(table, settings, check_lengths(columns.values()), role_inputs)
    _prevent_pooling(columns, resolver, list_unassigned_columns(resolver, groupings), settings, diagnostics)
    rows, columns = _encode_rows(gathered), task_input.columns
    report_unused_columns(resolver, groupings, diagnostics)
    _check_options(rows, settings)
    weight_scale = (
        float(np.mean(columns["weight"].to_floats())) if rows.weight is not None and "weight" in columns else 1.0
    )
    folds = factorize_columns(columns["fold"])[0] if "fold" in columns else None
    # A task's own roles follow the shared ones. The time is left out, so that its column is still searched.
    role_order = (*ROLES, "id", *(role for role in task_input.roles if role != "time"))
    roles = {role: task_input.roles[role] for role in role_order if role in task_input.roles}
    return Dataset(
        rows, table, roles, task_input.input_indices, weight_scale, diagnostics, value_inputs, groupings, folds
    )


def prepare_table(
    table: Table, settings: Settings, inferred_roles: dict[str, list[str]] | None = None, data: object = None
) -> Dataset:
    """Return `encode_table` of the arguments, with only the rows that the task can evaluate."""
    return encode_table(table, settings, inferred_roles, data).select_usable_rows()

"""Gather the values of each role, from named or inferred columns, or from the arrays that the user passed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from calipers.core.task import Task, get_requested_task, get_task
from calipers.core.task_input import TaskInput
from calipers.core.task_matcher import get_matcher, list_matchers
from calipers.data.columns import Column, check_index_alignment, to_column
from calipers.data.diagnostics import Diagnostics
from calipers.data.role_columns import build_role_column, resolve_column_names
from calipers.data.roles import RoleResolver
from calipers.data.roles.rules import UNKNOWN_TASK_RULES, RoleRules
from calipers.data.rows import Rows
from calipers.data.table import Table
from calipers.errors import InputError, format_list, quote_value
from calipers.settings import Settings, get_option_specs

_OUTPUT_ROLES = ("prediction", "score", "lower", "upper", "quantiles")
ROLES = ("truth", *_OUTPUT_ROLES, "rating", "rater", "weight", "unit", "fold", "features")


def _build_rater_columns(values: Any) -> list[Column]:
    """Return a column per rater in `values`: a dict or frame of raters, a matrix, or the ratings of one rater."""
    if values is None:
        return []
    if isinstance(values, Mapping) or hasattr(values, "columns"):
        names = list(getattr(values, "columns", values))
        return [replace(to_column(values[name], f"rater {quote_value(name)}"), names=(str(name),)) for name in names]
    try:
        is_matrix = np.ndim(values) == 2
    except ValueError:
        raise InputError(
            "The rows of the raters have different lengths.",
            "Give each row a rating from every rater, or None.",
            code="invalid_shape",
            option="rater",
        ) from None
    return [to_column(ratings, "rater") for ratings in (np.asarray(values).T if is_matrix else [values])]


def _resolve_roles(resolver: RoleResolver, task: Task[Rows] | None) -> None:
    """Let a task assign the roles by their names, or else search for them."""
    matchers = list_matchers()[::-1] if task is None else [get_matcher(task.name)]
    if not resolver.explicit_roles & {"truth", "prediction", "score"}:
        for candidate in matchers:
            if candidate.find_roles and candidate.find_roles(resolver):
                return
    if not any(matcher.reserve_roles and matcher.reserve_roles(resolver) for matcher in matchers):
        resolver.resolve_roles()


def _read_roles(
    data: object, table: Table, settings: Settings, task: Task[Rows] | None, inferred_roles: dict[str, list[str]]
) -> tuple[dict[str, Column], RoleResolver]:
    """Return the column of each role, and the resolver. The roles that it finds are added to `inferred_roles`."""
    option_specs, rules = get_option_specs(settings), UNKNOWN_TASK_RULES if task is None else task.roles
    role_inputs = {role: value for role in (*ROLES, "id", "time") if (value := getattr(settings, role)) is not None}
    if settings.reference is not None:
        if "truth" in role_inputs:
            cause = "The references are the truth of generated text."
            raise InputError(cause, "Give --reference or --truth, not both.", code="invalid_option", option="reference")
        role_inputs["truth"] = table.frame.columns[1:] if table.reference_paths else settings.reference
        option_specs["truth"] = option_specs["reference"]
    role_columns = {
        role: names
        for role, value in role_inputs.items()
        if (names := resolve_column_names(table, value, option_specs[role]["flag"]))
    }
    arrays = {role: value for role, value in role_inputs.items() if role not in (*role_columns, "id", "time")}
    check_index_alignment({"table": data, **arrays})
    resolver = RoleResolver(table, role_columns, set(role_inputs), rules)
    if table.frame.width:
        try:
            _resolve_roles(resolver, task)
        finally:
            inferred_roles |= {role: names for role, names in role_columns.items() if role not in role_inputs}
    elif not role_inputs.keys() & {"rating", "rater"} and not (
        role_inputs.keys() & set(_OUTPUT_ROLES) and role_inputs.keys() & {"truth", "features"}
    ):
        raise InputError(
            "Give a file or a table, or arrays by role: calipers.evaluate(truth=y, prediction=y_hat).",
            code="missing_role",
        )
    if conflicting := set(role_columns.get("truth", ())) & {
        name for role in _OUTPUT_ROLES for name in role_columns.get(role, ())
    }:
        raise InputError(
            f"The column {format_list(conflicting)} cannot be both the truth and the model's output.",
            code="invalid_option",
            option="truth",
        )
    columns = {
        role: build_role_column(table, role_columns[role], role, settings, rules)
        if role in role_columns
        else to_column(arrays[role], role)
        for role in ROLES
        if role != "rater" and (role in role_columns or role in arrays)
    }
    for role in columns.keys() & inferred_roles.keys():
        columns[role].is_inferred = True
    raters = [build_role_column(table, [name], "rater", settings, rules) for name in role_columns.get("rater", ())]
    columns |= {
        f"rater {index}": column for index, column in enumerate(raters or _build_rater_columns(arrays.get("rater")))
    }
    first_column = next(iter(columns.values()))
    if table.frame.width and len(first_column) != table.frame.height:
        cause = f"The table has {table.frame.height:,} rows but the {first_column.title} has {len(first_column):,}."
        raise InputError(cause, "Give one value for each row.", code="invalid_shape")
    return columns, resolver


def _find_matching_task(task_input: TaskInput) -> Task[Rows] | None:
    """Return the last registered task whose `match_columns` accepts `task_input`, or None."""
    for matcher in reversed(list_matchers()):
        if matcher.match_columns and matcher.match_columns(task_input):
            return get_task(matcher.name)
    return None


class GatheredInput(NamedTuple):
    """The columns in each role, with the task that they imply and the resolver that assigned them."""

    input: TaskInput
    task: Task[Rows] | None  # None where the kind of values must determine it
    resolver: RoleResolver

    @property
    def rules(self) -> RoleRules:
        return UNKNOWN_TASK_RULES if self.task is None else self.task.roles


def gather_role_columns(
    data: object, table: Table, settings: Settings, diagnostics: Diagnostics, inferred_roles: dict[str, list[str]]
) -> GatheredInput:
    """Return the column of each role, given or found, as the task reads it.

    The roles that were found are added to `inferred_roles`, even if this raises.
    """
    task = get_requested_task(settings)
    columns, resolver = _read_roles(data, table, settings, task, inferred_roles)
    task_input = TaskInput(table, settings, resolver.role_columns, columns, diagnostics)
    if task is None:
        task = _find_matching_task(task_input)
    if task is not None and task.read_columns:
        task.read_columns(task_input)
    return GatheredInput(task_input, task, resolver)

"""Extend an input error with the inferred columns, and with commands that were verified to resolve it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from calipers.arrays import sample_strided
from calipers.data.names import is_id_name
from calipers.data.roles import vocabulary
from calipers.data.roles.errors import RoleAssignment, RoleError
from calipers.data.table import Table
from calipers.errors import InputError, format_list
from calipers.settings import Settings, format_command, get_option_specs, to_list

type PrepareFunction = Callable[[Table, Settings], object]

_MAX_ATTEMPTS = 40
_MAX_SUGGESTIONS = 6  # with more that work, the values do not narrow the choice
_SAMPLE_SIZE = 5_000
# Errors that other columns in the inferred roles could resolve.
_ROLE_CODES = {"mismatched_roles", "unbound_scores", "contradictory_outputs", "mixed_targets"}
# Errors that show that the roles fit, and that name the next option to give.
_FOLLOW_UP_CODES = {"missing_value", "unknown_positive", "placeholder_label", "ambiguous_task", "ambiguous_labels"}


def _list_alternatives(error: InputError, table: Table, inferred_roles: RoleAssignment) -> list[RoleAssignment]:
    if isinstance(error, RoleError):
        return error.alternatives
    if error.code not in _ROLE_CODES:
        return []
    if error.code == "contradictory_outputs":
        return [{"prediction": inferred_roles["prediction"]}] if "prediction" in inferred_roles else []
    if len(inferred_roles.get("truth", ())) > 1:
        return [{"truth": [name]} for name in inferred_roles["truth"]]
    used = {name for names in inferred_roles.values() for name in names}
    unassigned = [name for name in table.frame.columns if name not in used and not is_id_name(name)]
    predicates = {"truth": vocabulary.is_truth_like_name, "prediction": vocabulary.is_prediction_name}
    return [
        {role: [name]}
        for role, predicate in predicates.items()
        if role in inferred_roles
        for name in filter(predicate, unassigned)
    ]


def _filter_valid_assignments(
    alternatives: list[RoleAssignment], table: Table, settings: Settings, prepare: PrepareFunction
) -> list[RoleAssignment]:
    """Return the `alternatives` with which `prepare` succeeds, or else those that reach a follow-up error."""
    if len(alternatives) > _MAX_ATTEMPTS:
        return []
    has_values = any(
        not isinstance(item, str)
        for name, spec in get_option_specs(settings).items()
        if spec.get("role")
        for item in to_list(getattr(settings, name))[:1]
    )
    if table.frame.height > 2 * _SAMPLE_SIZE and not has_values and settings.truth_file is None:
        table = table.take_rows(sample_strided(np.arange(table.frame.height), _SAMPLE_SIZE))
    queue, valid, partially_valid = list(alternatives), [], []
    for _ in range(_MAX_ATTEMPTS):
        if not queue:
            break
        assignment = queue.pop(0)
        try:
            prepare(table, replace(settings, **assignment))  # type: ignore[arg-type]
            valid.append(assignment)
        except RoleError as error:
            queue += [
                assignment | extension for extension in error.alternatives if extension.keys() - assignment.keys()
            ]
        except InputError as error:
            if error.code in _FOLLOW_UP_CODES:
                partially_valid.append(assignment)
    return valid or partially_valid


def _format_suggestion(assignment: RoleAssignment, table: Table, settings: Settings) -> str:
    """Return a whole command where the input is a file given to `evaluate`, and otherwise the options to add."""
    options = get_option_specs(settings)
    values = {name: getattr(settings, name) for name in options}
    is_printable = all(isinstance(item, str | int | float) for value in values.values() for item in to_list(value))
    if table.path and type(settings) is Settings and is_printable and settings.scheduler is None:
        return format_command(["calipers", "evaluate", str(table.path)], values | assignment, options)
    return format_command([], assignment, options)


def _format_keywords(assignment: RoleAssignment) -> str:
    return ", ".join(f"{role}={names if names[1:] else names[0]!r}" for role, names in assignment.items())


@contextmanager
def explain_errors(
    table: Table, settings: Settings, inferred_roles: Mapping[str, list[str]], prepare: PrepareFunction
) -> Iterator[None]:
    """Extend the remedy of an `InputError`. `inferred_roles` is read when the error is raised."""
    try:
        yield
    except InputError as error:
        if inferred_roles:
            roles = "; ".join(f"{role} {format_list(names, 4)}" for role, names in inferred_roles.items())
            error.append_line(f"These columns were inferred: {roles}.")
        alternatives = _list_alternatives(error, table, dict(inferred_roles))
        if (
            0
            < len(assignments := _filter_valid_assignments(alternatives, table, settings, prepare))
            <= _MAX_SUGGESTIONS
        ):
            error.append_line("Try:" if len(assignments) == 1 else "Try the one that you mean:")
            for assignment in assignments:
                command = _format_suggestion(assignment, table, settings)
                error.append_line(f"  {command}", f"  {_format_keywords(assignment)}")
        raise

"""What selects a task for an input. It is apart from `Task`, so that inference imports only the selected task."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from calipers.core.task_input import TaskInput
from calipers.data.roles.resolver import RoleResolver
from calipers.data.table import Table
from calipers.data.value_kinds import ValueKind
from calipers.settings import Settings
from calipers.tasks import TASK_PACKAGES


class TaskMatcher(NamedTuple):
    """The options, column names and values that imply the task `name`. A task without one needs `--task`."""

    name: str
    options: frozenset[str] = frozenset()  # those that only some tasks take; the others reject them
    defining_options: frozenset[str] = frozenset()  # those that imply the task, such as "reference"
    # Assign all roles by the columns' names, before the general search. Return whether it did.
    find_roles: Callable[[RoleResolver], bool] | None = None
    # Likewise for tables with roles of the task's own, which the general search would misread. It is called where no
    # `find_roles` did, even if the user gave the truth or the prediction.
    reserve_roles: Callable[[RoleResolver], bool] | None = None
    # Whether a table has this task's layout, before roles are assigned. It reads only the names and types of columns.
    match_table: Callable[[Table, Settings], bool] | None = None
    match_columns: Callable[[TaskInput], bool] | None = None  # whether the columns imply this task
    value_kind: ValueKind | None = None  # where no task matches the columns, the kind of values that selects this one


@cache
def get_matcher(name: str) -> TaskMatcher:
    """Return the matcher of the task `name`, from `MATCHERS` in its package's module `matching`."""
    path = f"calipers.tasks.{TASK_PACKAGES[name]}.matching"
    matchers = import_module(path).MATCHERS if find_spec(path) else ()
    return next((matcher for matcher in matchers if matcher.name == name), TaskMatcher(name))


def list_matchers() -> list[TaskMatcher]:
    """Return the matcher of every task, in the order of the registry."""
    return list(map(get_matcher, TASK_PACKAGES))

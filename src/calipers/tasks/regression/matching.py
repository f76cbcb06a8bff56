"""What selects the regression task."""

from calipers.core.task_input import TaskInput
from calipers.core.task_matcher import TaskMatcher
from calipers.data.roles.intervals import INTERVAL_OPTIONS, INTERVAL_ROLES, assign_interval_roles
from calipers.data.value_kinds import ValueKind


def has_interval_columns(task_input: TaskInput) -> bool:
    return not task_input.columns.keys().isdisjoint(INTERVAL_ROLES)


MATCHERS = (
    TaskMatcher(
        "regression",
        INTERVAL_OPTIONS | {"quantile"},
        reserve_roles=assign_interval_roles,
        match_columns=has_interval_columns,
        value_kind=ValueKind.QUANTITIES,
    ),
)

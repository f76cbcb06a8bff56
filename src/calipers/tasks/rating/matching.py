"""What selects the rating task."""

from calipers.core.task_input import TaskInput
from calipers.core.task_matcher import TaskMatcher
from calipers.data.role_columns import get_rater_columns
from calipers.data.roles.resolver import RoleResolver
from calipers.data.roles.rules import RoleRules
from calipers.data.roles.vocabulary import is_output_name, is_single_token

RATING_ROLES = RoleRules(allows_missing=True)


def _find_roles(resolver: RoleResolver) -> bool:
    """Assign "rating" in the output of `calipers judge`, or in a table with no prediction.

    Return whether the table has a "rating" or a "rater" column.
    """
    candidates = [
        name
        for name in resolver.unassigned_columns
        if is_single_token(name, "rating") or is_single_token(name, "verdict")
    ]
    is_judged = "judge_status" in resolver.unassigned_columns or not any(
        map(is_output_name, resolver.unassigned_columns)
    )
    if (
        not resolver.explicit_roles & {"rating", "rater"}
        and len(candidates) == 1
        and (resolver.rules is RATING_ROLES or is_judged)
    ):
        resolver.role_columns["rating"] = candidates
    return bool(resolver.resolved_roles & {"rating", "rater"})


def has_ratings(task_input: TaskInput) -> bool:
    return "rating" in task_input.columns or bool(get_rater_columns(task_input.columns))


MATCHERS = (
    TaskMatcher(
        "rating", defining_options=frozenset({"rating", "rater"}), find_roles=_find_roles, match_columns=has_ratings
    ),
)

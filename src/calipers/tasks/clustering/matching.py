"""What selects the clustering task."""

from calipers.core.task_input import TaskInput
from calipers.core.task_matcher import TaskMatcher
from calipers.data.roles.vocabulary import is_cluster_name


def _match_columns(task_input: TaskInput) -> bool:
    """Return whether the name of the prediction column marks it as clusters, or there is no truth."""
    return "truth" not in task_input.columns or any(map(is_cluster_name, task_input.roles.get("prediction", ())))


MATCHERS = (TaskMatcher("clustering", match_columns=_match_columns),)

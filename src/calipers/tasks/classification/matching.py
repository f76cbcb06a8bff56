"""What selects the binary, multiclass and multilabel tasks."""

from calipers.core.task_input import TaskInput
from calipers.core.task_matcher import TaskMatcher
from calipers.data.label_lists import has_joined_labels
from calipers.data.value_kinds import ValueKind

_SINGLE_LABEL_OPTIONS = frozenset({"order", "priority", "score_of", "threshold", "missing_as_wrong"})


def _match_label_sets(task_input: TaskInput) -> bool:
    """Return whether the truth has joined labels, or is a 0/1 matrix with cells to mask."""
    columns = dict(task_input.columns)
    if "truth" in columns and columns["truth"].is_matrix:
        from calipers.tasks.classification.missing import mask_missing_labels

        mask_missing_labels(columns, task_input.settings)
    return "observed" in columns or has_joined_labels(columns)


MATCHERS = (
    # Where the task is inferred, the labels decide between this and multiclass as the rows are encoded.
    TaskMatcher(
        "binary",
        _SINGLE_LABEL_OPTIONS | {"positive"},
        match_columns=lambda task_input: task_input.settings.missing_as_wrong,
        value_kind=ValueKind.CLASSES,
    ),
    TaskMatcher("multiclass", _SINGLE_LABEL_OPTIONS),
    TaskMatcher(
        "multilabel",
        frozenset({"priority", "threshold"}),
        match_columns=_match_label_sets,
        value_kind=ValueKind.LABEL_SETS,
    ),
)

"""The input functions of the classification tasks."""

from calipers.core.task_input import TaskInput
from calipers.data.label_lists import split_label_lists
from calipers.tasks.classification.missing import mark_missing_as_wrong, mask_missing_labels
from calipers.tasks.classification.multilabel import encode_multilabel
from calipers.tasks.classification.outputs import (
    decode_one_hot,
    drop_single_logit_label,
    reassign_prediction_to_score,
    restore_code_spellings,
)
from calipers.tasks.classification.permutation import reject_cluster_ids
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.single_label import encode_classes


def _resolve_output_roles(task_input: TaskInput) -> None:
    """Correct the roles "prediction" and "score" of `task_input` by the values of their columns."""
    columns, roles = task_input.columns, task_input.roles
    if drop_single_logit_label(columns, task_input.diagnostics):
        task_input.drop_role("prediction")
    reassign_prediction_to_score(columns, task_input.diagnostics)
    if "prediction" not in columns and "prediction" in roles:
        roles["score"] = roles.pop("prediction")


def read_single_labels(task_input: TaskInput) -> None:
    if task_input.settings.missing_as_wrong:
        mark_missing_as_wrong(task_input.columns)


def encode_single_labels(task_input: TaskInput) -> ClassificationRows:
    columns, settings = task_input.columns, task_input.settings
    restore_code_spellings(columns, task_input.table, task_input.roles, task_input.input_indices)
    _resolve_output_roles(task_input)
    decode_one_hot(columns, task_input.diagnostics)
    rows = encode_classes(columns, settings, task_input.diagnostics)
    if settings.task is None and rows.prediction is not None and "score" not in columns:
        reject_cluster_ids(rows)
    return rows


def read_label_sets(task_input: TaskInput) -> None:
    split_label_lists(task_input.columns, task_input.diagnostics)
    mask_missing_labels(task_input.columns, task_input.settings)


def encode_label_sets(task_input: TaskInput) -> ClassificationRows:
    _resolve_output_roles(task_input)
    return encode_multilabel(task_input.columns, task_input.settings, task_input.diagnostics)

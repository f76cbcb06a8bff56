"""Detect predictions that match the truth only after their labels are permuted."""

from typing import NamedTuple

import numpy as np

from calipers.arrays import Array
from calipers.errors import InputError, format_list
from calipers.formatting import format_percent
from calipers.kernels.counting import compute_sparse_crosstab
from calipers.tasks.classification.rows import ClassificationRows

_MIN_CELL_COUNT = 5  # a match on fewer rows often occurs by chance


class PermutationGain(NamedTuple):
    accuracy: float
    permuted_accuracy: float


def find_permutation_gain(rows: ClassificationRows, prediction: Array) -> PermutationGain | None:
    """Return the accuracy of `prediction` before and after a greedy matching of its labels to the true ones.

    Return None unless the matching clearly exceeds both the original accuracy and that of the majority class.
    """
    label_count, row_count = len(rows.labels), len(rows)
    true_codes, predicted_codes, counts = compute_sparse_crosstab(rows.truth, prediction, (label_count, label_count))
    correct_count = counts[true_codes == predicted_codes].sum()
    if correct_count > 0.8 * row_count:
        return None
    matched_true, matched_predicted, matched_count = set(), set(), 0.0
    candidates = np.flatnonzero(counts >= _MIN_CELL_COUNT)
    for index in candidates[np.argsort(-counts[candidates], kind="stable")][: 20 * label_count]:
        if true_codes[index] not in matched_true and predicted_codes[index] not in matched_predicted:
            matched_true.add(true_codes[index])
            matched_predicted.add(predicted_codes[index])
            matched_count += counts[index]
    margin = max(0.2 * row_count, 2.5 * np.sqrt(row_count))
    exceeds_majority = matched_count > np.bincount(true_codes, counts).max() + 0.05 * row_count
    if matched_count - correct_count > margin and exceeds_majority:
        return PermutationGain(correct_count / row_count, matched_count / row_count)
    return None


def reject_cluster_ids(rows: ClassificationRows) -> None:
    """Raise `InputError` if the predictions of `rows` appear to be cluster ids."""
    if gain := find_permutation_gain(rows, rows.require_prediction()):
        raise InputError(
            f"The predictions match the truth in {format_percent(gain.accuracy)} of rows, but would in "
            f"{format_percent(gain.permuted_accuracy)} with their labels ({format_list(rows.labels, 5)}) renamed, "
            "so they may be cluster ids.",
            f"Give --task clustering, or --task {rows.task} to take them as they are.",
            code="ambiguous_task",
            option="task",
        )

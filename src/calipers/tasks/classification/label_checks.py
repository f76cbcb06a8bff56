"""Reject true or predicted labels that are not classes."""

from collections.abc import Sequence

import numpy as np

from calipers.data.columns import Column
from calipers.data.labels import MAX_CLASSES, Factorization, has_text_labels
from calipers.data.rows import Label
from calipers.errors import InputError, format_list, format_plural

MISSING_PREDICTION_LABEL = "(no answer)"  # the prediction of a row that has none, with `missing_as_wrong`
# The values that PyTorch, segmentation masks and scikit-learn write in the truth of an unlabelled row.
_PLACEHOLDER_LABELS = (-100, -99, -999, -9999, 255, -1)
_MAX_CLASSES_WITH_FRACTIONS = 20


def reject_placeholder_labels(
    column: Column, truth: Factorization, predicted_labels: Sequence[Label], declared_labels: Sequence[Label]
) -> None:
    """Raise `InputError` for a true label that marks unlabelled rows, unless it is in `declared_labels`."""
    for label in set(_PLACEHOLDER_LABELS).intersection(truth.labels).difference(declared_labels):
        other_labels = [other for other in truth.labels if other != label]
        if not other_labels or not all(isinstance(other, str) or other >= 0 for other in other_labels):
            continue
        if label == -1:  # also the usual negative class
            is_unpredicted = (
                len(other_labels) > 1 and set(other_labels) <= set(predicted_labels) and label not in predicted_labels
            )
            is_placeholder = is_unpredicted and (truth.codes == truth.labels.index(-1)).sum() >= 10
        else:
            is_placeholder = label < 0 or all(type(other) is int and other < 200 for other in other_labels)
        if is_placeholder:
            raise InputError(
                f"The {column.title} has the label {label}, which usually marks a row without a label.",
                f"Give --ignore-label {label} to leave those rows out, or list it with --label if it is a class.",
                code="placeholder_label",
                option="ignore_label",
            )


def _reject_non_classes(column: Column, labels: Sequence[Label], measurements: list[float], remedy: str) -> None:
    """Raise `InputError` if `measurements`, a subset of `labels`, is not empty, or `labels` exceed `MAX_CLASSES`."""
    if measurements:
        raise InputError(
            f"The {column.title} has {format_plural(len(labels), 'value')} such as {format_list(measurements[:3])}, "
            "which are measurements and not classes.",
            f"Name another column, or {remedy}.",
            code="mismatched_roles",
        )
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"The {column.title} has {len(labels):,} different values, and the limit is {MAX_CLASSES:,} classes.",
            "If they are quantities, give --task regression.",
            code="limit_exceeded",
            option="task",
        )


def validate_true_labels(column: Column, true_labels: Sequence[Label]) -> None:
    """Raise `InputError` unless `true_labels` are classes. A small set can include fractions, such as half stars."""
    fractions = [label for label in true_labels if isinstance(label, float)]
    is_continuous = len(true_labels) > _MAX_CLASSES_WITH_FRACTIONS or np.isinf(fractions).any()
    _reject_non_classes(column, true_labels, fractions if is_continuous else [], "give --task regression")


def validate_predicted_labels(column: Column, predicted_labels: Sequence[Label], true_labels: Sequence[Label]) -> None:
    """Raise `InputError` unless `predicted_labels` are classes that overlap `true_labels`."""
    fractions = [label for label in predicted_labels if isinstance(label, float) and label not in true_labels]
    is_text = has_text_labels(predicted_labels)
    if (is_text or has_text_labels(true_labels)) and len(fractions) <= len(predicted_labels) / 2:
        fractions = []
    _reject_non_classes(column, predicted_labels, fractions, "give it as --score")
    predicted_set = set(predicted_labels)
    if predicted_set - {MISSING_PREDICTION_LABEL} and len(true_labels) > 1 and predicted_set.isdisjoint(true_labels):
        alternative = "text if they are generated text" if is_text else "clustering if these are cluster ids"
        raise InputError(
            f"No predicted label ({format_list(predicted_labels, 5)}) is a true label ({format_list(true_labels, 5)}).",
            f"Use the same labels in both, or give --task {alternative}.",
            code="mismatched_roles",
        )

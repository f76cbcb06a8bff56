"""Adapt scikit-learn's outlier detectors, which predict -1 for an anomaly and give it the lower score."""

import sys

import numpy as np

from calipers.arrays import Array
from calipers.data.columns import to_column
from calipers.data.labels import (
    LabelMatcher,
    canonicalize_label,
    factorize_columns,
    find_known_binary_pair,
    sort_labels,
)
from calipers.data.rows import Label
from calipers.errors import InputError, format_list, quote_value
from calipers.models.estimators import iterate_delegates


def is_outlier_detector(model: object) -> bool:
    """Return whether `model` delegates to an `OutlierMixin`. Other libraries use its type tag with other labels."""
    base = sys.modules.get("sklearn.base")
    return base is not None and any(
        isinstance(delegate, base.OutlierMixin) for delegate in iterate_delegates(model, -1)
    )


def resolve_outlier_labels(y: object, positive_option: object) -> tuple[Label, Label]:
    """Return the normal label and the anomaly label of the truth `y`."""
    column = to_column(y, "truth")
    if (missing_mask := column.find_missing_mask()) is not None and not column.is_matrix:
        column = column.take(np.flatnonzero(~missing_mask))
    labels = factorize_columns(column)[0].labels
    positive = None if positive_option is None else LabelMatcher(labels)(canonicalize_label(positive_option))
    classes = labels if positive is None else sort_labels([*labels, positive])
    if len(classes) > 2:
        raise InputError(
            f"An outlier detector predicts two classes, but there are {len(classes):,}: {format_list(classes)}.",
            "Pass a binary truth, such as y != normal_label.",
            code="class_count",
        )
    if -1 in classes and set(classes) <= {-1, 1}:
        return 1, -1
    pair = find_known_binary_pair(classes)
    # A truth of only 1 is all anomalies in the 0/1 convention, and all normal in scikit-learn's.
    if positive is None and pair is not None and (classes != [1] or classes[0] is True):
        return pair
    if positive is None:
        raise InputError(
            f"The truth has the labels {format_list(labels)}, which do not identify the anomaly class.",
            "Set --positive to the anomaly label.",
            code="ambiguous_positive",
            option="positive",
        )
    return next((label for label in pair or classes if label != positive), f"not {positive}"), positive


class OutlierAdapter:
    """An outlier detector as a binary classifier. `labels` is the normal label, then the anomaly label."""

    def __init__(self, detector: object, labels: tuple[Label, Label]) -> None:
        *_, last_step = iterate_delegates(detector, -1)
        if not hasattr(detector, "predict"):
            raise InputError(
                f"{type(last_step).__name__} has no predict method, so it cannot score new rows.",
                "For LocalOutlierFactor, set novelty=True.",
                code="invalid_model",
            )
        self.estimator_ = detector
        self._predict_sign = detector.predict
        self.anomaly_label = labels[1]
        self.classes_ = np.array(labels, dtype=None if type(labels[0]) is type(labels[1]) else object)
        assumption = (
            f"The outlier detector's prediction -1 is the anomaly class, {quote_value(labels[1])} in the truth."
        )
        if hasattr(detector, "decision_function"):
            self.decision_function = lambda X: -detector.decision_function(X)
            assumption += " Its score is the negated decision_function, so higher is more anomalous."
        self.assumptions = (assumption,)

    def predict(self, X: object) -> Array:
        return self.classes_[(np.asarray(self._predict_sign(X)) == -1).astype(np.intp)]

"""The classification task of a live classifier, and the baseline estimators to compare it with."""

import numpy as np
from numpy.typing import ArrayLike

from calipers.core.capabilities import Estimators


def _count_classes(truth: ArrayLike, classes: ArrayLike | None) -> int:
    """Return the number of classes of a model with one target, or 0 if `truth` has several or `classes` is None."""
    if np.ndim(truth) != 1 or classes is None:
        return 0
    return max(np.shape(classes)[0], len(np.unique(np.asarray(truth)[:10_000].astype(str))))


def _make_baselines() -> tuple[object, object]:
    from sklearn.dummy import DummyClassifier
    from sklearn.linear_model import LogisticRegression

    return DummyClassifier(), LogisticRegression(max_iter=200)


def _make_multilabel_baselines() -> tuple[object, object]:
    from sklearn.multiclass import OneVsRestClassifier

    dummy_model, linear_model = _make_baselines()
    return dummy_model, OneVsRestClassifier(linear_model)


BINARY_ESTIMATORS = Estimators(
    kind="classifier",
    matches=lambda truth, classes: 0 < _count_classes(truth, classes) <= 2,
    make_baselines=_make_baselines,
    has_binary_targets=True,
)
MULTICLASS_ESTIMATORS = Estimators(
    kind="classifier", matches=lambda truth, classes: _count_classes(truth, classes) > 2, make_baselines=_make_baselines
)
MULTILABEL_ESTIMATORS = Estimators(
    kind="classifier",
    matches=lambda truth, classes: np.ndim(truth) == 2 and np.shape(truth)[1] > 1,
    make_baselines=_make_multilabel_baselines,
    has_binary_targets=True,
)

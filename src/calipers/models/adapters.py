"""Select the adapter that gives a model the interface and the conventions of a scikit-learn predictor."""

from functools import partial

import numpy as np

from calipers.arrays import Array
from calipers.core.task import get_role_rules
from calipers.models.boosters import BoosterAdapter, is_booster
from calipers.models.containers import to_array
from calipers.models.outliers import OutlierAdapter, is_outlier_detector, resolve_outlier_labels
from calipers.models.protocols import Adapter
from calipers.models.pytorch import ModuleAdapter, is_torch_module
from calipers.settings import Settings


def _return_unchanged(model: object) -> object:
    return model


def _get_binary_classes(y: object, settings: Settings) -> Array | None:
    """Return [0, 1] if `positive` is set for a 0/1 truth, because a single output then still scores class 1."""
    if y is None or settings.positive is None:
        return None
    values = to_array(y)
    is_zero_one = values.dtype.kind in "biuf" and np.isin(values[values == values], (0, 1)).all()
    return np.arange(2) if is_zero_one and values.size == len(values) else None


def select_adapter(model: object, y: object, settings: Settings) -> Adapter:
    """Return a function that wraps `model` or a fitted clone of it, and interprets `y` alike in every fold."""
    if is_booster(model):
        return partial(BoosterAdapter, binary_classes=_get_binary_classes(y, settings))
    if is_torch_module(model) and not hasattr(model, "predict"):
        return partial(ModuleAdapter, y=y, task=settings.task, binary_classes=_get_binary_classes(y, settings))
    if y is not None and not get_role_rules(settings).is_truth_optional and is_outlier_detector(model):
        return partial(OutlierAdapter, labels=resolve_outlier_labels(y, settings.positive))
    return _return_unchanged

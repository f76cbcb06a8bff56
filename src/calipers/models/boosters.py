"""Adapt the native `Booster` classes of LightGBM and XGBoost, whose objective determines what they return."""

import json
from typing import Any

from calipers.arrays import Array
from calipers.errors import InputError
from calipers.models.containers import get_column_names
from calipers.models.estimators import get_library

_LIGHTGBM_CLASSIFICATION = ("binary", "multiclass")
_LIGHTGBM_REGRESSION = ("regression", "huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie")
_XGBOOST_CLASSIFICATION = ("binary:logistic", "binary:logitraw", "multi:")
_XGBOOST_REGRESSION = ("reg:", "count:")
# A booster with a custom objective also reports reg:squarederror, and reg:logistic serves both tasks.
_XGBOOST_AMBIGUOUS = ("reg:squarederror", "reg:logistic")


def is_booster(model: object) -> bool:
    return get_library(model) is not None and any(base.__name__ == "Booster" for base in type(model).__mro__)


class BoosterAdapter:
    """A `Booster` with scikit-learn's `predict(X)`. `returns_scores` is true if that returns probabilities."""

    def __init__(self, booster: Any, binary_classes: Array | None) -> None:
        self.binary_classes = binary_classes
        self.estimator_ = booster
        if get_library(booster) == "lightgbm":
            self.objective = booster.dump_model(num_iteration=1).get("objective", "")
            self.returns_scores = self.objective.startswith(_LIGHTGBM_CLASSIFICATION)
            is_regressor = self.objective.startswith(_LIGHTGBM_REGRESSION)
        else:
            self.objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
            self.returns_scores = self.objective.startswith(_XGBOOST_CLASSIFICATION)
            is_regressor = self.objective.startswith(_XGBOOST_REGRESSION) and self.objective not in _XGBOOST_AMBIGUOUS
        self._estimator_type = "classifier" if self.returns_scores else "regressor" if is_regressor else None

    def predict(self, X: object) -> Array:
        return self.estimator_.predict(X) if get_library(self.estimator_) == "lightgbm" else self._predict_xgboost(X)

    def _predict_xgboost(self, X: object) -> Array:
        import xgboost
        from scipy.special import expit, softmax

        matrix = xgboost.DMatrix(X, enable_categorical=True)
        # XGBoost treats absent trailing columns as missing values.
        if matrix.num_col() != (expected_count := self.estimator_.num_features()):
            raise InputError(
                f"X has {matrix.num_col():,} columns; the booster was trained on {expected_count:,}.",
                code="invalid_shape",
            )
        has_names = any(isinstance(name, str) for name in get_column_names(X))
        is_softmax = self.objective == "multi:softmax"  # Its default output is the class index alone.
        output = self.estimator_.predict(matrix, output_margin=is_softmax, validate_features=has_names)
        if is_softmax:
            return softmax(output, axis=1)
        return expit(output) if self.objective == "binary:logitraw" else output

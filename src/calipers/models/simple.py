"""The baseline models that are fitted on the training rows: a dummy and a linear model."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from calipers.data.free_text import is_free_text
from calipers.models.containers import RowContainer, to_array
from calipers.models.features import build_feature_table
from calipers.models.protocols import Estimator


def _normalize_features(X: RowContainer) -> RowContainer:
    """Convert `X` to a sparse matrix, a float matrix, or a data frame of float and string columns."""
    if hasattr(X, "tocsr"):
        return X
    frame = build_feature_table(X).frame
    if not frame.width:
        return to_array(X).astype(np.float64, copy=False).reshape(len(X), -1)
    columns = []
    for column in frame:
        if column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype == pl.Boolean:
            columns.append(column.to_physical().cast(pl.Float64).replace([np.inf, -np.inf], None))
        elif not column.dtype.is_nested():
            columns.append(column.cast(pl.String).fill_null(""))
    return pl.DataFrame(columns)


def _build_encoder(X: RowContainer) -> Estimator:
    """Return a transformer for the normalized `X`: it scales numbers, and encodes categories and free text."""
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

    numeric_encoder = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    if not isinstance(X, pl.DataFrame) or not X.width:
        return MaxAbsScaler() if hasattr(X, "tocsr") else numeric_encoder
    string_names = [name for name in X.columns if X[name].dtype == pl.String]
    text_names = [name for name in string_names if is_free_text(X[name])]
    category_names = [name for name in string_names if name not in text_names]
    return make_column_transformer(
        (numeric_encoder, [name for name in X.columns if name not in string_names]),
        (OneHotEncoder(handle_unknown="ignore", max_categories=100), category_names),
        *((TfidfVectorizer(max_features=20_000), name) for name in text_names),
    )


def fit_baseline_models(
    make_baselines: Callable[[], tuple[Any, Any]], X: RowContainer, y: RowContainer | None
) -> dict[str, object]:
    """Fit the two models from `make_baselines` on `X` and `y`, and return them as "dummy" and "linear"."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    dummy_model, linear_model = make_baselines()
    truth = np.asarray(y)
    if truth.ndim == 2 and truth.shape[1] == 1:
        truth = truth[:, 0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a baseline does not have to converge
        models = {"dummy": dummy_model.fit(X, truth)}
        # A novelty detector trains on one class, which logistic regression cannot fit.
        if not hasattr(dummy_model, "classes_") or truth.ndim > 1 or len(dummy_model.classes_) > 1:
            encoder = _build_encoder(_normalize_features(X))
            pipeline = make_pipeline(FunctionTransformer(_normalize_features), encoder, linear_model)
            models["linear"] = pipeline.fit(X, truth)
        return models

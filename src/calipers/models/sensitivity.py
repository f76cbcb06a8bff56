"""Test whether a model's outputs depend on a column. A function or a pipeline does not say which columns it reads."""

import numpy as np
import polars as pl

from calipers.models.containers import RowContainer, count_rows, get_column_names, take_rows
from calipers.models.outputs import predict_outputs

_PROBE_ROW_COUNT = 500


def _sample_rows(X: RowContainer, row_count: int, seed: int) -> RowContainer:
    return take_rows(X, np.random.default_rng(seed).choice(count_rows(X), row_count, replace=False))


def _replace_column(X: RowContainer, source: RowContainer, name: str) -> RowContainer | None:
    """Return `X` with the column `name` of `source`, or None unless both are data frames with one type for it."""
    has_column = name in get_column_names(X) and name in get_column_names(source)
    if not has_column or type(X) is not type(source) or X[name].dtype != source[name].dtype:
        return None
    if isinstance(X, pl.DataFrame):
        return X.with_columns(source[name])
    return X.assign(**{name: source[name].array}) if hasattr(X, "assign") else None


def is_column_ignored(
    model: object, train_X: RowContainer, test_X: RowContainer, has_single_target: bool, seed: int, name: str
) -> bool:
    """Return whether the outputs of `model` on a sample of `test_X` stay equal when `name` takes training values."""
    row_count = min(_PROBE_ROW_COUNT, count_rows(train_X), count_rows(test_X))
    sample = _sample_rows(test_X, row_count, seed)
    if (probe := _replace_column(sample, _sample_rows(train_X, row_count, seed), name)) is None:
        return False
    original, probed = (predict_outputs(model, X, has_single_target).primary_values for X in (sample, probe))
    if original.dtype.kind == probed.dtype.kind == "f":  # a parallel sum, as in a forest, varies in its last digits
        return bool(np.allclose(original, probed, rtol=1e-12, atol=0, equal_nan=True))
    return original.tolist() == probed.tolist()

"""Select a model's features and truth from the user's input, and convert features to a table."""

from collections.abc import Hashable
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.columns import check_index_alignment, to_column_values
from calipers.data.labels import canonicalize_label
from calipers.data.names import ID_TOKENS, tokenize_name
from calipers.data.table import Table
from calipers.errors import InputError, format_list, quote_value
from calipers.io.partitioned.opening import load_table_in_memory
from calipers.models.containers import (
    DataSplit,
    RowContainer,
    count_rows,
    get_column_names,
    select_columns,
    take_rows,
    to_array,
)
from calipers.models.estimators import get_feature_names, has_booster_input, is_pairwise
from calipers.settings import Settings, to_list

MAX_COLUMNS = 200  # of an unnamed array; a wider one holds pixels or embeddings, whose slices are not interpretable


def _match_columns(X: RowContainer, model: object) -> dict[str, Hashable | None]:
    """Map each feature name that `model` recorded to its column of `X`, or to None."""
    names = get_feature_names(model) if get_column_names(X) else None
    if not names:
        return {}
    columns = {str(column): column for column in get_column_names(X)}
    if has_booster_input(model):  # LightGBM records each space as an underscore.
        for name, column in list(columns.items()):
            recorded_name = name.replace(" ", "_")
            if name not in names and recorded_name in names and columns.setdefault(recorded_name, column) != column:
                raise InputError(
                    f"The model's feature {quote_value(recorded_name)} matches both {quote_value(column)} and "
                    f"{quote_value(columns[recorded_name])}.",
                    "Remove from X the column that the model was not trained on.",
                    code="ambiguous_feature",
                )
    return {name: columns.get(name) for name in names}


def select_recorded_features(X: RowContainer, model: object) -> RowContainer:
    """Return the columns that the fitted `model` recorded as its features if `X` has them all, and otherwise `X`."""
    columns = list(_match_columns(X, model).values())
    return select_columns(X, columns) if columns and None not in columns else X


def check_feature_names(X: RowContainer, model: object) -> None:
    """Reject named columns that a booster would bind by position. scikit-learn checks its own input."""
    missing_names = [name for name, column in _match_columns(X, model).items() if column is None]
    column_names = get_column_names(X)
    if missing_names and any(isinstance(name, str) for name in column_names) and has_booster_input(model):
        raise InputError(
            f"X lacks the model's features {format_list(missing_names)}. It has {format_list(column_names, 30)}.",
            "Rename the columns, or pass an array with the columns in training order.",
            code="missing_feature",
        )


def find_id_columns(frame: pl.DataFrame) -> list[str]:
    """Return the columns of `frame` that have the name of an identifier and only distinct values."""
    return [
        column.name
        for column in frame
        if ID_TOKENS.intersection(tokenize_name(column.name)[-1:])
        and not column.dtype.is_float()
        and column.n_unique() == len(column)
    ]


def drop_role_columns(X: RowContainer, settings: Settings, *extra_roles: object) -> RowContainer:
    """Return `settings.features` of `X`, or else its columns other than unit, id, weight and `extra_roles`."""
    if not get_column_names(X):
        return X
    if settings.features is not None:
        return select_columns(X, to_list(settings.features))
    roles = [role for role in (settings.unit, settings.id, settings.weight, *extra_roles) if isinstance(role, str)]
    return select_columns(X, [name for name in get_column_names(X) if name not in roles])


def get_role_values(X: RowContainer, role: Any) -> RowContainer | None:
    """Return the column of `X` that `role` names. Any other `role` is the values themselves, or None."""
    return select_columns(X, [role])[role] if isinstance(role, str) else role


def copy_column_names(X: Any, template: Any) -> RowContainer:
    """Convert an unnamed `X` to a data frame with the columns of `template`, if both have the same width."""
    column_names = get_column_names(template)
    if get_column_names(X) or not column_names or getattr(X, "shape", ())[1:] != template.shape[1:]:
        return X
    if hasattr(template, "iloc"):
        return type(template)(X, columns=template.columns).infer_objects()
    return pl.DataFrame(X, list(map(str, column_names)), orient="row")


def to_model_input(frame: pl.DataFrame) -> RowContainer:
    """Convert `frame` to pandas if that is installed, because many pipelines require it."""
    if not find_spec("pandas"):
        return frame
    import pandas as pd

    def convert_column(column: pl.Series) -> RowContainer:
        if isinstance(column.dtype, pl.Enum):
            return pd.Categorical(column.to_numpy(), column.dtype.categories.to_list(), ordered=True)
        if column.dtype == pl.Categorical:
            return pd.Categorical(column.to_numpy())
        # These would become object columns, which LightGBM and XGBoost reject.
        if column.dtype.is_decimal() or (column.dtype == pl.Boolean and column.has_nulls()):
            column = column.cast(pl.Float64)
        return column.to_numpy()

    return pd.DataFrame({column.name: convert_column(column) for column in frame})


def split_truth(X: Any, y: Any) -> tuple[RowContainer, RowContainer | None]:
    """Validate the user's `X` and `y`. If `y` names one or more columns of `X`, move them to the truth."""
    column_names = get_column_names(X)
    is_name_list = isinstance(y, list) and y and all(isinstance(name, str) and name in column_names for name in y)
    if is_name_list or isinstance(y, str):
        truth_names = to_list(y)
        truth = select_columns(X, truth_names)
        y = truth if len(truth_names) > 1 else truth[truth_names[0]]
        X = select_columns(X, [name for name in column_names if name not in truth_names])
    if not hasattr(X, "__len__") or (y is not None and not hasattr(y, "__len__")):
        raise InputError(
            "X and y must be arrays, lists or tables, not "
            f"{quote_value(type(X).__name__)} and {quote_value(type(y).__name__)}.",
            code="type_mismatch",
        )
    check_index_alignment({"X": X, "y": y})
    if hasattr(y, "detach"):
        y = to_array(y)
    if y is not None and count_rows(X) != count_rows(y):
        raise InputError(
            f"X has {count_rows(X):,} rows but y has {count_rows(y):,}.",
            "Give one truth for each row.",
            code="invalid_shape",
        )
    if not count_rows(X):
        raise InputError("X is empty. There is nothing to evaluate.", code="no_rows")
    return X, y


def _find_retained_indices(y: RowContainer | None, settings: Settings) -> Array | None:
    """Return the indices of the labels of `y` outside `settings.ignore_label`, or None to keep every row."""
    if settings.ignore_label is None or y is None or (labels := to_array(y)).ndim != 1:
        return None
    ignored_labels = set(map(canonicalize_label, to_list(settings.ignore_label)))
    indices = np.flatnonzero([canonicalize_label(label) not in ignored_labels for label in labels.tolist()])
    return indices if len(indices) else None


def remove_ignored_labels(y: RowContainer | None, settings: Settings) -> RowContainer | None:
    """Return `y` without the labels in `settings.ignore_label`."""
    indices = _find_retained_indices(y, settings)
    return y if y is None or indices is None else take_rows(y, indices)


def remove_ignored_rows(split: DataSplit, settings: Settings) -> DataSplit:
    """Return `split` without the rows whose single label is in `settings.ignore_label`."""
    indices = _find_retained_indices(split.y, settings)
    return split if indices is None else split.take(indices)


def _create_empty_table() -> Table:
    return load_table_in_memory(None, Settings())


def build_feature_table(X: Any) -> Table:
    """Convert `X` to a table. It has no columns for a sparse matrix, a tensor of images or a very wide array."""
    if get_column_names(X):
        return load_table_in_memory(X, Settings())
    if hasattr(X, "iloc") or isinstance(X, pl.Series):
        return build_feature_table(X.to_list())
    if hasattr(X, "tocsr") or len(getattr(X, "shape", ())) > 2:
        return _create_empty_table()
    first_row = X[0]
    if isinstance(first_row, str) or (not hasattr(first_row, "__len__") and np.isscalar(first_row)):
        return Table(pl.Series("text" if isinstance(first_row, str) else "x0", to_column_values(X, "X")).to_frame())
    if isinstance(first_row, dict):
        return load_table_in_memory(list(X), Settings())
    values = to_column_values(X, "X") if hasattr(first_row, "__len__") and np.ndim(first_row) == 1 else None
    if not isinstance(values, np.ndarray) or values[:1].size > MAX_COLUMNS:
        return _create_empty_table()
    return Table(pl.DataFrame({f"x{index}": column for index, column in enumerate(values.reshape(len(values), -1).T)}))


def build_slice_table(X: RowContainer, *models: object) -> Table:
    """Return the columns of `X` that slices can use. The columns of a precomputed kernel are not features."""
    if not get_column_names(X) and any(map(is_pairwise, models)):
        return _create_empty_table()
    return build_feature_table(X)


def concatenate_features(train: pl.DataFrame, test: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `train` and then those of `test`, in the columns that both have."""
    shared_names = [name for name in test.columns if name in train.columns]
    cast_categories = pl.col(pl.Categorical, pl.Enum).cast(pl.String)
    frames = [frame.select(shared_names).with_columns(cast_categories) for frame in (train, test)]
    return pl.concat(frames, how="vertical_relaxed")

"""Detect test rows and units that are also in the training data."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.core.schema.models import TrainingOverlap
from calipers.data.columns import to_column_values
from calipers.data.labels import canonicalize_label
from calipers.errors import format_plural
from calipers.inference.intervals import compute_wilson_interval
from calipers.models.containers import DataSplit, RowContainer, count_rows, get_column_names, to_array
from calipers.models.features import (
    build_feature_table,
    concatenate_features,
    find_id_columns,
    select_recorded_features,
)
from calipers.models.rounding import FeatureMatrix, count_rounded_copies
from calipers.results import Finding

MAX_SPARSE_VALUES = 32  # The number of stored values per row that are compared after rounding.
_MIN_COLLISION_P_VALUE = 0.001


class _RowOverlap(NamedTuple):
    row_count: int  # of the test rows whose features are in the training data
    is_by_chance: bool  # whether the small number of possible rows explains them


def _hash_rows(X: RowContainer) -> list[bytes]:
    """Return a digest of each row of an `X` that cannot be converted to a table, in single precision."""
    if hasattr(X, "tocsr"):
        matrix = X.tocsr().sorted_indices()
        payloads = (
            matrix.indices[start:end].astype(np.int64).tobytes() + matrix.data[start:end].astype(np.float32).tobytes()
            for start, end in itertools.pairwise(matrix.indptr)
        )
    else:
        payloads = (
            to_array(row).astype(np.float32).tobytes() if hasattr(row, "__array__") else repr(row).encode() for row in X
        )
    return [hashlib.blake2b(payload, digest_size=12).digest() for payload in payloads]


def _encode_rows(frame: pl.DataFrame) -> Array:
    """Return an integer code for each distinct row of `frame`."""
    return frame.hash_rows().rank("dense").to_numpy()


def _build_sparse_feature_matrix(train: RowContainer, test: RowContainer) -> FeatureMatrix:
    """Return the first stored values of each row, keyed by the row's column indices."""
    from scipy.sparse import vstack

    matrix = vstack([train, test], format="csr").sorted_indices()
    offsets = matrix.indptr[:-1, None] + np.arange(min(MAX_SPARSE_VALUES, np.diff(matrix.indptr).max()))
    values = np.where(offsets < matrix.indptr[1:, None], matrix.data.take(offsets, mode="clip"), 0)
    sparsity_patterns = pl.Series(_hash_rows(matrix.astype(bool)))
    return FeatureMatrix(values, _encode_rows(sparsity_patterns.to_frame()))


def _build_feature_matrix(combined: pl.DataFrame, train: RowContainer, test: RowContainer) -> FeatureMatrix | None:
    """Return the training rows and then the test rows, or None if they have no floating-point features.

    `combined` has the same rows as a table, or has no columns if they cannot be converted to one.
    """
    keys = np.zeros(count_rows(train) + count_rows(test), np.uint32)
    if combined.width:
        float_columns = combined.select(pl.selectors.float())
        other_columns = combined.drop(float_columns.columns)
        if not float_columns.width:
            return None
        values = float_columns.to_numpy(order="c")
        return FeatureMatrix(values, _encode_rows(other_columns) if other_columns.width else keys)
    if hasattr(train, "tocsr") and hasattr(test, "tocsr"):
        has_floats = any(hasattr(X, "dtype") and X.dtype.kind == "f" for X in (train, test))
        return _build_sparse_feature_matrix(train, test) if has_floats else None
    arrays = [to_array(X) for X in (train, test) if hasattr(X, "__array__")]
    if len(arrays) < 2 or arrays[0].shape[1:] != arrays[1].shape[1:] or np.result_type(*arrays).kind != "f":
        return None
    return FeatureMatrix(np.concatenate(arrays, dtype=np.float32).reshape(len(keys), -1), keys)


def _is_explained_by_collisions(train_frame: pl.DataFrame, test_count: int, copy_count: int) -> bool:
    """Return whether independent draws of each column's values often give `copy_count` test rows that match."""
    from scipy.special import pdtrc

    train_count = train_frame.height
    if not (copy_count and train_frame.width and train_count > 1):
        return False
    value_counts = (column.unique_counts().to_numpy().astype(np.float64) for column in train_frame)
    # These are unbiased, so a column of distinct values has the probability 0.
    match_probabilities = [counts @ (counts - 1) / (train_count * (train_count - 1)) for counts in value_counts]
    expected_count = -test_count * np.expm1(-train_count * np.prod(match_probabilities))
    return bool(pdtrc(copy_count - 1, expected_count) > _MIN_COLLISION_P_VALUE)


def _count_duplicate_rows(combined: pl.DataFrame, train: RowContainer, test: RowContainer) -> _RowOverlap:
    """Count the rows of `test` that equal a row of `train` in the columns of `combined`, exactly or after rounding."""
    train_count, test_count = count_rows(train), count_rows(test)
    features = _build_feature_matrix(combined, train, test)
    combined = combined.with_columns(pl.col(pl.Float64).cast(pl.Float32))  # to match copies in single precision
    keys = combined.hash_rows() if combined.width else pl.Series([*_hash_rows(train), *_hash_rows(test)])
    train_keys, test_keys = keys[:train_count], keys[train_count:]
    is_copy = test_keys.is_in(train_keys.implode()).to_numpy()
    copy_count = int(is_copy.sum())
    if features is not None:
        distinct_train_rows = features.take(np.flatnonzero(train_keys.is_first_distinct().to_numpy()))
        unmatched_test_rows = features.take(train_count + np.flatnonzero(~is_copy))
        if rounded_count := count_rounded_copies(distinct_train_rows, unmatched_test_rows):
            return _RowOverlap(copy_count + rounded_count, False)
    # With a few low-cardinality features, rows repeat by chance at the same rate as within the training data.
    match_rates = [((column.unique_counts().to_numpy() / train_count) ** 2).sum() for column in combined[:train_count]]
    collision_rate = np.prod(match_rates) if match_rates else 0
    train_duplicate_rate = train_keys.is_duplicated().to_numpy().mean()
    min_copy_rate = compute_wilson_interval(np.array(copy_count / test_count), np.array(test_count), 3)[0]
    is_by_chance = copy_count > 0 and collision_rate * train_count > 0.01 and min_copy_rate <= train_duplicate_rate
    is_by_chance = is_by_chance or _is_explained_by_collisions(combined[:train_count], test_count, copy_count)
    return _RowOverlap(copy_count, bool(is_by_chance))


def _measure_row_overlap(model: object, train: RowContainer, test: RowContainer) -> _RowOverlap:
    """Count duplicates, including rows that differ only in an identifier or in columns that `model` does not use."""
    train_frame = build_feature_table(train).frame
    combined = concatenate_features(train_frame, build_feature_table(test).frame)
    feature_names = map(str, get_column_names(select_recorded_features(combined, model)))
    features = combined[list(feature_names)].drop(find_id_columns(train_frame), strict=False)
    if 0 < features.width < combined.width:
        overlap = _count_duplicate_rows(features, train, test)
        if not overlap.is_by_chance:
            return overlap
    return _count_duplicate_rows(combined, train, test)


def _count_shared_units(train: RowContainer | None, test: RowContainer | None) -> int | None:
    if train is None or test is None:
        return None
    train_units, test_units = (
        {*map(canonicalize_label, pl.Series(to_column_values(units, "unit")).unique())} for units in (train, test)
    )
    return len(train_units & test_units)


def measure_overlap(
    model: object, train: DataSplit, test: DataSplit, unit_columns: Sequence[str]
) -> tuple[TrainingOverlap, list[Finding]]:
    """Return the numbers of test rows and units that are in `train`, and a finding unless chance explains them."""
    row_count, is_by_chance = _measure_row_overlap(model, train.X, test.X)
    unit_count = _count_shared_units(train.units, test.units)
    phrases, findings = [], []
    if row_count and not is_by_chance:
        phrases.append(f"{row_count:,} of {format_plural(count_rows(test.X), 'test row')}")
    if unit_count:
        phrases.append(format_plural(unit_count, "test unit"))
    if phrases:
        message = f"The training data also has {' and '.join(phrases)}, so the metrics are probably optimistic."
        action = "Split by unit" if unit_count else "Deduplicate the rows before splitting"
        columns = list(unit_columns) if unit_count else []
        remedy = f"{action}, then train and evaluate again."
        findings.append(Finding("train_test_overlap", message, remedy, columns=columns))
    return TrainingOverlap(rows=row_count, by_chance=is_by_chance, units=unit_count), findings

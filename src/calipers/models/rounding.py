"""Find test rows that equal a training row after one side was rounded.

A nearest-neighbour search in a random projection proposes one training row for each test row. The pair matches if
each value differs by at most half a unit in the last decimal place of the less precise one.
"""

from typing import NamedTuple

import numpy as np

from calipers.arrays import Array
from calipers.inference.intervals import compute_wilson_interval

MAX_DECIMALS = 12
PROJECTION_DIMENSIONS = 8
SEARCH_RADIUS = 0.25  # In units of each column's scale.
SIGNIFICANCE_LEVEL = 0.001
CHUNK_VALUE_COUNT = 1_000_000
_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


class FeatureMatrix(NamedTuple):
    values: Array  # The floating-point features: (rows, columns).
    keys: Array  # An integer code for the remaining features, which must be equal.

    def take(self, indices: Array) -> FeatureMatrix:
        return FeatureMatrix(self.values[indices], self.keys[indices])


def _make_row_chunks(values: Array) -> list[slice]:
    step = max(1, CHUNK_VALUE_COUNT // values.shape[1])
    return [slice(start, start + step) for start in range(0, len(values), step)]


def _replace_non_finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0).astype(np.float64)


def _compute_tolerance(values: Array) -> Array:
    """Return the largest error that rounding to each value's number of decimals, and to float32, can cause."""
    values = np.clip(_replace_non_finite(values), -1e30, 1e30)
    float32_error = abs(values) * _FLOAT32_EPSILON
    half_unit = np.zeros(values.shape)
    for decimals in range(MAX_DECIMALS, -1, -1):
        half_unit[abs(values - values.round(decimals)) <= float32_error / 2] = 0.5 * 10.0**-decimals
    return half_unit + float32_error


def _match_pairs(first: FeatureMatrix, second: FeatureMatrix, min_tolerance: Array | float = 0.0) -> Array:
    """Return whether each row of `first` matches the same row of `second`."""
    matches = first.keys == second.keys
    for rows in _make_row_chunks(first.values):
        left, right = first.values[rows], second.values[rows]
        tolerance = np.maximum(np.maximum(_compute_tolerance(left), _compute_tolerance(right)), min_tolerance)
        matches[rows] &= np.isclose(left, right, rtol=0, atol=tolerance, equal_nan=True).all(1)
    return matches


def _project_rows(matrix: FeatureMatrix, projection: Array) -> Array:
    chunks = [_replace_non_finite(matrix.values[rows]) @ projection for rows in _make_row_chunks(matrix.values)]
    return np.column_stack([np.concatenate(chunks), matrix.keys])


def _sample_row_indices(values: Array) -> Array:
    """Return up to 2,000 row indices in a fixed random order."""
    count = min(len(values), max(20, min(2_000, CHUNK_VALUE_COUNT // values.shape[1])))
    return np.random.default_rng(0).choice(len(values), count, replace=False)


def count_rounded_copies(train: FeatureMatrix, test: FeatureMatrix) -> int:
    """Return how many rows of `test` match a row of `train`, or 0 if chance explains that many.

    The rows of `train` must be distinct, and `test` must have no exact copy of them.
    """
    from scipy.spatial import KDTree
    from scipy.special import bdtrc

    if not (train.values.size and test.values.size):
        return 0
    sample_indices = _sample_row_indices(train.values)
    samples = [
        _replace_non_finite(train.values[sample_indices]),
        _replace_non_finite(test.values[_sample_row_indices(test.values)]),
    ]
    # Rounding can remove most of a column's variance, so the scale is also at least a few rounding errors.
    deviation = np.clip(samples[0], -1e100, 1e100).std(0)
    scale = np.max([deviation, *(5 * np.median(_compute_tolerance(sample), 0) for sample in samples)], 0)
    scale[scale == 0] = 1
    projection = np.random.default_rng(0).normal(size=(len(scale), PROJECTION_DIMENSIONS))
    projection /= scale[:, None] * np.sqrt(len(scale))
    tree = KDTree(_project_rows(train, projection), balanced_tree=False)

    def find_matches(rows: FeatureMatrix, rank: int, min_tolerance: Array | float = 0.0) -> tuple[Array, Array]:
        """Return the indices in `rows` that match their `rank`-th nearest training row, and that row's index."""
        points = _project_rows(rows, projection)
        neighbors = tree.query(points, [rank], distance_upper_bound=SEARCH_RADIUS, p=np.inf)[1][:, 0]
        candidates = np.flatnonzero(neighbors < tree.n)
        matches = candidates[_match_pairs(rows.take(candidates), train.take(neighbors[candidates]), min_tolerance)]
        return matches, neighbors[matches]

    copies, originals = find_matches(test, 1)
    if not len(copies):
        return 0
    pairs = test.values[copies[: len(sample_indices)]], train.values[originals[: len(sample_indices)]]
    tolerance = np.median(np.maximum(*map(_compute_tolerance, pairs)), 0)
    # The chance rate is the larger of two estimates. The first assumes independent columns.
    pair_rate = (abs(samples[0] - np.roll(samples[0], 1, 0)) <= tolerance).mean(0)
    chance_rate = tree.n * np.prod(np.maximum(pair_rate, tolerance / np.maximum(deviation, tolerance)))
    # The second is the rate at which training rows match each other, which allows for dependent columns.
    if internal_count := len(find_matches(train.take(sample_indices), 2, tolerance)[0]):
        sample_count = np.array(len(sample_indices))
        chance_rate = max(chance_rate, compute_wilson_interval(internal_count / sample_count, sample_count, 3)[1])
    p_value = bdtrc(len(copies) - 1, len(test.keys), min(1.0, chance_rate))
    return len(copies) if p_value < SIGNIFICANCE_LEVEL else 0

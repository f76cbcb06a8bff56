"""The array type, and arithmetic that represents an undefined result as NaN."""

from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
type Numeric = Array | np.number | float

# The relative difference between sums of the same weights in different orders.
ROUNDING_TOLERANCE = 1e-12


class Sliceable(Protocol):
    """An array, a series, a frame or a list."""

    def __len__(self) -> int: ...

    def __getitem__(self, key: slice, /) -> Self: ...


def divide_or_nan(numerator: Numeric, denominator: Numeric) -> Array:
    """Return `numerator / denominator`, with NaN where `denominator` is zero."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


def subtract_with_tolerance(total: Array | float, part: Array | float) -> Array:
    """Return `total - part`, with exactly zero where they differ only by rounding error."""
    difference = total - part
    return difference * (np.abs(difference) > ROUNDING_TOLERANCE * np.abs(total))


def sample_strided[T: Sliceable](values: T, target_count: int) -> T:
    """Return about `target_count` evenly spaced rows of `values`, or all of them if there are fewer."""
    return values[:: max(1, len(values) // target_count) | 1]


def sample_indices(row_count: int, sample_size: int, seed: int) -> Array:
    """Return the sorted indices of a random sample of at most `sample_size` out of `row_count` rows."""
    return np.sort(np.random.default_rng(seed).choice(row_count, min(row_count, sample_size), replace=False))


def split_columns(matrix: Array) -> list[Array]:
    return [matrix[:, index] for index in range(matrix.shape[1])]


def sum_nested(*operands: Any) -> Any:
    """Return the sum of `operands`, itemwise for tuples and lists. Shorter vectors are padded with zeros."""
    total = operands[0]
    if isinstance(total, tuple | list):
        return type(total)(sum_nested(*items) for items in zip(*operands, strict=True))
    for operand in operands[1:]:
        if np.ndim(total) == 1 and len(total) != len(operand):
            length = max(len(total), len(operand))
            total, operand = (np.pad(vector, (0, length - len(vector))) for vector in (total, operand))
        total = total + operand
    return total


def concatenate_nested(*operands: Any) -> Any:
    """Return the concatenation of arrays, series or frames, itemwise for tuples of them."""
    if isinstance(operands[0], tuple):
        return tuple(concatenate_nested(*items) for items in zip(*operands, strict=True))
    if isinstance(operands[0], np.ndarray):
        return np.concatenate(operands)
    import polars as pl

    return pl.concat(operands)

"""Operations on the containers that models take: arrays, lists, data frames, sparse matrices and tensors."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from calipers.arrays import Array
from calipers.errors import InputError, format_list


class RowContainer(Protocol):
    """The user's features, truth or units, with one item for each row. Other capabilities are found by `hasattr`."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[object]: ...

    def __getitem__(self, key: Any, /) -> Any: ...


class DataSplit(NamedTuple):
    """The training rows or the test rows."""

    X: RowContainer
    y: RowContainer | None
    units: RowContainer | None

    def take(self, indices: Array) -> DataSplit:
        return DataSplit(take_rows(self.X, indices), *(take_optional_rows(v, indices) for v in (self.y, self.units)))


def count_rows(values: RowContainer) -> int:
    return int(values.shape[0]) if hasattr(values, "shape") else len(values)


def take_rows(values: RowContainer, indices: Array | slice) -> RowContainer:
    """Return the rows of `values` at the positions `indices`, in the same kind of container."""
    if hasattr(values, "iloc"):
        return values.iloc[indices]
    if isinstance(values, list | tuple) and not isinstance(indices, slice):
        return [values[index] for index in indices]
    return (values.tocsr() if hasattr(values, "tocsr") else values)[indices]


def take_optional_rows(values: RowContainer | None, indices: Array) -> RowContainer | None:
    return None if values is None else take_rows(values, indices)


def get_column_names(X: object) -> list[Hashable]:
    """Return the column names of a data frame, or an empty list for any other `X`."""
    return list(getattr(X, "columns", ()))


def select_columns(X: RowContainer, names: Sequence[Hashable]) -> RowContainer:
    """Return the columns `names` of `X` in that order, or `X` itself if it has exactly those."""
    column_names = get_column_names(X)
    if missing_names := [name for name in names if name not in column_names]:
        raise InputError(
            f"The features lack {format_list(missing_names)}.",
            f"They have {format_list(column_names, 30)}.",
            code="missing_feature",
        )
    return X if list(names) == column_names else X[list(names)]


def to_array(values: object) -> Array:
    """Convert a tensor on any device, a sparse matrix or a sequence to a NumPy array."""
    if hasattr(values, "detach") and hasattr(values, "is_floating_point"):
        tensor = values.detach().cpu()
        values = tensor.double() if values.is_floating_point() else tensor
    if isinstance(values, list) and values and isinstance(values[0], list | set | tuple):
        is_ragged = len(set(map(len, values))) > 1
        return np.fromiter(values, object, len(values)) if is_ragged else np.asarray(values)
    return values.toarray() if hasattr(values, "toarray") else np.asarray(values)


def is_single_target(y: RowContainer | None) -> bool:
    """Return whether each row of `y` has exactly one label or number."""
    if y is None:
        return False
    shape = getattr(y, "shape", None)
    return shape[1:] in ((), (1,)) if shape else not isinstance(y[0], list | set | tuple)

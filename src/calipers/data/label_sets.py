"""Operations on a set of labels for each row, in either of two layouts.

A dense matrix has a 0/1 column for each label. A sparse matrix has the codes of each row's labels, padded with -1. Its
dtype is structured, so that arithmetic that is meant for a dense matrix raises an error. Both are indexed by row.
"""

import numpy as np

from calipers.arrays import Array
from calipers.errors import InputError, format_plural

MAX_DENSE_CELLS = 2 * 10**9
MIN_SPARSE_CELLS = 1 << 22  # rows times labels; a smaller matrix is dense
_SPARSE_DTYPE = np.dtype([("code", np.int32)])
_MIN_SPARSE_WIDTH = 4

type LabelCells = tuple[Array, Array]  # the row index and the code of each label of each row


def is_sparse(matrix: Array) -> bool:
    return matrix.dtype == _SPARSE_DTYPE


def _build_dense(cells: LabelCells, shape: tuple[int, int]) -> Array:
    if shape[0] * shape[1] > MAX_DENSE_CELLS:
        raise InputError(
            f"There are {format_plural(shape[1], 'label')} on {format_plural(shape[0], 'row')}. With scores, a custom "
            f"metric, partitions or very long lists, rows times labels can be at most {MAX_DENSE_CELLS:,}.",
            "Evaluate a sample of the rows.",
            code="limit_exceeded",
        )
    matrix = np.zeros(shape, np.uint8, order="F")
    matrix[cells] = 1
    return matrix


def _build_sparse(cells: LabelCells, shape: tuple[int, int], width: int) -> Array:
    keys = np.sort(cells[0] * shape[1] + cells[1])
    row_indices, codes = np.divmod(keys[np.diff(keys, prepend=-1) > 0], shape[1])  # a list may repeat a label
    matrix = np.full((shape[0], width), -1, np.int32, order="F")
    matrix[row_indices, np.arange(len(codes)) - row_indices.searchsorted(row_indices)] = codes
    return matrix.view(_SPARSE_DTYPE)


def build_label_sets(cell_lists: list[LabelCells], shape: tuple[int, int], allows_sparse: bool) -> list[Array]:
    """Return a matrix for each of `cell_lists`, for `shape` (rows, labels). They all have the smaller layout."""
    max_length = max(int(np.bincount(row_indices).max(initial=0)) for row_indices, _ in cell_lists)
    # A power of two, so that two models usually have the same width.
    width = 1 << (max(max_length, _MIN_SPARSE_WIDTH) - 1).bit_length()
    if allows_sparse and shape[0] * shape[1] >= MIN_SPARSE_CELLS and width * _SPARSE_DTYPE.itemsize < shape[1]:
        return [_build_sparse(cells, shape, width) for cells in cell_lists]
    return [_build_dense(cells, shape) for cells in cell_lists]


def repeat_label_set(is_member: Array, like: Array) -> Array:
    """Return a read-only matrix of the shape and layout of `like`, in which every row has the labels of `is_member`.

    A sparse matrix is wider than `like` if those labels do not fit.
    """
    if not is_sparse(like):
        return np.broadcast_to(is_member.astype(np.uint8), like.shape)
    codes = np.flatnonzero(is_member)
    row = np.pad(codes.astype(np.int32), (0, max(0, like.shape[1] - len(codes))), constant_values=-1)
    return np.broadcast_to(row.view(_SPARSE_DTYPE), (len(like), len(row)))


def find_cells(matrix: Array) -> LabelCells:
    """Return the row index and the code of every label in `matrix`, in no particular order."""
    is_present = matrix["code"] >= 0 if is_sparse(matrix) else matrix.view(bool)
    column_indices, row_indices = np.divmod(np.flatnonzero(is_present.T), max(1, len(matrix)))
    return row_indices, matrix["code"][row_indices, column_indices] if is_sparse(matrix) else column_indices


def to_dense(matrix: Array, label_count: int) -> Array:
    """Return `matrix` in the dense layout. Any array that is not sparse is returned as it is."""
    return _build_dense(find_cells(matrix), (len(matrix), label_count)) if is_sparse(matrix) else matrix


def intersect_label_sets(first: Array, second: Array) -> Array:
    """Return each row's labels that are in both `first` and `second`, which have the same layout."""
    if not is_sparse(first):
        return np.bitwise_and(first, second, order="F")
    codes = np.sort(np.concatenate([first["code"], second["code"]], 1), 1)
    return np.where(codes[:, 1:] == codes[:, :-1], codes[:, 1:], np.int32(-1)).view(_SPARSE_DTYPE)


def count_by_row(matrix: Array) -> Array:
    """Return the number of labels in each row of `matrix`, in the smallest unsigned type that holds any."""
    is_present = (
        matrix["code"] >= 0 if is_sparse(matrix) else np.asfortranarray(matrix)
    )  # sums along a short axis are slow
    return is_present.sum(1, dtype=np.min_scalar_type(matrix.shape[1]))


def sum_by_row(matrix: Array, label_values: Array) -> Array:
    """Return each row's sum of `label_values` over its labels."""
    if is_sparse(matrix):
        return np.append(label_values, 0)[matrix["code"]].sum(1)
    return np.einsum("ij,j->i", matrix, label_values)  # a matrix product would convert all of `matrix` first


def count_differences(first: Array, second: Array) -> Array:
    """Return the number of labels that each row has in only one of `first` and `second`."""
    if not is_sparse(first):
        return count_by_row(np.not_equal(first, second, order="F"))
    shared_counts = count_by_row(intersect_label_sets(first, second)).astype(np.int32)
    return (count_by_row(first) - shared_counts) + (count_by_row(second) - shared_counts)


def sum_by_label(matrix: Array, label_count: int, weight: Array | None = None) -> Array:
    """Return the weight of the rows that have each label, or their count if `weight` is None."""
    if is_sparse(matrix):
        row_indices, codes = find_cells(matrix)
        return np.bincount(codes, None if weight is None else weight[row_indices], label_count)
    return np.array([np.count_nonzero(column) if weight is None else (weight * column).sum() for column in matrix.T])


def has_label(matrix: Array, code: int) -> Array:
    """Return the mask of the rows of `matrix` that have the label `code`."""
    return (matrix["code"] == code).any(1) if is_sparse(matrix) else matrix[:, code] > 0

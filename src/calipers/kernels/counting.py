"""Weighted counts of code pairs, and column sums by key."""

import numpy as np

from calipers.arrays import Array, concatenate_nested
from calipers.kernels.jit import compile_kernel
from calipers.kernels.threads import CHUNK_ROW_COUNT, make_chunk_slices, parallel_map
from calipers.partitioned.operations import is_partitioned, map_reduce, sum_over_partitions

_MAX_DENSE_CELLS = 1 << 22


@compile_kernel
def _add_pairs(first_codes: Array, second_codes: Array, weight: Array | None, out: Array) -> None:
    # Adjacent rows update separate copies of the table, so no addition depends on the previous one.
    lane_mask = len(out) - 1
    for i in range(len(first_codes)):
        out[np.uint64(i & lane_mask), np.uint64(first_codes[i]), np.uint64(second_codes[i])] += (
            1 if weight is None else weight[i]
        )


@sum_over_partitions
def compute_crosstab(
    first_codes: Array, second_codes: Array, shape: tuple[int, int], weight: Array | None = None
) -> Array:
    """Return the total `weight` of each pair of codes as a dense table. The codes must be within `shape`."""
    cell_count = shape[0] * shape[1]

    def count_chunk(chunk: slice) -> Array:
        out = np.zeros((4 if cell_count <= 256 else 1, *shape), np.int64 if weight is None else np.float64)
        _add_pairs(first_codes[chunk], second_codes[chunk], None if weight is None else weight[chunk], out)
        return out.sum(0, dtype=np.float64)

    chunks = make_chunk_slices(len(first_codes), max(8 * CHUNK_ROW_COUNT, 16 * cell_count))
    return sum(parallel_map(count_chunk, chunks), np.zeros(shape))


@compile_kernel
def _add_rows(keys: Array, row_indices: Array | None, values: Array, out: Array) -> None:
    for i in range(len(keys)):
        key, row = np.uint64(keys[i]), np.uint64(i if row_indices is None else row_indices[i])
        for k in range(values.shape[1]):
            out[key, k] += values[row, k]


def sum_columns_by_key(keys: Array, key_count: int, values: Array, row_indices: Array | None = None) -> Array:
    """Return the sum of each column of `values` for each key, with shape (columns, key_count).

    `keys` are below `key_count`, and belong to the rows at `row_indices`, or to all rows if that is None.
    """
    if len(values) <= CHUNK_ROW_COUNT // 4:  # too few rows to justify importing Numba
        selected = values if row_indices is None else values[row_indices]
        return np.array([np.bincount(keys, column, key_count) for column in selected.T])
    out = np.zeros((key_count, values.shape[1]))
    _add_rows(keys, row_indices, values, out)
    return out.T.copy()


def compute_sparse_crosstab(
    first_codes: Array, second_codes: Array, shape: tuple[int, int], weight: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return the first codes, second codes and total weights of the pairs that occur, in lexicographic order."""
    if is_partitioned(first_codes):

        def merge_crosstabs(*tables: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            i, j, weights = concatenate_nested(*tables)
            return compute_sparse_crosstab(i, j, shape, weights)

        return map_reduce(compute_sparse_crosstab, first_codes, second_codes, shape, weight, merge=merge_crosstabs)
    if shape[0] * shape[1] <= min(_MAX_DENSE_CELLS, 16 * len(first_codes)):
        table = compute_crosstab(first_codes, second_codes, shape, weight)
        i, j = np.nonzero(table)
        return i, j, table[i, j]
    keys = first_codes.astype(np.int64) * shape[1] + second_codes
    counts: Array
    if weight is None:
        keys, counts = np.unique(keys, return_counts=True)
    else:
        keys, inverse = np.unique(keys, return_inverse=True)
        counts = np.bincount(inverse, weight)
    return keys // shape[1], keys % shape[1], counts.astype(np.float64)

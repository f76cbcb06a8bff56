"""Kernels that sort, rank and bin scores."""

import numpy as np

from calipers.arrays import Array
from calipers.kernels.jit import compile_kernel
from calipers.kernels.threads import make_chunk_slices, parallel_map

_GRID_CELL_COUNT = 1 << 13
_MIN_PACKED_SORT_LENGTH = 1 << 13
_SIGNS = np.sign(np.arange(8.0) - np.arange(8.0)[:, None])


@compile_kernel
def partition_by_code(values: Array, codes: Array, code: int, out: Array) -> int:
    """Write the `values` whose code is `code` to the front of `out`, and the others to the back.

    Return the number of values at the front.
    """
    front, back = 0, len(values) - 1
    for i in range(len(values)):
        # Writing to both ends and advancing one index avoids an unpredictable branch.
        out[front] = out[back] = values[i]
        is_match = int(codes[i] == code)
        front += is_match
        back -= 1 - is_match
    return front


@compile_kernel
def sum_merged_ranks(
    chunk: Array,
    start: int,
    positives: Array,
    negatives: Array,
    weights: Array | None,
    positive_sums: Array | None,
    negative_sums: Array | None,
    totals: tuple[float, float, float],
) -> tuple[float, float]:
    """Return the concordant pairs and the sum of precisions of `chunk`, the sorted `positives` from the index `start`.

    `weights` are the positives'. The sums are cumulative weights from 0. Each is None where all weights are 1.
    `totals` has the weight of the negatives in lower ranges, and of the positives and the negatives in the others.
    """

    def count_smaller(values: Array, value: float) -> int:
        low, high = 0, len(values)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if values[middle] < value else (low, middle)
        return low

    lower_negatives, positive_total, negative_total = totals
    left = right = count_smaller(negatives, chunk[0])
    rank, pairs, precisions = count_smaller(positives, chunk[0]), 0.0, 0.0
    for i in range(len(chunk)):
        value = chunk[i]
        if i and value != chunk[i - 1]:
            rank, left = start + i, right
        while left < len(negatives) and negatives[left] < value:
            left += 1
        right = max(right, left)
        while right < len(negatives) and negatives[right] == value:
            right += 1
        weight = 1.0 if weights is None else weights[start + i]
        true_positives = positive_total - (rank if positive_sums is None else positive_sums[rank])
        below = left if negative_sums is None else negative_sums[left]
        at_or_below = right if negative_sums is None else negative_sums[right]
        pairs += weight * (lower_negatives + (below + at_or_below) / 2)
        precisions += weight * (true_positives / max(true_positives + (negative_total - below), 1e-300))
    return pairs, precisions


@compile_kernel
def compute_concordance(sorted_values: Array, levels: Array, weight: Array, tree: Array, out: Array) -> None:
    """Fill `out` with each row's concordant minus discordant weight, and the weight of its ties in `sorted_values`.

    The rows are sorted by one variable, `sorted_values`, and `levels` has the dense ranks of the other variable.
    `tree` starts as zeros, with a row for each octal digit of a level. A level's entries, one in each row, sum to
    the accumulated weight of lower levels minus that of higher levels.
    """

    def sum_signed_weights(level: int) -> float:
        total = 0.0
        for digit in range(len(tree)):
            total += tree[digit, level >> 3 * digit]
        return total

    start = 0
    for end in range(1, len(sorted_values) + 1):
        if end < len(sorted_values) and sorted_values[end] == sorted_values[start]:
            continue
        tie_weight = 0.0
        for i in range(start, end):
            out[0, i], tie_weight = sum_signed_weights(levels[i]), tie_weight + weight[i]
        for i in range(start, end):
            for digit in range(len(tree)):
                node, row_weight = levels[i] >> 3 * digit, weight[i]
                for k in range(8):
                    tree[digit, np.uint64((node & -8) + k)] += row_weight * _SIGNS[node & 7, k]
        for i in range(start, end):
            out[0, i], out[1, i] = out[0, i] + sum_signed_weights(levels[i]), tie_weight
        start = end
    for i in range(len(sorted_values)):
        out[0, i] -= sum_signed_weights(levels[i])


def sort_with_indices(values: Array) -> tuple[Array, Array]:
    """Return `values` in ascending order, and their original indices.

    `sort` is several times faster than `argsort`, so each index is packed into the low bits of its value.
    """
    if len(values) < _MIN_PACKED_SORT_LENGTH:
        return values[order := np.argsort(values)], order
    index_mask = (1 << len(values).bit_length()) - 1
    order = values.astype(np.float64).view(np.int64)
    for chunk in make_chunk_slices(len(order)):
        keys = order[chunk]
        keys ^= (keys >> 63) & np.iinfo(np.int64).max  # viewed as integers, negative floats sort in reverse
        keys &= ~index_mask
        keys |= np.arange(chunk.start, chunk.start + len(keys))
    order.sort()
    order &= index_mask
    values = values.take(order)
    if (values[1:] >= values[:-1]).all():
        return values, order
    correction = np.argsort(values, kind="stable")  # fast, because the values are nearly sorted
    values = values.take(correction)
    return values, order.take(correction)


def compute_dense_ranks(values: Array) -> tuple[Array, Array]:
    """Return the distinct `values` in ascending order, and each row's index among them."""
    values, order = sort_with_indices(values)
    is_distinct = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], is_distinct[1:])
    if not is_distinct.all():
        values = values[is_distinct]
    ranks = np.empty(len(order), np.int32 if len(order) < 2**31 else np.intp)
    is_distinct[:1] = False
    ranks[order] = is_distinct.cumsum(dtype=ranks.dtype)
    return values, ranks


def find_bin_indices(values: Array, edges: Array) -> Array:
    """Return each value's bin among the sorted, distinct `edges`: 2i + 1 on edge i, and 2i just below it.

    Binary search is slow on unsorted values, so it is used only for those whose cell in a fine grid contains an edge.
    """
    cell_count, padded_edges = min(len(values), _GRID_CELL_COUNT), np.append(edges, np.inf)
    low, high = (float(edges[0]), float(edges[-1])) if len(edges) else (0, 0)
    scale = cell_count / (high - low) if 1e-290 < high - low < np.inf else 0

    def find_cell_indices(points: Array) -> Array:
        return ((points.clip(low, high) - low) * scale).astype(np.intp) if scale else np.zeros(len(points), np.intp)

    edge_counts = np.bincount(find_cell_indices(edges), minlength=cell_count + 1)
    table, out = np.where(edge_counts, -1, 2 * edge_counts.cumsum()), np.empty(len(values), np.intp)

    def fill_chunk(chunk: slice) -> None:
        bins = table.take(find_cell_indices(values[chunk]), out=out[chunk], mode="clip")
        unresolved_indices = np.flatnonzero(bins < 0) + chunk.start
        unresolved_values = values[unresolved_indices]
        edge_indices = np.searchsorted(edges, unresolved_values)
        out[unresolved_indices] = 2 * edge_indices + (padded_edges[edge_indices] == unresolved_values)

    parallel_map(fill_chunk, make_chunk_slices(len(values)))
    return out


def find_range_indices(values: Array, edges: Array) -> Array:
    """Return, for each of `values`, the number of `edges` that are less than or equal to it."""
    return (find_bin_indices(values, edges) + 1) >> 1

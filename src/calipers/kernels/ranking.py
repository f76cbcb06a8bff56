"""Kernels of the rank statistics of groups."""

import numpy as np

from calipers.arrays import Array
from calipers.kernels.jit import compile_kernel


@compile_kernel
def sum_complement_ranks(
    scores: Array,
    counts: Array,
    positive_total: float,
    negative_total: float,
    positives: Array,
    positive_sums: Array,
    negatives: Array,
    negative_sums: Array,
) -> tuple[float, float]:
    """Return the weight of the concordant pairs and the sum of the precisions of the rows that are not in a group.

    `scores` are the distinct, ascending scores of all positives. The columns of `counts` have the weights of all rows
    relative to each: the positives at it, the positives below it, the negatives below it, and the negatives at or
    below it. A last row has the weight of all positives.
    `positive_total` and `negative_total` are the complement's total weights.

    `positives` and `negatives` are the group's ascending scores, followed by infinity. `positive_sums` and
    `negative_sums` have the group's weight before each of them.
    """
    concordant_pairs = precision_sum = 0.0
    positive_index = negative_index = 0
    group_positives, group_negatives, next_score = positive_sums[0], negative_sums[0], min(positives[0], negatives[0])
    for i in range(len(scores)):
        score, positives_at = scores[i], counts[i, 0]
        positives_at_or_above = positive_total - counts[i, 1] + group_positives
        negatives_below = counts[i, 2] - group_negatives
        if score >= next_score:  # for a small group this is rare
            while positives[positive_index] <= score:
                positive_index += 1
            while negatives[negative_index] < score:
                negative_index += 1
            negatives_below = counts[i, 2] - negative_sums[negative_index]
            while negatives[negative_index] == score:
                negative_index += 1
            positives_at -= positive_sums[positive_index] - group_positives
            group_positives, group_negatives = positive_sums[positive_index], negative_sums[negative_index]
            next_score = min(positives[positive_index], negatives[negative_index])
            if positives_at <= 1e-12 * counts[i + 1, 1]:  # only a rounding error remains
                continue
        predicted_positives = positives_at_or_above + max(negative_total - negatives_below, 0.0)
        concordant_pairs += positives_at * (negatives_below + counts[i, 3] - group_negatives)
        precision_sum += positives_at * positives_at_or_above / max(predicted_positives, 1e-300)
    return concordant_pairs / 2, precision_sum


@compile_kernel
def add_to_histograms(
    bins: Array, cells: Array, weight: Array | None, group_codes: Array, bin_tables: Array, out: Array
) -> None:
    """Add each row's `weight` to `out[group, bin_tables[group, bin], cell]`, unless its group is out of bounds."""
    for i in range(len(bins)):
        group = np.uint64(group_codes[i])
        if group < len(out):
            out[group, bin_tables[group, np.uint64(bins[i])], np.uint64(cells[i])] += 1 if weight is None else weight[i]


@compile_kernel
def sum_binned_ranks(histograms: Array, out: Array) -> None:
    """Fill the zeros in `out` with the concordant weight, the sum of the precisions, the positives and the negatives.

    `histograms` has the shape (ascending bins, negatives and positives, histograms). Each step works on all histograms.
    """
    concordant_pairs, precision_sum, positive_total, negative_total = out[0], out[1], out[2], out[3]
    for index in range(len(histograms) - 1, -1, -1):
        negatives, positives = histograms[index, 0], histograms[index, 1]
        concordant_pairs += negatives * (positive_total + positives / 2)
        positive_total += positives
        negative_total += negatives
        precision_sum += positives * positive_total / np.maximum(positive_total + negative_total, 1e-300)

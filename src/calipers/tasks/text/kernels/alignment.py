"""Bit-parallel common subsequences and edit distances, with a bit for each token in a stripe of the reference.

`match_masks` has an entry for each token ID, which is zero on entry and on return. While a stripe is processed, it
has a set bit for each position of that token in the stripe.
"""

import numpy as np

from calipers.arrays import Array
from calipers.kernels.jit import compile_kernel

STRIPE_BITS = 62  # so that a sum's carry fits in a signed 64-bit integer
_STRIPE_MASK = (1 << STRIPE_BITS) - 1


@compile_kernel
def compute_lcs_lengths(tokens: Array, bounds: Array, match_masks: Array) -> Array:
    """Return the length of the longest common subsequence with each reference (Crochemore and others, 2001)."""
    lengths = np.empty((len(bounds) - 1, bounds.shape[1]), np.int64)
    carries = np.empty(len(tokens), np.uint8)
    for row in range(bounds.shape[1]):
        for text in range(1, len(bounds)):
            reference_start, reference_end, length = bounds[text, row, 0], bounds[text, row, 1], 0
            for stripe_start in range(reference_start, reference_end, STRIPE_BITS):
                width = min(STRIPE_BITS, reference_end - stripe_start)
                for bit in range(width):
                    match_masks[tokens[np.uint64(stripe_start + bit)]] |= 1 << bit
                state, length = _STRIPE_MASK, 0  # a set bit is a token that does not extend the subsequence
                for index in range(bounds[0, row, 0], bounds[0, row, 1]):
                    matches = state & match_masks[tokens[np.uint64(index)]]
                    total = (
                        state + matches + (np.int64(carries[np.uint64(index)]) if stripe_start > reference_start else 0)
                    )
                    state = (total | (state - matches)) & _STRIPE_MASK
                    carries[np.uint64(index)] = total >> STRIPE_BITS
                    length += total >> STRIPE_BITS  # each carry out of the last stripe is a common token
                for bit in range(width):
                    match_masks[tokens[np.uint64(stripe_start + bit)]] = 0
            lengths[text - 1, row] = length
    return lengths


@compile_kernel
def mark_lcs_tokens(tokens: Array, lines: Array, bounds: Array, match_masks: Array, columns: Array) -> Array:
    """Return a mask of the reference tokens in their line's common subsequence with any line of the prediction.

    Here `bounds` indexes `lines`, which holds each line's start index. `columns` is a buffer with an entry for each
    stripe of the longest line and each token of the longest prediction.
    """
    is_marked = np.zeros(len(tokens), np.bool_)
    for row in range(bounds.shape[1]):
        for text in range(1, len(bounds)):
            for line in range(bounds[text, row, 0], bounds[text, row, 1]):
                line_start, line_length = lines[line], lines[line + 1] - lines[line]
                start, end = lines[bounds[0, row, 0]], lines[bounds[0, row, 1]]
                prediction_length = end - start
                for stripe in range((line_length + STRIPE_BITS - 1) // STRIPE_BITS):
                    stripe_start, width = (
                        line_start + stripe * STRIPE_BITS,
                        min(STRIPE_BITS, line_length - stripe * STRIPE_BITS),
                    )
                    for bit in range(width):
                        match_masks[tokens[stripe_start + bit]] |= 1 << bit
                    for prediction_line in range(bounds[0, row, 0], bounds[0, row, 1]):
                        state = _STRIPE_MASK
                        for index in range(lines[prediction_line], lines[prediction_line + 1]):
                            cell = stripe * prediction_length + index - start
                            matches = state & match_masks[tokens[index]]
                            total = (
                                state + matches + (columns[cell - prediction_length] >> STRIPE_BITS if stripe else 0)
                            )
                            columns[cell] = total | (state - matches)  # with its carry in the top bit
                            state = columns[cell] & _STRIPE_MASK
                    for bit in range(width):
                        match_masks[tokens[stripe_start + bit]] = 0
                for prediction_line in range(bounds[0, row, 0], bounds[0, row, 1]):
                    # Of equally long subsequences, this backtrace finds the one that rouge-score does.
                    reference_index, index = line_length - 1, lines[prediction_line + 1] - 1
                    while reference_index >= 0 and index >= lines[prediction_line]:
                        if tokens[line_start + reference_index] == tokens[index]:
                            is_marked[line_start + reference_index] = True
                            reference_index, index = reference_index - 1, index - 1
                        elif (
                            columns[reference_index // STRIPE_BITS * prediction_length + index - start]
                            >> (reference_index % STRIPE_BITS)
                        ) & 1:
                            reference_index -= 1
                        else:
                            index -= 1
    return is_marked


@compile_kernel
def compute_edit_distances(tokens: Array, bounds: Array, match_masks: Array) -> Array:
    """Return the Levenshtein distance to each reference (Myers, 1999)."""
    distances = np.empty((len(bounds) - 1, bounds.shape[1]), np.int64)
    boundary_deltas = np.empty(len(tokens), np.int64)  # at the end of the previous stripe: 1 is +1, and 2 is -1
    for row in range(bounds.shape[1]):
        start, stop = bounds[0, row, 0], bounds[0, row, 1]
        for text in range(1, len(bounds)):
            reference_start, reference_end, distance = bounds[text, row, 0], bounds[text, row, 1], stop - start
            for stripe_start in range(reference_start, reference_end, STRIPE_BITS):
                top_bit = min(STRIPE_BITS, reference_end - stripe_start) - 1
                for bit in range(top_bit + 1):
                    match_masks[tokens[np.uint64(stripe_start + bit)]] |= 1 << bit
                vertical_plus, vertical_minus, distance = _STRIPE_MASK, 0, reference_end - reference_start
                for index in range(start, stop):
                    delta = boundary_deltas[np.uint64(index)] if stripe_start > reference_start else 1
                    matches = match_masks[tokens[np.uint64(index)]] | (delta >> 1)
                    diagonal = (((matches & vertical_plus) + vertical_plus) ^ vertical_plus) | matches | vertical_minus
                    horizontal_plus, horizontal_minus = (
                        (vertical_minus | ~(diagonal | vertical_plus)) & _STRIPE_MASK,
                        vertical_plus & diagonal,
                    )
                    increment, decrement = (horizontal_plus >> top_bit) & 1, (horizontal_minus >> top_bit) & 1
                    boundary_deltas[np.uint64(index)] = increment | (decrement << 1)
                    distance += increment - decrement
                    horizontal_plus, horizontal_minus = (
                        (horizontal_plus << 1) | (delta & 1),
                        (horizontal_minus << 1) | (delta >> 1),
                    )
                    vertical_plus, vertical_minus = (
                        (horizontal_minus | ~(diagonal | horizontal_plus)) & _STRIPE_MASK,
                        horizontal_plus & diagonal,
                    )
                for bit in range(top_bit + 1):
                    match_masks[tokens[np.uint64(stripe_start + bit)]] = 0
            distances[text - 1, row] = distance
    return distances

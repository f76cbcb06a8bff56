"""Count shared n-grams. The IDs of each order derive from those of the order below, so keys never collide."""

import numpy as np

from calipers.arrays import Array
from calipers.kernels.jit import compile_kernel
from calipers.tasks.text.kernels.words import HASH_MULTIPLIER


@compile_kernel
def extend_ngrams(ngram_ids: Array, bounds: Array, order: int, table_sizes: Array, keys: Array) -> Array:
    """Return the ID of each n-gram of this `order`, from the `ngram_ids` of `order - 1`.

    An ID is a slot in `keys`, a zeroed hash table of which a row uses only the first `table_sizes[row]` slots.
    """
    extended_ids = np.empty(len(ngram_ids), np.uint32)
    for row in range(bounds.shape[1]):
        slot_mask = table_sizes[row] - 1
        for text in range(len(bounds)):
            for index in range(bounds[text, row, 0], bounds[text, row, 1] - order + 1):
                key = (np.int64(ngram_ids[np.uint64(index)]) << 32) + ngram_ids[np.uint64(index + 1)] + 1
                slot = (key * HASH_MULTIPLIER >> 36) & slot_mask
                # One branch tests for both an empty slot and an equal key, since two would be mispredicted.
                while min(keys[np.uint64(slot)], keys[np.uint64(slot)] ^ key) > 0:
                    slot = (slot + 1) & slot_mask
                keys[np.uint64(slot)] = key
                extended_ids[np.uint64(index)] = slot
        for text in range(len(bounds)):
            for index in range(bounds[text, row, 0], bounds[text, row, 1] - order + 1):
                keys[extended_ids[np.uint64(index)]] = 0
    return extended_ids


@compile_kernel
def count_shared_ngrams(ngram_ids: Array, bounds: Array, order: int, counts: Array) -> Array:
    """Return how many of the prediction's n-grams each reference has. Index 0 has the count for pooled references.

    The pooled count clips an n-gram to its maximum count in any one reference. `counts` has three zeros for each ID.
    """
    matches = np.empty(bounds.shape[:2], np.int64)
    for row in range(bounds.shape[1]):
        start, end, pooled_count = bounds[0, row, 0], bounds[0, row, 1] - order + 1, 0
        for index in range(start, end):
            counts[ngram_ids[np.uint64(index)], 0] += 1
        for text in range(1, len(bounds)):
            match_count = 0
            for index in range(bounds[text, row, 0], bounds[text, row, 1] - order + 1):
                ngram_id = ngram_ids[np.uint64(index)]
                predicted, matched, max_matched = counts[ngram_id, 0], counts[ngram_id, 1], counts[ngram_id, 2]
                is_match = matched < predicted
                is_pooled_match = is_match & (matched == max_matched)
                counts[ngram_id, 1], counts[ngram_id, 2] = matched + is_match, max_matched + is_pooled_match
                match_count += is_match
                pooled_count += is_pooled_match
            matches[text, row] = match_count
            for index in range(start, end):
                counts[ngram_ids[np.uint64(index)], 1] = 0
        matches[0, row] = pooled_count
        for index in range(start, end):
            ngram_id = ngram_ids[np.uint64(index)]
            counts[ngram_id, 0] = counts[ngram_id, 2] = 0
    return matches

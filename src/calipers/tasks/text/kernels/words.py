"""Convert bytes to token IDs."""

import numpy as np

from calipers.arrays import Array
from calipers.kernels.jit import compile_kernel

HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # an odd multiplier, whose product's upper bits depend on all of a key
# For each size, ones in the bytes past it. UTF-8 has no byte of all ones, so padded tokens stay distinct.
_PADDING = np.array([-1 << 8 * size for size in range(8)] + [0])
# Each shift of a de Bruijn sequence starts with six different bits, which therefore identify the shift.
_DE_BRUIJN = 0x03F79D71B4CB0A89
_SHIFTS = np.argsort([(_DE_BRUIJN << shift >> 58) & 63 for shift in range(64)])


@compile_kernel
def translate_bytes(data: Array, table: Array) -> Array:
    """Return `table[data]` for bytes, without the conversion to 64-bit indices that NumPy would make."""
    translated = np.empty(len(data), np.uint8)
    for index in range(len(data)):
        translated[index] = table[data[index]]
    return translated


@compile_kernel
def _find_set_bits(words: Array, set_bit_count: int) -> Array:
    bit_indices, found_count = np.empty(set_bit_count, np.int64), 0
    for index in range(len(words)):
        word = words[index]
        while word:
            bit_indices[np.uint64(found_count)] = 64 * index + _SHIFTS[((word & -word) * _DE_BRUIJN >> 58) & 63]
            word &= word - 1
            found_count += 1
    return bit_indices


def find_true_indices(mask: Array) -> Array:
    """Return `np.flatnonzero(mask)` with one step for each true value. `len(mask)` must be a multiple of 64."""
    words = np.packbits(mask, bitorder="little").view("<u8")
    with np.errstate(over="ignore"):  # interpreted kernels warn of integer overflow
        return _find_set_bits(words.view(np.int64), int(np.bitwise_count(words).sum()))


@compile_kernel
def assign_token_ids(
    starts: Array, ends: Array, windows: Array, offsets: Array, slots: Array
) -> tuple[Array, Array, Array]:
    """Return each token's ID, the token count before each of `offsets`, and the index of each ID's first token.

    `windows` holds the eight bytes from each position, so a token of up to eight bytes is its own key. A longer token's
    key is a hash, and its bytes are compared too. `slots` is an empty hash table whose size is a power of two.
    """
    tokens, token_offsets = np.empty(len(starts), np.uint32), np.empty(len(offsets), np.int64)
    keys, first_indices = np.empty(len(starts) + 1, np.int64), np.empty(len(starts) + 1, np.int64)
    slot_mask, distinct_count = len(slots) - 1, 0
    for index in range(len(starts)):
        start, size = starts[index], ends[index] - starts[index]
        if size <= 8:
            key = windows[np.uint64(start)] | _PADDING[np.uint64(size)]
        else:
            key, remaining = windows[np.uint64(start)], size - 8
            while remaining > 0:
                key, remaining = (
                    (key ^ (key >> 29)) * HASH_MULTIPLIER + windows[np.uint64(start + remaining)],
                    remaining - 8,
                )
            key = (key ^ (key << 8)) | 255  # which no short token starts with
        slot = ((key ^ (key >> 32)) * HASH_MULTIPLIER >> 32) & slot_mask
        while True:
            token = slots[np.uint64(slot)]
            if token == 0:
                distinct_count += 1
                token = slots[slot] = np.uint32(distinct_count)
                keys[token], first_indices[token] = key, index
                break
            if keys[token] == key:
                if size <= 8:
                    break
                other_start, remaining = starts[first_indices[token]], size - 8
                if ends[first_indices[token]] - other_start == size and windows[other_start] == windows[start]:
                    while remaining > 0 and windows[other_start + remaining] == windows[start + remaining]:
                        remaining -= 8
                    if remaining <= 0:
                        break
            slot = (slot + 1) & slot_mask
        tokens[index] = token - 1
    count = 0
    for index in range(len(offsets)):
        while count < len(starts) and starts[np.uint64(count)] < offsets[index]:
            count += 1
        token_offsets[index] = count
    return tokens, token_offsets, first_indices[1 : distinct_count + 1]

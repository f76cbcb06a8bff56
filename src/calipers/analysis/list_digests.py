"""Digests of list columns, such as embeddings, which can be far larger than the rest of the input."""

from collections.abc import Hashable

import polars as pl
from xxhash import xxh3_128

from calipers.arrays import Array
from calipers.kernels.threads import make_chunk_slices, parallel_map

_CHUNK_ITEM_COUNT = 1 << 21
_PREFIX_LENGTH = 4


def is_list_column(series: pl.Series) -> bool:
    return isinstance(series.dtype, pl.List | pl.Array)


def _digest_chunk(values: pl.Series) -> bytes:
    """Return the digest of the lengths at each level of nesting in `values`, and of the items."""
    digest = xxh3_128()
    while is_list_column(values):
        lengths = values.list.len() if isinstance(values.dtype, pl.List) else values.arr.len()
        digest.update(lengths.to_numpy().data)  # a null becomes NaN
        values = values.explode(empty_as_null=False, keep_nulls=False)
    if values.dtype.is_numeric() and values.dtype not in (pl.Int128, pl.UInt128, pl.Decimal):
        digest.update(values.to_numpy().data)
    elif values.dtype == pl.String:
        digest.update(values.fill_null("\0").str.join("\x1f").cast(pl.Binary).item())
    else:
        digest.update(repr(values.to_list()).encode())
    return digest.digest()


def compute_list_digest(series: pl.Series, cache: dict[Hashable, bytes]) -> bytes:
    """Return the XXH3 digests of the chunks of the list column `series`. `cache` holds those of its table's columns.

    XXH3 reads at the speed of memory. It detects changes, but does not resist deliberate collisions.
    """
    key = "list_digest", series.name
    if key not in cache:
        head = series.head(100)
        item_count = len(head.explode(empty_as_null=False, keep_nulls=False))
        chunk_row_count = max(1, _CHUNK_ITEM_COUNT * len(head) // max(1, len(head), item_count))
        chunks = [series[rows] for rows in make_chunk_slices(len(series), chunk_row_count)]
        cache[key] = b"".join(parallel_map(_digest_chunk, chunks))
    return cache[key]


def _hash_lists(series: pl.Series, indices: Array) -> pl.Series:
    prefixes = (
        series.list.head(_PREFIX_LENGTH) if isinstance(series.dtype, pl.List) else series.arr.head(_PREFIX_LENGTH)
    )
    hashes = prefixes.gather(indices).hash()
    if len(ambiguous_indices := hashes.is_duplicated().arg_true()):
        hashes.scatter(ambiguous_indices, series.gather(indices[ambiguous_indices.to_numpy()]).hash(seed=1))
    return hashes.set(series.is_null().gather(indices), None)


def take_comparable_rows(frame: pl.DataFrame, indices: Array) -> pl.DataFrame:
    """Return the rows of `frame` at `indices`, with a hash in place of each list. Hashes compare only within a call.

    A list is read in full only if another starts with the same items.
    """
    return pl.DataFrame(
        [_hash_lists(series, indices) if is_list_column(series) else series.gather(indices) for series in frame]
    )

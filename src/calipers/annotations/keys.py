"""Row keys that are invariant to the row order, the file format and the model."""

import json
import re
from collections.abc import Iterable, Sequence
from hashlib import blake2b

import numpy as np
import polars as pl

from calipers.arrays import Array

SEPARATOR = "\x1f"


def to_canonical_text(series: pl.Series) -> pl.Series:
    """Return `series` as text that does not depend on its dtype: 1, 1.0 and "1" all become "1"."""
    if series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series([json.dumps(value, default=str, ensure_ascii=False) for value in series.to_list()])
    if series.dtype.is_float():
        series = series.cast(pl.Float64).fill_nan(None)
        # Non-integers are rounded, because spreadsheets drop their last digits.
        series = series.zip_with(series == series.round(), series.round_sig_figs(12))
        return series.cast(pl.String).str.strip_suffix(".0").fill_null("")
    return series.cast(pl.String).fill_null("").str.replace_all("\r\n", "\n", literal=True).str.strip_chars()


def join_columns(columns: Sequence[pl.Series], row_count: int) -> pl.Series:
    """Return, for each row, the canonical texts of `columns`, each preceded by `SEPARATOR`."""
    texts = [pl.repeat("", row_count, eager=True), *map(to_canonical_text, columns)]
    return pl.select(pl.concat_str(texts, separator=SEPARATOR)).to_series()


def hash_texts(texts: Iterable[str]) -> Array:
    """Return a 64-bit hash of each of `texts`. They are persisted, and Polars' hash can change between versions."""
    digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8")


def compute_fingerprint(keys: Array) -> str:
    """Return a hash of `keys` that does not depend on their order."""
    return blake2b(np.sort(keys).astype("<u8").tobytes(), digest_size=6).hexdigest()


def compute_row_keys(content: pl.Series, outputs: pl.Series) -> tuple[Array, int]:
    """Return a key for each row, and the number of keys that are valid only for this model.

    Exact duplicates are interchangeable, so they are numbered. If rows with equal `content` have different `outputs`,
    the model used a feature that the file lacks, and those rows cannot be matched in another model's file.
    """
    frame = pl.DataFrame({"content": content, "outputs": outputs})
    is_ambiguous = frame.select(pl.col("outputs").n_unique().over("content") > 1).to_series()
    model_fingerprint = compute_fingerprint(hash_texts(outputs.filter(is_ambiguous)))
    key_texts = content.zip_with(~is_ambiguous, content + outputs + model_fingerprint)
    duplicate_indices = key_texts.to_frame("text").select(pl.int_range(pl.len()).over("text")).to_series()
    return hash_texts(key_texts + "\x1e" + duplicate_indices.cast(pl.String)), int(is_ambiguous.sum())


def format_key(key: int) -> str:
    """Return `key` in hexadecimal. The prefix "k" stops a spreadsheet from parsing it as a number."""
    return f"k{int(key):016x}"


def parse_key(text: str) -> int | None:
    return int(text[1:], 16) if re.fullmatch("k[0-9a-f]{16}", text) else None


def compute_shuffle_order(keys: Array, seed: int) -> Array:
    """Return a permutation by `seed` in which the relative order of two `keys` does not depend on the other keys."""
    hashes = keys ^ hash_texts([str(seed)])[0]
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's finaliser
        hashes = (hashes ^ (hashes >> np.uint64(shift))) * np.uint64(factor)
    return np.argsort(hashes)

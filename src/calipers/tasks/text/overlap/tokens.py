"""Convert all the texts to token IDs, in batches of rows that are processed in parallel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from calipers.arrays import Array
from calipers.errors import InputError, format_plural
from calipers.kernels.jit import record_steps
from calipers.kernels.threads import parallel_map
from calipers.tasks.text.kernels.words import assign_token_ids, find_true_indices
from calipers.tasks.text.overlap import porter
from calipers.tasks.text.overlap.characters import TextBuffer
from calipers.tasks.text.overlap.memo import memoize_on_texts
from calipers.tasks.text.overlap.tokenizers import SPACE, STANDALONE, Tokenizer
from calipers.tasks.text.texts import Texts

if TYPE_CHECKING:
    import polars as pl
BATCH_BYTES = 1 << 19
_STEPS_PER_BYTE = 10  # an estimate for scoring, so that large inputs load Numba before any kernel is interpreted


@dataclass(frozen=True)
class TokenBatch:
    """The token IDs of a batch of rows. Text 0 of a row is its prediction, and the others are its references."""

    tokens: Array
    vocabulary_size: int  # every token ID is below this
    lines: Array  # the start index of each line in `tokens`, then the end index of the last
    line_bounds: Array  # (texts, rows, 2): each text's first line, and the line after its last
    bounds: Array  # the same as indices into `tokens`

    @property
    def lengths(self) -> Array:
        return self.bounds[..., 1] - self.bounds[..., 0]


def _build_bounds(starts: Array, column_count: int) -> Array:
    """Return bounds of shape (`column_count`, rows, 2). `starts` has each text's start, then the last one's end."""
    return np.stack([starts[:-1], starts[1:]], -1).reshape(column_count, -1, 2)


@memoize_on_texts
def get_text_columns(texts: Texts) -> list[pl.Series]:
    """Return the predictions, then the references. Null references repeat another, which changes no metric."""
    fallback = texts.references[0]
    if not any(column.has_nulls() for column in texts.references):
        return [texts.predictions, *texts.references]
    for column in texts.references[1:]:
        fallback = fallback.fill_null(column)
    if fallback.has_nulls():
        location = f"row {fallback.is_null().arg_max()} (counting from 0)"
        raise InputError(
            f"There is no reference for {format_plural(fallback.null_count(), 'row')}, first {location}.",
            "Give each row a reference, or leave it out.",
            code="missing_reference",
            location=location,
            option="reference",
        )
    return [texts.predictions, *(column.fill_null(fallback) for column in texts.references)]


def _find_token_boundaries(buffer: TextBuffer, classes: Array) -> tuple[Array, Array]:
    """Return the start and the end byte index of each token in `buffer`."""
    is_in_token, is_boundary = classes != SPACE, classes == STANDALONE
    is_boundary[1:] |= classes[1:] != classes[:-1]
    is_boundary[0] = True
    is_boundary[buffer.non_ascii_indices[~buffer.is_lead_byte]] = False
    return find_true_indices(is_boundary & is_in_token), find_true_indices(is_boundary & np.roll(is_in_token, 1))


def _tokenize_batch(
    columns: list[pl.Series], tokenizer: Tokenizer, with_vocabulary: bool, by_line: bool
) -> tuple[TokenBatch, pl.Series | None]:
    """Return the batch of `columns`, and if `with_vocabulary` the bytes of each token ID."""
    import polars as pl

    buffer = tokenizer.preprocessor(pl.concat(columns, rechunk=False))
    data, offsets, (starts, ends) = (
        buffer.data,
        buffer.offsets,
        _find_token_boundaries(buffer, tokenizer.compute_byte_classes(buffer)),
    )
    first_lines = np.arange(len(offsets))
    if by_line:
        offsets = np.append(0, np.flatnonzero(data[: offsets[-1]] == ord("\n")) + 1)
        first_lines = np.searchsorted(offsets, buffer.offsets)
    windows: Array = np.ndarray(len(data) - 7, "<i8", data, strides=(1,))
    slots = np.zeros(1 << (len(starts) * 5 // 4).bit_length(), np.uint32)
    tokens, lines, first_indices = assign_token_ids(starts, ends, windows, offsets, slots)
    batch = TokenBatch(
        tokens,
        len(first_indices),
        lines,
        _build_bounds(first_lines, len(columns)),
        _build_bounds(lines[first_lines], len(columns)),
    )
    if not with_vocabulary:
        return batch, None
    token_starts, token_sizes = pl.Series(starts[first_indices]), pl.Series(ends[first_indices] - starts[first_indices])
    return batch, pl.select(pl.lit(data.tobytes()).bin.slice(token_starts, token_sizes)).to_series()


def _stem_batches(batches: Sequence[TokenBatch], vocabularies: Sequence[pl.Series]) -> list[TokenBatch]:
    """Return `batches` with one ID for all words of a stem. Each distinct word is stemmed once for all batches."""
    import polars as pl

    words, id_by_stem = pl.concat(vocabularies), dict[str, int]()
    distinct_words = words.unique()
    distinct_stem_ids = [
        id_by_stem.setdefault(porter.stem_word(word.decode()), len(id_by_stem)) for word in distinct_words.to_list()
    ]
    all_stem_ids = words.replace_strict(distinct_words, distinct_stem_ids, return_dtype=pl.UInt32).to_numpy()

    def remap_tokens(batch: TokenBatch, stem_ids: Array) -> TokenBatch:
        return replace(batch, tokens=np.unique(stem_ids, return_inverse=True)[1].astype(np.uint32)[batch.tokens])

    stem_ids_by_batch = np.split(all_stem_ids, np.cumsum([batch.vocabulary_size for batch in batches[:-1]]))
    return parallel_map(lambda pair: remap_tokens(*pair), list(zip(batches, stem_ids_by_batch, strict=True)))


@memoize_on_texts
def _compute_batch_ranges(texts: Texts) -> list[tuple[int, int]]:
    """Return the start and end row of each batch, which has about `BATCH_BYTES` bytes."""
    cumulative_bytes = np.cumsum(
        sum(column.str.len_bytes().to_numpy().astype(np.int64) + 1 for column in get_text_columns(texts))
    )
    record_steps(_STEPS_PER_BYTE * int(cumulative_bytes[-1]))
    ends = np.searchsorted(cumulative_bytes, np.arange(BATCH_BYTES, cumulative_bytes[-1], BATCH_BYTES))
    return list(pairwise(sorted({0, *ends.tolist(), len(cumulative_bytes)})))


def _map_kernel_calls[T, R](function: Callable[[T], R], items: list[T]) -> list[R]:
    with np.errstate(over="ignore"):  # hashes overflow, which NumPy warns of in an interpreted kernel
        return parallel_map(function, items)


def tokenize_texts(texts: Texts, tokenizer: Tokenizer, stem: bool = False, by_line: bool = False) -> list[TokenBatch]:
    """Return the token batches of `texts`. Without `by_line`, each text is one line."""
    column_batches = [
        [column[start:end] for column in get_text_columns(texts)] for start, end in _compute_batch_ranges(texts)
    ]
    batches, vocabularies = zip(
        *_map_kernel_calls(lambda columns: _tokenize_batch(columns, tokenizer, stem, by_line), column_batches),
        strict=True,
    )
    return _stem_batches(batches, vocabularies) if stem else list(batches)


def map_batches(function: Callable[[TokenBatch], Array], batches: list[TokenBatch]) -> Array:
    """Return the results of `function` on `batches`, concatenated along their last axis, which is the row axis."""
    return np.concatenate(_map_kernel_calls(function, batches), -1)


def count_tokens(batches: list[TokenBatch]) -> Array:
    """Return the token count of each text, with shape (texts, rows)."""
    return np.concatenate([batch.lengths for batch in batches], -1)

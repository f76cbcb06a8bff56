"""Matches between a batch's predictions and their references. Each result's last axes are (references, rows)."""

import numpy as np

from calipers.arrays import Array
from calipers.errors import InputError, format_plural
from calipers.kernels.jit import record_steps
from calipers.tasks.text.kernels import alignment, ngrams
from calipers.tasks.text.kernels.alignment import STRIPE_BITS
from calipers.tasks.text.overlap.tokens import TokenBatch, count_tokens

# Aligning two texts takes time proportional to the product of their lengths.
MAX_TEXT_LENGTHS = {"words": 50_000, "characters": 250_000}


def check_alignment_lengths(batches: list[TokenBatch], metric_name: str, unit: str = "words") -> None:
    """Raise `InputError` if a text in `batches` has more than `MAX_TEXT_LENGTHS[unit]` tokens."""
    lengths, limit = count_tokens(batches).max(0), MAX_TEXT_LENGTHS[unit]
    if len(indices := np.flatnonzero(lengths > limit)):
        location = f"row {indices[0]} (counting from 0)"
        raise InputError(
            f"{metric_name} takes texts of up to {limit:,} {unit}, and {location} has one of "
            f"{lengths[indices[0]]:,}; {format_plural(len(indices), 'row')} in all.",
            "Split the texts, or choose other metrics (--metric).",
            code="unsuitable_metric",
            location=location,
            option="metrics",
        )
    record_steps(int(lengths @ lengths) // STRIPE_BITS)


def count_ngram_matches(batch: TokenBatch, orders: range, pooled: bool = False) -> Array:
    """Return the clipped match counts of `orders` with each reference, or of shape (orders, rows) if `pooled`."""
    ngram_ids, id_count, matches_by_order = batch.tokens, batch.vocabulary_size, []
    if orders[-1] > 1:
        table_sizes = 4 << np.frexp(batch.lengths.sum(0))[1].astype(np.int64)  # for a load factor of at most 1/4
        keys = np.zeros(table_sizes.max(), np.int64)
    for order in range(1, orders.stop):
        if order > 1:
            ngram_ids, id_count = ngrams.extend_ngrams(ngram_ids, batch.bounds, order, table_sizes, keys), len(keys)
        if order in orders:
            matches = ngrams.count_shared_ngrams(ngram_ids, batch.bounds, order, np.zeros((id_count, 3), np.int32))
            matches_by_order.append(matches[0] if pooled else matches[1:])
    return np.array(matches_by_order)


def count_ngrams(lengths: Array, orders: range) -> Array:
    """Return the n-gram count of each of `orders` in texts of these `lengths`."""
    return np.array([np.maximum(lengths - order + 1, 0) for order in orders])


def compute_lcs_lengths(batch: TokenBatch) -> Array:
    return alignment.compute_lcs_lengths(batch.tokens, batch.bounds, np.zeros(batch.vocabulary_size, np.int64))


def count_union_lcs_matches(batch: TokenBatch) -> Array:
    """Count the tokens in the union of the lines' common subsequences, clipped to their counts in the prediction."""
    max_line_length = np.diff(batch.lines).max()
    columns = np.empty((max_line_length // STRIPE_BITS + 1) * batch.lengths[0].max(), np.int64)
    match_masks = np.zeros(batch.vocabulary_size, np.int64)
    keep_mask = alignment.mark_lcs_tokens(batch.tokens, batch.lines, batch.line_bounds, match_masks, columns)
    keep_mask[: batch.bounds[0, -1, 1]] = True  # the predictions, which come first
    bounds = np.append(0, np.cumsum(keep_mask))[batch.bounds]
    return ngrams.count_shared_ngrams(
        batch.tokens[keep_mask], bounds, 1, np.zeros((batch.vocabulary_size, 3), np.int32)
    )[1:]


def compute_edit_distances(batch: TokenBatch) -> Array:
    return alignment.compute_edit_distances(batch.tokens, batch.bounds, np.zeros(batch.vocabulary_size, np.int64))


def select_best_reference(values: Array, scores: Array) -> Array:
    """From `values` of shape (terms, references, rows), select each row's first reference with the highest score."""
    return values[:, 0] if len(scores) == 1 else np.take_along_axis(values, scores.argmax(0)[None, None], 1)[:, 0]


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """Return `numerator / denominator`, with 0 / 0 = 0 as in the published metrics."""
    return numerator / np.where(denominator > 0, denominator, 1)

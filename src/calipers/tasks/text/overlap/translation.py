"""Per-row terms of BLEU and chrF, with shape (terms, rows). They are additive over rows."""

import numpy as np

from calipers.arrays import Array
from calipers.tasks.text.overlap.matches import count_ngram_matches, count_ngrams, divide_or_zero, select_best_reference
from calipers.tasks.text.overlap.memo import memoize_on_texts
from calipers.tasks.text.overlap.script import select_bleu_tokenizer
from calipers.tasks.text.overlap.tokenizers import BLEU_TOKENIZERS, CHARACTERS, CHRF_WORDS, Tokenizer
from calipers.tasks.text.overlap.tokens import TokenBatch, count_tokens, map_batches, tokenize_texts
from calipers.tasks.text.texts import Texts

_BLEU_ORDERS = range(1, 5)
_BETA = 2


@memoize_on_texts
def _tokenize_for_bleu(texts: Texts) -> list[TokenBatch]:
    return tokenize_texts(texts, BLEU_TOKENIZERS[select_bleu_tokenizer(texts)])


@memoize_on_texts
def compute_length_terms(texts: Texts) -> Array:
    """Return the length of each prediction and of its closest reference. A tie takes the shorter reference."""
    lengths = count_tokens(_tokenize_for_bleu(texts))
    differences = lengths[1:] - lengths[0]
    return np.concatenate(
        [lengths[:1], select_best_reference(lengths[None, 1:], -2 * abs(differences) - (differences > 0))]
    )


@memoize_on_texts
def compute_bleu_terms(texts: Texts) -> Array:
    """Return the reference length, then the predicted n-gram count of each order, then the matched counts."""
    predicted, reference = compute_length_terms(texts)
    matched = map_batches(
        lambda batch: count_ngram_matches(batch, _BLEU_ORDERS, pooled=True), _tokenize_for_bleu(texts)
    )
    return np.concatenate([[reference], count_ngrams(predicted, _BLEU_ORDERS), matched])


@memoize_on_texts
def _count_chrf_ngrams(texts: Texts, tokenizer: Tokenizer, max_order: int) -> Array:
    """Return the predicted, true and matched n-gram counts, with shape (3, orders, references, rows)."""
    batches, orders = tokenize_texts(texts, tokenizer), range(1, max_order + 1)
    totals = count_ngrams(count_tokens(batches), orders)
    # Predicted n-grams that are longer than the reference are not counted.
    predicted = totals[:, :1] * (totals[:, 1:] > 0)
    return np.array(
        [predicted, totals[:, 1:], map_batches(lambda batch: count_ngram_matches(batch, orders), batches)], np.int32
    )


def compute_chrf_score(terms: Array) -> Array:
    """Return chrF from 0 to 100, over the orders that both texts have. `terms` is as in `compute_chrf_terms`."""
    predicted, reference, matched = np.split(terms, 3)
    order_count = ((predicted > 0) & (reference > 0)).sum(0)
    precision, recall = (
        divide_or_zero(divide_or_zero(matched, total).sum(0), order_count) for total in (predicted, reference)
    )
    return 100 * divide_or_zero((1 + _BETA**2) * precision * recall, _BETA**2 * precision + recall)


@memoize_on_texts
def compute_chrf_terms(texts: Texts, word_order: int) -> Array:
    """Return the predicted, the true and then the matched n-gram counts by order, for each row's best reference."""
    counts = _count_chrf_ngrams(texts, CHARACTERS, 6)
    if word_order:
        counts = np.concatenate([counts, _count_chrf_ngrams(texts, CHRF_WORDS, word_order)], 1)
    terms = counts.reshape(-1, *counts.shape[2:])
    return select_best_reference(terms, compute_chrf_score(terms))


@memoize_on_texts
def compute_row_loss(texts: Texts) -> Array:
    """Return 1 - chrF / 100 for each row."""
    return np.clip(1 - compute_chrf_score(compute_chrf_terms(texts, 0)) / 100, 0, 1)

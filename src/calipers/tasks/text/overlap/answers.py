"""Per-row terms, with shape (terms, rows), of texts that should reproduce a reference: answers and transcripts."""

import numpy as np

from calipers.arrays import Array
from calipers.errors import InputError
from calipers.tasks.text.overlap.characters import WHITESPACE
from calipers.tasks.text.overlap.matches import (
    check_alignment_lengths,
    compute_edit_distances,
    count_ngram_matches,
    divide_or_zero,
    select_best_reference,
)
from calipers.tasks.text.overlap.memo import memoize_on_texts
from calipers.tasks.text.overlap.script import count_unspaced_characters
from calipers.tasks.text.overlap.tokenizers import ANSWER_WORDS, CHARACTERS_AND_SPACES, WHITESPACE_WORDS
from calipers.tasks.text.overlap.tokens import count_tokens, get_text_columns, map_batches, tokenize_texts
from calipers.tasks.text.texts import Texts

_MAX_UNSPACED_WORD_LENGTH = 5.5  # characters on average; segmented Thai has about 4, and Chinese under 2


@memoize_on_texts
def compute_exact_match_terms(texts: Texts) -> Array:
    """Return whether each prediction equals any reference, after stripping whitespace and NFC normalisation."""
    prediction, *references = (
        column.str.strip_chars(WHITESPACE).str.normalize("NFC") for column in get_text_columns(texts)
    )
    return np.any([(prediction == reference).to_numpy() for reference in references], 0, keepdims=True)


@memoize_on_texts
def compute_token_f1_terms(texts: Texts) -> Array:
    """Return each row's maximum F1 of shared words over its references. Two texts without words score 1."""
    batches = tokenize_texts(texts, ANSWER_WORDS)
    lengths = count_tokens(batches)
    matched = map_batches(lambda batch: count_ngram_matches(batch, range(1, 2))[0], batches)
    total_lengths = lengths[0] + lengths[1:]
    return np.where(total_lengths == 0, 1, divide_or_zero(2 * matched, total_lengths)).max(0, keepdims=True)


@memoize_on_texts
def compute_edit_terms(texts: Texts, unit: str) -> Array:
    """Return the edit distance in `unit` to the reference with the lowest error rate, and that reference's length."""
    metric_name, tokenizer = ("wer", WHITESPACE_WORDS) if unit == "words" else ("cer", CHARACTERS_AND_SPACES)
    batches = tokenize_texts(texts, tokenizer)
    check_alignment_lengths(batches, metric_name, unit)
    lengths = count_tokens(batches)[1:]
    if unit == "words" and count_unspaced_characters(texts) > _MAX_UNSPACED_WORD_LENGTH * lengths.sum():
        raise InputError(
            "The references are in a script without spaces between words, so wer would take a sentence for one word.",
            "Use cer (--metric cer), or put spaces between the words.",
            code="unsuitable_metric",
            option="metrics",
        )
    distances = map_batches(compute_edit_distances, batches)
    # The lower limit of 1e-9 gives any edit against an empty reference the highest rate.
    return select_best_reference(np.array([distances, lengths]), -distances / np.maximum(lengths, 1e-9))

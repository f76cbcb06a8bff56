"""Per-row ROUGE scores."""

import numpy as np

from calipers.arrays import Array
from calipers.tasks.text.overlap import matches
from calipers.tasks.text.overlap.matches import divide_or_zero, select_best_reference
from calipers.tasks.text.overlap.memo import memoize_on_texts
from calipers.tasks.text.overlap.script import select_rouge_tokenizer
from calipers.tasks.text.overlap.tokens import TokenBatch, count_tokens, map_batches, tokenize_texts
from calipers.tasks.text.texts import Texts


@memoize_on_texts
def _tokenize_for_rouge(texts: Texts, by_line: bool) -> list[TokenBatch]:
    return tokenize_texts(texts, select_rouge_tokenizer(texts), texts.stem, by_line)


@memoize_on_texts
def compute_rouge_terms(texts: Texts, variant: str) -> Array:
    """Return F, precision and recall for each row's best reference by F. `variant` is "1", "2", "L" or "Lsum"."""
    batches = _tokenize_for_rouge(texts, variant == "Lsum")
    totals = count_tokens(batches)
    if variant.isdigit():
        order = range(int(variant), int(variant) + 1)
        matched = map_batches(lambda batch: matches.count_ngram_matches(batch, order)[0], batches)
        totals = matches.count_ngrams(totals, order)[0]
    else:
        matches.check_alignment_lengths(batches, f"rouge{variant}")
        matched = map_batches(
            matches.compute_lcs_lengths if variant == "L" else matches.count_union_lcs_matches, batches
        )
    precision, recall = divide_or_zero(matched, totals[0]), divide_or_zero(matched, totals[1:])
    f_score = divide_or_zero(2 * precision * recall, precision + recall)
    return select_best_reference(np.array([f_score, precision, recall]), f_score)

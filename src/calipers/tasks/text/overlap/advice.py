"""The assumptions and findings of the overlap metrics."""

from typing import TYPE_CHECKING

import numpy as np

from calipers.arrays import Array
from calipers.errors import format_plural
from calipers.partitioned.operations import find_top_k_indices, map_elementwise, map_reduce, sum_over_partitions
from calipers.results import Finding
from calipers.tasks.text.overlap.characters import WHITESPACE
from calipers.tasks.text.overlap.script import select_bleu_tokenizer
from calipers.tasks.text.texts import Texts

if TYPE_CHECKING:
    import polars as pl
_SCRIPT_DESCRIPTIONS = {
    "13a": "are in a script that puts spaces between words",
    "zh": "are in Chinese",
    "char": "are in a script without spaces between words",
}
_SENTENCE_BREAK = r"""\w\w ?[.!?।؟]["'”’)]? +["'“‘(]?\p{L}|[。！？]\p{L}"""
_MIN_UNSPLIT_SHARE = 0.2  # of rows; abbreviations also match `_SENTENCE_BREAK`, so a few matches are expected


def list_assumptions(texts: Texts) -> list[str]:
    assumptions = []
    if texts.is_nfc_changed:
        assumptions.append("Composed the accents in the texts (NFC), which sacrebleu and rouge-score do not.")
    if (name := select_bleu_tokenizer(texts)) != texts.tokenizer:
        assumptions.append(
            f"BLEU uses the {name} tokenizer, since the references {_SCRIPT_DESCRIPTIONS[name]} (--tokenizer)."
        )
    if empty_count := _count_empty_references(*texts.references):
        assumptions.append(
            f"The reference is empty in {format_plural(empty_count, 'row')}, where the right output is nothing."
        )
    return assumptions


def _is_empty(column: pl.Series) -> Array:
    return (column.str.strip_chars(WHITESPACE) == "").to_numpy()


@sum_over_partitions
def _count_empty_references(*references: pl.Series) -> int:
    return int(np.all([_is_empty(column.fill_null("")) for column in references], 0).sum())


@sum_over_partitions
def _count_unsplit_rows(*columns: pl.Series) -> int:
    """Return the number of rows in which a text of `columns` has several sentences and only one line."""
    masks = [
        column.str.contains(_SENTENCE_BREAK) & ~column.str.strip_chars().str.contains("\n", literal=True)
        for column in columns
    ]
    return int(np.any([mask.fill_null(False).to_numpy() for mask in masks], 0).sum())


def list_findings(texts: Texts, by_line: bool = True) -> list[Finding]:
    """Return the findings on `texts`. `by_line` is whether a reported metric treats each line as a sentence."""
    findings, row_count, is_empty = [], len(texts.predictions), map_elementwise(_is_empty, texts.predictions)
    if count := int(map_reduce(np.sum, is_empty)):
        findings.append(
            Finding(
                "empty_predictions",
                f"The prediction is empty in {count:,} of {format_plural(row_count, 'row')}, first in row "
                f"{find_top_k_indices(1, is_empty)[0]} (counting from 0). Empty predictions are scored, not dropped.",
                "Check the generation logs of those rows for failed or filtered requests.",
            )
        )
    if (
        by_line
        and (count := _count_unsplit_rows(texts.predictions, *texts.references)) >= _MIN_UNSPLIT_SHARE * row_count
    ):
        findings.append(
            Finding(
                "unsplit_sentences",
                f"In {count:,} of {format_plural(row_count, 'row')} a text has several sentences on one line. "
                "ROUGE-Lsum splits sentences at newlines, so there it penalises a change in their order, as ROUGE-L "
                "does.",
                "To compare with published ROUGE-Lsum, put a newline after each sentence.",
            )
        )
    return findings

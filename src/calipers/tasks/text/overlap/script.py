"""Select the tokenizers of BLEU and ROUGE: the requested one, or the one for the script of the references."""

from typing import TYPE_CHECKING

import numpy as np

from calipers.arrays import Array
from calipers.errors import InputError, format_list, quote_value, suggest_closest_match
from calipers.partitioned.operations import sum_over_partitions
from calipers.tasks.text.overlap.characters import CharacterClassifier, TextBuffer
from calipers.tasks.text.overlap.memo import memoize_on_texts
from calipers.tasks.text.overlap.tokenizers import (
    ASCII_WORDS,
    BLEU_TOKENIZERS,
    HAN,
    OTHER_UNSPACED,
    TOKENIZERS,
    UNICODE_WORDS,
    Tokenizer,
)
from calipers.tasks.text.texts import Texts

if TYPE_CHECKING:
    import polars as pl
_SCRIPT_CLASSIFIER = CharacterClassifier.from_patterns((HAN, 1), (f"[{OTHER_UNSPACED}]", 2))
# A Chinese character is equivalent to several letters, so the threshold is far below one half.
_UNSPACED_SHARE = 0.15
_KANA_SHARE = 0.1  # Japanese has Han characters too


def _get_requested_tokenizer(texts: Texts) -> str | None:
    name = texts.tokenizer
    if name is not None and name not in TOKENIZERS:
        hint = suggest_closest_match(str(name), TOKENIZERS) or f" The choices are {format_list(TOKENIZERS)}."
        raise InputError(f"There is no tokenizer {quote_value(name)}.{hint}", code="invalid_option", option="tokenizer")
    return name


@sum_over_partitions
def _count_script_characters(column: pl.Series) -> Array:
    """Return the counts of all characters, of Han characters, and of those in other scripts without spaces."""
    lengths = column.str.len_chars()
    non_ascii = TextBuffer(column.filter(column.str.len_bytes() > lengths))
    counts = np.bincount(_SCRIPT_CLASSIFIER.classify_code_points(non_ascii.code_points), minlength=3)
    return np.array([lengths.drop_nulls().to_numpy().sum(), *counts[1:]], np.float64)


def count_unspaced_characters(texts: Texts) -> float:
    """Return how many characters of the references are in scripts without spaces between words."""
    return float(sum(_count_script_characters(column)[1:].sum() for column in texts.references))


@memoize_on_texts
def select_bleu_tokenizer(texts: Texts) -> str:
    """Return the name of BLEU's tokenizer. It ignores predictions, so models with the same references share it."""
    if (name := _get_requested_tokenizer(texts)) in BLEU_TOKENIZERS:
        return str(name)
    character_count, han_count, other_count = sum(map(_count_script_characters, texts.references), np.zeros(3))
    if han_count + other_count <= _UNSPACED_SHARE * character_count:
        return "13a"
    return "char" if other_count > _KANA_SHARE * (han_count + other_count) else "zh"


def select_rouge_tokenizer(texts: Texts) -> Tokenizer:
    return ASCII_WORDS if _get_requested_tokenizer(texts) == "ascii" else UNICODE_WORDS

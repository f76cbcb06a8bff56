"""Tokenizers. Each classifies every byte as a space, as part of a word, or as part of a one-character token."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from calipers.arrays import Array
from calipers.tasks.text.overlap.characters import WHITESPACE, CharacterClassifier, TextBuffer

if TYPE_CHECKING:
    import polars as pl
# The last three depend on their neighbours, and `Tokenizer.context_resolver` turns them into WORD or STANDALONE.
SPACE, WORD, STANDALONE, DIGIT, PUNCTUATION, DASH = range(6)

# Scripts that put no spaces between words.
HAN = r"\p{Han}"
OTHER_UNSPACED = r"\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED = (rf"[[{HAN}{OTHER_UNSPACED}]&&[\p{{L}}\p{{M}}\p{{N}}]]", STANDALONE)
_SPACES = (r"[\s\x1c-\x1f]", SPACE)
_MTEVAL = (("[0-9]", DIGIT), ("[.,]", PUNCTUATION), ("-", DASH), ("[[:punct:]&&[^']]", STANDALONE))
# sacrebleu's Chinese ranges. They include the punctuation and symbols from U+2001, and nothing above U+FFFF.
_CHINESE = (
    r"[\u2001-\u2a6d\u2e80-\u2fdf\u2ff0-\u303f\u3100-\u312f\u31a0-\u31ef\u3200-\u4db5\u4e00-\u9fbb"
    r"\uf900-\ufa2d\ufa30-\ufa6a\ufa70-\ufad9\ufe10-\ufe1f\ufe30-\ufe4f\uff00-\uffef]"
)
_MARKUP = {"<skipped>": "", "-\n": "", "&quot;": '"', "&amp;": "&", "&lt;": "<", "&gt;": ">"}


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """The steps from texts to byte classes, in the order `preprocessor`, `classifier`, `context_resolver`."""

    classifier: CharacterClassifier
    preprocessor: Callable[[pl.Series], TextBuffer] = TextBuffer  # it may first rewrite the texts
    context_resolver: Callable[[Array, TextBuffer], None] | None = None

    def compute_byte_classes(self, buffer: TextBuffer) -> Array:
        """Return SPACE, WORD or STANDALONE for each byte of `buffer`."""
        classes = self.classifier.classify_bytes(buffer)
        if self.context_resolver:
            self.context_resolver(classes, buffer)
        classes[buffer.offsets[1:] - 1] = classes[buffer.offsets[-1] :] = SPACE
        return classes


def _preprocess_stripped(series: pl.Series) -> TextBuffer:
    return TextBuffer(series.str.strip_chars(WHITESPACE))


def _preprocess_markup(series: pl.Series) -> TextBuffer:
    if series.str.contains_any(list(_MARKUP)).any():
        series = series.str.strip_chars_end(WHITESPACE)
        for old, new in _MARKUP.items():  # sequentially, since one replacement can create a match for the next
            series = series.str.replace_all(old, new, literal=True)
    return TextBuffer(series)


def _create_lowercase_preprocessor(
    fold: Callable[[pl.Series], pl.Series], needs_folding: Callable[[pl.Series], pl.Series]
) -> Callable[[pl.Series], TextBuffer]:
    """Return a preprocessor that lower-cases ASCII in place, and calls the far slower `fold` only where needed.

    It is needed for the texts that have a non-ASCII character for which `needs_folding` is true.
    """
    folding_classifier = CharacterClassifier(lambda characters: needs_folding(characters).to_numpy())

    def preprocess_texts(series: pl.Series) -> TextBuffer:
        buffer = TextBuffer(series)
        if len(
            byte_indices := buffer.non_ascii_indices[buffer.is_lead_byte][
                folding_classifier.classify_code_points(buffer.code_points) > 0
            ]
        ):
            rows = np.unique(np.searchsorted(buffer.offsets, byte_indices, "right") - 1)
            buffer = TextBuffer(series.clone().scatter(rows, fold(series.gather(rows))))
        buffer.data |= (buffer.data - ord("A") < 26).view(np.uint8) * 32
        return buffer

    return preprocess_texts


def _fold_case(series: pl.Series) -> pl.Series:
    # The Turkish İ lower-cases to an i with a combining dot.
    return series.str.to_lowercase().str.replace_all("i\u0307", "i", literal=True).str.normalize("NFC")


def _needs_case_folding(characters: pl.Series) -> pl.Series:
    # Marks and Hangul letters may combine with the character before.
    return (_fold_case(characters) != characters) | characters.str.contains(r"[\p{M}\u1160-\u11ff]")


def _to_lowercase(series: pl.Series) -> pl.Series:
    return series.str.to_lowercase()


def _preprocess_answers(series: pl.Series) -> TextBuffer:
    unpunctuated = _fold_case(series).str.replace_all(r"[[:punct:]\p{P}]", "")
    return TextBuffer(unpunctuated.str.replace_all(r"\b(?:a|an|the)\b", " "))


def _create_number_resolver(boundary_class: int) -> Callable[[Array, TextBuffer], None]:
    """Return a context resolver with mteval's rules, which keep 3.14 and 1,000 as one token.

    `boundary_class` is the class that the rules assume before the start and after the end of a text.
    """

    def resolve_context(classes: Array, buffer: TextBuffer) -> None:
        dash_indices = np.flatnonzero(classes == DASH)
        classes[dash_indices] = np.where(classes[dash_indices - 1] == DIGIT, STANDALONE, WORD)
        classes[buffer.offsets[1:] - 1] = classes[-1] = boundary_class
        mark_indices = np.flatnonzero(classes == PUNCTUATION)
        mark_numbers = np.cumsum(buffer.data[mark_indices] >> 6 != 2)
        is_run_start, is_run_end = classes[mark_indices - 1] != PUNCTUATION, classes[mark_indices + 1] != PUNCTUATION
        # mteval matches pairs that do not overlap, so its first rule skips every second mark of a run.
        is_odd_run = (mark_numbers[is_run_end] - mark_numbers[is_run_start]) % 2 == 0
        is_skipped = (classes[mark_indices[is_run_start] - 1] == DIGIT) == is_odd_run
        is_attached = np.zeros(len(mark_indices) + 1, bool)
        is_attached[mark_numbers[is_run_end]] = is_skipped & (classes[mark_indices[is_run_end] + 1] == DIGIT)
        classes[mark_indices] = np.where(is_attached[mark_numbers], WORD, STANDALONE)
        classes[classes == DIGIT] = WORD

    return resolve_context


def _split_edge_punctuation(classes: Array, buffer: TextBuffer) -> None:
    """Split off each word's last character if it is punctuation, or else its first if that is, as chrF++ does."""
    is_in_word = classes != SPACE
    edges = np.flatnonzero(np.diff(is_in_word, prepend=False))
    first_indices, last_indices = edges[::2], edges[1::2] - 1
    split_indices = np.where(classes[last_indices] == PUNCTUATION, last_indices, first_indices)
    split_indices = split_indices[classes[split_indices] == PUNCTUATION]
    classes[:] = is_in_word
    classes[split_indices] = STANDALONE


def _create_word_classifier(*patterns: tuple[str, int]) -> CharacterClassifier:
    return CharacterClassifier.from_patterns(_SPACES, *patterns, otherwise=WORD)


WHITESPACE_WORDS = Tokenizer(_create_word_classifier())
CHARACTERS = Tokenizer(CharacterClassifier.from_patterns(_SPACES, otherwise=STANDALONE))
CHARACTERS_AND_SPACES = Tokenizer(CharacterClassifier(lambda characters: STANDALONE), _preprocess_stripped)
CHRF_WORDS = Tokenizer(_create_word_classifier(("[[:punct:]]", PUNCTUATION)), context_resolver=_split_edge_punctuation)
ANSWER_WORDS = Tokenizer(_create_word_classifier(_UNSPACED), _preprocess_answers)
ASCII_WORDS = Tokenizer(
    CharacterClassifier.from_patterns(("[a-z0-9]", WORD)),
    _create_lowercase_preprocessor(_to_lowercase, lambda characters: _to_lowercase(characters).str.contains("[a-z]")),
)
UNICODE_WORDS = Tokenizer(
    CharacterClassifier.from_patterns(_UNSPACED, (r"[[\p{L}\p{M}\p{N}]&&\P{Variation_Selector}]", WORD)),
    _create_lowercase_preprocessor(_fold_case, _needs_case_folding),
)
BLEU_TOKENIZERS = {
    "13a": Tokenizer(_create_word_classifier(*_MTEVAL), _preprocess_markup, _create_number_resolver(SPACE)),
    "intl": Tokenizer(
        _create_word_classifier((r"\p{N}", DIGIT), (r"\p{P}", PUNCTUATION), (r"\p{S}", STANDALONE)),
        lambda series: TextBuffer(series.str.strip_chars_end(WHITESPACE)),
        _create_number_resolver(DIGIT),
    ),
    "zh": Tokenizer(
        _create_word_classifier(*_MTEVAL, (_CHINESE, STANDALONE)), _preprocess_stripped, _create_number_resolver(DIGIT)
    ),
    "char": CHARACTERS,
    "none": WHITESPACE_WORDS,
}
TOKENIZERS = (*BLEU_TOKENIZERS, "ascii")

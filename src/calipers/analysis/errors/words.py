"""Find the words that are more frequent in the errors than in other texts of similar length."""

import numpy as np
import polars as pl

from calipers.analysis.errors.inputs import list_free_text_columns
from calipers.analysis.errors.rows import compute_error_mask
from calipers.analysis.errors.word_privacy import MIN_TEXT_COUNT, extract_distinct_words, find_identifying_words
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.schema.errors import ErrorWord, ErrorWords
from calipers.core.section import SectionResult
from calipers.inference.score_tests import MeanShiftTest, Residuals, compute_residuals

FALSE_DISCOVERY_RATE = 0.05
MAX_WORDS = 15
_MAX_SAMPLED_ROWS = 5000  # of the errors, and again of the other rows
_MAX_TEXT_CHARACTERS = 2000
_MAX_EXACT_TESTS = 200
_LENGTH_BIN_COUNT = 20


def _adjust_p_values(sorted_p_values: Array, test_count: int) -> Array:
    """Return the Benjamini-Hochberg adjustment of `sorted_p_values`, the smallest of `test_count` p-values."""
    ranks = np.arange(1, len(sorted_p_values) + 1)
    return np.minimum.accumulate((sorted_p_values * test_count / ranks)[::-1])[::-1]


def _build_vocabulary(tokens: pl.Series, residuals: Residuals) -> pl.DataFrame:
    """Return each testable `word` of `tokens`, with the `text_indices` that contain it and its approximate `z`."""
    texts = pl.DataFrame(
        {
            "word": tokens,
            "text_indices": np.arange(len(tokens)),
            "residual": residuals.weighted_residuals,
            "variance": residuals.variance,
        }
    )
    return (
        texts.explode("word")
        .group_by("word")
        .agg("text_indices", z=pl.col("residual").sum() / pl.col("variance").sum().sqrt())
        .filter(pl.col("text_indices").list.len() >= MIN_TEXT_COUNT, ~pl.col("word").str.contains(r"\d"))
    )


def _find_error_words(evaluation: Evaluation, name: str, row_indices: Array, error_mask: Array) -> ErrorWords | None:
    """Return the significant words of the column `name` at `row_indices`, or None if no word can be tested."""
    texts = evaluation.dataset.get_column(name).gather(row_indices).fill_null("").str.slice(0, _MAX_TEXT_CHARACTERS)
    is_first_occurrence = texts.str.to_lowercase().is_first_distinct()  # duplicates are not independent evidence
    row_indices, texts = row_indices[is_first_occurrence.to_numpy()], texts.filter(is_first_occurrence)
    tokens = extract_distinct_words(texts.str.to_lowercase())
    is_error, weights = error_mask[row_indices], evaluation.rows.weights[row_indices]
    if is_error.all() or not is_error.any():
        return None
    # A long text is more likely to contain any word, so the test is stratified by length.
    lengths = tokens.list.len().to_numpy()
    length_bins = np.searchsorted(np.quantile(lengths, np.linspace(0, 1, _LENGTH_BIN_COUNT + 1)[1:-1]), lengths)
    residuals = compute_residuals(is_error.astype(np.float64), weights, length_bins)
    vocabulary = _build_vocabulary(tokens, residuals)
    if not vocabulary.height:
        return None

    candidates = vocabulary.filter(pl.col("z") > 1).sort(-pl.col("z").round(9), "word").head(_MAX_EXACT_TESTS)
    candidate_words = candidates["word"].to_list()
    text_indices = dict(zip(candidate_words, map(pl.Series.to_numpy, candidates["text_indices"]), strict=True))
    test = MeanShiftTest(residuals)
    units = None if evaluation.rows.unit is None else evaluation.rows.unit[row_indices]
    p_values = np.array([test.compute_p_value(indices, units) for indices in text_indices.values()])
    order = np.argsort(p_values, kind="stable")
    significant_p_values = {
        candidate_words[index]: float(p_value)
        for index, p_value in zip(order, _adjust_p_values(p_values[order], vocabulary.height), strict=True)
        if p_value <= FALSE_DISCOVERY_RATE
    }
    withheld_words = find_identifying_words(
        evaluation, texts, row_indices, {word: text_indices[word] for word in significant_p_values}
    )
    words = [
        ErrorWord(
            word=word,
            in_errors=float((weights * is_error)[text_indices[word]].sum() / weights[is_error].sum()),
            in_others=float((weights * ~is_error)[text_indices[word]].sum() / weights[~is_error].sum()),
            p_adjusted=p_value,
        )
        for word, p_value in significant_p_values.items()
        if word not in withheld_words
    ]
    return ErrorWords(column=name, tested=vocabulary.height, words=words[:MAX_WORDS], withheld=len(withheld_words))


def compute_error_words_section(evaluation: Evaluation) -> SectionResult:
    """Return the report field `error_words`, with an entry for each free-text column that has a testable word."""
    if not (names := list_free_text_columns(evaluation)):
        return SectionResult()
    error_mask, generator = compute_error_mask(evaluation.rows), np.random.default_rng(evaluation.settings.seed)
    samples = [
        generator.choice(stratum, min(len(stratum), _MAX_SAMPLED_ROWS), replace=False)
        for stratum in (np.flatnonzero(error_mask), np.flatnonzero(~error_mask))
    ]
    row_indices = np.sort(np.concatenate(samples))
    results = [
        result for name in names if (result := _find_error_words(evaluation, name, row_indices, error_mask)) is not None
    ]
    return SectionResult({"error_words": results} if results else {})

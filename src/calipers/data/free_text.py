"""Recognise columns of free text."""

import polars as pl

_WORD_BREAK = r"\s|\p{Han}|\p{Hiragana}|\p{Thai}"
_MIN_WORD_BREAKS = 3  # in the average text
_MAX_CATEGORY_COUNT = 20


def _has_sentences(sample: pl.Series) -> bool:
    break_counts = sample.drop_nulls().str.count_matches(_WORD_BREAK).to_numpy()
    return len(break_counts) > 0 and bool(break_counts.mean() >= _MIN_WORD_BREAKS)


def is_prose(series: object) -> bool:
    """Return whether a truth or prediction column reads as sentences, nearly all different, and not as labels."""
    if not isinstance(series, pl.Series):
        return False
    sample = series.head(500).explode() if isinstance(series.dtype, pl.List) else series.head(500)
    if sample.dtype != pl.String or sample.str.contains(r"^\s*[\[{(].*[\]})]\s*$").all():
        return False
    return _has_sentences(sample) and sample.n_unique() > 0.6 * len(sample)


def is_free_text(series: pl.Series) -> bool:
    """Return whether a feature column holds sentences with too many distinct values to be categories."""
    if series.dtype != pl.String:
        return False
    sample = series.head(2000).drop_nulls()
    return _has_sentences(sample) and sample.n_unique() > max(_MAX_CATEGORY_COUNT, len(sample) / 2)

"""Measure how far a candidate score column is from explaining a prediction column."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from calipers.arrays import Array, sample_strided
from calipers.data.columns import stack_columns, to_column
from calipers.data.labels import factorize_values
from calipers.data.score_readings import MIN_ROW_COUNT, PREDICTED, find_interpretations, fit_interpretations
from calipers.errors import InputError

EXACT_ERROR_RATE = 0.02  # up to this, a score determines the prediction; it allows for rounded scores
_SAMPLE_SIZE = 20_000


class ScoreAgreement(NamedTuple):
    error_rate: float = math.nan  # as in `ThresholdFit`; NaN where the values do not determine it
    is_contradicted: bool = False


def _read_sample(frame: pl.DataFrame, prediction: str, scores: list[str]) -> tuple[Array, Array] | None:
    """Return the codes of the predicted labels and the scores, or None if the columns do not hold those."""
    sample = sample_strided(frame.select(prediction, *scores), _SAMPLE_SIZE).fill_nan(None).drop_nulls()
    if sample.height < MIN_ROW_COUNT or sample[prediction].dtype.is_nested():
        return None
    try:
        score = stack_columns([to_column(sample[name], name).parse_lists() for name in scores], "score").to_floats()
        return factorize_values(to_column(sample[prediction], prediction).values).codes, score
    except InputError:
        return None


def measure_agreement(frame: pl.DataFrame, prediction: str, scores: list[str]) -> ScoreAgreement:
    """Return how well the best interpretation of the columns `scores` reproduces the column `prediction`."""
    if (sample := _read_sample(frame, prediction, scores)) is None:
        return ScoreAgreement()
    codes, score = sample
    if score.ndim == 2 and score.shape[1] > 2:
        crosstab = pl.DataFrame({"code": codes, "column": score.argmax(1)}).group_by("code", "column").len()
        matched_count = int(crosstab.group_by("code").agg(pl.col("len").max())["len"].sum())
        minority_count = len(codes) - int(crosstab.group_by("column").agg(pl.col("len").sum())["len"].to_numpy().max())
        error_rate = (len(codes) - matched_count) / minority_count if minority_count else math.nan
        return ScoreAgreement(error_rate, error_rate > 0.9)
    if codes.max() != 1:
        return ScoreAgreement()
    is_probability = score.ndim == 1 and 0 <= score.min() <= score.max() <= 1
    score, is_positive = score.reshape(len(score), -1)[:, -1], codes == 1
    fits = fit_interpretations(score, is_positive, is_probability)
    if is_probability and score.min() >= 0.5 and find_interpretations(score, is_positive, True) == [PREDICTED]:
        return ScoreAgreement()  # any column of such values fits as a confidence
    error_rate = float(np.min([fit.error_rate for fit in fits.values()]))
    is_explained = any(find_interpretations(values, is_positive, is_probability) for values in (score, 1 - score))
    return ScoreAgreement(error_rate, not is_explained)

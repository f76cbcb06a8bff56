"""The row losses of ratings. Their mean is the distance of the primary metric below the top of the scale."""

import math

import numpy as np

from calipers.arrays import Array, subtract_with_tolerance
from calipers.core.capabilities import RowLosses
from calipers.core.metric import Metric
from calipers.partitioned.operations import compute_mean, map_elementwise, map_reduce
from calipers.settings import Settings
from calipers.tasks.rating.metrics import compute_human_ratings, get_judge_ratings, is_win_rate
from calipers.tasks.rating.rows import RatingRows, compute_rating_range


def _compute_shortfalls(ratings: Array, maximum: float, metric_name: str) -> RowLosses:
    # Rounded up, so that compared models have the same loss function although their highest ratings differ.
    top = math.ceil(maximum)
    return RowLosses(
        map_elementwise(lambda values: top - values, ratings),
        f"distance below {top:g}",
        metric_name,
        is_proportion=False,
    )


def _compute_judge_losses(rows: RatingRows) -> RowLosses:
    ratings = get_judge_ratings(rows)
    if is_win_rate(rows):
        return RowLosses(map_elementwise(lambda values: 1 - values, ratings), "share of losses", "win_rate")
    return _compute_shortfalls(ratings, compute_rating_range(ratings)[1], "mean_rating")


def _mark_disagreements(rows: RatingRows) -> Array:
    is_rated = ~np.isnan(rows.rater_ratings)
    row_maximum = np.max(rows.rater_ratings, 1, initial=-np.inf, where=is_rated)
    row_minimum = np.min(rows.rater_ratings, 1, initial=np.inf, where=is_rated)
    return (row_maximum > row_minimum).astype(np.float64)


def _compute_disagreement_losses(rows: RatingRows) -> RowLosses:
    return RowLosses(rows.map_rows(_mark_disagreements), "disagreement rate", "alpha_nominal")


def _sum_rated_moments(rows: RatingRows, judge_origin: float) -> Array:
    """Return the total weight, then the rated rows' weighted sums of 1, judge, human, judge² and judge × human."""
    (is_rated, human), judge = compute_human_ratings(rows), get_judge_ratings(rows) - judge_origin
    terms = np.array([np.ones(len(rows)), judge, human, judge**2, judge * human])
    return np.append(rows.weights.sum(), (terms * (rows.weights * is_rated)).sum(1))


def _compute_corrected_losses(rows: RatingRows, is_inverse_weighted: bool) -> RowLosses | None:
    """Return losses whose mean matches `corrected_rating`, or None unless a row has a human and a judge rating.

    An unrated row gets the human rating that a linear fit predicts from the judge's. With `is_inverse_weighted`, each
    rated row's residual is divided by the rated proportion, so that the mean is unbiased in every slice, including one
    where the judge is biased. Such a value is not the rating of its row.
    """
    if rows.numeric_judge_ratings is None or not rows.raters:
        return None
    judge_origin = compute_mean(get_judge_ratings(rows))  # centring limits cancellation
    total_weight, rated_weight, *sums = map_reduce(_sum_rated_moments, rows, judge_origin)
    if not rated_weight:
        return None
    judge_mean, human_mean, judge_squares, products = np.divide(sums, rated_weight)
    judge_variance = subtract_with_tolerance(judge_squares, judge_mean**2)
    slope = (products - judge_mean * human_mean) / judge_variance if judge_variance else 0.0
    residual_factor = total_weight / rated_weight if is_inverse_weighted else 1.0

    def impute_ratings(partition: RatingRows) -> Array:
        is_rated, human = compute_human_ratings(partition)
        predicted = human_mean + slope * (get_judge_ratings(partition) - judge_origin - judge_mean)
        return np.where(is_rated, human + (human - predicted) * (residual_factor - 1), predicted)

    maximum = compute_rating_range(rows.rater_ratings)[1]
    return _compute_shortfalls(rows.map_rows(impute_ratings), maximum, "corrected_rating")


def compute_row_losses(rows: RatingRows) -> RowLosses:
    """Return each rating's distance below the maximum, or without a numeric judge whether the raters disagree."""
    if rows.numeric_judge_ratings is None:
        return _compute_disagreement_losses(rows)
    return _compute_corrected_losses(rows, is_inverse_weighted=False) or _compute_judge_losses(rows)


def compute_primary_losses(rows: RatingRows, metric: Metric, settings: Settings) -> RowLosses | None:
    """Return the losses whose mean over a slice estimates the same quantity as `metric` on that slice."""
    if metric.name in ("alpha_nominal", "alpha_interval"):
        return _compute_disagreement_losses(rows)
    if metric.name in ("mean_rating", "win_rate") and rows.numeric_judge_ratings is not None:
        return _compute_judge_losses(rows)
    return _compute_corrected_losses(rows, is_inverse_weighted=True)

"""Metrics of ratings by people or by a model judge."""

import numpy as np

from calipers.arrays import Array, divide_or_nan, subtract_with_tolerance
from calipers.core.metric import SIGNED_RANGE, UNBOUNDED_RANGE, MetricCatalog
from calipers.errors import UndefinedMetricError
from calipers.partitioned.operations import map_reduce
from calipers.statistics.base import Means, make_mean_statistic
from calipers.tasks.rating.rows import RatingRows

CATALOG = MetricCatalog()
RATING = frozenset({"rating"})
MAX_CATEGORIES = 200
MAX_DEFAULT_CATEGORIES = 20  # up to this many distinct ratings, a report includes nominal agreement by default
NOMINAL_RATINGS_REASON = "the ratings are words, which have no mean or order"


def _check_numeric(rows: RatingRows) -> None:
    if rows.is_nominal:
        raise UndefinedMetricError(NOMINAL_RATINGS_REASON)


def get_judge_ratings(rows: RatingRows) -> Array:
    """Return the judge's ratings. Raises `UndefinedMetricError` if they are nominal or absent."""
    _check_numeric(rows)
    if rows.judge_ratings is None:
        raise UndefinedMetricError("there is no column of ratings to average", option="rating")
    return rows.judge_ratings


def compute_human_ratings(rows: RatingRows) -> tuple[Array, Array]:
    """Return a mask of the rows that any rater rated, and each row's mean over raters, which is 0 in the others."""
    _check_numeric(rows)
    if not rows.raters:
        raise UndefinedMetricError("there are no ratings by people", option="rater")
    count = (~np.isnan(rows.rater_ratings)).sum(1)
    return count > 0, np.nansum(rows.rater_ratings, 1) / np.maximum(count, 1)


def _has_numeric_judge(rows: RatingRows) -> bool:
    return rows.numeric_judge_ratings is not None


def is_win_rate(rows: RatingRows) -> bool:
    def are_verdicts(ratings: Array) -> bool:
        return bool(np.isin(ratings, (0, 0.25, 0.5, 0.75, 1)).all())

    return _has_numeric_judge(rows) and rows.get_or_compute(
        "is_win_rate", lambda: map_reduce(are_verdicts, get_judge_ratings(rows), merge=min)
    )


@CATALOG.add(
    "Mean rating",
    RATING,
    make_mean_statistic(lambda rows: [get_judge_ratings(rows)]),
    range=UNBOUNDED_RANGE,
    is_default=lambda rows: _has_numeric_judge(rows) and not is_win_rate(rows),
)
def mean_rating(means: Means) -> Array:
    """The mean of the ratings. A judge's mean carries the judge's bias."""
    return means[0]


def _compute_win_terms(rows: RatingRows) -> list[Array]:
    ratings = get_judge_ratings(rows)
    if ratings.min() < 0 or ratings.max() > 1:
        raise UndefinedMetricError("the ratings are not verdicts between 0 and 1")
    return [ratings]


@CATALOG.add(
    "Win rate", RATING, make_mean_statistic(_compute_win_terms, lambda rows: [[0], [1]]), is_default=is_win_rate
)
def win_rate(means: Means) -> Array:
    """The share of verdicts that are wins or passes. A tie counts as half."""
    return means[0]


_HUMAN_RATING_TRAITS = {
    "range": UNBOUNDED_RANGE,
    "undefined_reason": "people rated no row",
    "is_default": lambda rows: bool(rows.raters) and not rows.is_nominal,
}


@CATALOG.add(
    "People's mean rating",
    RATING,
    make_mean_statistic(compute_human_ratings),
    **_HUMAN_RATING_TRAITS,
    input_kind="raters",
)
def human_rating(means: Means) -> Array:
    """The mean of people's ratings, on the rows that they rated."""
    return divide_or_nan(means[1], means[0])


def _compute_correction_terms(rows: RatingRows) -> list[Array]:
    (is_rated, human), judge = compute_human_ratings(rows), get_judge_ratings(rows)
    return [is_rated, human, is_rated * judge, is_rated * judge**2, human * judge, judge]


@CATALOG.add(
    "Corrected rating",
    RATING,
    make_mean_statistic(_compute_correction_terms),
    **{**_HUMAN_RATING_TRAITS, "is_default": lambda rows: bool(rows.raters) and _has_numeric_judge(rows)},
)
def corrected_rating(means: Means) -> Array:
    """What people would say of all the rows: their ratings of a random part, sharpened by the judge's of the rest."""
    human, judge, squares, products = divide_or_nan(means.terms[1:5], means[0])
    # Prediction-powered inference, with the weight on the judge that minimises the variance.
    slope = np.nan_to_num(divide_or_nan(products - human * judge, subtract_with_tolerance(squares, judge**2)))
    return human + slope * (means[5] - judge)


def _select_pairable_ratings(rows: RatingRows) -> tuple[Array, Array]:
    """Return the raters' ratings and their count in each row. Rows with fewer than two have NaN and a count of 0."""
    if len(rows.raters) < 2:
        raise UndefinedMetricError("it needs two or more raters", option="rater")
    count = (~np.isnan(rows.rater_ratings)).sum(1)
    return np.where(count[:, None] > 1, rows.rater_ratings, np.nan), count * (count > 1)


def _compute_interval_alpha_terms(rows: RatingRows) -> list[Array]:
    _check_numeric(rows)
    values, count = _select_pairable_ratings(rows)
    total, squares = np.nansum(values, 1), np.nansum(values**2, 1)
    return [count, (count * squares - total**2) / np.maximum(count - 1, 1), total, squares]


def _compute_nominal_alpha_terms(rows: RatingRows) -> list[Array]:
    values, count = _select_pairable_ratings(rows)
    if len(rows.categories) > MAX_CATEGORIES:
        raise UndefinedMetricError(f"the ratings have over {MAX_CATEGORIES} values, so they are not categories")
    category_counts = [(values == category).sum(1) for category in rows.categories]
    return [count, (count**2 - sum(votes**2 for votes in category_counts)) / np.maximum(count - 1, 1), *category_counts]


def _compute_alpha(means: Means, expected: Array) -> Array:
    """Return Krippendorff's alpha. `expected` is the disagreement of two ratings drawn with replacement."""
    pairable_count = means[0] * means.weight
    return 1 - divide_or_nan(means[1] / means[0] * (pairable_count - 1), expected * pairable_count)


_ALPHA_TRAITS = {"range": SIGNED_RANGE, "undefined_reason": "no row has two ratings, or all ratings are the same"}


@CATALOG.add(
    "Krippendorff's alpha, interval",
    RATING,
    make_mean_statistic(_compute_interval_alpha_terms),
    is_default=lambda rows: len(rows.raters) > 1 and not rows.is_nominal,
    input_kind="raters",
    **_ALPHA_TRAITS,
)
def alpha_interval(means: Means) -> Array:
    """Agreement between raters beyond chance, where a near miss counts less than a far one."""
    return _compute_alpha(
        means, subtract_with_tolerance(divide_or_nan(means[3], means[0]), divide_or_nan(means[2], means[0]) ** 2)
    )


@CATALOG.add(
    "Krippendorff's alpha, nominal",
    RATING,
    make_mean_statistic(_compute_nominal_alpha_terms),
    is_default=lambda rows: len(rows.raters) > 1 and len(rows.categories) <= MAX_DEFAULT_CATEGORIES,
    input_kind="raters",
    **_ALPHA_TRAITS,
)
def alpha_nominal(means: Means) -> Array:
    """Agreement between raters beyond chance, where ratings are categories."""
    return _compute_alpha(means, subtract_with_tolerance(1.0, (divide_or_nan(means.terms[2:], means[0]) ** 2).sum(0)))

"""The agreement section: how each pair of raters, and each rater and the judge, agree."""

import itertools
import math

import numpy as np

from calipers.arrays import Array
from calipers.core.catalog import get_metric
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.schema.base import Estimates
from calipers.core.section import SectionResult
from calipers.data.columns import Column
from calipers.errors import format_plural
from calipers.formatting import format_estimate, format_point_estimate
from calipers.inference.paired import run_jackknife_test
from calipers.partitioned.operations import (
    compute_mean,
    map_concurrently,
    map_elementwise,
    map_partitions,
    map_reduce,
    sample_rows,
    take_column,
    take_rows,
)
from calipers.results import Finding
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.rating.metrics import CATALOG, MAX_DEFAULT_CATEGORIES, compute_human_ratings
from calipers.tasks.rating.rows import MAX_LISTED_CATEGORIES, RatingRows, merge_categories
from calipers.tasks.rating.schema import RaterAgreement
from calipers.tasks.regression.encoding import encode_numbers

MAX_PAIRS = 45
_BIAS_ALPHA_FRACTION = 0.2  # of the report's error rate, which the other checks share
_MIN_BIAS = 0.05  # in standard deviations of the human ratings
_MIN_RATED_ROWS = 10
NUMERIC_AGREEMENT_METRICS = [
    get_metric(name, "regression") for name in ("spearman", "kendall", "pearson", "mae", "bias")
]
NOMINAL_AGREEMENT_METRICS = [get_metric(name, "multiclass") for name in ("kappa", "accuracy")]


def _estimate_agreement(evaluator: MetricEvaluator[RatingRows], first: Array, second: Array) -> Estimates:
    """Return the agreement of the ratings `first` and `second`, which are complete for the rows of `evaluator`."""
    rows = evaluator.rows
    categories = map_reduce(merge_categories, first, second, merge=merge_categories)
    if rows.is_nominal and len(categories) == MAX_LISTED_CATEGORIES:
        categories = map_reduce(np.union1d, first, second, merge=np.union1d)
    estimates: Estimates = {}
    if rows.is_nominal or (len(categories) <= MAX_DEFAULT_CATEGORIES and not (categories % 0.5).any()):
        nominal_rows = ClassificationRows(
            "multiclass",
            map_elementwise(categories.searchsorted, first),
            map_elementwise(categories.searchsorted, second),
            labels=tuple(categories),
            class_count=len(categories),
            weight=rows.weight,
            unit=rows.unit,
        )
        estimates |= evaluator.make_paired_evaluator(nominal_rows).estimate_metrics(NOMINAL_AGREEMENT_METRICS)
    if not rows.is_nominal:
        true_sample, predicted_sample = (Column("rating", sample_rows(values, 30)) for values in (first, second))
        truth, prediction = (map_elementwise(np.expand_dims, values, 1) for values in (first, second))
        numeric_rows = encode_numbers({"truth": true_sample, "prediction": predicted_sample}).replace(
            truth=truth, prediction=prediction, weight=rows.weight, unit=rows.unit
        )
        estimates |= evaluator.make_paired_evaluator(numeric_rows).estimate_metrics(NUMERIC_AGREEMENT_METRICS)
    return estimates


def _compare_raters(
    evaluator: MetricEvaluator[RatingRows], ratings: dict[str, Array], a: str, b: str
) -> RaterAgreement:
    """Return the agreement of the columns `a` and `b` of `ratings`, on the rows that both rated."""
    indices = map_partitions(lambda first, second: np.flatnonzero(~np.isnan(first + second)), ratings[a], ratings[b])
    if not len(indices):
        return RaterAgreement(a=a, b=b, rows=0, metrics={})
    estimates = _estimate_agreement(
        evaluator.take(indices), take_rows(ratings[a], indices), take_rows(ratings[b], indices)
    )
    return RaterAgreement(a=a, b=b, rows=len(indices), metrics=estimates)


def _measure_human_ratings(rows: RatingRows) -> tuple[int, float]:
    """Return the number of rows with a human rating, which must not be 0, and the standard deviation over them."""

    def select_rated(partition: RatingRows) -> Array:
        is_rated, ratings = compute_human_ratings(partition)
        return ratings[is_rated]

    ratings = map_partitions(select_rated, rows)
    mean = compute_mean(ratings)
    return len(ratings), math.sqrt(compute_mean(map_elementwise(lambda values: (values - mean) ** 2, ratings)))


def _check_judge_bias(evaluation: Evaluation[RatingRows]) -> list[Finding]:
    """Return a finding if the judge's mean differs from the corrected rating, in a paired test.

    It is an error only if the judge's own mean is the primary metric, because `corrected_rating` has no such bias.
    """
    evaluator, metrics = evaluation.evaluator, [CATALOG.get("corrected_rating"), CATALOG.get("mean_rating")]
    corrected_result, judge_result = map(evaluator.compute_jackknife, metrics)
    if corrected_result is None or judge_result is None:
        return []
    rated_count, human_deviation = _measure_human_ratings(evaluation.rows)
    bias, p_value, _ = run_jackknife_test(corrected_result, judge_result, evaluator.confidence)
    if rated_count < _MIN_RATED_ROWS or math.isnan(evaluator.estimate_metric(metrics[0]).low):
        return []
    # With an interval on the corrected rating, a p-value of None means that the bias is the same in every row.
    is_significant = (p_value or 0) <= _BIAS_ALPHA_FRACTION * (1 - evaluator.confidence)
    if not is_significant or abs(bias.value) <= _MIN_BIAS * human_deviation + 1e-9:
        return []
    corrected, judge_mean = (format_point_estimate(evaluator.estimate_metric(metric)) for metric in metrics)
    is_primary = evaluation.primary_metric.name in ("mean_rating", "win_rate")
    columns = list(evaluation.dataset.roles.get("rating", ()))
    return [
        Finding(
            "judge_biased",
            f"The judge rates {'higher' if bias.value > 0 else 'lower'} than the human raters: its mean is "
            f"{judge_mean}, against a corrected rating of {corrected}, a bias of {format_estimate(bias, signed=True)} "
            f"on {format_plural(rated_count, 'row')} with human ratings.",
            "Report the corrected rating (--metric corrected_rating), which is valid if those rows are a random sample."
            if is_primary
            else "Report the corrected rating, which is valid if those rows are a random sample.",
            severity="error" if is_primary else "warning",
            columns=[*columns, *map(str, evaluation.rows.raters)],
        )
    ]


def compute_agreement_section(evaluation: Evaluation[RatingRows]) -> SectionResult:
    rows, evaluator = evaluation.rows, evaluation.evaluator
    ratings = {str(name): take_column(rows.rater_ratings, index) for index, name in enumerate(rows.raters)}
    pairs = list(itertools.combinations(ratings, 2))
    if rows.judge_ratings is not None:
        judge = evaluation.dataset.roles.get("rating", ["the rating"])[0]
        pairs = [(rater, judge) for rater in ratings] + pairs
        ratings[judge] = rows.judge_ratings
    if not pairs:
        return SectionResult()
    entries = map_concurrently(lambda pair: _compare_raters(evaluator, ratings, *pair), pairs[:MAX_PAIRS], rows)
    findings = [] if rows.judge_ratings is None else _check_judge_bias(evaluation)
    return SectionResult({"agreement": entries}, findings=findings)

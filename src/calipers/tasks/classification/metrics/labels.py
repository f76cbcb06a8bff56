"""Metrics of predicted labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from calipers.arrays import Array, divide_or_nan, subtract_with_tolerance
from calipers.core.metric import SIGNED_RANGE, Formula, Metric, declare_metric
from calipers.data.label_sets import count_differences
from calipers.errors import UndefinedMetricError, format_list
from calipers.statistics.base import Means, make_mean_statistic, to_means
from calipers.tasks.classification.metrics.averages import average_over_classes, create_average_variants
from calipers.tasks.classification.metrics.catalog import BINARY, CATALOG, MULTILABEL, SINGLE_LABEL
from calipers.tasks.classification.metrics.paired_tests import run_mcnemar_test
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.statistics.confusion import CONFUSION, Confusion, ConfusionCounts

# The one-vs-rest metrics, whose formulas take `ConfusionCounts`, by name.
ONE_VS_REST: dict[str, Metric] = {}

_NO_POSITIVES_REASON = "the truth has no positives"
_NO_NEGATIVES_REASON = "the truth has no negatives"
_EMPTY_UNION_REASON = "there are no true or predicted positives"
_SINGLE_CLASS_REASON = "the truth and the prediction are all one class"


def _declare_one_vs_rest(formula: Formula, title: str, **traits: object) -> Metric:
    """Return the template that `create_average_variants` takes, for a `formula` of `ConfusionCounts`."""
    return declare_metric(formula, title, BINARY, CONFUSION, **traits)


def register_one_vs_rest(title: str, reports_averages: bool = True, **traits: object) -> Callable[[Formula], Formula]:
    """Return a decorator that registers a formula of `ConfusionCounts` as a binary metric and its four averages.

    Without `reports_averages`, the averages are reported only on request. `traits` are fields of `Metric`.
    """

    def register_formula(formula: Formula) -> Formula:
        base = _declare_one_vs_rest(formula, title, **traits)
        ONE_VS_REST[base.name] = base
        CATALOG.register(*create_average_variants(base, reports_averages))
        return formula

    return register_formula


@CATALOG.add(
    "Accuracy",
    SINGLE_LABEL,
    CONFUSION,
    trials=lambda confusion: confusion.total,
    hides_imbalance=True,
    suspicious_value=0.999,
    paired_test=run_mcnemar_test,
)
def accuracy(confusion: Confusion) -> Array:
    """The share of rows predicted rightly. It suits balanced classes whose errors cost the same."""
    return divide_or_nan(confusion.pooled_counts.tp, confusion.total)


@CATALOG.add("Balanced accuracy", SINGLE_LABEL, CONFUSION)
def balanced_accuracy(confusion: Confusion) -> Array:
    """The mean of the classes' recalls. Guessing the majority cannot inflate it."""
    return average_over_classes(recall(confusion.per_class), confusion.present_mask)


@register_one_vs_rest(
    "Precision", trials=lambda counts: counts.predicted, undefined_reason="no row is predicted positive"
)
def precision(counts: ConfusionCounts) -> Array:
    """The share of predicted positives that are right. It matters when false alarms are costly."""
    return divide_or_nan(counts.tp, counts.predicted)


@register_one_vs_rest("Recall", trials=lambda counts: counts.actual, undefined_reason=_NO_POSITIVES_REASON)
def recall(counts: ConfusionCounts) -> Array:
    """The share of true positives that are found. It matters when misses are costly."""
    return divide_or_nan(counts.tp, counts.actual)


def _compute_f_score(counts: ConfusionCounts, beta: float) -> Array:
    return divide_or_nan((1 + beta**2) * counts.tp, beta**2 * counts.actual + counts.predicted)


@register_one_vs_rest("F1", undefined_reason=_EMPTY_UNION_REASON)
def f1(counts: ConfusionCounts) -> Array:
    """The harmonic mean of precision and recall. It matters when both kinds of error do."""
    return _compute_f_score(counts, 1)


@cache
def _create_f_beta_metric(beta_text: str, average_suffix: str | None) -> Metric | None:
    """Return the F-score with this beta and a suffix such as "_macro", or None if `average_suffix` is unknown."""
    beta = float(beta_text)
    base = _declare_one_vs_rest(
        lambda counts: _compute_f_score(counts, beta),
        f"F{beta_text}",
        name=f"f{beta_text}",
        description=f"An F-score in which recall counts {beta_text} times as much as precision.",
        undefined_reason=_EMPTY_UNION_REASON,
    )
    name = f"{base.name}{average_suffix or ''}"
    return next((metric for metric in create_average_variants(base) if metric.name == name), None)


# The pattern excludes f05 and f11, which more likely mean f0.5 and f1.
CATALOG.families[r"f(\d{1,4}\.\d+|\d|10)(_[a-z]+)?"] = _create_f_beta_metric


@register_one_vs_rest("Jaccard", trials=lambda counts: counts.actual + counts.fp, undefined_reason=_EMPTY_UNION_REASON)
def jaccard(counts: ConfusionCounts) -> Array:
    """The overlap of true and predicted positives, over their union. It suits sets and masks."""
    return divide_or_nan(counts.tp, counts.actual + counts.fp)


@register_one_vs_rest(
    "Specificity", reports_averages=False, trials=lambda counts: counts.negatives, undefined_reason=_NO_NEGATIVES_REASON
)
def specificity(counts: ConfusionCounts) -> Array:
    """The share of true negatives that are cleared. It matters in screening."""
    return divide_or_nan(counts.tn, counts.negatives)


@register_one_vs_rest(
    "False positive rate",
    reports_averages=False,
    direction=-1,
    trials=lambda counts: counts.negatives,
    undefined_reason=_NO_NEGATIVES_REASON,
)
def fpr(counts: ConfusionCounts) -> Array:
    """The share of true negatives that raise a false alarm."""
    return divide_or_nan(counts.fp, counts.negatives)


@register_one_vs_rest(
    "False negative rate",
    reports_averages=False,
    direction=-1,
    trials=lambda counts: counts.actual,
    undefined_reason=_NO_POSITIVES_REASON,
)
def fnr(counts: ConfusionCounts) -> Array:
    """The share of true positives that are missed."""
    return divide_or_nan(counts.fn, counts.actual)


@register_one_vs_rest(
    "NPV",
    reports_averages=False,
    trials=lambda counts: counts.tn + counts.fn,
    undefined_reason="no row is predicted negative",
)
def npv(counts: ConfusionCounts) -> Array:
    """The share of predicted negatives that are right. It says how far an all-clear can be trusted."""
    return divide_or_nan(counts.tn, counts.tn + counts.fn)


@register_one_vs_rest("Selection rate", reports_averages=False, direction=0, trials=lambda counts: counts.total)
def selection_rate(counts: ConfusionCounts) -> Array:
    """The share of rows predicted positive. It is the workload that the model creates."""
    return divide_or_nan(counts.predicted, counts.total)


def _count_mismatched_pairs(first: Array, second: Array) -> Array:
    """Return the weight of the pairs across the class counts `first` and `second` whose classes differ."""
    return (first * subtract_with_tolerance(second.sum(-1, keepdims=True), second)).sum(-1)


def _compute_excess_agreement(confusion: Confusion) -> Array:
    """Return the observed minus the expected agreement, times the squared total weight."""
    return subtract_with_tolerance(
        confusion.pooled_counts.tp * confusion.total,
        (confusion.per_class.actual * confusion.per_class.predicted).sum(-1),
    )


@CATALOG.add(
    "MCC", SINGLE_LABEL, CONFUSION, range=SIGNED_RANGE, undefined_reason="the truth or the prediction is constant"
)
def mcc(confusion: Confusion) -> Array:
    """The correlation of truth and prediction. It is high only if every class is predicted well."""
    actual, predicted = confusion.per_class.actual, confusion.per_class.predicted
    variance_product = _count_mismatched_pairs(actual, actual) * _count_mismatched_pairs(predicted, predicted)
    return divide_or_nan(_compute_excess_agreement(confusion), np.sqrt(variance_product))


@CATALOG.add("Cohen's kappa", SINGLE_LABEL, CONFUSION, range=SIGNED_RANGE, undefined_reason=_SINGLE_CLASS_REASON)
def kappa(confusion: Confusion) -> Array:
    """Agreement beyond what chance would give. It suits comparing a model with a human rater."""
    return divide_or_nan(
        _compute_excess_agreement(confusion),
        _count_mismatched_pairs(confusion.per_class.actual, confusion.per_class.predicted),
    )


def _require_ordinal_ranks(rows: ClassificationRows) -> Array:
    if rows.ordinal_ranks is None:
        raise UndefinedMetricError(f"give the order of {format_list(rows.labels, 5)}", option="order")
    return rows.ordinal_ranks


def _compute_ordinal_terms(rows: ClassificationRows) -> list[Array]:
    ranks = _require_ordinal_ranks(rows)
    truth, prediction = ranks[rows.truth], ranks[rows.require_prediction()]
    return [(truth - prediction) ** 2, truth, prediction, truth**2 + prediction**2]


def _make_ordinal_pseudo_observations(rows: ClassificationRows) -> list[list[float]]:
    """Return the terms of a correct row at the lowest and highest rank, and of an error of half the range from each."""
    max_rank = float(_require_ordinal_ranks(rows).max())
    distance = (max_rank + 1) // 2
    rank_pairs = ((0, 0), (max_rank, max_rank), (0, distance), (max_rank, max_rank - distance))
    return [[(t - p) ** 2, t, p, t**2 + p**2] for t, p in rank_pairs]


@dataclass(frozen=True)
class _OrdinalMeans(Means):
    rows: ClassificationRows


def _finalize_ordinal_sums(sums: Array, total: Array, rows: ClassificationRows) -> _OrdinalMeans:
    return _OrdinalMeans(**vars(to_means(sums)), rows=rows)


def _describe_spacing(means: _OrdinalMeans) -> str | None:
    """Return a remark if the labels are numbers whose spacing is not proportional to that of their ranks."""
    labels = means.rows.labels
    if any(isinstance(label, str) for label in labels):
        return None
    ranks = _require_ordinal_ranks(means.rows)
    order = np.argsort(ranks)
    steps = np.diff(np.array(labels, np.float64)[order]) / np.diff(ranks[order])
    if np.allclose(steps, steps[:1]):
        return None
    grades = format_list((labels[index] for index in order), 8)
    return f"the classes {grades} count as evenly spaced; to space them otherwise, list every grade with --order"


@CATALOG.add(
    "Quadratic kappa",
    SINGLE_LABEL,
    replace(
        make_mean_statistic(_compute_ordinal_terms, _make_ordinal_pseudo_observations),
        finalize_sums=_finalize_ordinal_sums,
    ),
    remark=_describe_spacing,
    range=SIGNED_RANGE,
    undefined_reason=_SINGLE_CLASS_REASON,
    is_default=lambda rows: rows.task == "multiclass",
)
def kappa_quadratic(means: Means) -> Array:
    """Kappa for ordered classes, such as grades: a far miss costs more than a near one."""
    squared_error, truth, prediction, squares = means.terms
    return 1 - divide_or_nan(squared_error, subtract_with_tolerance(squares, 2 * truth * prediction))


def _compute_exact_matches(rows: ClassificationRows) -> list[Array]:
    return [count_differences(rows.truth, rows.require_prediction()) == 0]


@CATALOG.add(
    "Subset accuracy",
    MULTILABEL,
    make_mean_statistic(_compute_exact_matches, lambda rows: [[0], [1]]),
    trials=lambda means: means.weight,
    suspicious_value=0.999,
    paired_test=run_mcnemar_test,
)
def subset_accuracy(means: Means) -> Array:
    """The share of rows whose labels are all right. It is strict, and falls as labels are added."""
    return means[0]


@CATALOG.add("Hamming loss", MULTILABEL, CONFUSION, direction=-1)
def hamming_loss(confusion: Confusion) -> Array:
    """The share of all label decisions that are wrong. With sparse labels it is small for any model."""
    counts = confusion.pooled_counts
    return divide_or_nan(counts.fp + counts.fn, counts.total)

"""Derive the binary, macro, micro, weighted and samples metrics from a one-vs-rest formula."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.core.metric import Formula, Metric, is_never_reported
from calipers.data.label_sets import count_by_row, intersect_label_sets
from calipers.errors import format_plural
from calipers.formatting import format_percent
from calipers.statistics.base import Means, make_mean_statistic
from calipers.tasks.classification.metrics.catalog import CLASSIFICATION, MULTILABEL
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.statistics.confusion import PER_CLASS_CONFUSION, Confusion, ConfusionCounts

AVERAGE_DESCRIPTIONS = {
    "macro": "Every class counts equally, so rare ones show.",
    "weighted": "Classes count by their size, so rare ones can hide.",
    "micro": "Every decision counts equally, whatever its class.",
    "samples": "Worked out for each row's labels, then averaged over rows.",
}
_MAX_CACHED_SIZE = 1 << 18  # replicates times classes; larger arrays are recomputed to save memory

type RowsPredicate = Callable[[ClassificationRows], bool]


def average_over_classes(values: Array, weights: Array) -> Array:
    """Return the weighted mean of `values` over the last axis. A class of weight 0 is excluded, even if it is NaN."""
    return divide_or_nan(np.where(weights > 0, values * weights, 0).sum(-1), (weights + np.zeros_like(values)).sum(-1))


def create_averaged_metric(base: Metric, average: str, formula: Formula, is_default: RowsPredicate) -> Metric:
    """Return the variant of `base` that `formula` computes. `average` is a key of `AVERAGE_DESCRIPTIONS`."""
    return replace(
        base,
        name=f"{base.name}_{average}",
        title=f"{base.title}, {average}",
        description=f"{base.description.split('. ')[0].rstrip('.')}. {AVERAGE_DESCRIPTIONS[average]}",
        tasks=CLASSIFICATION,
        formula=formula,
        trials=None,
        paired_test=None,
        hides_imbalance=average in ("weighted", "micro"),
        is_default=is_default,
    )


def _describe_undefined_rows(means: Means) -> str | None:
    return (
        None
        if means[1] > 1 - 1e-12
        else f"leaves out the {format_percent(1 - float(means[1]))} of rows where it is undefined"
    )


def create_samples_average(
    base: Metric, compute_row_values: Callable[[ClassificationRows], Array], is_default: RowsPredicate
) -> Metric:
    """Return the samples average of `base`: the mean of `compute_row_values` over the rows where it is not NaN."""

    def compute_terms(rows: ClassificationRows) -> list[Array]:
        values = compute_row_values(rows)
        return [np.nan_to_num(values), ~np.isnan(values)]

    return replace(
        create_averaged_metric(base, "samples", lambda means: divide_or_nan(means[0], means[1]), is_default),
        tasks=MULTILABEL,
        statistic=make_mean_statistic(compute_terms, lambda rows: [[0, 1], [1, 1]]),
        remark=_describe_undefined_rows,
        undefined_reason="it is undefined in every row",
    )


def _bind_counts(base: Metric, select_counts: Callable[[Confusion], ConfusionCounts]) -> Metric:
    """Return `base`, whose formulas take `ConfusionCounts`, as a metric of `Confusion`."""
    formula, trials = base.formula, base.trials
    return replace(
        base,
        formula=lambda confusion: formula(select_counts(confusion)),
        trials=None if trials is None else lambda confusion: trials(select_counts(confusion)),
    )


def create_per_class_metric(base: Metric) -> Metric:
    """Return the vector metric that has the value of `base` for every class."""
    return replace(_bind_counts(base, lambda confusion: confusion.per_class), statistic=PER_CLASS_CONFUSION)


def create_average_variants(base: Metric, reports_averages: bool = True) -> list[Metric]:
    """Return the binary metric and the four averages of `base`, whose formula takes `ConfusionCounts`.

    Without `reports_averages`, the averages are reported only on request.
    """
    formula = base.formula

    def compute_class_values(counts: ConfusionCounts) -> Array:
        # A true class that is never predicted has undefined precision. It counts as 0, so that the average includes it.
        values = formula(counts)
        is_unpredicted = (counts.predicted == 0) & (counts.actual > 0)
        if not reports_averages:  # the rates among negatives stay undefined where there are none
            is_unpredicted = is_unpredicted & (counts.negatives > 0)
        return np.where(np.isnan(values) & is_unpredicted, 0, values)

    def get_class_values(confusion: Confusion) -> Array:
        if confusion.per_class.tp.size > _MAX_CACHED_SIZE:
            return compute_class_values(confusion.per_class)
        if formula not in confusion.cache:
            confusion.cache[formula] = compute_class_values(confusion.per_class)
        return confusion.cache[formula]

    def compute_macro_average(confusion: Confusion) -> Array:
        return average_over_classes(get_class_values(confusion), confusion.present_mask)

    def compute_weighted_average(confusion: Confusion) -> Array:
        return average_over_classes(get_class_values(confusion), confusion.per_class.actual * confusion.present_mask)

    def compute_row_values(rows: ClassificationRows) -> Array:
        truth, prediction = rows.truth, rows.require_prediction()
        tp, actual, predicted = (
            count_by_row(matrix).astype(np.float64)
            for matrix in (intersect_label_sets(truth, prediction), truth, prediction)
        )
        return compute_class_values(ConfusionCounts(tp, actual, predicted, rows.count_observed().astype(np.float64)))

    def describe_unseen_labels(confusion: Confusion) -> str | None:
        is_unseen = ~confusion.present_mask & (confusion.per_class.predicted > 0)
        if not is_unseen.any():
            return None
        average = average_over_classes(np.nan_to_num(formula(confusion.per_class)), confusion.present_mask | is_unseen)
        unseen_labels = format_plural(int(is_unseen.sum()), "label")
        return f"over the true classes; {average:.4g} with the {unseen_labels} that were only predicted"

    is_default = base.is_default if reports_averages else is_never_reported
    undefined_reason = "the truth has no labels" if reports_averages else base.undefined_reason
    macro = create_averaged_metric(base, "macro", compute_macro_average, is_default)
    weighted = create_averaged_metric(base, "weighted", compute_weighted_average, is_default)
    return [
        _bind_counts(base, lambda confusion: confusion.positive_counts),
        replace(macro, remark=describe_unseen_labels, undefined_reason=undefined_reason),
        replace(weighted, undefined_reason=undefined_reason),
        create_averaged_metric(base, "micro", lambda confusion: formula(confusion.pooled_counts), is_default),
        create_samples_average(base, compute_row_values, is_default),
    ]

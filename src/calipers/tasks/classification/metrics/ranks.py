"""Metrics of the ranking that scores give."""

from dataclasses import replace
from functools import cache

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.core.metric import Metric, declare_metric, is_never_reported
from calipers.errors import UndefinedMetricError
from calipers.statistics.base import make_mean_statistic
from calipers.statistics.groups import GroupBatch
from calipers.tasks.classification.metrics.averages import (
    average_over_classes,
    create_averaged_metric,
    create_samples_average,
)
from calipers.tasks.classification.metrics.catalog import BINARY, CATALOG, SINGLE_LABEL
from calipers.tasks.classification.metrics.paired_tests import run_delong_test
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.statistics.confusion import get_positive_code
from calipers.tasks.classification.statistics.pairwise import PAIRWISE_RANKS
from calipers.tasks.classification.statistics.ranks import (
    CLASS_RANKS,
    POOLED_RANKS,
    POSITIVE_RANKS,
    RankStatistic,
    RankSums,
)

# The one-vs-rest vector metrics, by name.
RANKING_METRICS: dict[str, Metric] = {}


def roc_auc(sums: RankSums) -> Array:
    """The chance that a positive outscores a negative. It judges ranking, whatever the threshold."""
    return divide_or_nan(sums.concordant_pairs, sums.positives * sums.negatives)


def average_precision(sums: RankSums) -> Array:
    """The area under the precision-recall curve. It suits rare positives, and moves with their rate."""
    return divide_or_nan(sums.precision_sum, sums.positives)


def _has_scores(rows: ClassificationRows) -> bool:
    return rows.has_scores


def _has_non_binary_scores(rows: ClassificationRows) -> bool:
    return rows.has_scores and rows.task != "binary"


def _compute_row_rank_sums(rows: ClassificationRows) -> RankSums:
    """Return the rank sums within each multilabel row, of its true labels against its other labels."""
    score = rows.require_score()
    row_indices, codes = np.nonzero(rows.truth)
    row_scores, is_true = score[row_indices], rows.truth[row_indices] > 0
    label_scores = score[row_indices, codes][:, None]
    if rows.observed is not None:
        row_scores = np.where(rows.observed[row_indices], row_scores, np.nan)
    concordant_pairs = (np.nan_to_num(np.sign(label_scores - row_scores) + 1) / 2 * ~is_true).sum(1)
    is_at_or_above = row_scores >= label_scores
    precisions = (is_at_or_above & is_true).sum(1) / is_at_or_above.sum(1)
    positives = rows.truth.sum(1, dtype=np.float64)
    return RankSums(
        np.bincount(row_indices, concordant_pairs, len(rows)),
        np.bincount(row_indices, precisions, len(rows)),
        positives,
        rows.count_observed() - positives,
    )


def _register_ranking_metric(base: Metric, binary_statistic: RankStatistic) -> None:
    """Register the vector metric `base` as a binary metric of `binary_statistic`, and with its four averages."""
    formula = base.formula
    RANKING_METRICS[base.name] = base

    def compute_binary_value(sums: RankSums) -> Array:
        return np.add.reduce(formula(sums), -1) / sums.concordant_pairs.shape[-1]

    def compute_average(sums: RankSums, weights: Array) -> Array:
        values = formula(sums)
        return average_over_classes(values, weights * ~np.isnan(values))

    micro = create_averaged_metric(
        base, "micro", lambda sums: formula(sums)[..., 0], lambda rows: rows.has_scores and rows.task == "multilabel"
    )
    CATALOG.register(
        replace(base, statistic=binary_statistic, formula=compute_binary_value),
        create_averaged_metric(base, "macro", lambda sums: compute_average(sums, np.ones(1)), _has_non_binary_scores),
        create_averaged_metric(
            base, "weighted", lambda sums: compute_average(sums, sums.positives), _has_non_binary_scores
        ),
        replace(micro, statistic=POOLED_RANKS),
        create_samples_average(base, lambda rows: formula(_compute_row_rank_sums(rows)), is_never_reported),
    )


class _AsymmetricRankStatistic(RankStatistic):
    """Requires a positive class, for a metric whose value differs between the two classes."""

    def compute_value(self, rows: ClassificationRows, groups: GroupBatch | None = None) -> RankSums:
        get_positive_code(rows)
        return super().compute_value(rows, groups)


_register_ranking_metric(
    declare_metric(
        roc_auc,
        "ROC-AUC",
        BINARY,
        CLASS_RANKS,
        input_kind="score",
        is_default=_has_scores,
        undefined_reason="the truth has only one class",
        suspicious_value=0.99999,
        paired_test=run_delong_test,
    ),
    POSITIVE_RANKS,
)
_register_ranking_metric(
    declare_metric(
        average_precision,
        "Average precision",
        BINARY,
        CLASS_RANKS,
        input_kind="score",
        is_default=_has_scores,
        undefined_reason="the truth has no positives",
    ),
    _AsymmetricRankStatistic(POSITIVE_RANKS.select_input),
)


@CATALOG.add(
    "ROC-AUC, one-vs-one",
    SINGLE_LABEL,
    PAIRWISE_RANKS,
    input_kind="score",
    is_default=lambda rows: _has_non_binary_scores(rows) and rows.class_count <= 100,
)
def roc_auc_ovo(sums: Array) -> Array:
    """ROC-AUC averaged over all pairs of classes. The sizes of the classes do not move it."""
    return divide_or_nan(sums[..., 1, :], sums[..., 0, :]).mean(-1)


@cache
def _create_top_k_metric(k_text: str) -> Metric:
    k = int(k_text)

    def compute_hits(rows: ClassificationRows) -> list[Array]:
        score = rows.require_score()
        if score.ndim == 1:
            raise UndefinedMetricError("it needs a score for each class")
        true_scores = score[np.arange(len(rows)), rows.truth][:, None]
        # Tied classes share the remaining ranks, which is the expected value under random tie-breaking.
        return [np.clip((k - (score > true_scores).sum(1)) / (score == true_scores).sum(1), 0, 1)]

    return declare_metric(
        lambda means: means[0],
        f"Top-{k} accuracy",
        SINGLE_LABEL,
        make_mean_statistic(compute_hits, lambda rows: [[0], [1]]),
        name=f"top{k}_accuracy",
        description=f"The share of rows whose class is among the {k} highest scores. It suits shortlists.",
        input_kind="score",
        trials=lambda means: means.weight,
        is_default=lambda rows: rows.has_scores and rows.class_count > k,
    )


CATALOG.families[r"top_?([1-9]\d{0,5})(?:_accuracy)?"] = _create_top_k_metric
CATALOG.register(*map(_create_top_k_metric, ("2", "3", "5")))

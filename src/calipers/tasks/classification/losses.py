"""The loss and the confidence of a classifier on each row."""

import numpy as np

from calipers.arrays import Array
from calipers.core.capabilities import RowLosses
from calipers.core.metric import Metric
from calipers.partitioned.operations import map_concurrently, persist_partitions
from calipers.settings import Settings
from calipers.tasks.classification.rows import ClassificationRows, take_by_label
from calipers.tasks.classification.statistics.ranks import compute_placements
from calipers.tasks.classification.threshold_rules import find_rule


def _compute_ranking_losses(rows: ClassificationRows) -> Array:
    """Return the proportion of each row's positive-negative pairs that is misranked. The mean is about 1 - ROC-AUC."""
    codes = range(rows.class_count) if rows.positive_code is None else [rows.positive_code]

    def average_losses(partition: ClassificationRows, *placements: Array) -> Array:
        total = np.zeros(len(partition))
        for code, class_placements in zip(codes, placements, strict=True):
            losses, observed_mask = np.nan_to_num(1 - class_placements), partition.get_observed_mask(code)
            total += losses if observed_mask is None else losses * observed_mask
        return total / (len(codes) if partition.observed is None else partition.count_observed())

    placements = map_concurrently(lambda code: compute_placements(rows, code), codes, rows)
    return persist_partitions(rows.map_rows(average_losses, *placements))


def compute_confidence(rows: ClassificationRows) -> Array | None:
    """Return the probability of each row's prediction, or None. For multilabel it is the mean over the labels."""
    if not rows.is_probability or rows.prediction is None:
        return None
    return rows.confidence if rows.score is None else rows.map_rows(_compute_prediction_probabilities)


def _compute_prediction_probabilities(rows: ClassificationRows) -> Array:
    probabilities, prediction = rows.probability_matrix, rows.require_prediction()
    if rows.task == "multilabel":
        return rows.average_labels(np.where(prediction, probabilities, 1 - probabilities))
    is_class = prediction < rows.class_count  # any other label has probability 0
    return take_by_label(probabilities, prediction * is_class) * is_class


def compute_row_losses(rows: ClassificationRows) -> RowLosses:
    """Return each row's error, or without predicted labels its proportion of misranked pairs."""
    if (loss := rows.loss) is None:
        metric_name = "roc_auc" if rows.task == "binary" else "roc_auc_macro"
        return RowLosses(_compute_ranking_losses(rows), "share of misranked pairs", metric_name)
    return RowLosses(loss, "error rate", "hamming_loss" if rows.task == "multilabel" else "accuracy", is_graded=False)


def _compute_costs(rows: ClassificationRows, fp_cost: float, fn_cost: float) -> Array:
    return (rows.truth != rows.prediction) * np.where(rows.truth == rows.positive_code, fn_cost, fp_cost)


def compute_primary_losses(rows: ClassificationRows, metric: Metric, settings: Settings) -> RowLosses | None:
    """Return the cost of each row if the user's costs are the primary `metric`, and otherwise None."""
    rule = find_rule(settings.threshold)
    if rule is None or rule.costs is None or metric.name != rule.primary_metric.name:
        return None
    costs = rows.map_rows(_compute_costs, *rule.costs)
    return RowLosses(costs, "cost per row", metric.name, is_proportion=False, is_graded=False)

"""The baseline of classification: the majority class and the class proportions."""

import numpy as np

from calipers.analysis.baseline import broadcast_to_rows, compare_with_rule, list_baseline_metrics
from calipers.arrays import Array
from calipers.core.capabilities import BaselineFunction
from calipers.core.evaluation import Evaluation
from calipers.core.metric import Metric
from calipers.data.label_sets import repeat_label_set
from calipers.errors import quote_value
from calipers.results import Estimate
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.selection import compute_class_proportions


def build_baseline(evaluation: Evaluation[ClassificationRows]) -> BaselineFunction:
    """Return a function that compares the model with a constant prediction and constant scores on a metric."""
    rows = evaluation.rows
    proportions = compute_class_proportions(rows)
    if rows.task == "multilabel":
        majority = proportions > 0.5
        majority_description = "always predicting the labels that most rows have"
    else:
        majority = np.array(proportions.argmax(), np.min_scalar_type(len(rows.labels)))
        majority_description = f"always predicting {quote_value(rows.labels[int(majority)])}"

    def predict_majority(partition: ClassificationRows) -> Array:
        if partition.task == "multilabel":
            return partition.mask_unobserved(repeat_label_set(majority, partition.truth))
        return np.full(len(partition), majority)

    baseline_rows = rows.replace(
        score=None if rows.score is None else broadcast_to_rows(rows, proportions),
        prediction=rows.map_rows(predict_majority),
        confidence=None,
        non_probability_reason=None,
    )
    baseline_evaluator = evaluation.evaluator.make_paired_evaluator(baseline_rows, is_baseline=True)
    # One call computes the intervals of all the metrics together.
    baseline_evaluator.estimate_metrics(list_baseline_metrics(evaluation))

    def compare_with_baseline(metric: Metric) -> tuple[str, Estimate, Estimate] | None:
        description = "giving every row the class rates" if metric.input_kind == "score" else majority_description
        return compare_with_rule(evaluation, description, baseline_evaluator, metric)

    return compare_with_baseline

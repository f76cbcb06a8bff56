"""Class balance, and the primary metric that suits it."""

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.core.metric import Metric
from calipers.data.label_sets import sum_by_label
from calipers.formatting import format_percent
from calipers.partitioned.operations import compute_mean, map_concurrently, map_reduce, sum_by_code
from calipers.settings import Settings
from calipers.tasks.classification.metrics import CATALOG
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.threshold_rules import find_rule

MAX_BALANCED_CLASS_RATIO = 2.0  # of the largest class to the smallest
MAX_RARE_CLASS_PROPORTION = 0.15


def compute_class_proportions(rows: ClassificationRows) -> Array:
    """Return each class's proportion of the weight of the rows in which it is observed. The result is cached."""

    def compute_proportions() -> Array:
        if rows.observed is not None:
            means = map_concurrently(
                lambda values: compute_mean(values, rows.weight), (rows.truth, rows.observed), rows
            )
            return np.nan_to_num(divide_or_nan(*means))
        if rows.task == "multilabel":
            total_weight = len(rows) if rows.weight is None else map_reduce(np.sum, rows.weight)
            return map_reduce(sum_by_label, rows.truth, len(rows.labels), rows.weight) / total_weight
        class_weights = sum_by_code(rows.truth, rows.weight, rows.class_count)
        return class_weights / class_weights.sum()

    return rows.get_or_compute("class_proportions", compute_proportions)


def is_balanced(rows: ClassificationRows) -> bool:
    """Return whether the class sizes are within `MAX_BALANCED_CLASS_RATIO` of each other."""
    proportions = compute_class_proportions(rows)
    proportions = proportions[proportions > 0]
    class_count = len(proportions)
    # Among many small classes, the largest and the smallest differ by chance alone.
    noise = np.sqrt(2 * np.log(class_count) / class_count / len(rows)) if class_count > 10 else 0
    return bool(proportions.max() - noise <= MAX_BALANCED_CLASS_RATIO * (proportions.min() + noise) * (1 + 1e-9))


def _select_default_metric_name(rows: ClassificationRows) -> tuple[str, str]:
    """Return the name of the primary metric where no option determines it, and the reason."""
    if rows.prediction is None:
        name = "roc_auc" if rows.task == "binary" else "roc_auc_macro"
        return name, "the scores are not probabilities and there is no threshold, so only their ranking can be judged"
    if rows.task == "multilabel":
        return "f1_macro", "it counts every label equally, and gives no credit for leaving labels out"
    proportions = compute_class_proportions(rows)
    if proportions.max() == 1:
        return "accuracy", "the truth has only one class, which leaves little else defined"
    if is_balanced(rows):
        return "accuracy", "no class is clearly over twice the size of another"
    if rows.positive_code is not None and rows.score is not None:
        positive_rate = proportions[rows.positive_code]
        if positive_rate <= MAX_RARE_CLASS_PROPORTION:
            return "average_precision", f"only {format_percent(positive_rate)} of rows are positive"
    return "f1_macro", f"the classes are imbalanced: the largest has {format_percent(proportions.max())} of rows"


def select_primary_metric(rows: ClassificationRows, settings: Settings) -> tuple[Metric, str]:
    """Return the primary metric and the reason, from `settings.priority`, a threshold rule or the class balance."""
    if settings.priority:
        name = settings.priority if rows.task == "binary" else f"{settings.priority}_macro"
        return CATALOG.get(name), f"you gave {settings.priority} priority"
    if rule := find_rule(settings.threshold):
        return rule.primary_metric, f"the threshold was chosen for {rule.description}"
    name, reason = _select_default_metric_name(rows)
    return CATALOG.get(name), reason

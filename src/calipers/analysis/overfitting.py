"""The finding that a model scores much better on its training rows than on held-out rows."""

import math

from calipers.core.metric import Metric
from calipers.formatting import format_distinct_numbers, format_inline_title, format_sentence
from calipers.results import Finding


def check_overfitting(metric: Metric, train_value: float, test_value: float) -> list[Finding]:
    """Return a finding if `train_value` is better than `test_value` by a material gap.

    That is 5% of the scale of a bounded `metric`, or 25% of `test_value` for an unbounded one. It is a warning: a model
    that interpolates its training rows, such as a random forest, can still be the best on held-out rows.
    """
    upper_bound = metric.range[1]
    min_gap = 0.05 * max(1.0, upper_bound) if math.isfinite(upper_bound) else 0.25 * abs(test_value)
    if not (train_value - test_value) * metric.direction > min_gap:
        return []
    train_text, test_text = format_distinct_numbers(train_value, test_value)
    title = format_inline_title(metric.title)
    message = format_sentence(f"{title} is {train_text} on the training rows, against {test_text} on held-out rows")
    remedy = f"Try stronger regularisation, and keep it if held-out {title} improves."
    return [Finding("overfitting", message, remedy, severity="warning")]

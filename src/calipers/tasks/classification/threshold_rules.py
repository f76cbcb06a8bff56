"""Parse the rules that the option `threshold` accepts in place of a number."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.core.metric import Metric
from calipers.errors import InputError, quote_value
from calipers.tasks.classification.metrics import CATALOG
from calipers.tasks.classification.metrics.catalog import BINARY
from calipers.tasks.classification.statistics.confusion import CONFUSION, Confusion, ConfusionCounts

_NUMBER_PATTERN = r"(\d+\.?\d*(?:e-?\d+)?|\.\d+)"


@dataclass(frozen=True)
class ThresholdRule:
    description: str
    # The value to maximize, for each threshold. It is negative where the rule's constraint is not met.
    objective: Callable[[ConfusionCounts], Array]
    primary_metric: Metric  # the metric that the rule optimizes
    costs: tuple[float, float] | None = None  # of a false positive and of a false negative


def _create_constraint_rule(constrained_name: str, minimum: float) -> ThresholdRule:
    """Return the rule that holds `constrained_name`, "recall" or "precision", at `minimum` and maximizes the other."""
    is_recall = constrained_name == "recall"

    def compute_objective(counts: ConfusionCounts) -> Array:
        recall, precision = divide_or_nan(counts.tp, counts.actual), divide_or_nan(counts.tp, counts.predicted)
        constrained, maximized = (recall, precision) if is_recall else (precision, recall)
        return np.where(constrained >= minimum - 1e-12, maximized, constrained - minimum)

    primary_metric = CATALOG.get("precision" if is_recall else "recall")
    return ThresholdRule(f"a {constrained_name} of at least {minimum:g}", compute_objective, primary_metric)


def _create_cost_rule(fp_cost: float, fn_cost: float) -> ThresholdRule:
    """Return the rule that minimizes the cost, at `fp_cost` for a false positive and `fn_cost` for a false negative."""
    max_cost = max(fp_cost, fn_cost)

    def compute_mean_cost(confusion: Confusion) -> Array:
        counts = confusion.positive_counts
        return (fp_cost * counts.fp + fn_cost * counts.fn) / confusion.total

    def compute_objective(counts: ConfusionCounts) -> Array:
        return max_cost * counts.total - fp_cost * counts.fp - fn_cost * counts.fn

    cost_metric = Metric(
        "cost",
        "Cost per row",
        f"The mean cost, at {fp_cost:g} for a false positive and {fn_cost:g} for a false negative.",
        BINARY,
        CONFUSION,
        compute_mean_cost,
        direction=-1,
        range=(0.0, max_cost),
    )
    description = f"the lowest cost, at {fp_cost:g} a false positive and {fn_cost:g} a false negative"
    return ThresholdRule(description, compute_objective, cost_metric, (fp_cost, fn_cost))


def parse_rule(text: str) -> ThresholdRule:
    """Return the rule in `text`, such as "f1", "recall=0.9" or "cost:fp=1,fn=5". Raises `InputError` if invalid."""
    normalized_text = re.sub(r"\s+", "", text.lower())
    if normalized_text == "f1":
        return ThresholdRule(
            "the best F1",
            lambda counts: divide_or_nan(2 * counts.tp, counts.actual + counts.predicted),
            CATALOG.get("f1"),
        )
    match = re.fullmatch(rf"(recall|precision)(?:>=|=|:){_NUMBER_PATTERN}", normalized_text)
    if match and 0 < float(match[2]) <= 1:
        return _create_constraint_rule(match[1], float(match[2]))
    match = re.fullmatch(rf"(?:cost[:=])?(fp|fn)={_NUMBER_PATTERN},(?!\1)(fp|fn)={_NUMBER_PATTERN}", normalized_text)
    if match:
        costs = {match[1]: float(match[2]), match[3]: float(match[4])}
        if min(costs.values()) > 0:
            return _create_cost_rule(costs["fp"], costs["fn"])
    raise InputError(
        f"The threshold {quote_value(text)} is not understood.",
        "Give a number, or f1, recall=0.9, precision=0.9 or cost:fp=1,fn=5.",
        code="invalid_option",
        option="threshold",
    )


def find_rule(threshold: float | str | None) -> ThresholdRule | None:
    """Return the rule in the option `threshold`, or None if that is a number or None."""
    try:
        float(0 if threshold is None else threshold)
    except TypeError, ValueError:
        return parse_rule(str(threshold))
    return None

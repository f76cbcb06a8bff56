"""The record of a metric, and the catalog that holds the metrics of one task package."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from calipers.arrays import Array
from calipers.data.rows import Rows
from calipers.errors import InputError, quote_value, suggest_closest_match
from calipers.inference.intervals import IntervalMethod, compute_jackknife_interval
from calipers.inference.paired import PairedTestResult
from calipers.statistics.base import Statistic

# Maps the result `V` of a statistic, with any leading axes, to the values of a metric.
type Formula[V = Any] = Callable[[V], Array]

UNIT_RANGE = (0.0, 1.0)
SIGNED_RANGE = (-1.0, 1.0)
LOSS_RANGE = (0.0, math.inf)
AT_MOST_ONE_RANGE = (-math.inf, 1.0)
UNBOUNDED_RANGE = (-math.inf, math.inf)


def is_always_reported(rows: Rows) -> bool:
    return True


def is_never_reported(rows: Rows) -> bool:
    return False


@dataclass(frozen=True, eq=False)
class Metric[R: Rows = Any, V = Any]:
    """The definition of a metric, from which its bare function, its option and its reference entry are generated.

    `R` is the type of the rows and `V` the result of `statistic`. Code that serves every metric omits both.
    """

    name: str
    title: str
    description: str  # one line on when the metric is appropriate
    tasks: frozenset[str]
    statistic: Statistic[R, V]
    formula: Formula[V]
    input_kind: str = "prediction"  # or "score", "features" or "quantiles"
    direction: int = 1  # 1 if higher is better, -1 if lower is, 0 if neither
    range: tuple[float, float] = UNIT_RANGE
    interval: IntervalMethod | str = compute_jackknife_interval  # or the reason that there is none
    trials: Formula[V] | None = None  # the denominator, if the metric is a binomial proportion
    undefined_reason: str = "there are no rows to compute it on"  # why `formula` may return NaN
    remark: Callable[[V], str | None] | None = None  # returns the `note` of an estimate
    is_default: Callable[[R], bool] = is_always_reported  # whether it is reported without being requested
    constant: float | None = None  # in regression, the quantile that is its optimal constant; None for the mean
    max_rows: int | None = None  # a report estimates it on a sample of this many rows
    has_baseline: bool = True  # whether the task's baseline is a meaningful reference for it
    hides_imbalance: bool = False  # whether a model that ignores rare classes can score well
    suspicious_value: float = math.inf  # from this value up, leakage is more likely than a correct result
    # A classical test for two models on independent, unweighted rows; it returns None where it does not apply. It takes
    # both models' rows, the confidence level and a function that runs the default test.
    paired_test: Callable[[R, R, float, Callable[[], PairedTestResult]], PairedTestResult | None] | None = None


def declare_metric[R: Rows, V](
    formula: Formula[V], title: str, tasks: frozenset[str], statistic: Statistic[R, V], **traits: Any
) -> Metric[R, V]:
    """Return a metric with the name and docstring of `formula`. `traits` set or override fields of `Metric`."""
    traits = {"name": formula.__name__, "description": " ".join((formula.__doc__ or "").split()), **traits}
    return Metric(title=title, tasks=tasks, statistic=statistic, formula=formula, **traits)


@dataclass(eq=False)
class MetricCatalog:
    """The metrics of one task package, in report order."""

    metrics: dict[str, Metric] = field(default_factory=dict)
    # Builders of metrics with a parameter in their name, such as f2, by a regular expression that captures it.
    families: dict[str, Callable[..., Metric | None]] = field(default_factory=dict)

    def register(self, *metrics: Metric) -> None:
        """Add `metrics`. Raises `ValueError` if a name is already registered."""
        for metric in metrics:
            if self.metrics.setdefault(metric.name, metric) is not metric:
                raise ValueError(f"The catalog already has a metric named {metric.name!r}.")

    def add[R: Rows, V](
        self, title: str, tasks: frozenset[str], statistic: Statistic[R, V], **traits: object
    ) -> Callable[[Formula[V]], Formula[V]]:
        """Return a decorator that registers a formula as a metric of `tasks`. `traits` are fields of `Metric`."""

        def register_formula(formula: Formula[V]) -> Formula[V]:
            self.register(declare_metric(formula, title, tasks, statistic, **traits))
            return formula

        return register_formula

    def find(self, name: str) -> Metric | None:
        """Return the metric with exactly this `name`, or None."""
        if name in self.metrics:
            return self.metrics[name]
        matches = ((re.fullmatch(pattern, name), build) for pattern, build in self.families.items())
        return next((build(*match.groups()) for match, build in matches if match), None)

    def get(self, name: str) -> Metric:
        """Return the metric with exactly this `name`. Raises `InputError` if there is none."""
        if (metric := self.find(name)) is None:
            raise make_unknown_metric_error(name, self.metrics)
        return metric


def make_unknown_metric_error(name: str, known_names: Iterable[str]) -> InputError:
    hint = suggest_closest_match(name, known_names)
    if re.search(r"\d\d", name):
        hint += " A number in a name is written as in f0.5, f2 or pinball_0.9."
    cause = f"There is no metric {quote_value(name)}.{hint}"
    return InputError(cause, "`calipers metrics` lists them.", code="unknown_metric", option="metrics")

"""The syntax of requirements such as `f1_macro>=0.8`, and the test of one estimate against a requirement."""

import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Literal

from calipers.core.catalog import find_metric, get_metric
from calipers.core.metric import UNBOUNDED_RANGE, Metric
from calipers.core.schema.overview import MetricDescription
from calipers.errors import InputError, quote_value
from calipers.results import Estimate
from calipers.settings import to_list

type Status = Literal["pass", "fail", "inconclusive"]
type MetricDescriptions = Mapping[str, MetricDescription]  # by metric name

PASS: Final = "pass"
FAIL: Final = "fail"
INCONCLUSIVE: Final = "inconclusive"
EXIT_STATUS: dict[str, int] = {PASS: 0, FAIL: 1, INCONCLUSIVE: 3}
_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_SYNTAX = re.compile(
    r"(?P<metric>\w+(?:\.\d+\w*)?)(?P<metric_suffix>\.value)?\s*"
    r"(?:\[(?P<scope>.+)\]|-\s*(?P<model>.+?))?(?P<scope_suffix>\.value)?\s*"
    r"(?P<operator>[<>]=?)\s*(?P<bound>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?)"
)
_MAX_REQUIREMENT_LENGTH = 500
DEFECTS, UNMUTED_DEFECTS = "defects", "unmuted_defects"
LABEL_SCOPE, COLUMN_PREFIX = "label:class", "column:"

# The metric that each fairness gap is in, and its title.
FAIRNESS_GAPS = {
    "demographic_parity_difference": ("selection_rate", "Demographic parity difference"),
    "equal_opportunity_difference": ("recall", "Equal opportunity difference"),
    "fpr_difference": ("fpr", "False positive rate difference"),
    "precision_difference": ("precision", "Precision difference"),
    "calibration_difference": ("calibration_bias", "Calibration difference"),
    "mean_error_difference": ("bias", "Mean error difference"),
    "mae_difference": ("mae", "MAE difference"),
    "accuracy_difference": ("accuracy", "Accuracy difference"),
    "hamming_loss_difference": ("hamming_loss", "Hamming loss difference"),
    "roc_auc_difference": ("roc_auc", "ROC-AUC difference"),
    "chrf_difference": ("chrf", "chrF difference"),
    "rating_difference": ("mean_rating", "Mean rating difference"),
    "win_rate_difference": ("win_rate", "Win rate difference"),
    "corrected_rating_difference": ("corrected_rating", "Corrected rating difference"),
    "roc_auc_macro_difference": ("roc_auc_macro", "Macro ROC-AUC difference"),
    "ari_difference": ("ari", "Adjusted Rand difference"),
}
# The per-group metrics that each gap is computed from.
GAP_METRICS = {name: (metric,) for name, (metric, _) in FAIRNESS_GAPS.items()} | {
    "demographic_parity_ratio": ("selection_rate",),
    "equalized_odds_difference": ("recall", "fpr"),
}


class RequirementError(AssertionError):
    """A requirement failed or was inconclusive. `Report.require` raises it.

    It is an `AssertionError`, so a test runner reports it as a failure. The message has one line for each requirement
    that did not pass, with its status and its evidence.

    Example:
        >>> import calipers
        >>> report = calipers.evaluate(truth=[0, 1, 1, 0] * 25, prediction=[0, 1, 0, 0] * 25)
        >>> try:
        ...     report.require("accuracy>=0.9")
        ... except calipers.RequirementError as error:
        ...     print(error)
        accuracy>=0.9: fail. It is 0.75 (0.66 to 0.82).
    """


class InvalidRequirementError(InputError):
    """A requirement is malformed, ambiguous, or names something that the report lacks."""

    def __init__(self, cause: str, remedy: str | None = None, *, option: str = "require") -> None:
        super().__init__(cause, remedy, code="invalid_requirement", option=option)


@dataclass(frozen=True)
class Requirement:
    """A parsed requirement."""

    text: str
    metric: str
    scope: str | None  # the text in brackets before "=": "class", `LABEL_SCOPE`, or a column with an optional prefix
    scope_value: str | None  # one class or value, or None for all of them
    comparison_model: str | None  # a model, or the baseline, to take the difference from
    uses_point_estimate: bool
    operator: str
    bound: float

    @property
    def is_fairness_gap(self) -> bool:
        return self.metric.endswith(("_difference", "parity_ratio"))

    @property
    def is_defect_count(self) -> bool:
        return self.metric.casefold() in (DEFECTS, UNMUTED_DEFECTS)

    @property
    def direction(self) -> int:
        """1 for a lower bound, -1 for an upper bound."""
        return 1 if self.operator.startswith(">") else -1

    def is_per_class(self, has_classes: bool) -> bool:
        return not self.is_fairness_gap and (self.scope == LABEL_SCOPE or (self.scope == "class" and has_classes))

    def get_column(self, has_classes: bool) -> str | None:
        """Return the column or cross that the scope names, or None if it names no column."""
        return None if self.scope is None or self.is_per_class(has_classes) else self.scope.removeprefix(COLUMN_PREFIX)

    def is_met_by(self, value: float) -> bool:
        return _OPERATORS[self.operator](value, self.bound)

    def evaluate_status(self, estimate: Estimate, bonferroni_factor: float = 1.0) -> Status:
        """Return the status of `estimate`. Its interval is widened by `bonferroni_factor` for the test of failure."""
        value, low, high = estimate.value, estimate.low, estimate.high
        if self.uses_point_estimate and estimate.defined:
            return PASS if self.is_met_by(value) else FAIL
        if not (math.isfinite(low) and math.isfinite(high)):  # a saved report has null for an infinite bound
            return INCONCLUSIVE
        if self.is_met_by(low) and self.is_met_by(high):
            return PASS
        may_be_met = any(self.is_met_by(value + (endpoint - value) * bonferroni_factor) for endpoint in (low, high))
        return INCONCLUSIVE if may_be_met else FAIL


def _make_syntax_error(text: object) -> InvalidRequirementError:
    return InvalidRequirementError(
        f"The requirement {quote_value(text)} is not understood.",
        "Write it like 'f1_macro>=0.8', 'recall[class=spam]>=0.9', 'accuracy[region]>=0.7' or 'f1-baseline>0'. "
        "In a shell, put it in quotes.",
    )


def parse_requirement(text: object) -> Requirement:
    """Parse `text`. Raises `InvalidRequirementError` if it is not a well-formed string."""
    if not isinstance(text, str) or len(text) > _MAX_REQUIREMENT_LENGTH:
        raise _make_syntax_error(text)
    if (match := _SYNTAX.fullmatch(text.strip())) is None:
        raise _make_syntax_error(text)
    scope, separator, scope_value = (part.strip() for part in (match["scope"] or "").partition("="))
    if (match["scope"] and not scope) or (separator and not scope_value):
        raise _make_syntax_error(text)
    requirement = Requirement(
        text=text.strip(),
        metric=match["metric"],
        scope=scope or None,
        scope_value=scope_value or None,
        comparison_model=match["model"],
        uses_point_estimate=bool(match["metric_suffix"] or match["scope_suffix"]),
        operator=match["operator"],
        bound=float(match["bound"]),
    )
    if requirement.is_fairness_gap and scope_value:
        raise InvalidRequirementError(
            f"{quote_value(text)} names one group, but a gap covers every group of a column.",
            f"Write {requirement.metric}[{scope}].",
        )
    if requirement.is_defect_count and (scope or requirement.comparison_model or requirement.bound < 0):
        raise InvalidRequirementError(
            f"In {quote_value(text)}, {requirement.metric} is a count for the whole report: it takes no slice, no "
            "other model and no negative bound.",
            f"Write '{requirement.metric}<=0'.",
        )
    return requirement


def parse_requirements(texts: object) -> list[Requirement]:
    """Parse the option `require`, which is None, a string or an iterable of strings."""
    return [parse_requirement(text) for text in to_list(texts)]


def combine_statuses(statuses: Iterable[str]) -> Status:
    """Return the worst of `statuses`, or `PASS` if there are none."""
    distinct = set(statuses)
    if FAIL in distinct:
        return FAIL
    return INCONCLUSIVE if INCONCLUSIVE in distinct else PASS


def describe_metrics(metrics: Iterable[Metric]) -> dict[str, MetricDescription]:
    """Return the `about` section of a report."""
    return {
        metric.name: MetricDescription(title=metric.title, about=metric.description, better=metric.direction)
        for metric in metrics
    }


def match_name(name: str, known_names: Iterable[str]) -> str | None:
    """Return the known name that equals `name`, or else the only one that differs from it in letter case alone."""
    matches = {known for known in known_names if known.casefold() == name.casefold()}
    if name in matches:
        return name
    return matches.pop() if len(matches) == 1 else None


def _find_builtin_metric(name: str, descriptions: MetricDescriptions) -> Metric | None:
    """Return None for a custom metric, which may shadow a built-in name. Its title is its name."""
    return None if name in descriptions and descriptions[name].title == name else find_metric(name)


def _get_bound_range(
    requirement: Requirement, metric_name: str, descriptions: MetricDescriptions
) -> tuple[float, float]:
    if metric_name in GAP_METRICS:
        low, high = get_metric(GAP_METRICS[metric_name][0]).range
        return 0, high - low
    metric = _find_builtin_metric(metric_name, descriptions)
    low, high = metric.range if metric else UNBOUNDED_RANGE
    return (low - high, high - low) if requirement.comparison_model else (low, high)


def _validate_direction(requirement: Requirement, metric_name: str, descriptions: MetricDescriptions) -> None:
    """Reject a difference whose only bound does not limit how much worse the candidate is."""
    direction = descriptions[metric_name].better
    if direction == -requirement.direction:
        corrected = (
            f"{requirement.metric}-{requirement.comparison_model}{'.value' if requirement.uses_point_estimate else ''}"
            f"{requirement.operator.translate(str.maketrans('<>', '><'))}{-requirement.bound + 0.0:.15g}"
        )
        remedy = f"Write {corrected!r}."
        if _find_builtin_metric(metric_name, descriptions) is None:
            remedy += " If that direction is wrong, set it with calipers.custom_metric(function, higher_is_better=)."
        raise InvalidRequirementError(
            f"{quote_value(requirement.text)} passes an arbitrarily worse model: the difference is the candidate less "
            f"{quote_value(requirement.comparison_model)}, and {'higher' if direction > 0 else 'lower'} {metric_name} "
            "is better.",
            remedy,
        )
    if not direction and _find_builtin_metric(metric_name, descriptions) is None:
        raise InvalidRequirementError(
            f"{quote_value(requirement.text)} bounds a difference, but the direction of {quote_value(metric_name)} "
            "is unknown.",
            "Set it with calipers.custom_metric(function, higher_is_better=).",
            option="metrics",
        )


def validate_requirements(requirements: Sequence[Requirement], descriptions: MetricDescriptions) -> None:
    """Reject a bound outside its metric's range, and a difference that is bounded only on its favourable side.

    `descriptions` is the result of `describe_metrics`. Unknown metrics are rejected when they are looked up.
    """
    bounded_sides = {(other.metric.casefold(), other.comparison_model, other.direction) for other in requirements}
    for requirement in requirements:
        metric_name = match_name(requirement.metric, [*descriptions, *GAP_METRICS]) or requirement.metric
        if requirement.is_defect_count and metric_name in descriptions:
            raise InvalidRequirementError(
                f"{quote_value(requirement.text)} is ambiguous: it means the count of defects, or your metric "
                f"{quote_value(metric_name)}.",
                "Give the metric another name.",
            )
        low, high = _get_bound_range(requirement, metric_name, descriptions)
        if not low <= requirement.bound <= high:
            raise InvalidRequirementError(
                f"In {quote_value(requirement.text)} the bound is out of range: it runs from {low:g} to {high:g}."
            )
        opposite_side = requirement.metric.casefold(), requirement.comparison_model, -requirement.direction
        if requirement.comparison_model and metric_name in descriptions and opposite_side not in bounded_sides:
            _validate_direction(requirement, metric_name, descriptions)

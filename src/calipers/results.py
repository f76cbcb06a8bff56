"""The value types of a report."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat

SCHEMA_VERSION = 1
Json = dict[str, Any]
type Severity = Literal["error", "warning", "info"]

# JSON has null where an `Estimate` has NaN, so decoding must accept None. Construction replaces it.
if TYPE_CHECKING:
    NullableFloat = float
else:
    NullableFloat = float | None


def to_json_number(value: SupportsFloat) -> float | None:
    """Return `value` as a float without a negative zero, or None if it is not finite, as strict JSON requires."""
    return float(value) + 0.0 if math.isfinite(value) else None


@dataclass(frozen=True, slots=True, eq=False)
class Estimate:
    """A value with its confidence interval. An undefined value or bound is NaN, and `note` gives the reason.

    `float(estimate)` returns `value`, and a format specification applies to `value`. Estimates are immutable and
    hashable, and NaN equals NaN when they are compared.

    Attributes:
        value: The point estimate.
        low: The lower bound, at the report's confidence level.
        high: The upper bound.
        method: How the interval was computed, such as "Wilson", or None without an interval.
        note: Why the value or the interval is undefined, or a caveat on the value, or None.

    Example:
        >>> import calipers
        >>> report = calipers.evaluate(truth=[0, 1, 1, 0] * 25, prediction=[0, 1, 0, 0] * 25)
        >>> accuracy = report.metrics["accuracy"]
        >>> f"{accuracy:.2f} ({accuracy.low:.2f} to {accuracy.high:.2f}, {accuracy.method})"
        '0.75 (0.66 to 0.82, Wilson)'
        >>> float(accuracy), accuracy.defined
        (0.75, True)
    """

    value: NullableFloat
    low: NullableFloat = math.nan
    high: NullableFloat = math.nan
    method: str | None = None
    note: str | None = None

    def __post_init__(self) -> None:
        for name in ("value", "low", "high"):
            number = getattr(self, name)
            if number is None:
                object.__setattr__(self, name, math.nan)
            elif number == 0:
                object.__setattr__(self, name, 0.0)  # not -0.0

    def __format__(self, format_spec: str) -> str:
        return format(self.value, format_spec) if format_spec else str(self)

    def _get_equality_key(self) -> tuple[object, ...]:
        """Return the fields with None for NaN, which is unequal to itself."""
        return *(None if math.isnan(x) else x for x in (self.value, self.low, self.high)), self.method, self.note

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Estimate):
            return NotImplemented
        return self._get_equality_key() == other._get_equality_key()

    def __hash__(self) -> int:
        return hash(self._get_equality_key())

    def __float__(self) -> float:
        return self.value

    @property
    def defined(self) -> bool:
        """Whether `value` is a number. The interval can still be undefined."""
        return not math.isnan(self.value)


@dataclass(frozen=True, slots=True)
class Gain:
    """The improvement from correcting a defect, measured on rows that the correction was not fitted on.

    Attributes:
        metric: The name of the metric that `value` is in.
        value: The improvement. Positive is better, whatever the metric's direction.
        low: The lower bound of `value`, at the report's confidence level.
        high: The upper bound.
        correction: What was changed, such as "an offset for these rows".
        relative: The relative reduction in the task's loss, by which findings are ordered. It is None without a loss.
        relative_low: The lower bound of `relative`.
        relative_high: The upper bound.
    """

    metric: str
    value: float
    low: float
    high: float
    correction: str
    relative: float | None = None
    relative_low: float | None = None
    relative_high: float | None = None

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.value, self.low, self.high)


@dataclass(frozen=True, slots=True)
class Finding:
    """A statement about the model, the data or the method, and what to do about it.

    Attributes:
        code: A stable identifier of the kind of finding. The option `mute` takes it.
        message: What was found, with the relevant values.
        remedy: What to do about it.
        title: The name of the kind of finding.
        severity: "error" for a defect, "warning" for what is worth a look, or "info" for what is true of an ideal
            model too. It is None in a stored report that records no severities.
        where: The conditions of the slice that it is about, as `Report.errors` takes them, or None.
        columns: Every column that it is about.
        cause: The likely cause of a defect, such as "drift" or "null_feature", or None.
        gain: What correcting a defect of the model would gain, or None.

    Example:
        >>> import calipers
        >>> data = {"truth": [0] * 95 + [1] * 5, "prediction": [0] * 100}
        >>> finding = calipers.evaluate(data).findings[0]
        >>> finding in calipers.evaluate(data, mute=finding.code).findings
        False
    """

    code: str
    message: str
    remedy: str
    _: KW_ONLY
    title: str = ""
    severity: Severity | None = None
    where: Json | None = field(default=None, hash=False)
    columns: list[str] = field(default_factory=list, hash=False)
    cause: str | None = None
    gain: Gain | None = None


def classify_difference(difference: Estimate, direction: int) -> str | None:
    """Return "better", "worse" or "unclear" from the interval of `difference`.

    `direction` is that of the metric. The result is None if it is 0, or if there is no interval.
    """
    if math.isnan(difference.low) or not direction:
        return None
    if difference.low <= 0 <= difference.high:
        return "unclear"
    return "better" if difference.value * direction > 0 else "worse"

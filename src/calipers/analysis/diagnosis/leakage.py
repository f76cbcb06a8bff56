"""Columns that nearly determine the truth, and that the model uses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from calipers.analysis.slices.derived import DerivedColumnDetector
from calipers.analysis.slices.search import MIN_SLICE_ROWS
from calipers.arrays import Array
from calipers.core.capabilities import LabelOutputs
from calipers.data.binning import BinnedColumn, get_binning_values
from calipers.formatting import format_code, format_percent
from calipers.results import Finding

_MIN_AGREEMENT = 0.75  # Cohen's kappa of the truth and the class that a column's level suggests
_MAX_RUNNER_UP_AGREEMENT = 0.4  # where another column comes close, the task is easy
_MIN_COPIED_SHARE = 0.8  # of a numeric truth
_MIN_FOLLOWED_SHARE = 0.85  # of the rows in which a column misleads, for the model to be known to use it
_MIN_MISLEADING_ROWS = 10


@dataclass(frozen=True)
class _ClassEvidence:
    """The class that each level of `column` suggests, on the sampled rows."""

    column: BinnedColumn
    codes: Array
    classes: LabelOutputs

    @cached_property
    def suggested(self) -> Array:
        class_count = int(self.classes.truth.max()) + 1
        levels = np.unique(self.codes, return_inverse=True)[1]
        if (levels.max() + 1) * MIN_SLICE_ROWS > len(levels) or class_count * MIN_SLICE_ROWS > len(levels):
            return np.zeros(len(levels), np.intp)
        counts = np.bincount(levels * class_count + self.classes.truth, minlength=(levels.max() + 1) * class_count)
        return counts.reshape(-1, class_count).argmax(1)[levels]

    @property
    def accuracy(self) -> float:
        return float((self.suggested == self.classes.truth).mean())

    @cached_property
    def agreement(self) -> float:
        frequencies = np.bincount(self.classes.truth) / len(self.codes)
        chance_accuracy = frequencies[self.suggested].mean()
        return float((self.accuracy - chance_accuracy) / (1 - chance_accuracy)) if chance_accuracy < 1 else 0.0

    @property
    def is_followed(self) -> bool:
        """Whether the predictions have the suggested class even where that is wrong."""
        is_misleading, prediction = self.suggested != self.classes.truth, self.classes.prediction
        if prediction is None or is_misleading.sum() < _MIN_MISLEADING_ROWS:
            return False
        return bool((prediction == self.suggested)[is_misleading].mean() >= _MIN_FOLLOWED_SHARE)


def _create_finding(name: str, evidence: str, is_input: bool, is_certain: bool) -> Finding:
    column = format_code(name)
    if is_input:
        message = f"The input {column} {evidence}, so the results may not hold in production."
        remedy = f"Check that {column} is known before the outcome. If it is not, retrain without it."
    else:
        message = f"{column} {evidence}, and the model follows it even where it is wrong."
        remedy = f"If {column} is an input that is known only after the outcome, retrain without it."
    severity = "error" if is_input and is_certain else "warning"
    return Finding("leakage", message, remedy, severity=severity, columns=[name], cause="leakage")  # type: ignore[arg-type]


def _check_classes(
    detector: DerivedColumnDetector, columns: list[BinnedColumn], classes: LabelOutputs
) -> list[Finding]:
    ranked = sorted(
        (_ClassEvidence(column, column.codes[detector.row_indices], classes) for column in columns),
        key=lambda evidence: -evidence.agreement,
    )
    if not ranked or (best := ranked[0]).agreement < _MIN_AGREEMENT:
        return []
    # A number can be a legitimate strong feature, unless it is its nulls that give the class away.
    null_code = len(best.column.conditions) - 1
    is_discrete = not best.column.range_count or (
        _ClassEvidence(best.column, best.codes == null_code, classes).agreement >= _MIN_AGREEMENT
    )
    is_input = best.column.name in detector.input_names
    stands_out = len(ranked) > 2 and ranked[1].agreement < _MAX_RUNNER_UP_AGREEMENT
    if not ((is_discrete or stands_out) if is_input else is_discrete and best.is_followed and detector.profile.outputs):
        return []
    evidence = f"alone gives the true class in {format_percent(best.accuracy)} of rows"
    return [_create_finding(best.column.name, evidence, is_input, is_discrete)]


def _check_copy(detector: DerivedColumnDetector, series: pl.Series, truth: Array) -> list[Finding]:
    """Return a finding if the input `series` equals the numeric `truth`, apart from its most common value."""
    is_varied = truth != np.median(truth)
    if not series.dtype.is_numeric() or series.name not in detector.input_names or is_varied.sum() < MIN_SLICE_ROWS:
        return []
    is_copy = np.isclose(get_binning_values(series.gather(detector.row_indices)), truth, rtol=1e-6, atol=0)
    if is_copy[is_varied].mean() < _MIN_COPIED_SHARE:
        return []
    return [_create_finding(series.name, f"equals the truth in {format_percent(is_copy.mean())} of rows", True, True)]


def check_leakage(detector: DerivedColumnDetector, candidates: list[tuple[pl.Series, BinnedColumn]]) -> list[Finding]:
    """Return a finding for one of the `candidates` that gives the truth away."""
    if classes := detector.profile.classes:
        return _check_classes(detector, [column for _, column in candidates], classes)
    return [
        finding
        for series, _ in candidates
        for truth in detector.profile.targets
        for finding in _check_copy(detector, series, truth)
    ][:1]

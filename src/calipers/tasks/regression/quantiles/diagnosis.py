"""Find where bounds and quantiles miss their nominal level. Each is one channel of the search for defects."""

import itertools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from calipers.analysis.diagnosis.causes import MISCALIBRATION, describe_correction
from calipers.analysis.diagnosis.columns import ColumnReader
from calipers.analysis.diagnosis.corrections import Correction
from calipers.analysis.diagnosis.defects import MAX_DEFECTS, MIN_ROWS
from calipers.analysis.diagnosis.evidence import format_slice
from calipers.analysis.diagnosis.gains import estimate_gain
from calipers.analysis.diagnosis.reporting import is_material
from calipers.analysis.diagnosis.search import Defect, DefectSearch
from calipers.analysis.slices.space import get_slice_space
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.outputs import Channel, CorrectableOutputs
from calipers.core.schema.base import Conditions
from calipers.data.quantile_levels import (
    format_percentage,
    get_bound_levels,
    get_interval_level,
    list_interval_levels,
    round_level,
    select_nearest_levels,
)
from calipers.formatting import format_code_list, format_percent
from calipers.inference.loss_families import PinballLoss
from calipers.results import Finding, Gain
from calipers.tasks.regression.quantiles.metrics import (
    WIS,
    compute_wis_losses,
    get_coverage_metric,
    get_quantile,
    get_quantile_matrix,
    get_width_metric,
    select_main_levels,
)
from calipers.tasks.regression.quantiles.schema import CoverageSlice
from calipers.tasks.regression.rows import RegressionRows

# The share of the report's error rate for this search. That of the point prediction is conservative, and leaves room.
_ALPHA_FRACTION = 0.4


@dataclass(frozen=True)
class QuantileOutputs:
    """A channel for each of `levels`, which are some of the quantile levels of `rows`."""

    rows: RegressionRows
    levels: tuple[float, ...]
    loss_metric = "wis"
    omitted_channels = None
    is_calibrated_by_design = True

    @property
    def channel_count(self) -> int:
        return len(self.levels)

    def get_channel(self, index: int) -> Channel:
        rows, level = self.rows, self.levels[index]
        outcome, prediction = map(np.ascontiguousarray, (rows.truth[:, 0], get_quantile(rows, level)))
        return Channel(outcome, prediction, PinballLoss(level), rows.weights)

    def get_finding_codes(self, is_offset: bool) -> tuple[str, str]:
        return "interval_coverage", "interval_coverage"

    def replace_channel(self, index: int, prediction: Array) -> QuantileOutputs:
        quantiles = get_quantile_matrix(self.rows).copy("F")
        quantiles[:, self.rows.quantile_levels.index(self.levels[index])] = prediction
        return replace(self, rows=self.rows.replace(quantiles=quantiles))

    def compute_losses(self, is_scaled: bool = False) -> Array:
        return compute_wis_losses(self.rows)

    def to_rows(self) -> RegressionRows:
        return self.rows


@dataclass
class CoverageDiagnosis:
    findings: list[Finding] = field(default_factory=list)
    slices: list[CoverageSlice] = field(default_factory=list)
    check_count: int = 0


class _Scope(NamedTuple):
    """The rows that show a defect."""

    indices: Array
    phrase: str  # continues a sentence; empty for all rows
    where: Conditions


def _select_tested_levels(levels: tuple[float, ...]) -> tuple[float, ...]:
    """Return the bounds of the main intervals, and the extreme unpaired levels. The median is a point prediction."""
    bound_levels = [bound for level in select_main_levels(levels) for bound in get_bound_levels(level)]
    unpaired_levels = [level for level in levels if round_level(1 - level) not in levels]
    return (*bound_levels, *select_nearest_levels(unpaired_levels, (0.05, 0.95)))


def _measure_tail(rows: RegressionRows, level: float, indices: Array) -> float:
    """Return the weighted share of the rows at `indices` whose truth is beyond the quantile, away from the median."""
    truth, quantile = rows.truth[indices, 0], get_quantile(rows, level)[indices]
    return float(np.average(truth < quantile if level < 0.5 else truth > quantile, weights=rows.weights[indices]))


def _measure_tail_error(rows: RegressionRows, level: float, indices: Array) -> float:
    return _measure_tail(rows, level, indices) - min(level, 1 - level)


def _select_scope(defect: Defect, level: float, rows: RegressionRows, search: DefectSearch) -> _Scope:
    """Return the slice of `defect`. Without one, return all rows or the extreme fifth of them that shows it best."""
    form = defect.correction.form
    if where := defect.evidence.where if form.column and defect.evidence else form.where:
        indices, redacted = search.reader.get_row_indices(where), search.space.redact(where)
        return _Scope(indices, f" for {format_slice(redacted, len(indices))}", redacted)
    scopes = [_Scope(np.arange(len(rows)), "", {})]
    if form.prediction_terms:
        prediction = rows.prediction[:, 0]
        low, high = np.quantile(prediction, [0.2, 0.8])
        for name, mask in (("lowest", prediction <= low), ("highest", prediction >= high)):
            scopes.append(_Scope(np.flatnonzero(mask), f" in the fifth of rows with the {name} predictions", {}))
    return max(scopes, key=lambda scope: len(scope.indices) * _measure_tail_error(rows, level, scope.indices) ** 2)


def _describe_coverage(rows: RegressionRows, level: float, scope: _Scope) -> tuple[str, str]:
    """Return the title and the message, without its full stop, for a defect of the quantile at `level`."""
    interval_level, nominal_tail = get_interval_level(level), min(level, 1 - level)
    if interval_level not in list_interval_levels(rows.quantile_levels):
        share, side = _measure_tail(rows, level, scope.indices), "below" if level < 0.5 else "above"
        return "A quantile misses its level", (
            f"{format_percent(share)} of true values lie {side} the {level:g} quantile{scope.phrase}, against a "
            f"nominal {format_percentage(nominal_tail)}%"
        )
    below, above = (_measure_tail(rows, bound, scope.indices) for bound in get_bound_levels(interval_level))
    coverage = get_coverage_metric(interval_level).statistic.compute_value(rows.take(scope.indices))[0]
    if abs(below - above) > 2 * abs(coverage - interval_level):
        title = f"The intervals are too {'high' if below > above else 'low'}"
    else:
        title = f"The intervals cover too {'little' if coverage < interval_level else 'much'}"
    return title + " in a slice" * bool(scope.where), (
        f"The {format_percentage(interval_level)}% interval covers {format_percent(coverage)} of true values"
        f"{scope.phrase}: {format_percent(below)} lie below it and {format_percent(above)} above, against "
        f"{format_percentage(nominal_tail)}% each"
    )


def _report_defect(
    defect: Defect, gain: Gain, original: QuantileOutputs, search: DefectSearch
) -> tuple[Finding, _Scope]:
    level, form, before = original.levels[defect.channel_index], defect.correction.form, defect.before.to_rows()
    assert isinstance(before, RegressionRows)
    scope = _select_scope(defect, level, before, search)
    error, raw_error = (_measure_tail_error(rows, level, scope.indices) for rows in (before, original.rows))
    is_masked = raw_error * error < error**2 / 2
    title, message = _describe_coverage(before if is_masked else original.rows, level, scope)
    if form.columns:
        remedy = (
            f"Let the bounds depend on {format_code_list(form.columns)}: calibrate them by group on held-out rows "
            "(Mondrian conformal prediction), or use quantile regression."
        )
    elif scope.phrase:
        remedy = "Let the width depend on the prediction, for example by conformalized quantile regression."
    else:
        remedy = "Recalibrate each bound on recent held-out rows, for example by conformal prediction."
    is_error = is_material(defect, gain, search.reader)
    finding = Finding(
        "interval_coverage",
        f"{message}{', once the other defects are corrected' if is_masked else ''}.",
        remedy if is_error else "Correcting it would gain next to nothing.",
        title=title,
        severity="error" if is_error else "info",
        where=scope.where or None,
        columns=list(dict.fromkeys([*scope.where, *form.columns])),
        cause=MISCALIBRATION,
        gain=gain,
    )
    return finding, scope


def _measure_slice(sample: Evaluation[RegressionRows], scope: _Scope, level: float) -> CoverageSlice:
    evaluator = sample.evaluator.take(scope.indices)
    coverage, width = map(evaluator.estimate_metric, (get_coverage_metric(level), get_width_metric(level)))
    return CoverageSlice(where=scope.where, rows=len(scope.indices), level=level, coverage=coverage, width=width)


def diagnose_coverage(evaluation: Evaluation[RegressionRows]) -> CoverageDiagnosis:
    """Return the defects of the quantiles, on the rows of `evaluation` or on its random subsample."""
    space, result = get_slice_space(evaluation), CoverageDiagnosis()
    sample = replace(space.sample, primary_metric=WIS)  # so that every gain is in that metric
    original = QuantileOutputs(sample.rows, _select_tested_levels(sample.rows.quantile_levels))
    if len(sample.rows) < MIN_ROWS or not original.levels:
        return result
    search = DefectSearch(space, ColumnReader(sample), _ALPHA_FRACTION * (1 - evaluation.evaluator.confidence))
    result.check_count = search.count_checks(original)
    cross_fitted: CorrectableOutputs = original
    with np.errstate(all="ignore"):
        defects = list(itertools.islice(search.generate_defects(original), MAX_DEFECTS))
        # Successive defects in the same columns, such as one for each bound, are one finding.
        for _, group in itertools.groupby(defects, key=lambda defect: defect.correction.form.columns):
            first, *others = group
            correction = Correction([fit for defect in (first, *others) for fit in defect.correction.fits])
            corrected = correction.cross_fit(cross_fitted, search.reader)
            gain = estimate_gain(
                sample, original, cross_fitted, corrected, f"moving the bounds by {describe_correction(correction)}"
            )
            finding, scope = _report_defect(first, gain, original, search)
            if finding.severity == "info":
                result.findings += [finding] if gain.value > 0 and not result.findings else []
                continue
            result.findings.append(finding)
            cross_fitted, level = corrected, get_interval_level(original.levels[first.channel_index])
            if scope.where and level in list_interval_levels(sample.rows.quantile_levels):
                result.slices.append(_measure_slice(sample, scope, level))
    return result

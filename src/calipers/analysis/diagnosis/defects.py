"""Run every check for defects, and measure the gain of each correction."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from calipers.analysis.diagnosis.causes import describe_correction
from calipers.analysis.diagnosis.columns import ColumnReader
from calipers.analysis.diagnosis.corrections import Correction, calibrate_ranks
from calipers.analysis.diagnosis.dominance import check_dominant_rows, clip_wild_predictions
from calipers.analysis.diagnosis.gains import estimate_gain
from calipers.analysis.diagnosis.predictions import check_association, check_fallback_value, check_median_bias
from calipers.analysis.diagnosis.reporting import (
    DiagnosedSlice,
    report_defect,
    report_feature_fault,
    report_unmeasured_fault,
)
from calipers.analysis.diagnosis.residuals import ChannelResiduals
from calipers.analysis.diagnosis.search import DefectSearch, compute_detectable_loss, merge_related_defects
from calipers.analysis.slices.space import SliceSpace, get_slice_space
from calipers.arrays import sample_indices
from calipers.core.evaluation import Evaluation
from calipers.core.outputs import CorrectableOutputs
from calipers.core.task import get_task
from calipers.results import Finding, Gain

MAX_DEFECTS = 5
MIN_ROWS = 30
_CALIBRATION_ROW_FACTOR = 2  # times the rows that a correction is fitted on
_TOTAL_DESCRIPTION = "all corrections together"


@dataclass
class DiagnosisResult:
    """All that the search for defects found in one sample."""

    findings: list[Finding] = field(default_factory=list)
    slices: list[DiagnosedSlice] = field(default_factory=list)
    corrections: list[Correction] = field(default_factory=list)  # of the errors, in the order that they were applied
    outputs: CorrectableOutputs | None = None  # after all corrections
    total_gain: Gain | None = None
    detectable_loss: float | None = None
    check_count: int = 0
    skipped_checks: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)


def _add_defects(
    result: DiagnosisResult, original: CorrectableOutputs, start: CorrectableOutputs, search: DefectSearch
) -> None:
    """Add the defects of `start`, which is `original` without its wild or fallback predictions, to `result`."""
    sample, reader = search.space.sample, search.reader
    result.outputs = cross_fitted = start
    minor_findings: list[Finding] = []
    for defect in merge_related_defects(itertools.islice(search.generate_defects(start), MAX_DEFECTS)):
        previous, cross_fitted = cross_fitted, defect.correction.cross_fit(cross_fitted, reader)
        gain = estimate_gain(sample, original, previous, cross_fitted, describe_correction(defect.correction))
        finding, diagnosed_slice = report_defect(defect, gain, original, search)
        if (
            finding.severity == "warning"
        ):  # a column that is probably an outcome, whose correction would mislead the rest
            result.findings.append(finding)
            cross_fitted = previous
            break
        if finding.severity == "info":
            cross_fitted = previous
            if minor_findings:  # the later ones are smaller still
                break
            minor_findings.append(finding)
            continue
        result.findings.append(finding)
        result.slices += filter(None, [diagnosed_slice])
        result.corrections.append(defect.correction)
        result.outputs = defect.after
    if start is original and len(result.corrections) == 1 and (only_gain := result.findings[-1].gain):
        result.total_gain = replace(only_gain, correction=_TOTAL_DESCRIPTION)
    elif cross_fitted is not original:
        result.total_gain = estimate_gain(sample, original, original, cross_fitted, _TOTAL_DESCRIPTION)
    result.findings += [finding for finding in minor_findings if finding.gain and finding.gain.value > 0]
    explained_names = {name for finding in result.findings for name in finding.columns if finding.severity == "error"}
    for fault in search.feature_faults:
        if fault.column in explained_names:
            continue
        explained_names.add(fault.column)
        if fault.where and (report := report_feature_fault(fault, result.outputs, search)):
            result.findings.append(report[0])
            result.slices.append(report[1])
        elif fault.is_absent_in_training:
            result.findings.append(report_unmeasured_fault(fault, search.space))


def _reduce_sample(space: SliceSpace, outputs: CorrectableOutputs) -> SliceSpace | None:
    """Return `space` on fewer rows if it has no columns. A few thousand events show any material defect."""
    sample, row_limit = space.sample, _CALIBRATION_ROW_FACTOR * ChannelResiduals(outputs.get_channel(0)).fit_row_limit
    if space.feature_names or space.named_groups or sample.rows.unit is not None or len(sample.rows) < 2 * row_limit:
        return None
    indices = sample_indices(len(sample.rows), row_limit, sample.settings.seed)
    return replace(space, sample=replace(sample, evaluator=sample.evaluator.take(indices)))


@np.errstate(all="ignore")
def diagnose_model(evaluation: Evaluation) -> DiagnosisResult:
    """Return the defects of the model's outputs, on the rows of `evaluation` or on its random subsample."""
    build_outputs, space = get_task(evaluation.rows.task).build_outputs, get_slice_space(evaluation)
    result = DiagnosisResult()
    outputs = build_outputs(space.sample) if build_outputs and len(space.sample.rows) >= MIN_ROWS else None
    if build_outputs is None or outputs is None or isinstance(outputs, str):
        result.skipped_checks += [outputs] if isinstance(outputs, str) else []
        result.findings += check_dominant_rows(evaluation, space.sample, None, None)
        return result
    clipped = clip_wild_predictions(outputs)
    result.findings += check_dominant_rows(evaluation, space.sample, outputs, clipped)
    result.findings += check_association(clipped or outputs, space.sample) + check_median_bias(outputs, space.sample)
    if fallback := check_fallback_value(clipped or outputs, outputs, space.sample):
        result.findings.append(fallback[0])
        clipped = fallback[1]
    reduced = None if clipped else _reduce_sample(space, outputs)
    if reduced and not isinstance(reduced_outputs := build_outputs(reduced.sample), str):
        space, outputs = reduced, reduced_outputs
        result.assumptions.append(f"Bias and calibration were tested on a random {len(space.sample.rows):,} rows.")
    search = DefectSearch(space, ColumnReader(space.sample), 1 - evaluation.evaluator.confidence)
    if not outputs.is_calibrated_by_design:
        outputs = calibrate_ranks(outputs, search.reader)
    if np.isfinite((outputs.compute_losses() ** 2).sum()):
        _add_defects(result, outputs, clipped or outputs, search)
        result.check_count = search.count_checks(outputs)
        result.detectable_loss = compute_detectable_loss(search, outputs)
    else:
        result.skipped_checks.append("the errors are too large to test")
    result.skipped_checks += filter(None, [outputs.omitted_channels])
    return result

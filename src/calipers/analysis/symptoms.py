"""Omit the findings that follow from the cause that another finding names."""

from calipers.analysis.diagnosis.features import FEATURE_CAUSES
from calipers.analysis.diagnosis.predictions import NO_ASSOCIATION
from calipers.results import Finding

_SLICE_SYMPTOMS = {"weak_slice", "hard_slice"}
_FEATURE_SYMPTOMS = {"no_better_than_baseline", "linear_is_better", "overfitting", "hard_slice"}
_MISALIGNMENT_CODES = {"scores_reversed", "scores_permuted"}  # the outputs do not belong to their rows or classes
_MISALIGNMENT_SYMPTOMS = {
    *_SLICE_SYMPTOMS,
    *_FEATURE_SYMPTOMS,
    *("unused_feature", "model_wrong_in_slice", "biased_slice", "poor_calibration", "miscalibrated", "biased"),
    *("weak_class", "mutual_confusion", "one_way_confusion", "uneven_errors"),
}
_MIN_EXPLAINING_GAIN = 0.2  # a defect with this relative gain explains why the model does not beat the baseline


def _is_symptom(finding: Finding, source: Finding) -> bool:
    """Return whether `finding` follows from `source`, which is another finding."""
    is_error = source.severity == "error"
    if finding.code in _SLICE_SYMPTOMS and source.cause and source.where and source.where == finding.where:
        return True
    if source.cause in FEATURE_CAUSES:
        is_same_shift = finding.code == "feature_shift" and set(finding.columns) <= set(source.columns)
        return is_error and (is_same_shift or finding.code in _FEATURE_SYMPTOMS)
    if is_error and (source.code in _MISALIGNMENT_CODES or source.cause == NO_ASSOCIATION):
        return finding.code in _MISALIGNMENT_SYMPTOMS
    relative_gain = (source.gain and source.gain.relative) or 0
    is_baseline_gap = finding.code == "no_better_than_baseline" and finding.cause != NO_ASSOCIATION
    return is_baseline_gap and is_error and relative_gain >= _MIN_EXPLAINING_GAIN


def remove_symptoms(findings: list[Finding]) -> list[Finding]:
    return [
        finding
        for finding in findings
        if not any(_is_symptom(finding, source) for source in findings if source is not finding)
    ]

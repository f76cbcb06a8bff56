"""The likely cause of a defect, and its remedy."""

import math
from typing import NamedTuple

from calipers.analysis.diagnosis.corrections import Correction
from calipers.analysis.diagnosis.evidence import DefectEvidence
from calipers.analysis.diagnosis.features import UNSEEN_CATEGORY, FeatureFault, describe_feature_fault
from calipers.analysis.slices.space import SliceSpace
from calipers.formatting import format_code, format_conditions_as_code

OFFSET, MISCALIBRATION, DRIFT = "offset", "miscalibration", "drift"
UNUSED_FEATURE, LOST_ASSOCIATION, LABEL_NOISE = "unused_feature", "lost_association", "label_noise"
_MIN_UNEXPLAINED_LOSS_RATIO = 1.5  # where a slice stays this much worse, recalibrating is not the remedy
_DRIFT_TITLE = "The model has drifted"


class Description(NamedTuple):
    message: str
    remedy: str
    cause: str
    title: str = ""  # replaces that of the finding's code


def describe_broken_feature(fault: FeatureFault, space: SliceSpace, evidence: str) -> Description:
    """Describe `fault`. `evidence` is the sentence on what it does to the model."""
    slice_code = format_conditions_as_code(space.redact(fault.where)) if fault.where else ""
    column, scope = format_code(fault.column), f" for {slice_code}" if set(fault.where) - {fault.column} else ""
    if fault.difference.cause == UNSEEN_CATEGORY:
        remedy = f"Map the new values of {column} to those of the training data, or retrain with them."
    else:
        remedy = f"Check how {column} is computed{scope}, and predict again once it is fixed."
    message = f"{describe_feature_fault(fault, slice_code)} {evidence}"
    return Description(message, remedy, fault.difference.cause, "A feature is broken")


def _is_known_input(evidence: DefectEvidence, name: str) -> bool:
    inputs = evidence.reader.sample.model_inputs
    return inputs is not None and name in inputs.columns


def _describe_message(evidence: DefectEvidence) -> str:
    if (name := evidence.form.column) is None:
        return evidence.describe_miscalibration()
    relation = "drift with" if evidence.reader.is_time(name) else "depend on"
    return f"The residuals {relation} {format_code(name)}{evidence.scope}. {evidence.describe_extreme_levels(name)}"


def _explain_column(evidence: DefectEvidence, name: str, message: str) -> Description:
    column, where = format_code(name), evidence.space.redact(evidence.form.where)
    there = f" for {format_conditions_as_code(where)}" if where else ""
    if evidence.reader.is_time(name):
        return Description(message, "Retrain on recent data, or add the trend to the model.", DRIFT, _DRIFT_TITLE)
    if evidence.is_overused(name):
        remedy = f"The model relies on {column} too much{there}: check its values, and if they are right, retrain."
        return Description(message, remedy, LOST_ASSOCIATION, "A feature has lost its association with the truth")
    if evidence.form.where:
        remedy = f"If {column} is known at prediction time, check that the model gets it{there}, or add that term."
    elif _is_known_input(evidence, name):
        remedy = f"The model does not use {column} enough: give it a more flexible term, or regularise it less."
    else:
        remedy = f"The model does not use {column} enough: add it as a feature, if it is known at prediction time."
    return Description(message, remedy, UNUSED_FEATURE)


def _explain_overall(evidence: DefectEvidence, message: str) -> Description:
    if evidence.original.event:
        remedy = (
            f"Recalibrate the scores on held-out rows, by {evidence.original.scaling_method} or isotonic regression."
        )
    elif evidence.defect.before.loss_metric.startswith("pinball"):
        remedy = "Recalibrate the quantile on held-out rows, for example by conformal prediction."
    elif evidence.is_offset:
        remedy = "Shift the predictions by their typical error on held-out rows, and look for a change since training."
    else:
        remedy = "Recalibrate the predictions by regressing the truth on them in held-out rows."
    return Description(message, remedy, OFFSET if evidence.is_offset else MISCALIBRATION)


def _explain_slice(evidence: DefectEvidence, message: str) -> Description:
    condition_code = format_conditions_as_code(evidence.space.redact(evidence.form.where))
    is_flatter = not evidence.is_offset and evidence.defect.fit.prediction_slope < 1
    min_loss_ratio = 1 if is_flatter else _MIN_UNEXPLAINED_LOSS_RATIO if evidence.original.is_confidence else math.inf
    if evidence.constant_outcome == 0 or evidence.remaining_loss_ratio > min_loss_ratio:
        remedy = f"Review the rows with {condition_code} for wrong labels or a broken input (`calipers review`)."
        return Description(message, remedy, LABEL_NOISE)
    (name, condition), *others = evidence.form.where.items()
    if not others and not isinstance(condition, dict) and _is_known_input(evidence, name):
        remedy = f"Recalibrate for {condition_code}, or train on more such rows."
        return Description(message, remedy, OFFSET if evidence.is_offset else MISCALIBRATION)
    is_new_group = not others and not isinstance(condition, dict)
    remedy = f"Recalibrate for {condition_code}, or add {format_code(name) if is_new_group else 'it'} as a feature."
    return Description(message, remedy, OFFSET if evidence.is_offset else MISCALIBRATION)


def explain_defect(evidence: DefectEvidence, fault: FeatureFault | None) -> Description:
    """Return the defect's sentences and cause. `fault` is the broken feature that explains it, if there is one."""
    form, message = evidence.form, _describe_message(evidence)
    if fault:
        return describe_broken_feature(fault, evidence.space, message)
    for name, condition in form.where.items():
        if isinstance(condition, dict) and condition.get("to", 0) is None and evidence.reader.is_time(name):
            suspect = f", starting with {format_code(form.column)}" if form.column else ""
            remedy = f"The drift starts at {condition['from']}: find what changed then{suspect}, and fix it or retrain."
            return Description(message, remedy, DRIFT, _DRIFT_TITLE)
    if form.column:
        return _explain_column(evidence, form.column, message)
    return _explain_slice(evidence, message) if form.where else _explain_overall(evidence, message)


def describe_correction(correction: Correction) -> str:
    """Return the noun phrase for what `correction` changes."""
    form, forms = correction.form, [fit.form for _, fit in correction.fits]
    if any(other != form for other in forms):
        if not form.columns:
            return "a recalibration curve"
        return f"modelling {format_code(form.column)}" if form.column else "correcting these rows"
    scope = " for these rows" if form.where else ""
    if form.column and not form.column_terms:
        return f"an offset for each value of {format_code(form.column)}"
    if form.column:
        return f"a {'linear term' if form.column_terms == 1 else 'curve'} in {format_code(form.column)}{scope}"
    return {0: "an offset", 1: "an offset and a slope"}.get(form.prediction_terms, "a recalibration curve") + scope

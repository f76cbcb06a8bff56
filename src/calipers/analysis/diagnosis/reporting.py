"""Turn a defect or a broken feature into a finding, and into a weak slice."""

from dataclasses import dataclass, replace

import numpy as np

from calipers.analysis.diagnosis.causes import describe_broken_feature, explain_defect
from calipers.analysis.diagnosis.columns import ColumnReader
from calipers.analysis.diagnosis.evidence import DefectEvidence, compute_means, format_sampled_slice
from calipers.analysis.diagnosis.features import CONSTANT_FEATURE, FeatureFault, find_feature_fault
from calipers.analysis.diagnosis.gains import estimate_excess_loss
from calipers.analysis.diagnosis.residuals import MISLEADING, ChannelResiduals
from calipers.analysis.diagnosis.search import Defect, DefectSearch
from calipers.analysis.slices.space import SignificantSlice, SliceSpace
from calipers.core.outputs import CorrectableOutputs
from calipers.core.schema.slices import SliceOutcome
from calipers.core.task import get_task
from calipers.formatting import format_code, format_inline_title, format_number, join_with_conjunction
from calipers.results import Finding, Gain, Severity

NOISY = "noisy"  # the kind of a slice with larger errors than other rows have at like predictions
# A defect is an error if its correction gains this share of the whole loss, or this share of its own slice's.
MIN_RELATIVE_GAIN, _MIN_SLICE_GAIN = 0.005, 0.02


@dataclass(frozen=True)
class DiagnosedSlice:
    """A weak slice, with its mean outcome and prediction if its weakness is a bias."""

    result: SignificantSlice
    outcome: SliceOutcome | None = None


def is_material(defect: Defect, gain: Gain, reader: ColumnReader) -> bool:
    """Return whether `gain` is more than next to nothing, for the whole sample or for the defect's slice."""
    losses = reader.sample.rows.weights * defect.before.compute_losses(is_scaled=True)
    slice_share = losses[reader.get_row_indices(defect.correction.form.where)].sum() / (losses.sum() or 1)
    return (gain.relative or 0) >= min(MIN_RELATIVE_GAIN, _MIN_SLICE_GAIN * slice_share)


def _find_explaining_fault(evidence: DefectEvidence, search: DefectSearch) -> FeatureFault | None:
    """Return the broken feature in the rows of the defect, if there is one."""
    form = evidence.form
    for scanned in search.feature_faults:
        if scanned.column in scanned.where and (
            scanned.where == form.where or (not form.where and scanned.column == form.column)
        ):
            return scanned
    if not form.where and search.reader.sample.model_inputs is None:
        return None
    fault = find_feature_fault(search.reader, form.where, search.space.feature_names, evidence.is_explained_by_shift)
    return None if fault and form.column and form.column != fault.column and not form.where else fault


def report_defect(
    defect: Defect, gain: Gain, original: CorrectableOutputs, search: DefectSearch
) -> tuple[Finding, DiagnosedSlice | None]:
    space, reader, form = search.space, search.reader, defect.correction.form
    channel = original.get_channel(defect.channel_index)
    evidence = DefectEvidence(defect, channel, space, reader)
    fault = _find_explaining_fault(evidence, search)
    description = explain_defect(evidence, fault)
    if evidence.impossible_row_count:
        gain = replace(gain, correction="a recalibration without probabilities of 0")
    overall_code, slice_code = original.get_finding_codes(evidence.is_offset)
    finding = Finding(
        slice_code if form.where else "broken_feature" if fault else "unused_feature" if form.column else overall_code,
        description.message,
        description.remedy,
        title=description.title,
        severity="error" if is_material(defect, gain, reader) else "info",
        where=space.redact(form.where) or None,
        columns=list(dict.fromkeys([*form.columns, *([fault.column] if fault else [])])),
        cause=description.cause,
        gain=gain,
    )
    if evidence.constant_outcome == 1 and not channel.is_confidence and reader.sample.model_inputs is None:
        columns = join_with_conjunction(list(map(format_code, form.columns)))
        remedy = f"If {columns} is known only after the outcome, ignore this. Otherwise add it as a feature."
        return replace(
            finding,
            code="leakage",
            title="A column gives the truth away",
            severity="warning",
            cause="leakage",
            remedy=remedy,
            gain=None,
        ), None
    if finding.severity == "info":
        finding = replace(finding, remedy="Correcting it would gain next to nothing.")
    if defect.evidence is None or finding.severity == "info":
        return finding, None
    where = form.where or defect.evidence.where
    indices, kind = reader.get_row_indices(where), MISLEADING if form.where and form.column else evidence.kind
    seen, expected = compute_means(channel, indices)
    is_plain_mean = kind != MISLEADING and original.channel_count == 1 and original.loss_metric in ("log_loss", "mse")
    outcome = (
        SliceOutcome(seen=seen, expected=expected)
        if is_plain_mean and not channel.subject and not channel.is_confidence
        else None
    )
    return finding, DiagnosedSlice(replace(defect.evidence, where=where, row_indices=indices, kind=kind), outcome)


def report_feature_fault(
    fault: FeatureFault, outputs: CorrectableOutputs, search: DefectSearch
) -> tuple[Finding, DiagnosedSlice] | None:
    """Return a finding if the loss is higher where `fault` is, although the residuals have no bias there."""
    sample, mask = search.space.sample, search.reader.get_mask(fault.where)
    residuals, indices = ChannelResiduals(outputs.get_channel(0)), np.flatnonzero(mask)
    # A probability that lacks a feature is less sure, so its loss is that of like predictions, and shows only overall.
    has_spread = bool(residuals.channel.family.scale_power)
    bins = residuals.bins if has_spread else np.zeros(len(mask), np.intp)
    test = residuals.build_spread_test() if has_spread else search.space.build_loss_test(outputs.compute_losses())
    p_value = test.compute_p_value(indices, sample.rows.unit) * len(search.feature_faults) * 10
    gain = estimate_excess_loss(sample, outputs, mask, bins, "bringing these rows' loss down to that of the others")
    if p_value > search.alpha or gain.low <= 0:
        return None
    losses, weights = outputs.compute_losses(), sample.rows.weights
    slice_loss = float(np.average(losses[indices], weights=weights[indices]))
    reference_loss = slice_loss - gain.value * weights.sum() / weights[indices].sum()
    title = format_inline_title(get_task(sample.rows.task).get_metric(outputs.loss_metric).title)
    where = search.space.redact(fault.where)
    subject = format_sampled_slice(search.space, fault.where, len(indices))
    evidence = (
        f"For {subject}, {title} is {format_number(slice_loss)}, against "
        f"{format_number(reference_loss)} for {'other rows with like predictions' if has_spread else 'the other rows'}."
    )
    description = describe_broken_feature(fault, search.space, evidence)
    # An ideal model may lack a feature in some rows. The training data, or a constant and more spread, rules that out.
    is_certain = fault.is_absent_in_training or (has_spread and fault.difference.cause == CONSTANT_FEATURE)
    finding = Finding(
        "broken_feature",
        description.message,
        description.remedy,
        severity="error" if is_certain else "warning",
        where=where,
        columns=list(dict.fromkeys([*where, fault.column])),
        cause=description.cause,
        gain=gain,
    )
    return finding, DiagnosedSlice(SignificantSlice(fault.where, indices, NOISY if has_spread else "hard", p_value))


def report_unmeasured_fault(fault: FeatureFault, space: SliceSpace) -> Finding:
    """Return the finding on a feature that is unlike in training, where no other rows show what that costs."""
    message, remedy, cause, _ = describe_broken_feature(fault, space, "These rows cannot show what that costs.")
    where = space.redact(fault.where) or None
    severity: Severity = "warning" if where else "error"
    return Finding(
        "broken_feature", message, remedy, severity=severity, where=where, columns=[fault.column], cause=cause
    )

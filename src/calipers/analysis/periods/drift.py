"""Explain each fall of the primary metric, and merge it with what the search for defects found at those times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calipers.analysis.diagnosis.causes import DRIFT, describe_correction
from calipers.analysis.diagnosis.columns import ColumnReader
from calipers.analysis.diagnosis.corrections import CURVE_TERM_COUNT, Correction, Form, calibrate_ranks, fit_form
from calipers.analysis.diagnosis.evidence import compute_means, describe_outcome
from calipers.analysis.diagnosis.features import FeatureFault, describe_feature_fault, find_feature_fault
from calipers.analysis.diagnosis.gains import estimate_gain
from calipers.analysis.diagnosis.reporting import MIN_RELATIVE_GAIN
from calipers.analysis.diagnosis.residuals import ChannelResiduals
from calipers.analysis.slices.space import get_slice_space
from calipers.analysis.subsample import get_random_subsample
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.outputs import CorrectableOutputs
from calipers.core.schema.base import Conditions
from calipers.core.schema.periods import ChangePoint, Time
from calipers.core.schema.slices import SliceOutcome
from calipers.core.task import get_task
from calipers.formatting import (
    choose_decimal_places,
    format_code,
    format_conditions_as_code,
    format_distinct_numbers,
    format_estimate,
    format_inline_title,
    format_number,
    format_percent,
    format_sentence,
)
from calipers.results import Finding, Gain

DRIFT_CODE, EXPECTED_CHANGE_CODE = "drift", "expected_change"
_CHANGED_RELATION = "The outputs do not relate to the truth as they did before."
_MAX_TESTED_CHANNELS = 5
_MIN_SHARE_Z = 4.0  # of a change in the share of a class, for it to be mentioned
_MIN_OVERLAP = 0.5  # of the rows of a finding on further columns, for it to be about the same fall


class Fall(NamedTuple):
    """Consecutive `changes` for the worse, and the change that ended them, if one did."""

    changes: Sequence[ChangePoint]
    recovery: ChangePoint | None
    reference_start: Time | None  # of the rows before it that it is compared with


def list_falls(changes: Sequence[ChangePoint], direction: int) -> Iterator[Fall]:
    """Yield the falls among `changes`. A metric without a `direction` is worse further from 0, as a bias is."""
    worse: list[ChangePoint] = []
    reference_start = None
    for change in changes:
        if change.difference.value * direction < 0 if direction else abs(change.after.value) > abs(change.before.value):
            worse.append(change)
            continue
        if worse:
            yield Fall(worse, change, reference_start)
        worse, reference_start = [], change.time
    if worse:
        yield Fall(worse, None, reference_start)


def describe_changes(title: str, column: str, changes: Sequence[ChangePoint]) -> str:
    """Return one sentence on consecutive `changes` of the metric called `title`."""
    clauses: list[str] = []
    for change in changes:
        verb = ("rose" if change.difference.value > 0 else "fell") + (" gradually" if change.gradual else "")
        decimal_places = choose_decimal_places(change.difference)
        before, after = (format_number(level.value, decimal_places) for level in (change.before, change.after))
        origin = "" if clauses else f" from {before}"
        time = change.time if isinstance(change.time, str) else format_code(f"{column} = {change.time}")
        when = f"in the rows from {time}" if change.gradual else f"around {time}"
        clauses.append(f"{verb}{origin} to {after} {when}")
    size = f", a change of {format_estimate(changes[0].difference, signed=True)}" if len(changes) == 1 else ""
    return format_sentence(f"{format_inline_title(title)} {', then '.join(clauses)}{size}")


@dataclass(frozen=True)
class FallDiagnosis:
    """Whether an ideal model would have had `fall` too. It is judged on the rows that the search for defects uses."""

    evaluation: Evaluation
    column: str
    fall: Fall

    @cached_property
    def _reader(self) -> ColumnReader:
        sample = get_random_subsample(self.evaluation)
        if self.column not in sample.dataset.table.frame.columns:
            assert sample.source_indices is not None
            dataset = self.evaluation.dataset.take_rows(sample.source_indices, sample.rows, keep_all_columns=True)
            sample = replace(sample, dataset=dataset)
        return ColumnReader(sample)

    @cached_property
    def where(self) -> Conditions:
        end = self.fall.recovery.time if self.fall.recovery else None
        return {self.column: {"from": self.fall.changes[0].time, "to": end}}

    @cached_property
    def _indices(self) -> Array:
        return self._reader.get_row_indices(self.where)

    @cached_property
    def _reference_indices(self) -> Array:
        condition = {"from": self.fall.reference_start, "to": self.fall.changes[0].time}
        return self._reader.get_row_indices({self.column: condition})

    @cached_property
    def _outputs(self) -> CorrectableOutputs | None:
        """The model's outputs, or None if it has none whose residuals can be tested."""
        sample = self._reader.sample
        build_outputs = get_task(sample.rows.task).build_outputs
        if build_outputs is None or isinstance(outputs := build_outputs(sample), str):
            return None
        if not outputs.is_calibrated_by_design:
            outputs = calibrate_ranks(outputs, self._reader)
        return outputs if np.isfinite((outputs.compute_losses() ** 2).sum()) else None

    def _estimate_gain(self, outputs: CorrectableOutputs) -> Gain:
        """Return the gain from recalibrating the rows of the fall, beyond that from recalibrating all rows alike."""
        reader, form, recalibrated = self._reader, Form(self.where, prediction_terms=1), outputs
        channel_indices = range(min(outputs.channel_count, _MAX_TESTED_CHANNELS))
        for index in channel_indices:
            residuals = ChannelResiduals(recalibrated.get_channel(index))
            # A curve in a quantity's prediction could absorb a drift, if the prediction has a trend.
            overall = Form(prediction_terms=0 if residuals.channel.family.scale_power else CURVE_TERM_COUNT)
            recalibrated = Correction([(index, fit_form(overall, residuals, reader))]).apply(recalibrated, reader)
        correction = Correction(
            [(index, fit_form(form, ChannelResiduals(outputs.get_channel(index)), reader)) for index in channel_indices]
        )
        corrected = correction.cross_fit(recalibrated, reader)
        return estimate_gain(reader.sample, outputs, recalibrated, corrected, describe_correction(correction))

    def _has_more_spread(self, outputs: CorrectableOutputs) -> bool:
        """Return whether the errors of a quantity are larger than those of other rows with like predictions."""
        sample, residuals = self._reader.sample, ChannelResiduals(outputs.get_channel(0))
        if not residuals.channel.family.scale_power:
            return False
        return outputs.channel_count > 1 or (
            residuals.build_spread_test().compute_p_value(self._indices, None) < 1 - sample.evaluator.confidence
        )

    def _describe_class_shares(self) -> str:
        """Return the sentence on the class whose share changed most clearly, or "" if none did."""
        rows = self._reader.sample.rows
        task = get_task(rows.task)
        if task.classes is None or (classes := task.describe_outputs(rows).classes) is None:
            return ""
        groups = self._reference_indices, self._indices
        counts = np.array(
            [np.bincount(classes.truth[group], rows.weights[group], len(classes.labels)) for group in groups]
        )
        before, after = counts / counts.sum(1, keepdims=True)
        pooled = counts.sum(0) / counts.sum()
        z_scores = abs(after - before) / np.sqrt(pooled * (1 - pooled) * (1 / counts.sum(1)).sum() + 1e-300)
        positive = task.classes.get_positive_label(rows)
        code = classes.labels.index(positive) if positive in classes.labels else int(z_scores.argmax())
        if not z_scores[code] > _MIN_SHARE_Z:
            return ""
        subject = "positives" if classes.labels[code] == positive else f"class {format_code(classes.labels[code])}"
        return f"The share of {subject} went from {format_percent(before[code])} to {format_percent(after[code])}."

    def _describe_miscalibration(self, outputs: CorrectableOutputs) -> str:
        """Return the sentence on how the outputs went wrong: by an offset, or by a weaker relation to the truth."""
        residuals = ChannelResiduals(outputs.get_channel(0))
        if outputs.channel_count > 1:
            return _CHANGED_RELATION
        slopes = [
            fit_form(Form(prediction_terms=1), residuals, self._reader, mask).prediction_slope
            for mask in (self._reader.get_mask(self.where), ~self._reader.get_mask(self.where))
        ]
        if slopes[0] < 0.8 * slopes[1]:
            if residuals.channel.event:
                return "In those rows the scores say less about the truth, and are no less confident."
            return "In those rows the truth follows the predictions less closely than they imply."
        if outputs.loss_metric not in ("log_loss", "mse", "mae") or not outputs.is_calibrated_by_design:
            return _CHANGED_RELATION
        seen, expected = compute_means(residuals.channel, self._indices)
        if residuals.channel.event:
            return f"In those rows {describe_outcome(outputs, SliceOutcome(seen=seen, expected=expected))}."
        return "In those rows the mean truth is {}, against {} predicted.".format(
            *format_distinct_numbers(seen, expected)
        )

    def _find_fault(self) -> FeatureFault | None:
        return find_feature_fault(self._reader, self.where, get_slice_space(self.evaluation).feature_names)

    def _describe_remedy(self, fault: FeatureFault | None, is_defect: bool) -> str:
        first = self.fall.changes[0]
        if fault:
            return f"Check how {format_code(fault.column)} has been computed since {first.time}."
        if self.fall.recovery:
            return f"Find what differed from {first.time} until {self.fall.recovery.time}, so that it does not recur."
        if first.gradual:
            return "Retrain on recent data." if is_defect else "Look for a shift in the inputs or the labels."
        action = "fix it or retrain on recent data" if is_defect else "review the rows since"
        return f"Find what changed around {first.time} in the inputs, the labels or the population, and {action}."

    def _judge_fall(self) -> tuple[str, str, Gain | None]:
        """Return the severity of the fall, the sentence that supports it, and the gain from correcting it."""
        if (outputs := self._outputs) is None:
            return "warning", "These outputs cannot show whether the model or the data got worse.", None
        gain = self._estimate_gain(outputs)
        if (gain.relative or 0) >= MIN_RELATIVE_GAIN:
            if (gain.relative_low or 0) > 0:
                return "error", self._describe_miscalibration(outputs), gain
            return "warning", "The rows are too few to show whether the model or the data got worse.", None
        if self._has_more_spread(outputs):
            return "warning", "The errors are larger than at like predictions elsewhere, with no clear bias.", None
        return "info", "The model's outputs account for it, so an ideal model would show it too.", None

    def _is_about_fall(self, finding: Finding) -> bool:
        """Return whether `finding`, of another section, is a drift or a weakness in the rows of the fall."""
        where = finding.where or {}
        if self.column not in where:
            return finding.gain is not None and finding.columns == [self.column]
        is_defect = finding.severity == "error" or finding.code == "broken_feature"
        if not (is_defect or list(where) == [self.column]) or not isinstance(where[self.column], dict):
            return False
        if where[self.column].keys() != {"from", "to"}:
            return False
        indices = self._reader.get_row_indices({self.column: where[self.column]})
        # The search's ranges are coarse, so it can take several to fit one fall.
        min_overlap = 0 if finding.columns == [self.column] else _MIN_OVERLAP
        return bool(self._reader.get_mask(self.where)[indices].sum() > min_overlap * len(indices))

    @np.errstate(all="ignore")
    def build_finding(self, others: Sequence[Finding], is_selective: bool) -> tuple[Finding, list[Finding]]:
        """Return the finding on the fall, and those of `others` that it replaces.

        With `is_selective`, many rows of the fall have no truth, so the rest may not be representative.
        """
        changes = [*self.fall.changes, *filter(None, [self.fall.recovery])]
        sentences = [describe_changes(self.evaluation.primary_metric.title, self.column, changes)]
        replaced = list(filter(self._is_about_fall, others))
        if any(finding.where is None for finding in replaced):  # later findings are what that curve fitted badly
            replaced += [finding for finding in others if finding.columns == [self.column] and finding not in replaced]
        defects = [finding for finding in replaced if finding.severity == "error"]
        if specific := next((finding for finding in defects if finding.columns != [self.column]), None):
            message = f"{sentences[0]} {specific.message}"
            replaced = [finding for finding in replaced if finding is specific or finding.columns == [self.column]]
            return replace(specific, message=message), replaced
        severity, evidence, gain = self._judge_fall()
        if defects and self._outputs:
            gain = defects[0].gain if gain is None or (len(defects) == 1 and defects[0].where) else gain
            severity, evidence = "error", self._describe_miscalibration(self._outputs)
        if fault := self._find_fault():
            severity = "warning" if severity == "info" else severity
            evidence = describe_feature_fault(fault, format_conditions_as_code(self.where))
        remedy = self._describe_remedy(fault, severity == "error")
        if is_selective:
            severity, gain = "warning", None
            evidence = "Many rows of that time have no truth, and the others may not be representative."
            remedy = "Evaluate again once the truth of those rows is known."
        message = " ".join(filter(None, [*sentences, self._describe_class_shares(), evidence]))
        columns = [self.column, *([fault.column] if fault else [])]
        if severity == "info":
            remedy = "Check that the threshold and the targets for this metric still suit these rows."
            return Finding(EXPECTED_CHANGE_CODE, message, remedy, where=self.where, columns=columns), replaced
        is_defect = severity == "error"
        finding = Finding(
            DRIFT_CODE,
            message,
            remedy,
            title="" if is_defect else "The results got worse over time",
            severity="error" if is_defect else "warning",
            where=self.where,
            columns=columns,
            cause=DRIFT,
            gain=gain,
        )
        return finding, replaced

"""The evidence for a defect, in sentences with the numbers that carry the claim."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calipers.analysis.diagnosis.columns import ColumnReader
from calipers.analysis.diagnosis.corrections import CURVE_TERM_COUNT, Form, compute_likelihood_ratio, fit_form
from calipers.analysis.diagnosis.residuals import MISLEADING, OVERESTIMATED, UNDERESTIMATED, ChannelResiduals
from calipers.analysis.diagnosis.search import Defect
from calipers.analysis.slices.search import MIN_SLICE_ROWS
from calipers.analysis.slices.space import SliceSpace
from calipers.arrays import Array
from calipers.core.outputs import Channel, CorrectableOutputs
from calipers.core.schema.base import Conditions
from calipers.core.schema.slices import SliceOutcome
from calipers.errors import format_plural
from calipers.formatting import format_conditions_as_code, format_number, format_percent, format_sentence
from calipers.inference.loss_families import LOG_LOSS, MAX_LOGIT, MEDIAN_LOSS, PinballLoss, compute_logit

_TAIL_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_MIN_OFFSET_SHARE = 0.7  # of the likelihood ratio, for a correction with a slope to be described as a bias


def compute_means(channel: Channel, indices: Array) -> tuple[float, float]:
    """Return the mean outcome and the mean prediction of the rows at `indices`."""
    weights = channel.weight[indices] + 1e-300
    responses = channel.family.to_response(channel.prediction[indices])
    return float(np.average(channel.outcome[indices], weights=weights)), float(np.average(responses, weights=weights))


def _compute_bias(channel: Channel, indices: Array) -> tuple[float, float]:
    """Return an observed and an expected value, of which the first is higher where the prediction is too low."""
    if not isinstance(channel.family, PinballLoss):
        return compute_means(channel, indices)
    if channel.family == MEDIAN_LOSS:
        residuals, weights = (channel.outcome - channel.prediction)[indices], channel.weight[indices]
        return float(np.quantile(residuals, 0.5, weights=weights, method="inverted_cdf")), 0.0
    is_above = channel.outcome[indices] > channel.prediction[indices]
    return float(np.average(is_above, weights=channel.weight[indices])), 1 - channel.family.quantile


def format_means(observed: float, expected: float) -> str:
    """Return the clause on a mean truth and a mean prediction, with two digits of their difference."""
    gap = abs(observed - expected)
    decimal_places = max(0, 1 - int(np.floor(np.log10(gap)))) if gap else None
    observed_text, expected_text = (format_number(value, decimal_places) for value in (observed, expected))
    return f"the mean truth is {observed_text}, against {expected_text} predicted"


def _format_bias(channel: Channel, observed: float, expected: float) -> str:
    if channel.family == MEDIAN_LOSS:
        return f"the median of truth minus prediction is {format_number(observed, signed=True)}"
    if isinstance(channel.family, PinballLoss):
        return (
            f"{format_percent(1 - observed)} of true values are at or under the prediction, against "
            f"{format_percent(1 - expected)} for the {channel.family.quantile:g} quantile"
        )
    if channel.event:
        return f"{format_percent(observed)} {channel.event}, against {format_percent(expected)} predicted"
    return format_means(observed, expected)


def describe_outcome(outputs: CorrectableOutputs | None, outcome: SliceOutcome) -> str:
    """Return the clause on a slice's mean outcome and prediction, for `outputs` with one channel."""
    assert outputs is not None
    return _format_bias(outputs.get_channel(0), outcome.seen, outcome.expected)


def format_slice(where: Conditions, row_count: int) -> str:
    """Return a slice for a sentence: "`branch = b5` (733 rows)"."""
    return f"{format_conditions_as_code(where)} ({format_plural(row_count, 'row')})"


def format_sampled_slice(space: SliceSpace, where: Conditions, row_count: int) -> str:
    """Return `format_slice` of the redacted `where`, with a share for `row_count` if `space` has only a sample."""
    if not space.is_sampled:
        return format_slice(space.redact(where), row_count)
    share = format_percent(row_count / len(space.sample.rows))
    return f"{format_conditions_as_code(space.redact(where))} ({share} of rows)"


@dataclass(frozen=True)
class DefectEvidence:
    """What the data shows about one defect. `original` is its strongest channel as the model gave it."""

    defect: Defect
    original: Channel
    space: SliceSpace
    reader: ColumnReader

    @property
    def form(self) -> Form:
        return self.defect.correction.form

    @cached_property
    def _residuals(self) -> ChannelResiduals:
        return ChannelResiduals(self.defect.before.get_channel(self.defect.channel_index))

    @property
    def _indices(self) -> Array:
        return self.reader.get_row_indices(self.form.where)

    @property
    def scope(self) -> str:
        """The phrase " for <slice>", or "" for all rows."""
        where = self.form.where
        return f" for {format_sampled_slice(self.space, where, len(self._indices))}" if where else ""

    @cached_property
    def impossible_row_count(self) -> int:
        """The number of outcomes that had a probability of about 0, if those are most of what a recalibration gains."""
        if self.form.columns or not self.original.event:
            return 0
        before, after = (outputs.compute_losses() for outputs in (self.defect.before, self.defect.after))
        is_impossible = before > 3 * MAX_LOGIT  # the loss of a probability under about 1e-12
        changes = (before - after) * self.reader.sample.rows.weights
        return int(is_impossible.sum()) if changes[is_impossible].sum() > 0.5 * changes.sum() else 0

    @cached_property
    def is_offset(self) -> bool:
        """Whether a constant shift explains most of what the correction does."""
        if self.impossible_row_count:
            return False
        if not self.form.prediction_terms or self.form.column:
            return not self.form.column
        offset_fit, fit = fit_form(Form(self.form.where), self._residuals, self.reader), self.defect.fit
        offset_ratio, ratio = (
            compute_likelihood_ratio(entry, self._residuals, self.reader) for entry in (offset_fit, fit)
        )
        return offset_ratio >= _MIN_OFFSET_SHARE * ratio

    @property
    def remaining_loss_ratio(self) -> float:
        """The ratio of the slice's mean loss to that of all rows, after the correction."""
        losses, weights = self.defect.after.compute_losses(is_scaled=True), self.reader.sample.rows.weights
        slice_loss = np.average(losses[self._indices], weights=weights[self._indices])
        return float(slice_loss / (np.average(losses, weights=weights) or 1))

    @property
    def constant_outcome(self) -> float | None:
        """The outcome, 0 or 1, that every row of the defect's slice has although the model is unsure, or None."""
        if not self.original.event or self.defect.evidence is None:
            return None
        indices = self._indices if self.form.where else self.defect.evidence.row_indices
        observed, expected = compute_means(self.original, indices)
        is_constant = observed in (0, 1) and abs(observed - expected) * len(indices) >= MIN_SLICE_ROWS
        return observed if is_constant else None

    @property
    def kind(self) -> str:
        """The kind of the defect's slice."""
        evidence = self.defect.evidence
        if self.form.column and evidence:
            return evidence.kind if evidence.kind in (UNDERESTIMATED, OVERESTIMATED) else MISLEADING
        observed, expected = _compute_bias(self._residuals.channel, self._indices)
        return MISLEADING if not self.is_offset else UNDERESTIMATED if observed > expected else OVERESTIMATED

    def _describe_bias(self, indices: Array, scope: str) -> str:
        """Return "under-predicts <scope>: <numbers>", from the model's own outputs unless other defects mask it."""
        observed, expected = _compute_bias(self._residuals.channel, indices)
        raw_observed, raw_expected = _compute_bias(self.original, indices)
        is_masked = (raw_observed - raw_expected) * (observed - expected) < (observed - expected) ** 2 / 2
        numbers = _format_bias(self.original, *((observed, expected) if is_masked else (raw_observed, raw_expected)))
        verb = f"{'under' if observed > expected else 'over'}-predicts {self.original.subject}".rstrip()
        if self.original.is_confidence:
            verb = f"is {'under' if observed > expected else 'over'}confident"
        return f"{verb}{scope}: {numbers}{' (after the larger corrections)' if is_masked else ''}"

    def describe_slope(self, scope: str) -> str:
        channel, slope = self._residuals.channel, self.defect.fit.prediction_slope
        if not channel.event:
            subject = f" of {channel.subject}" if channel.subject else ""
            return (
                f"Predictions{subject} vary too {'much' if slope < 1 else 'little'}{scope}: the truth rises by "
                f"{format_number(slope, 2 if abs(slope) >= 0.1 else None)} for each unit of the prediction, "
                "against 1 for a calibrated model."
            )
        subject = f" about {channel.subject}" if channel.subject else ""
        message = f"The model is {'over' if slope < 1 else 'under'}confident{subject}{scope}"
        tail, indices = self._select_tail()
        return f"{message}: in the {tail} scores, {_format_bias(channel, *compute_means(channel, indices))}."

    def _select_tail(self) -> tuple[str, Array]:
        """Return a phrase for the highest or lowest scores that the outcome contradicts most, and their rows."""
        channel = self._residuals.channel
        ascending = self._indices[np.argsort(channel.prediction[self._indices], kind="stable")]
        tails = {
            f"{share:.0%} of rows with the {side}": order[: round(share * len(order))]
            for side, order in (("highest", ascending[::-1]), ("lowest", ascending))
            for share in _TAIL_SHARES
            if share * len(order) >= MIN_SLICE_ROWS or share == _TAIL_SHARES[-1]
        }

        def compute_evidence(name: str) -> float:
            observed, expected = compute_means(channel, tails[name])
            before, after = LOG_LOSS.compute_losses(np.array(observed), compute_logit(np.array([expected, observed])))
            is_inward = (observed < expected) == name.endswith("highest")
            # The root favours a large gap in few rows over a small one in many.
            return (before - after) * len(tails[name]) ** 0.5 * (is_inward == (self.defect.fit.prediction_slope < 1))

        name = max(tails, key=compute_evidence)
        return name, tails[name]

    def _describe_curve(self) -> str:
        """Describe the tenth of the rows, by prediction, that the correction moves furthest."""
        residuals, channel = self._residuals, self._residuals.channel
        deciles = np.searchsorted(
            np.unique(residuals.get_quantiles(np.arange(1, 10) / 10)), residuals.prediction, "right"
        )
        corrected = self.defect.after.get_channel(self.defect.channel_index).prediction
        shifts = (
            channel.family.to_response(corrected) - channel.family.to_response(channel.prediction)
        ) / residuals.scale
        indices = np.flatnonzero(deciles == abs(np.bincount(deciles, shifts)).argmax())
        center = float(f"{compute_means(channel, indices)[1]:.2g}")
        return f"The model {self._describe_bias(indices, f' where it predicts about {center:,g}')}."

    def describe_miscalibration(self) -> str:
        """Return the sentence on a correction without a column."""
        if count := self.impossible_row_count:
            rows_text = format_plural(count, "row")
            return f"The model is overconfident: it gives the true class a probability of 0 in {rows_text}."
        if self.form.prediction_terms == CURVE_TERM_COUNT and not self.is_offset:
            return self._describe_curve()
        if self.is_offset:
            return f"The model {self._describe_bias(self._indices, self.scope)}."
        return self.describe_slope(self.scope)

    def describe_extreme_levels(self, name: str) -> str:
        """Return the clauses on the levels of the column `name` in which the prediction is lowest and highest."""
        levels, channel, indices = self.reader.get_levels(name), self._residuals.channel, self._indices
        codes = levels.codes[indices]
        gradient = channel.family.compute_null_residuals(
            channel.outcome, self._residuals.prediction, self._residuals.scale
        ).low
        sizes = np.bincount(codes)
        z_scores = (
            np.bincount(codes, (channel.weight * gradient)[indices])
            / np.sqrt(sizes + 1)
            * (sizes >= MIN_SLICE_ROWS / 2)
        )
        strongest = int(abs(z_scores).argmax())
        opposite = int((-np.sign(z_scores[strongest]) * z_scores).argmax())
        is_two_sided = z_scores[opposite] * np.sign(z_scores[strongest]) < -0.5 * abs(z_scores[strongest])
        clauses = [
            self._describe_bias(
                indices[codes == code],
                f" for {format_conditions_as_code(self.space.redact({name: levels.conditions[code]}))}",
            )
            for code in ([strongest, opposite] if is_two_sided else [strongest])
        ]
        return " ".join(
            format_sentence(f"{subject} {clause}")
            for subject, clause in zip(("the model", "it"), clauses, strict=False)
        )

    def is_explained_by_shift(self, name: str) -> bool:
        """Return whether the slice's shift in the column `name` moves the prediction by about as much as its bias."""
        values, prediction = self.reader.get_values(name), self._residuals.prediction
        mask = self.reader.get_mask(self.form.where)
        inner, outer = (side & np.isfinite(values) for side in (mask, ~mask))
        if min(inner.sum(), outer.sum()) < MIN_SLICE_ROWS:
            return False
        deviations = values[outer] - values[outer].mean()
        slope = (deviations * prediction[outer]).sum() / (deviations * deviations).sum()
        corrected = self.defect.after.get_channel(self.defect.channel_index).prediction
        ratio = slope * (values[inner].mean() - values[outer].mean()) / (prediction - corrected)[inner].mean()
        return bool(0.5 < ratio < 3)

    def is_overused(self, name: str) -> bool:
        """Return whether the correction removes most of the prediction's association with the ordered column `name`."""
        if self.form.column_terms != 1:
            return False
        values = self.reader.get_values(name)[self._indices]
        deviations = np.nan_to_num(values - np.nanmean(values))
        after = ChannelResiduals(self.defect.after.get_channel(self.defect.channel_index))
        old, new = ((deviations * entry.prediction[self._indices]).sum() for entry in (self._residuals, after))
        return bool(abs(new) < abs(old) * 0.9 or (new * old < 0 and abs(new) < 2 * abs(old)))

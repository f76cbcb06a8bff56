"""Find defects in stages: test the residuals, apply the best correction, and test what remains.

The first stage has the family-wise error rate `alpha`, and later ones run only after a rejection.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calipers.analysis.diagnosis.columns import ColumnReader
from calipers.analysis.diagnosis.corrections import (
    ChannelFit,
    Correction,
    Form,
    calibrate_ranks,
    compute_likelihood_ratio,
    fit_form,
    refine_fit,
)
from calipers.analysis.diagnosis.features import FeatureFault, scan_feature_faults
from calipers.analysis.diagnosis.residuals import ChannelResiduals
from calipers.analysis.diagnosis.selection import Explanation, select_explanation
from calipers.analysis.slices.search import AxisIndices
from calipers.analysis.slices.space import SignificantSlice, SliceSpace
from calipers.core.outputs import CorrectableOutputs
from calipers.inference.distributions import compute_normal_quantile

_OVERALL_FRACTION, _FEATURE_FRACTION, _SLICE_FRACTION = 0.15, 0.1, 0.65  # of alpha; the rest is for other errors
_MIN_REMAINING_EFFECT = 0.003  # a squared z-score for each row, which is about the relative gain in loss
_MIN_CLIPPING_GAIN = 0.02  # of the loss, from wrong probabilities of 0 or 1
_MIN_CONFIDENCE_SHARE = 0.5  # of the best score
_MAX_CANDIDATE_SLICES = 5  # whose forms are fitted, in each channel
_MAX_EXPLAINED_CHANNELS = 3
_MAX_CROSSED_CHANNELS = 3  # with more channels, only the first is searched with more than one condition
_MIN_SHARED_LIKELIHOOD_RATIO = 8.0  # beyond 2 for each parameter, for a form to be applied to a further channel


@dataclass(frozen=True)
class Defect:
    """A correction that the residuals support."""

    correction: Correction
    evidence: SignificantSlice | None  # None if the test that rejected ignores the columns
    before: CorrectableOutputs  # after the earlier corrections
    after: CorrectableOutputs

    @property
    def fit(self) -> ChannelFit:
        return self.correction.fits[0][1]

    @property
    def channel_index(self) -> int:
        """The channel in which the defect is strongest."""
        return self.correction.fits[0][0]


@dataclass(frozen=True)
class _ChannelEvidence:
    index: int
    residuals: ChannelResiduals
    slices: list[SignificantSlice]
    p_value: float  # the smallest, adjusted for all tests
    is_conditional: bool  # whether the slices were tested after a recalibration


@dataclass(frozen=True)
class DefectSearch:
    """The search of one sample."""

    space: SliceSpace
    reader: ColumnReader
    alpha: float

    @cached_property
    def feature_faults(self) -> list[FeatureFault]:
        return scan_feature_faults(self.reader, self.space.axes, self.space.feature_names)

    def _get_channel_depth(self, index: int, channel_count: int) -> int:
        return self.space.depth if index == 0 or channel_count <= _MAX_CROSSED_CHANNELS else 1

    def count_checks(self, outputs: CorrectableOutputs) -> int:
        """Return the number of pairs of a channel and a slice, all rows included, that the first stage tests."""
        count = outputs.channel_count
        searched_counts = (self.space.count_searched(self._get_channel_depth(index, count)) for index in range(count))
        return count * (1 + self.space.named_count) + sum(searched_counts)

    def _recalibrate_channel(self, residuals: ChannelResiduals) -> ChannelResiduals:
        fit = refine_fit(fit_form(Form(prediction_terms=1), residuals, self.reader), residuals, self.reader)
        prediction = fit.correct(residuals, self.reader)
        return ChannelResiduals(replace(residuals.channel, prediction=prediction))

    def _test_channel(
        self, outputs: CorrectableOutputs, index: int, allowed_pairs: dict[int, set[AxisIndices]], is_corrected: bool
    ) -> _ChannelEvidence | None:
        """Return the significant slices of one channel, or None if no test rejects. Updates `allowed_pairs`."""
        space, unit, residuals = self.space, self.space.sample.rows.unit, ChannelResiduals(outputs.get_channel(index))
        # What a correction leaves of a miscalibration is pursued only if it could be material.
        min_z = math.sqrt(_MIN_REMAINING_EFFECT * len(space.sample.rows)) if is_corrected else 0.0
        overall_p_value = residuals.test_overall(unit, min_z) * outputs.channel_count / _OVERALL_FRACTION
        if residuals.clipping_gain.row_count >= 3 and residuals.clipping_gain.share > _MIN_CLIPPING_GAIN:
            # Any slice's slope would get the credit for removing those probabilities.
            return _ChannelEvidence(index, residuals, [], 0.0, is_conditional=False)
        alpha = self.alpha / outputs.channel_count
        # Slices are set against rows of the same score. If the scores are miscalibrated overall, the search is for the
        # slice that makes them so, which recalibrating would hide.
        is_conditional = (
            overall_p_value > self.alpha and not residuals.channel.family.scale_power and space.feature_names
        )
        tests = (self._recalibrate_channel(residuals) if is_conditional else residuals).tests
        slice_alpha = alpha * _SLICE_FRACTION / space.family_count
        depth = self._get_channel_depth(index, outputs.channel_count)
        searched, allowed_pairs[index] = space.scan(
            tests, slice_alpha, depth=depth, allowed_pairs=allowed_pairs.get(index)
        )
        named = [
            entry for entry in space.test_named(tests, slice_alpha) if set(entry.where) <= set(space.feature_names)
        ]
        slices = [
            replace(entry, p_value=entry.p_value * self.alpha / slice_alpha)
            for entry in (*named[:2], *itertools.islice(searched, _MAX_CANDIDATE_SLICES))
        ]
        for fault, (kind, test) in itertools.product(self.feature_faults, tests.items()):
            indices = self.reader.get_row_indices(fault.where)
            test_count = len(self.feature_faults) * len(tests) * outputs.channel_count
            if (p_value := test.compute_p_value(indices, unit) * test_count / _FEATURE_FRACTION) <= self.alpha:
                slices.insert(0, SignificantSlice(fault.where, indices, kind, p_value))
        p_value = min([overall_p_value, *(entry.p_value for entry in slices)])
        return (
            _ChannelEvidence(index, residuals, slices, p_value, bool(is_conditional)) if p_value <= self.alpha else None
        )

    def _extend_to_channels(
        self, explanation: Explanation, evidence: _ChannelEvidence, outputs: CorrectableOutputs
    ) -> Defect:
        """Apply the form of `explanation` to the channel of `evidence`, and then to each other one that it improves."""
        fits, corrected, reader = [], outputs, self.reader
        for index in dict.fromkeys([evidence.index, *range(outputs.channel_count)]):
            residuals, fit = evidence.residuals, explanation.fit
            if index != evidence.index:
                residuals = ChannelResiduals(corrected.get_channel(index))
                fit = fit_form(fit.form, residuals, reader)
                if (
                    compute_likelihood_ratio(fit, residuals, reader)
                    < _MIN_SHARED_LIKELIHOOD_RATIO + 2 * fit.parameter_count
                ):
                    continue
            fit = refine_fit(fit, residuals, reader)
            fits.append((index, fit))
            corrected = corrected.replace_channel(index, fit.correct(residuals, reader))
        return Defect(Correction(fits), explanation.evidence, outputs, corrected)

    def _select_strongest(
        self, explanations: Sequence[tuple[Explanation, _ChannelEvidence]], first: _ChannelEvidence
    ) -> tuple[Explanation, _ChannelEvidence]:
        """Return the best of `explanations`, or that of the channel `first` if it is a confidence and comes close.

        Overconfidence is spread over every class, and makes chance differences in each look significant.
        """
        strongest = max(explanations, key=lambda pair: pair[0].score)
        if not first.residuals.channel.is_confidence or first.is_conditional:
            return strongest
        first_explanation = next((explanation for explanation, evidence in explanations if evidence is first), None)
        first_explanation = first_explanation or select_explanation(
            first.slices, self.space.feature_names, first.residuals, self.reader, False
        )
        return (
            (first_explanation, first)
            if first_explanation.score > _MIN_CONFIDENCE_SHARE * strongest[0].score
            else strongest
        )

    def generate_defects(self, outputs: CorrectableOutputs) -> Iterator[Defect]:
        """Yield the strongest defect of `outputs`, then that of the corrected outputs, and so on."""
        allowed_pairs: dict[int, set[AxisIndices]] = {}
        original = outputs
        indices: Sequence[int] = range(outputs.channel_count)
        while True:
            rejected = list(
                filter(
                    None,
                    (self._test_channel(outputs, index, allowed_pairs, outputs is not original) for index in indices),
                )
            )
            explanations = [
                (
                    select_explanation(
                        entry.slices, self.space.feature_names, entry.residuals, self.reader, entry.is_conditional
                    ),
                    entry,
                )
                for entry in sorted(rejected, key=lambda entry: entry.p_value)[:_MAX_EXPLAINED_CHANNELS]
            ]
            if not explanations:
                return
            defect = self._extend_to_channels(*self._select_strongest(explanations, rejected[0]), outputs)
            yield defect
            outputs, indices = defect.after, [entry.index for entry in rejected]
            if not outputs.is_calibrated_by_design:  # the defect was part of the earlier calibration
                outputs = calibrate_ranks(outputs, self.reader)
            if not defect.correction.form.where:  # it changes every row, and may uncover any pair of columns
                allowed_pairs.clear()


def _is_continuation(first: Form, later: Form) -> bool:
    """Return whether `later` corrects more of the same fault: the same slice, or the column that `first` fits."""
    if first.column:
        return first.column in later.columns or bool(first.where and first.where == later.where)
    return first.where == later.where and bool(first.where or not later.column)


def merge_related_defects(defects: Iterable[Defect]) -> Iterator[Defect]:
    """Yield `defects`, each merged with the ones straight after it that continue its correction."""
    current = None
    for defect in defects:
        if current and _is_continuation(current.correction.form, defect.correction.form):
            correction = Correction([*current.correction.fits, *defect.correction.fits])
            current = replace(current, correction=correction, after=defect.after)
        else:
            yield from filter(None, [current])
            current = defect
    yield from filter(None, [current])


def compute_detectable_loss(search: DefectSearch, outputs: CorrectableOutputs) -> float:
    """Return the relative excess loss at which an offset in one slice is found in about 80% of samples."""
    sample, channel = search.space.sample, outputs.get_channel(0)
    test_count = 4 * outputs.channel_count * (1 + search.space.named_count + search.space.count_searched(1))
    z = compute_normal_quantile(1 - 2 * search.alpha * 0.3 / test_count) + compute_normal_quantile(0.6)
    row_count = sample.rows.weights.sum() / sample.evaluator.blocks.observation_weight
    if channel.family.scale_power:
        return min(1.0, z**2 / (0.6 * row_count))  # the test of the median has about 60% efficiency
    mean_loss = np.average(outputs.compute_losses(), weights=sample.rows.weight)
    cell_count = outputs.channel_count if sample.rows.first_array.ndim == 2 else 1
    return float(min(1.0, z**2 / (2 * row_count * cell_count * mean_loss + 1e-300)))

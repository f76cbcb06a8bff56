"""Corrections of a model's outputs: a few linear terms that are added to the prediction in a slice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from calipers.analysis.diagnosis.columns import ColumnReader
from calipers.analysis.diagnosis.residuals import ChannelResiduals
from calipers.arrays import Array, sample_strided
from calipers.core.outputs import CorrectableOutputs
from calipers.core.schema.base import Conditions
from calipers.inference.loss_families import fit_correction

FOLD_COUNT = 5
_KNOT_LEVELS = {1: [], 5: [0.1, 0.35, 0.65, 0.9]}  # by the number of terms of a curve
CURVE_TERM_COUNT = 5


@dataclass(frozen=True)
class Curve:
    """A piecewise linear function of a number, with a term for its slope and one for each knot."""

    center: float
    spread: float
    knots: Sequence[float]
    bounds: tuple[float, float]  # it is constant outside them

    @classmethod
    def from_values(cls, values: Array, term_count: int, is_bounded: bool) -> Curve:
        sample = np.sort(sample_strided(values[np.isfinite(values)], 2000))
        if not len(sample):
            return cls(0.0, 1.0, [], (0.0, 0.0))
        low, center, high, *knots = (
            float(sample[round(level * (len(sample) - 1))]) for level in (0.002, 0.5, 0.998, *_KNOT_LEVELS[term_count])
        )
        bounds = (low, high) if is_bounded else (-np.inf, np.inf)
        return cls(center, float(sample.clip(*bounds).std()) or 1.0, sorted(set(knots)), bounds)

    def build_terms(self, values: Array) -> list[Array]:
        if self.bounds[1] < np.inf:  # a column, which may have nulls
            values = np.where(np.isnan(values), self.center, values).clip(*self.bounds)
        hinges = (
            np.maximum(values - knot, 0) if knot > self.center else np.minimum(values - knot, 0) for knot in self.knots
        )
        return [term / self.spread for term in (values - self.center, *hinges)]


@dataclass(frozen=True)
class Form:
    """A correction in the slice `where`: an offset, and optionally functions of the prediction and of a column."""

    where: Conditions = field(default_factory=dict)
    prediction_terms: int = 0  # 1 for a slope, or `CURVE_TERM_COUNT`
    column: str | None = None
    column_terms: int = 0  # likewise; 0 gives each level of `column` an offset

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.where, *filter(None, [self.column])]))

    def list_parts(self, reader: ColumnReader) -> list[Conditions]:
        """Return the disjoint slices that each have their own coefficients."""
        if self.column is None or self.column_terms:
            return [self.where]
        levels = reader.get_levels(self.column)
        return [{**self.where, self.column: levels.conditions[code]} for code in np.unique(levels.codes).tolist()]


class _Part(NamedTuple):
    where: Conditions
    prediction_curve: Curve | None
    column_curve: Curve | None
    coefficients: Array  # the offset, the terms of the prediction, then those of the column


def _select_rows(form: Form, where: Conditions, reader: ColumnReader, mask: Array | None) -> Array:
    """Return the indices of the rows in the part `where` of `form`, within `mask` if that is given."""
    indices = reader.get_row_indices(form.where)
    if form.column and not form.column_terms:
        levels = reader.get_levels(form.column)
        code = levels.conditions.index(where[form.column]) if where[form.column] in levels.conditions else -1
        indices = indices[levels.codes[indices] == code]
    return indices if mask is None else indices[mask[indices]]


def _build_terms(form: Form, part: _Part, prediction: Array, indices: Array, reader: ColumnReader) -> list[Array]:
    """Return the terms after the offset, for the rows at `indices`, which have `prediction`."""
    terms = part.prediction_curve.build_terms(prediction) if part.prediction_curve else []
    if part.column_curve and form.column:
        terms += part.column_curve.build_terms(reader.get_values(form.column)[indices])
    return terms


@dataclass(frozen=True)
class ChannelFit:
    """A form with its coefficients for one channel."""

    form: Form
    parts: Sequence[_Part]

    @property
    def parameter_count(self) -> int:
        return sum(len(part.coefficients) for part in self.parts)

    @property
    def prediction_slope(self) -> float:
        """The slope of the corrected prediction on the original one, at its median."""
        curve, coefficients = self.parts[0].prediction_curve, self.parts[0].coefficients
        return 1.0 if curve is None else 1 + float(coefficients[1]) / curve.spread

    def generate_corrected(
        self, residuals: ChannelResiduals, reader: ColumnReader, mask: Array | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the row indices of each part, within `mask` if that is given, and their corrected prediction."""
        for part in self.parts:
            indices = _select_rows(self.form, part.where, reader, mask)
            prediction = residuals.prediction[indices]
            terms = _build_terms(self.form, part, prediction, indices, reader)
            # Clipping a probability of 0 or 1 is a recalibration, so an offset in a slice gets no credit for it.
            start = (
                prediction
                if self.form.prediction_terms or not self.form.columns
                else residuals.channel.prediction[indices]
            )
            yield (
                indices,
                sum(
                    (term * coefficient for term, coefficient in zip(terms, part.coefficients[1:], strict=True)),
                    start + part.coefficients[0],
                ),
            )

    def correct(self, residuals: ChannelResiduals, reader: ColumnReader) -> Array:
        """Return the corrected prediction of all rows of `reader`."""
        corrected = residuals.channel.prediction.copy()
        for indices, values in self.generate_corrected(residuals, reader):
            corrected[indices] = values
        return corrected


def _fit_part(form: Form, part: _Part, indices: Array, residuals: ChannelResiduals, reader: ColumnReader) -> _Part:
    """Return `part` with the coefficients that are best for the rows at `indices`, starting from its own."""
    channel, prediction = residuals.channel, residuals.prediction[indices]
    design = np.array([np.ones(len(indices)), *_build_terms(form, part, prediction, indices, reader)])
    start = part.coefficients if len(part.coefficients) else None
    coefficients = fit_correction(
        channel.family, channel.outcome[indices], prediction, residuals.fit_weight[indices], design, start
    )
    return part._replace(coefficients=coefficients)


def fit_form(form: Form, residuals: ChannelResiduals, reader: ColumnReader, mask: Array | None = None) -> ChannelFit:
    """Fit `form` to one channel, on the rows of `mask` or on all. A large part is fitted on a sample of its rows."""
    parts = []
    for where in form.list_parts(reader):
        indices = sample_strided(_select_rows(form, where, reader, mask), residuals.fit_row_limit)
        prediction_curve = column_curve = None
        if form.prediction_terms:
            prediction_curve = Curve.from_values(residuals.prediction[indices], form.prediction_terms, is_bounded=False)
        if form.column and form.column_terms:
            column_curve = Curve.from_values(
                reader.get_values(form.column)[indices], form.column_terms, is_bounded=True
            )
        parts.append(
            _fit_part(form, _Part(where, prediction_curve, column_curve, np.zeros(0)), indices, residuals, reader)
        )
    return ChannelFit(form, parts)


def refine_fit(fit: ChannelFit, residuals: ChannelResiduals, reader: ColumnReader) -> ChannelFit:
    """Return `fit` on all rows of its parts, so that later tests do not detect its sampling error."""
    parts = []
    for part in fit.parts:
        indices = _select_rows(fit.form, part.where, reader, None)
        is_sampled = len(sample_strided(indices, residuals.fit_row_limit)) < len(indices)
        parts.append(_fit_part(fit.form, part, indices, residuals, reader) if is_sampled else part)
    return ChannelFit(fit.form, parts)


def compute_likelihood_ratio(fit: ChannelFit, residuals: ChannelResiduals, reader: ColumnReader) -> float:
    """Return twice the log-likelihood that `fit` gains on the rows that it was fitted on."""
    channel, family = residuals.channel, residuals.channel.family
    total_weight, losses = channel.weight.sum() or 1, residuals.fit_losses
    reduction = sum(
        (
            losses[indices]
            - residuals.fit_weight[indices]
            * family.compute_losses(channel.outcome[indices], family.clip_prediction(values))
        ).sum()
        for indices, values in fit.generate_corrected(residuals, reader)
    )
    mean_before, mean_after = (
        float(losses.sum() / total_weight),
        max(0.0, float((losses.sum() - reduction) / total_weight)),
    )
    row_count = total_weight / reader.sample.evaluator.blocks.observation_weight
    return family.compute_likelihood_ratio(mean_before, mean_after, row_count)


@dataclass(frozen=True)
class Correction:
    """Fits that are applied in turn, each with the index of its channel. The first is that of the strongest defect."""

    fits: Sequence[tuple[int, ChannelFit]]

    @property
    def form(self) -> Form:
        return self.fits[0][1].form

    def apply(self, outputs: CorrectableOutputs, reader: ColumnReader) -> CorrectableOutputs:
        """Return `outputs` after the correction. They need not be those that it was fitted on."""
        for index, fit in self.fits:
            outputs = outputs.replace_channel(index, fit.correct(ChannelResiduals(outputs.get_channel(index)), reader))
        return outputs

    def cross_fit(self, outputs: CorrectableOutputs, reader: ColumnReader) -> CorrectableOutputs:
        """Return `outputs` with each fold of blocks corrected by a fit of the same form to the other folds."""
        for index, full_fit in self.fits:
            residuals = ChannelResiduals(outputs.get_channel(index))
            corrected = residuals.channel.prediction.copy()
            for fold_mask in _generate_fold_masks(reader):
                fit = fit_form(full_fit.form, residuals, reader, ~fold_mask)
                for indices, values in fit.generate_corrected(residuals, reader, fold_mask):
                    corrected[indices] = values
            outputs = outputs.replace_channel(index, corrected)
        return outputs


def _generate_fold_masks(reader: ColumnReader) -> Iterator[Array]:
    folds = reader.sample.evaluator.blocks.index % FOLD_COUNT
    return (folds == fold for fold in range(FOLD_COUNT))


def calibrate_ranks(outputs: CorrectableOutputs, reader: ColumnReader) -> CorrectableOutputs:
    """Return scores that only rank as the probabilities that a curve fitted to the outcome gives."""
    residuals = ChannelResiduals(outputs.get_channel(0))
    fit = refine_fit(fit_form(Form(prediction_terms=CURVE_TERM_COUNT), residuals, reader), residuals, reader)
    return outputs.replace_channel(0, fit.correct(residuals, reader))

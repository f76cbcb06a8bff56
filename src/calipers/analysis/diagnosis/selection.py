"""Select the simplest correction that explains a channel's significant slices."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calipers.analysis.diagnosis.columns import ColumnReader
from calipers.analysis.diagnosis.corrections import (
    CURVE_TERM_COUNT,
    ChannelFit,
    Form,
    compute_likelihood_ratio,
    fit_form,
)
from calipers.analysis.diagnosis.residuals import ChannelResiduals
from calipers.analysis.slices.search import MIN_SLICE_ROWS
from calipers.analysis.slices.space import SignificantSlice
from calipers.core.schema.base import Conditions
from calipers.data.binning import bin_column

_PARAMETER_PENALTY = 4.0  # on the likelihood ratio
_COLUMN_PENALTY = 6.0  # for the choice of a column and its condition
_MAJORITY_PENALTY = 10.0  # for a slice of most rows, since one of many such slices mimics a defect of all rows
_COMPLEXITY_DISCOUNT = 0.96  # on many rows, a further term or condition must still explain this much more
_MAX_LEVEL_COUNT = 100  # of a column that gets an offset for each level
_TIME_BIN_COUNT = 400
_OVERALL_FORMS = (Form(), Form(prediction_terms=1), Form(prediction_terms=CURVE_TERM_COUNT))


@dataclass(frozen=True)
class Explanation:
    """A fitted form, with the significant slice that suggested it. That is None for a form without columns."""

    fit: ChannelFit
    evidence: SignificantSlice | None
    score: float  # the penalised likelihood ratio


def _score_form(
    form: Form, evidence: SignificantSlice | None, residuals: ChannelResiduals, reader: ColumnReader
) -> Explanation:
    fit = fit_form(form, residuals, reader)
    complexity = min(fit.parameter_count, 8) + len(form.columns)
    score = compute_likelihood_ratio(fit, residuals, reader) * _COMPLEXITY_DISCOUNT**complexity
    penalty = _PARAMETER_PENALTY * fit.parameter_count + _COLUMN_PENALTY * len(form.columns)
    if form.where and len(reader.get_row_indices(form.where)) > len(residuals.prediction) / 2:
        penalty += _MAJORITY_PENALTY
    return Explanation(fit, evidence, score - penalty)


def _omit_condition(where: Conditions, name: str) -> Conditions:
    return {other: condition for other, condition in where.items() if other != name}


def _locate_change_point(
    evidence: SignificantSlice, name: str, residuals: ChannelResiduals, reader: ColumnReader
) -> Conditions | None:
    """Return the slice of `evidence` with the start in the time column `name` from which its test is strongest."""
    series, context = reader.get_series(name), _omit_condition(evidence.where, name)
    distinct_values = series.drop_nulls().unique().sort()
    has_few_values = series.dtype.is_numeric() and len(distinct_values) <= _TIME_BIN_COUNT
    periods = bin_column(series, _TIME_BIN_COUNT, distinct_values.to_list()[1:] if has_few_values else None)
    if periods.range_count < 2:
        return None
    indices, test = reader.get_row_indices(context), residuals.tests[evidence.kind]
    row_counts, *sums = (
        np.bincount(periods.codes[indices], values, periods.range_count)[periods.range_count - 1 : 0 : -1].cumsum()
        for values in (None, *(summand[indices] for summand in test.summands))
    )
    z_scores = test.approximate_z_scores(sums) * (row_counts >= MIN_SLICE_ROWS)
    start = periods.conditions[periods.range_count - 1 - int(z_scores.argmax())]["from"]
    return {**context, name: {"from": start, "to": None}} if z_scores.any() else None


def _generate_forms(evidence: SignificantSlice, residuals: ChannelResiduals, reader: ColumnReader) -> Iterator[Form]:
    """Yield the corrections of the slice, of each slice that contains it, and of each of its columns as a whole."""
    slices = [evidence.where]
    for name in evidence.where:
        context = _omit_condition(evidence.where, name)
        if context:
            slices.append(context)
        if reader.is_time(name) and (period := _locate_change_point(evidence, name, residuals, reader)):
            slices.append(period)
        if reader.is_ordered(name) and reader.get_series(name).n_unique() > 2:
            yield from (Form(context, prediction_terms, name, 1) for prediction_terms in (0, 1))
            if not context:
                yield Form({}, 0, name, CURVE_TERM_COUNT)
        elif not context and len(reader.get_levels(name).conditions) <= _MAX_LEVEL_COUNT:
            yield Form({}, 0, name)
    yield from (Form(where, prediction_terms) for where in slices for prediction_terms in (0, 1))


def _add_best_column(
    best: Explanation, feature_names: Iterable[str], residuals: ChannelResiduals, reader: ColumnReader
) -> Explanation:
    """Return `best` with a slope on the feature that its remaining residuals follow most, if that scores higher."""
    form, channel = best.fit.form, residuals.channel
    if form.column or best.evidence is None:
        return best
    indices = reader.get_row_indices(form.where)
    corrected = best.fit.correct(residuals, reader)[indices]
    gradient = (
        residuals.fit_weight[indices] * channel.family.compute_newton_terms(channel.outcome[indices], corrected)[0]
    )

    def compute_association(name: str) -> float:
        values = reader.get_values(name)[indices]
        is_present = np.isfinite(values)
        terms = (
            (values[is_present] - values[is_present].mean()) * gradient[is_present] if is_present.any() else values[:0]
        )
        return float(abs(terms.sum()) / (np.sqrt((terms * terms).sum()) or 1))

    names = [name for name in feature_names if name not in form.where and reader.is_ordered(name)]
    if (name := max(names, key=compute_association, default=None)) is None or compute_association(name) < 3:
        return best
    extended = (_score_form(Form(form.where, terms, name, 1), best.evidence, residuals, reader) for terms in (0, 1))
    return max(best, *extended, key=lambda explanation: explanation.score)


def select_explanation(
    significant_slices: Sequence[SignificantSlice],
    feature_names: Iterable[str],
    residuals: ChannelResiduals,
    reader: ColumnReader,
    is_conditional: bool,
) -> Explanation:
    """Return the form with the highest penalised likelihood, among recalibrations and the forms of the slices.

    If `is_conditional`, the slices were significant after a recalibration, so none is a candidate.
    """
    overall_forms = () if is_conditional else _OVERALL_FORMS
    candidates: dict[str, tuple[Form, SignificantSlice | None]] = {repr(form): (form, None) for form in overall_forms}
    for evidence in significant_slices:
        for form in _generate_forms(evidence, residuals, reader):
            candidates.setdefault(repr(form), (form, evidence))
    explanations = [_score_form(form, evidence, residuals, reader) for form, evidence in candidates.values()]
    best = _add_best_column(max(explanations, key=lambda entry: entry.score), feature_names, residuals, reader)
    form, overall = best.fit.form, max(explanations[: len(overall_forms)], key=lambda entry: entry.score, default=None)
    if overall and form.column and form.prediction_terms and not form.where:
        # The form joins a column and a recalibration. If the latter is the larger part, it comes first.
        column_alone = _score_form(replace(form, prediction_terms=0), best.evidence, residuals, reader)
        return overall if overall.score > column_alone.score else best
    return best

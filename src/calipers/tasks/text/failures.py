"""Find failed generations, which are empty or truncated predictions, and the slice in which they are concentrated."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from calipers.analysis.losses import get_row_losses
from calipers.analysis.replacement_gain import build_gain, estimate_relative_reduction
from calipers.analysis.slices.space import SignificantSlice, SliceSpace, get_slice_space
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.section import FindingSpec, SectionResult
from calipers.errors import format_plural
from calipers.formatting import format_conditions_as_code, format_percent
from calipers.inference.paired import run_jackknife_test
from calipers.inference.score_tests import MeanShiftTest, compute_residuals
from calipers.results import Finding, Gain
from calipers.tasks.text.metrics import CATALOG
from calipers.tasks.text.overlap.characters import WHITESPACE
from calipers.tasks.text.rows import TextRows

FAILURE_FINDINGS = (
    FindingSpec("empty_predictions", "Some predictions are empty", 255),
    FindingSpec("truncated_predictions", "Some predictions are cut off", 256),
)
_SENTENCE_END = r"""[.!?。！？।؟][\p{Pe}\p{Pf}\p{Pi}"']*$"""
_MAX_TRUNCATED_RATIO = 0.75  # of a prediction's characters to its shortest reference's
_MIN_REFERENCE_LENGTH = 25  # characters; part of a short answer is a partial answer
_MIN_PUNCTUATED_SHARE = 0.8  # of full-length predictions, for a missing sentence end to indicate truncation
_MIN_FAILURE_COUNT = 5
_MIN_RELATIVE_GAIN = 0.01
_ALPHA_FRACTION = 0.25  # of the report's error rate, for each kind of failure


@dataclass(frozen=True)
class _Failures:
    """The rows with one kind of failed generation."""

    code: str
    cause: str
    adjective: str
    evidence: str  # continues the sentence on their count
    remedy: str  # with a field for the rows that it concerns
    mask: Array
    is_defect: bool = True  # False if such a prediction can be the correct output


def _list_failures(rows: TextRows) -> list[_Failures]:
    """Return the empty and the truncated predictions of `rows`, which are in memory."""
    texts = rows.get_texts()
    prediction, *references = (
        column.gather(rows.indices).str.strip_chars(WHITESPACE) for column in (texts.predictions, *texts.references)
    )
    length = prediction.str.len_chars().to_numpy()
    reference_length, is_prefix = (
        column.to_numpy()
        for column in pl.select(
            length=pl.min_horizontal(*(column.str.len_chars() for column in references)).fill_null(0),
            is_prefix=pl.any_horizontal(
                *(pl.lit(column).str.starts_with(pl.lit(prediction)).fill_null(False) for column in references)
            ),
        )
    )
    needs_end = np.all([column.str.contains(_SENTENCE_END).fill_null(True).to_numpy() for column in references], 0)
    has_end = prediction.str.contains(_SENTENCE_END).to_numpy()
    is_short = length < _MAX_TRUNCATED_RATIO * reference_length
    is_full_sentence = needs_end & ~is_short
    is_punctuated = has_end[is_full_sentence].sum() > _MIN_PUNCTUATED_SHARE * is_full_sentence.sum()
    is_unfinished = ~has_end & (is_prefix | (needs_end & is_punctuated))
    return [
        _Failures(
            "empty_predictions",
            "empty_output",
            "empty",
            "",
            "Check the generation logs{} for failed or filtered requests, and generate those outputs again.",
            (length == 0) & (reference_length > 0),
            is_defect=bool(reference_length.all()),  # otherwise an empty prediction is the answer "none"
        ),
        _Failures(
            "truncated_predictions",
            "truncated_output",
            "cut off",
            f" Each stops mid-sentence, at under {format_percent(_MAX_TRUNCATED_RATIO)} of its reference's length.",
            "Raise the limit on output tokens{}, and generate those outputs again.",
            is_short & is_unfinished & (length > 0) & (reference_length >= _MIN_REFERENCE_LENGTH),
        ),
    ]


def _find_concentration(space: SliceSpace, mask: Array) -> SignificantSlice | None:
    """Return the named or searched slice with the most significant excess of the rows in `mask`, if there is one."""
    rows = space.sample.rows
    residuals = compute_residuals(mask.astype(np.float64), rows.weights, np.zeros(len(rows), np.intp))
    tests = {"failures": MeanShiftTest(residuals)}
    alpha = _ALPHA_FRACTION * (1 - space.sample.evaluator.confidence) / space.family_count
    found = next(space.scan(tests, alpha)[0], None)
    slices = [*space.test_named(tests, alpha), *([found] if found else [])]
    return min(slices, key=lambda result: result.p_value, default=None)


def _estimate_gain(sample: Evaluation[TextRows], mask: Array) -> Gain | None:
    """Return the gain if the rows in `mask` scored as the other rows do."""
    metric = sample.primary_metric if sample.primary_metric.direction else CATALOG.get("chrf")
    evaluator, other_indices = sample.evaluator, np.flatnonzero(~mask)
    if not len(other_indices):
        return None
    before, after = evaluator.compute_jackknife(metric), evaluator.take(other_indices).compute_jackknife(metric)
    if before is None or after is None:
        return None
    losses = get_row_losses(sample.rows).values
    other_loss = np.average(losses, weights=sample.rows.weights * ~mask)
    return build_gain(
        metric,
        run_jackknife_test(before, after, evaluator.confidence).difference,
        "bringing these outputs up to the score of the others",
        estimate_relative_reduction(evaluator, losses, np.where(mask, other_loss, losses)),
    )


def _describe_count(mask: Array) -> str:
    return f"{mask.sum():,} of {format_plural(len(mask), 'row')}"


def _build_finding(space: SliceSpace, failures: _Failures) -> Finding | None:
    """Return an error if fixing `failures` has a significant gain, or else a warning if a slice concentrates them."""
    mask, result = failures.mask, _find_concentration(space, failures.mask)
    gain = _estimate_gain(space.sample, mask) if failures.is_defect else None
    has_gain = gain is not None and gain.low > 0 and (gain.relative or 0) >= _MIN_RELATIVE_GAIN
    is_error = has_gain or (failures.is_defect and bool(mask.all()))
    if result is None and not is_error:
        return None
    where, scope, count = None, "", _describe_count(mask)
    if result is not None:
        where = space.redact(result.where)
        scope = f" for {format_conditions_as_code(where)}"
        other_mask = np.delete(mask, result.row_indices)
        count = (
            f"{_describe_count(mask[result.row_indices])} with {format_conditions_as_code(where)}, and in "
            f"{format(other_mask.sum(), ',') if other_mask.any() else 'none'} of the other {len(other_mask):,}"
        )
    sample_note = "" if space.sample.source_indices is None else ", in a random sample"
    return Finding(
        failures.code,
        f"The prediction is {failures.adjective} in {count}{sample_note}.{failures.evidence}",
        failures.remedy.format(scope),
        severity="error" if is_error else "warning",
        where=where,
        columns=list(where or ()),
        cause=failures.cause,
        gain=gain if has_gain else None,
    )


def diagnose_failed_generations(evaluation: Evaluation[TextRows]) -> SectionResult:
    """Return a finding for each kind of failed generation that is a defect, or is concentrated in a slice."""
    space = get_slice_space(evaluation)
    all_failures = _list_failures(space.sample.rows)
    findings = [
        finding
        for failures in all_failures
        if failures.mask.sum() >= _MIN_FAILURE_COUNT and (finding := _build_finding(space, failures))
    ]
    return SectionResult(findings=findings, check_count=len(all_failures))

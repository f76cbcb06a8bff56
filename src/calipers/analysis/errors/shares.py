"""Estimate the shares of causes, the accuracy and the mean rating from a random sample of annotations."""

import math
from collections import Counter

import numpy as np
from msgspec import UNSET

from calipers.analysis.errors.annotation_index import AnnotationIndex
from calipers.analysis.errors.rated import infer_scale
from calipers.analysis.errors.review_findings import build_cause_findings, build_unmatched_findings
from calipers.analysis.errors.rows import has_continuous_errors
from calipers.analysis.losses import compute_row_confidence
from calipers.annotations.questions import CAUSE, CAUSES, DEFAULT_SCALE, RIGHT, Scale, parse_scale
from calipers.annotations.store import Annotation, StoreContents
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.schema.errors import (
    AccuracyCheck,
    CauseDecision,
    CauseShare,
    ConfidenceBand,
    RatingCheck,
    RatingScale,
    ReviewResult,
)
from calipers.core.section import SectionResult
from calipers.inference.distributions import compute_normal_quantile
from calipers.inference.intervals import compute_wilson_interval
from calipers.results import Estimate

# The share of the errors above which a cause raises a finding.
CAUSE_SHARE_THRESHOLDS = {"label noise": 0.3, "missing features": 0.4, "distribution shift": 0.1}
_MAX_ADDITIONAL_ROWS = 2000  # that a finding recommends to review
_CONFIDENCE_BANDS = ((0.0, 0.7), (0.7, 0.9), (0.9, 1.0))


def _compute_effective_sample_size(values: Array, weights: Array) -> float:
    """Return the number of unweighted Bernoulli trials that are as informative as `values`, which lie in [0, 1]."""
    weights = weights / weights.sum()
    mean, kish_size = float(weights @ values), 1 / float(weights @ weights)
    variance = float(weights**2 @ (values - mean) ** 2)
    if ((values == 0) | (values == 1)).all():
        return min(kish_size, mean * (1 - mean) / variance) if np.ptp(values) else kish_size
    # The variance of one outlying pseudo-observation is added, because a few ratings often agree by chance.
    return max(kish_size, mean * (1 - mean) / (variance + 0.5 / kish_size**2))


def estimate_proportion(values: Array, weights: Array, confidence: float) -> Estimate:
    """Return the weighted mean of `values`, which lie in [0, 1], with a Wilson interval at the level `confidence`."""
    values = values.astype(np.float64)
    mean = np.clip(np.average(values, weights=weights), 0, 1)
    sample_size = _compute_effective_sample_size(values, weights)
    low, high = compute_wilson_interval(mean, np.array(sample_size), compute_normal_quantile(confidence))
    return Estimate(float(mean), float(low), float(high), "Wilson")


def _compare_share(
    has_cause: Array, weights: Array, confidence: float, threshold: float, unsampled_count: int
) -> CauseDecision:
    """Return the side of `threshold` that the share of `has_cause` is on.

    If the interval contains `threshold`, `more` is the number of further rows, at most `unsampled_count`, with which
    it would not at the same share.
    """
    share = estimate_proportion(has_cause, weights, confidence)
    if not share.low <= threshold <= share.high:
        return CauseDecision(limit=threshold, side="above" if share.low > threshold else "below", more=None)
    additional_counts = np.arange(1, min(unsampled_count, _MAX_ADDITIONAL_ROWS) + 1)
    sample_size = _compute_effective_sample_size(has_cause.astype(np.float64), weights)
    sample_sizes = sample_size * (1 + additional_counts / len(has_cause))
    lows, highs = compute_wilson_interval(np.array(share.value), sample_sizes, compute_normal_quantile(confidence))
    sufficient_counts = additional_counts[(lows > threshold) | (highs < threshold)]
    required_count = int(sufficient_counts[0]) if len(sufficient_counts) else None
    return CauseDecision(limit=threshold, side="unsure", more=required_count)


def _estimate_cause_shares(
    evaluation: Evaluation, row_indices: Array, answers: Array, error_count: int
) -> list[CauseShare]:
    """Return each cause's share of `answers`, a random sample of `error_count` errors, in descending order."""
    if not len(answers):
        return []
    weights, confidence = evaluation.rows.weights[row_indices], evaluation.settings.confidence
    counts, unsampled_count = Counter(answers), error_count - len(row_indices)
    shares = []
    for cause in dict.fromkeys([*CAUSES, *sorted(counts)]):
        has_cause, decision = answers == cause, None
        if cause in CAUSE_SHARE_THRESHOLDS:
            decision = _compare_share(has_cause, weights, confidence, CAUSE_SHARE_THRESHOLDS[cause], unsampled_count)
        shares.append(
            CauseShare(
                cause=cause,
                count=counts[cause],
                share=estimate_proportion(has_cause, weights, confidence),
                decision=decision,
                remedy=CAUSES[cause].remedy if cause in CAUSES else None,
            )
        )
    return sorted(shares, key=lambda entry: -entry.share.value)


def _estimate_accuracy(evaluation: Evaluation, row_indices: Array, answers: Array, skipped_count: int) -> AccuracyCheck:
    """Return the share of `answers` that are "yes", overall and in each band of the model's confidence."""
    is_correct, weights = answers == "yes", evaluation.rows.weights[row_indices]
    confidence_level, bands = evaluation.settings.confidence, []
    if (row_confidence := compute_row_confidence(evaluation.rows)) is not None:
        row_confidence = row_confidence[row_indices]
        for start, end in _CONFIDENCE_BANDS:
            if (mask := (row_confidence >= start) & (row_confidence < (end if end < 1 else math.inf))).any():
                bands.append(
                    ConfidenceBand(
                        start=start,
                        end=end,
                        rows=int(mask.sum()),
                        confidence=float(np.average(row_confidence[mask], weights=weights[mask])),
                        right=estimate_proportion(is_correct[mask], weights[mask], confidence_level),
                    )
                )
    accuracy = estimate_proportion(is_correct, weights, confidence_level)
    return AccuracyCheck(sampled=len(row_indices), skipped=skipped_count, accuracy=accuracy, calibration=bands)


def _estimate_mean_rating(
    evaluation: Evaluation, row_indices: Array, answers: Array, skipped_count: int, scale: Scale
) -> RatingCheck:
    lowest, width = float(scale.lowest), float(scale.highest - scale.lowest)
    ratings = np.array([scale.parse_value(answer) for answer in answers], np.float64)
    weights = evaluation.rows.weights[row_indices]
    normalized = estimate_proportion((ratings - lowest) / width, weights, evaluation.settings.confidence)
    mean, low, high = (lowest + width * value for value in (normalized.value, normalized.low, normalized.high))
    return RatingCheck(
        sampled=len(row_indices),
        skipped=skipped_count,
        mean=Estimate(mean, low, high, "Wilson form"),
        scale=UNSET if scale == DEFAULT_SCALE else RatingScale(**scale._asdict()),
    )


def _summarize_all_rows_samples(
    annotation_index: AnnotationIndex, log: list[Annotation]
) -> tuple[AccuracyCheck | None, list[RatingCheck]]:
    """Return the accuracy, and the mean rating on each scale in `log`, with the data's own scale first."""
    evaluation = annotation_index.evaluation
    accuracy, ratings = None, []
    questions = dict.fromkeys([RIGHT, infer_scale(evaluation).question, *(annotation.question for annotation in log)])
    questions.pop(CAUSE, None)
    for question in questions:
        annotations = annotation_index.get_latest_annotations(question, log)
        row_indices, skipped_count = annotation_index.find_random_sample(question, annotations)
        if not len(row_indices):
            continue
        answers = np.array([annotations[index].answer for index in row_indices])
        if (scale := parse_scale(question)) is None:
            accuracy = _estimate_accuracy(evaluation, row_indices, answers, skipped_count)
        else:
            ratings.append(_estimate_mean_rating(evaluation, row_indices, answers, skipped_count, scale))
    return accuracy, ratings


def compute_review_section(annotation_index: AnnotationIndex, contents: StoreContents) -> SectionResult:
    """Return the report field `review` and its findings, from the annotations in `contents`."""
    evaluation, error_mask = annotation_index.evaluation, annotation_index.error_mask
    annotations = annotation_index.get_latest_annotations(CAUSE, contents.annotations)
    row_indices, skipped_count = annotation_index.find_random_sample(CAUSE, annotations)
    answers = np.array([annotations[index].answer for index in row_indices], object)
    error_count = int(error_mask.sum())
    accuracy, ratings = _summarize_all_rows_samples(annotation_index, contents.annotations)
    review = ReviewResult(
        errors=error_count,
        worst=has_continuous_errors(evaluation.rows),
        reviewed=sum(bool(error_mask[index]) for index, annotation in annotations.items() if annotation.answer),
        sampled=len(row_indices),
        skipped=skipped_count,
        corrected=sum(annotation.corrected is not None for annotation in annotations.values()),
        causes=_estimate_cause_shares(evaluation, row_indices, answers, error_count),
        right=UNSET if accuracy is None else accuracy,
        rating=ratings[0] if ratings else UNSET,
        other_ratings=ratings[1:] or UNSET,
    )
    findings = [*build_cause_findings(review), *build_unmatched_findings(annotation_index, contents)]
    return SectionResult({"review": review}, findings)

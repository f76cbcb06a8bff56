"""The results of each class, and the class with the lowest recall."""

from collections.abc import Sequence

import numpy as np
from msgspec import UNSET

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.metric import Metric
from calipers.core.schema.overview import ClassCounts, ClassResult
from calipers.core.section import SectionResult
from calipers.data.label_sets import sum_by_label
from calipers.data.rows import Label
from calipers.errors import format_list, format_plural
from calipers.formatting import (
    choose_decimal_places,
    format_code,
    format_estimate,
    format_number,
    format_percent,
    join_with_conjunction,
)
from calipers.inference.differences import estimate_difference
from calipers.inference.distributions import compute_bonferroni_factor
from calipers.partitioned.operations import call_concurrently, compute_mean, map_concurrently, map_reduce
from calipers.results import Estimate, Finding
from calipers.tasks.classification.metrics.averages import create_per_class_metric
from calipers.tasks.classification.metrics.labels import ONE_VS_REST
from calipers.tasks.classification.metrics.ranks import RANKING_METRICS
from calipers.tasks.classification.rows import ClassificationRows, get_class_noun
from calipers.tasks.classification.schema import LowestRecall
from calipers.tasks.classification.selection import compute_class_proportions
from calipers.tasks.classification.statistics.confusion import CONFUSION, ConfusionCounts
from calipers.tasks.classification.statistics.ranks import sort_scores_by_label

_PREDICTION_METRICS = [create_per_class_metric(ONE_VS_REST[name]) for name in ("precision", "recall", "f1")]
_MIN_CLASS_ROW_COUNT = 5  # a class with fewer rows is rare
_MIN_RECALL_GAP = 0.1  # between a weak class and the median class
_MAX_TIED_LABELS = 20
_TARGET_RECALL = 0.8  # of a suggested threshold


def select_class_metrics(evaluation: Evaluation[ClassificationRows]) -> list[Metric]:
    """Return the vector metrics that the report has for each class."""
    rows = evaluation.rows
    metrics = [] if rows.prediction is None else list(_PREDICTION_METRICS)
    # A binary task's ranking metrics are in the summary, and those of the other class would be redundant.
    if rows.has_scores and rows.task != "binary" and any(metric.input_kind == "score" for metric in evaluation.metrics):
        metrics += RANKING_METRICS.values()
    return metrics


def _build_class_counts(evaluation: Evaluation[ClassificationRows], counts: ConfusionCounts, code: int) -> ClassCounts:
    tp, fp, fn, tn = (evaluation.to_user_weight(cells[code]) for cells in (counts.tp, counts.fp, counts.fn, counts.tn))
    return ClassCounts(tp=tp, fp=fp, fn=fn, tn=tn)


def _count_rows(rows: ClassificationRows) -> tuple[float, Array]:
    """Return the total weight, and the row count of each class."""
    row_counts = sum_by_label(rows.truth, len(rows.labels)) if rows.truth.ndim == 2 else np.bincount(rows.truth)
    return len(rows) if rows.weight is None else rows.weight.sum(), row_counts[: rows.class_count]


def compute_classes_section(evaluation: Evaluation[ClassificationRows]) -> SectionResult:
    """Return the fields `classes` and, where there are predicted labels, `lowest_recall`."""
    rows, evaluator = evaluation.rows, evaluation.evaluator
    metrics = select_class_metrics(evaluation)
    vectors, (total_weight, row_counts), observed_proportions = call_concurrently(
        rows,
        lambda: map_concurrently(evaluator.estimate_vector, metrics, rows),
        lambda: map_reduce(_count_rows, rows),
        lambda: 1.0 if rows.observed is None else compute_mean(rows.observed, rows.weight),
    )
    estimates = {metric.name: vector for metric, vector in zip(metrics, vectors, strict=True)}
    support = compute_class_proportions(rows) * observed_proportions * total_weight
    assumptions = []
    if rows.observed is not None:
        assumptions.append(
            f"{format_percent(1 - np.mean(observed_proportions))} of the labels are missing or ignored. "
            "Each label is measured on the rows that have it."
        )
    counts = None if rows.prediction is None else evaluator.compute_value(CONFUSION).per_class
    results = [
        ClassResult(
            label=rows.labels[code],
            support=evaluation.to_user_weight(support[code]),
            metrics={name: class_estimates[code] for name, class_estimates in estimates.items()},
            counts=UNSET if counts is None else _build_class_counts(evaluation, counts, code),
        )
        for code in range(rows.class_count)
    ]
    if counts is None:
        return SectionResult({"classes": results}, assumptions=assumptions)

    findings = [*_check_unseen_labels(rows, counts), *_check_rare_classes(row_counts)]
    recalls = estimates["recall"]
    defined_codes = (code for code, recall in enumerate(recalls) if recall.defined)
    ranked = [
        (rows.labels[code], recalls[code]) for code in sorted(defined_codes, key=lambda code: recalls[code].value)
    ]
    lowest_recall, weaknesses = None, []
    if len(ranked) >= 2 and ranked[0][1].value != 1:
        lowest_recall, sentence = _describe_lowest_recall(ranked, get_class_noun(rows.task))
        weaknesses.append(sentence)
        findings += _check_weak_classes(evaluation, ranked)
    fields = {"classes": results, "lowest_recall": lowest_recall}
    return SectionResult(fields, findings=findings, assumptions=assumptions, weaknesses=weaknesses)


def _describe_lowest_recall(ranked_recalls: Sequence[tuple[Label, Estimate]], noun: str) -> tuple[LowestRecall, str]:
    """Return the struct and the verdict's sentence for the first of `ranked_recalls`, which are in ascending order."""
    (label, recall), *others = ranked_recalls
    # Requiring a significant two-sided difference from every other class corrects for selecting the minimum.
    tied_labels = [other_label for other_label, other in others if not estimate_difference(recall, other).low > 0]
    subject = f"{noun.capitalize()} {format_code(label)} has the lowest recall"
    if tied_labels:
        other_recall = dict(others)[tied_labels[0]]
        value, other_value = (
            format_number(entry.value, choose_decimal_places(recall)) for entry in (recall, other_recall)
        )
        sentence = f"{subject} ({value}), not significantly below {noun} {format_code(tied_labels[0])} ({other_value})"
        sentence += f" or {format_plural(len(tied_labels) - 1, 'other')}." if len(tied_labels) > 1 else "."
    else:
        sentence = f"{subject}, {format_estimate(recall)}."
    result = LowestRecall(
        label=label, distinguishable=not tied_labels, indistinguishable_from=tied_labels[:_MAX_TIED_LABELS]
    )
    return result, sentence


def _check_weak_classes(
    evaluation: Evaluation[ClassificationRows], ranked_recalls: Sequence[tuple[Label, Estimate]]
) -> list[Finding]:
    """Return a finding for the classes significantly below the median of `ranked_recalls`, by a Bonferroni test."""
    # A threshold that a rule selected trades one class's recall for the other's by design.
    if evaluation.threshold_section is not None and evaluation.threshold_section.rule:
        return []
    class_count, confidence = len(ranked_recalls), evaluation.evaluator.confidence
    _, median_recall = ranked_recalls[class_count // 2]
    width_factor = compute_bonferroni_factor(confidence, class_count)

    def is_weak(recall: Estimate) -> bool:
        gap = estimate_difference(recall, median_recall)
        return gap.value > _MIN_RECALL_GAP and gap.value > width_factor * (gap.value - gap.low)

    weak_classes = [(label, recall) for label, recall in ranked_recalls[: class_count // 2] if is_weak(recall)]
    if not weak_classes:
        return []
    (worst_label, worst_recall), *others = weak_classes
    name, noun = format_code(worst_label), get_class_noun(evaluation.rows.task)
    message = (
        f"The recall of {noun} {name} is {format_estimate(worst_recall)}, against "
        f"{format_number(median_recall.value, 2)} for the {'other' if class_count == 2 else 'median'} {noun}."
    )
    if others:
        other_names = [format_code(label) for label, _ in others[:3]]
        other_names += [f"{len(others) - 3:,} more"] if len(others) > 3 else []
        message += f" It is also low for {join_with_conjunction(other_names)}."
    remedy = _suggest_threshold(evaluation, worst_label, worst_recall.value)
    return [Finding("weak_class", message, remedy or f"If missing {name} is costly, give it a higher class weight.")]


def _suggest_threshold(evaluation: Evaluation[ClassificationRows], label: Label, recall: float) -> str | None:
    """Return the threshold at which the class `label` of a binary task has a higher `recall`, with its precision."""
    rows = evaluation.rows
    if rows.positive_code is None or rows.score is None or not rows.is_probability:
        return None
    is_positive = label == rows.labels[rows.positive_code]
    positives, negatives = sort_scores_by_label(rows, rows.positive_code)
    thresholds = np.unique(
        [float(f"{value:.2g}") for value in np.append(np.geomspace(1e-4, 0.1, 300), np.arange(10, 100) / 100)]
    )
    found, false_alarms = map_concurrently(
        lambda scores: scores.sum_weight_at_or_above(thresholds), (positives, negatives), rows
    )
    if not is_positive:
        found, false_alarms = negatives.total_weight - false_alarms, positives.total_weight - found
    recalls = found / (positives if is_positive else negatives).total_weight
    if not len(indices := np.flatnonzero(recalls >= (_TARGET_RECALL if recall < 0.75 else (1 + recall) / 2))):
        return None
    index = indices[-1 if is_positive else 0]
    return (
        f"If missing {format_code(label)} is costly, {'lower' if is_positive else 'raise'} the threshold to "
        f"{thresholds[index]:g} (--threshold {thresholds[index]:g}) for recall {format_number(recalls[index], 2)} at "
        f"precision {format_number(found[index] / (found[index] + false_alarms[index]), 2)}."
    )


def _check_unseen_labels(rows: ClassificationRows, counts: ConfusionCounts) -> list[Finding]:
    """Return a finding if the model predicts labels that are absent from the truth."""
    unseen_codes = np.flatnonzero((counts.actual == 0) & (counts.predicted > 0))
    if not len(unseen_codes):
        return []
    proportion = counts.predicted[unseen_codes].sum() / counts.predicted.sum()
    message = (
        f"The model predicts {format_list((rows.labels[code] for code in unseen_codes), 5)}, which the truth never "
        f"has, in {format_percent(proportion)} of predictions. Those are wrong."
    )
    remedy = "If these are other spellings of true labels, map them. If they are real classes, add test rows of them."
    return [Finding("unseen_label", message, remedy)]


def _check_rare_classes(row_counts: Array) -> list[Finding]:
    """Return a finding if over two classes, and over 10% of them, have fewer than `_MIN_CLASS_ROW_COUNT` rows."""
    present_count = np.count_nonzero(row_counts)
    rare_count = int(((row_counts > 0) & (row_counts < _MIN_CLASS_ROW_COUNT)).sum())
    if rare_count <= max(2, present_count / 10):
        return []
    message = (
        f"{format_plural(rare_count, 'class')} of {present_count:,} have under {_MIN_CLASS_ROW_COUNT} rows, so macro "
        "averages are biased, and their intervals may miss the value that a larger test set would give."
    )
    return [Finding("rare_classes", message, "Rely on micro averages, merge rare classes, or add test rows of them.")]

"""Findings about the class balance and the scores."""

import numpy as np

from calipers.arrays import Array, sample_strided
from calipers.core.evaluation import Evaluation
from calipers.core.metric import Metric
from calipers.core.section import SectionResult
from calipers.errors import quote_value
from calipers.formatting import format_code, format_estimate, format_percent
from calipers.partitioned.operations import map_reduce
from calipers.results import Finding
from calipers.tasks.classification.decisions import find_top_class
from calipers.tasks.classification.metrics import CATALOG
from calipers.tasks.classification.permutation import find_permutation_gain
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.selection import compute_class_proportions, is_balanced


def check_balance(evaluation: Evaluation[ClassificationRows]) -> SectionResult:
    """Return the findings "imbalanced" and "no_positive_class", where they apply."""
    rows, findings = evaluation.rows, []
    if rows.prediction is not None and not is_balanced(rows):
        proportions = compute_class_proportions(rows)
        message = (
            f"Class {format_code(rows.labels[proportions.argmax()])} has "
            f"{format_percent(proportions.max())} of rows, and the rarest class "
            f"{format_percent(proportions[proportions > 0].min())}, so accuracy says little about that class."
        )
        remedy = "Judge the model by macro F1 or average precision, and by each class's recall."
        findings.append(Finding("imbalanced", message, remedy))
    if rows.task == "binary" and rows.positive_code is None and rows.class_count == 2:
        message = "Precision, recall and F1 need a positive class, and the labels do not show which it is."
        remedy = f"Give --positive {quote_value(rows.labels[0])} or --positive {quote_value(rows.labels[1])}."
        findings.append(Finding("no_positive_class", message, remedy))
    return SectionResult(findings=findings)


def _are_hard_labels(score: Array) -> bool:
    # Testing a sample first usually avoids reading all the scores.
    return all(np.isin(values, (0, 1)).all() for values in (sample_strided(score, 100), score))


def check_scores(evaluation: Evaluation[ClassificationRows]) -> SectionResult:
    """Return findings for scores that are not probabilities, are hard labels, or appear reversed or permuted."""
    rows, findings = evaluation.rows, []
    if rows.score is None:
        return SectionResult()
    if not rows.is_probability:
        message = f"Log loss, Brier score and calibration are undefined, because {rows.non_probability_reason}."
        remedy = "If they are logits, apply the sigmoid or softmax first. To get predicted labels, give --threshold."
        findings.append(Finding("not_probabilities", message, remedy))
    if map_reduce(_are_hard_labels, rows.score, merge=min):
        message = "The scores are all 0 or 1, so they are labels, and ROC-AUC understates how well the model ranks."
        remedy = "Give the model's probabilities (predict_proba), not its labels (predict)."
        findings.append(Finding("hard_labels", message, remedy))
    if rows.task == "binary":
        auc = evaluation.evaluator.estimate_metric(CATALOG.get("roc_auc"))
        if auc.value < 0.35 and auc.high < 0.5:
            message = (
                f"ROC-AUC is {format_estimate(auc)}, far under the 0.5 of guessing: the scores fit better reversed."
            )
            findings.append(Finding("scores_reversed", message, "Check which class the score is for (--positive)."))
    if rows.task == "multiclass" and (gain := find_permutation_gain(rows, find_top_class(rows))):
        message = (
            f"The highest score is right in {format_percent(gain.accuracy)} of rows, but would be in "
            f"{format_percent(gain.permuted_accuracy)} with the score columns in another order."
        )
        remedy = "Check which class each score column is for (--label)."
        findings.append(Finding("scores_permuted", message, remedy))
    return SectionResult(findings=findings)


def select_leak_metric(evaluation: Evaluation[ClassificationRows]) -> Metric | None:
    """Return the metric whose near-perfect value suggests a leak."""
    rows = evaluation.rows
    if rows.task == "multilabel":
        return CATALOG.get("subset_accuracy")
    if rows.prediction is None:
        return CATALOG.get("roc_auc" if rows.task == "binary" else "accuracy")
    # With a rare class, near-perfect accuracy can come from never predicting it.
    balanced_accuracy = evaluation.evaluator.estimate_metric(CATALOG.get("balanced_accuracy"))
    return CATALOG.get("accuracy") if balanced_accuracy.value >= 0.99 else None

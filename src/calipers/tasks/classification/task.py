"""The records of the binary, multiclass and multilabel tasks."""

import copy
from dataclasses import replace

import polars as pl

from calipers.arrays import Array
from calipers.core.capabilities import Baseline, ChecklistStatus, Classes, Corrections, LabelIssues
from calipers.core.section import FindingSpec, SectionSpec
from calipers.core.task import Task
from calipers.data.decoding import decode_label_array, decode_labels, hash_labels, match_label
from calipers.data.label_entry import parse_labels
from calipers.data.roles.rules import RoleRules
from calipers.errors import InputError, UndefinedMetricError, format_list, format_plural, quote_value
from calipers.tasks.classification import estimators, scores
from calipers.tasks.classification.baseline import build_baseline
from calipers.tasks.classification.diagnosis import build_outputs
from calipers.tasks.classification.input import (
    encode_label_sets,
    encode_single_labels,
    read_label_sets,
    read_single_labels,
)
from calipers.tasks.classification.label_issues import compute_label_issue_scores
from calipers.tasks.classification.losses import compute_primary_losses, compute_row_losses
from calipers.tasks.classification.render.classes import render_classes, render_confusions
from calipers.tasks.classification.render.curves import render_calibration, render_curves, render_threshold
from calipers.tasks.classification.rows import ClassificationRows, get_class_noun
from calipers.tasks.classification.schema import ClassificationReport
from calipers.tasks.classification.sections.checks import check_balance, check_scores, select_leak_metric
from calipers.tasks.classification.sections.classes import compute_classes_section, select_class_metrics
from calipers.tasks.classification.sections.confusions import compute_confusion_section
from calipers.tasks.classification.sections.curves import compute_calibration_section, compute_curves_section
from calipers.tasks.classification.selection import select_primary_metric
from calipers.tasks.classification.threshold import resolve_predictions

_CLASSES_SECTION = SectionSpec(
    compute_classes_section,
    [render_classes],
    [
        FindingSpec("unseen_label", "The model predicts labels that the truth never has", 60),
        FindingSpec("weak_class", "One class has a much lower recall than the others", 300, "info"),
        FindingSpec("rare_classes", "Many classes have very few rows", 530),
    ],
)
_CONFUSION_SECTION = SectionSpec(
    compute_confusion_section,
    [render_confusions],
    [
        FindingSpec("mutual_confusion", "Two classes are confused with each other", 360, "info"),
        FindingSpec("one_way_confusion", "One class is often predicted as another", 370, "info"),
    ],
)
_BALANCE_SECTION = SectionSpec(
    check_balance,
    [],
    [
        FindingSpec("no_positive_class", "No positive class is known", 505, "info"),
        FindingSpec("imbalanced", "Imbalance makes accuracy misleading", 540, "info"),
    ],
)
_SCORE_SECTIONS = (
    SectionSpec(compute_curves_section, [render_curves, render_threshold]),
    SectionSpec(
        compute_calibration_section,
        [render_calibration],
        [
            FindingSpec("poor_calibration", "The probabilities are miscalibrated", 380, "error"),
        ],
    ),
    SectionSpec(
        check_scores,
        [],
        [
            FindingSpec("scores_reversed", "The scores fit better reversed", 5, "error"),
            FindingSpec("scores_permuted", "The score columns fit better in another order", 10, "error"),
            FindingSpec("outputs_disagree", "The predictions do not follow from the scores", 15),
            FindingSpec("hard_labels", "The scores are only 0 and 1", 25),
            FindingSpec("not_probabilities", "The scores are not probabilities", 550, "info"),
        ],
    ),
)


def _decode_rows(rows: ClassificationRows, indices: Array) -> dict[str, pl.Series]:
    codes_by_role = {"truth": rows.truth, "prediction": rows.prediction}
    return {
        role: decode_labels(codes[indices], rows.labels) for role, codes in codes_by_role.items() if codes is not None
    }


def _describe_rows(rows: ClassificationRows) -> str:
    if rows.positive_code is not None:
        return f", and {quote_value(rows.labels[rows.positive_code])} is positive"
    return f", with {format_plural(rows.class_count, get_class_noun(rows.task))}"


def _assess_confusions(report: ClassificationReport) -> ChecklistStatus:
    if report.confusion:
        return ChecklistStatus(
            True, f"the confusion matrix is here, with {format_plural(len(report.confusion.pairs), 'pair')} ranked"
        )
    if report.classes and report.classes[0].counts:
        return ChecklistStatus(True, "each label's misses and false alarms are counted")
    return ChecklistStatus(
        False, "there are no predicted labels", "Choose a threshold (--threshold) to see the errors."
    )


def _list_binary_fairness_metrics(rows: ClassificationRows) -> list[str]:
    if rows.positive_code is None:
        remedy = f"Give one of {format_list(rows.labels)} as --positive."
        raise InputError("Fairness rates need a positive class.", remedy, code="missing_option", option="positive")
    if rows.prediction is None:
        return []
    calibration_names = ["calibration_bias", "ece"] if rows.has_scores and rows.is_probability else []
    return ["selection_rate", "recall", "fpr", "precision", *calibration_names]


def _get_metric_arguments(rows: ClassificationRows, input_kind: str) -> tuple[Array, Array]:
    if rows.observed is not None:
        raise UndefinedMetricError("some labels are missing, and a custom metric cannot leave them out")
    truth = decode_label_array(rows.truth, rows.labels)
    if input_kind != "score":
        return truth, decode_label_array(rows.require_prediction(), rows.labels)
    return truth, rows.require_score() if rows.positive_code is None else rows.get_class_scores(rows.positive_code)


def _decode_suggestions(rows: ClassificationRows, codes: Array) -> pl.Series:
    return decode_labels(codes, rows.labels)


MULTICLASS_TASK = Task[ClassificationRows](
    name="multiclass",
    roles=RoleRules(has_scores=True),
    read_columns=read_single_labels,
    encode_rows=encode_single_labels,
    decode_rows=_decode_rows,
    hash_truth=lambda rows: hash_labels(rows.truth, rows.labels),
    describe_rows=_describe_rows,
    describe_outputs=scores.describe_outputs,
    headline_metrics=("accuracy", "balanced_accuracy", "f1_macro", "mcc", "roc_auc_macro", "log_loss", "ece"),
    list_extra_headlines=lambda settings: [] if settings.order is None else ["kappa_quadratic"],
    select_primary_metric=select_primary_metric,
    compute_row_losses=compute_row_losses,
    compute_primary_losses=compute_primary_losses,
    baseline=Baseline("majority class", build_baseline),
    report_type=ClassificationReport,
    sections=(_CLASSES_SECTION, _CONFUSION_SECTION, _BALANCE_SECTION, *_SCORE_SECTIONS),
    assess_confusions=_assess_confusions,
    classes=Classes(
        list_metrics=select_class_metrics,
        get_positive_label=lambda rows: None if rows.positive_code is None else rows.labels[rows.positive_code],
        apply_threshold=resolve_predictions,
    ),
    scores=scores.SCORES,
    build_outputs=build_outputs,
    label_issues=LabelIssues(
        compute_scores=compute_label_issue_scores,
        decode_suggestions=_decode_suggestions,
        get_labels=lambda rows: rows.truth,
    ),
    corrections=Corrections(
        parse=lambda rows, text: parse_labels(rows.labels, text), list_labels=lambda rows: rows.labels
    ),
    estimators=estimators.MULTICLASS_ESTIMATORS,
    select_leak_metric=select_leak_metric,
    match_label=lambda rows, role, label: match_label(getattr(rows, role), rows.labels, label, f"{role}="),
    get_metric_arguments=_get_metric_arguments,
)
BINARY_TASK = replace(
    MULTICLASS_TASK,
    name="binary",
    headline_metrics=(
        "accuracy",
        "precision",
        "recall",
        "f1",
        "mcc",
        "roc_auc",
        "average_precision",
        "log_loss",
        "ece",
    ),
    estimators=estimators.BINARY_ESTIMATORS,
    list_fairness_metrics=_list_binary_fairness_metrics,
)
MULTILABEL_TASK = replace(
    MULTICLASS_TASK,
    name="multilabel",
    roles=RoleRules(has_scores=True, is_label_set=True),
    read_columns=read_label_sets,
    encode_rows=encode_label_sets,
    headline_metrics=(
        "f1_macro",
        "f1_micro",
        "f1_samples",
        "subset_accuracy",
        "hamming_loss",
        "roc_auc_macro",
        "average_precision_macro",
    ),
    sections=(_CLASSES_SECTION, *_SCORE_SECTIONS),
    label_issues=LabelIssues(compute_scores=compute_label_issue_scores, decode_suggestions=_decode_suggestions),
    corrections=copy.replace(
        MULTICLASS_TASK.corrections, parse=lambda rows, text: parse_labels(rows.labels, text, is_set=True)
    ),
    estimators=estimators.MULTILABEL_ESTIMATORS,
)
TASKS = (BINARY_TASK, MULTICLASS_TASK, MULTILABEL_TASK)

"""Encode binary and multiclass rows."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from calipers.arrays import Array
from calipers.data.columns import Column
from calipers.data.diagnostics import Diagnostics
from calipers.data.labels import (
    LabelMatcher,
    canonicalize_label,
    factorize_columns,
    factorize_spellings,
    find_known_binary_pair,
    has_text_labels,
    merge_number_spellings,
    remap_codes,
    sort_labels,
)
from calipers.data.rows import Label
from calipers.errors import InputError, format_list
from calipers.settings import Settings, to_list
from calipers.tasks.classification.label_checks import (
    MISSING_PREDICTION_LABEL,
    reject_placeholder_labels,
    validate_predicted_labels,
    validate_true_labels,
)
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.score_binding import (
    bind_binary_vector,
    bind_multiclass_vector,
    bind_score_matrix,
    get_non_probability_reason,
    resolve_score_classes,
)


def normalize_predicted_labels(
    predicted_labels: Sequence[Label], true_labels: Sequence[Label], diagnostics: Diagnostics
) -> list[Label]:
    """Return `predicted_labels`, each replaced by the item of `true_labels` that it matches, if any."""
    is_numbered = all(re.fullmatch(r"LABEL_[0-9]{1,6}", str(label)) for label in predicted_labels)
    if predicted_labels and is_numbered and all(isinstance(label, int) for label in true_labels):
        # The default class names of a Hugging Face model.
        diagnostics.add_assumption("The predicted LABEL_0, LABEL_1 and so on are the classes 0, 1 and so on.")
        return [int(str(label).removeprefix("LABEL_")) for label in predicted_labels]
    matcher, is_code = LabelMatcher(true_labels), has_text_labels(set(predicted_labels) - {MISSING_PREDICTION_LABEL})
    if case_variants := matcher.case_variants:
        diagnostics.add_finding(
            "case_variants",
            f"The truth has labels that differ only in letter case or width: {format_list(case_variants, 6)}. "
            "They count as different.",
            "If they mean the same, give them one spelling.",
        )
    normalized_labels = [matcher(label, is_code) for label in predicted_labels]
    changed_labels = [
        original
        for original, normalized in zip(predicted_labels, normalized_labels, strict=True)
        if canonicalize_label(original) != canonicalize_label(normalized)
    ]
    if changed_labels:
        diagnostics.add_assumption(
            f"The predicted {format_list(changed_labels, 4)} match true labels in another letter case or width."
        )
    return normalized_labels


def _map_signed_labels(
    predicted_labels: list[Label], true_labels: Sequence[Label], positive: object, diagnostics: Diagnostics
) -> tuple[list[Label], object]:
    """Return `predicted_labels` and `positive` in the truth's coding, if one column is -1/1 and the other 0/1.

    Outlier detectors predict -1 for an anomaly and margin classifiers 1 for a positive, so `positive` is required.
    """
    true_set, predicted_set = set(true_labels), set(predicted_labels) - {MISSING_PREDICTION_LABEL}
    is_signed_prediction = true_set == {0, 1} and -1 in predicted_set and predicted_set <= {-1, 1}
    is_signed_truth = true_set == {-1, 1} and 0 in predicted_set and predicted_set <= {0, 1}
    if not is_signed_prediction and not is_signed_truth:
        return predicted_labels, positive
    sign = canonicalize_label(positive)
    if sign not in (-1, 1):
        raise InputError(
            f"The truth has {format_list(true_labels)}, but the prediction has {format_list(predicted_labels)}.",
            "Give --positive -1 if -1 stands for 1, as an outlier detector marks an anomaly, "
            "or --positive 1 if -1 stands for 0.",
            code="ambiguous_labels",
            option="positive",
        )
    signs, bits = [sign, -int(sign)], [1, 0]
    source, target = (signs, bits) if is_signed_prediction else (bits, signs)
    diagnostics.add_assumption(
        f"The predicted {source[0]} is the class {target[0]}, and {source[1]} is the class {target[1]}."
    )
    mapping: dict[Label, Label] = dict(zip(source, target, strict=True))
    return [mapping.get(label, label) for label in predicted_labels], target[0]


def _compute_ordinal_ranks(labels: Sequence[Label], order: object) -> Array | None:
    """Return the rank of each of `labels` in `order`. If that is None, numbers rank by value and text gives None."""
    if order is None:
        is_numeric = not any(isinstance(label, str) for label in labels)
        return np.argsort(np.argsort(labels)).astype(np.float64) if is_numeric else None
    ordered_labels = to_list(order)
    if len(ordered_labels) == 1 and isinstance(ordered_labels[0], str):
        ordered_labels = ordered_labels[0].split(",")
    matcher = LabelMatcher(labels)
    rank_by_label = {matcher(label): rank for rank, label in enumerate(ordered_labels)}
    if missing_labels := [label for label in labels if label not in rank_by_label]:
        cause = f"The order lacks {format_list(missing_labels)}."
        remedy = "Give every class, from lowest to highest (--order)."
        raise InputError(cause, remedy, code="invalid_option", option="order")
    if len(rank_by_label) < len(ordered_labels):
        cause = f"The order names a class twice: {format_list(ordered_labels)}."
        raise InputError(cause, "Give each once.", code="invalid_option", option="order")
    return np.array([rank_by_label[label] for label in labels], np.float64)


def _resolve_classes(
    true_labels: Sequence[Label], predicted_labels: Sequence[Label], declared_labels: Sequence[Label], positive: object
) -> list[Label]:
    """Return the sorted union of `true_labels` and `declared_labels`.

    If that has one class, add a second from a known binary pair, the only other predicted label, or `positive`.
    """
    classes = sort_labels([*true_labels, *declared_labels])
    if len(classes) != 1:
        return classes
    other_labels = [label for label in predicted_labels if label not in (classes[0], MISSING_PREDICTION_LABEL)]
    pair = find_known_binary_pair([*classes, *other_labels]) if len(other_labels) <= 1 else None
    positive_labels = [] if positive is None else [LabelMatcher([*classes, *other_labels])(positive)]
    return sort_labels([*classes, *(pair or (other_labels if len(other_labels) == 1 else positive_labels))])


def _resolve_positive_code(task: str, classes: list[Label], positive: object) -> int | None:
    """Return the index in `classes` of `positive`, or by default that of the positive label of a known pair."""
    if positive is None:
        return classes.index(pair[1]) if task == "binary" and (pair := find_known_binary_pair(classes)) else None
    if task != "binary":
        cause = f"A positive class needs two classes, and there are {len(classes)}: {format_list(classes)}."
        raise InputError(cause, code="invalid_option", option="positive")
    return classes.index(LabelMatcher(classes).require_label(positive, "--positive"))


def _require_scores_for_classes(true_labels: Sequence[Label], scored_labels: Sequence[Label]) -> None:
    if unscored_labels := sort_labels(set(true_labels) - set(scored_labels)):
        raise InputError(
            f"There are scores for {format_list(scored_labels)}, but none for {format_list(unscored_labels)}.",
            "Name a column for every class, or the one column of the positive class (--score).",
            code="unbound_scores",
            option="score",
        )


def encode_classes(columns: Mapping[str, Column], settings: Settings, diagnostics: Diagnostics) -> ClassificationRows:
    """Return binary or multiclass rows from `columns`, which has "truth", and "prediction" or "score" or both."""
    truth_column, prediction_column, score_column = columns["truth"], columns.get("prediction"), columns.get("score")
    if prediction_column is None:
        (truth,), prediction = factorize_columns(truth_column, encoder=factorize_spellings), None
    else:
        truth, prediction = factorize_columns(truth_column, prediction_column, encoder=factorize_spellings)
    truth = merge_number_spellings(truth)
    raw_predicted_labels = [] if prediction is None else prediction.labels
    predicted_labels = normalize_predicted_labels(raw_predicted_labels, truth.labels, diagnostics)
    predicted_labels, positive = _map_signed_labels(predicted_labels, truth.labels, settings.positive, diagnostics)
    declared_labels = [] if settings.labels is None else list(map(LabelMatcher(truth.labels), to_list(settings.labels)))

    validate_true_labels(truth_column, truth.labels)
    score = None if score_column is None else score_column.to_floats()
    output_labels = list(predicted_labels)
    if prediction is None and score is not None and score.ndim == 2 and score.shape[1] < len(truth.labels):
        output_labels += range(score.shape[1])
    reject_placeholder_labels(truth_column, truth, output_labels, declared_labels)
    if prediction_column is not None:
        validate_predicted_labels(prediction_column, predicted_labels, truth.labels)

    if score_column is not None and score is not None and score.ndim == 2:
        width = score.shape[1]
        known_labels = truth.labels if len(truth.labels) == width else sort_labels([*truth.labels, *predicted_labels])
        declared_labels = resolve_score_classes(score_column, width, truth_column, known_labels, settings.labels)
        _require_scores_for_classes(truth.labels, declared_labels)
    classes = _resolve_classes(truth.labels, predicted_labels, declared_labels, positive)
    if len(classes) == 1 and score is not None:  # a score below the threshold needs a class to predict
        classes.append(f"not {classes[0]}")
    labels = [*classes, *sort_labels(set(predicted_labels) - set(classes))]
    code_by_label = {label: code for code, label in enumerate(labels)}
    task = "binary" if len(classes) <= 2 and settings.task != "multiclass" else "multiclass"
    if settings.task == "binary" and task != "binary":
        cause = f"The task is binary, but there are {len(classes)} classes: {format_list(classes)}."
        raise InputError(cause, code="wrong_task", option="task")

    def remap_to_labels(codes: Array, source_labels: Sequence[Label]) -> Array:
        return remap_codes(codes, [code_by_label[label] for label in source_labels], len(labels))

    rows = ClassificationRows(
        task,
        remap_to_labels(truth.codes, truth.labels),
        None if prediction is None else remap_to_labels(prediction.codes, predicted_labels),
        labels=tuple(labels),
        class_count=len(classes),
        ordinal_ranks=_compute_ordinal_ranks(labels, settings.order),
        positive_code=_resolve_positive_code(task, classes, positive),
    )
    if score_column is not None and score is not None:
        rows.non_probability_reason = get_non_probability_reason(score, score_column, is_exclusive=True)
        rows.score_type = score_column.float_type
        if score.ndim == 2:
            bind_score_matrix(rows, score, declared_labels, score_column, prediction_column, settings, diagnostics)
        elif task == "multiclass":
            bind_multiclass_vector(rows, score, score_column, prediction_column, settings, diagnostics)
        else:
            bind_binary_vector(rows, score, score_column, prediction_column, settings, diagnostics)
    return rows

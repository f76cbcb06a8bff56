"""Bind scores to classes: determine the class of each column of a matrix, or of a single score."""

from collections.abc import Sequence

import numpy as np

from calipers.arrays import Array
from calipers.data.columns import Column
from calipers.data.diagnostics import Diagnostics
from calipers.data.labels import LabelMatcher, find_known_binary_pair
from calipers.data.names import ClassNameMatcher, tokenize_name
from calipers.data.rows import Label
from calipers.data.score_readings import (
    NEGATIVE,
    POSITIVE,
    PREDICTED,
    RANGE_TOLERANCE,
    TRUE,
    find_interpretations,
    is_true_class_probability,
    match_columns,
)
from calipers.errors import InputError, format_list, format_plural, quote_value
from calipers.settings import Settings, to_list
from calipers.tasks.classification.rows import ClassificationRows

_COLUMN_ORDER_REMEDY = "Give the class of each column in order (--label)."


def _sort_like_sklearn(labels: Sequence[Label], truth: Column) -> list[Label]:
    """Return `labels` in the order of scikit-learn's `classes_`, which sorts strings as text: "10" before "2"."""
    if truth.is_numeric:
        return list(labels)
    values = truth.values.explode() if truth.is_nested else truth.values
    matcher, spellings = LabelMatcher(labels), dict[Label, str]()
    for value in values.unique().drop_nulls().sort(descending=True):
        if not isinstance(value, str):
            return list(labels)
        spellings[matcher(value)] = value
    return sorted(labels, key=lambda label: spellings.get(label, str(label)))


def find_named_classes(score_column: Column, width: int, known_labels: Sequence[Label]) -> list[Label] | None:
    """Return the class that each of the `width` score columns is named for, or None if the names identify none."""
    if len(score_column.names) != width:
        return None
    return ClassNameMatcher(known_labels).bind_columns(score_column.names)


def _infer_unnamed_classes(width: int, known_labels: Sequence[Label]) -> Sequence[Label]:
    """Return the classes of `width` unnamed score columns, in any order, or none if they are undetermined."""
    if len(known_labels) == width:
        return known_labels
    if all(isinstance(label, int) and 0 <= label < width for label in known_labels):
        return range(width)
    if width == 2 and (pair := find_known_binary_pair(known_labels)):
        return pair
    return ()


def resolve_score_classes(
    score_column: Column, width: int, truth: Column, known_labels: Sequence[Label], declared_labels: object
) -> list[Label]:
    """Return the class of each column of a score matrix: from `declared_labels`, by name, or in sorted order."""
    if declared_labels is not None:
        classes = list(map(LabelMatcher(known_labels), to_list(declared_labels)))
        if len(classes) != width:
            cause = f"There are {format_plural(width, 'score column')} but {len(classes)} labels."
            raise InputError(cause, "Give one for each.", code="unbound_scores", option="labels")
    elif named_classes := find_named_classes(score_column, width, known_labels):
        classes = named_classes
    else:
        classes = _sort_like_sklearn(_infer_unnamed_classes(width, known_labels), truth)
        names = score_column.names
        if not classes or any(not name.isdigit() and not name.startswith("column_") for name in names[1:]):
            description = format_list(names) if names else format_plural(width, "column")
            raise InputError(
                f"The score has {description}, which cannot be matched to the classes {format_list(known_labels)}.",
                _COLUMN_ORDER_REMEDY,
                code="unbound_scores",
                option="labels",
            )
    if len(set(classes)) < width:
        cause = f"Two score columns are for the same class: {format_list(classes)}."
        raise InputError(cause, "Name one for each (--score).", code="unbound_scores", option="score")
    return classes


def report_sorted_order(classes: Sequence[Label], diagnostics: Diagnostics) -> None:
    diagnostics.add_assumption(f"The score's columns are for the classes in sorted order: {format_list(classes, 6)}.")


def _report_contradiction(score_column: Column, prediction: Column, diagnostics: Diagnostics) -> None:
    """Raise `InputError` if either role was inferred. If the user gave both, add a finding instead."""
    cause = (
        f"The {prediction.title} does not follow from the {score_column.title}, "
        "so they are not the outputs of one model."
    )
    if score_column.is_inferred or prediction.is_inferred:
        remedy = (
            "Name the prediction alone with --prediction. If the scores are of this model, name their class: "
            "for one score with --score-of, such as --score-of predicted, or for each column with --label."
        )
        raise InputError(cause, remedy, code="contradictory_outputs", option="prediction")
    diagnostics.add_finding(
        "outputs_disagree", cause, "Check both columns, and which class each score is for (--label)."
    )


def _reorder_classes(classes: list[Label], column_by_code: dict[int, int]) -> list[Label] | None:
    """Return the class of each column, or None if `column_by_code` omits more than one class."""
    all_indices = set(range(len(classes)))
    unmatched_codes, unmatched_columns = all_indices - set(column_by_code), all_indices - set(column_by_code.values())
    if len(unmatched_codes) > 1:
        return None
    column_by_code = column_by_code | dict(zip(unmatched_codes, unmatched_columns, strict=True))
    return [classes[code] for code in sorted(column_by_code, key=column_by_code.__getitem__)]


def bind_score_matrix(
    rows: ClassificationRows,
    score: Array,
    classes: list[Label],
    score_column: Column,
    prediction: Column | None,
    settings: Settings,
    diagnostics: Diagnostics,
) -> None:
    """Set `rows.score` from the matrix `score`, whose columns are proposed to be for `classes`.

    If neither `settings.labels` nor the column names identify the classes, the predictions determine the order.
    """
    is_order_assumed = settings.labels is None and not find_named_classes(score_column, len(classes), rows.labels)
    if prediction is not None:
        column_by_label = {label: index for index, label in enumerate(classes)}
        label_columns = np.array([column_by_label.get(label, -1) for label in rows.labels], np.int32)
        predicted_columns = label_columns.take(rows.require_prediction())
        has_column = slice(None) if len(rows.labels) == len(classes) else predicted_columns >= 0
        match = match_columns(score[has_column], predicted_columns[has_column], rows.is_probability)
        if match.is_contradicted and is_order_assumed and match.columns:
            if (reordered_classes := _reorder_classes(classes, match.columns)) is None:
                raise InputError(
                    f"The {prediction.title} shows that the columns of the {score_column.title} "
                    "are not in sorted order.",
                    _COLUMN_ORDER_REMEDY,
                    code="unbound_scores",
                    option="labels",
                )
            classes, is_order_assumed = reordered_classes, False
            diagnostics.add_assumption(
                f"By the predictions, the score's columns are for the classes {format_list(classes, 6)}."
            )
        elif match.is_contradicted:
            _report_contradiction(score_column, prediction, diagnostics)
    if is_order_assumed:
        report_sorted_order(classes, diagnostics)
    diagnostics.inferred_options["labels"] = classes
    column_by_label = {label: index for index, label in enumerate(classes)}
    rows.score = score.T[[column_by_label[label] for label in rows.labels[: rows.class_count]]].T


def _infer_score_class(
    rows: ClassificationRows,
    score: Array,
    score_column: Column,
    prediction: Column,
    is_named: bool,
    diagnostics: Diagnostics,
) -> str:
    """Return the value of the option `score_of` that the predictions imply for the vector `score`.

    POSITIVE means `rows.positive_code`, or code 1 if that is None. `is_named` is whether the column names a class.
    """
    predicted_codes = rows.require_prediction()
    is_class = slice(None) if len(rows.labels) == 2 else predicted_codes < 2
    is_positive = predicted_codes[is_class] == (1 if rows.positive_code is None else rows.positive_code)
    is_unnamed_probability = rows.is_probability and not is_named
    can_be_true_class = is_unnamed_probability and len(rows.labels) == 2 and rows.truth.min() != rows.truth.max()
    if can_be_true_class and is_true_class_probability(score, rows.truth != predicted_codes):
        return TRUE
    candidates = find_interpretations(score[is_class], is_positive, is_probability=is_unnamed_probability)
    if len(candidates) > 1 and rows.positive_code is not None:
        first, second = candidates[:2]
        raise InputError(
            f"By the {prediction.title}, the {score_column.title} could be for the {first} or the {second} class.",
            f"Give --score-of {first} or --score-of {second}.",
            code="ambiguous_score",
            option="score_of",
        )
    if not candidates:
        _report_contradiction(score_column, prediction, diagnostics)
    return candidates[0] if len(candidates) == 1 else POSITIVE


def _reject_confidence_without_prediction(score: Array, score_column: Column) -> None:
    is_named_confidence = not {"confidence", "conf"}.isdisjoint(tokenize_name(score_column.names[0]))
    if is_named_confidence and len(score) >= 8 and score.min() >= 0.5:
        raise InputError(
            f"The {score_column.title} is never under 0.5, so it may be the confidence in a predicted class.",
            "Name the predicted labels with --prediction, or give --score-of positive.",
            code="ambiguous_score",
            option="score_of",
        )


def _bind_per_row_class(rows: ClassificationRows, score: Array, codes: Array) -> None:
    """Set both classes' scores from `score`, which in each row is for the class in `codes`."""
    rows.score = np.array([np.where(codes == code, score, 1 - score) for code in (0, 1)]).T
    rows.is_complemented = True


def _bind_confidence(rows: ClassificationRows, score: Array, score_column: Column, diagnostics: Diagnostics) -> None:
    if rows.prediction is None:
        cause = f"The {score_column.title} is for the predicted class, but there are no predicted labels."
        raise InputError(cause, "Give them as --prediction.", code="missing_role", option="prediction")
    diagnostics.add_assumption(f"The {score_column.title} is the confidence in the predicted class.")
    if rows.task == "binary" and len(rows.labels) == 2:
        _bind_per_row_class(rows, score, rows.prediction)
    else:
        rows.confidence = score


def bind_multiclass_vector(
    rows: ClassificationRows,
    score: Array,
    score_column: Column,
    prediction: Column | None,
    settings: Settings,
    diagnostics: Diagnostics,
) -> None:
    """Set `rows.confidence` from the vector `score`, which can only be for the predicted class."""
    classes = rows.labels[: rows.class_count]
    is_named = bool(find_named_classes(score_column, 1, classes))
    if prediction is None or is_named:
        raise InputError(
            f"There are {len(classes)} classes ({format_list(classes, 6)}) but one score, the {score_column.title}.",
            f"Give a score for each class, or {'correct the labels' if is_named else 'the predicted labels too'}.",
            code="unbound_scores",
            option="score",
        )
    # The highest of k probabilities is at least 1 / k.
    is_too_low = rows.is_probability and np.mean(score < 0.9 / len(rows.labels)) > 0.02
    if is_too_low and settings.score_of is None:
        _report_contradiction(score_column, prediction, diagnostics)
    diagnostics.inferred_options["score_of"] = PREDICTED
    _bind_confidence(rows, score, score_column, diagnostics)


def bind_binary_vector(
    rows: ClassificationRows,
    score: Array,
    score_column: Column,
    prediction: Column | None,
    settings: Settings,
    diagnostics: Diagnostics,
) -> None:
    """Set the scores of `rows` from the vector `score`, of the positive, negative, predicted or true class."""
    classes = rows.labels[: rows.class_count]
    named_classes = find_named_classes(score_column, 1, classes)
    named_code = classes.index(named_classes[0]) if named_classes else None
    is_named = named_code is not None
    if rows.positive_code is None:
        rows.positive_code = named_code
    score_of = settings.score_of or (NEGATIVE if is_named and named_code != rows.positive_code else POSITIVE)
    if settings.score_of is None and prediction is not None:
        inferred_score_of = _infer_score_class(rows, score, score_column, prediction, is_named, diagnostics)
        is_reported = any(finding.code == "outputs_disagree" for finding in diagnostics.findings)
        if not is_named:
            score_of = inferred_score_of
        elif inferred_score_of != score_of and not is_reported:
            _report_contradiction(score_column, prediction, diagnostics)
    elif settings.score_of is None and score_column.is_inferred and not is_named:
        _reject_confidence_without_prediction(score, score_column)
    diagnostics.inferred_options["score_of"] = score_of
    if score_of == TRUE:
        diagnostics.add_assumption(f"The {score_column.title} is the probability of the true class.")
        _bind_per_row_class(rows, score, rows.truth)
    elif score_of == PREDICTED:
        _bind_confidence(rows, score, score_column, diagnostics)
    elif rows.positive_code is None:
        example_label = classes[int(prediction is not None and score_of == POSITIVE)]
        raise InputError(
            f"The {score_column.title} is the score of one of {format_list(classes)}, and that class is unknown.",
            f"Give that class as --positive, such as --positive {quote_value(example_label)}.",
            code="unknown_positive",
            option="positive",
        )
    elif score_of == NEGATIVE:
        evidence = "" if is_named or settings.score_of else ", as the predictions show"
        negative_label = quote_value(classes[1 - rows.positive_code])
        diagnostics.add_assumption(
            f"The {score_column.title} is for {negative_label}{evidence}, so it was reversed for the positive class."
        )
        rows.score = 1 - score if rows.is_probability else -score
        rows.is_complemented = rows.is_probability
    else:
        rows.score = score


def get_non_probability_reason(score: Array, score_column: Column, *, is_exclusive: bool) -> str | None:
    """Return why `score` does not hold probabilities, or None if it does, to within rounding.

    With `is_exclusive`, each row of a matrix must also sum to 1.
    """
    if score.min() < -RANGE_TOLERANCE or score.max() > 1 + RANGE_TOLERANCE:
        is_out_of_range = ((score < -RANGE_TOLERANCE) | (score > 1 + RANGE_TOLERANCE)).reshape(len(score), -1).any(1)
        location = score_column.format_row_location(int(is_out_of_range.argmax()))
        return f"the scores are not probabilities: they leave [0, 1], first at {location}"
    if is_exclusive and score.ndim == 2:
        row_sums, first_rows = score.sum(1), score[:200]
        # Probabilities are often saved with two or three decimals, or in half precision.
        decimals = next((count for count in (2, 3, 4) if np.allclose(first_rows, first_rows.round(count), 0, 1e-7)), 6)
        tolerance = min(0.05, max(0.005, score.shape[1] * 0.5 * 10.0**-decimals) + 1e-9)
        if (is_unnormalized := abs(row_sums - 1) > tolerance).any():
            row_index = int(is_unnormalized.argmax())
            location = score_column.format_row_location(row_index)
            return f"the scores are not probabilities: they sum to {row_sums[row_index]:.4g} at {location}"
    return None

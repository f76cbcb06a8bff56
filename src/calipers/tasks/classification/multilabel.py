"""Encode rows that can have several labels, as the matrices of `label_sets`."""

from collections.abc import Mapping, Sequence

import numpy as np

from calipers.arrays import Array
from calipers.data.columns import Column, build_series, to_column
from calipers.data.diagnostics import Diagnostics
from calipers.data.label_sets import build_label_sets
from calipers.data.labels import Factorization, LabelMatcher, canonicalize_label, factorize_values, sort_labels
from calipers.data.rows import Label
from calipers.data.targets import align_label_columns, infer_target_names
from calipers.errors import InputError, format_list, format_plural
from calipers.settings import Settings, to_list
from calipers.tasks.classification.ordered_lists import reject_ordered_lists
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.score_binding import (
    find_named_classes,
    get_non_probability_reason,
    report_sorted_order,
    resolve_score_classes,
)
from calipers.tasks.classification.single_label import normalize_predicted_labels

_MAX_COPIED_CELLS = 1 << 24


def _to_indicator_matrix(column: Column, has_scores: bool) -> Array:
    """Return the values of `column` as a uint8 matrix. Raises `InputError` unless all are 0 or 1.

    It is column-major, unless it is a large matrix of bytes without scores, whose copy would dominate the memory.
    """
    values = column.values
    needs_check = values.dtype.kind == "f" or values.min() < 0 or values.max() > 1
    if needs_check and (is_invalid := (values != 0) & (values != 1)).any():
        column.raise_input_error(
            is_invalid, "is neither 0 nor 1", "Give probabilities as the score, and labels as lists or as 0 and 1."
        )
    if values.itemsize == 1 and values.size > _MAX_COPIED_CELLS and not has_scores:
        return values.view(np.uint8)
    return np.asfortranarray(values, np.uint8)


def _flatten_label_lists(column: Column) -> tuple[Array, Factorization]:
    """Return the row index and the label of every item of the lists in `column`."""
    if not column.is_nested and not column.is_matrix:
        cause = f"The {column.title} must hold a list of labels in each row, such as ['a', 'b']."
        raise InputError(cause, code="invalid_shape")
    lists = build_series(column.values) if column.is_matrix else column.values
    lengths = lists.list.len().to_numpy()
    row_indices = np.repeat(np.arange(len(lists)), lengths)
    if not len(row_indices):
        return row_indices, Factorization(row_indices, [])
    items = to_column(lists.filter(lengths > 0).explode(), column.title)
    if (missing_mask := items.find_missing_mask()) is not None:
        has_empty_label = np.isin(np.arange(len(lists)), row_indices[missing_mask])
        column.raise_input_error(has_empty_label, "has an empty label", "Remove it from the list.")
    return row_indices, factorize_values(items.values)


def _encode_label_lists(
    columns: Mapping[str, Column], settings: Settings, diagnostics: Diagnostics
) -> ClassificationRows:
    truth_column, prediction_column, score_column = columns["truth"], columns.get("prediction"), columns.get("score")
    row_count = len(truth_column)
    true_indices, truth = _flatten_label_lists(truth_column)
    if settings.task is None:
        reject_ordered_lists(truth_column, prediction_column, truth.labels)
    if prediction_column is None:
        predicted_indices, prediction = true_indices[:0], Factorization(true_indices[:0], [])
    else:
        predicted_indices, prediction = _flatten_label_lists(prediction_column)
    predicted_labels = normalize_predicted_labels(prediction.labels, truth.labels, diagnostics)
    labels = sort_labels([*truth.labels, *predicted_labels, *map(LabelMatcher(truth.labels), to_list(settings.labels))])
    score = None
    if score_column is not None:
        score = score_column.to_floats().reshape(row_count, -1)
        scored_labels = resolve_score_classes(score_column, score.shape[1], truth_column, labels, settings.labels)
        if settings.labels is None and not find_named_classes(score_column, len(scored_labels), labels):
            report_sorted_order(scored_labels, diagnostics)
        if unscored_labels := sort_labels(set(labels) - set(scored_labels)):
            cause = f"There is no score for {format_list(unscored_labels)}."
            raise InputError(cause, "Give one for every label.", code="missing_score", option="score")
        labels = scored_labels
    if not labels:
        cause = f"There are 0 labels on {format_plural(row_count, 'row')}."
        raise InputError(cause, "Give a truth in which some row has a label.", code="limit_exceeded")
    code_by_label = {label: index for index, label in enumerate(labels)}

    def translate_codes(codes: Array, source_labels: Sequence[Label]) -> Array:
        return np.array([code_by_label[label] for label in source_labels], np.intp)[codes]

    cell_lists = [(true_indices, translate_codes(truth.codes, truth.labels))]
    if prediction_column is not None:
        cell_lists.append((predicted_indices, translate_codes(prediction.codes, predicted_labels)))
    true_sets, *predicted_sets = build_label_sets(cell_lists, (row_count, len(labels)), allows_sparse=score is None)
    return ClassificationRows("multilabel", true_sets, next(iter(predicted_sets), None), score, labels=tuple(labels))


def _encode_indicator_matrices(columns: Mapping[str, Column], settings: Settings) -> ClassificationRows:
    truth = columns["truth"]
    width = truth.values.shape[1]
    labels = [canonicalize_label(label) for label in to_list(settings.labels)] or infer_target_names(truth, width)
    if len(set(labels)) != width:
        cause = f"The truth has {width} columns, so give {width} different labels, not {format_list(labels)}."
        raise InputError(cause, code="invalid_option", option="labels")
    rows = ClassificationRows("multilabel", _to_indicator_matrix(truth, "score" in columns), labels=tuple(labels))
    if "observed" in columns:
        rows.observed = np.asfortranarray(columns["observed"].values)
    if (prediction := columns.get("prediction")) is not None:
        rows.prediction = align_label_columns(truth, prediction, _to_indicator_matrix(prediction, "score" in columns))
    if (score_column := columns.get("score")) is not None:
        rows.score = align_label_columns(truth, score_column, score_column.to_floats())
    return rows


def encode_multilabel(
    columns: Mapping[str, Column], settings: Settings, diagnostics: Diagnostics
) -> ClassificationRows:
    """Return multilabel rows from `columns`, whose "truth" is a 0/1 matrix or has a list of labels in each row."""
    truth, prediction, score_column = columns["truth"], columns.get("prediction"), columns.get("score")
    if truth.is_matrix and (truth.values.max() <= 1 or truth.names) and (prediction is None or prediction.is_matrix):
        rows = _encode_indicator_matrices(columns, settings)
    else:
        rows = _encode_label_lists(columns, settings, diagnostics)
    rows.class_count = len(rows.labels)
    if score_column is not None:
        rows.score = np.asfortranarray(rows.require_score())
        rows.score_type = score_column.float_type
        rows.non_probability_reason = get_non_probability_reason(rows.score, score_column, is_exclusive=False)
    return rows

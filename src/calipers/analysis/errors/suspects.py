"""List the rows whose label is most likely to be wrong."""

import numpy as np
import polars as pl

from calipers.analysis.errors.rows import build_row_table
from calipers.arrays import Array
from calipers.core.capabilities import LabelIssues
from calipers.core.evaluation import Evaluation
from calipers.core.task import get_task
from calipers.data.rows import Rows
from calipers.errors import InputError, quote_value

LABEL_ERROR_CACHE_KEY = "label_error_scores"  # of the result of `compute_label_error_scores` in `Rows.cache`


def make_no_scores_error() -> InputError:
    cause = "Suspects need classes and their scores (--score)."
    return InputError(cause, "For the worst rows, use report.errors().", code="missing_role", option="score")


def _get_label_issues[R: Rows](rows: R) -> LabelIssues[R]:
    if (label_issues := get_task(rows.task).label_issues) is None:
        raise make_no_scores_error()
    return label_issues


def compute_label_error_scores(rows: Rows) -> tuple[Array, Array]:
    """Return each row's label error score, which is higher for a likelier error, and its encoded suggested label."""
    return rows.get_or_compute(LABEL_ERROR_CACHE_KEY, lambda: _get_label_issues(rows).compute_scores(rows))


def rank_label_errors(rows: Rows, top: int | None = None) -> tuple[Array, Array, Array]:
    """Return the indices, label error scores and suggested labels of the `top` rows, by descending score.

    If `top` is None, all rows with a positive score or a positive loss are returned.
    """
    if top is not None and (not isinstance(top, int | np.integer) or top < 0):
        raise InputError(f"top= must be a number of rows, not {quote_value(top)}.", code="invalid_option")
    scores, suggestions = compute_label_error_scores(rows)
    if top is None:
        losses = rows.loss
        row_indices = np.flatnonzero(scores > 0 if losses is None else (scores > 0) | (losses > 0))
    else:
        row_indices = np.argpartition(-scores, top)[:top] if top < len(rows) else np.arange(len(rows))
    row_indices = row_indices[np.argsort(-scores[row_indices])]
    return row_indices, scores[row_indices], suggestions[row_indices]


def build_suspects_table(evaluation: Evaluation, top: int | None) -> pl.DataFrame:
    """Return the rows of `rank_label_errors`, with the columns `suggested` and `suspicion`."""
    rows = evaluation.rows
    row_indices, scores, suggestions = rank_label_errors(rows, top)
    suggested_labels = _get_label_issues(rows).decode_suggestions(rows, suggestions)
    return build_row_table(evaluation, row_indices, suggested=suggested_labels, suspicion=scores)

"""Export the prediction of every row, as a table that can be evaluated again."""

import numpy as np
import polars as pl

from calipers.analysis.errors.rows import build_row_table
from calipers.core.evaluation import Evaluation
from calipers.core.task import get_task


def build_prediction_table(evaluation: Evaluation) -> pl.DataFrame:
    """Return every row with its scores, and with its fold index if the folds did not come from a column."""
    rows, folds = evaluation.rows, evaluation.dataset.folds
    scores = get_task(rows.task).scores
    score_columns = scores.export_scores(rows) if scores else {}
    fold_indices = folds.codes if folds and not folds.labels else None
    return build_row_table(evaluation, np.arange(len(rows)), **score_columns, fold=fold_indices)

"""The scores of a classifier, in the forms that generic code takes."""

import numpy as np

from calipers.arrays import Array
from calipers.core.capabilities import (
    MAX_PROFILE_COLUMNS,
    BinaryScores,
    LabelOutputs,
    OutputProfile,
    Scores,
    ScoreTable,
)
from calipers.core.evaluation import Evaluation
from calipers.core.schema.models import ModelCurve
from calipers.data.label_sets import has_label, is_sparse
from calipers.partitioned.operations import compute_range, map_elementwise
from calipers.tasks.classification.losses import compute_confidence, compute_row_losses
from calipers.tasks.classification.rows import ClassificationRows
from calipers.tasks.classification.sections.curves import COARSE_STEP_COUNT, compute_threshold_curve


def get_binary_scores(rows: ClassificationRows) -> BinaryScores | None:
    if rows.task != "binary" or rows.score is None or rows.class_count != 2:
        return None
    code = 1 if rows.positive_code is None else rows.positive_code
    score = rows.map_rows(ClassificationRows.get_class_scores, code)
    return BinaryScores(score, map_elementwise(np.equal, rows.truth, code), rows.labels[code], rows.is_probability)


def get_score_table(rows: ClassificationRows) -> ScoreTable | None:
    if rows.score is None:
        return None
    values = rows.probability_matrix if rows.is_probability else rows.score.reshape(len(rows), -1)
    return ScoreTable(["score"] if values.shape[1] == 1 else list(map(str, rows.labels)), values, rows.is_probability)


def export_scores(rows: ClassificationRows) -> dict[str, Array]:
    if rows.score is None:
        return {}
    codes = range(rows.class_count) if rows.score.ndim == 2 else [rows.positive_code or 0]
    prefix = "prob" if rows.is_probability else "score"
    return {f"{prefix}_{rows.labels[code]}": rows.get_class_scores(code) for code in codes}


def compute_model_curve(evaluation: Evaluation[ClassificationRows]) -> ModelCurve | None:
    rows = evaluation.rows
    if rows.task != "binary" or rows.score is None or np.equal(*compute_range(rows.truth)):
        return None
    code = 1 if rows.positive_code is None else rows.positive_code
    curve = compute_threshold_curve(evaluation, code, COARSE_STEP_COUNT)
    return ModelCurve(tpr=curve.tpr, fpr=curve.fpr, precision=curve.precision)


def describe_outputs(rows: ClassificationRows) -> OutputProfile:
    def list_columns(values: Array | None) -> list[Array]:
        if values is not None and is_sparse(values):
            return [
                has_label(values, code).view(np.uint8) for code in range(min(MAX_PROFILE_COLUMNS, len(rows.labels)))
            ]
        return [] if values is None else list(values.reshape(len(rows), -1).T[:MAX_PROFILE_COLUMNS])

    quantities = [] if (confidence := compute_confidence(rows)) is None else [confidence]
    if quantities and rows.score is not None and rows.truth.ndim == 1:
        true_probability = rows.probability_matrix[np.arange(len(rows)), rows.truth]
        residual = (1 - true_probability) * np.where(rows.truth == rows.positive_code, 1, -1)
        quantities += [true_probability, residual]
    true_columns, predicted_columns = list_columns(rows.truth), list_columns(rows.prediction)
    error_masks = (truth != prediction for truth, prediction in zip(true_columns, predicted_columns, strict=False))
    codes = [*true_columns, *error_masks]
    if rows.task == "multilabel":
        codes.append(compute_row_losses(rows).values > 0)
    classes = None if rows.task == "multilabel" else LabelOutputs(rows.labels, rows.truth, rows.prediction)
    return OutputProfile(
        outputs=list_columns(rows.score),
        quantities=quantities,
        codes=codes,
        decisions=predicted_columns,
        classes=classes,
    )


SCORES = Scores[ClassificationRows](
    compute_confidence=compute_confidence,
    get_binary_scores=get_binary_scores,
    get_score_table=get_score_table,
    export_scores=export_scores,
    compute_model_curve=compute_model_curve,
)

"""Keep a row that lacks a label: mask single labels, or count a missing prediction as wrong."""

from dataclasses import replace

import numpy as np

from calipers.data.columns import Column
from calipers.data.missing import find_ignored
from calipers.data.targets import align_label_columns
from calipers.errors import InputError
from calipers.settings import Settings
from calipers.tasks.classification.label_checks import MISSING_PREDICTION_LABEL


def mask_missing_labels(columns: dict[str, Column], settings: Settings) -> None:
    """Add the column "observed" where a 0/1 matrix of labels has cells to exclude, and set those cells to 0.

    A row keeps its other labels. A row with none is unchanged, and is removed later as incomplete.
    """
    truth = columns.get("truth")
    is_requested = settings.drop_missing or settings.ignore_label is not None
    if truth is None or not truth.is_matrix or not is_requested:
        return
    is_masked = find_ignored(truth, settings) | (np.isnan(truth.values) & settings.drop_missing)
    if not (is_masked | (truth.values == 0) | (truth.values == 1)).all():
        return
    outputs = {role: columns[role] for role in ("prediction", "score") if role in columns and columns[role].is_matrix}
    matrices = {"truth": truth.values} | {
        role: align_label_columns(truth, output, output.values) for role, output in outputs.items()
    }
    if settings.drop_missing:
        is_masked = is_masked | np.any([np.isnan(matrix) for matrix in matrices.values()], 0)
    is_masked &= ~is_masked.all(1, keepdims=True)
    if is_masked.any():
        for role, matrix in matrices.items():
            columns[role] = replace(columns[role], values=np.where(is_masked, 0, matrix), names=truth.names)
        columns["observed"] = Column("mask", ~is_masked)


def mark_missing_as_wrong(columns: dict[str, Column]) -> None:
    """Replace each missing predicted label in `columns` by `MISSING_PREDICTION_LABEL`, which matches no class."""
    prediction = columns.get("prediction")
    if prediction is None or prediction.is_matrix or prediction.is_nested:
        cause = "--missing-as-wrong applies to one predicted label in each row."
        raise InputError(cause, "Omit it, or use --drop-missing.", code="invalid_option", option="missing_as_wrong")
    if (missing_mask := prediction.find_missing_mask()) is not None:
        import polars as pl

        labels = pl.Series(prediction.values).cast(pl.String).clone()
        labels.scatter(np.flatnonzero(missing_mask), MISSING_PREDICTION_LABEL)
        columns["prediction"] = replace(prediction, values=labels)

"""Encode the rows of regression."""

from collections.abc import Mapping

import numpy as np

from calipers.arrays import sample_strided
from calipers.data.columns import MAX_MAGNITUDE, Column, check_lengths
from calipers.data.targets import align_label_columns, infer_target_names
from calipers.errors import InputError
from calipers.tasks.regression.rows import RegressionRows


def encode_numbers(columns: Mapping[str, Column], check: bool = True) -> RegressionRows:
    """Return the rows of the "truth" and "prediction" in `columns`. `check=False` skips validating their values."""
    if "prediction" not in columns:
        cause = "The truth holds measurements, so regression needs a prediction (--prediction), not a score."
        raise InputError(cause, code="mismatched_roles", option="prediction")
    truth, prediction = columns["truth"], columns["prediction"]
    true_values = truth.to_floats(check).reshape(len(truth), -1)
    truth_matrix = truth if truth.is_matrix else Column(truth.title, true_values, truth.names)
    predicted_values = align_label_columns(truth_matrix, prediction, prediction.to_floats(check))
    samples = sample_strided(true_values, 30), sample_strided(predicted_values, 30)
    sampled_values = np.array([*samples, samples[1] - samples[0]])
    origins = np.sort(sampled_values, axis=1)[:, sampled_values.shape[1] // 2]
    return RegressionRows(
        "regression",
        true_values,
        predicted_values,
        targets=tuple(infer_target_names(truth, true_values.shape[1])),
        moment_origins=origins,
    )


def encode_numbers_unchecked(columns: Mapping[str, Column]) -> RegressionRows | None:
    """Return rows without validating the truth or the prediction, or None if the weights need full validation."""
    check_lengths(columns.values())
    if (weight := columns.get("weight")) and not (
        weight.is_numeric
        and not weight.is_matrix
        and 1 / MAX_MAGNITUDE < weight.values.min() <= weight.values.max() < MAX_MAGNITUDE
    ):
        return None
    rows = encode_numbers(columns, check=False)
    rows.weight = weight.to_floats(check=False) if weight else None
    return rows


def refuse_placeholder_values(truth: Column) -> None:
    """Raise `InputError` if `truth` has a sentinel such as -999 among values that are otherwise non-negative."""
    if truth.is_numeric and (minimum := truth.values.min()) in (-999, -9999, -99999):
        is_placeholder = truth.values == minimum
        if (is_placeholder | (truth.values >= 0)).all():
            remedy = f"Give --ignore-label {minimum:g} to leave those rows out, or --task regression to keep them."
            truth.raise_input_error(
                is_placeholder, "has a usual mark of a missing value", remedy, "placeholder_label", "ignore_label"
            )

"""Find the truth columns of a table."""

from typing import NoReturn

import polars as pl

from calipers.data.names import PREDICTION_TOKENS, PROBABILITY_TOKENS, SCORE_TOKENS, strip_role_tokens
from calipers.data.roles.agreement import EXACT_ERROR_RATE, measure_agreement
from calipers.data.roles.errors import MissingTruthError, RoleError
from calipers.data.roles.pairs import OutputIndex, get_truth_keys
from calipers.data.roles.scores import has_probabilities, list_truth_classes
from calipers.data.roles.state import OUTPUT_ROLES, RoleState
from calipers.data.roles.vocabulary import (
    has_any_token,
    is_common_truth_name,
    is_output_name,
    is_possible_truth_name,
    is_prediction_name,
    is_single_token,
    is_truth_name,
)
from calipers.errors import format_list, quote_value


def assign_paired_targets(state: RoleState) -> None:
    """Assign the truth if there are several labels or targets, named as X_true with X_pred or X_proba."""
    frame, output_index = state.table.frame, OutputIndex(state.unassigned_columns)
    truth_names = [
        name
        for name in filter(get_truth_keys, state.unassigned_columns)
        if any(output_index.find_paired_columns(name, role) for role in OUTPUT_ROLES)
        and not frame[name].dtype.is_temporal()
        # The label "gold" makes gold_pred look like the truth of "pred".
        and not all(set(key) <= PREDICTION_TOKENS for key in get_truth_keys(name))
    ]
    if len(truth_names) < 2:
        return
    if not all(frame[name].dtype.is_numeric() or frame[name].dtype == pl.Boolean for name in truth_names):
        cause = f"The truth could be any of {format_list(truth_names)}."
        raise state.make_ambiguity_error(cause, "truth", [{"truth": [name]} for name in truth_names])
    state.role_columns["truth"] = truth_names


def _is_y_coordinate(state: RoleState) -> bool:
    """Return whether the column y is a coordinate of clustered points, and so not a truth."""
    frame = state.table.frame
    return state.is_clustering(frame.columns) and any(
        is_single_token(name, "y") and frame[name].dtype.is_float() for name in state.unassigned_columns
    )


def assign_truth(state: RoleState) -> None:
    """Assign the single truth column, if a name denotes one."""
    unassigned, outputs = state.unassigned_columns, state.output_columns
    assigned_index, unassigned_index = OutputIndex(outputs), OutputIndex(unassigned)
    predictions = state.role_columns.get("prediction") or list(filter(is_prediction_name, unassigned))
    prediction_stems = set(map(strip_role_tokens, predictions)) - {()}
    # Beside a column False, the column True is the score of a class.
    has_false_column = any(is_single_token(name, "false") for name in unassigned)

    def has_truth_marker(name: str) -> bool:
        return is_truth_name(name) and not (has_false_column and is_single_token(name, "true"))

    state.assign_first_match(
        "truth",
        state.list_candidate_columns(),
        lambda name: any(assigned_index.find_paired_columns(name, role) for role in OUTPUT_ROLES),
        lambda name: not outputs and bool(unassigned_index.find_paired_columns(name, "prediction")),
        lambda name: has_truth_marker(name) and strip_role_tokens(name) in prediction_stems,
        lambda name: has_truth_marker(name) and not strip_role_tokens(name),
        lambda name: not is_output_name(name) and prediction_stems == {strip_role_tokens(name)},
        lambda name: has_truth_marker(name) or is_common_truth_name(name),
        lambda name: is_single_token(name, "y") and not _is_y_coordinate(state),
        is_possible_truth_name,
    )


def check_label_is_truth(state: RoleState) -> None:
    """Raise `RoleError` if `label` and `score` could both be outputs, as PyCaret 2 and Hugging Face write them."""
    truth, scores = state.first_truth_column, state.role_columns.get("score", [])
    if (
        "truth" in state.explicit_roles
        or "prediction" in state.role_columns
        or not is_single_token(truth, "label")
        or len(scores) != 1
    ):
        return
    frame, classes = state.table.frame, set(state.list_classes())
    if not has_probabilities(frame[scores[0]]) or not has_any_token(scores[0], SCORE_TOKENS - PROBABILITY_TOKENS):
        return
    other_truths = [
        name
        for name in reversed(state.unassigned_columns)
        if classes
        and classes.issuperset(list_truth_classes(frame[name].head(1000)))  # rejects most columns without a full pass
        and set(list_truth_classes(frame[name])) == classes
    ]
    if frame.height >= 8 and (frame[scores[0]] >= 0.5).all():
        evidence = "is never under 0.5"
    elif other_truths and measure_agreement(frame, truth, scores).error_rate <= EXACT_ERROR_RATE:
        evidence = "determines it"
    else:
        return
    raise RoleError(
        f"The column {quote_value(truth)} may be the model's prediction, as {quote_value(scores[0])} {evidence}.",
        f"Name the truth with --truth, even if it is {quote_value(truth)}, or give --truth-file.",
        option="truth",
        alternatives=[{"truth": [name]} for name in other_truths],
    )


def raise_missing_truth(state: RoleState) -> NoReturn:
    outputs = state.output_columns or list(filter(is_output_name, state.unassigned_columns))
    has_outputs = bool(outputs or state.explicit_roles.intersection(OUTPUT_ROLES))
    flags = "--truth COLUMN" if has_outputs else "--truth COLUMN --prediction COLUMN"
    raise MissingTruthError(
        "No column is named as the truth" + (f" of {format_list(outputs, 4)}." if outputs else "."),
        f"The columns are {format_list(state.table.frame.columns, 30)}. "
        f"Give {flags}, or --truth-file if the truth is in another file.",
        code="missing_role",
        option="truth",
        alternatives=[{"truth": [name]} for name in state.list_unmarked_columns()] if has_outputs else [],
    )

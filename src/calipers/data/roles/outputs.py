"""Find the prediction and score columns of a table."""

from collections.abc import Set
from typing import NamedTuple

from calipers.data.names import PREDICTION_TOKENS, PROBABILITY_TOKENS, SCORE_TOKENS, ClassNameMatcher, strip_role_tokens
from calipers.data.roles.agreement import EXACT_ERROR_RATE, measure_agreement
from calipers.data.roles.pairs import OutputIndex
from calipers.data.roles.scores import find_score_column_groups, has_fractions, has_probabilities, is_explicit_score
from calipers.data.roles.state import OUTPUT_ROLES, RoleState
from calipers.data.roles.vocabulary import (
    NON_OUTPUT_TOKENS,
    REFERENCE_TOKENS,
    SPARK_MARGIN_COLUMN,
    has_any_token,
    is_cluster_name,
    is_generated_text_name,
    is_output_name,
    is_prediction_name,
    is_single_token,
)
from calipers.errors import format_list

_MAX_ERROR_RATE = 0.3  # allows for overrides and thresholds by group


class _ScoreCandidate(NamedTuple):
    names: list[str]
    priority: tuple[int, ...]  # lower where the names denote a score more explicitly
    needs_agreement: bool = False  # whether the names could equally denote a feature


class _ScoreMatch(NamedTuple):
    """A score candidate, compared with the prediction."""

    candidate: _ScoreCandidate
    error_rate: float  # NaN if unknown
    has_same_stem: bool


def _has_same_stem(name: str, other_name: str) -> bool:
    """Return whether two names have the same non-empty stem, as xgb_pred and xgb_proba do."""
    stem = strip_role_tokens(name)
    return bool(stem) and stem == strip_role_tokens(other_name)


def _holds_binary_scores(state: RoleState, name: str) -> bool:
    """Return whether the column `name` has probabilities while the truth has two classes, so that it is no label."""
    column = state.table.frame[name]
    return has_fractions(column) and has_probabilities(column) and len(state.list_classes()) == 2


def assign_paired_outputs(state: RoleState) -> None:
    """Assign the prediction and the score that are named after each of several truth columns."""
    truth_names, output_index = state.role_columns["truth"], OutputIndex(state.unassigned_columns)
    for role in OUTPUT_ROLES:
        matches = [output_index.find_paired_columns(name, role) for name in truth_names]
        if not any(matches):
            continue
        if unpaired := [name for name, paired in zip(truth_names, matches, strict=True) if len(paired) != 1]:
            raise state.make_ambiguity_error(
                f"Of the truth {format_list(truth_names)}, "
                f"there is not exactly one {role} for {format_list(unpaired)}.",
                role,
                [] if "truth" in state.explicit_roles else [{"truth": [name]} for name in truth_names],
            )
        state.role_columns[role] = [paired[0] for paired in matches]


def assign_prediction(state: RoleState, exclude: Set[str] = frozenset()) -> None:
    """Assign the prediction column, if a name outside `exclude` denotes one."""
    truth = state.first_truth_column
    is_text_task = state.rules.is_verbatim or has_any_token(truth, REFERENCE_TOKENS)
    names = [name for name in state.list_candidate_columns() if name not in exclude]
    paired = []
    if strip_role_tokens(truth) or has_any_token(truth, SCORE_TOKENS):
        paired = OutputIndex(names).find_paired_columns(truth, "prediction")
    candidates = [name for name in names if name in paired or is_prediction_name(name)]
    if len(candidates) > 1:
        candidates = [name for name in candidates if not _holds_binary_scores(state, name)] or candidates
    state.assign_first_match(
        "prediction",
        names,
        lambda name: name in candidates and name in paired,
        lambda name: name in candidates and _has_same_stem(name, truth),
        lambda name: name in candidates,
        is_cluster_name,
        lambda name: (is_text_task or has_any_token(name, {"generated"})) and is_generated_text_name(name),
        # Beside an unambiguous truth column, `label` is the output of a Hugging Face pipeline.
        lambda name: is_single_token(name, "label") and any(is_single_token(other, "score") for other in names),
    )


def assign_prediction_for_score(state: RoleState) -> None:
    """Assign the prediction of the model whose scores the user named. Any other prediction may be another model's."""
    frame, scores = state.table.frame, state.role_columns["score"]
    is_only_score = bool(ClassNameMatcher(state.list_classes()).bind_columns(scores)) or (
        has_any_token(scores[0], SCORE_TOKENS)
        and not any(is_explicit_score(frame[name]) for name in state.unassigned_columns)
    )
    state.assign_first_match(
        "prediction",
        state.unassigned_columns,
        lambda name: _has_same_stem(scores[0], name) and is_prediction_name(name),
    )
    has_same_stem = "prediction" in state.role_columns
    if not has_same_stem and is_only_score:
        assign_prediction(state)
    for name in state.role_columns.get("prediction", ()):
        error_rate, is_contradicted = measure_agreement(frame, name, scores)
        is_other_model = state.table.is_shared and not has_same_stem and not error_rate <= EXACT_ERROR_RATE
        if _holds_binary_scores(state, name) or is_contradicted or is_other_model:
            del state.role_columns["prediction"]


def _find_class_scores(state: RoleState) -> list[_ScoreCandidate]:
    """Return the sets of columns that have a score for each class."""
    matcher = ClassNameMatcher(state.list_classes())
    groups = find_score_column_groups(state.table.frame, state.unassigned_columns, matcher)
    return [_ScoreCandidate(group.names, (0, *(not is_met for is_met in group.evidence))) for group in groups]


def _collect_names(candidates: list[_ScoreCandidate]) -> set[str]:
    return {name for candidate in candidates for name in candidate.names}


def _find_single_scores(state: RoleState, exclude: Set[str]) -> list[_ScoreCandidate]:
    """Return the columns outside `exclude` that could be the only score column."""
    frame, prediction = state.table.frame, state.role_columns.get("prediction")
    if not state.rules.has_scores or (prediction and has_fractions(frame[prediction[0]])):
        return []
    candidates = []
    for name in state.unassigned_columns:
        if name in exclude or not (is_output_name(name) or name == SPARK_MARGIN_COLUMN):
            continue
        if is_explicit_score(frame[name]):
            is_plain_probability = not strip_role_tokens(name) and has_any_token(name, PROBABILITY_TOKENS)
            candidates.append(_ScoreCandidate([name], (1 if is_plain_probability else 2,)))
        elif name == SPARK_MARGIN_COLUMN:
            candidates.append(_ScoreCandidate([name], (4,)))
        elif not prediction and has_any_token(name, SCORE_TOKENS) and has_probabilities(frame[name]):
            candidates.append(_ScoreCandidate([name], (3,)))
        elif prediction and has_fractions(frame[name]) and not has_any_token(name, NON_OUTPUT_TOKENS):
            candidates.append(_ScoreCandidate([name], (3,), needs_agreement=True))
    return candidates


def _filter_by_prediction(
    state: RoleState, candidates: list[_ScoreCandidate], prediction: str
) -> list[_ScoreCandidate]:
    """Return the `candidates` that can be the scores from which the column `prediction` was derived."""
    is_explicit = "prediction" in state.explicit_roles
    if len(candidates) == 1 and not is_explicit and not candidates[0].needs_agreement:
        return candidates  # it is checked when the rows are encoded
    score_names = _collect_names(candidates)
    # Naming one of several predictions selects a model, and a score could belong to another model.
    has_other_models = is_explicit and (
        state.table.is_shared
        or not has_any_token(prediction, PREDICTION_TOKENS)
        or any(is_prediction_name(name) and name not in score_names for name in state.unassigned_columns)
    )
    matches = []
    for candidate in candidates:
        error_rate, is_contradicted = measure_agreement(state.table.frame, prediction, candidate.names)
        has_same_stem = _has_same_stem(prediction, candidate.names[0])
        if is_contradicted and (is_explicit or candidate.needs_agreement):
            continue
        if candidate.needs_agreement:
            is_supported = error_rate <= (_MAX_ERROR_RATE if has_same_stem else EXACT_ERROR_RATE)
        else:
            is_supported = not has_other_models or has_same_stem or error_rate <= EXACT_ERROR_RATE
        if is_supported:
            matches.append(_ScoreMatch(candidate, error_rate, has_same_stem))
    best_rate = min((match.error_rate for match in matches if match.error_rate <= _MAX_ERROR_RATE), default=None)
    if best_rate is not None:
        matches = [match for match in matches if match.error_rate <= 2 * best_rate + EXACT_ERROR_RATE]
    else:  # prefer an unknown error rate to a high one
        matches = [match for match in matches if not match.error_rate > _MAX_ERROR_RATE] or matches
    if has_other_models:
        matches = [match for match in matches if match.has_same_stem] or matches
    return [match.candidate for match in matches]


def _assign_best_score(state: RoleState, class_scores: list[_ScoreCandidate]) -> None:
    """Assign the best of `class_scores` and the single score columns. Raise `RoleError` on a tie."""
    candidates = class_scores + _find_single_scores(state, _collect_names(class_scores))
    if candidates and (prediction := state.role_columns.get("prediction")):
        candidates = _filter_by_prediction(state, candidates, prediction[0])
    best_priority = min((candidate.priority for candidate in candidates), default=None)
    best_groups = [candidate.names for candidate in candidates if candidate.priority == best_priority]
    if len(best_groups) > 1:
        first_names = format_list(names[0] for names in best_groups)
        if len(best_groups[0]) > 1:
            cause = f"There are {len(best_groups)} sets of scores, with {first_names}."
        else:
            cause = f"The score could be any of {first_names}."
        raise state.make_ambiguity_error(cause, "score", [{"score": names} for names in best_groups])
    if best_groups:
        state.role_columns["score"] = best_groups[0]


def assign_score_for_prediction(state: RoleState) -> None:
    """Assign the score columns that agree with the assigned prediction column, if there are any."""
    _assign_best_score(state, _find_class_scores(state))


def assign_outputs(state: RoleState) -> None:
    """Assign the prediction and the score, of which neither is known yet."""
    class_scores = _find_class_scores(state)
    assign_prediction(state, exclude=_collect_names(class_scores))
    _assign_best_score(state, class_scores)

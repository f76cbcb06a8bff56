"""Infer the role of a column from its name alone."""

from collections.abc import Set

from calipers.data.names import PREDICTION_TOKENS, SCORE_TOKENS, TRUTH_TOKENS, strip_role_tokens, tokenize_name

REFERENCE_TOKENS = frozenset({"reference", "references", "ref", "refs"})
SPARK_MARGIN_COLUMN = "rawPrediction"  # Spark's scores before they become probabilities

_COMMON_TRUTH_PHRASES = ("label", "labels", "target", "targets", "y test", "target label", "class label")
_POSSIBLE_TRUTH_PHRASES = ("class", "outcome", "response")
_CLUSTER_PHRASES = ("cluster", "clusters", "cluster id", "cluster label")
_GENERATED_TEXT_TOKENS = {
    *("output", "hypothesis", "hyp", "candidate", "generated", "generation", "completion"),
    *("summary", "translation", "response", "answer", "text"),
}
# A prediction_id or a score_date is not what a model predicted.
NON_OUTPUT_TOKENS = {
    "id",
    "time",
    "date",
    "timestamp",
    "error",
    "lower",
    "upper",
    "interval",
    "std",
    "correct",
    "latency",
}


def has_any_token(name: str, markers: Set[str]) -> bool:
    return not markers.isdisjoint(tokenize_name(name))


def is_single_token(name: str, token: str) -> bool:
    return tokenize_name(name) == (token,)


def _matches_any_phrase(name: str, phrases: tuple[str, ...]) -> bool:
    """Return whether `name` has the tokens of one of `phrases`, in any order and ignoring numbers."""
    return {token for token in tokenize_name(name) if not token.isdigit()} in [
        set(phrase.split()) for phrase in phrases
    ]


def infer_role_from_name(name: str) -> str | None:
    """Return the role that `name` has a token for. With several, as in predicted_proba, score precedes prediction."""
    markers_by_role = {"score": SCORE_TOKENS, "prediction": PREDICTION_TOKENS, "truth": TRUTH_TOKENS}
    return next((role for role, markers in markers_by_role.items() if has_any_token(name, markers)), None)


def is_output_name(name: str) -> bool:
    return has_any_token(name, PREDICTION_TOKENS | SCORE_TOKENS)


def is_truth_name(name: str) -> bool:
    return infer_role_from_name(name) == "truth" and not has_any_token(name, {"id", "date", "count", "time"})


def is_common_truth_name(name: str) -> bool:
    return _matches_any_phrase(name, _COMMON_TRUTH_PHRASES)


def is_truth_like_name(name: str) -> bool:
    """Return whether `name` has a token for a truth, as "label_numeric" does, and none for an output."""
    return has_any_token(name, TRUTH_TOKENS | {"label", "labels", "target", "class", "y"}) and not is_output_name(name)


def is_possible_truth_name(name: str) -> bool:
    return _matches_any_phrase(name, _POSSIBLE_TRUTH_PHRASES)


def is_prediction_name(name: str) -> bool:
    return (
        infer_role_from_name(name) == "prediction"
        and not has_any_token(name, TRUTH_TOKENS | NON_OUTPUT_TOKENS)
        and name != SPARK_MARGIN_COLUMN
    )


def is_score_name(name: str) -> bool:
    return has_any_token(name, SCORE_TOKENS) and not has_any_token(name, TRUTH_TOKENS | NON_OUTPUT_TOKENS)


def is_cluster_name(name: str) -> bool:
    return _matches_any_phrase(name, _CLUSTER_PHRASES)


def is_reference_name(name: str) -> bool:
    allowed_tokens = REFERENCE_TOKENS | _GENERATED_TEXT_TOKENS | set("abcd0123456789")
    return has_any_token(name, REFERENCE_TOKENS) and set(strip_role_tokens(name)) <= allowed_tokens


def is_generated_text_name(name: str) -> bool:
    return has_any_token(name, _GENERATED_TEXT_TOKENS) and set(tokenize_name(name)) <= _GENERATED_TEXT_TOKENS | {
        "model",
        "system",
    }

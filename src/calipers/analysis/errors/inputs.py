"""Distinguish the columns that are a model's inputs from those that are its outputs."""

import polars as pl

from calipers.core.evaluation import Evaluation
from calipers.data.free_text import is_free_text
from calipers.data.names import PREDICTION_TOKENS, PROBABILITY_TOKENS, SCORE_TOKENS, strip_role_tokens, tokenize_name

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".avif")
_INPUT_ROLES = ("id", "unit", "weight", "features")
_RUN_TOKENS = {"error", "residual", "loss", "correct", "latency", "fold", "run"}
_RUN_QUALIFIER_TOKENS = {"is", "abs", "ms", "name", "version"}  # alone, these do not mark run metadata


def _is_output_column(series: pl.Series) -> bool:
    """Return whether the name of `series` marks a model's output or run metadata. "credit_score" and "name" do not."""
    tokens = set(tokenize_name(series.name))
    if tokens & PREDICTION_TOKENS or (tokens & PROBABILITY_TOKENS and series.dtype.is_float()):
        return True
    other_tokens = set(strip_role_tokens(series.name)) - _RUN_QUALIFIER_TOKENS
    if not other_tokens:
        return bool(tokens & (SCORE_TOKENS | {"model"}))
    return other_tokens <= _RUN_TOKENS


def find_judgement_columns(evaluation: Evaluation) -> set[str]:
    """Return the names of the columns that a judge or other raters wrote."""
    dataset = evaluation.dataset
    rating_names = {name for role in ("rating", "rater") for name in dataset.roles.get(role, ())}
    if not rating_names:
        return set()
    return rating_names | {name for name in dataset.table.frame.columns if name.startswith("judge_")}


def list_input_columns(evaluation: Evaluation) -> list[str]:
    """Return the names of the columns that do not depend on the model, except the truth."""
    dataset = evaluation.dataset
    excluded_names = {name for role, names in dataset.roles.items() if role not in _INPUT_ROLES for name in names}
    excluded_names |= dataset.groupings.added_columns | find_judgement_columns(evaluation)
    return [
        series.name
        for series in dataset.table.frame
        if series.name not in excluded_names and not _is_output_column(series)
    ]


def list_free_text_columns(evaluation: Evaluation) -> list[str]:
    return [name for name in list_input_columns(evaluation) if is_free_text(evaluation.dataset.table.frame[name])]


def has_image_paths(series: pl.Series) -> bool:
    """Return whether most of the first 200 values of `series` end in an image suffix."""
    values = series.head(200).drop_nulls().to_list() if series.dtype == pl.String else []
    return sum(value.lower().endswith(IMAGE_SUFFIXES) for value in values) > len(values) / 2

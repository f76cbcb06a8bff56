"""Recognize score columns by their values as well as their names."""

from typing import NamedTuple

import numpy as np
import polars as pl

from calipers.data.labels import MAX_CLASSES, canonicalize_label
from calipers.data.names import GENERIC_TOKENS, PROBABILITY_TOKENS, SCORE_TOKENS, ClassNameMatcher, strip_role_tokens
from calipers.data.roles.vocabulary import has_any_token, is_score_name
from calipers.data.rows import Label


class ScoreColumnGroup(NamedTuple):
    """Columns that are named for classes in the same way."""

    evidence: tuple[bool, bool, bool]  # there are several; they are called probabilities; they are called scores
    names: list[str]


def has_fractions(column: pl.Series) -> bool:
    return column.dtype.is_float() and bool((column.head(1000).fill_nan(0) % 1 != 0).any())


def _is_in_unit_interval(column: pl.Series) -> bool:
    return column.dtype.is_numeric() and bool(column.head(1000).cast(float).fill_nan(0).is_between(-0.001, 1.001).all())


def has_probabilities(column: pl.Series) -> bool:
    return column.dtype.is_float() and _is_in_unit_interval(column)


def is_explicit_score(column: pl.Series) -> bool:
    """Return whether `column` is named like y_score or p_model. A credit_score is more likely a feature."""
    name = column.name
    return is_score_name(name) and (
        set(strip_role_tokens(name)) <= {"positive", "pos"}
        or (has_any_token(name, PROBABILITY_TOKENS) and has_probabilities(column))
    )


def list_truth_classes(truth: pl.Series) -> list[Label]:
    """Return the classes in `truth`, or an empty list if it holds measurements."""
    truth = truth.explode() if isinstance(truth.dtype, pl.List) else truth
    if has_fractions(truth) or truth.dtype.is_nested():
        return []
    distinct = truth.unique().drop_nulls()
    return list(map(canonicalize_label, distinct.to_list())) if len(distinct) <= MAX_CLASSES else []


def find_score_column_groups(
    frame: pl.DataFrame, unassigned: list[str], matcher: ClassNameMatcher
) -> list[ScoreColumnGroup]:
    """Return the groups of `unassigned` columns that are named for the classes of `matcher`, the likeliest first."""
    groups = []
    for affix, group in matcher.group_by_affix(unassigned).items():
        names = list(group)
        if not SCORE_TOKENS.isdisjoint(affix):
            groups.append(ScoreColumnGroup((len(names) > 1, not PROBABILITY_TOKENS.isdisjoint(affix), True), names))
        # Without a token for "score", only the values distinguish scores from features or predictions.
        elif (
            any(frame[name].dtype.is_float() for name in names)
            and all(_is_in_unit_interval(frame[name]) for name in names)
            and (GENERIC_TOKENS - {"class"}).isdisjoint(affix)
        ):
            all_names = names if affix else _complete_class_columns(frame, unassigned, names)
            groups.append(ScoreColumnGroup((len(names) > 1, False, False), all_names))
    return sorted(groups, key=lambda group: group.evidence, reverse=True)


def _complete_class_columns(frame: pl.DataFrame, unassigned: list[str], names: list[str]) -> list[str]:
    """Return the bare class `names`, with the columns of classes that the truth lacks if the rows then sum to 1."""
    extended_names = [name for name in unassigned if name in names or has_probabilities(frame[name])]
    for candidate in (names, extended_names):
        if np.allclose(frame.head(200).select(candidate).sum_horizontal().to_numpy(), 1, atol=0.005):
            return candidate
    return names

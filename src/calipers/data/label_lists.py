"""Labels that are joined in one cell, as in "music|food", as opposed to a class with a comma in its name."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from calipers.arrays import sample_strided
from calipers.data.columns import LIST_START_PATTERN, Column
from calipers.data.diagnostics import Diagnostics
from calipers.data.free_text import is_prose
from calipers.errors import InputError, quote_value

_SEPARATORS = "|;,"  # a label may contain a later one
_SAMPLE_SIZE = 10_000
_MAX_SPACED_VALUE_COUNT = 2_000


def _measure_recombination(value_counts: Counter[str], separator: str) -> float:
    """Return the share of the rows with several parts whose parts recur in other combinations.

    A part of "Portland, OR" keeps its position. A label is first in one value, or alone, and later in another.
    """
    parts = {value: [part.strip() for part in value.split(separator) if part.strip()] for value in value_counts}
    combinations = {value: labels for value, labels in parts.items() if len(labels) > 1}
    first_parts = {labels[0] for labels in parts.values() if labels}
    frequencies = Counter(label for labels in set(map(frozenset, parts.values())) for label in labels)
    recombined_count = sum(
        value_counts[value]
        for value, labels in combinations.items()
        if sum(frequencies[label] > 1 for label in labels) > max(1, len(labels) / 2)
        and not first_parts.isdisjoint(labels[1:])
    )
    return recombined_count / max(1, sum(map(value_counts.__getitem__, combinations)))


def _find_separator(texts: pl.Series) -> str | None:
    return next((separator for separator in _SEPARATORS if texts.str.contains(separator, literal=True).any()), None)


def _split_column(column: Column, separator: str) -> Column:
    texts = pl.Series(column.values, nan_to_null=True) if column.is_numeric else column.values
    labels = pl.element().str.strip_chars()
    lists = texts.cast(pl.String).fill_null("").str.split(separator).list.eval(labels.filter(labels != ""))
    if (
        column.has_na_tokens
        and (is_missing := replace(column, values=texts.cast(pl.String)).find_missing_mask()) is not None
    ):
        is_na_token = pl.Series(is_missing) & (lists.list.len() > 0)
        lists = pl.select(pl.when(~is_na_token).then(lists)).to_series()
    return replace(column, values=lists)


def _get_texts(columns: Mapping[str, Column]) -> dict[str, pl.Series]:
    """Return the truth and the prediction where they are plain text, or nothing if they cannot be joined labels."""
    pair = {role: columns[role] for role in ("truth", "prediction") if role in columns}
    if any(column.is_matrix or column.is_nested for column in pair.values()):
        return {}
    texts = {role: column.values for role, column in pair.items() if not column.is_numeric}
    is_bracketed = any(values.head(20).str.contains(LIST_START_PATTERN).all() for values in texts.values())
    return texts if "truth" in texts and not is_bracketed else {}


def _count_values(texts: Mapping[str, pl.Series]) -> Counter[str]:
    value_counts = Counter[str]()
    for series in texts.values():
        value_counts.update(
            dict(sample_strided(series, _SAMPLE_SIZE).drop_nulls().alias("value").value_counts().iter_rows())
        )
    return value_counts


def _is_joined_by_spaces(truth: pl.Series, value_counts: Counter[str]) -> bool:
    return (
        len(value_counts) <= _MAX_SPACED_VALUE_COUNT
        and not is_prose(truth)
        and _measure_recombination(value_counts, " ") >= 0.8
    )


def has_joined_labels(columns: Mapping[str, Column]) -> bool:
    """Return whether the truth has values such as "music|food". Raise `InputError` if that is ambiguous."""
    if not (texts := _get_texts(columns)):
        return False
    value_counts, separator = _count_values(texts), _find_separator(sample_strided(texts["truth"], _SAMPLE_SIZE))
    if separator is None:
        if not _is_joined_by_spaces(texts["truth"], value_counts):
            return False
    elif not 0.2 <= (share := _measure_recombination(value_counts, separator)) < 0.5:
        return share >= 0.5
    raise InputError(
        f"The {columns['truth'].title} has values with {quote_value(separator or ' ')}, "
        "which may separate labels or be part of a class's name.",
        "Give --task multilabel, --task multiclass or --task text.",
        code="ambiguous_task",
        option="task",
    )


def split_label_lists(columns: dict[str, Column], diagnostics: Diagnostics) -> None:
    """Replace a truth and a prediction of plain text in `columns`, such as "music|food", by lists of labels."""
    if not (texts := _get_texts(columns)):
        return
    value_counts, separators = _count_values(texts), {role: _find_separator(series) for role, series in texts.items()}
    shared_separator = separators["truth"] or separators.get("prediction")
    if shared_separator is None and _is_joined_by_spaces(texts["truth"], value_counts):
        shared_separator = " "
    for role in columns.keys() & {"truth", "prediction"}:
        role_separator = separators.get(role)
        uses_role_separator = (
            role_separator is not None
            and role_separator != shared_separator
            and _measure_recombination(value_counts, role_separator) >= 0.5
        )
        columns[role] = _split_column(
            columns[role], (role_separator if uses_role_separator else shared_separator) or _SEPARATORS[0]
        )
    if shared_separator:
        diagnostics.add_assumption(
            f"Labels are separated by {quote_value(shared_separator)}, and an empty cell has none."
        )

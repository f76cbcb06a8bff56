"""Resolve the scope of a requirement to columns, and to the values of those columns."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import polars as pl

from calipers.analysis.slices.entries import MIN_TESTABLE_ROWS
from calipers.core.requirements import (
    COLUMN_PREFIX,
    LABEL_SCOPE,
    InvalidRequirementError,
    Requirement,
    parse_requirements,
)
from calipers.core.task import get_task
from calipers.data.binning import EACH_VALUE, bin_column
from calipers.data.dataset import Dataset
from calipers.data.free_text import is_free_text
from calipers.data.groupings import resolve_grouping
from calipers.data.labels import canonicalize_label, casefold_label
from calipers.data.names import tokenize_name
from calipers.errors import InputError, format_list, quote_value
from calipers.partitioned.operations import sample_rows, sum_by_code, take_rows
from calipers.settings import Settings

_SAMPLE_ROWS = 20_000
_MAX_DISTINCT_SHARE = 0.95  # of a sample; above it a non-integer column is continuous, without a full count


def match_values(value: str, candidates: Iterable[object]) -> list[int]:
    """Return the indices of the candidates that equal `value`, or else of those that differ in letter case alone."""
    expected, labels = canonicalize_label(value), [canonicalize_label(candidate) for candidate in candidates]
    exact = [index for index, label in enumerate(labels) if label == expected]
    return exact or [index for index, label in enumerate(labels) if casefold_label(label) == casefold_label(expected)]


def select_indices(requirement: Requirement, candidates: Sequence[object]) -> list[int]:
    """Return the indices of the classes or slice values that `requirement` covers."""
    if requirement.scope_value is None:
        return list(range(len(candidates)))
    if indices := match_values(requirement.scope_value, candidates):
        return indices
    raise InvalidRequirementError(
        f"{quote_value(requirement.scope)} has no {quote_value(requirement.scope_value)}.",
        f"It has {format_list(candidates)}.",
    )


def validate_class_scope(requirement: Requirement, columns: Iterable[str]) -> None:
    """Reject `[class]` if one of `columns` has that name too."""
    if requirement.scope != "class":
        return
    if name := next((column for column in columns if tokenize_name(column) == ("class",)), None):
        by_label, by_column = (
            re.sub(r"\[\s*class", f"[{scope}", requirement.text, count=1)
            for scope in (LABEL_SCOPE, f"{COLUMN_PREFIX}class")
        )
        raise InvalidRequirementError(
            f"{quote_value(requirement.text)} is ambiguous: 'class' means the labels, "
            f"or the column {quote_value(name)}.",
            f"Write {by_label!r} for the labels, or {by_column!r} for the column.",
        )


def is_binned_discrete(dataset: Dataset, name: str) -> bool:
    """Return whether the column is discrete, has no edges, and may be binned into ranges by default.

    Integers are discrete if any value has `MIN_TESTABLE_ROWS` rows. Other numbers and texts are discrete if at least
    half the rows have such a value.
    """
    if name in dataset.groupings.edges:
        return False
    series = dataset.get_column(name)
    head = take_rows(series, slice(2000))
    if not (head.dtype.is_numeric() or is_free_text(head)) or not bin_column(series, 2).range_count:
        return False
    sample = sample_rows(series, _SAMPLE_ROWS).drop_nulls()
    is_integer = sample.dtype.is_numeric() and (sample.cast(pl.Float64).drop_nans() % 1 == 0).all()
    if not is_integer and sample.n_unique() > _MAX_DISTINCT_SHARE * len(sample):
        return False
    try:
        binned = bin_column(series, 0, [EACH_VALUE])
    except InputError:  # partitioned data with more distinct values than can be encoded
        return False
    row_counts = sum_by_code(binned.codes)
    row_counts = row_counts[:-1] if binned.conditions[-1] is None else row_counts
    frequent_rows = int(row_counts[row_counts >= MIN_TESTABLE_ROWS].sum())
    return frequent_rows > 0 and (bool(is_integer) or 2 * frequent_rows >= int(row_counts.sum()))


def select_edges(dataset: Dataset, columns: Iterable[str]) -> dict[str, list[object]]:
    """Return the dataset's edges, plus `EACH_VALUE` for those of `columns` that are discrete."""
    return dataset.groupings.edges | {name: [EACH_VALUE] for name in columns if is_binned_discrete(dataset, name)}


def add_required_groupings(dataset: Dataset, settings: Settings) -> Dataset:
    """Add the slices and protected groups that the requirements cover, with one group for each discrete value."""
    requirements = parse_requirements(settings.require)
    if not requirements:
        return dataset
    slices, protected = list(dataset.groupings.slices), list(dataset.groupings.protected)
    has_classes, covered_columns = get_task(dataset.rows.task).classes is not None, set[str]()
    for requirement in requirements:
        if column := requirement.get_column(has_classes):
            grouping = resolve_grouping(dataset.table, column, "The requirement")
            groupings = protected if requirement.is_fairness_gap else slices
            if grouping not in groupings:
                groupings.append(grouping)
            if requirement.scope_value is None:
                covered_columns.update(grouping)
        elif requirement.is_per_class(has_classes):
            role_columns = set[str]().union(*(dataset.roles.get(role, ()) for role in ("truth", "prediction", "score")))
            other_columns = [name for name in dataset.table.frame.columns if name not in role_columns]
            validate_class_scope(requirement, [*dataset.groupings.columns, *other_columns])
    if any(requirement.is_fairness_gap and requirement.scope is None for requirement in requirements):
        covered_columns.update(*protected)
    edges = select_edges(dataset, sorted(covered_columns))
    return replace(dataset, groupings=replace(dataset.groupings, slices=slices, protected=protected, edges=edges))

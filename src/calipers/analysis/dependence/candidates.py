"""Find the columns whose rows may be dependent: those of many entities, and the table's one time column."""

from typing import NamedTuple

import numpy as np
import polars as pl

from calipers.analysis.dependence.codes import rank_values
from calipers.analysis.dependence.design_effect import compute_neighbour_z
from calipers.analysis.dependence.sample import DependenceSample, has_dates, has_text, list_unassigned_columns
from calipers.analysis.dependence.time_blocks import merge_periods
from calipers.arrays import Array, sample_strided
from calipers.core.task import get_task
from calipers.data.identifiers import MIN_ENTITY_COUNT, is_identifier
from calipers.data.names import PREDICTION_TOKENS, TRUTH_TOKENS, is_id_name, is_time_name, tokenize_name
from calipers.ingestion.times import get_time_column

_TESTED_BLOCK_COUNTS = (32, 128, 512)
_SCREENED_ROW_COUNT = 1000
_MIN_EFFECTIVE_ENTITY_COUNT = 10  # with fewer, a few entities hold most rows, and are groups
_MIN_REPEATED_SHARE = 0.05  # of the rows, in complete data
_MAX_UNDATED_SHARE = 0.1  # rows without a time join the last block
_MAX_NEIGHBOUR_Z = 2.0
_MIN_DECLARED_TIME_COUNT = 10  # of distinct times, in a column that the user named as the time


class Candidate(NamedTuple):
    """One way to group the sampled rows into units."""

    column: str
    codes: Array
    periods: Array | None = None  # for blocks of time: the rank of each row's time


def _can_hold_units(head: pl.Series) -> bool:
    """Return whether the name and the type of the column that starts with `head` allow a key or a time."""
    tokens = tokenize_name(head.name)
    if has_dates(head.dtype):
        return True
    if not (PREDICTION_TOKENS | TRUTH_TOKENS).isdisjoint(tokens):
        return False
    if head.dtype.is_float():  # pandas stores integers with nulls as floats
        return is_time_name(head.name) or not (head.head(_SCREENED_ROW_COUNT).fill_nan(None) % 1 > 0).any()
    return head.dtype.is_integer() or has_text(head.dtype)


def _encode_entities(sample: DependenceSample, series: pl.Series) -> Array | None:
    """Return the codes of `series`, or None unless it has many entities with repeated rows."""
    if has_dates(series.dtype) or sample_strided(series, _SCREENED_ROW_COUNT).n_unique() < MIN_ENTITY_COUNT / 2:
        return None
    if series.dtype.is_float():
        series = series.fill_nan(None)
    distinct_count = series.n_unique() - series.has_nulls()
    repeated_count = series.count() - distinct_count
    min_repeated_count = _MIN_REPEATED_SHARE * len(series) ** 2 / sample.total_row_count
    if distinct_count < MIN_ENTITY_COUNT or repeated_count < min_repeated_count:
        return None
    sizes = np.bincount(codes := rank_values(series))
    return codes if len(codes) ** 2 >= _MIN_EFFECTIVE_ENTITY_COUNT * (sizes @ sizes) else None


def _select_time_column(sample: DependenceSample, columns: dict[str, pl.Series]) -> str | None:
    """Return the option `time`, or the only column of dates, or else the only numeric one that is named as a time."""
    if (name := get_time_column(sample.evaluations[-1].dataset)) in columns:
        return name
    names = [name for name, series in columns.items() if has_dates(series.dtype)] or [
        name
        for name, series in columns.items()
        if series.dtype.is_numeric() and (is_time_name(name) or name == "t") and series.n_unique() >= MIN_ENTITY_COUNT
    ]
    return names[0] if len(names) == 1 else None


def _list_time_candidates(series: pl.Series, is_declared: bool) -> list[Candidate]:
    """Return blocks of `series` at several lengths, and its distinct times if rows share them."""
    if series.dtype.is_float():
        series = series.fill_nan(None)
    if series.null_count() > _MAX_UNDATED_SHARE * len(series):
        return []
    periods = rank_values(series.fill_null(strategy="max"))
    if (period_count := periods.max() + 1) < (_MIN_DECLARED_TIME_COUNT if is_declared else MIN_ENTITY_COUNT):
        return []
    groupings = [merge_periods(periods, count) for count in _TESTED_BLOCK_COUNTS if 2 * count <= period_count]
    if period_count <= len(periods) / 2:
        groupings.append(periods)
    return [Candidate(series.name, codes, periods) for codes in groupings or [periods // 2]]


def list_candidates(sample: DependenceSample) -> list[Candidate]:
    """Return the groupings to test. No row is read unless the type of a column allows one.

    A column that the user groups by is not a candidate, because each of its groups would be a single unit.
    """
    dataset = sample.evaluations[-1].dataset
    declared_name = get_time_column(dataset)
    heads = [dataset.table.frame[name] for name in list_unassigned_columns(dataset)]
    columns = {
        head.name: sample.get_column(head.name) for head in heads if _can_hold_units(head) or head.name == declared_name
    }
    time_name = _select_time_column(sample, columns)
    candidates = [] if time_name is None else _list_time_candidates(columns.pop(time_name), time_name == declared_name)
    for name, series in columns.items():
        if name not in dataset.groupings.columns and (codes := _encode_entities(sample, series)) is not None:
            candidates.append(Candidate(name, codes))
    return candidates


def _follows_classes(sample: DependenceSample, codes: Array) -> bool:
    """Return whether the true or the predicted class determines `codes` in most rows, as it does a class's name."""
    rows = sample.rows[-1]
    task = get_task(rows.task)
    if task.classes is None or rows.statistic_width < MIN_ENTITY_COUNT / 2:
        return False
    classes = task.describe_outputs(rows).classes
    for labels in () if classes is None else (classes.truth, classes.prediction):
        if labels is not None:
            counts = pl.DataFrame({"label": labels, "code": codes}).group_by("label", "code").len()
            if counts.group_by("label").agg(pl.col("len").max())["len"].sum() > len(codes) / 2:
                return True
    return False


def is_feature(sample: DependenceSample, candidate: Candidate, signal: Array) -> bool:
    """Return whether the column of `candidate` holds classes, or a quantity such as an age, and not entities.

    Consecutive values of a quantity have a similar mean `signal`, and consecutive keys do not.
    """
    if candidate.periods is not None:
        return False
    series = sample.get_column(candidate.column)
    can_be_quantity = series.dtype.is_numeric() and not (is_id_name(series.name) or is_identifier(series))
    if can_be_quantity and compute_neighbour_z(signal, candidate.codes) > _MAX_NEIGHBOUR_Z:
        return True
    return _follows_classes(sample, candidate.codes)

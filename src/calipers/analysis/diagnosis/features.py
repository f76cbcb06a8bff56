"""Set a feature in a slice beside the same feature elsewhere, or in the training data."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from calipers.analysis.diagnosis.columns import ColumnReader
from calipers.analysis.slices.search import MIN_SLICE_ROWS, SearchAxis
from calipers.arrays import Array, sample_strided
from calipers.core.schema.base import Conditions
from calipers.data.binning import compute_condition_mask, get_binning_values
from calipers.data.identifiers import MAX_ROUND_DIGITS, count_significant_digits
from calipers.errors import InputError
from calipers.formatting import format_code, format_number, format_percent

NULL_FEATURE, CONSTANT_FEATURE = "null_feature", "constant_feature"
RESCALED_FEATURE, UNSEEN_CATEGORY = "rescaled_feature", "unseen_category"
FEATURE_CAUSES = (NULL_FEATURE, CONSTANT_FEATURE, RESCALED_FEATURE, UNSEEN_CATEGORY)  # the surest first
_MIN_AFFECTED_SHARE = 0.5  # of a slice's rows
_MIN_NEW_SHARE = 0.02  # of all rows, for values that the training data lacks
_MIN_SHARE_RATIO = 4.0  # of the share in the slice to that in the reference
_MIN_SCALE_RATIO, _MIN_CLEAR_SCALE_RATIO = 1.3, 2.0  # in both the level and the spread
_MIN_DISTINCT_VALUES = 10  # of a number that is expected to vary
_SAMPLE_SIZE = 4000


class Difference(NamedTuple):
    """How a feature differs from its reference, as two phrases: "null in all rows" and "in none"."""

    cause: str
    statement: str
    reference_statement: str
    is_slight: bool = False  # whether groups often differ as much without any fault


class FeatureFault(NamedTuple):
    column: str
    where: Conditions
    difference: Difference
    is_absent_in_training: bool  # whether the reference is the same slice of the training data, and not the other rows


def _format_share(share: float) -> str:
    return "all rows" if share == 1 else f"{format_percent(share)} of rows"


def _describe_shares(cause: str, state: str, share: float, reference_share: float) -> Difference:
    reference_statement = f"in {format_percent(reference_share)}" if reference_share else "in none"
    return Difference(cause, f"{state} in {_format_share(share)}", reference_statement)


def _compare_shares(cause: str, state: str, share: float, reference_share: float) -> Difference | None:
    is_affected = share >= max(_MIN_AFFECTED_SHARE, _MIN_SHARE_RATIO * reference_share)
    return _describe_shares(cause, state, share, reference_share) if is_affected else None


def _list_categories(series: pl.Series) -> list[str] | None:
    """Return the distinct values of `series` as text, or None if there are so many that new ones are expected."""
    values = series.cast(pl.String).drop_nulls().unique()
    return values.to_list() if len(values) * MIN_SLICE_ROWS <= len(series) else None


def _find_missing_mask(series: pl.Series) -> Array:
    return (series.fill_nan(None) if series.dtype.is_float() else series).is_null().to_numpy()


def _find_mode(values: Array) -> tuple[float, float]:
    """Return the most frequent of `values`, and its share of them."""
    distinct_values, counts = np.unique(sample_strided(values, _SAMPLE_SIZE), return_counts=True)
    return float(distinct_values[counts.argmax()]), float(counts.max() / counts.sum())


def _compare_numbers(values: Array, reference: Array) -> Difference | None:
    if len(np.unique(sample_strided(reference, _SAMPLE_SIZE))) < _MIN_DISTINCT_VALUES:
        return None
    mode = _find_mode(values)[0]
    state = f"exactly {mode:g}" if count_significant_digits(mode) <= MAX_ROUND_DIGITS else "constant"
    if difference := _compare_shares(CONSTANT_FEATURE, state, (values == mode).mean(), (reference == mode).mean()):
        return difference
    (size, spread), (reference_size, reference_spread) = (
        (np.median(abs(sample)), np.ptp(np.quantile(sample, [0.1, 0.9])))
        for sample in (sample_strided(values, _SAMPLE_SIZE), sample_strided(reference, _SAMPLE_SIZE))
    )
    if min(size, spread, reference_size, reference_spread) <= 0:
        return None
    log_ratios = np.log([size / reference_size, spread / reference_spread])
    if abs(log_ratios).min() < np.log(_MIN_SCALE_RATIO) or np.ptp(log_ratios) > 0.7:
        return None
    factor = format_number(float(f"{np.exp(abs(log_ratios[0])):.2g}"), 0 if abs(log_ratios[0]) > np.log(10) else 1)
    statement = f"about {factor} times {'larger' if log_ratios[0] > 0 else 'smaller'} in rows"
    return Difference(RESCALED_FEATURE, statement, "", abs(log_ratios).min() < np.log(_MIN_CLEAR_SCALE_RATIO))


def compare_feature(series: pl.Series, reference: pl.Series, is_training: bool) -> Difference | None:
    """Return how `series` differs from `reference`: by nulls, a constant, its scale or unseen categories."""
    if min(len(series), len(reference)) < MIN_SLICE_ROWS or series.dtype.is_nested():
        return None
    is_missing, is_reference_missing = _find_missing_mask(series), _find_missing_mask(reference)
    if difference := _compare_shares(NULL_FEATURE, "null", is_missing.mean(), is_reference_missing.mean()):
        return difference
    series, reference = series.filter(~is_missing), reference.filter(~is_reference_missing)
    if min(len(series), len(reference)) < MIN_SLICE_ROWS or series.dtype.is_temporal():
        return None
    if series.dtype.is_numeric() and reference.dtype.is_numeric():
        return _compare_numbers(*(np.nan_to_num(get_binning_values(side)) for side in (series, reference)))
    if not is_training or (known_values := _list_categories(reference)) is None:
        return None
    unseen_share = 1 - series.cast(pl.String).is_in(known_values).to_numpy().mean()
    return _compare_shares(UNSEEN_CATEGORY, "a new category", unseen_share, 0.0)


def _select_training_rows(reader: ColumnReader, where: Conditions) -> pl.DataFrame | None:
    """Return the training rows in the slice `where`, all of them if it has too few, or None if there are none."""
    inputs = reader.sample.model_inputs
    if inputs is None or (frame := inputs.training_frame) is None:
        return None
    try:
        masks = [pl.Series(compute_condition_mask(frame[name], where[name])) for name in where if name in frame.columns]
    except InputError:  # the training data lacks that level
        return frame
    subset = frame.filter(*masks) if masks else frame
    return subset if len(subset) >= MIN_SLICE_ROWS else frame


def find_feature_fault(
    reader: ColumnReader,
    where: Conditions,
    feature_names: Sequence[str],
    explains_bias: Callable[[str], bool] | None = None,
) -> FeatureFault | None:
    """Return a feature that is null, constant, rescaled or unseen in the slice `where`, and not in its reference.

    The reference is the same slice of the training data if there is any, and otherwise the other rows. A slight
    difference counts only for a column that `explains_bias`.
    """
    mask, training_rows, faults = reader.get_mask(where), _select_training_rows(reader, where), []
    # Selecting a range of one number shifts the numbers that are correlated with it.
    has_range = any(isinstance(value, dict) and not reader.is_time(name) for name, value in where.items())
    for name in feature_names:
        series, is_training = reader.get_series(name), training_rows is not None and name in training_rows.columns
        reference = training_rows[name] if training_rows is not None and is_training else series.filter(~mask)
        if name in where or (difference := compare_feature(series.filter(mask), reference, is_training)) is None:
            continue
        if difference.is_slight and not (explains_bias and explains_bias(name)):
            continue
        if not (has_range and difference.cause == RESCALED_FEATURE):
            faults.append(FeatureFault(name, where, difference, is_training))
    return min(faults, key=lambda fault: FEATURE_CAUSES.index(fault.difference.cause), default=None)


def find_enclosing_condition(mask: Array, axes: Sequence[SearchAxis], excluded_name: str) -> Conditions | None:
    """Return the condition on another column that best matches `mask`, if one has most of it and few other rows."""
    best_overlap, best_where = 0.0, None
    for axis in axes:
        if axis.column.name == excluded_name:
            continue
        sizes, hits = (
            axis.sum_by_condition(np.bincount(codes, minlength=axis.code_count), 0, len(axis.first_codes))
            for codes in (axis.codes, axis.codes[mask])
        )
        is_match = (hits >= 0.8 * mask.sum()) & (hits >= _MIN_AFFECTED_SHARE * sizes) & (sizes <= 0.7 * len(mask))
        overlaps = is_match * hits / (sizes + mask.sum() - hits)
        if overlaps.max() > best_overlap and (condition := axis.get_condition(int(overlaps.argmax()))) is not None:
            best_overlap, best_where = overlaps.max(), {axis.column.name: condition}
    return best_where


def _generate_unusual_masks(reader: ColumnReader, name: str) -> Iterator[Array]:
    """Yield the rows in which the column `name` is null, and those in which a varied number has a common value."""
    series = reader.get_series(name)
    if series.dtype.is_nested():
        return
    if (is_missing := _find_missing_mask(series)).sum() >= MIN_SLICE_ROWS:
        yield is_missing
    if series.dtype.is_numeric():
        distinct_values, counts = np.unique(
            get_binning_values(sample_strided(series, _SAMPLE_SIZE)), return_counts=True
        )
        counts = counts * np.isfinite(distinct_values)
        if len(counts) >= _MIN_DISTINCT_VALUES and counts.max() >= max(MIN_SLICE_ROWS, 3 * np.sort(counts)[-2]):
            yield reader.get_values(name) == distinct_values[counts.argmax()]


def _find_new_values(reader: ColumnReader, name: str) -> FeatureFault | None:
    """Return the nulls, or else the most frequent category, of the column `name` that the training data lacks."""
    frame, series = _select_training_rows(reader, {}), reader.get_series(name)
    if frame is None or name not in frame.columns or series.dtype.is_nested():
        return None
    is_missing, training_share = _find_missing_mask(series), _find_missing_mask(frame[name]).mean()
    if is_missing.sum() >= MIN_SLICE_ROWS and is_missing.mean() >= max(
        _MIN_NEW_SHARE, _MIN_SHARE_RATIO * training_share
    ):
        difference = _describe_shares(NULL_FEATURE, "null", is_missing.mean(), training_share)
        return FeatureFault(name, {} if is_missing.all() else {name: None}, difference, True)
    if series.dtype.is_numeric() or series.dtype.is_temporal() or (known := _list_categories(frame[name])) is None:
        return None
    levels = reader.get_levels(name)
    sizes = np.bincount(levels.codes, minlength=len(levels.conditions))
    sizes *= [isinstance(condition, str) and condition not in known for condition in levels.conditions]
    if sizes.max() < max(MIN_SLICE_ROWS, _MIN_NEW_SHARE * len(series)):
        return None
    difference = _describe_shares(UNSEEN_CATEGORY, "a new category", sizes.sum() / len(series), 0.0)
    return FeatureFault(name, {name: levels.conditions[int(sizes.argmax())]}, difference, True)


def scan_feature_faults(
    reader: ColumnReader, axes: Sequence[SearchAxis], feature_names: Sequence[str]
) -> list[FeatureFault]:
    """Return the features that are null or constant in just one slice, or unlike in training, ignoring the truth."""
    faults = []
    for name in feature_names:
        for mask in _generate_unusual_masks(reader, name):
            where = find_enclosing_condition(mask, axes, name)
            if where and (fault := find_feature_fault(reader, where, [name])):
                faults.append(fault)
        if all(fault.column != name for fault in faults):
            faults += filter(None, [_find_new_values(reader, name)])
    return faults


def describe_feature_fault(fault: FeatureFault, slice_code: str) -> str:
    """Return the sentence on `fault`. `slice_code` is its slice as code, or empty for all rows."""
    difference, scope = (
        fault.difference,
        f" with {slice_code}" if slice_code and fault.column not in fault.where else "",
    )
    reference = "in the training data" if fault.is_absent_in_training else "elsewhere"
    column = format_code(fault.column)
    if difference.cause == RESCALED_FEATURE:
        statement = difference.statement if scope else difference.statement.removesuffix(" in rows")
        return f"{column} is {statement}{scope} than {reference}."
    if difference.cause == UNSEEN_CATEGORY:
        return f"{column} is {difference.statement}{scope}, which the training data lacks."
    return f"{column} is {difference.statement}{scope}, and {difference.reference_statement} {reference}."

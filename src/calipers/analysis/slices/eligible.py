"""Select the columns that the slice search may use."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from calipers.analysis.dependence import get_inferred_unit
from calipers.analysis.losses import get_row_losses
from calipers.analysis.redaction import bin_search_column
from calipers.analysis.slices.derived import DerivedColumnDetector
from calipers.analysis.slices.search import MIN_SLICE_ROWS
from calipers.arrays import Array, sample_indices
from calipers.core.evaluation import Evaluation
from calipers.data.binning import BinnedColumn, get_binning_values
from calipers.data.free_text import is_free_text
from calipers.data.names import ID_TOKENS, UNIT_NAME_TOKENS, is_time_name, strip_role_tokens, tokenize_name
from calipers.kernels.threads import CHUNK_ROW_COUNT, parallel_map

IDENTIFIER_REASON = "an identifier"
_CONSTANT_REASON = "the same in every row"
_MAX_BIN_COUNT = 16
_SAMPLE_SIZE = 4000  # the rows on which identifiers and derived columns are detected
_UNSUPPORTED_DTYPES = (pl.Object, pl.Binary, pl.Duration)


def _is_counter(series: pl.Series) -> bool:
    """Return whether `series` starts by counting upward for longer than a cycle of categories would."""
    is_step = np.diff(get_binning_values(series.head(1000))) == 1
    return bool(is_step.mean() > 0.98)


def _is_row_key(series: pl.Series, row_indices: Array) -> bool:
    """Return whether `series`, sampled at `row_indices`, is a key with too few rows per value to form slices."""
    if series.dtype.is_float() or series.dtype.is_temporal() or series.dtype.is_nested() or is_free_text(series):
        return False
    if series.dtype.is_integer() and not is_time_name(series.name) and _is_counter(series):
        return True  # a row counter, which may restart
    sampled_values = series.gather(row_indices)
    distinct_count = sampled_values.n_unique()
    if not (ID_TOKENS | UNIT_NAME_TOKENS).isdisjoint(tokenize_name(series.name)[-1:]):
        return distinct_count > min(200, len(sampled_values) / 5)
    if distinct_count < 0.9 * len(sampled_values):
        return False
    if not series.dtype.is_integer():
        return True
    numbers = get_binning_values(sampled_values.drop_nulls())
    return bool(np.ptp(numbers) < 2 * len(series) or (np.diff(numbers) > 0).all())


@dataclass(frozen=True)
class ColumnSelection:
    """What each column without a role may be used for."""

    searched: Sequence[BinnedColumn] = ()
    exclusion_reasons: dict[str, str] = field(default_factory=dict)  # from the search, by column name
    feature_names: Sequence[str] = ()  # the searched and named columns that could be inputs of a model
    has_unsearched_columns: bool = False  # whether the search is off, and would have had columns
    detector: DerivedColumnDetector | None = None
    leakage_candidates: list[tuple[pl.Series, BinnedColumn]] = field(default_factory=list)


def _create_detector(sample: Evaluation) -> DerivedColumnDetector:
    rows, inputs = sample.rows, sample.model_inputs
    row_indices = sample_indices(len(rows), _SAMPLE_SIZE, sample.settings.seed)
    truth_tokens = {token for name in sample.dataset.roles.get("truth", ()) for token in tokenize_name(name)}
    output_names = (
        name for role in ("prediction", "score", "rating", "rater") for name in sample.dataset.roles.get(role, ())
    )
    output_tokens = {
        token for name in output_names for token in strip_role_tokens(name) if token.isalpha()
    } - truth_tokens
    losses, input_names = get_row_losses(rows).values[row_indices], frozenset(inputs.columns if inputs else ())
    return DerivedColumnDetector(row_indices, rows.take(row_indices), losses, truth_tokens, output_tokens, input_names)


def select_columns(sample: Evaluation) -> ColumnSelection:
    """Classify the columns of `sample`, which is in memory. Named columns are searched only if some other one is."""
    dataset, row_count, named = sample.dataset, len(sample.rows), sample.dataset.groupings.columns
    assigned_names = {name for role, names in dataset.roles.items() if role != "features" for name in names}
    names = [name for name in dataset.table.frame.columns if name not in assigned_names]
    has_unnamed = bool(set(names) - named)
    is_searched = sample.settings.search and has_unnamed
    if not is_searched:
        names = [name for name in names if name in named and dataset.groupings.slices]
    if not names or row_count < 2 * MIN_SLICE_ROWS:
        return ColumnSelection(has_unsearched_columns=has_unnamed and not sample.settings.search)
    detector, bin_count = _create_detector(sample), int(np.clip(row_count // 250, 4, _MAX_BIN_COUNT))

    def classify_column(name: str) -> tuple[pl.Series, BinnedColumn | None, str | None]:
        """Return the column `name`, its levels if it could be an input, and the reason for excluding it, if any."""
        series, is_input = dataset.get_column(name), name in detector.input_names
        if (series.dtype.is_nested() and not isinstance(series.dtype, pl.List)) or series.dtype in _UNSUPPORTED_DTYPES:
            return series, None, "not a kind of value that can be sliced"
        if not is_input and (reason := detector.detect_by_name(series)):
            return series, None, reason
        if name == get_inferred_unit(dataset) or _is_row_key(series, detector.row_indices):
            return series, None, IDENTIFIER_REASON
        column = bin_search_column(sample, series, bin_count)
        if (column.codes == column.codes[0]).all():
            return series, None, _CONSTANT_REASON
        return series, column, None if is_input else detector.detect_by_content(series, column)

    results = parallel_map(classify_column, names, row_count > CHUNK_ROW_COUNT // 4)
    reasons = {series.name: reason for series, _, reason in results if reason}
    return ColumnSelection(
        searched=[column for _, column, reason in results if is_searched and column and not reason],
        exclusion_reasons=reasons if is_searched else {},
        feature_names=[
            name
            for name in names
            if reasons.get(name) in (None, _CONSTANT_REASON) or (name in named and reasons[name] == IDENTIFIER_REASON)
        ],
        has_unsearched_columns=has_unnamed and not is_searched,
        detector=detector,
        leakage_candidates=[(series, column) for series, column, _ in results if column],
    )

"""The columns of the sample that diagnosis reads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from calipers.analysis.redaction import bin_search_column
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.schema.base import Conditions
from calipers.data.binning import BinnedColumn, compute_condition_mask, get_binning_values
from calipers.data.identifiers import is_identifier
from calipers.data.names import is_id_name, is_time_name
from calipers.ingestion.times import get_time_column

_SUMMARY_BIN_COUNT = 5


@dataclass(frozen=True)
class ColumnReader:
    """Reads the columns of `sample` by name, and caches what it derives from them."""

    sample: Evaluation
    _cache: dict[tuple[str, str], Any] = field(default_factory=dict)

    def _get_or_compute[T](self, kind: str, key: str, compute: Callable[[], T]) -> T:
        if (kind, key) not in self._cache:
            self._cache[kind, key] = compute()
        return self._cache[kind, key]

    def get_series(self, name: str) -> pl.Series:
        return self._get_or_compute("series", name, lambda: self.sample.dataset.get_column(name))

    def is_ordered(self, name: str) -> bool:
        """Return whether the column has dates, or numbers that are quantities and not codes."""
        series = self.get_series(name)
        if series.dtype == pl.Date or isinstance(series.dtype, pl.Datetime):
            return True
        is_number = series.dtype.is_numeric() and not is_id_name(name)
        return is_number and not self._get_or_compute("identifier", name, lambda: is_identifier(series))

    def is_time(self, name: str) -> bool:
        """Return whether the column has dates, or numbers under a name that is only a unit of time."""
        is_declared = name == get_time_column(self.sample.dataset)
        return (is_declared or is_time_name(name) or self.get_series(name).dtype.is_temporal()) and self.is_ordered(
            name
        )

    def get_values(self, name: str) -> Array:
        """Return an ordered column as floats, with NaN where it is missing or infinite."""

        def convert_values() -> Array:
            values = get_binning_values(self.get_series(name))
            return np.where(np.isfinite(values), values, np.nan)

        return self._get_or_compute("values", name, convert_values)

    def get_levels(self, name: str) -> BinnedColumn:
        """Return the column's values, or a few ranges of them."""
        return self._get_or_compute(
            "levels", name, lambda: bin_search_column(self.sample, self.get_series(name), _SUMMARY_BIN_COUNT)
        )

    def get_mask(self, where: Conditions) -> Array:
        """Return the mask of the rows that meet all conditions of `where`."""
        mask = np.ones(len(self.sample.rows), bool)
        for name, condition in where.items():
            compute_mask = partial(compute_condition_mask, self.get_series(name), condition)
            mask &= self._get_or_compute("mask", repr((name, condition)), compute_mask)
        return mask

    def get_row_indices(self, where: Conditions) -> Array:
        return self._get_or_compute("rows", repr(where), lambda: np.flatnonzero(self.get_mask(where)))

"""The statistic of a mean over windows, in which each series and cutoff counts once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.errors import UndefinedMetricError
from calipers.kernels.threads import CHUNK_ROW_COUNT, make_chunk_slices, parallel_map
from calipers.statistics.base import Statistic
from calipers.statistics.blocks import Blocks
from calipers.tasks.forecast.rows import WindowRows
from calipers.tasks.regression.rows import RegressionRows


class WindowMean(NamedTuple):
    value: Array
    omitted_count: int = 0  # of the windows that have rows and no value


@dataclass(frozen=True, eq=False)
class WindowStatistic(Statistic[WindowRows, WindowMean]):
    """The mean over windows of each one's mean term, divided by its scale. A window has its rows' mean weight."""

    compute_terms: Callable[[RegressionRows], Array]  # NaN omits a row
    scale_index: int | None = None  # the column of `rows.scales` to divide by
    has_root: bool = False  # whether a window's value is the square root of that ratio

    def _select_scales(self, scales: Array | None, windows: Array | slice) -> Array | float:
        if self.scale_index is None:
            return 1.0
        if scales is None:
            raise UndefinedMetricError("it needs the history of each series", option="history")
        selected = scales[windows, self.scale_index]
        return np.where(selected > 0, selected, np.nan)

    def _sum_terms(self, rows: WindowRows, codes: Array, code_count: int) -> Array:
        """Return the row count, the weight and the weighted terms for each of `codes`, as a matrix of three rows."""
        terms, weight = self.compute_terms(rows), rows.weight
        if np.isnan(terms.sum()):
            is_kept = ~np.isnan(terms)
            terms, codes, weight = terms[is_kept], codes[is_kept], None if weight is None else weight[is_kept]
        counts = np.bincount(codes, minlength=code_count)
        if weight is None:
            return np.array([counts, counts, np.bincount(codes, terms, code_count)])
        return np.array(
            [counts, np.bincount(codes, weight, code_count), np.bincount(codes, weight * terms, code_count)]
        )

    def _convert_sums(self, sums: Array, scales: Array | float) -> tuple[Array, Array]:
        """Return the value and the weight of each column of `sums`. Both are 0 where there is no value."""
        values = divide_or_nan(np.maximum(sums[2], 0), sums[1] * scales)
        is_defined = np.isfinite(values) & (sums[0] > 0)
        values = np.where(is_defined, np.sqrt(values) if self.has_root else values, 0)
        return values, np.where(is_defined, divide_or_nan(sums[1], sums[0]), 0)

    def _sum_windows(self, rows: WindowRows) -> Array:
        window_count = int(rows.window.max()) + 1 if rows.scales is None else len(rows.scales)
        return rows.get_or_compute(self.compute_terms, lambda: self._sum_terms(rows, rows.window, window_count))

    def compute_window_values(self, rows: WindowRows) -> tuple[Array, Array]:
        """Return the value and the weight of each window, by its code. The weight is 0 where there is no value."""
        scales = self._select_scales(rows.scales, slice(None))
        return self._convert_sums(self._sum_windows(rows), scales)

    def compute_value(self, rows: WindowRows) -> WindowMean:
        values, weights = self.compute_window_values(rows)
        omitted_count = np.count_nonzero(self._sum_windows(rows)[0]) - np.count_nonzero(weights)
        return WindowMean(divide_or_nan(values @ weights, weights.sum()), int(omitted_count))

    def compute_dense_value(self, rows: RegressionRows, window_count: int, scales: Array | None) -> WindowMean:
        """Return the mean of unweighted `rows` that are `window_count` consecutive windows of equal length."""
        window_scales, length = self._select_scales(scales, slice(None)), len(rows) // window_count

        def sum_chunk(windows: slice) -> Array:
            terms = self.compute_terms(rows.take(slice(windows.start * length, windows.stop * length))).reshape(
                -1, length
            )
            counts, totals = np.full(len(terms), length), np.einsum("ij->i", terms)
            if np.isnan(totals.sum()):
                counts, totals = (~np.isnan(terms)).sum(1), np.nansum(terms, 1)
            return np.array([counts, counts, totals])

        chunks = make_chunk_slices(window_count, max(1, CHUNK_ROW_COUNT // length))
        values, weights = self._convert_sums(np.hstack(parallel_map(sum_chunk, chunks, len(chunks) > 1)), window_scales)
        return WindowMean(divide_or_nan(values.sum(), weights.sum()))

    def compute_replicates(self, rows: WindowRows, blocks: Blocks) -> WindowMean:
        """Return the mean without each block. A window that loses only some rows gets the value of the others."""
        values, weights = self.compute_window_values(rows)
        windows, cell_blocks, cell_codes = rows.get_or_compute(
            ("cells", blocks.cache_key), lambda: _find_cells(rows, blocks)
        )
        remainders = self._sum_windows(rows)[:, windows] - self._sum_terms(rows, cell_codes, len(windows))
        new_values, new_weights = self._convert_sums(remainders, self._select_scales(rows.scales, windows))
        changes = new_values * new_weights - (values * weights)[windows], new_weights - weights[windows]
        totals, total_weights = (
            total + np.append(0, np.bincount(cell_blocks, change, blocks.count))
            for total, change in zip((values @ weights, weights.sum()), changes, strict=True)
        )
        return WindowMean(divide_or_nan(totals, np.where(total_weights > 1e-9 * weights.sum(), total_weights, 0)))


def _find_cells(rows: WindowRows, blocks: Blocks) -> tuple[Array, Array, Array]:
    """Return the window and the block of each pair of them that has rows, and each row's pair."""
    keys = rows.window * blocks.count + blocks.index
    if (keys[1:] >= keys[:-1]).all():
        is_new = np.append(True, keys[1:] != keys[:-1])
        cells, codes = keys[is_new], is_new.cumsum() - 1
    else:
        cells, codes = np.unique(keys, return_inverse=True)
    return cells // blocks.count, cells % blocks.count, codes

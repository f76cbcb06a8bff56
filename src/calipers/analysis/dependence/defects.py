"""Remove the systematic effects of columns from residuals, so that a defect does not pass for dependence.

Terms are chosen by forward selection. Each must be significant given the dependence that remains without it, because
removing every column's effect would also remove the variation between a few dozen units.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calipers.analysis.dependence.design_effect import measure_design_effect
from calipers.analysis.dependence.time_blocks import merge_periods
from calipers.arrays import Array, divide_or_nan

_MAX_TERM_COUNT = 16
_MAX_INTERACTING_TERMS = 2  # the first subsets within which every column is searched again
_MIN_TERM_Z = 3.5
_MIN_WINDOW_Z = 5.0  # there are many more windows of time than other terms
_MIN_WINDOW_GAIN_RATIO = 1.2  # over the best other term, so that a trend is not fitted by windows
_MAX_WINDOW_COUNT, _WINDOW_LEVEL_COUNT = 2, 400
_MAX_LEVEL_COUNT = 200
_MIN_LEVEL_ROWS = 20
_MAX_OUTLYING_UNITS = 3  # any further ones are variation between units


@dataclass(frozen=True)
class Covariate:
    """The levels of a column, and the terms that can be fitted on them."""

    codes: Array
    basis: Array  # the value of each term (column) at each level (row)

    def sum_terms(self, values: Array) -> Array:
        """Return the dot product of each term with the per-row `values`."""
        return np.bincount(self.codes, values, len(self.basis)) @ self.basis

    def restrict_rows(self, mask: Array) -> Covariate:
        """Return the covariate whose terms are 0 outside `mask`."""
        return replace(
            self, codes=np.where(mask, self.codes, len(self.basis)), basis=np.pad(self.basis, ((0, 1), (0, 0)))
        )


def create_categorical_covariate(codes: Array) -> Covariate:
    """Return the covariate with an offset for each frequent value of `codes`."""
    counts = np.bincount(codes)
    frequent = np.argsort(-counts, kind="stable")[:_MAX_LEVEL_COUNT]
    frequent = frequent[counts[frequent] >= _MIN_LEVEL_ROWS]
    levels = np.full(len(counts), len(frequent))
    levels[frequent] = np.arange(len(frequent))
    return Covariate(levels[codes], np.eye(len(frequent) + 1))


def create_ordered_covariate(values: Array) -> Covariate:
    """Return the covariate with a step and a change of slope at each quantile of `values`, and an offset for NaN."""
    is_finite = np.isfinite(values)
    ordered = np.sort(values[is_finite])
    edges = np.unique(ordered[:: len(ordered) // _MAX_LEVEL_COUNT + 1])
    codes = np.where(is_finite, edges.searchsorted(values, "right"), 0)  # level 0 is NaN
    counts = np.bincount(codes)[1:]
    if len(edges) < 2:
        return create_categorical_covariate(codes)
    centres = np.bincount(codes, np.where(is_finite, values, 0) / abs(ordered).max())[1:] / counts
    positions = (centres - centres[0]) / (centres[-1] - centres[0] or 1)
    steps, hinges = np.tri(len(edges)), np.maximum(positions[:, None] - positions, 0)
    return Covariate(codes, np.pad(np.column_stack([steps, hinges, positions**2]), ((1, 0), (0, 0))))


class _Term(NamedTuple):
    gain: float  # the reduction in the sum of squares
    covariate: Covariate
    basis_index: int

    @property
    def values(self) -> Array:
        return self.covariate.basis[:, self.basis_index][self.covariate.codes]


class _TermSearch:
    """Finds the best term of `covariate`, given the orthonormal `directions` that are already fitted."""

    def __init__(self, covariate: Covariate) -> None:
        self.covariate, self._direction_count = covariate, 0
        self._squared_norms = np.bincount(covariate.codes, minlength=len(covariate.basis)) @ covariate.basis**2
        self._min_squared_norms = 1e-8 * self._squared_norms

    def find_best_term(self, residuals: Array, directions: Sequence[Array]) -> _Term:
        for direction in directions[self._direction_count :]:
            self._squared_norms = self._squared_norms - self.covariate.sum_terms(direction) ** 2
        self._direction_count = len(directions)
        gains = divide_or_nan(self.covariate.sum_terms(residuals) ** 2, self._squared_norms)
        gains = np.where(self._squared_norms > self._min_squared_norms, gains, 0)
        return _Term(float(gains.max()), self.covariate, int(gains.argmax()))


def _find_best_window(residuals: Array, codes: Array) -> _Term:
    """Return the offset on consecutive `codes` that best fits the centred `residuals`. It is two steps at once."""
    sums, counts = (np.append(0, np.bincount(codes, values).cumsum()) for values in (residuals, None))
    sizes = counts - counts[:, None]
    gains = np.nan_to_num(divide_or_nan((sums - sums[:, None]) ** 2, np.maximum(sizes * (1 - sizes / len(codes)), 0)))
    gains *= sizes >= _MIN_LEVEL_ROWS
    start, stop = np.unravel_index(gains.argmax(), gains.shape)
    levels = np.arange(len(sums) - 1)[:, None]
    return _Term(float(gains.max()), Covariate(codes, ((levels >= start) & (levels < stop)).astype(np.float64)), 0)


def _is_significant(direction: Array, coefficient: float, remaining: Array, units: Array, min_z: float) -> bool:
    """Test `coefficient` of the unit vector `direction`, where `remaining` residuals are correlated within `units`."""
    unit_sizes = np.bincount(units)
    mean_peer_count = unit_sizes @ (unit_sizes - 1) / len(units)
    correlation = max(measure_design_effect(remaining, units).value - 1, 0) / (mean_peer_count or 1)
    variance_ratio = 1 + correlation * max((np.bincount(units, direction) ** 2).sum() - 1, 0)
    return bool(coefficient**2 > min_z**2 * variance_ratio * (remaining @ remaining) / len(units))


def _fit_term(term: _Term, residuals: Array, directions: Sequence[Array], units: Array, min_z: float) -> Array | None:
    """Return the unit vector of `term` that is orthogonal to `directions`, or None if it is not significant."""
    if term.gain <= 0:
        return None
    direction = term.values
    for fitted in directions:
        direction = direction - (fitted @ direction) * fitted
    direction /= np.sqrt(direction @ direction)
    coefficient = float(direction @ residuals)
    return (
        direction
        if _is_significant(direction, coefficient, residuals - coefficient * direction, units, min_z)
        else None
    )


def remove_defects(residuals: Array, covariates: Sequence[Covariate], units: Array, periods: Array | None) -> Array:
    """Return the centred `residuals` without the significant terms of `covariates` and of their interactions.

    If `units` are blocks of time, `periods` has the rank of each row's time, and the offsets of a few windows of time
    can be removed too. Otherwise it is None, and the offsets of a few of `units` can be.
    """
    directions = [np.full(len(residuals), len(residuals) ** -0.5)]
    searches = list(map(_TermSearch, covariates))
    unit_search = _TermSearch(create_categorical_covariate(units))
    outlier_budget, interaction_budget = _MAX_OUTLYING_UNITS * (periods is None), _MAX_INTERACTING_TERMS
    window_codes = None if periods is None else merge_periods(periods, _WINDOW_LEVEL_COUNT)
    window_budget = _MAX_WINDOW_COUNT
    for _ in range(_MAX_TERM_COUNT):
        active_searches = [*searches, unit_search] if outlier_budget else searches
        terms = [search.find_best_term(residuals, directions) for search in active_searches]
        if (term := max(terms, key=lambda term: term.gain, default=None)) is None:
            break
        direction = None
        if window_codes is not None and window_budget:
            window = _find_best_window(residuals, window_codes)
            if window.gain > _MIN_WINDOW_GAIN_RATIO * term.gain:
                direction = _fit_term(window, residuals, directions, units, _MIN_WINDOW_Z)
            if direction is not None:
                term, window_budget = window, window_budget - 1
        if direction is None and (direction := _fit_term(term, residuals, directions, units, _MIN_TERM_Z)) is None:
            break
        residuals = residuals - (direction @ residuals) * direction
        directions.append(direction)
        if term.covariate is unit_search.covariate:
            outlier_budget -= 1
        elif interaction_budget:
            searches += [_TermSearch(covariate.restrict_rows(term.values > 0)) for covariate in covariates]
            interaction_budget -= 1
    return residuals

"""Decide which column the errors depend on, and how strongly."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calipers.analysis.dependence.candidates import Candidate, is_feature, list_candidates
from calipers.analysis.dependence.codes import intersect_codes
from calipers.analysis.dependence.defects import remove_defects
from calipers.analysis.dependence.design_effect import approximate_z_scores, measure_design_effect, split_pair_products
from calipers.analysis.dependence.sample import DependenceSample
from calipers.analysis.dependence.time_blocks import choose_time_blocks, compute_boundary_inflation
from calipers.arrays import Array
from calipers.ingestion.times import get_time_column

_SIGNIFICANCE_LEVEL = 0.02  # shared among all columns and signals
_MIN_SCREENING_Z = 1.5
_MAX_CROSSED_P = 0.001
_MIN_DESIGN_EFFECT = 1.15  # up to this, an interval for independent rows covers at least 93%


class Dependence(NamedTuple):
    """The dependence of one signal on one column."""

    candidate: Candidate
    design_effect: float
    residuals: Array  # the signal without its defects


class InferredDesign(NamedTuple):
    """The dependence that sets the units, and any on a second column that crosses them."""

    units: Dependence
    crossed: Dependence | None = None
    variance_inflation: float = 1.0  # allows for `crossed`, and for blocks of time that are too short


def _measure_candidates(sample: DependenceSample, candidates: Sequence[Candidate]) -> Iterator[Dependence]:
    """Yield the dependence of each signal on each column, if it is significant before and after removing defects."""
    max_p_value = _SIGNIFICANCE_LEVEL / max(1, len(candidates) * len(sample.signals))
    for column in dict.fromkeys(candidate.column for candidate in candidates):
        groupings = [candidate for candidate in candidates if candidate.column == column]
        z_scores = np.max([approximate_z_scores(sample.signals, grouping.codes) for grouping in groupings], 0)
        for signal in itertools.compress(sample.signals, z_scores > _MIN_SCREENING_Z):
            p_values = [measure_design_effect(signal, grouping.codes).p_value for grouping in groupings]
            if min(p_values) > max_p_value or is_feature(sample, candidate := groupings[0], signal):
                continue
            covariates = list(sample.covariates.values())
            residuals = remove_defects(signal, covariates, candidate.codes, candidate.periods)
            effects = [sample.estimate_design_effect(residuals, grouping.codes) for grouping in groupings]
            values = [effect.value for effect in effects if effect.p_value <= max_p_value]
            if max(values, default=0) < _MIN_DESIGN_EFFECT:
                continue
            if candidate.periods is not None:
                candidate = candidate._replace(codes=choose_time_blocks(residuals, candidate.periods))
            yield Dependence(candidate, max(values), residuals)


def _compute_crossed_inflation(sample: DependenceSample, units: Array, other: Dependence) -> float:
    """Return the two-way clustered variance of `other`, relative to that by `units` alone, or 1 if they are alike.

    Only pairs in different `units` count, so a column that is nested in them adds nothing.
    """
    codes, residuals = other.candidate.codes, other.residuals
    if split_pair_products(residuals, codes, units)[1].compute_p_value() > _MAX_CROSSED_P:
        return 1.0
    by_units, by_other, by_both = (
        sample.estimate_design_effect(residuals, each).value for each in (units, codes, intersect_codes(codes, units))
    )
    return 1 + (by_other - by_both) / max(by_units, 1)


def infer_design(sample: DependenceSample) -> InferredDesign | None:
    """Return the design whose units have the largest design effect, or None if the rows look independent."""
    if not (candidates := list_candidates(sample)) or not (found := list(_measure_candidates(sample, candidates))):
        return None
    strongest = max(found, key=lambda dependence: dependence.design_effect)
    column = strongest.candidate.column
    # Blocks of time must be long enough for the most persistent signal.
    groupings = (dependence.candidate for dependence in found if dependence.candidate.column == column)
    strongest = strongest._replace(candidate=min(groupings, key=lambda candidate: candidate.codes.max()))
    designs = [
        InferredDesign(strongest, other, inflation)
        for other in found
        if other.candidate.column != column
        and (inflation := _compute_crossed_inflation(sample, strongest.candidate.codes, other)) >= _MIN_DESIGN_EFFECT
    ]
    design = max(designs, key=lambda design: design.variance_inflation, default=InferredDesign(strongest))
    if (periods := strongest.candidate.periods) is None or column != get_time_column(sample.evaluations[-1].dataset):
        return design
    factor = max(
        compute_boundary_inflation(each.residuals, periods) for each in found if each.candidate.column == column
    )
    return design._replace(variance_inflation=design.variance_inflation * factor)

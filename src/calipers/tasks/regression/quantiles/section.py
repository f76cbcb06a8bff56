"""The section on prediction intervals: coverage and width by level, crossed quantiles, and where coverage fails."""

import numpy as np

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.section import FindingSpec, SectionResult, SectionSpec
from calipers.data.quantile_levels import format_percentage, list_interval_levels
from calipers.data.roles.intervals import INTERVAL_ROLES
from calipers.errors import format_plural
from calipers.formatting import format_percent, format_percent_estimate
from calipers.partitioned.operations import get_row_offset, map_reduce, take_rows
from calipers.results import Finding
from calipers.tasks.regression.metrics import get_pinball_metric
from calipers.tasks.regression.quantiles.diagnosis import CoverageDiagnosis, diagnose_coverage
from calipers.tasks.regression.quantiles.metrics import (
    compute_wis_terms,
    get_coverage_metric,
    get_share_below_metric,
    get_width_metric,
    select_main_levels,
)
from calipers.tasks.regression.quantiles.render import render_intervals
from calipers.tasks.regression.quantiles.schema import IntervalResult, IntervalSummary, QuantileResult
from calipers.tasks.regression.rows import RegressionRows

_SWAPPED_SHARE = 0.5  # with more crossed rows than this, columns or levels are probably swapped


def _find_crossed_rows(rows: RegressionRows, start: int) -> tuple[int, Array]:
    """Return the number of rows with crossed quantiles, and the index of the first, if any, plus `start`."""
    indices = np.flatnonzero(compute_wis_terms(rows)[1])
    return len(indices), indices[:1] + start


def _merge_crossed_rows(*results: tuple[int, Array]) -> tuple[int, Array]:
    counts, indices = zip(*results, strict=True)
    return sum(counts), np.sort(np.concatenate(indices))[:1]


def _check_crossed_quantiles(evaluation: Evaluation[RegressionRows]) -> tuple[int, list[Finding]]:
    """Return the number of rows in which a quantile is above one of a higher level, and a finding if there are any."""
    rows, dataset = evaluation.rows, evaluation.dataset
    count, indices = map_reduce(_find_crossed_rows, rows, get_row_offset(rows.truth), merge=_merge_crossed_rows)
    if not count:
        return 0, []
    (index,) = indices if dataset.input_indices is None else take_rows(dataset.input_indices, indices)
    is_interval = len(rows.quantile_levels) == 2 and bool(list_interval_levels(rows.quantile_levels))
    problem = "The lower bound is above the upper" if is_interval else "A quantile is above one of a higher level"
    message = (
        f"{problem} in {format_plural(count, 'row')} ({format_percent(count / len(rows))}), first at "
        f"{dataset.table.format_row_location(int(index))}. They are scored as given: a crossed interval covers nothing."
    )
    remedy = "Sort each row's quantiles, which never raises the pinball loss."
    if count > _SWAPPED_SHARE * len(rows):
        remedy = "Check that the columns or their levels are not swapped."
    columns = [name for role in INTERVAL_ROLES for name in dataset.roles.get(role, ())]
    return count, [Finding("crossed_quantiles", message, remedy, columns=columns)]


def compute_intervals_section(evaluation: Evaluation[RegressionRows]) -> SectionResult:
    if not (levels := evaluation.rows.quantile_levels):
        return SectionResult()
    estimate = evaluation.evaluator.estimate_metric
    intervals = {
        level: IntervalResult(
            level=level, coverage=estimate(get_coverage_metric(level)), width=estimate(get_width_metric(level))
        )
        for level in list_interval_levels(levels)
    }
    quantiles = [
        QuantileResult(
            level=level,
            share_below=estimate(get_share_below_metric(level)),
            pinball=estimate(get_pinball_metric(level)),
        )
        for level in levels
    ]
    crossed_count, findings = _check_crossed_quantiles(evaluation)
    # Swapped columns explain their own coverage, which no recalibration should correct.
    is_swapped = crossed_count > _SWAPPED_SHARE * len(evaluation.rows)
    diagnosis = CoverageDiagnosis() if is_swapped else diagnose_coverage(evaluation)
    summary = IntervalSummary(
        levels=list(intervals.values()), quantiles=quantiles, crossed_rows=crossed_count, slices=diagnosis.slices
    )
    descriptions = [
        f"The {format_percentage(level)}% interval covers {format_percent_estimate(intervals[level].coverage)} of "
        "true values."
        for level in select_main_levels(levels)[:1]
    ]
    return SectionResult(
        {"intervals": summary},
        [*findings, *diagnosis.findings],
        weaknesses=descriptions,
        check_count=diagnosis.check_count,
    )


INTERVALS_SECTION: SectionSpec = SectionSpec(
    compute_intervals_section,
    [render_intervals],
    [
        FindingSpec("unknown_interval_level", "The bounds have no stated level", 150),
        FindingSpec("interval_coverage", "Prediction intervals miss their nominal coverage", 316, "error"),
        FindingSpec("crossed_quantiles", "Bounds or quantiles are crossed", 318, "error"),
    ],
)

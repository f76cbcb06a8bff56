"""The periods that a requirement such as `roc_auc[period=latest]>=0.8` covers."""

from collections.abc import Callable, Sequence

from calipers.analysis.gates.coverage import Coverage
from calipers.core.requirements import InvalidRequirementError, Requirement, parse_requirements
from calipers.core.schema.base import Estimates
from calipers.core.schema.periods import PeriodResult
from calipers.core.schema.report import ReportData
from calipers.data.dataset import Dataset
from calipers.errors import format_list, format_plural, quote_value
from calipers.ingestion.times import get_time_column
from calipers.results import Estimate

PERIOD_SCOPE, LATEST, LATEST_LABELED = "period", "latest", "latest_labeled"
_MAX_DROPPED_SHARE = 0.1  # of a period's rows, that `drop_missing` may leave without a truth


def is_period_requirement(requirement: Requirement, time_column: str | None) -> bool:
    """Return whether `requirement` is on periods, in a report whose time is `time_column`."""
    if time_column is None or requirement.is_fairness_gap:
        return False
    is_latest = requirement.scope_value in (LATEST, LATEST_LABELED)
    return requirement.scope == PERIOD_SCOPE or (requirement.scope == time_column and is_latest)


def list_other_requirements(dataset: Dataset, texts: object) -> list[str]:
    """Return those of `texts` that are not on periods. Rejects a scope that is ambiguous or needs a time."""
    time_column, has_period_column = get_time_column(dataset), PERIOD_SCOPE in dataset.table.frame.columns
    requirements = parse_requirements(texts)
    for requirement in requirements:
        if requirement.scope != PERIOD_SCOPE or requirement.is_fairness_gap:
            continue
        if time_column is None and not any(name.casefold() == PERIOD_SCOPE for name in dataset.table.frame.columns):
            cause = f"{quote_value(requirement.text)} is on periods, which need each row's time."
            raise InvalidRequirementError(cause, "Give it as --time.", option="time")
        if time_column not in (None, PERIOD_SCOPE) and has_period_column:
            raise InvalidRequirementError(
                f"{quote_value(requirement.text)} is ambiguous: 'period' means the periods of "
                f"{quote_value(time_column)}, or the column 'period'.",
                "Write [column:period] for the column, or rename it.",
            )
    return [requirement.text for requirement in requirements if not is_period_requirement(requirement, time_column)]


def _select_periods(
    periods: Sequence[PeriodResult], value: str | None, is_labeled: Callable[[PeriodResult], bool]
) -> Sequence[PeriodResult]:
    if value is None:
        return periods
    if value == LATEST:
        return periods[-1:]
    if value == LATEST_LABELED:
        return list(filter(is_labeled, periods))[-1:] or periods[-1:]
    if selected := [period for period in periods if value in (period.name, str(period.start))]:
        return selected
    names = [LATEST, LATEST_LABELED, *(period.name for period in reversed(periods))]
    raise InvalidRequirementError(f"There is no period {quote_value(value)}.", f"Write one of {format_list(names)}.")


def build_period_coverage(
    report: ReportData, requirement: Requirement, get_estimate: Callable[[Estimates], Estimate]
) -> Coverage:
    """Cover the periods of `requirement`. One whose truth is not all known cannot pass."""
    max_share = _MAX_DROPPED_SHARE if report.provenance.settings.get("drop_missing") else 0

    def is_labeled(period: PeriodResult) -> bool:
        return period.unlabeled <= max_share * (period.rows + period.unlabeled)

    periods = _select_periods(report.periods or [], requirement.scope_value, is_labeled)
    estimates = [(f"period {period.name}", get_estimate(period.metrics)) for period in periods]
    coverage = Coverage([entry for entry, period in zip(estimates, periods, strict=True) if is_labeled(period)])
    if incomplete := [period for period in periods if not is_labeled(period)]:
        row_count = format_plural(sum(period.unlabeled for period in incomplete), "row")
        coverage.omissions.append(
            f"{format_list((period.name for period in incomplete), 3)}, where the truth of {row_count} is missing. "
            f"To judge the last period that has its truth, write [{PERIOD_SCOPE}={LATEST_LABELED}]"
        )
    return coverage

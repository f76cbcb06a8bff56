"""Find the columns that identify a forecast: its series, time, cutoff and model."""

from dataclasses import dataclass

import polars as pl

from calipers.data.names import is_time_name
from calipers.data.role_columns import resolve_column_names
from calipers.data.roles import resolve_column_name
from calipers.data.table import Table
from calipers.errors import InputError, format_list
from calipers.settings import CompareSettings, Settings, to_list
from calipers.tasks.forecast import matching
from calipers.tasks.forecast.matching import find_named_column, list_named_columns


@dataclass(frozen=True)
class Layout:
    """The names of a table's key columns."""

    series: list[str]  # empty for one series
    time: str
    cutoff: str | None
    horizon: str | None  # a column of whole numbers of steps
    level: str | None  # in a long table of quantiles
    model: str | None

    @property
    def forecast_keys(self) -> list[str]:
        """The columns that identify one model's forecast."""
        return [*self.series, *filter(None, [self.cutoff or self.horizon, self.time])]


def _find_time_column(table: Table, excluded: set[str | None]) -> str:
    columns = [name for name in table.frame.columns if name not in excluded]
    if name := find_named_column(columns, matching.TARGET_TIME_NAMES):
        return name
    dates = [name for name in columns if table.get_column(name, None).dtype.is_temporal()]
    candidates = dates or list(filter(is_time_name, columns))
    if len(candidates) != 1:
        cause = f"The time could be any of {format_list(candidates)}." if candidates else "No column holds times."
        remedy = "Name the time that each row is a forecast for with --time."
        raise InputError(cause, remedy, code="missing_role", option="time")
    return candidates[0]


def _resolve_single_column(table: Table, settings: Settings, option: str) -> str | None:
    names, flag = to_list(getattr(settings, option)), f"--{option.replace('_', '-')}"
    if len(names) > 1:
        raise InputError(f"{flag} takes one column, not {len(names):,} values.", code="invalid_option", option=option)
    return resolve_column_name(table, str(names[0]), flag) if names else None


def _find_series_columns(table: Table, columns: list[str], is_hub_table: bool) -> list[str]:
    if name := find_named_column(columns, matching.SERIES_NAMES):
        return [name]
    names = list_named_columns(columns, matching.HUB_SERIES_NAMES) if is_hub_table else []
    # In other tables, a numeric `target` is the truth.
    return [name for name in names if not table.frame[name].dtype.is_numeric() or name.casefold() != "target"]


def _find_cutoff_column(table: Table, columns: list[str]) -> str | None:
    names = list_named_columns(columns, matching.CUTOFF_NAMES)
    # An `origin` of text is a place.
    return next(
        (name for name in names if name.casefold() != "origin" or table.get_column(name, None).dtype != pl.String), None
    )


def find_layout(table: Table, settings: Settings) -> Layout:
    """Return the columns that `settings` name, and for the other keys those that have a usual name."""
    time, cutoff, level = (
        _resolve_single_column(table, settings, option) for option in ("time", "cutoff", "quantile_column")
    )
    series = resolve_column_names(table, settings.series, "--series") or []
    outputs = [name for role in (settings.truth, settings.prediction) for name in to_list(role)[:2]]
    assigned = {time, cutoff, level, *series, *(name for name in outputs if isinstance(name, str))}
    columns = [name for name in table.frame.columns if name not in assigned]
    level = level or find_named_column(columns, matching.LEVEL_NAMES)
    cutoff = cutoff or _find_cutoff_column(table, columns)
    horizon = find_named_column(columns, (matching.HORIZON_NAME,))
    # A comparison removes its column of models from each model's table.
    has_model_option = isinstance(settings, CompareSettings) and bool(find_named_column(columns, [str(settings.model)]))
    return Layout(
        series=series or _find_series_columns(table, columns, level is not None),
        time=time or _find_time_column(table, assigned | {cutoff, level}),
        cutoff=cutoff,
        horizon=horizon if horizon and table.frame[horizon].dtype.is_integer() else None,
        level=level,
        model=_resolve_single_column(table, settings, "model")
        if has_model_option
        else find_named_column(columns, matching.MODEL_NAMES),
    )


def list_grouping_columns(settings: Settings) -> set[str]:
    """Return the names of the columns that `settings` slice by or protect."""
    items = (item for value in (settings.slices, settings.protected) for item in to_list(value))
    names = (name for item in items for name in to_list(item) if isinstance(name, str))
    return {part for name in names for part in (name, *name.split(","))}

"""Bring the tables of forecasting libraries and hubs to one form: a row for each forecast, of one model."""

from dataclasses import replace

import polars as pl

from calipers.data.columns import check_index_alignment, to_column_values
from calipers.data.role_columns import resolve_column_names
from calipers.data.roles import MissingTruthError, RoleResolver
from calipers.data.roles.errors import RoleError
from calipers.data.roles.interval_names import parse_interval_column
from calipers.data.roles.rules import RoleRules
from calipers.data.roles.vocabulary import is_prediction_name
from calipers.data.table import Table
from calipers.data.times import convert_time_values, read_time_column
from calipers.errors import InputError, format_list
from calipers.settings import Settings, to_list
from calipers.tasks.forecast.calendar import to_physical_times
from calipers.tasks.forecast.history import History, embed_history, load_history
from calipers.tasks.forecast.keys import read_series_keys
from calipers.tasks.forecast.layout import Layout, find_layout, list_grouping_columns
from calipers.tasks.forecast.long_tables import pivot_quantiles
from calipers.tasks.forecast.matching import find_named_column

FORECAST_ROLES = RoleRules(is_continuous=True)
_JOINED_TRUTH_NAME = "observed"


def add_key_values(table: Table, settings: Settings) -> tuple[Table, Settings]:
    """Return `table` with a column for each key that `settings` give as values, and `settings` with their names."""
    frame, names = table.frame, {}
    for option in ("series", "time", "cutoff"):
        values = getattr(settings, option)
        if values is None or resolve_column_names(table, values, f"--{option}"):
            continue
        check_index_alignment({"truth": settings.truth, option: values})
        column = (
            pl.Series(option, to_column_values(values, option))
            if option == "series"
            else convert_time_values(values, option)
        )
        if frame.width and len(column) != frame.height:
            cause = f"There are {frame.height:,} rows, but {len(column):,} values for the {option}."
            raise InputError(cause, "Give one value for each row.", code="invalid_shape", option=option)
        names[option] = option if option not in frame.columns else f"{option} values"
        frame = pl.DataFrame([*frame, column.alias(names[option])])
    return replace(table, frame=frame), replace(settings, **names)  # type: ignore[arg-type]


def _get_named_column(table: Table, value: object, flag: str) -> str | None:
    names = resolve_column_names(table, value, flag)
    if names and len(names) > 1:
        remedy = "Use `calipers compare` for several models, and a row for each series for several targets."
        raise InputError(f"A forecast has one column for {flag}, not {format_list(names)}.", remedy, option=flag[2:])
    return names[0] if names else None


def _find_truth_column(table: Table, settings: Settings, layout: Layout) -> str | None:
    """Return the truth column, or None if the truth is given as values or is not in `table`."""
    if settings.truth is not None:
        return _get_named_column(table, settings.truth, "--truth")
    others = table.frame.drop(layout.forecast_keys)
    if name := find_named_column(others.columns, ("y", "true_value", "observation", "oracle_value")):
        return name
    try:
        return RoleResolver.find_truth_column(replace(table, frame=others), FORECAST_ROLES)
    except MissingTruthError:
        return None


def _join_truth(table: Table, layout: Layout, history: History) -> Table:
    """Return `table` with the value that `history` has for each row's series and time."""

    def build_keys(series_keys: pl.DataFrame, times: pl.Series) -> pl.DataFrame:
        time_key = pl.Series(layout.time, to_physical_times(times), pl.Float64)
        return pl.DataFrame([*series_keys.cast(pl.String), time_key])

    keys = build_keys(read_series_keys(table, layout.series), read_time_column(table, layout.time))
    truth = pl.Series(_JOINED_TRUTH_NAME, history.values)
    observations = build_keys(history.keys, history.times).with_columns(truth).unique(keys.columns)
    truth = keys.join(observations, keys.columns, "left", maintain_order="left")[_JOINED_TRUTH_NAME]
    assumption = f"The truth is the observed value with the same {format_list(keys.columns)}."
    return replace(table, frame=table.frame.with_columns(truth), assumptions=(*table.assumptions, assumption))


def _reshape_long_table(table: Table, settings: Settings, layout: Layout, truth: str | None) -> tuple[Table, Settings]:
    columns = [name for name in table.frame.columns if name not in (*layout.forecast_keys, layout.level, truth)]
    value_name = (
        _get_named_column(table, settings.prediction, "--prediction")
        or find_named_column(columns, ("predicted", "prediction", "value", "forecast"))
        or next(filter(is_prediction_name, columns), None)
    )
    if value_name is None:
        remedy = f"Give --prediction, one of {format_list(columns)}."
        raise InputError(
            "No column is named as the quantiles' values.", remedy, code="missing_role", option="prediction"
        )
    wide = pivot_quantiles(table, layout, value_name, truth)
    if wide.has_observation_rows and truth and settings.history is None:
        settings = replace(settings, history=embed_history(table, layout, truth))
    settings = replace(settings, prediction=None, quantiles=wide.quantile_names, quantile_column=None)
    return wide.table, settings


def _list_model_columns(table: Table, settings: Settings, layout: Layout) -> list[str]:
    """Return the columns that can hold point forecasts, in a frame where Nixtla names each after its model."""
    assigned = {
        name
        for option in ("truth", "weight", "season")
        for name in to_list(getattr(settings, option))[:1]
        if isinstance(name, str)
    }
    return [
        column.name
        for column in table.frame.drop(layout.forecast_keys)
        if column.dtype.is_float() and column.name not in assigned and not parse_interval_column(column.name)
    ]


def _select_model(table: Table, settings: Settings, layout: Layout) -> tuple[Table, Settings]:
    """Return `settings` with the prediction of a Nixtla frame, and `table` without the columns of its other models."""
    columns = table.frame.columns
    prediction = _get_named_column(table, settings.prediction, "--prediction")
    is_named = any(map(is_prediction_name, columns)) if prediction is None else is_prediction_name(prediction)
    if (
        is_named
        or settings.quantiles is not None
        or not find_named_column(columns, ("ds",))
        or (prediction is None and settings.prediction is not None)
    ):
        return table, settings
    models = _list_model_columns(table, settings, layout)
    if prediction is None and len(models) > 1:
        raise RoleError(
            f"The prediction could be any of {format_list(models)}.",
            "Name one with --prediction, or give --prediction for each to `calipers compare`.",
            option="prediction",
            alternatives=[{"prediction": [name]} for name in models],
        )
    prediction = prediction or next(iter(models), None)
    other_models = [name for name in models if name not in {prediction, *list_grouping_columns(settings)}]
    bounds = [name for name in columns if "-lo-" in name or "-hi-" in name]
    other_bounds = [name for name in bounds if name.rsplit("-", 2)[0] != prediction]
    if other_models:
        assumption = f"Not used, as the forecasts of other models: {format_list(other_models, 6)}."
        table = replace(table, assumptions=(*table.assumptions, assumption))
    return replace(table, frame=table.frame.drop(*other_models, *other_bounds)), replace(
        settings, prediction=prediction
    )


def reshape_forecasts(table: Table, settings: Settings) -> tuple[Table, Settings, Layout]:
    """Return `table` with one row for each forecast and with its truth, and `settings` with the history loaded."""
    table, settings = add_key_values(table, settings)
    layout = find_layout(table, settings)
    has_keyed_truth_file = settings.truth_file is not None and settings.id is None
    truth = None if has_keyed_truth_file else _find_truth_column(table, settings, layout)
    if layout.level:
        table, settings = _reshape_long_table(table, settings, layout, truth)
    if settings.history is not None:
        settings = replace(settings, history=load_history(settings.history, layout, truth, settings.keep_na))
    if has_keyed_truth_file:
        truth_name = next(iter(to_list(settings.truth)), None)
        observations = load_history(settings.truth_file, layout, truth_name, settings.keep_na)
        history = settings.history or replace(observations, is_embedded=True)
        table, truth = _join_truth(table, layout, observations), _JOINED_TRUTH_NAME
        settings = replace(settings, truth_file=None, history=history)
    elif truth is None and settings.truth is None and settings.truth_file is None and settings.history is not None:
        assert isinstance(settings.history, History)
        table, truth = _join_truth(table, layout, settings.history), _JOINED_TRUTH_NAME
    return (
        table,
        replace(settings, task="forecast", truth=truth or settings.truth, series=layout.series or None),
        layout,
    )


def reshape_table(table: Table, settings: Settings) -> tuple[Table, Settings]:
    """Return the table of one model's forecasts, and `settings` with the columns that were found."""
    table, settings, layout = reshape_forecasts(table, settings)
    return (table, settings) if layout.level else _select_model(table, settings, layout)

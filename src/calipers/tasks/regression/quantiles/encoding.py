"""Encode bounds and quantiles as one matrix with a column for each quantile level."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from calipers.arrays import Array
from calipers.core.task_input import TaskInput
from calipers.data.columns import Column
from calipers.data.quantile_levels import (
    format_percentage,
    get_bound_levels,
    list_interval_levels,
    parse_level,
)
from calipers.data.roles.interval_names import get_name_level, pair_bound_names
from calipers.data.roles.intervals import INTERVAL_ROLES
from calipers.errors import InputError, format_list, format_plural, quote_value
from calipers.formatting import format_code_list
from calipers.settings import Settings, to_list
from calipers.tasks.regression.encoding import encode_numbers
from calipers.tasks.regression.matching import has_interval_columns
from calipers.tasks.regression.rows import RegressionRows

type _LeveledValues = Iterator[tuple[float, Array]]


def _parse_levels(value: object, option: str, column_count: int) -> list[float]:
    """Return the fractions in `value`, which is the option `option`. There must be none, or one for each column."""
    flag, levels = "--" + option.replace("_", "-"), []
    for item in to_list(value):
        if (level := parse_level(item)) is None:
            cause = f"{flag} must lie between 0 and 1, such as 0.9, not {quote_value(item)}."
            raise InputError(cause, code="invalid_option", option=option)
        levels.append(level)
    if levels and (len(levels) != column_count or len(set(levels)) < len(levels)):
        noun = "pair of bounds" if option == "interval_level" else "quantile column"
        raise InputError(
            f"{flag} has {format_plural(len(set(levels)), 'distinct level')}, and needs {column_count}.",
            f"Give one for each {noun}, in their order.",
            code="invalid_option",
            option=option,
        )
    return levels


def _read_vectors(column: Column | None) -> list[Array]:
    return [] if column is None else list(column.to_floats().reshape(len(column), -1).T)


def _iterate_quantiles(column: Column | None, settings: Settings) -> _LeveledValues:
    vectors = _read_vectors(column)
    levels = _parse_levels(settings.quantile_level, "quantile_level", len(vectors))
    if column is not None and not levels:
        levels = list(filter(None, map(get_name_level, column.names)))
        if len(levels) != len(vectors):
            subject = f"The names {format_list(column.names)} do" if column.names else "The input does"
            remedy = "Give --quantile-level for each column, in their order."
            cause = f"{subject} not give the level of every quantile."
            raise InputError(cause, remedy, code="missing_option", option="quantile_level")
    yield from zip(levels, vectors, strict=True)


def _iterate_bounds(task_input: TaskInput) -> _LeveledValues:
    """Yield both bounds of each interval. Bounds of an unknown level get a finding instead."""
    lower, upper = task_input.columns.get("lower"), task_input.columns.get("upper")
    lower_vectors, upper_vectors = _read_vectors(lower), _read_vectors(upper)
    if len(lower_vectors) != len(upper_vectors):
        raise InputError(
            f"There are {len(lower_vectors)} lower and {len(upper_vectors)} upper bounds.",
            "Give --lower and --upper for each interval, or give --quantiles for a one-sided bound.",
            code="invalid_option",
            option="upper" if len(upper_vectors) < len(lower_vectors) else "lower",
        )
    levels = _parse_levels(task_input.settings.interval_level, "interval_level", len(lower_vectors))
    if lower is None or upper is None:
        return
    pairs = {level: (index, index) for index, level in enumerate(levels)}
    pairs = pairs or pair_bound_names(list(lower.names), list(upper.names))
    for level, (lower_index, upper_index) in pairs.items():
        yield from zip(get_bound_levels(level), (lower_vectors[lower_index], upper_vectors[upper_index]), strict=True)
    if not pairs:
        names = [*lower.names, *upper.names]
        subject = f"The bounds {format_code_list(names, 4)}" if names else "The bounds"
        cause = f"{subject} were not evaluated, because their nominal coverage is unknown."
        remedy = "Give that coverage with --interval-level, such as 0.9."
        if task_input.columns.keys().isdisjoint({"prediction", "quantiles"}):
            raise InputError(cause, remedy, code="missing_option", option="interval_level")
        task_input.diagnostics.add_finding("unknown_interval_level", cause, remedy)


def _collect_quantiles(task_input: TaskInput) -> dict[float, Array]:
    """Return the values of each quantile level, in ascending order of the level."""
    quantiles: dict[float, Array] = {}
    columns, settings = task_input.columns, task_input.settings
    for level, values in (*_iterate_quantiles(columns.get("quantiles"), settings), *_iterate_bounds(task_input)):
        if level in quantiles and not np.array_equal(quantiles[level], values):
            cause = f"Two columns with different values are the {level:g} quantile."
            remedy = "Name those to evaluate with --quantiles, or with --lower and --upper."
            raise InputError(cause, remedy, code="invalid_option", option="quantiles")
        quantiles[level] = values
    return dict(sorted(quantiles.items()))


def _derive_prediction(task_input: TaskInput, quantiles: Mapping[float, Array]) -> tuple[Array, str]:
    """Return the point prediction of a model that has only `quantiles`, and its `RegressionRows.point_source`."""
    if 0.5 in quantiles:
        task_input.diagnostics.add_assumption("The point prediction is the 0.5 quantile.")
        return quantiles[0.5], "median"
    if not (levels := list_interval_levels(list(quantiles))):
        remedy = "Give --prediction. To evaluate one quantile alone, give it as --prediction, with --quantile."
        cause = "The quantiles have neither a median nor a central interval."
        raise InputError(cause, remedy, code="missing_role", option="prediction")
    task_input.diagnostics.add_assumption(
        f"There is no point prediction, so metrics of one use the midpoint of the {format_percentage(levels[0])}% "
        "interval. To name one, give --prediction."
    )
    lower_level, upper_level = get_bound_levels(levels[0])
    return (quantiles[lower_level] + quantiles[upper_level]) / 2, "midpoint"


def encode_with_quantiles(task_input: TaskInput) -> RegressionRows:
    """Return the rows of the truth and the prediction, with the quantiles of the interval roles if there are any."""
    columns = task_input.columns
    if task_input.settings.quantile and "prediction" in columns and has_interval_columns(task_input):
        task_input.diagnostics.add_assumption("With --quantile, the other bounds and quantiles are not evaluated.")
        return encode_numbers(columns)
    if not (quantiles := _collect_quantiles(task_input)):
        return encode_numbers(columns)
    if columns["truth"].is_matrix or columns["truth"].is_nested:
        option = next(role for role in INTERVAL_ROLES if role in columns)
        cause = "Bounds and quantiles are evaluated for one target, and the truth has several."
        raise InputError(cause, "Evaluate each target separately.", code="invalid_shape", option=option)
    point_source = "prediction"
    if "prediction" not in columns:
        prediction, point_source = _derive_prediction(task_input, quantiles)
        columns = {**columns, "prediction": replace(columns["truth"], title="prediction", values=prediction, names=())}
    return encode_numbers(columns).replace(
        quantiles=np.array(list(quantiles.values())).T, quantile_levels=tuple(quantiles), point_source=point_source
    )

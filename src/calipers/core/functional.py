"""What the bare functions of every task share: reading arrays, and computing one value."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from calipers.core.metric import Metric
from calipers.data.columns import Column, check_index_alignment, to_column
from calipers.data.design import attach_sampling_design
from calipers.data.diagnostics import Diagnostics
from calipers.data.missing import filter_complete_rows
from calipers.data.rows import Rows
from calipers.errors import InputError, UndefinedMetricError
from calipers.kernels import jit
from calipers.runtime.fork import check_fork_safety
from calipers.settings import Settings

NO_OPTIONS = Settings()


def read_arguments(arguments: Mapping[str, object]) -> dict[str, Column]:
    """Return a column for each role in `arguments` whose values are not None."""
    present = {role: values for role, values in arguments.items() if values is not None}
    check_index_alignment(present)
    columns = {role: to_column(values, role) for role, values in present.items()}
    if not all(column.is_numeric for column in columns.values()):
        check_fork_safety()  # numeric columns do not use Polars
    return columns


def encode_arguments[R: Rows](
    encode: Callable[[dict[str, Column]], R], columns: dict[str, Column], settings: Settings = NO_OPTIONS
) -> R:
    """Return `encode` of the complete rows of `columns`, with their weights."""
    columns, _ = filter_complete_rows(columns, settings, Diagnostics())
    return attach_sampling_design(encode(columns), columns)


def record_call() -> None:
    """Count a call of a bare function. One that is called twice is probably in a loop, so kernels are then compiled."""
    jit.record_steps(jit.INTERPRETER_STEP_LIMIT // 2)


def compute_metric(metric: Metric, rows: Rows) -> float:
    """Return the value of `metric` on `rows`, or NaN where it is undefined."""
    try:
        with np.errstate(all="ignore"):
            value = float(metric.formula(metric.statistic.compute_value(rows)))
    except UndefinedMetricError as error:
        if error.option is not None:  # only an option is missing, and a float has no note to report that
            message = f"{metric.name} cannot be computed: {error}."
            raise InputError(message, code="missing_option", option=error.option) from None
        return math.nan
    return min(max(value, metric.range[0]), metric.range[1]) if math.isfinite(value) else math.nan

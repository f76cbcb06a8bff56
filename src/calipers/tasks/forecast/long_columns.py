"""Encode the long columns that a bare function takes, with a row for each series, cutoff and time."""

import numpy as np
import polars as pl

from calipers.core.functional import encode_arguments, read_arguments
from calipers.data.columns import Column, check_lengths
from calipers.data.table import Table
from calipers.errors import InputError
from calipers.runtime.fork import check_fork_safety
from calipers.settings import Settings
from calipers.tasks.forecast.history import load_history
from calipers.tasks.forecast.layout import Layout
from calipers.tasks.forecast.reshaping import add_key_values
from calipers.tasks.forecast.rows import WindowRows
from calipers.tasks.forecast.seasons import read_seasons
from calipers.tasks.forecast.timeline import Timeline
from calipers.tasks.regression.encoding import encode_numbers


def encode_long_columns(
    y_true: object, y_pred: object, series: object, time: object, cutoff: object, history: object, season: object
) -> WindowRows:
    """Return the rows of the arguments of a bare function. Without a `history`, `time` defaults to the row order."""
    check_fork_safety()
    rows = encode_arguments(encode_numbers, read_arguments({"truth": y_true, "prediction": y_pred}))
    if rows.truth.shape[1] > 1 or (time is None and (history is not None or cutoff is not None)):
        cause = "Long columns need one truth, one forecast and one time in each row."
        raise InputError(cause, "Give the times with --time.", code="invalid_shape", option="time")
    keys = Settings(truth=y_true, series=series, time=np.arange(len(rows)) if time is None else time, cutoff=cutoff)
    table, _ = add_key_values(Table(pl.DataFrame()), keys)
    check_lengths([Column("truth", rows.truth), Column("time", table.frame["time"])])
    layout = Layout(
        [] if series is None else ["series"], "time", None if cutoff is None else "cutoff", None, None, None
    )
    past = None if history is None else load_history(history, layout, None)
    timeline = Timeline(table, layout, rows.truth[:, 0], past, read_seasons(table, season))
    timeline.check_history(None)
    return WindowRows(**vars(rows), window=timeline.windows.codes, scales=timeline.scales)

"""Benchmarks of MASE, RMSSE and sMAPE against fev on dense arrays, and against utilsforecast on long frames."""

from importlib import import_module

import numpy as np
import polars as pl

from benchmarks.harness import Benchmark, limit_rows

SERIES_COUNT, STEP_COUNT, HISTORY_LENGTH, SEASON = 100_000, 28, 100, 7
TITLE = "MASE, RMSSE and sMAPE, 100,000 series x 28 steps"


def make_matrices(rng):
    """Return the truth, the forecasts and the history, each with a row for each series."""
    values = rng.gamma(5, 2, (limit_rows(SERIES_COUNT), HISTORY_LENGTH + STEP_COUNT))
    history, truth = map(np.ascontiguousarray, np.hsplit(values, [HISTORY_LENGTH]))
    return truth, truth + rng.normal(size=truth.shape), history


def make_frames(rng):
    """Return the forecasts and the history as long frames, with text ids."""
    truth, forecasts, history = make_matrices(rng)
    names = pl.Series([f"item_{index:06}" for index in range(len(truth))])

    def build_frame(start, **matrices):
        series, steps = np.indices(matrices["y"].shape).reshape(2, -1)
        columns = {name: values.ravel() for name, values in matrices.items()}
        return pl.DataFrame({"unique_id": names.gather(series), "ds": steps + start, **columns})

    return build_frame(HISTORY_LENGTH, y=truth, model=forecasts), build_frame(0, y=history)


def prepare_dense(truth, forecasts, history):
    metrics = import_module("calipers.metrics")
    functions = metrics.rmsse, metrics.mase, metrics.smape
    # fev's RMSSE takes one root over all series, so it is timed and not compared.
    return lambda: [function(truth, forecasts, history=history, season=SEASON) for function in functions][1:]


def prepare_fev(truth, forecasts, history):
    metrics = import_module("fev.metrics")
    arguments = {"y_true": truth[..., None], "y_pred": forecasts[..., None], "q_pred": None, "quantile_levels": []}
    arguments |= {"y_past": history.reshape(-1, 1), "y_past_lengths": np.full(len(history), HISTORY_LENGTH)}
    functions = metrics.RMSSE().compute, metrics.MASE().compute, metrics.SMAPE().compute
    return lambda: [function(**arguments, seasonality=SEASON) for function in functions][1:]


def prepare_long(frame, history):
    metrics = import_module("calipers.metrics")
    options = {"series": frame["unique_id"], "time": frame["ds"], "history": history, "season": SEASON}
    functions = metrics.mase, metrics.rmsse, metrics.smape
    return lambda: [function(frame["y"], frame["model"], **options) for function in functions]


def prepare_utilsforecast(frame, history):
    losses = import_module("utilsforecast.losses")

    def compute_metrics():
        scaled = (loss(frame, ["model"], SEASON, history)["model"].mean() for loss in (losses.mase, losses.rmsse))
        return [*scaled, 2 * losses.smape(frame, ["model"])["model"].mean()]

    return compute_metrics


BENCHMARKS = [
    Benchmark(f"{TITLE}, dense arrays", make_matrices, prepare_dense, {"fev": prepare_fev}, 2),
    Benchmark(f"{TITLE}, long frames", make_frames, prepare_long, {"utilsforecast": prepare_utilsforecast}, 4),
]

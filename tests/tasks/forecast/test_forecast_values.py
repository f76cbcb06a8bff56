"""Forecast metrics and baselines against hand calculations and plain loops."""

import datetime
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import calipers
from calipers import metrics
from calipers.statistics.blocks import Blocks
from calipers.tasks.forecast.metrics import CATALOG
from calipers.tasks.forecast.rows import WindowRows
from simulations.forecasts import build_long_frame


def make_history(**values_by_series):
    rows = [(name, step, value) for name, values in values_by_series.items() for step, value in enumerate(values, 1)]
    return pl.DataFrame(rows, {"unique_id": str, "ds": int, "y": float}, orient="row")


def evaluate_rows(rows, **options):
    """Evaluate `rows` of a series, a time, a truth and a forecast."""
    return calipers.evaluate(pl.DataFrame(rows, ["unique_id", "ds", "y", "yhat"], orient="row"), **options)


def get_codes(report):
    return [finding.code for finding in report.findings]


@pytest.mark.parametrize(("quartiles", "expected"), [((10, 10, 10), 0), ((6, 8, 9), 11 / 6)])
def test_interval_score_is_twice_the_mean_pinball_loss(quartiles, expected):
    table = {"target_end_date": ["2025-01-04"] * 3, "quantile_level": [0.25, 0.5, 0.75], "observed": [10] * 3}
    assert calipers.evaluate(table | {"predicted": quartiles}).metrics["wis"].value == pytest.approx(expected)


def test_missing_forecast_is_an_error():
    with pytest.raises(calipers.InputError, match=r"'yhat' is missing in 1 row, first at row 1"):
        evaluate_rows([("a", 1, 1.0, 1.0), ("a", 2, 100.0, math.nan)])
    with pytest.raises(calipers.InputError, match="row 1"):
        metrics.smape([1, 100], [1, math.nan])


def test_flat_history_is_left_out_and_named():
    history = make_history(flat=[5, 5, 5], rising=[1, 2, 3])
    report = evaluate_rows([("flat", 4, 5.0, 6.0), ("rising", 4, 4.0, 5.0)], history=history)
    assert report.metrics["mase"].value == 1
    assert "leaves out 1" in report.metrics["mase"].note
    (finding,) = (finding for finding in report.findings if finding.code == "unscaled_series")
    assert "`flat`" in finding.message
    assert "rising" not in finding.message


def test_history_that_holds_the_test_is_cut():
    assert evaluate_rows([("a", 4, 13.0, 3.0)], history=make_history(a=[1, 2, 3, 13])).metrics["mase"].value == 10


def test_unsorted_history_is_sorted():
    history = make_history(a=[1, 2, 3, 4])[[2, 0, 3, 1]]
    assert evaluate_rows([("a", 5, 5.0, 6.0)], history=history).metrics["mase"].value == 1


def test_series_without_history_is_named():
    rows, history = [("a", 4, 4.0, 5.0), ("b", 4, 4.0, 9.0)], make_history(a=[1, 2, 3])
    with pytest.raises(calipers.InputError, match=r"first at row 1.*'b'") as caught:
        evaluate_rows(rows, history=history)
    assert (caught.value.code, caught.value.option) == ("missing_history", "history")
    report = evaluate_rows(rows, history=history, drop_missing=True)
    assert (report.metrics["mase"].value, report.metrics["mae"].value) == (1, 3)
    assert any("`b`" in finding.message for finding in report.findings if finding.code == "unscaled_series")


def test_rmsse_is_a_mean_of_roots():
    report = evaluate_rows([("a", 4, 4.0, 5.0), ("b", 4, 4.0, 7.0)], history=make_history(a=[1, 2, 3], b=[1, 2, 3]))
    assert report.metrics["rmsse"].value == metrics.rmsse([[4], [4]], [[5], [7]], history=[[1, 2, 3]] * 2) == 2


def test_crossed_bounds_are_a_finding():
    table = {"ds": [2, 3], "cutoff": [1, 1], "y": [5.0, 5.0], "m": [5.0, 5.0], "m-lo-80": [6, 3], "m-hi-80": [4, 7]}
    assert "crossed_quantiles" in get_codes(calipers.evaluate(table))


def test_forecast_worse_than_the_last_value_is_told_so():
    report = calipers.evaluate(Path(__file__).with_name("lagging_forecast.csv"), task="forecast")
    assert report.metrics["rmse"].value == pytest.approx(1.316, abs=5e-4)
    assert report.to_dict()["baseline"]["metrics"]["rmse"]["value"] == pytest.approx(0.965, abs=5e-4)
    assert "worse than repeating the last value" in report.verdict
    assert (report.findings[0].code, report.findings[0].severity) == ("no_better_than_baseline", "error")


def test_rolling_cutoffs_match_plain_loops():
    rng, season = np.random.default_rng(0), 3
    values, rows = rng.normal(20, 4, (5, 30)), []
    expected = {name: [] for name in ("mase", "rmsse", "smape", "naive", "seasonal naive")}
    for series, cutoff in np.ndindex(5, 4):
        cutoff, past = 12 + 2 * cutoff, values[series, : 13 + 2 * cutoff]
        times = np.arange(cutoff + 1, cutoff + 3 + series)
        truth, changes = values[series, times], past[season:] - past[:-season]
        forecast = truth + rng.normal(size=len(times))
        rows += [(series, cutoff, *row) for row in zip(times, truth, forecast, strict=True)]
        expected["mase"].append(abs(forecast - truth).mean() / abs(changes).mean())
        expected["rmsse"].append(np.sqrt(((forecast - truth) ** 2).mean() / (changes**2).mean()))
        expected["smape"].append((2 * abs(forecast - truth) / (abs(truth) + abs(forecast))).mean())
        for name, rule in (("naive", past[-1]), ("seasonal naive", np.resize(past[-season:], len(times)))):
            expected[name].append(abs(rule - truth).mean() / abs(changes).mean())
    frame = pl.DataFrame(rows, ["unique_id", "cutoff", "ds", "y", "yhat"], orient="row").sample(
        fraction=1, shuffle=True
    )
    options = {"history": build_long_frame(y=values), "season": season}
    report = calipers.evaluate(frame, **options).to_dict()
    for name in ("mase", "rmsse", "smape"):
        keys = {"series": frame["unique_id"], "time": frame["ds"], "cutoff": frame["cutoff"]}
        bare_value = getattr(metrics, name)(frame["y"], frame["yhat"], **keys, **options)
        assert [report["metrics"][name]["value"], bare_value] == pytest.approx([np.mean(expected[name])] * 2)
    baselines = {entry["name"]: entry["metrics"]["mase"]["value"] for entry in report["forecast"]["baselines"]}
    assert baselines == pytest.approx({name: np.mean(expected[name]) for name in ("naive", "seasonal naive")})
    errors = frame.group_by(horizon=pl.col("ds") - pl.col("cutoff")).agg(
        mae=(pl.col("y") - pl.col("yhat")).abs().mean()
    )
    horizons = {entry["first"]: entry["metrics"]["mae"]["value"] for entry in report["forecast"]["horizons"]}
    assert horizons == pytest.approx(dict(errors.rows()))
    series_values = np.reshape(expected["mase"], (5, 4)).mean(1)
    assert [entry["name"] for entry in report["forecast"]["worst_series"]] == list(map(str, np.argsort(-series_values)))


def test_dense_functions_take_ragged_histories_and_seasons():
    history = [[1, 3, 2, 6], [math.nan, 1, 4]]
    assert metrics.mase([[0, 0], [0, 0]], [[1, 3], [6, 6]], history=history, season=[2, 1]) == (2 / 2 + 6 / 3) / 2
    assert metrics.smape([0, 1], [0, -1]) == 1
    assert metrics.mape_by_series([[0, 2], [1, 1]], [[5, 3], [1, 1]]) == 0.25
    assert math.isnan(metrics.mase([1], [2], history=[3, 3]))
    for options in ({}, {"history": [[1, 2], [1, 2]]}, {"history": [1, 2], "season": 0}, {"history": [1, math.inf]}):
        with pytest.raises(calipers.InputError):
            metrics.mase([1], [2], **options)


@pytest.mark.parametrize("name", ["mase", "rmsse", "smape"])
def test_replicates_equal_the_value_without_each_block(name):
    rng, statistic = np.random.default_rng(0), CATALOG.get(name).statistic
    truth, prediction = rng.normal(size=(2, 60, 1))
    scales, weight = np.append(rng.uniform(1, 2, (19, 2)), [[0, 0]], 0), rng.uniform(0.5, 2, 60)
    rows = WindowRows("forecast", truth, prediction, ("y",), None, rng.integers(0, 20, 60), scales, weight=weight)
    blocks = Blocks(rng.integers(0, 5, 60), 5)
    expected = [
        statistic.compute_value(rows.take(np.flatnonzero(blocks.index != block))).value for block in range(-1, 5)
    ]
    np.testing.assert_allclose(statistic.compute_replicates(rows, blocks).value, expected)


@pytest.mark.parametrize(
    ("times", "season"),
    [
        (pl.date_range(datetime.date(2020, 1, 1), datetime.date(2023, 4, 1), "1mo", eager=True).dt.month_end(), 12),
        (pl.date_range(datetime.date(2020, 1, 1), datetime.date(2025, 1, 1), "3mo", eager=True), 4),
        (pl.Series(np.busday_offset("2024-01-01", np.arange(30))), 5),
        (pl.datetime_range(datetime.date(2024, 3, 1), datetime.date(2024, 4, 2), "1d", time_zone="CET", eager=True), 7),
        (pl.datetime_range(datetime.date(2024, 1, 1), datetime.date(2024, 1, 4), "1h", eager=True), 24),
    ],
)
def test_calendar_gives_horizons_and_the_usual_season(times, season):
    series = pl.DataFrame({"ds": times, "y": np.arange(len(times), dtype=float)})
    frame = series.tail(4).with_columns(yhat=pl.col("y") + 0.5, cutoff=times[-5:-4].first())
    summary = calipers.evaluate(frame, history=series.head(-4)).to_dict()["forecast"]
    assert [entry["first"] for entry in summary["horizons"]] == [1, 2, 3, 4]
    assert [entry["metrics"]["mae"]["value"] for entry in summary["baselines"]] == [2.5, season]


def test_naive_forecast_uses_no_value_after_the_cutoff():
    frame = pl.DataFrame({"ds": range(20), "y": np.arange(20.0), "yhat": np.arange(20.0) + 1})
    for lead in ({"cutoff": pl.col("ds") - 3}, {"horizon": 3}):
        (naive,) = calipers.evaluate(frame.with_columns(**lead), task="forecast").to_dict()["forecast"]["baselines"]
        assert (naive["rows"], naive["metrics"]["mae"]["value"]) == (17, 3)
    assert "no_naive_baseline" in get_codes(calipers.evaluate(frame.with_columns(cutoff=-1)))
    copied = frame.with_columns(yhat=pl.col("y") - 1)
    assert "naive_forecast" in get_codes(calipers.evaluate(copied, task="forecast"))


@pytest.mark.parametrize("options", [{}, {"time": "date"}])
def test_plain_regression_is_told_that_the_last_value_is_better(options):
    frame = pl.read_csv(Path(__file__).with_name("lagging_forecast.csv"), try_parse_dates=True).reverse()
    report = calipers.evaluate(frame, **options)
    assert report.task == "regression"
    assert "worse than repeating the last value" in report.verdict
    for other in (
        frame.with_columns(predicted=pl.col("actual") + pl.int_range(pl.len()) % 3 / 10),
        pl.concat([frame] * 2),
    ):
        assert "worse_than_last_value" not in get_codes(calipers.evaluate(other, **options))


def test_unused_history_is_stated():
    history = make_history(a=[1, math.nan, 3, 5], A=[7])
    report = evaluate_rows([("a", 5, 6.0, 7.0)], history=history)
    assumptions = " ".join(report.to_dict()["assumptions"])
    assert report.metrics["mase"].value == 0.5
    assert "1 row of series without a forecast, which are not used: 'A'" in assumptions
    assert "1 missing value" in assumptions

"""Prediction intervals and quantiles: their columns, metrics, findings and bare functions."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics as sk

import calipers
from calipers import InputError, metrics
from calipers.data.roles.interval_names import parse_interval_column
from simulations.intervals import SCENARIOS, run_trials

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
Z_80 = stats.norm.ppf(0.9)


def make_quantiles(row_count=200):
    rng = np.random.default_rng(0)
    center = rng.normal(20, 5, row_count)
    return rng.normal(center, 2), center[:, None] + 2 * stats.norm.ppf(LEVELS), rng.integers(1, 5, row_count)


def make_frame(lower="lower_80", upper="upper_80", prediction="pred", row_count=25, rural_spread=1.0):
    rng = np.random.default_rng(1)
    center, region = rng.normal(20, 5, row_count), rng.choice(["city", "town", "coast", "rural"], row_count)
    truth = rng.normal(center, np.where(region == "rural", rural_spread, 1))
    return pl.DataFrame({"y": truth, prediction: center, lower: center - Z_80, upper: center + Z_80, "region": region})


def compute_coverage(frame, lower="lower_80", upper="upper_80"):
    return frame["y"].is_between(frame[lower], frame[upper]).mean()


def get_finding(report, code):
    return next(finding for finding in report.findings if finding.code == code)


def compute_expected_metrics(truth, quantiles, weight):
    """Return the metrics from the interval scores of the 90% and 50% intervals, and the error of the median."""
    median = quantiles[:, 2]
    parts = np.array([0 * truth, np.maximum(median - truth, 0) / 2, np.maximum(truth - median, 0) / 2])
    expected = {}
    for alpha, lower, upper in ((0.1, quantiles[:, 0], quantiles[:, 4]), (0.5, quantiles[:, 1], quantiles[:, 3])):
        penalties = 2 / alpha * (lower - truth) * (truth < lower), 2 / alpha * (truth - upper) * (truth > upper)
        parts += alpha / 2 * np.array([upper - lower, *penalties])
        expected[f"coverage_{100 - 100 * alpha:.0f}"] = (lower <= truth) & (truth <= upper)
        expected[f"interval_width_{100 - 100 * alpha:.0f}"] = upper - lower
    expected |= dict(zip(("wis_dispersion", "wis_overprediction", "wis_underprediction"), parts / 2.5, strict=True))
    expected["wis"] = parts.sum(0) / 2.5
    return {name: np.average(values, weights=weight) for name, values in expected.items()}


@pytest.mark.parametrize("is_weighted", [False, True])
def test_report_and_bare_functions_equal_the_oracles(is_weighted):
    truth, quantiles, weight = make_quantiles()
    weight = weight if is_weighted else None
    report = calipers.evaluate(truth=truth, quantiles=quantiles[:, ::-1], quantile_level=LEVELS[::-1], weight=weight)
    assert report.primary == "wis"
    for name, expected in compute_expected_metrics(truth, quantiles, weight).items():
        estimate, function = report.metrics[name], getattr(metrics, name)
        assert estimate.value == pytest.approx(expected, rel=1e-12), name
        if name.startswith("wis"):
            actual = function(truth, quantiles[:, ::-1], weight, levels=LEVELS[::-1])
        else:
            actual = function(truth, *quantiles[:, [0, 4] if name.endswith("90") else [1, 3]].T, weight)
        assert actual == pytest.approx(expected, rel=1e-12), name
        assert "width" in name or "dispersion" in name or estimate.low < expected < estimate.high
    baseline = report.to_dict()["baseline"]["metrics"]
    for level, column in zip(LEVELS, quantiles.T, strict=True):
        expected = sk.mean_pinball_loss(truth, column, alpha=level, sample_weight=weight)
        assert report.metrics[f"pinball_{level}"].value == pytest.approx(expected, rel=1e-12)
        constant = np.full(len(truth), np.quantile(truth, level, weights=weight, method="inverted_cdf"))
        expected = sk.mean_pinball_loss(truth, constant, alpha=level, sample_weight=weight)
        assert baseline[f"pinball_{level}"]["value"] == pytest.approx(expected, rel=2e-3)
    assert baseline["mae"]["value"] == pytest.approx(2 * baseline["pinball_0.5"]["value"])


def test_known_scores_and_further_axes():
    quartile_levels = [0.25, 0.5, 0.75]
    assert metrics.wis([10], [[10, 10, 10]], levels=quartile_levels) == 0
    assert metrics.wis([10], [[6, 8, 9]], levels=quartile_levels) == pytest.approx(11 / 6)
    assert metrics.coverage_80([1, 2, 3], [1, 0, 4], [2, 2, 5]) == pytest.approx(2 / 3)  # bounds are included
    truth, quantiles, _ = make_quantiles(60_000)
    expected = compute_expected_metrics(truth, quantiles, None)["wis"]
    assert metrics.wis(truth.reshape(-1, 6), quantiles.reshape(-1, 6, 5), levels=LEVELS) == pytest.approx(expected)
    assert np.isnan(metrics.wis_dispersion([1.0], [[0.0, 2.0]], levels=[0.1, 0.8]))


@pytest.mark.parametrize(
    ("truth", "quantiles", "levels", "code"),
    [
        ([1, 2], [[0, np.nan], [1, 3]], [0.1, 0.9], "missing_value"),
        ([1, 2], [[0, np.inf], [1, 3]], [0.1, 0.9], "invalid_value"),
        ([1, 2], [[0, 2], [1, 3]], [0.1, 0.5, 0.9], "invalid_shape"),
        ([1, 2], [[0, 2], [1, 3]], [10, 90], "invalid_option"),
        ([1, 2], [[0, 2], [1, 3]], "deciles", "invalid_option"),
        ([1, 2], [[0, 2], [1]], [0.1, 0.9], "invalid_value"),
        ([1, 2, 3], [[0, 2], [1, 3]], [0.1, 0.9], "invalid_shape"),
        (np.zeros((3, 2)), np.zeros((2, 3, 2)), [0.1, 0.9], "invalid_shape"),
    ],
)
def test_bare_score_rejects_invalid_input(truth, quantiles, levels, code):
    with pytest.raises(InputError) as error:
        metrics.wis(truth, quantiles, levels=levels)
    assert error.value.code == code


def test_crossed_bounds_are_a_finding_or_a_warning():
    report = calipers.evaluate(truth=[5.0, 5.5], lower=[4, 6], upper=[6, 4], interval_level=0.8)
    finding = get_finding(report, "crossed_quantiles")
    assert finding.severity == "error"
    assert "in 1 row (50%), first at row 1" in finding.message
    assert report.metrics["coverage_80"].value == 0.5
    swapped = calipers.evaluate(make_frame("upper_80", "lower_80", row_count=100))
    assert swapped.diagnosis.defects == ["crossed_quantiles"]
    assert "swapped" in swapped.findings[0].remedy
    with pytest.warns(RuntimeWarning, match="crossed in 100% of rows"):
        metrics.wis([5], [[6, 4]], levels=[0.1, 0.9])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lower", ((), "lower", None)),
        ("yhat_upper", ((), "upper", None)),
        ("AutoETS-lo-80", (("autoets",), "lower", 0.8)),
        ("model_2_hi_97.5", (("2",), "upper", 0.975)),
        ("model_20_lower", (("20",), "lower", None)),
        ("95%_lower", ((), "lower", 0.95)),
        ("q10", ((), "quantiles", 0.1)),
        ("q025", ((), "quantiles", 0.025)),
        ("price_p97_5", (("price",), "quantiles", 0.975)),
        ("0.9", ((), "quantiles", 0.9)),
        ("q100", None),
        ("high", None),
        ("x10", None),
    ],
)
def test_names_give_the_role_and_the_level(name, expected):
    assert parse_interval_column(name) == expected


@pytest.mark.parametrize(
    ("lower", "upper"), [("lo_80", "hi_80"), ("pred_q10", "pred_q90"), ("lower_10", "upper_90"), ("p10", "p90")]
)
def test_bounds_are_found_by_name(lower, upper):
    frame = make_frame(lower, upper)
    assert calipers.evaluate(frame).metrics["coverage_80"].value == compute_coverage(frame, lower, upper)


def test_an_unknown_level_is_never_guessed():
    frame = make_frame("lower", "upper")
    report = calipers.evaluate(frame)
    assert "wis" not in report.metrics
    assert "interval_level" in get_finding(report, "unknown_interval_level").remedy
    coverage = calipers.evaluate(frame, interval_level=0.975).metrics["coverage_97.5"]
    assert coverage.value == compute_coverage(frame, "lower", "upper")


@pytest.mark.parametrize("names", [("q1", "q4"), ("low", "high"), ("price_lower", "price_upper")])
def test_features_are_not_taken_for_bounds(names):
    report = calipers.evaluate(make_frame(*names))
    assert "intervals" not in report.to_dict()
    assert "unknown_interval_level" not in [finding.code for finding in report.findings]


def test_values_that_are_unrelated_to_the_prediction_stay_features():
    frame = make_frame("q10", "q90").with_columns(pl.col("q10", "q90") * 100)
    assert "wis" not in calipers.evaluate(frame).metrics
    labels = frame.with_columns(y=pl.col("y") > 20, pred=pl.col("pred") > 20).cast({"y": int, "pred": int})
    assert calipers.evaluate(labels).task == "binary"


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ({"lower": "lower_80"}, "upper"),
        ({"interval_level": 80}, "interval_level"),
        ({"interval_level": [0.8, 0.9]}, "interval_level"),
        ({"quantiles": ["pred", "upper_80"], "prediction": "pred"}, "quantile_level"),
        ({"quantile_level": 0.5}, "quantile_level"),
    ],
)
def test_invalid_options_are_named(options, option):
    with pytest.raises(InputError) as error:
        calipers.evaluate(make_frame(), **options)
    assert error.value.option == option


def test_a_missing_bound_is_an_error_or_is_dropped():
    frame = make_frame()
    frame[3, "upper_80"] = None
    with pytest.raises(InputError, match="'upper_80' is missing"):
        calipers.evaluate(frame)
    assert calipers.evaluate(frame, drop_missing=True).rows == 24


def test_models_in_one_table_are_compared_on_their_own_bounds():
    frame = make_frame("a-lo-80", "a-hi-80", "a", 200).with_columns(
        pl.col("a").alias("b"), (pl.col("a") - 0.2).alias("b-lo-80"), (pl.col("a") + 0.2).alias("b-hi-80")
    )
    report = calipers.compare(frame, prediction=["a", "b"], metrics=["wis", "coverage_80"])
    score, coverage = report.comparisons
    assert score.better == "a"
    expected = compute_coverage(frame, "b-lo-80", "b-hi-80") - compute_coverage(frame, "a-lo-80", "a-hi-80")
    assert coverage.difference.value == pytest.approx(expected)


def test_comparison_needs_equal_levels_or_one_model_without_any():
    frame = make_frame()
    with pytest.raises(InputError, match=r"levels 0.1, 0.9, and 'b' the quantile levels 0.05, 0.95"):
        calipers.compare({"a": frame, "b": make_frame("lower_90", "upper_90")})
    for models in ({"a": frame, "b": frame["y", "pred"]}, {"b": frame["y", "pred"], "a": frame}):
        report = calipers.compare(models)
        assert not any(pair.difference.defined for pair in report.comparisons if pair.metric == "wis")
        assert "RMSE" in report.to_markdown()


def test_under_coverage_in_a_slice_reaches_gates_and_every_format(tmp_path):
    frame = make_frame(row_count=2000, rural_spread=3)
    frame.write_csv(tmp_path / "bounds.csv")
    requirements = ["coverage_80[region]>=0.7", "coverage_80>=0.6"]
    calipers.evaluate(tmp_path / "bounds.csv", require=requirements).save(tmp_path / "report.json")
    report = calipers.load(tmp_path / "report.json")
    assert [entry["status"] for entry in report.requirements] == ["fail", "pass"]
    finding, rural = get_finding(report, "interval_coverage"), frame.filter(region="rural")
    assert (finding.severity, finding.where, finding.gain.metric) == ("error", {"region": "rural"}, "wis")
    assert f"covers {compute_coverage(rural):.0%} of true values" in finding.message
    widths = Z_80 * np.where(frame["region"] == "rural", 3, 1)[:, None] * [-1, 1]
    ideal_score = metrics.wis(frame["y"], frame["pred"].to_numpy()[:, None] + widths, levels=[0.1, 0.9])
    assert finding.gain.low < report.metrics["wis"].value - ideal_score < finding.gain.high
    assert report.to_dict()["intervals"]["slices"][0]["coverage"]["value"] == compute_coverage(rural)
    for text in (report.to_html(), report.to_markdown(), str(report)):
        assert "region is rural" in text.partition("Mean width")[2]
    assert "of the MSE" not in report.to_markdown()
    assert "coverage_by_level" in dir(report.plot)
    assert calipers.reproduce(tmp_path / "report.json").same


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_diagnosis_separates_ideal_bounds_from_narrow_ones(scenario):
    if scenario.is_ideal:
        assert sum(run_trials(scenario, 500, 5)["any error"]) <= 1
    else:
        assert all(run_trials(scenario, 3000, 1)["right columns"])


def test_rmsle_equals_its_oracle_and_is_undefined_for_negative_values():
    truth, quantiles, weight = make_quantiles()
    expected = sk.root_mean_squared_log_error(truth, quantiles[:, 2], sample_weight=weight)
    assert metrics.rmsle(truth, quantiles[:, 2], weight) == pytest.approx(expected)
    estimate = calipers.evaluate(truth=truth - 30, prediction=truth, metrics=["mae", "rmsle"]).metrics["rmsle"]
    assert not estimate.defined
    assert "-1 or less" in estimate.note


def test_one_wild_prediction_is_worse_than_the_baseline():
    report = calipers.evaluate(Path(__file__).parents[2] / "inputs" / "one_wild_prediction.csv")
    assert report.to_dict()["baseline"]["delta"]["rmse"]["low"] > 0


def test_partitions_equal_memory(tmp_path, small_partitions):
    frame = make_frame(row_count=300).drop("pred").with_columns(q50=pl.col("lower_80") + 1)
    frame[250, "q50"] = 1e3
    for index, partition in enumerate(frame.iter_slices(100)):
        partition.write_parquet(tmp_path / f"{index}.parquet")
    partitioned = calipers.evaluate(tmp_path)
    in_memory = calipers.evaluate(frame)
    assert partitioned.to_dict()["intervals"]["crossed_rows"] == 1
    for name, estimate in in_memory.metrics.items():
        assert partitioned.metrics[name].value == pytest.approx(estimate.value), name

"""The findings from a model's training data: an ideal model gets no error, and only inputs can shift."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from calipers import evaluate_model

TRAINING_CODES = {"train_test_overlap", "linear_is_better", "feature_shift", "label_shift", "overfitting"}


def get_training_findings(report):
    return {finding.code: finding for finding in report.findings if finding.code in TRAINING_CODES}


def make_time_split(frame_type=pd.DataFrame, test_offset=0.0):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 1500))
    y = 2 * a + b + random.normal(size=1500)
    a[1000:] += test_offset
    X = frame_type({"a": a, "b": b, "ts": np.arange(1500).astype("datetime64[D]").astype("datetime64[us]")})
    return (X[:1000], y[:1000]), (X[1000:], y[1000:])


def fit_model(kind, X, y):
    if kind == "pipeline":
        return make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), LinearRegression()).fit(X, y)
    model = LinearRegression().fit(X[["a", "b"]], y)
    return model if kind == "recorded" else lambda rows: model.predict(rows[["a", "b"]])


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("kind", ["recorded", "function", "pipeline"])
@pytest.mark.parametrize(("test_offset", "expected_columns"), [(0, None), (1, ["a"])])
def test_a_timestamp_that_is_not_an_input_does_not_shift(frame_type, kind, test_offset, expected_columns):
    train, test = make_time_split(frame_type, test_offset)
    report = evaluate_model(fit_model(kind, *train), *test, train=train, search=False)
    finding = get_training_findings(report).get("feature_shift")
    assert (finding and finding.columns) == expected_columns
    assert {shift["column"] for shift in report.to_dict()["training"]["shift"]["features"]} == {"a", "b"}


def test_a_timestamp_that_is_an_input_shifts():
    train, test = make_time_split()
    report = evaluate_model(lambda X: X["a"] + X["ts"].dt.year / 100, *test, train=train, search=False)
    finding = get_training_findings(report)["feature_shift"]
    assert (finding.columns, finding.severity) == (["ts"], "warning")
    assert "`ts`" in finding.message


def test_the_gain_of_the_linear_model_is_the_difference_in_the_primary_metric():
    (train_X, train_y), (test_X, test_y) = make_time_split()
    train_X, test_X = train_X[["a", "b"]], test_X[["a", "b"]]
    report = evaluate_model(lambda X: 2 * X["a"], test_X, test_y, train=(train_X, train_y), search=False)
    finding = get_training_findings(report)["linear_is_better"]
    linear_rmse = np.sqrt(np.mean((LinearRegression().fit(train_X, train_y).predict(test_X) - test_y) ** 2))
    assert (finding.severity, finding.gain.metric) == ("error", "rmse")
    assert finding.gain.value == pytest.approx(report.metrics["rmse"].value - linear_rmse, abs=1e-3)
    assert 0 < finding.gain.low < np.sqrt(2) - 1 < finding.gain.high
    assert finding.gain.relative == pytest.approx(1 - linear_rmse**2 / report.metrics["mse"].value, abs=1e-3)


def test_true_probabilities_that_lose_on_the_primary_metric_get_a_warning():
    """The probability stays under 0.5, so the ideal model has recall 0. A logistic curve overshoots, and has more."""
    random = np.random.default_rng(0)
    X = random.normal(size=(8000, 1))

    def predict_probability(X):
        return np.where(X[:, 0] > 0, 0.45, 0.02)

    y = (random.random(8000) < predict_probability(X)).astype(int)
    report = evaluate_model(predict_probability, X[4000:], y[4000:], train=(X[:4000], y[:4000]), search=False)
    finding = get_training_findings(report)["linear_is_better"]
    assert (finding.severity, finding.gain.metric) == ("warning", "f1_macro")
    assert finding.gain.relative_high < 0 < finding.gain.low


def make_discrete_rows(seed):
    """Return rows from a million possible ones, so that a test row equals a training row in about 2 runs of 5."""
    random = np.random.default_rng(seed)
    X = random.integers(0, 10, (1500, 6))
    return X, X.sum(1) + random.normal(size=1500)


def test_an_ideal_model_gets_no_error_from_its_training_data():
    error_count = match_count = 0
    for seed in range(40):
        X, y = make_discrete_rows(seed)
        report = evaluate_model(lambda X: X.sum(1) * 1.0, X[1000:], y[1000:], train=(X[:1000], y[:1000]), search=False)
        error_count += any(finding.severity == "error" for finding in get_training_findings(report).values())
        match_count += report.to_dict()["training"]["overlap"]["rows"] > 0
    assert match_count >= 10
    assert error_count <= 2


def test_a_real_overlap_is_the_first_error():
    X, y = make_discrete_rows(0)
    report = evaluate_model(lambda X: X.sum(1) * 1.0, X[990:], y[990:], train=(X[:1000], y[:1000]), search=False)
    assert (report.findings[0].code, report.findings[0].severity) == ("train_test_overlap", "error")


def test_shared_units_name_their_column():
    train, test = ((X.assign(patient=np.arange(len(X)) % 50), y) for X, y in make_time_split())
    report = evaluate_model(fit_model("recorded", *train), *test, train=train, unit="patient", search=False)
    finding = get_training_findings(report)["train_test_overlap"]
    assert (finding.severity, finding.columns) == ("error", ["patient"])

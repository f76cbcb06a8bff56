"""What the verdict and the first finding say about ideal models, and about known faults."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit, softmax
from sklearn import metrics as sk
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import calipers
from simulations.diagnosis import development

INPUTS = Path(__file__).parents[2] / "inputs"


def list_errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


def evaluate_sample(draw_sample, strength=0.0, size=5000, seed=0, **options):
    sample = draw_sample(np.random.default_rng(seed), size, strength)
    return calipers.evaluate(sample.frame, **sample.options, **options), sample


def draw_prices(size=5000, seed=0):
    """Return columns, the true mean price, and a price whose noise grows with that mean."""
    rng = np.random.default_rng(seed)
    columns = development.draw_columns(rng, size)
    mean = 1000 * np.exp(0.3 * development.compute_signal(columns))
    return columns, mean, mean * (1 + 0.15 * rng.normal(size=size))


@pytest.mark.parametrize(
    "draw_sample",
    [
        development.make_binary(),
        development.make_multiclass(),
        development.make_regression(noise="growing"),
        development.make_regression(noise="skewed", predicts="median"),
    ],
)
def test_an_ideal_model_gets_no_error_and_no_prescription(draw_sample):
    report, _ = evaluate_sample(draw_sample, require="defects<=0")
    assert list_errors(report) == []
    assert "No defect was found in " in report.verdict and "could have been missed" in report.verdict
    assert not any(finding.remedy in report.verdict for finding in report.findings)
    assert report.requirements[0]["status"] == "pass"


def test_a_mispriced_group_is_first_with_its_numbers_and_gain():
    columns, mean, truth = draw_prices()
    in_group = columns["group"] == "g2"
    prediction = mean * np.where(in_group, 0.85, 1)
    report = calipers.evaluate(columns, truth=truth, prediction=prediction, metrics="rmse")
    (finding,) = list_errors(report)
    assert finding is report.findings[0]
    assert (finding.code, finding.cause, finding.where, finding.columns) == (
        "biased_slice",
        "offset",
        {"group": "g2"},
        ["group"],
    )
    assert finding.message == (
        f"The model under-predicts for `group = g2` ({in_group.sum()} rows): the mean truth is "
        f"{truth[in_group].mean():,.0f}, against {prediction[in_group].mean():,.0f} predicted."
    )
    repaired_gain = sk.root_mean_squared_error(truth, prediction) - sk.root_mean_squared_error(truth, mean)
    assert finding.gain.metric == "rmse" and finding.gain.low < repaired_gain < finding.gain.high
    assert finding.gain.value == approx(repaired_gain, rel=0.1)
    assert f"1 defect was found. {finding.message}" in report.verdict and report.verdict.endswith(finding.remedy)
    assert len(report.errors(finding.where)) == in_group.sum()


def test_a_drift_is_dated():
    columns, mean, truth = draw_prices()
    prediction = mean * np.where(columns["date"] >= np.datetime64("2026-10-12"), 0.9, 1)
    finding = calipers.evaluate(columns, truth=truth, prediction=prediction).findings[0]
    assert (finding.severity, finding.cause, finding.columns) == ("error", "drift", ["date"])
    assert "2026-10-08" <= finding.where["date"]["from"] <= "2026-10-16" and finding.where["date"]["to"] is None


def test_a_bias_at_the_high_end_of_the_only_feature_names_its_range():
    rng = np.random.default_rng(0)
    area = rng.uniform(30, 200, 4000)
    truth = 3 * area + 40 * (area >= 160) + rng.normal(0, 20, 4000)
    report = calipers.evaluate({"area": area, "truth": truth, "prediction": 3 * area})
    assert report.findings[0].where == {"area": {"from": 160, "to": None}}
    assert "logarithm" not in report.to_markdown()


def test_a_lower_loss_with_overconfidence_is_called_overconfident():
    (finding,) = list_errors(calipers.evaluate(INPUTS / "better_called_weak.csv"))
    assert finding.message.startswith("The model is overconfident for `arch = big_model`")
    assert finding.remedy.startswith("Recalibrate")


def test_a_later_slice_names_the_rows_that_it_is_compared_with():
    report = calipers.evaluate(INPUTS / "lower_error_called_weak.csv")
    message = next(finding.message for finding in report.findings if finding.where == {"area": "town"})
    own, other = (float(word.rstrip(",")) for word in message.split() if word[0].isdigit() and "." in word)
    assert own > other and message.endswith("leaving out `area = city`.")


@pytest.mark.parametrize("path", sorted(INPUTS.glob("slice_on_*.csv")), ids=lambda path: path.stem)
def test_no_advice_is_about_a_column_that_is_not_a_feature(path):
    report = calipers.evaluate(path)
    assert [finding for finding in report.findings if finding.columns] == [] and report.weak_slices == []


def test_a_named_slice_on_the_truth_is_not_a_defect():
    sample = development.make_binary()(np.random.default_rng(0), 5000, 0)
    frame = sample.frame.with_columns(label=sample.options["truth"], refunded=sample.options["truth"])
    report = calipers.evaluate(frame, score=sample.options["score"], truth="label", slices=["label", "refunded"])
    assert list_errors(report) == []


def test_slices_with_rare_positives_are_judged_and_sorted_by_the_primary_metric():
    rng, size = np.random.default_rng(0), 40_000
    month, signal = rng.integers(7, 13, size), rng.normal(size=size)
    truth = rng.random(size) < expit(1.7 * signal - 5.2)
    seen = np.where(month >= 11, 0.3 * signal + 0.95 * rng.normal(size=size), signal)
    report = calipers.evaluate({"month": month, "truth": truth, "score": expit(1.7 * seen - 5.2)}, slices="month")
    assert report.primary == "average_precision"
    assert {entry.where["month"] for entry in report.slices if entry.weak} == {11, 12}
    values = [entry.metrics["average_precision"].value for entry in report.slices]
    assert values == sorted(values)
    assert report.verdict.startswith("2 of the 6 slices of `month` are weak.")
    assert "average precision is" in report.verdict.split(". ")[1]
    assert (report.findings[0].cause, report.findings[0].where) == ("drift", {"month": {"from": 11, "to": None}})


def test_an_input_that_copies_the_label_is_leakage_and_first():
    rng = np.random.default_rng(0)
    X = pl.DataFrame({name: rng.normal(size=4000) for name in ("a", "b", "c")})
    y = (rng.random(4000) < expit(X["a"].to_numpy())) * 1
    X = X.with_columns(flag=np.where(rng.random(4000) < 0.9, y, 1 - y))
    model = LogisticRegression().fit(X[:2000], y[:2000])
    finding = calipers.evaluate_model(model, X[2000:], y[2000:]).findings[0]
    assert (finding.code, finding.severity, finding.columns) == ("leakage", "error", ["flag"])
    from_file = calipers.evaluate(X[2000:], truth=y[2000:], score=model.predict_proba(X[2000:])[:, 1]).findings[0]
    assert (from_file.code, from_file.severity, from_file.columns) == ("leakage", "warning", ["flag"])


@pytest.mark.parametrize("is_null_in_training", [False, True])
def test_a_feature_that_is_null_in_one_country_only_at_test_time_is_named(is_null_in_training):
    rng, size = np.random.default_rng(0), 16_000
    X = pl.DataFrame(
        {"device_risk": rng.normal(size=size), "amount": rng.normal(size=size), "country": rng.integers(0, 4, size)}
    )
    y = (rng.random(size) < expit(2 * X["device_risk"].to_numpy() + X["amount"].to_numpy())) * 1
    broken = X.with_columns(pl.when(pl.col("country") != 2).then("device_risk"))
    train = (broken if is_null_in_training else X)[:12_000], y[:12_000]
    model = HistGradientBoostingClassifier(max_depth=3, max_iter=80).fit(*train)
    report = calipers.evaluate_model(model, broken[12_000:], y[12_000:], train=train)
    if is_null_in_training:
        assert "null_feature" not in [finding.cause for finding in report.findings]
        return
    finding = report.findings[0]
    assert (finding.severity, finding.cause, set(finding.columns)) == (
        "error",
        "null_feature",
        {"country", "device_risk"},
    )
    assert finding.message.startswith(
        "`device_risk` is null in all rows with `country = 2`, and in none in the training data."
    )


def test_a_feature_in_other_units_than_in_training_is_named():
    rng = np.random.default_rng(0)
    X = pl.DataFrame({"length": rng.lognormal(0, 0.4, 4000), "width": rng.normal(size=4000)})
    y = 2 * X["length"].to_numpy() + X["width"].to_numpy() + rng.normal(size=4000)
    model = LinearRegression().fit(X[:2000], y[:2000])
    test = X[2000:].with_columns(pl.col("length") * 100)
    finding = calipers.evaluate_model(model, test, y[2000:], train=(X[:2000], y[:2000])).findings[0]
    assert finding.cause == "rescaled_feature"
    assert finding.message.startswith("`length` is about 100 times larger than in the training data.")


@pytest.mark.parametrize("score", ["p_logreg", "p_hgb"])
@pytest.mark.parametrize("options", [{}, {"slices": "channel"}, {"unit": "customer"}])
def test_both_planted_faults_lead(case, score, options):
    report = calipers.evaluate(case("planted_churn")[0] / "data.csv", score=score, **options)
    leading = [finding.where for finding in list_errors(report)[:2]]
    assert {"channel": "partner"} in leading and {"region": "rural", "age": {"from": 65, "to": None}} in leading
    assert "`channel = partner`" in report.verdict and "`region = rural and age >= 65`" in report.verdict
    assert not any({"store", "gender", "plan"} & set(finding.columns) for finding in report.findings)


def test_one_wild_prediction_is_named():
    frame = pl.read_csv(INPUTS / "one_wild_prediction.csv")
    row = frame["y_pred"].abs().arg_max()
    others = frame.filter(pl.int_range(pl.len()) != row)
    finding = calipers.evaluate(frame).findings[0]
    assert (finding.code, finding.severity) == ("dominant_rows", "error") and finding.gain.low > 0
    assert finding.message.startswith(f"Row {row} has")
    assert f"RMSE is {sk.root_mean_squared_error(others['y_true'], others['y_pred']):.3f} instead of" in finding.message


def test_a_quantile_that_under_covers_is_a_defect():
    report, sample = evaluate_sample(development.make_regression(development.shift_all, predicts=0.9), -0.76)
    coverage = (sample.options["truth"] <= sample.options["prediction"]).mean()
    assert (report.findings[0].code, report.findings[0].gain.metric) == ("quantile_coverage", "pinball_0.9")
    assert f"{coverage:.0%} of true values are at or under the prediction, against 90%" in report.verdict


def test_a_low_recall_comes_with_the_threshold_that_raises_it():
    report, sample = evaluate_sample(development.make_binary(intercept=-2.2))
    finding = next(finding for finding in report.findings if finding.code == "weak_class")
    threshold = float(finding.remedy.split("lower the threshold to ")[1].split()[0])
    truth, prediction = sample.options["truth"], sample.options["score"] >= threshold
    recall, precision = sk.recall_score(truth, prediction), sk.precision_score(truth, prediction)
    assert finding.severity == "info" and recall >= 0.8
    assert finding.remedy.endswith(f"(threshold={threshold}) for recall {recall:.2f} at precision {precision:.2f}.")


def test_findings_are_ordered_by_gain_after_what_was_asked_about():
    columns, mean, truth = draw_prices(20_000)
    prediction = mean * np.where(columns["group"] == "g2", 0.8, 1) * np.where(columns["plan"] == "pro", 1.08, 1)
    report = calipers.evaluate(columns, truth=truth, prediction=prediction, metrics="rmse")
    first, second = list_errors(report)[:2]
    assert [first.columns, second.columns] == [["group"], ["plan"]] and first.gain.relative > second.gain.relative
    assert report.diagnosis.gain.relative == approx(sum(finding.gain.relative for finding in list_errors(report)))
    asked = calipers.evaluate(columns, truth=truth, prediction=prediction, slices="plan")
    assert [finding.columns for finding in asked.findings[:2]] == [["plan"], ["group"]]


def test_a_significant_defect_that_gains_next_to_nothing_is_only_described():
    report, _ = evaluate_sample(development.make_regression(development.shift_all), 0.04, size=100_000)
    assert [(finding.code, finding.severity) for finding in report.findings if finding.gain] == [("biased", "info")]


def test_scores_that_only_rank_are_searched_but_not_called_miscalibrated():
    sample = development.make_binary(development.shift_group)(np.random.default_rng(0), 5000, 1.0)
    margins = np.log(sample.options["score"]) * 7 + 3
    report = calipers.evaluate(sample.frame, truth=sample.options["truth"], score=margins)
    assert [finding.where for finding in list_errors(report)] == [{"group": "g3"}]


def test_no_skill_is_an_error_only_where_the_rows_show_it():
    def get_severity(size, signal_weight):
        rng = np.random.default_rng(0)
        signal = rng.normal(size=size)
        truth = rng.random(size) < expit(signal_weight * signal - 1.5)
        report = calipers.evaluate(truth=truth, score=expit(0.3 * signal - 1.5))
        return next(finding.severity for finding in report.findings if finding.code == "no_better_than_baseline")

    assert [get_severity(20_000, 0), get_severity(20_000, 0.3)] == ["error", "warning"]


@pytest.mark.parametrize(
    ("options", "size", "reason"),
    [({}, 100, "100 rows could hide"), ({"search": False}, 5000, "the columns were not searched")],
)
def test_the_verdict_tells_not_checked_from_none_found(options, size, reason):
    report, _ = evaluate_sample(development.make_binary(), size=size, require="defects<=0", **options)
    assert f", but {reason}" in report.verdict and report.requirements[0]["status"] == "inconclusive"


def test_a_defect_in_one_identified_persons_rows_does_not_name_them():
    rng = np.random.default_rng(0)
    email = rng.choice([f"user{index}@example.com" for index in range(30)], 3000)
    truth = rng.normal(size=3000)
    report = calipers.evaluate(
        {"email": email, "truth": truth + rng.normal(size=3000), "prediction": truth + 2 * (email == email[5])}
    )
    assert report.findings[0].columns == ["email"] and "example.com" not in report.to_json()


@pytest.mark.parametrize("offset", [2, 5, 40])
def test_a_bias_so_large_that_its_group_has_all_the_large_errors_is_still_a_bias(offset):
    prediction, is_rural = np.tile([10.0, 20, 30, 40], 200), np.arange(800) < 200
    truth = prediction + np.random.default_rng(0).normal(size=800) + offset * is_rural
    finding = calipers.evaluate({"truth": truth, "prediction": prediction, "rural": is_rural}).findings[0]
    assert (finding.severity, finding.cause, finding.where) == ("error", "offset", {"rural": True})


def test_on_many_rows_a_slice_is_given_as_a_share_since_only_a_sample_is_diagnosed():
    rng = np.random.default_rng(0)
    group, prediction = rng.integers(0, 4, 250_000), rng.normal(size=250_000)
    truth = prediction + rng.normal(size=250_000) + (group == 2)
    report = calipers.evaluate({"group": group, "truth": truth, "prediction": prediction}, metrics="rmse")
    assert "`group = 2` (25% of rows)" in report.verdict and report.weak_slices[0].rows == (group == 2).sum()


def test_with_many_classes_the_gain_of_the_top_class_is_a_share_of_the_whole_log_loss():
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(4000, 120))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    score = softmax(2 * logits, 1)
    report = calipers.evaluate(truth=truth, score=score, labels=list(range(120)), metrics="log_loss")
    (finding,) = list_errors(report)
    assert finding.code == "poor_calibration"
    assert finding.gain.value / finding.gain.relative == approx(sk.log_loss(truth, score, labels=range(120)))


def test_probabilities_of_zero_and_one_are_miscalibration_and_no_column_gets_their_gain():
    sample = development.make_binary()(np.random.default_rng(0), 4000, 0)
    votes = np.random.default_rng(1).binomial(8, sample.options["score"]) / 8
    first, *others = list_errors(calipers.evaluate(sample.frame, truth=sample.options["truth"], score=votes))
    assert (first.code, first.columns) == ("poor_calibration", []) and first.gain.relative > 0.2
    impossible_count = (votes == 1 - sample.options["truth"]).sum()
    assert first.message.endswith(f"gives the true class a probability of 0 in {impossible_count} rows.")
    assert all(finding.gain.relative < 0.1 for finding in others)


def test_a_default_value_among_the_predictions_is_named():
    columns, mean, truth = draw_prices(3000)
    has_failed = np.random.default_rng(1).random(3000) < 0.03
    (finding,) = list_errors(calipers.evaluate(columns, truth=truth, prediction=np.where(has_failed, 0, mean)))
    assert finding.cause == "fallback_value" and finding.gain.low > 0
    assert finding.message.startswith(f"The prediction is exactly 0 in {has_failed.sum()} rows")


@pytest.mark.parametrize(("factor", "error_count"), [(1, 0), (0.5, 1)])
def test_fractional_predictions_of_counts_are_judged_as_means(factor, error_count):
    rng = np.random.default_rng(0)
    rate = rng.gamma(4, 0.1, 4000)
    report = calipers.evaluate(truth=rng.poisson(rate), prediction=factor * rate, task="regression")
    assert len(list_errors(report)) == error_count


def test_a_median_is_no_defect_but_a_user_of_the_mean_is_told():
    rng = np.random.default_rng(0)
    median = rng.lognormal(4, 0.3, 4000)
    report = calipers.evaluate(truth=median * rng.lognormal(0, 0.7, 4000), prediction=median, metrics="rmse")
    assert list_errors(report) == [] and "fit the median of a skewed truth" in report.verdict


@pytest.mark.parametrize(
    ("kind", "phrase"), [("shuffled", "unrelated to the truth"), ("constant", "same in every row")]
)
def test_useless_predictions_are_one_defect(kind, phrase):
    columns, mean, truth = draw_prices(3000)
    prediction = mean[::-1] if kind == "shuffled" else np.full(3000, 938.1)
    (finding,) = list_errors(calipers.evaluate(columns, truth=truth, prediction=prediction))
    assert finding.cause == "no_association" and phrase in finding.message


def test_reversed_scores_are_one_defect():
    sample = development.make_binary()(np.random.default_rng(0), 3000, 0)
    report = calipers.evaluate(sample.frame, truth=sample.options["truth"], score=1 - sample.options["score"])
    assert report.diagnosis.defects == ["scores_reversed"]


@pytest.mark.parametrize("shape", [np.square, lambda values: np.sin(3 * values)])
def test_a_missing_curve_is_one_unused_feature(shape):
    rng = np.random.default_rng(0)
    hour, signal = rng.uniform(-2, 2, 5000), rng.normal(size=5000)
    data = {
        "load": hour,
        "truth": signal + shape(hour) + 0.3 * rng.normal(size=5000),
        "prediction": signal + 0.1 * hour + shape(hour).mean(),
    }
    assert [(finding.cause, finding.columns) for finding in list_errors(calipers.evaluate(data))] == [
        ("unused_feature", ["load"])
    ]


def test_a_column_that_is_set_only_for_positives_is_a_warning_of_leakage():
    sample = development.make_binary()(np.random.default_rng(0), 4000, 0)
    has_refund = (sample.options["truth"] == 1) & (np.random.default_rng(1).random(4000) < 0.2)
    report = calipers.evaluate(sample.frame.with_columns(refund=has_refund), **sample.options)
    assert list_errors(report) == [] and (report.findings[0].code, report.findings[0].columns) == (
        "leakage",
        ["refund"],
    )


def test_a_few_mistyped_truths_are_named_although_mae_is_primary():
    columns, mean, truth = draw_prices(3000)
    truth[:6] = 10_000 + np.arange(6)
    report = calipers.evaluate(columns, truth=truth, prediction=mean)
    assert report.primary == "mae" and report.findings[0].cause == "extreme_rows" and "RMSE is" in report.verdict


@pytest.mark.parametrize(("change", "cause"), [("renamed", "unseen_category"), ("null", "null_feature")])
def test_an_input_that_is_unlike_in_training_is_named(change, cause):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"purpose": rng.choice(["car", "home", "study"], 8000), "debt": rng.normal(size=8000)})
    y = (rng.random(8000) < expit(1.5 * (X["purpose"] == "study") + X["debt"] - 1)) * 1
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["purpose"]), (SimpleImputer(), ["debt"])
    )
    model = make_pipeline(encoder, LogisticRegression()).fit(X[:4000], y[:4000])
    test = X[4000:].replace({"study": "Study"}) if change == "renamed" else X[4000:].assign(debt=np.nan)
    report = calipers.evaluate_model(model, test, y[4000:], train=(X[:4000], y[:4000]))
    assert (report.findings[0].severity, report.findings[0].cause) == ("error", cause)
    assert {"overfitting", "feature_shift", "linear_is_better"}.isdisjoint(finding.code for finding in report.findings)


def test_a_strong_feature_that_is_named_a_score_is_searched():
    rng = np.random.default_rng(0)
    credit, other = rng.normal(size=(2, 3000))
    score = expit(-2 * credit + 0.4 * other)
    data = {"credit_score": 650 + 60 * credit, "truth": rng.random(3000) < score, "probability": score}
    assert calipers.evaluate(data).to_dict()["search"]["columns"] == ["credit_score"]


def test_a_bias_against_the_direction_of_skew_is_found():
    rng = np.random.default_rng(0)
    group, mean = rng.integers(0, 3, 5000), rng.uniform(50, 100, 5000)
    data = {"group": group, "truth": mean * rng.gamma(2, 0.5, 5000), "prediction": mean / (1 + 0.25 * (group == 1))}
    assert calipers.evaluate(data).findings[0].where == {"group": 1}


@pytest.mark.parametrize(("is_rescaled", "cause"), [(True, "rescaled_feature"), (False, "offset")])
def test_a_slight_change_of_scale_is_the_cause_only_if_it_accounts_for_the_bias(is_rescaled, cause):
    rng = np.random.default_rng(0)
    is_uk, true_distance = rng.random(4000) < 0.2, rng.lognormal(3, 0.3, 4000)
    distance, load = true_distance / np.where(is_uk, 1.6, 1), rng.normal(0, 10, 4000)
    truth = load + (true_distance if is_rescaled else distance - 7 * is_uk) + rng.normal(0, 8, 4000)
    data = {"country": np.where(is_uk, "UK", "DE"), "distance": distance, "truth": truth, "prediction": load + distance}
    assert calipers.evaluate(data).findings[0].cause == cause


def test_an_unused_feature_has_its_strongest_slice_as_evidence():
    report, _ = evaluate_sample(development.make_regression(development.underuse_feature), 1.0)
    (line,) = (line for line in report.to_markdown().splitlines() if line.endswith("(unused_feature)"))
    assert "Evidence: Weak slices" in line

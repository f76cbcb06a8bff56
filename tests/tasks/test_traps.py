"""Small inputs on which well-known tools give incorrect results."""

import math

import numpy as np
import pytest
from pytest import approx

import calipers
from calipers import InputError, evaluate, metrics


def get_finding_codes(report):
    return {finding.code for finding in report.findings}


def get_metric_values(report):
    return {name: estimate.value for name, estimate in report.metrics.items()}


def is_undefined(estimate, reason):
    return math.isnan(estimate.value) and reason in estimate.note


@pytest.mark.parametrize("dtype", [np.int8, np.int32, bool])
def test_large_counts_do_not_overflow(dtype):
    counts = [90000, 10000, 10000, 90000]
    truth, prediction = (np.repeat(labels, counts).astype(dtype) for labels in ([0, 0, 1, 1], [0, 1, 0, 1]))
    assert metrics.mcc(truth, prediction) == approx(4 / 5, abs=1e-15)
    assert metrics.ari(truth, prediction) == approx(355551 / 555550, abs=1e-14)


def test_unsigned_errors_do_not_wrap():
    truth, prediction = np.uint8([3, 200]), np.uint8([5, 100])
    assert (metrics.mae(truth, prediction), metrics.max_error(truth, prediction)) == (51, 100)
    actual = get_metric_values(evaluate(truth=truth, prediction=prediction))
    assert (actual["mae"], actual["max_error"]) == (51, 100)


def test_float32_is_summed_in_float64():
    errors = np.full(2_000_000, 0.1, np.float32)
    assert metrics.mae(np.zeros_like(errors), errors) == approx(0.10000000149, abs=1e-11)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_log_loss_clips_equally_for_every_dtype(dtype):
    estimate = evaluate(truth=[1, 0], score=np.zeros(2, dtype)).metrics["log_loss"]
    assert estimate.value == approx(52 * math.log(2) / 2)
    assert "1 row" in estimate.note


def test_tied_scores():
    assert metrics.roc_auc([1, 0, 0, 0], [0.5] * 4) == 1 / 2
    assert metrics.average_precision([1, 0, 0, 0], [0.5] * 4) == 1 / 4
    for label in range(3):
        assert metrics.top_k_accuracy([label], [[1 / 3] * 3], k=1, labels=[0, 1, 2]) == approx(1 / 3)


def test_the_positive_class_is_never_inferred():
    data = {"label": ["fraud", "fraud", "ok", "ok"], "score": [0.9, 0.8, 0.2, 0.1]}
    with pytest.raises(InputError, match="positive"):
        evaluate(data)
    with pytest.raises(InputError, match="pos_label="):
        metrics.roc_auc(*data.values())
    with pytest.raises(InputError, match="pos_label"):
        metrics.f1(data["label"], data["label"])
    assert evaluate(data, positive="fraud").metrics["roc_auc"].value == 1
    assert metrics.roc_auc(*data.values(), pos_label="fraud") == 1


def test_class_labels_align_with_their_metrics():
    report = evaluate(truth=["spam", "ham", "ham", "ham"], prediction=["ham"] * 4)
    spam = next(entry for entry in report.to_dict()["classes"] if entry["label"] == "spam")
    assert (spam["support"], spam["metrics"]["recall"]["value"]) == (1, 0)
    assert is_undefined(report.metrics["f1"], "positive")


def test_a_class_that_is_only_declared_is_not_averaged():
    assert evaluate(truth=[0, 1], prediction=[0, 1], labels=[0, 1, 2]).metrics["f1_macro"].value == 1
    actual = get_metric_values(evaluate(truth=[0, 1], score=[[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]]))
    assert (actual["f1_macro"], actual["roc_auc_macro"], actual["roc_auc_ovo"]) == (1, 1, 1)


def test_an_unseen_predicted_label_does_not_lower_the_macro_average():
    report = evaluate(truth=[0, 0, 1, 1, 2, 2], prediction=[0, 0, 1, 1, 2, 7])
    assert report.metrics["f1_macro"].value == approx((1 + 1 + 2 / 3) / 3)
    assert "0.6667" in report.metrics["f1_macro"].note
    assert "unseen_label" in get_finding_codes(report)


def test_an_unseen_predicted_label_is_not_a_true_negative():
    actual = get_metric_values(evaluate(truth=["no", "no", "yes", "yes"], prediction=["no", "unsure", "yes", "yes"]))
    assert (actual["accuracy"], actual["specificity"], actual["fpr"], actual["f1"]) == (0.75, 0.5, 0, 1)


def test_undefined_is_not_zero():
    one_class = evaluate(truth=[0, 0, 0], score=[0.1, 0.2, 0.7]).metrics
    assert is_undefined(one_class["average_precision"], "no positives")
    assert is_undefined(one_class["recall"], "no positives")
    assert is_undefined(one_class["roc_auc"], "one class")
    assert is_undefined(evaluate(truth=[0, 0, 1, 1], prediction=[1] * 4).metrics["mcc"], "constant")
    assert math.isnan(metrics.mcc([0, 0, 1, 1], [1] * 4, sample_weight=[0.1, 0.7, 0.3, 0.9]))
    assert is_undefined(evaluate(truth=[0.1] * 3, prediction=[0.1, 0.2, 0.3]).metrics["r2"], "constant")
    assert math.isnan(metrics.pearson([1, 2, 3], [0.1] * 3))
    assert math.isnan(metrics.spearman([1, 2, 3], [0.1] * 3))


def test_logits_rank_but_are_not_probabilities():
    report = evaluate(truth=[0, 1, 0, 1], score=[40, 42, 41, 43])
    assert (report.primary, report.metrics["roc_auc"].value) == ("roc_auc", 1)
    assert all(is_undefined(report.metrics[name], "not probabilities") for name in ("log_loss", "brier", "ece"))
    assert is_undefined(report.metrics["accuracy"], "threshold")


def test_rounding_error_is_tolerated_but_invalid_probability_sums_are_not():
    assert metrics.brier([1, 0], [1.00001, 0.0]) == 0
    assert metrics.log_loss([0, 1, 2], [[0.33, 0.33, 0.33]] * 3) == approx(-math.log(0.33))
    report = evaluate(truth=[0, 1, 2], score=[[1, 0, 0], [1, 1, 1], [1, 1, 1]])
    assert is_undefined(report.metrics["log_loss"], "row 1")


def test_hard_labels_as_scores_get_a_finding():
    assert "hard_labels" in get_finding_codes(evaluate(truth=[0, 0, 1, 1], score=[0, 1, 1, 1]))


def test_f1_is_of_the_pooled_counts():
    assert metrics.f1([1, 1, 1, 1], [1, 0, 0, 0]) == approx(2 / 5)


def test_probability_one_is_in_the_last_bin():
    assert metrics.ece([1, 0], [0.92, 1]) == approx(0.46)


def test_zero_targets_are_excluded_from_mape():
    actual = evaluate(truth=[0, 10], prediction=[1, 10], task="regression").metrics
    assert (actual["mape"].value, actual["wape"].value) == (0, approx(1 / 10))
    assert "1 zero target" in actual["mape"].note


def test_a_column_vector_is_a_vector():
    truth = np.array([1.5, 2.5, 4.5])
    assert metrics.mse(truth, truth[:, None]) == 0
    assert evaluate(truth=truth[:, None], prediction=truth).metrics["mse"].value == 0


@pytest.mark.parametrize(
    ("roles", "expected_fragments"),
    [
        ({"prediction": [1, 0, 1], "weight": [-1, 3, 3]}, ["negative", "row 0", "-1"]),
        ({"prediction": [1, 0, 1], "weight": [0, 0, 0]}, ["weight zero"]),
        ({"score": [0.1, np.nan, 0.3]}, ["row 1", "1 row", "drop_missing"]),
        ({"score": [0.1, 0.2, np.inf]}, ["row 2", "finite"]),
        ({"prediction": [1, None, 0]}, ["row 1", "missing"]),
        ({"score": [0.1, 0.2, 0.3, 0.4]}, ["3 rows", "4"]),
    ],
)
def test_errors_identify_invalid_values(roles, expected_fragments):
    with pytest.raises(InputError) as error:
        evaluate(truth=[1, 0, 0], **roles)
    assert all(fragment in str(error.value) for fragment in expected_fragments)
    function = metrics.roc_auc if "score" in roles else metrics.accuracy
    with pytest.raises(InputError, match=expected_fragments[0]):
        function([1, 0, 0], *roles.values())


@pytest.mark.parametrize("name", ["mae", "r2", "mape", "median_ae", "max_error", "spearman", "pinball", "bias"])
@pytest.mark.parametrize("non_finite", [np.nan, np.inf, -np.inf])
def test_regression_functions_reject_non_finite_values(name, non_finite):
    for arguments in (([0, 1, 2], [non_finite, 1, 2]), ([non_finite, 1, 2], [0, 1, 2])):
        with pytest.raises(InputError, match="row 0"):
            getattr(metrics, name)(*arguments)


def test_none_is_a_label_and_na_is_missing(tmp_path):
    path = tmp_path / "words.csv"
    path.write_text("label,pred,region\nNone,None,NA\nsome,None,EU\nsome,some,NA\n")
    assert [(entry["label"], entry["support"]) for entry in evaluate(path).to_dict()["classes"]] == [
        ("None", 1),
        ("some", 2),
    ]
    path.write_text("label,pred\nspam,spam\nNA,ham\nham,ham\n")
    with pytest.raises(InputError, match=r"line 3.*drop_missing.*keep_na"):
        evaluate(path)
    assert evaluate(path, keep_na=True).task == "multiclass"
    dropped = evaluate(path, drop_missing=True)
    assert (dropped.rows, "dropped_rows" in get_finding_codes(dropped)) == (2, True)


def test_a_perfect_sample_has_an_interval():
    report = evaluate(truth=[0, 1] * 10, score=[0.1, 0.9] * 10)
    assert (report.metrics["accuracy"].low, report.metrics["accuracy"].high) == (approx(0.839, abs=1e-3), 1)
    for name in ("f1", "mcc", "roc_auc", "average_precision", "kappa", "balanced_accuracy"):
        assert 0.5 < report.metrics[name].low < 0.95
    # Up to 16% of rows could be in the wrong cluster, and ARI is then (1 - 2 * 0.16)^2.
    ari = evaluate(truth=[0, 1] * 10, prediction=[1, 0] * 10, task="clustering").metrics["ari"]
    assert ari.low == approx(0.46, abs=0.15)


def test_the_lowest_class_is_not_called_weakest_without_evidence():
    def get_lowest_recall(repeat_count):
        truth, prediction = ["a"] * 18 + ["b"] * 12, ["a"] * 16 + ["b"] * 13 + ["a"]
        report = calipers.evaluate(truth=truth * repeat_count, prediction=prediction * repeat_count)
        return report.to_dict()["lowest_recall"], report.verdict

    small_sample, verdict = get_lowest_recall(1)
    assert small_sample == {"label": "a", "distinguishable": False, "indistinguishable_from": ["b"]}
    assert "not significantly below class `b`" in verdict
    large_sample, verdict = get_lowest_recall(200)
    assert large_sample["distinguishable"]
    assert "Class `a` has the lowest recall, 0.889" in verdict

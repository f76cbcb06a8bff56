"""Baselines, metric selection, thresholds, curves and findings."""

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics as sk

import calipers
from calipers import InputError, evaluate
from simulations import scenarios


def generate_roles(scenario, row_count=3000, seed=0):
    return scenario(np.random.default_rng(seed), row_count)


def get_finding_codes(report):
    return {finding.code for finding in report.findings}


def get_baseline_estimate(report, name, field="metrics"):
    return calipers.Estimate(**report.to_dict()["baseline"][field][name])


def test_classification_baseline_uses_the_majority_class_and_the_priors():
    roles = generate_roles(scenarios.make_binary_sampler(rate=0.3))
    report, rate = evaluate(**roles), roles["truth"].mean()
    expected = {"accuracy": 1 - rate, "roc_auc": 0.5, "average_precision": rate, "brier": rate * (1 - rate), "f1": 0}
    for name, value in expected.items():
        assert get_baseline_estimate(report, name).value == approx(value)
        delta = get_baseline_estimate(report, name, "delta")
        assert delta.low < delta.value == approx(report.metrics[name].value - value)


def test_regression_baseline_is_the_optimal_constant_for_each_metric():
    roles = generate_roles(scenarios.make_regression_sampler())
    truth = np.exp(roles["truth"])
    report = evaluate(truth=truth, prediction=np.exp(roles["prediction"]), quantile=0.9)
    assert report.primary == "pinball_0.9"
    assert get_baseline_estimate(report, "rmse").value == approx(truth.std())
    assert get_baseline_estimate(report, "mae").value == approx(abs(truth - np.median(truth)).mean())
    min_loss = min(sk.mean_pinball_loss(truth, np.full(3000, q), alpha=0.9) for q in np.sort(truth)[2695:2705])
    assert get_baseline_estimate(report, "pinball_0.9").value == approx(min_loss)


def test_clustering_baseline_is_the_mean_over_shuffled_clusters():
    roles, random = generate_roles(scenarios.make_clustering_sampler(5), 60), np.random.default_rng(1)
    report = evaluate(**roles)
    assert (get_baseline_estimate(report, "ari").value, get_baseline_estimate(report, "ami").value) == (0, 0)
    for name in ("rand", "nmi"):
        shuffled = [
            getattr(calipers.metrics, name)(roles["truth"], random.permutation(roles["prediction"])) for _ in range(500)
        ]
        assert get_baseline_estimate(report, name).value == approx(np.mean(shuffled), abs=0.005)


@pytest.mark.parametrize(
    ("scenario", "options", "primary"),
    [
        (scenarios.make_binary_sampler(), {}, "accuracy"),
        (scenarios.make_binary_sampler(rate=0.25), {}, "f1_macro"),
        (scenarios.make_binary_sampler(rate=0.02), {}, "average_precision"),
        (scenarios.make_binary_sampler(), {"priority": "recall"}, "recall"),
        (scenarios.make_multiclass_sampler(), {"priority": "precision"}, "precision_macro"),
        (scenarios.make_multiclass_sampler(), {}, "f1_macro"),
        (scenarios.make_multilabel_sampler(), {}, "f1_macro"),
        (scenarios.make_regression_sampler(), {}, "rmse"),
        (scenarios.make_regression_sampler(), {"metrics": ["mape", "r2"]}, "mape"),
        (scenarios.make_clustering_sampler(), {}, "ari"),
    ],
)
def test_the_primary_metric_is_selected_from_the_data(scenario, options, primary):
    assert evaluate(**generate_roles(scenario), **options).primary == primary


def test_a_calibrated_model_has_no_findings():
    assert get_finding_codes(evaluate(**generate_roles(scenarios.make_binary_sampler(overconfidence=1)))) == set()


def test_findings():
    calibrated = generate_roles(scenarios.make_binary_sampler(overconfidence=1))
    truth, score = calibrated.values()
    multiclass, regression = (
        generate_roles(scenarios.make_multiclass_sampler()),
        generate_roles(scenarios.make_regression_sampler()),
    )
    ids = np.arange(3000)
    expected = {
        "imbalanced": generate_roles(scenarios.make_binary_sampler(rate=0.05)),
        "no_better_than_baseline": {"truth": truth, "score": score[::-1]},
        "few_rows": generate_roles(scenarios.make_binary_sampler(), 999),
        "poor_calibration": generate_roles(scenarios.make_binary_sampler(overconfidence=3)),
        "suspiciously_perfect": {"truth": truth, "prediction": truth},
        "scores_reversed": {"truth": truth, "score": 1 - score},
        "scores_permuted": {**multiclass, "score": multiclass["score"][:, ::-1]},
        "weak_class": {**calibrated, "threshold": 0.8},
        "biased": {**regression, "prediction": regression["prediction"] + 1},
        "uneven_errors": {role: np.exp(values) for role, values in regression.items()},
        "rare_classes": {"truth": ids // 2, "prediction": ids // 2, "task": "multiclass"},
        "case_variants": {"truth": ["C", "c"], "prediction": ["C", "c"]},
        "possible_unit": {"data": {**calibrated, "patient_id": ids // 5}},
        "possible_weight": {"data": {**calibrated, "weight": score}},
    }
    for code, options in expected.items():
        assert code in get_finding_codes(evaluate(**options))


def test_confusions_have_a_direction():
    pair_counts = {"aa": 90, "bb": 90, "cc": 90, "dd": 90, "ab": 30, "ba": 25, "cd": 40, "dc": 1, "ac": 2}
    truth, prediction = (
        np.repeat([pair[index] for pair in pair_counts], list(pair_counts.values())) for index in (0, 1)
    )
    report = evaluate(truth=truth, prediction=prediction)
    confusion = report.to_dict()["confusion"]
    assert confusion["counts"] == sk.confusion_matrix(truth, prediction).tolist()
    np.testing.assert_allclose(confusion["normalised"], sk.confusion_matrix(truth, prediction, normalize="true"))
    pairs = [
        (pair["truth"] + pair["predicted"], pair["count"], pair["reverse"], pair["direction"])
        for pair in confusion["pairs"]
    ]
    assert pairs == [("ab", 30, 25, "mutual"), ("cd", 40, 1, "one-way"), ("ac", 2, 0, "unclear")]
    assert "between `a` and `b` does not matter, merge them" in next(
        finding.remedy for finding in report.findings if finding.code == "mutual_confusion"
    )


def test_a_large_confusion_matrix_is_truncated_to_the_most_confused_classes():
    truth = np.arange(30_000) % 3000
    confusion = evaluate(truth=truth, prediction=np.where(truth == 2500, 17, truth), task="multiclass").to_dict()[
        "confusion"
    ]
    assert (confusion["whole"], confusion["labels"][:2], confusion["counts"][0][:2]) == (False, [2500, 17], [0, 10])


@pytest.mark.parametrize("weighted", [False, True])
def test_curves_are_exact_at_their_points_and_preserve_the_area(weighted):
    roles = generate_roles(
        scenarios.add_weights(scenarios.make_binary_sampler(rate=0.1))
        if weighted
        else scenarios.make_binary_sampler(rate=0.1),
        20_000,
    )
    report = evaluate(**roles)
    (curve,) = report.to_dict()["curves"]
    assert len(curve["threshold"]) < 1000
    for index in (1, 50, 400):
        confusion_matrix = sk.confusion_matrix(
            roles["truth"], roles["score"] >= curve["threshold"][index], sample_weight=roles.get("weight")
        )
        assert [curve["fp"][index], curve["tp"][index]] == approx(confusion_matrix[:, 1])
    assert np.trapezoid(curve["tpr"], curve["fpr"]) == approx(report.metrics["roc_auc"].value, abs=5e-4)


def test_reliability_equals_scikit_learn():
    from sklearn.calibration import calibration_curve

    roles = generate_roles(scenarios.make_binary_sampler())
    bins = evaluate(**roles).to_dict()["calibration"]["bins"]
    observed, mean_probability = calibration_curve(roles["truth"], roles["score"], n_bins=10, strategy="uniform")
    np.testing.assert_allclose(
        [[b["observed"]["value"], b["stated"]] for b in bins], np.column_stack([observed, mean_probability])
    )


def test_residuals():
    (target,) = evaluate(
        truth=[1.0, 2, 3, 4], prediction=[1.5, 9, 1, 4], weight=[0, 1, 1, 1], task="regression"
    ).to_dict()["residuals"]
    assert (target["largest_over"], target["largest_under"]) == ({"row": 1, "error": 7}, {"row": 2, "error": -2})
    assert (target["mean"]["value"], target["spread"]["value"]) == approx((5 / 3, np.std([7, -2, 0])))


def test_pair_counts_and_contingency():
    roles = generate_roles(scenarios.make_clustering_sampler(), 200)
    clusters, labelings = evaluate(**roles).to_dict()["clusters"], (roles["truth"], roles["prediction"])
    assert list(clusters["pairs"].values()) == (sk.pair_confusion_matrix(*labelings).ravel()[::-1] // 2).tolist()
    assert clusters["contingency"]["counts"] == sk.cluster.contingency_matrix(*labelings).tolist()


class TestThreshold:
    roles = generate_roles(scenarios.make_binary_sampler(rate=0.3), 400)

    def find_best_threshold(self, objective):
        candidates = np.unique(self.roles["score"])[::-1]
        return max(
            candidates, key=lambda threshold: objective(self.roles["truth"] == 1, self.roles["score"] >= threshold)
        )

    @pytest.mark.parametrize(
        ("rule", "objective"),
        [
            ("f1", lambda truth, prediction: (truth & prediction).sum() / (truth.sum() + prediction.sum())),
            ("recall=0.9", lambda truth, prediction: truth[prediction].mean() * (prediction[truth].mean() >= 0.9)),
            (
                "precision >= 0.8",
                lambda truth, prediction: prediction[truth].mean() * (truth[prediction].mean() >= 0.8),
            ),
            (
                "cost:fn=5,fp=1",
                lambda truth, prediction: -5 * (truth & ~prediction).sum() - (~truth & prediction).sum(),
            ),
        ],
    )
    def test_the_selected_threshold_equals_an_exhaustive_search(self, rule, objective):
        assert evaluate(**self.roles, threshold=rule).threshold == self.find_best_threshold(objective)

    def test_a_score_that_equals_the_threshold_is_positive(self):
        assert evaluate(truth=[0, 1], score=[2, 3], threshold=3).metrics["accuracy"].value == 1

    def test_the_reported_cost_has_no_selection_bias(self):
        """With equal costs and random scores, the expected cost of every threshold is 0.5."""
        reported_costs, in_sample_costs = [], []
        for seed in range(60):
            roles = generate_roles(scenarios.make_binary_sampler(auc=0.5), 60, seed)
            roles["score"] = np.random.default_rng(seed + 100).random(60)
            report = evaluate(**roles, threshold="cost:fp=1,fn=1")
            reported_costs.append(report.metrics["cost"].value)
            in_sample_costs.append(np.mean((roles["score"] >= report.threshold) != roles["truth"]))
        assert np.mean(in_sample_costs) < 0.44
        assert np.mean(reported_costs) == approx(0.5, abs=0.03)

    @pytest.mark.parametrize(
        ("rule", "message"),
        [("best", "not understood"), ("recall=90", "not understood"), ("precision=0.9", "No threshold")],
    )
    def test_invalid_threshold_rules_are_rejected(self, rule, message):
        with pytest.raises(InputError, match=message):
            evaluate(truth=[1, 0, 1, 0], score=[0.1, 0.9, 0.2, 0.8], threshold=rule)


class TestCustomMetrics:
    def test_a_custom_metric_interval_approximates_the_built_in_interval(self):
        def compute_mae(y_true, y_pred, sample_weight=None):
            return np.average(abs(y_true - y_pred), weights=sample_weight)

        roles = generate_roles(scenarios.add_weights(scenarios.add_units(scenarios.make_regression_sampler())))
        custom, built_in = evaluate(**roles, metrics=[compute_mae, "mae"]).metrics.values()
        assert custom.value == approx(built_in.value)
        assert custom.high - custom.low == approx(built_in.high - built_in.low, rel=0.15)

    def test_labels_and_scores_are_passed_unchanged(self):
        custom_metrics = {
            "spam": lambda truth, prediction: np.mean(prediction == "spam"),
            "mean": lambda y_true, y_score: y_score.mean(),
        }
        report = evaluate(
            truth=["spam", "ham"] * 2, score=[0.9, 0.1, 0.3, 0.3], positive="spam", metrics=custom_metrics
        )
        assert [estimate.value for estimate in report.metrics.values()] == approx([0.25, 0.4])

    def test_weights_are_never_ignored(self):
        with pytest.raises(InputError, match="sample_weight"):
            evaluate(truth=[0, 1], prediction=[0, 1], weight=[1, 2], metrics=lambda truth, prediction: 1.0)


def test_the_frame_contains_every_estimate():
    report = evaluate(**generate_roles(scenarios.make_multiclass_sampler()))
    frame = report.frame()
    assert set(frame["scope"]) == {"overall", "baseline", "over_baseline", "class", "gain", "total_gain"}
    overall = frame.filter(scope="overall")
    assert dict(zip(overall["metric"], overall["low"], strict=True)) == {
        name: estimate.low for name, estimate in report.metrics.items()
    }


def test_errors_that_differ_only_by_rounding():
    assert evaluate(truth=[0.1, 0.2, 0.3, 0.4], prediction=[0.2, 0.3, 0.4, 0.5]).metrics["mae"].value == approx(0.1)


def test_one_unit_gives_no_interval_and_no_weak_class_finding():
    report = evaluate(**generate_roles(scenarios.make_binary_sampler()), threshold=0.9, unit=np.zeros(3000))
    assert "weak_class" not in get_finding_codes(report)
    assert "one independent unit" in report.metrics["accuracy"].note


def test_weighted_counts_are_labelled_as_weighted():
    assert "by weight" in str(evaluate(truth=[0, 1, 1], prediction=[0, 1, 0], weight=[1, 2, 3]))

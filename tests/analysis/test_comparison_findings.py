"""The candidate against the previous, the best and the first model."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import average_precision_score

import calipers
from calipers import compare
from simulations import regressions

ROW_COUNT = 4000
COLUMNS = regressions.make_columns(np.random.default_rng(1), ROW_COUNT)
IS_IN_SLICE = COLUMNS["region"] == "d"


def compare_versions(accuracies, columns=COLUMNS, **options):
    """Compare the models v1, v2 and so on. An accuracy is a number, or an array with one for each row."""
    random = np.random.default_rng(0)
    truth = random.integers(0, 2, ROW_COUNT)
    models = {f"v{n}": truth ^ (random.random(ROW_COUNT) > accuracy) for n, accuracy in enumerate(accuracies, 1)}
    frame = pl.DataFrame({"truth": truth, **models, **columns})
    return frame, compare(frame, prediction=list(models), **options)


def get_findings(report, code):
    return [finding for finding in report.findings if finding.code == code]


def test_a_regression_from_the_ninth_of_ten_versions_is_stated_first():
    frame, report = compare_versions([*np.linspace(0.7, 0.9, 9), 0.85])
    finding = report.findings[0]
    assert (finding.code, finding.severity, finding.remedy) == ("candidate_worse", "error", "Keep `v9`.")
    assert report.to_dict()["verdict"][0].startswith("`v10` is worse than `v9` (the previous and best model) on accu")
    errors = {name: (frame[name] != frame["truth"]).mean() for name in ("v9", "v10")}
    assert (finding.gain.metric, finding.gain.value) == ("accuracy", approx(errors["v10"] - errors["v9"]))
    assert finding.gain.low < 0.05 < finding.gain.high
    assert finding.gain.relative == approx(1 - errors["v9"] / errors["v10"])
    assert report.to_dict()["changes"]["a"] == "v1"


def test_the_candidate_is_checked_against_the_best_model():
    _, report = compare_versions([0.7, 0.9, 0.75, 0.85])
    (finding,) = get_findings(report, "candidate_worse")
    assert finding.message.startswith("`v4` is worse than `v2` (the best model)")
    roles = [model.get("check", {}).get("roles") for model in report.to_dict()["models"]]
    assert roles == [["first"], ["best"], ["previous"], None]


def test_a_slice_is_checked_against_the_previous_model(tmp_path):
    frame, report = compare_versions([0.6, 0.85, np.where(IS_IN_SLICE, 0.65, 0.92)])
    (finding,) = get_findings(report, "slice_got_worse")
    assert (finding.severity, finding.where, finding.columns) == ("error", {"region": "d"}, ["region"])
    assert finding.message.startswith("`v3` is worse than `v2` (the previous model) for `region = d`")
    mixed_accuracy = (np.where(IS_IN_SLICE, frame["v2"], frame["v3"]) == frame["truth"].to_numpy()).mean()
    assert finding.gain.value == approx(mixed_accuracy - report.metrics["accuracy"].value)
    assert report.to_dict()["changes"]["worse_slices"] == []
    report.save(tmp_path / "report.json")
    assert "Slices with worse accuracy" in calipers.load(tmp_path / "report.json").to_markdown()


def test_an_overall_regression_names_a_slice_only_if_it_is_concentrated_there():
    _, concentrated = compare_versions([0.9, np.where(IS_IN_SLICE, 0.55, 0.89)])
    (finding,) = get_findings(concentrated, "slice_got_worse")
    assert finding.message.startswith("The regression from `v1` is concentrated in `region = d`")
    _, uniform = compare_versions([0.9, 0.8])
    assert get_findings(uniform, "candidate_worse")
    assert not get_findings(uniform, "slice_got_worse")


@pytest.mark.parametrize(
    ("columns", "options", "reason"),
    [
        ({}, {}, "the data has no column to slice by"),
        (COLUMNS, {"search": False}, "the search is off and no slice is named"),
    ],
)
def test_unchecked_slices_are_reported_as_skipped(columns, options, reason):
    _, report = compare_versions([0.8, 0.85], columns, **options)
    assert f"Slices were not checked, because {reason}" in report.to_markdown()
    assert f"{reason}, so slices were not checked for regressions" in report.to_dict()["diagnosis"]["skipped"]


def test_checked_slices_without_a_regression_are_counted():
    _, report = compare_versions([0.8, 0.85], slices="region", search=False)
    assert "No slice is significantly worse (4 tested)." in report.to_markdown()
    assert not any("regressions" in reason for reason in report.to_dict()["diagnosis"]["skipped"])


def test_slices_are_judged_by_the_costs_of_the_user():
    """In region c the new model has more errors at a lower cost, and in region d fewer errors at a higher cost."""
    random, region = np.random.default_rng(0), np.repeat(list("acd"), 3000)
    truth = random.random(len(region)) < 0.2
    scores = {}
    for name, cautious_region in (("old", "d"), ("new", "c")):
        is_cautious = region == cautious_region
        positive_rate = np.where(truth, np.where(is_cautious, 0.98, 0.8), np.where(is_cautious, 0.3, 0.02))
        scores[name] = np.where(random.random(len(region)) < positive_rate, 0.9, 0.01)
    data = {"truth": truth, "region": region, **scores}
    by_errors, by_cost = (
        compare(data, score=["old", "new"], slices="region", **options).to_dict()["changes"]["worse_slices"]
        for options in ({"metrics": "accuracy"}, {"threshold": "cost:fp=1,fn=20"})
    )
    assert [entry["where"] for entry in by_errors] == [{"region": "c"}]
    assert [entry["where"] for entry in by_cost] == [{"region": "d"}]
    costs = ((scores["new"] > 0.5) != truth) * np.where(truth, 20, 1)
    assert by_cost[0]["change"]["after"]["value"] == approx(costs[region == "d"].mean())


def test_a_worse_ranking_is_found_where_no_predicted_label_changes():
    random = np.random.default_rng(0)
    region = random.choice(list("abcd"), 20_000)
    old = 0.45 / (1 + np.exp(-random.normal(-3.5, 2, len(region))))
    truth, new = random.random(len(region)) < old, np.where(region == "d", random.permutation(old), old)
    report = compare({"truth": truth, "old": old, "new": new, "region": region}, score=["old", "new"])
    (finding,) = get_findings(report, "slice_got_worse")
    assert (finding.where, finding.gain.metric) == ({"region": "d"}, "average_precision")
    assert finding.gain.value == approx(average_precision_score(truth, old) - average_precision_score(truth, new))


def test_intervals_of_equal_models_allow_for_the_selection_of_their_thresholds():
    random, differences = np.random.default_rng(0), []
    options = {"threshold": "recall=0.8", "metrics": "precision", "search": False}
    for _ in range(15):
        _, section = regressions.compare_tables(regressions.draw_models(random, 2000, 2, "rare"), **options)
        differences.append(section.fields["comparisons"][0].difference)
    assert sum(difference.low <= 0 <= difference.high for difference in differences) >= 13
    assert sum(difference.method == "paired jackknife, widened" for difference in differences) >= 13


@pytest.mark.parametrize("name", ["equal models: 2, accuracy", "equal models: 10, RMSE"])
def test_equal_models_rarely_get_an_error(name):
    assert regressions.compute_rates(name, 60)["error"] <= 0.1

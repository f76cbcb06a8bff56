"""Named slices, weak slice search, and fairness."""

import datetime
import os
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fairlearn import metrics as fairlearn_metrics
from pytest import approx
from sklearn import metrics as sk
from task_samples import list_samplers

from calipers import InputError, evaluate
from calipers.kernels.counting import sum_columns_by_key
from simulations import claims, scenarios


def generate_data(scenario=None, row_count=3000, seed=0):
    random = np.random.default_rng(seed)
    return {
        **(scenario or scenarios.make_binary_sampler(rate=0.4))(random, row_count),
        **claims.make_noise_columns(random, row_count),
    }


def index_by_name(entries):
    return {entry["name"]: entry for entry in entries}


@pytest.mark.parametrize("weighted", [False, True])
def test_slices_and_gaps_equal_fairlearn(weighted):
    data = generate_data()
    weight = np.random.default_rng(1).random(3000) if weighted else None
    report = evaluate(data, slices=["region", "region,plan"], protected=["region", "plan"], weight=weight).to_dict()
    arguments = {"y_true": data["truth"], "y_pred": (data["score"] >= 0.5) * 1}
    oracles = {
        "accuracy": sk.accuracy_score,
        "f1": sk.f1_score,
        "precision": sk.precision_score,
        "recall": fairlearn_metrics.true_positive_rate,
        "fpr": fairlearn_metrics.false_positive_rate,
        "selection_rate": fairlearn_metrics.selection_rate,
    }
    for section in report["fairness"]:
        groups = pd.DataFrame({name: data[name] for name in section["columns"]})
        weights = {name: {"sample_weight": weight} for name in oracles}
        frame = fairlearn_metrics.MetricFrame(
            metrics=oracles, **arguments, sensitive_features=groups, sample_params=weights
        ).by_group
        for entry in (
            *section["groups"],
            *(candidate for candidate in report["slices"] if list(candidate["where"]) == section["columns"]),
        ):
            key = tuple(entry["where"].values())
            for name in oracles.keys() & entry["metrics"].keys():
                assert entry["metrics"][name]["value"] == approx(frame.loc[key if key[1:] else key[0], name])
        for name in (
            "demographic_parity_difference",
            "demographic_parity_ratio",
            "equal_opportunity_difference",
            "equalized_odds_difference",
        ):
            gap = section["gaps"][name]
            assert gap["value"] == approx(
                getattr(fairlearn_metrics, name)(*arguments.values(), sensitive_features=groups, sample_weight=weight)
            )
            assert gap["low"] <= gap["value"] <= gap["high"]
    assert [section["columns"] for section in report["fairness"]] == [["region"], ["plan"], ["region", "plan"]]


@pytest.mark.parametrize("sampler", list_samplers())
def test_a_slice_and_its_difference_equal_evaluating_the_subset(sampler):
    random = np.random.default_rng(0)
    roles, group = sampler(random, 600), random.choice(["a", "b", "c"], 600)

    def evaluate_subset(mask):
        return evaluate(**{role: values if role == "task" else values[mask] for role, values in roles.items()}).metrics

    entry = index_by_name(evaluate(**roles, slices={"group": group}).to_dict()["slices"])["group is a"]
    slice_metrics, complement_metrics = evaluate_subset(group == "a"), evaluate_subset(group != "a")
    assert {name: estimate["value"] for name, estimate in entry["metrics"].items()} == approx(
        {n: estimate.value for n, estimate in slice_metrics.items()}
    )
    assert len(entry["difference"]) >= 5
    for name, difference in entry["difference"].items():
        assert difference["value"] == approx(slice_metrics[name].value - complement_metrics[name].value)
        assert difference["low"] is None if name == "max_error" else difference["low"] < difference["value"]


def test_a_missing_value_is_a_slice_and_na_is_a_value(tmp_path):
    (tmp_path / "data.csv").write_text("label,pred,group,region\n1,1,a,NA\n0,0,a,NA\n1,0,,EU\n0,1,,EU\n")
    entries = evaluate(tmp_path / "data.csv", slices=["group", "region"]).to_dict()["slices"]
    actual = {(*entry["where"].values(),): (entry["rows"], entry["metrics"]["accuracy"]["value"]) for entry in entries}
    assert actual == {("a",): (2, 1), (None,): (2, 0), ("NA",): (2, 1), ("EU",): (2, 0)}
    assert not any(entry["judged"] or entry["weak"] or not entry["noisy"] for entry in entries)


def test_numbers_dates_and_text_are_binned_at_round_edges_and_cover_every_row():
    data = generate_data()
    days = np.random.default_rng(0).integers(0, 365, 3000).tolist()
    data["day"] = [datetime.date(2025, 1, 1) + datetime.timedelta(day) for day in days]
    data["note"] = [f"a note on row {row}" + " and more" * (day % 30) for row, day in enumerate(days)]
    data["spend"][:7] = np.nan
    report = evaluate(data, slices=["age", "day", "note", "spend"], edges={"spend": [1, 2.5]})
    bins_by_column = {}
    for entry in report.to_dict()["slices"]:
        ((column, condition),) = entry["where"].items()
        bins_by_column.setdefault(column, []).append((condition, entry["rows"]))
        assert len(report.errors(entry["where"])) == round(entry["rows"] * entry["loss"])
    assert all(sum(rows for _, rows in slices) == 3000 for slices in bins_by_column.values())
    assert all(condition["from"] % 5 == 0 for condition, _ in bins_by_column["age"] if condition["from"])
    assert {"from": "2025-03-01", "to": "2025-04-01"} in [condition for condition, _ in bins_by_column["day"]]
    assert all("length" in condition for condition, _ in bins_by_column["note"])
    assert (None, 7) in bins_by_column["spend"]
    assert {"from": 1, "to": 2.5} in [condition for condition, _ in bins_by_column["spend"]]


def test_a_high_cardinality_column_is_pooled_except_its_weak_value():
    random = np.random.default_rng(0)
    shop = np.append(random.integers(1, 20_000, 60_000), [0] * 15)
    is_error = (random.random(len(shop)) < 0.02) | (shop == 0)
    truth = random.integers(0, 2, len(shop))
    entries = evaluate({"truth": truth, "pred": truth ^ is_error, "shop_id": shop}, slices="shop_id").to_dict()[
        "slices"
    ]
    assert (len(entries), sum(entry["rows"] for entry in entries)) == (101, len(shop))
    assert [entry["where"] for entry in entries if entry["weak"]] == [{"shop_id": 0}]


@pytest.mark.parametrize("score", ["p_logreg", "p_hgb"])
@pytest.mark.parametrize("flags", [[], ["--unit", "customer"]])
def test_injected_weak_slices_are_detected_without_false_positives(case, cli_json, score, flags):
    weak_slices = cli_json("evaluate", case("planted_churn")[0] / "data.csv", "--score", score, *flags)["weak_slices"]
    top = [entry["where"] for entry in weak_slices[:3]]
    assert {"channel": "partner"} in top
    assert {"region": "rural", "age": {"from": 65, "to": None}} in top
    assert not any({"store", "gender", "plan"} & entry["where"].keys() for entry in weak_slices)


def test_a_biased_slice_is_distinguished_from_a_hard_slice():
    random = np.random.default_rng(0)
    data = claims.make_noise_columns(random, 20_000) | {"signal": random.normal(size=20_000)}
    logit = 2 * data["signal"] * np.where(data["plan"] == "y", 0.3, 1)
    truth = random.random(20_000) < 1 / (1 + np.exp(-logit - 1.2 * (data["region"] == "c")))
    weak_slices = evaluate(data, truth=truth, score=1 / (1 + np.exp(-logit))).to_dict()["weak_slices"]
    assert [(entry["where"], entry["kind"]) for entry in weak_slices[:1]] == [({"region": "c"}, "underestimated")]
    assert {entry["kind"] for entry in weak_slices[1:]} == {"hard"}


def test_depth_three_finds_a_slice_with_three_conditions():
    data = generate_data(scenarios.make_regression_sampler(), 20_000)
    in_slice = (data["region"] == "a") & (data["plan"] == "x") & (data["age"] < 50)
    data["prediction"] += 2 * in_slice
    (weak_slice,) = evaluate(data, depth=3).to_dict()["weak_slices"]
    assert weak_slice["where"] == {"region": "a", "plan": "x", "age": {"from": None, "to": 50}}
    assert evaluate(data, search=False).to_dict()["weak_slices"] == []


def test_derived_columns_are_excluded_regardless_of_name():
    random = np.random.default_rng(5)
    labels, numbers = generate_data(), generate_data(scenarios.make_regression_sampler())
    truth, score, error = labels["truth"], labels["score"], numbers["prediction"] - numbers["truth"]
    predicted = (score >= 0.5) * 1
    derived_from_labels = [
        truth != predicted,
        2 * truth + predicted,
        np.where(truth, "y", "n"),
        abs(truth - score),
        abs(score - 0.5),
        np.clip(score + random.normal(0, 0.1, 3000), 0, 1),
        truth ^ (random.random(3000) < 0.1),
        random.permutation(3000),
    ]
    derived_from_numbers = [
        abs(error),
        -error,
        error**2,
        abs(error) > 1,
        np.log(numbers["truth"]),
        numbers["truth"] + random.normal(0, 0.5, 3000),
        [f"row {n}" for n in range(3000)],
    ]
    for data, derived in ((labels, derived_from_labels), (numbers, derived_from_numbers)):
        extra = {f"c{letter}": values for letter, values in zip("abcdefgh", derived, strict=False)}
        report = evaluate(data | extra).to_dict()
        assert report["search"]["left_out"].keys() == extra.keys()
        assert report["weak_slices"] == []


def test_an_undefined_rate_is_not_zero():
    data = generate_data()
    data["truth"][data["plan"] == "z"] = 0
    (section,) = evaluate(data, protected="plan", reference_group="y").to_dict()["fairness"]
    groups, gap = index_by_name(section["groups"]), section["gaps"]["equal_opportunity_difference"]
    assert (section["reference"], groups["plan is z"]["metrics"]["recall"]["value"]) == ("plan is y", None)
    assert gap["value"] == approx(abs(groups["plan is x"]["difference"]["recall"]["value"]))
    assert "leaves out 1 group" in gap["note"]


def test_a_real_gap_is_reported_and_no_model_is_labelled_fair():
    data = generate_data(scenarios.make_regression_sampler())
    equal = evaluate(data, protected="plan")
    data["prediction"] += 0.3 * (data["plan"] == "y")
    unequal = evaluate(data, protected="plan")
    assert ["disparity" in [finding.code for finding in report.findings] for report in (equal, unequal)] == [
        False,
        True,
    ]
    gap = unequal.to_dict()["fairness"][0]["gaps"]["mean_error_difference"]
    assert (gap["highest"], gap["low"] < 0.3 < gap["high"]) == ("plan is y", True)
    assert " fair " not in equal.to_markdown()


def test_errors_keep_their_columns_and_row_indices():
    frame = pl.DataFrame({"label": list("aabbc"), "pred": list("ababa"), "row": range(10, 15), "w": [0, 1, 1, 1, 1]})
    report = evaluate(frame, weight="w", task="multiclass")
    assert report.errors().select("row", "truth", "prediction", "row_input").rows() == [
        (1, "a", "b", 11),
        (2, "b", "a", 12),
        (4, "c", "a", 14),
    ]
    assert report.errors(truth="c", prediction="a")["row"].to_list() == [4]
    assert report.errors({"row": {"from": 12, "to": 14}})["row"].to_list() == [2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slices": "regoin"}, "Did you mean 'region'"),
        ({"slices": "age", "edges": "age=1,x"}, "not a number"),
        ({"slices": "region", "edges": "region=1"}, "no ranges"),
        ({"slices": {"g": [1, 2]}}, "3,000 rows"),
        ({"protected": "plan", "reference_group": "q"}, "No protected group"),
    ],
)
def test_invalid_slice_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        partial(evaluate, generate_data())(**options)


def test_the_terminal_does_not_wrap_a_long_requirement(cli, tmp_path):
    frame = pl.DataFrame({"label": [0, 1, 1, 0] * 50, "pred": [0, 1, 0, 0, 1] * 40, "region": ["a"] * 99 + ["b"] * 101})
    frame.write_csv(tmp_path / "rows.csv")
    requirement = "demographic_parity_difference[region]<0.5"
    lines = cli(
        "evaluate", "rows.csv", "--require", requirement, env=os.environ | {"COLUMNS": "80"}
    ).stdout.splitlines()
    assert any(line.startswith(f"{requirement}  pass") for line in lines)
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("row_count", [500, 40_000])
def test_sums_by_key_equal_a_reference_loop(row_count):
    random = np.random.default_rng(row_count)
    values = random.normal(size=(row_count, 3))
    for indices in (None, np.flatnonzero(values[:, 0] > 0)):
        subset = values if indices is None else values[indices]
        keys = random.integers(0, 6, len(subset), np.int32)
        expected = np.array([subset[keys == key].sum(0) for key in range(7)]).T
        np.testing.assert_allclose(sum_columns_by_key(keys, 7, values, indices), expected, 1e-9)

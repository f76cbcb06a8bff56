"""Comparisons and requirements."""

import jsonschema
import numpy as np
import polars as pl
import pytest
from pytest import approx
from statsmodels.stats.multitest import multipletests
from task_samples import list_samplers

import calipers
from calipers import InputError, RequirementError, compare, evaluate
from calipers.core.json_schema import generate_json_schema
from simulations import claims


def get_comparisons(report, metric):
    data = report if isinstance(report, dict) else report.to_dict()
    return {(pair["a"], pair["b"]): pair for pair in data["comparisons"] if pair["metric"] == metric}


def make_predictions(accuracies, row_count=4000, seed=0):
    random = np.random.default_rng(seed)
    truth = random.integers(0, 2, row_count)
    models = {name: truth ^ (random.random(row_count) > accuracy) for name, accuracy in accuracies.items()}
    return pl.DataFrame(
        {"id": np.arange(row_count), "truth": truth, **models, **claims.make_noise_columns(random, row_count)}
    )


def test_delong_equals_proc(case, cli_json):
    directory, expected = case("proc_asah")
    report = cli_json(
        "compare",
        directory / "data.csv",
        *["--positive", "Poor", "--score", "wfns", "--score", "ndka", "--score", "s100b"],
    )
    comparisons = get_comparisons(report, "roc_auc")
    for (a, b), pair in comparisons.items():
        reference = expected["pROC"][f"{a}_vs_{b}"]
        assert pair["p"] == approx(reference["p"], abs=1e-9)
        assert [-pair["difference"]["high"], -pair["difference"]["low"]] == approx(reference["diff_ci95"], abs=1e-9)
    assert [pair["p_adjusted"] for pair in comparisons.values()] == approx(
        multipletests([pair["p"] for pair in comparisons.values()], method="holm")[1]
    )


def test_mcnemar_is_exact(case, cli_json):
    directory, expected = case("pandalm_judge")
    flags = ["--truth", "human_majority", "--prediction", "gpt_result", "--prediction", "pandalm_result"]
    flags += ["--unit", "none"]  # the errors cluster by `motivation_app`, and the reference assumes independent rows
    report, expected = cli_json("compare", directory / "data.csv", *flags), expected["mcnemar_gpt_vs_pandalm"]
    assert get_comparisons(report, "accuracy")["gpt_result", "pandalm_result"]["p"] == approx(
        expected["p_exact"], abs=1e-12
    )
    assert (report["changes"]["broken"], report["changes"]["fixed"]) == (
        expected["only_first_right"],
        expected["only_second_right"],
    )


@pytest.mark.parametrize("sampler", list_samplers())
def test_a_model_against_itself_has_p_one(sampler):
    roles = sampler(np.random.default_rng(0), 400)
    output = roles.pop("score") if "score" in roles else roles.pop("prediction")
    report = compare({"a": output, "b": output.copy()}, **roles).to_dict()
    jsonschema.validate(report, {**generate_json_schema(), "additionalProperties": False})
    assert {(pair["p"], pair["difference"]["value"], pair["better"]) for pair in report["comparisons"]} == {
        (1, 0, None)
    }
    assert [model["rank"] for model in report["models"]] == [1, 1]


def test_files_columns_and_a_long_table_agree(tmp_path, cli, cli_json):
    wide_table = make_predictions({"old": 0.8, "new": 0.83}, 500).select("id", "truth", "old", "new")
    old, new = (wide_table.select("id", "truth", pred=name) for name in ("old", "new"))
    old.write_csv(tmp_path / "old.csv")
    new.drop("truth").sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "new.parquet")
    long_table = pl.concat([old.with_columns(system=pl.lit("old")), new.reverse().with_columns(system=pl.lit("new"))])
    expected = compare(wide_table, prediction=["old", "new"]).to_dict()["comparisons"]
    assert cli_json("compare", "old.csv", "new.parquet", "--id", "id", "-o", "report.json")["comparisons"] == expected
    assert compare(long_table, model="system", id="id").to_dict()["comparisons"] == expected
    assert compare({"old": old.to_pandas(), "new": new}).to_dict()["comparisons"] == expected
    assert "Every result is the same" in cli("reproduce", "report.json").stdout


@pytest.mark.parametrize(
    ("corrupt", "key", "message"),
    [
        (lambda frame: frame.reverse(), None, "truth of 'b' differs.*id="),
        (lambda frame: frame.head(90), None, "100 rows and 'b' has 90"),
        (lambda frame: frame.head(90), "id", "'a' has 10 ids that 'b' lacks"),
        (lambda frame: pl.concat([frame, frame.head(1)]), "id", "repeats an id"),
        (lambda frame: frame.with_columns(id=pl.when(pl.col("id") != 3).then("id")), "id", "missing.*row 3"),
        (lambda frame: frame.with_columns(truth=1 - pl.col("truth")), "id", "truth of 'b' differs|cluster ids"),
        (lambda frame: frame.drop("pred"), "id", "In 'b'"),
    ],
)
def test_misaligned_rows_are_rejected(corrupt, key, message):
    frame = make_predictions({"pred": 0.8}, 100)
    with pytest.raises(InputError, match=message):
        compare({"a": frame, "b": corrupt(frame)}, id=key)


def test_a_row_missing_from_one_model_is_dropped_for_both():
    report = compare({"a": [1, None, 1, 0], "b": [1, 0, 0, 0]}, truth=[1, 1, 1, 0], drop_missing=True)
    assert [model["metrics"]["accuracy"]["value"] for model in report.to_dict()["models"]] == approx([1, 2 / 3])
    assert report.changes().select("row", "before", "prediction", "change").rows() == [(2, 1, 0, "broken")]


def test_ties_share_a_rank():
    frame = make_predictions({"poor": 0.7, "good": 0.9, "also good": 0.9, "fair": 0.8})
    models = compare(frame, prediction=["poor", "good", "also good", "fair"]).to_dict()["models"]
    assert [(model["rank"], model["tied_with"]) for model in models] == [
        (4, []),
        (1, ["also good"]),
        (1, ["good"]),
        (3, []),
    ]


def test_rows_needed_gives_80_percent_power():
    pair = get_comparisons(compare(make_predictions({"a": 0.8, "b": 0.82}, 500, 1), prediction=["a", "b"]), "accuracy")[
        "a", "b"
    ]
    difference = pair["difference"]["value"]
    assert pair["better"] is None
    assert pair["rows_needed"] == approx(2.8**2 * 2 * 0.81 * 0.19 / difference**2, rel=0.15)


def test_a_regressed_slice_is_detected_when_the_overall_metric_improves():
    frame = make_predictions({"old": 0.8, "new": 0.92, "bad": 0.6}, 10_000)
    frame = frame.with_columns(new=pl.when(pl.col("plan") == "z").then("bad").otherwise("new")).drop("bad")
    report = compare(frame, prediction=["old", "new"])
    assert get_comparisons(report, "accuracy")["old", "new"]["better"] == "new"
    assert [entry["where"] for entry in report.to_dict()["changes"]["worse_slices"]] == [{"plan": "z"}]
    assert "`plan = z`" in report.to_markdown()
    assert "plan is z" in report.to_html()


class TestRequirements:
    frame = make_predictions({"old": 0.8, "pred": 0.85})

    @pytest.mark.parametrize(
        ("requirement", "status"),
        [
            ("accuracy>=0.8", "pass"),
            ("accuracy >= 0.85", "inconclusive"),
            ("accuracy>=0.9", "fail"),
            ("accuracy.value>=0.84", "pass"),
            ("accuracy.value<0.84", "fail"),
            ("f0.5>0.8", "pass"),
            ("fpr<=0.2", "pass"),
            ("recall[class=1]>=0.8", "pass"),
            ("recall[class]>=0.95", "fail"),
            ("accuracy[region]>=0.75", "pass"),
            ("accuracy[store]>=0.8", "inconclusive"),
            ("accuracy[region=a]>=0.95", "fail"),
            ("equal_opportunity_difference[plan]<=0.3", "pass"),
            ("demographic_parity_ratio[plan]>=0.99", "inconclusive"),
            ("accuracy-baseline>=0.3", "pass"),
            ("roc_auc>=0", "inconclusive"),
            ("roc_auc.value<=1", "inconclusive"),
        ],
    )
    def test_statuses(self, requirement, status):
        assert [entry["status"] for entry in evaluate(self.frame, require=requirement).requirements] == [status]

    def test_against_another_model_and_in_pytest(self):
        report = compare(self.frame, prediction=["old", "pred"])
        assert report.require("accuracy-old>=-0.01", ["f1>=0.8"]) is report
        with pytest.raises(RequirementError, match=r"accuracy-old>=0.2: fail. The difference from old: \+0.0"):
            report.require("accuracy-old>=0.2")
        with pytest.raises(AssertionError, match="inconclusive"):
            report.require("accuracy>=0.85")

    @pytest.mark.parametrize(
        "requirement",
        ["accuracy", "accuracy=1", "acuracy>1", "accuracy>=80", "f1[regoin]>0", "f1-other>0", "recall[class=7]>0"],
    )
    def test_an_invalid_requirement_raises_input_error(self, requirement):
        with pytest.raises(InputError):
            evaluate(self.frame, require=requirement)

    def test_exit_statuses_and_a_settings_file(self, cli, tmp_path):
        self.frame.write_csv(tmp_path / "data.csv")
        (tmp_path / "gate.toml").write_text('prediction = "old"\nslice = ["plan"]\nrequire = ["accuracy>=0.75"]\n')
        arguments = ("evaluate", "data.csv", "--config", "gate.toml")
        cli(*arguments)
        cli(*arguments, "--require", "accuracy>=0.8", status=3)
        cli(
            *arguments,
            "--require",
            "accuracy>=0.8",
            "--require",
            "f1>=0.9",
            "-o",
            "report.json",
            "-o",
            "report.md",
            status=1,
        )
        cli(*arguments, "--require", "accuracy>=0.8", "--prediction", "pred")
        assert [entry["status"] for entry in calipers.load(tmp_path / "report.json").requirements] == [
            "pass",
            "inconclusive",
            "fail",
        ]
        assert "## Requirements" in (tmp_path / "report.md").read_text()
        (tmp_path / "gate.toml").write_text('requires = ["accuracy>=0.75"]\n')
        assert "Did you mean 'require'" in cli(*arguments, status=2).stderr

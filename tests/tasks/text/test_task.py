"""Generated text and ratings through `evaluate` and `compare`."""

import jsonschema
import krippendorff
import numpy as np
import polars as pl
import pytest
from pytest import approx

import calipers
from calipers import InputError, compare, evaluate
from calipers.core.json_schema import generate_json_schema

REFERENCES = ["the cat sat on the mat", "rain is likely in the north", "sales rose by a tenth this year", "NA"]
OUTPUTS = ["the cat sat on a mat", "", "sales rose by a tenth this year", "NA"]


def validate_report(report):
    jsonschema.validate(report.to_dict(), {**generate_json_schema(), "additionalProperties": False})
    assert "Verdict" in report.to_html()
    return report.to_dict()


@pytest.mark.parametrize(
    "names", [("reference", "prediction"), ("ref", "output"), ("label", "predict"), ("Target", "Predicted")]
)
def test_a_table_of_text_is_recognised(tmp_path, names):
    pl.DataFrame({"prompt": list("abcd"), names[0]: REFERENCES, names[1]: OUTPUTS}).write_csv(tmp_path / "text.csv")
    report = evaluate(tmp_path / "text.csv")
    assert (validate_report(report)["task"], report.rows, report.metrics["exact_match"].value) == ("text", 4, 0.5)
    assert report.metrics["bleu"].value == calipers.metrics.bleu(REFERENCES, OUTPUTS)
    assert report.errors().select("row", "truth", "prediction").row(0) == (1, REFERENCES[1], "")


def test_files_columns_and_lists_of_references_agree(tmp_path, cli, cli_json):
    second_references = ["the cat sat on a mat", "it will rain", "sales grew", "none"]
    for name, lines in (
        ("out", OUTPUTS),
        ("a", REFERENCES),
        ("b", second_references),
        ("short", second_references[:3]),
    ):
        (tmp_path / f"{name}.txt").write_text("\n".join(lines) + "\n")
    expected_metrics = cli_json(
        "evaluate", "out.txt", "--reference", "a.txt", "--reference", "b.txt", "-o", "report.json"
    )["metrics"]
    assert expected_metrics["exact_match"]["value"] == 0.75
    assert (
        evaluate({"reference_1": REFERENCES, "reference_2": second_references, "hypothesis": OUTPUTS}).to_dict()[
            "metrics"
        ]
        == expected_metrics
    )
    assert (
        evaluate(
            reference=list(map(list, zip(REFERENCES, second_references, strict=True))), prediction=OUTPUTS
        ).to_dict()["metrics"]
        == expected_metrics
    )
    assert "Every result is the same" in cli("reproduce", "report.json").stdout
    assert "4 lines but short.txt has 3" in cli("evaluate", "out.txt", "--reference", "short.txt", status=2).stderr


def test_slices_gates_and_custom_metrics_work_on_text():
    def compute_prefix_match(references, predictions):
        return np.mean([r[:3] == p[:3] for r, p in zip(references, predictions, strict=True)])

    data = {"reference": REFERENCES * 30, "output": OUTPUTS * 30, "topic": ["x", "y", "x", "x"] * 30}
    report = evaluate(
        data,
        task="text",
        slices="topic",
        metrics=["ROUGEL", "chrf++", compute_prefix_match],
        require="rougeL[topic]>0.5",
    )
    assert [entry["where"] for entry in validate_report(report)["slices"] if entry["weak"]] == [{"topic": "y"}]
    assert (report.requirements[0]["status"], report.metrics["compute_prefix_match"].value) == ("fail", 0.75)


def test_translation_systems_are_ranked(case, cli_json):
    directory, expected = case("wmt22_de_en")
    systems = [directory / f"{name}.txt" for name in ("LT22", "Online-W", "Online-B")]
    report = cli_json("compare", *systems, "--reference", directory / "ref_A.txt")
    for model in report["models"]:
        assert model["metrics"]["bleu"]["value"] == approx(expected[model["name"]]["bleu-A"], abs=1e-9)
    assert [model["place"] for model in report["models"]] == [3, 2, 1]
    assert report["models"][0]["rank"] == 3
    closest_pair = next(pair for pair in report["comparisons"] if (pair["a"], pair["metric"]) == ("Online-W", "bleu"))
    assert 0.003 < closest_pair["p"] < 0.05


def test_summarisers_are_ranked_with_documents_as_units(case, cli_json):
    directory, expected = case("realsumm")
    flags = ["--model", "system", "--unit", "doc_id", "--tokenizer", "ascii"]
    models = {model["name"]: model for model in cli_json("compare", directory / "data.parquet", *flags)["models"]}
    assert {name: model["metrics"]["rouge2"]["value"] for name, model in models.items()} == approx(
        {name: values["rouge2"] for name, values in expected["stemmed"]["by_system"].items()}, abs=1e-9
    )
    assert "ext_bart_out" in models["abs_bart_out"]["tied_with"]
    assert "abs_bottom_up_out" not in models["abs_bart_out"]["tied_with"]


def test_annotators_agree_as_published(case, cli_json):
    directory, expected = case("pandalm_judge")
    report = cli_json("evaluate", directory / "data.csv", *(f"--rater=annotator{n}" for n in (1, 2, 3)))
    actual = {f"{entry['a'][-1]}_{entry['b'][-1]}": entry["metrics"]["kappa"]["value"] for entry in report["agreement"]}
    assert (actual, report["primary"]) == (approx(expected["annotator_kappa"], abs=1e-9), "alpha_nominal")
    judge = cli_json("evaluate", directory / "data.csv", "--rating", "gpt_result", "--rater", "human_majority")
    assert judge["agreement"][0]["metrics"]["kappa"]["value"] == approx(expected["gpt_result"]["kappa"], abs=1e-9)


@pytest.mark.parametrize("column", ["chatgpt_relevance", "beluga_coherence"])
def test_judge_agreement_with_human_ratings_equals_the_reference(case, column):
    directory, expected = case("hanna_judge")
    report = evaluate(directory / "data.csv", rating=column, rater=f"human_{column.split('_')[1]}", unit="prompt_id")
    actual = validate_report(report)["agreement"][0]["metrics"]
    assert {name: actual[name.removesuffix("_b")]["value"] for name in expected["all_rows"][column]} == approx(
        expected["all_rows"][column], abs=1e-9
    )
    assert "judge_biased" in [finding.code for finding in report.findings]


def test_the_corrected_rating_covers_and_is_no_wider(case):
    from simulations.ratings import simulate_partial_ratings

    frame = pl.read_csv(case("hanna_judge")[0] / "data.csv")
    coverage, width, human_only_width = simulate_partial_ratings(
        frame["chatgpt_relevance"].to_numpy(), frame["human_relevance"].to_numpy(), 300
    )
    assert coverage >= 0.93
    assert width <= human_only_width


@pytest.mark.parametrize("level", ["nominal", "interval"])
def test_alpha_equals_the_krippendorff_package(level):
    random = np.random.default_rng(0)
    ratings = np.clip(random.integers(1, 6, (80, 1)) + random.integers(-1, 2, (80, 4)), 1, 5).astype(float)
    ratings[random.random(ratings.shape) < 0.4] = np.nan
    expected = krippendorff.alpha(ratings.T, level_of_measurement=level)
    assert getattr(calipers.metrics, f"alpha_{level}")(ratings) == approx(expected)
    assert evaluate(rater=ratings).metrics[f"alpha_{level}"].low < expected


def test_unscored_rows_are_counted_and_never_zero():
    judged = {
        "prediction": list("abcd"),
        "rating": [4, 2, None, 3],
        "rating_min": [1] * 4,
        "rating_max": [5] * 4,
        "judge_status": ["scored"] * 4,
    }
    report = evaluate(judged)
    assert (report.metrics["mean_rating"].value, validate_report(report)["unscored"]) == (
        3,
        {"rows": 1, "low": 2.5, "high": 3.5},
    )
    assert report.errors()["row"].to_list() == [1, 3]


def test_verdicts_give_a_win_rate_and_ratings_compare(case):
    assert evaluate({"verdict": ["Win", "tie", "loss", "win"]}).metrics["win_rate"].value == 0.625
    with pytest.raises(InputError, match="numbers, or verdicts"):
        evaluate({"rating": ["A", "B"]})
    directory, expected = case("hanna_judge")
    models = validate_report(
        compare(directory / "data.csv", model="system", rating="human_relevance", unit="prompt_id")
    )["models"]
    assert {model["name"]: model["metrics"]["mean_rating"]["value"] for model in models} == approx(
        {name: means["human_relevance"] for name, means in expected["mean_by_system"].items()}
    )
    assert [model["name"] for model in models if model["rank"] == 1] == ["Human"]

"""Real prediction files give their reference values through the command line."""

import numpy as np
import pytest

METRIC_ALIASES = {
    "brier_sum_over_classes": "brier",
    "brier_clipped": "brier",
    "roc_auc_ovr_macro": "roc_auc_macro",
    "roc_auc_ovr_weighted": "roc_auc_weighted",
    "roc_auc_ovo_macro": "roc_auc_ovo",
}
IGNORED_KEYS = {
    *("n", "positives", "max_abs_row_sum_minus_1", "mturk", "cleanlab", "zeros_in_truth", "log_loss_clipped"),
    *("max_probability", "rows_with_probability_above_1", "wrong_auc_if_score_is_read_as_p1", "min_prediction_score"),
    *("rows_without_true_label", "rows_without_predicted_label", "labels_outside_the_28", "rows_with_a_repeated_label"),
    *("fowlkes_mallows", "purity", "matched_accuracy", "normalized_clustering_accuracy"),
}
ORDER_FLAGS = "--order VF --order F --order M --order L"
CLUSTERINGS = ["Genie_G0.1", "Genie_G0.5", "Genie_G0.7", "Genie_G1.0", "sklearn_kmeans", "fastcluster_ward"]
REFERENCE_CASES = [
    ("yardstick_two_class_example", "data.csv", "--positive Class1", ["unweighted"]),
    ("yardstick_two_class_example", "data.csv", "--positive Class1 --weight weight", ["weighted"]),
    ("yardstick_hpc_cv", "data.csv", ORDER_FLAGS, ["unweighted"]),
    ("yardstick_hpc_cv", "data.csv", f"{ORDER_FLAGS} --weight weight", ["weighted"]),
    ("yardstick_pathology", "data.csv", "--truth pathology --prediction scan --positive abnorm", []),
    ("yardstick_solubility_test", "data.csv", "--truth solubility", ["unweighted"]),
    ("yardstick_solubility_test", "data.csv", "--truth solubility --weight weight", ["weighted"]),
    ("labelerrors_cifar10", "data.parquet", "", []),
    ("labelerrors_imdb", "data.parquet", "", []),
    ("wild_amlb_h2o_iris", "predictions.csv", "", []),
    ("wild_pycaret", "predictions_classification.csv", "--truth PCR", []),
    *[("proc_asah", "data.csv", f"--score {s} --positive Poor", ["sklearn", s]) for s in ("wfns", "s100b", "ndka")],
    *[("goemotions", "data.jsonl", f"--prediction {m}_predicted_labels", [m]) for m in ("llama", "qwen")],
    *[("clustering_x2", "data.csv", f"--prediction {c} --task clustering", [c]) for c in CLUSTERINGS],
]


@pytest.mark.parametrize(("name", "file_name", "flags", "keys"), REFERENCE_CASES)
def test_reference_values(case, cli_json, name, file_name, flags, keys):
    directory, expected = case(name)
    for key in keys:
        expected = expected[key]
    report = cli_json("evaluate", directory / file_name, *flags.split())
    classes = {entry["label"]: entry for entry in report["classes"]}
    for key, value in expected.items():
        if key in ("tp", "fp", "fn", "tn"):
            assert classes[report["positive"]]["counts"][key] == pytest.approx(value, rel=1e-12)
        elif key == "confusion":
            order = [report["confusion"]["labels"].index(label) for label in value["labels"]]
            assert np.array(report["confusion"]["counts"])[np.ix_(order, order)].tolist() == value["rows_true"]
        elif key == "f1_per_label":
            assert {k: c["metrics"]["f1"]["value"] for k, c in classes.items()} == pytest.approx(value, abs=1e-9)
        elif key.endswith("_wilson95"):
            estimate = report["metrics"][key.removesuffix("_wilson95")]
            assert [estimate["low"], estimate["high"]] == pytest.approx(value, abs=1e-9)
        elif key not in IGNORED_KEYS:
            metric_name = METRIC_ALIASES.get(key, key)
            tolerance = 1e-4 if name.startswith("labelerrors") and metric_name in ("log_loss", "brier") else 1e-9
            assert report["metrics"][metric_name]["value"] == pytest.approx(value, abs=tolerance), key


def test_cluster_ids_are_rejected_without_a_task(case, cli):
    directory, _ = case("clustering_x2")
    assert "--task clustering" in cli("evaluate", directory / "data.csv", "--prediction", "Genie_G0.1", status=2).stderr


def test_unrecognised_column_names_are_listed_with_a_command(case, cli):
    directory, _ = case("yardstick_pathology")
    message = cli("evaluate", directory / "data.csv", status=2).stderr
    assert "'pathology', 'scan'" in message
    assert "--truth COLUMN --prediction COLUMN" in message


def test_two_models_in_one_file_are_rejected_as_ambiguous(case, cli):
    directory, _ = case("goemotions")
    assert "--prediction llama_predicted_labels" in cli("evaluate", directory / "data.jsonl", status=2).stderr

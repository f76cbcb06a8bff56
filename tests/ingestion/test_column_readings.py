"""Ambiguous columns and labels are resolved from their values, or raise InputError."""

import json
import pickle
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as oracle
from sklearn.linear_model import LogisticRegression

import calipers
from calipers import InputError, evaluate, metrics

INPUTS = Path(__file__).parents[1] / "inputs"
RNG = np.random.default_rng(3)
ROW_COUNT = 400
PROBABILITY = RNG.beta(0.7, 1.0, ROW_COUNT).round(4)
TRUTH = (RNG.random(ROW_COUNT) < PROBABILITY).astype(int)
AUC = oracle.roc_auc_score(TRUTH, PROBABILITY)


def get_values(report, *names):
    return [report.metrics[name].value for name in names]


def get_assumptions(report):
    return " ".join(report.to_dict()["assumptions"])


def get_error(data=None, **options):
    with pytest.raises(InputError) as caught:
        evaluate(data, **options)
    return caught.value


def parse_suggestions(message):
    return [shlex.split(line)[1:] for line in message.splitlines() if line.startswith("  calipers ")]


def to_confidence(probability, prediction):
    return np.where(prediction == 1, probability, 1 - probability)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("pipe_labels.csv", "", {"f1_macro": 0.8167, "subset_accuracy": 0.5917}),
        ("pipe_labels.csv", "--task multilabel", {"f1_macro": 0.8167}),
        ("counts.csv", "--task regression", {"mae": 1.28}),
        ("score_dropped.csv", "--prediction LR_pred", {"roc_auc": 0.8166}),
        ("score_dropped_2.csv", "--prediction pred_label", {"roc_auc": 0.8610}),
        ("twin_columns.csv", "--truth Actual_Fraud --prediction Predicted_Fraud", {"roc_auc": 0.875}),
        ("ignore_index.csv", "--ignore-label -100", {"accuracy": 0.9323}),
        ("outlier_sign.csv", "--positive -1", {"f1": 0.875}),
        ("silence.csv", "--metric wer", {"wer": 0.375}),
        ("no_answer.jsonl", "", {"exact_match": 2 / 3}),
        ("numeric_answers.csv", "--missing-as-wrong", {"accuracy": 0.8}),
        ("masked_labels.csv", "--drop-missing", {"roc_auc_macro": 0.8987}),
        ("actual_score.csv", "", {"rmse": 3.3767}),
        ("two_actuals.csv", "--prediction predicted_passenger_count", {"rmse": 3.3767}),
    ],
)
def test_file_gives_expected_values(cli_json, tmp_path, name, arguments, expected):
    report = cli_json("evaluate", INPUTS / name, *arguments.split())
    assert {key: report["metrics"][key]["value"] for key in expected} == pytest.approx(expected, abs=5e-5)
    (tmp_path / "report.json").write_text(json.dumps(report))
    assert calipers.reproduce(tmp_path / "report.json", data=INPUTS / name).same


@pytest.mark.parametrize(
    ("name", "arguments", "expected_parts"),
    [
        ("ner_tags.jsonl", "", ["a tag for each token", "--task multilabel"]),
        ("counts.csv", "", ["--task regression"]),
        ("long_models.csv", "", ["long_models.csv --model 'model' --id 'cell_id'"]),
        ("ignore_index.csv", "", ["--ignore-label -100"]),
        ("outlier_sign.csv", "", ["--positive -1"]),
        ("numeric_answers.csv", "", ["--missing-as-wrong"]),
        ("japanese_wer.csv", "--metric wer", ["--metric cer"]),
        ("no_reference.csv", "", ["truth 'gold_doc_ids'; prediction 'prediction'"]),
        ("no_truth.csv", "", ["truth of 'churn_pred', 'churn_proba'", "--truth-file"]),
    ],
)
def test_file_is_refused(cli, name, arguments, expected_parts):
    message = cli("evaluate", INPUTS / name, *arguments.split(), status=2).stderr
    assert all(part in message for part in expected_parts), message
    assert not parse_suggestions(message)


@pytest.mark.parametrize(
    ("name", "inferred", "expected"),
    [
        ("label_is_prediction.csv", "truth 'Label'", {"accuracy": 0.84, "roc_auc": 0.9207}),
        ("mixed_targets.csv", "truth 'actual_price', 'actual_direction'", {"r2": 0.9471}),
        ("label_and_numeric.csv", "truth 'Label'; prediction 'prediction'", {"roc_auc": 0.875}),
        ("label_and_evidence.csv", "'gold_label', 'gold_sentences'", {}),
    ],
)
def test_suggested_commands_work(cli, cli_json, name, inferred, expected):
    message = cli("evaluate", INPUTS / name, status=2).stderr
    assert inferred in message
    first, *_ = (cli_json(*arguments) for arguments in parse_suggestions(message))
    assert {key: first["metrics"][key]["value"] for key in expected} == pytest.approx(expected, abs=5e-5)


def test_errors_have_fields_that_survive_pickling():
    error = pickle.loads(pickle.dumps(get_error(INPUTS / "numeric_answers.csv")))
    assert (error.code, error.location, error.option) == ("missing_value", "line 2", "drop_missing")
    assert error.command_line_message == f"{error.cause} {error.remedy}"


@pytest.mark.parametrize(
    "labels", [("a", "b_P1", "c"), ("x", "y", "z"), ("C", "C++", "C#"), ("gold", "score", "target"), ("a_b", "b_a")]
)
def test_every_paired_label_is_used(labels):
    truth, prediction = np.random.default_rng(0).integers(0, 2, (2, len(labels), 60))
    data = {f"{label}_true": column for label, column in zip(labels, truth, strict=True)}
    data |= {f"{label}_pred": column for label, column in reversed([*zip(labels, prediction, strict=True)])}
    report = evaluate(data)
    assert len(report.to_dict()["classes"]) == len(labels)
    assert get_values(report, "f1_macro") == pytest.approx([oracle.f1_score(truth.T, prediction.T, average="macro")])


def test_unused_role_columns_are_named():
    report = evaluate(INPUTS / "score_dropped.csv", prediction="LR_pred")
    assert "score: 'RF_pred', 'RF_proba'" in get_assumptions(report)
    data = {f"{name}_{role}": RNG.integers(0, 2, 30) for name in "ab" for role in ("true", "pred")}
    assert "score: 'c_true'" in get_assumptions(evaluate(data | {"c_true": RNG.integers(0, 2, 30)}))


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.7])
@pytest.mark.parametrize("is_confidence", [True, False])
def test_prediction_score_meaning_is_inferred_from_its_values(threshold, is_confidence):
    prediction = (threshold <= PROBABILITY).astype(int)
    score = to_confidence(PROBABILITY, prediction) if is_confidence else PROBABILITY
    report = evaluate({"target": TRUTH, "prediction_label": prediction, "prediction_score": score})
    assert get_values(report, "roc_auc") == pytest.approx([AUC], abs=1e-4)


def test_one_confidence_under_a_half():
    prediction = (PROBABILITY >= 0.5).astype(int)
    score = to_confidence(PROBABILITY, prediction)
    score[score.argmin()] = 0.499
    report = evaluate({"target": TRUTH, "prediction_label": prediction, "prediction_score": score})
    assert get_values(report, "roc_auc") == pytest.approx([AUC], abs=1e-3)


def test_confidence_of_a_three_label_model_is_not_a_positive_score():
    probabilities = np.random.default_rng(1).dirichlet([1, 1, 1], ROW_COUNT)
    names = np.array(["negative", "positive", "neutral"])
    truth = names[(probabilities[:, 1] > probabilities[:, 0]).astype(int)]
    report = evaluate({"truth": truth, "label": names[probabilities.argmax(1)], "score": probabilities.max(1)})
    assert "roc_auc" not in report.metrics
    assert "confidence in the predicted class" in get_assumptions(report)


@pytest.mark.parametrize("name", ["score", "confidence", "prediction_score"])
@pytest.mark.parametrize("override_count", [0, 4])
def test_positive_probabilities_over_a_half_are_not_confidences(name, override_count):
    score = 0.5 + PROBABILITY / 2
    prediction = (score >= 0.8).astype(int)
    prediction[:override_count] ^= 1
    assert get_values(evaluate({"y": TRUTH, "pred": prediction, name: score}), "roc_auc") == pytest.approx([AUC])


def test_score_of_overrides_the_inferred_meaning():
    data = {"y": TRUTH, "pred": PROBABILITY >= 0.5, "score": 1 - PROBABILITY}
    assert get_values(evaluate(data), "roc_auc") == pytest.approx([AUC])
    assert get_values(evaluate(data, score_of="positive"), "roc_auc") == pytest.approx([1 - AUC])


def test_contradictory_outputs_are_refused_unless_both_are_given():
    data = {"y": TRUTH, "pred": PROBABILITY >= 0.5, "score": PROBABILITY[::-1]}
    assert get_error(data).code == "contradictory_outputs"
    assert "roc_auc" not in evaluate(data, prediction="pred").metrics
    assert "outputs_disagree" in [finding.code for finding in evaluate(data, prediction="pred", score="score").findings]


@pytest.mark.parametrize("order", [(1, 0), (2, 0, 1)])
def test_vector_in_string_indexer_order(order):
    probabilities = np.random.default_rng(2).dirichlet([0.5] * len(order), ROW_COUNT)
    names = np.array(["cat", "dog", "eel"])
    truth = names[(RNG.random((ROW_COUNT, 1)) > probabilities.cumsum(1)).sum(1)]
    vectors = [{"type": 1, "values": row} for row in probabilities[:, order].tolist()]
    frame = pl.DataFrame({"label": truth, "probability": vectors, "predictedLabel": names[probabilities.argmax(1)]})
    assert get_values(evaluate(frame), "log_loss") == pytest.approx([oracle.log_loss(truth, probabilities)])


def test_pipeline_with_one_logit():
    report = evaluate({"truth": TRUTH, "label": ["LABEL_0"] * ROW_COUNT, "score": PROBABILITY})
    assert get_values(report, "accuracy", "roc_auc") == pytest.approx([np.mean((PROBABILITY >= 0.5) == TRUTH), AUC])


def test_label_that_the_score_determines_is_not_the_truth():
    error = get_error({"Churn": TRUTH, "Label": (PROBABILITY >= 0.5).astype(int), "Score": PROBABILITY})
    assert "--truth Churn" in error.command_line_message
    assert "truth='Churn'" in str(error)


PROMPTS = [f"Describe the harbour on day {index} of the voyage:" for index in range(12)]
REPLIES = [f"the boat left pier {index} before the tide turned" for index in range(12)]
CHATS = [
    [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
    for prompt, reply in zip(PROMPTS, REPLIES, strict=True)
]
REPLIES_WITH_PROMPT = [f"{prompt} {reply}" for prompt, reply in zip(PROMPTS, REPLIES, strict=True)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("generated_text", REPLIES_WITH_PROMPT),
        ("generated_text", [f"<s>[INST] {p} [/INST] {r}" for p, r in zip(PROMPTS, REPLIES, strict=True)]),
        ("generated_text", REPLIES_WITH_PROMPT[:4] + REPLIES[4:]),
        ("output", [[{"generated_text": text}] for text in REPLIES_WITH_PROMPT]),
        ("generated_text", CHATS),
        ("output", [[{"generated_text": chat}] for chat in CHATS]),
    ],
)
def test_only_the_reply_is_scored(tmp_path, name, outputs, suffix):
    cells = outputs if suffix == "jsonl" else list(map(str, outputs))
    frame, path = pl.DataFrame({"prompt": PROMPTS, "reference": REPLIES, name: cells}), tmp_path / f"a.{suffix}"
    (frame.write_csv if suffix == "csv" else frame.write_ndjson)(path)
    report = evaluate(path)
    assert get_values(report, "bleu", "exact_match") == pytest.approx([100, 1])
    assert "is scored" in get_assumptions(report)


def test_prompt_stays_where_the_references_have_it():
    report = evaluate({"prompt": PROMPTS, "reference": REPLIES_WITH_PROMPT, "generated_text": REPLIES_WITH_PROMPT})
    assert get_values(report, "exact_match") == [1]


@pytest.mark.parametrize("to_label", [str, int])
def test_matrix_binds_in_the_order_of_classes(to_label):
    codes = np.arange(240) % 12
    features, labels = np.eye(12)[codes] + RNG.normal(0, 0.2, (240, 12)), [to_label(code) for code in codes]
    probabilities = LogisticRegression().fit(features, labels).predict_proba(features)
    expected = oracle.log_loss(labels, probabilities)
    assert metrics.log_loss(labels, probabilities) == pytest.approx(expected)
    assert get_values(evaluate(truth=labels, score=probabilities), "log_loss") == pytest.approx([expected])


@pytest.mark.parametrize("last_prediction", ["V58", "250"])
def test_codes_beside_words_keep_their_spelling(tmp_path, last_prediction):
    truth = ["250", "250.0", "250.00", "250.0", "V58"] * 4
    prediction = ["250", "250.0", "250.00", "250.00", last_prediction] * 4
    pl.DataFrame({"truth": truth, "prediction": prediction, "code": truth}).write_csv(tmp_path / "a.csv")
    report = evaluate(tmp_path / "a.csv", slices="code")
    assert get_values(report, "accuracy") == pytest.approx([oracle.accuracy_score(truth, prediction)])
    assert len(report.to_dict()["slices"]) == 4
    assert report.errors({"code": "250.0"}).height == 4


def test_numeric_strings_match_a_numeric_truth():
    assert metrics.accuracy([1, 0, 1, 0], ["1.0", "0.0", "refused", "0"]) == 0.75


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("name", "stored", "threshold"), [("score", 0.7, 0.7), ("p0", 0.9, 0.1)])
def test_stored_score_reaches_an_equal_threshold(tmp_path, dtype, name, stored, threshold):
    negative = 0.05 if name == "score" else 0.95
    frame = pl.DataFrame({"truth": [1, 1, 0, 0], name: np.array([stored, stored, negative, negative], dtype)})
    frame.write_parquet(tmp_path / "a.parquet")
    assert get_values(evaluate(tmp_path / "a.parquet", threshold=threshold), "recall", "precision") == [1, 1]


def test_float32_values_fall_in_the_bin_and_slice_of_their_decimal():
    score = np.array([0.7, 0.7, 0.2, 0.2], np.float32)
    report = evaluate({"y": [1, 0, 0, 0], "score": score, "x": score}, slices="x", edges="x=0.7").to_dict()
    assert [entry["from"] for entry in report["calibration"]["bins"]] == [0.2, 0.7]
    assert [entry["rows"] for entry in report["slices"]] == [2, 2]


@pytest.mark.parametrize(
    "data",
    [
        {"relevant_docs": [["a"], ["b", "c"]], "prediction": [["b", "a"], ["c", "b"]]},
        {"labels": [["a"], ["b", "c"]], "predicted_ranking": [["b", "a"], ["c", "b"]]},
        {"labels": [["NN", "VB", "NN"], ["DT", "NN"]], "predictions": [["VB", "NN", "NN"], ["NN", "DT"]]},
    ],
)
def test_ordered_lists_are_refused(data):
    truth, prediction = data
    assert get_error(data, truth=truth, prediction=prediction).code == "unsupported_task"
    assert evaluate(data, truth=truth, prediction=prediction, task="multilabel").task == "multilabel"


def test_labels_that_resemble_tags_stay_a_set():
    labels = [["E-commerce", "food"], ["B-movie"], ["food"]]
    assert get_values(evaluate(truth=labels, prediction=labels), "f1_macro") == [1]


@pytest.mark.parametrize("separator", ["|", ";", ",", ", "])
def test_separated_labels(tmp_path, separator):
    truth, prediction = np.random.default_rng(4).random((2, 150, 6)) < 0.5
    names = np.array(["music", "food", "sport", "art", "home and garden", "news"])
    cells = [[separator.join(names[row]) for row in matrix] for matrix in (truth, prediction)]
    pl.DataFrame({"id": range(150), "target": cells[0], "prediction": cells[1]}).write_csv(tmp_path / "a.csv")
    expected = oracle.f1_score(truth, prediction, average="macro")
    assert get_values(evaluate(tmp_path / "a.csv"), "f1_macro") == pytest.approx([expected])


@pytest.mark.parametrize(
    "classes",
    [
        ["Food, drink", "Travel", "Home"],
        ["Portland, OR", "Salem, OR", "Portland, ME", "Salem, MA"],
        ["Sport", "Sport|Tennis", "Sport|Golf", "News"],
    ],
)
def test_separator_within_a_class_name(classes):
    assert evaluate(truth=classes * 5, prediction=classes * 5).task == "multiclass"


def test_grades_and_class_ids_stay_classes():
    for truth, prediction in [
        (grades := RNG.integers(1, 6, 300), np.clip(grades + RNG.integers(-1, 2, 300), 1, 5)),
        (digits := RNG.integers(0, 10, 300), np.where(RNG.random(300) < 0.8, digits, digits[::-1])),
    ]:
        assert evaluate(truth=truth, prediction=prediction).task == "multiclass"


def test_long_table_is_compared_on_its_test_rows():
    frame = pl.read_csv(INPUTS / "long_models.csv").filter(split="test", model="boost")
    report = calipers.compare(INPUTS / "long_models.csv", model="model", id="cell_id")
    models = {entry["name"]: entry["metrics"]["mae"]["value"] for entry in report.to_dict()["models"]}
    assert models["boost"] == pytest.approx(oracle.mean_absolute_error(frame["y_true"], frame["y_pred"]))
    assert "50 training rows left out" in get_assumptions(report)


@pytest.mark.parametrize(
    "split",
    [
        {"set": ["Training", "Testing"]},
        {"usage": ["train", "PublicTest"]},
        {"split": ["train", None]},
        {"part": ["train", "valid"]},
    ],
)
def test_training_rows_are_pooled_only_on_request(split):
    ((name, values),) = split.items()
    data = {"y": TRUTH, "score": PROBABILITY, name: values * (ROW_COUNT // 2)}
    assert get_values(evaluate(data), "roc_auc") == pytest.approx(
        [oracle.roc_auc_score(TRUTH[1::2], PROBABILITY[1::2])]
    )
    assert get_values(evaluate(data, slices=name), "roc_auc") == pytest.approx([AUC])


@pytest.mark.parametrize("has_row_numbers", [True, False])
def test_tidymodels_configurations_are_not_pooled(has_row_numbers):
    frame = pl.DataFrame({"truth": PROBABILITY, ".pred": PROBABILITY**2})
    frame = frame.with_row_index(".row") if has_row_numbers else frame
    long_frame = pl.concat(frame.with_columns(**{".config": pl.lit(f"Model{index}")}) for index in (1, 2))
    assert "--model '.config'" in str(get_error(long_frame))


def test_features_that_resemble_a_split_or_a_model_keep_every_row():
    data = {"id": range(ROW_COUNT), "y": PROBABILITY, "pred": PROBABILITY**2}
    data |= {"mode": ["train", "bus"] * (ROW_COUNT // 2), "model": ["Golf", "Polo"] * (ROW_COUNT // 2)}
    assert evaluate(data).to_dict()["rows"] == ROW_COUNT


def test_ignored_label_in_a_metric_function():
    truth, prediction = [-100, 0, 1, 2], [0, 0, 1, 1]
    with pytest.raises(InputError, match="ignore_label="):
        metrics.accuracy(truth, prediction)
    assert metrics.accuracy(truth, prediction, ignore_label=-100) == pytest.approx(2 / 3)
    assert get_values(evaluate(truth=truth, prediction=prediction, labels=[-100]), "accuracy") == [0.5]


def test_signs_follow_the_positive_option():
    truth, prediction = [0, 0, 1, 1], [-1, -1, 1, -1]
    assert metrics.accuracy(truth, prediction, pos_label=1) == 0.75
    assert metrics.accuracy(truth, prediction, pos_label=-1) == 0.25
    assert metrics.recall(prediction, truth, pos_label=1) == 1


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("marker", "options"), [(np.nan, {"drop_missing": True}), (-1, {"ignore_label": -1})])
def test_missing_labels_are_masked(marker, options, is_weighted):
    rng = np.random.default_rng(5)
    score = rng.random((200, 3))
    truth, observed = (rng.random((200, 3)) < score).astype(int), rng.random((200, 3)) < 0.7
    weight, prediction = rng.uniform(0.5, 2, 200) if is_weighted else np.ones(200), score >= 0.5
    report = evaluate(truth=np.where(observed, truth, marker), score=score, weight=weight, **options)

    def average_labels(function, outputs):
        pairs = enumerate(observed.T)
        return np.mean([function(truth[rows, k], outputs[rows, k], sample_weight=weight[rows]) for k, rows in pairs])

    cell_weights, rows = np.broadcast_to(weight[:, None], truth.shape)[observed], observed.any(1)
    row_errors = ((truth - score) ** 2 * observed).sum(1)[rows] / observed.sum(1)[rows]
    expected = {
        "roc_auc_macro": average_labels(oracle.roc_auc_score, score),
        "average_precision_macro": average_labels(oracle.average_precision_score, score),
        "f1_macro": average_labels(oracle.f1_score, prediction),
        "roc_auc_micro": oracle.roc_auc_score(truth[observed], score[observed], sample_weight=cell_weights),
        "hamming_loss": np.average((truth != prediction)[observed], weights=cell_weights),
        "subset_accuracy": np.average(((truth == prediction) | ~observed).all(1)[rows], weights=weight[rows]),
        "brier": np.average(row_errors, weights=weight[rows]),
    }
    assert get_values(report, *expected) == pytest.approx(list(expected.values()))
    assert all(report.metrics[name].low < value < report.metrics[name].high for name, value in expected.items())
    supports = [entry["support"] for entry in report.to_dict()["classes"]]
    assert supports == pytest.approx(weight @ (truth * observed), abs=1e-3)
    assert report.suspects(5).height == 5


def test_segmented_japanese_has_a_word_error_rate():
    assert metrics.wer(["きょう は あめ です"], ["きょう は はれ です"]) == 0.25


def test_uneven_grades_state_their_spacing():
    truth, prediction = [1, 2, 5, 5, 2, 1] * 3, [1, 5, 5, 2, 2, 2] * 3
    estimate = evaluate(truth=truth, prediction=prediction).metrics["kappa_quadratic"]
    assert estimate.value == pytest.approx(oracle.cohen_kappa_score(truth, prediction, weights="quadratic"))
    assert "1, 2, 5 count as evenly spaced" in estimate.note
    spaced = evaluate(truth=truth, prediction=prediction, order=[1, 2, 3, 4, 5]).metrics["kappa_quadratic"]
    expected = oracle.cohen_kappa_score(truth, prediction, labels=[1, 2, 3, 4, 5], weights="quadratic")
    assert (spaced.value, spaced.note) == (pytest.approx(expected), None)


def test_noise_is_left_out_of_distances():
    clusters = np.arange(90) % 3 - 1
    features = RNG.normal(size=(90, 2)) + 5 * clusters[:, None]
    expected = oracle.silhouette_score(features[clusters >= 0], clusters[clusters >= 0])
    estimate = evaluate(features=features, prediction=clusters).metrics["silhouette"]
    assert [estimate.value, metrics.silhouette(features, clusters)] == pytest.approx([expected] * 2)
    assert "30 rows of noise" in estimate.note


@pytest.mark.parametrize("variant", ["north", "Ｎｏｒｔｈ"])
def test_slice_values_that_differ_in_case_or_width_are_stated(variant):
    regions = ["North", variant, "South", "South"] * (ROW_COUNT // 4)
    report = evaluate({"y": TRUTH, "score": PROBABILITY, "region": regions}, slices="region")
    (finding,) = (finding for finding in report.findings if finding.code == "case_variants")
    assert f"`North` and `{variant}`" in finding.message


@pytest.mark.parametrize("role", ["score", "prediction"])
def test_compared_models_do_not_share_output_columns(role):
    noisy_score = np.clip(PROBABILITY + np.random.default_rng(6).normal(0, 0.4, ROW_COUNT), 0, 1)
    data = pl.DataFrame({"y_true": TRUTH, "y_pred": PROBABILITY >= 0.5, "y_prob": PROBABILITY})
    outputs = {"score": {"new_prob": noisy_score}, "prediction": {"new_pred": noisy_score >= 0.5}}[role]
    names = [{"score": "y_prob", "prediction": "y_pred"}[role], *outputs]
    report = calipers.compare(data.with_columns(**outputs), **{role: names})
    assert get_values(report, "accuracy") == pytest.approx([np.mean((noisy_score >= 0.5) == TRUTH)])
    assert ("roc_auc" in report.metrics) == (role == "score")


@pytest.mark.parametrize(("name", "training_value"), [("is_train", 1), ("is_valid", 0), ("train_mask", 1)])
def test_flag_of_training_rows_needs_an_option(name, training_value):
    data = {"y": TRUTH, "score": PROBABILITY, name: [training_value, 1 - training_value] * (ROW_COUNT // 2)}
    assert get_error(data).option == "split"
    expected = oracle.roc_auc_score(TRUTH[1::2], PROBABILITY[1::2])
    assert get_values(evaluate(data, split=name), "roc_auc") == pytest.approx([expected])


def test_feature_called_train_keeps_every_row():
    assert evaluate({"y": TRUTH, "score": PROBABILITY, "train": TRUTH[::-1]}).rows == ROW_COUNT


def test_training_file_beside_a_test_file_is_refused(tmp_path):
    for name in ("train", "test"):
        pl.DataFrame({"y": TRUTH, "score": PROBABILITY}).write_parquet(tmp_path / f"{name}.parquet")
    assert get_error(tmp_path).code == "pooled_splits"


@pytest.mark.parametrize("name", ["input", "baseline"])
def test_edited_input_is_not_a_prompt(name):
    data = {name: REPLIES, "reference": [f"{text.capitalize()}." for text in REPLIES]}
    predictions = [f"{text}." for text in REPLIES]
    assert get_values(evaluate(data | {"prediction": predictions}), "token_f1") == [1]


def test_probability_of_the_true_class():
    data = {"y": TRUTH, "pred": PROBABILITY >= 0.5, "prob": to_confidence(PROBABILITY, TRUTH)}
    assert get_values(evaluate(data), "roc_auc") == pytest.approx([AUC], abs=1e-4)


@pytest.mark.parametrize(
    ("truth", "prediction"),
    [([0, 1, -100], [0, 1, -100]), (["a", "b", "-100"], ["a", "b", "a"]), ([1.5, 2.5, -999], [1.25, 2.25, 2.0])],
)
def test_placeholder_is_refused_wherever_it_appears(truth, prediction):
    assert get_error(truth=truth, prediction=prediction).option == "ignore_label"
    assert evaluate(truth=truth, prediction=prediction, ignore_label=truth[-1]).rows == 2


def test_labels_joined_in_other_ways():
    truth, prediction = np.random.default_rng(4).random((2, 150, 4)) < 0.5
    names, expected = np.array(["haze", "road", "water", "cloud"]), oracle.f1_score(truth, prediction, average="macro")

    def join_labels(matrix, separator):
        return [separator.join(names[row]) for row in matrix]

    spaced = {"truth": join_labels(truth, " "), "prediction": join_labels(prediction, " ")}
    assert get_error(**spaced).option == "task"
    for options in (
        spaced | {"task": "multilabel"},
        {"truth": join_labels(truth, "|"), "prediction": join_labels(prediction, ", ")},
        {
            role: [str(set(names[row].tolist())) for row in matrix]
            for role, matrix in (("truth", truth), ("prediction", prediction))
        },
    ):
        assert get_values(evaluate(**options), "f1_macro") == pytest.approx([expected])

"""Inference and validation of input containers, column roles and tasks."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import import_or_skip

from calipers import InputError, evaluate, metrics

TRUTH, PREDICTION, SCORE = [0, 0, 1, 1, 1], [0, 1, 1, 1, 0], [0.1, 0.6, 0.9, 0.7, 0.4]
ANIMALS = ["cat", "dog", "eel", "cat"]
CLASS_PROBABILITIES = {"cat": [0.7, 0.2, 0.1, 0.3], "dog": [0.2, 0.7, 0.2, 0.6], "eel": [0.1, 0.1, 0.7, 0.1]}


def get_value(report, name):
    return report.metrics[name].value


@pytest.mark.parametrize(
    "table", [dict, pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table, lambda d: pl.DataFrame(d).to_dicts()]
)
def test_tables(table):
    report = evaluate(table({"label": ["no", "no", "yes", "yes", "yes"], "score": SCORE}))
    assert (get_value(report, "accuracy"), get_value(report, "roc_auc")) == (0.6, pytest.approx(5 / 6))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl"])
def test_files(tmp_path, suffix):
    frame, file = pl.DataFrame({"y_true": TRUTH, "y_pred": PREDICTION}), tmp_path / f"data.{suffix}"
    writers = {"csv": frame.write_csv, "parquet": frame.write_parquet, "jsonl": frame.write_ndjson}
    writers.get(suffix, lambda path: frame.write_csv(path, separator="\t"))(file)
    assert get_value(evaluate(file), "f1") == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "container",
    [
        *(list, tuple, iter, pl.Series, pd.Series, pa.array, pd.Categorical, pd.DataFrame),
        *(lambda v, t=t: np.array(v).astype(t) for t in (bool, "u1", ">i4", "f2", "f4", object, str, "S")),
        *(lambda v, t=t: pd.Series(v).astype(t) for t in ("Int64", "boolean", "string", "int64[pyarrow]")),
        lambda v: [f"{x}.0" for x in v],
        lambda v: [[" FALSE", "true "][x] for x in v],
        lambda v: [x if index % 2 else str(x) for index, x in enumerate(v)],
    ],
)
def test_labels_in_any_container(container):
    assert metrics.f1(container(TRUTH), PREDICTION) == pytest.approx(2 / 3)
    assert get_value(evaluate(truth=TRUTH, prediction=container(PREDICTION)), "f1") == pytest.approx(2 / 3)


def test_tensors():
    torch = import_or_skip("torch")

    score = torch.tensor(SCORE, requires_grad=True).to(torch.bfloat16)
    assert get_value(evaluate(truth=torch.tensor(TRUTH), score=score), "roc_auc") == pytest.approx(5 / 6)


@pytest.mark.parametrize(
    "names",
    [
        ("label", "pred"),
        ("TARGET", "Predicted"),
        ("obs", "prediction"),
        ("yTrue", "yPred"),
        ("Actual Churn", "Predicted Churn"),
        ("churn_true", "churn_pred"),
        ("churn", "predicted_churn"),
        ("ground truth", "y_hat"),
        ("y", ".pred_class"),
    ],
)
def test_conventional_column_names(names):
    data = {"credit_score": [0.3] * 5, "prediction_id": range(5), names[1]: PREDICTION, names[0]: TRUTH}
    report = evaluate(data)
    assert get_value(report, "recall") == pytest.approx(2 / 3)
    assert "roc_auc" not in report.metrics


@pytest.mark.parametrize(
    "pattern", ["{}", "prob_{}", "P({})", "{}_proba", ".pred_{}", "Score {}", "prediction_score_{}"]
)
def test_score_columns_bind_by_name_in_any_order(pattern):
    data = {
        "truth": ANIMALS,
        **{pattern.format(label.title()): CLASS_PROBABILITIES[label] for label in ("eel", "cat", "dog")},
    }
    assert get_value(evaluate(data), "log_loss") == pytest.approx(-np.log([0.7, 0.7, 0.7, 0.3]).mean())


@pytest.mark.parametrize("pattern", ["{}", "prob_{}"])
def test_score_column_of_a_class_absent_from_the_truth_is_used(pattern):
    data = {
        "truth": ["cat", "dog", "dog", "cat"],
        **{pattern.format(label): probabilities for label, probabilities in CLASS_PROBABILITIES.items()},
    }
    report = evaluate(data)
    assert (report.task, get_value(report, "accuracy")) == ("multiclass", 0.5)


def test_unnamed_matrix_binds_in_sorted_order_or_by_labels():
    matrix = np.array(list(CLASS_PROBABILITIES.values())).T
    assert get_value(evaluate(truth=ANIMALS, score=matrix), "accuracy") == 0.75
    assert get_value(evaluate(truth=ANIMALS, score=matrix[:, ::-1], labels=["eel", "dog", "cat"]), "accuracy") == 0.75
    assert get_value(evaluate({"truth": ANIMALS, "scores": [str(row.tolist()) for row in matrix]}), "accuracy") == 0.75
    assert get_value(evaluate(truth=np.eye(3)[[0, 1, 2, 0]], score=matrix), "accuracy") == 0.75


def test_one_score_named_for_a_class():
    named_report = evaluate({"truth": ["ok", "ok", "bad", "bad", "bad"], "prob_bad": SCORE})
    assert (named_report.to_dict()["positive"], get_value(named_report, "roc_auc")) == ("bad", pytest.approx(5 / 6))
    negative_report = evaluate({"truth": TRUTH, "p0": 1 - np.array(SCORE)})
    assert (negative_report.to_dict()["positive"], get_value(negative_report, "roc_auc")) == (1, pytest.approx(5 / 6))


def test_confidence_in_the_predicted_class():
    confidence = np.maximum(SCORE, 1 - np.array(SCORE))
    assert get_value(
        evaluate({"target": TRUTH, "label": PREDICTION, "score": confidence}, truth="target"), "roc_auc"
    ) == pytest.approx(5 / 6)
    assert get_value(evaluate({"truth": TRUTH, "label": PREDICTION, "score": confidence}), "roc_auc") == pytest.approx(
        5 / 6
    )
    multiclass_report = evaluate({"truth": ANIMALS, "pred": ["cat", "dog", "eel", "dog"], "confidence": [0.95] * 4})
    assert get_value(multiclass_report, "ece") == pytest.approx(0.2)


def test_probabilities_called_prediction_are_the_score():
    assert get_value(evaluate({"label": TRUTH, "prediction": SCORE}), "roc_auc") == pytest.approx(5 / 6)


def test_explicit_score_ignores_the_prediction_of_another_model():
    data = {"y": TRUTH, "old_pred": PREDICTION, "p_old": SCORE, "p_new": np.array(TRUTH) * 0.8 + 0.1}
    assert get_value(evaluate(data, score="p_new"), "accuracy") == 1


def test_three_layouts_of_multilabel_agree():
    truth, prediction = np.array([[1, 0], [1, 1], [0, 1], [0, 0]]), np.array([[1, 1], [1, 0], [0, 1], [0, 0]])

    def to_label_lists(matrix):
        return [[label for label, is_set in zip("ab", row, strict=True) if is_set] for row in matrix]

    columns = {"a_true": truth[:, 0], "b_true": truth[:, 1], "b_pred": prediction[:, 1], "a_pred": prediction[:, 0]}
    reports = [
        evaluate(truth=truth, prediction=prediction, labels=["a", "b"]),
        evaluate(truth=to_label_lists(truth), prediction=[set(row) for row in to_label_lists(prediction)]),
        evaluate({"labels": list(map(str, to_label_lists(truth))), "pred": list(map(str, to_label_lists(prediction)))}),
        evaluate(columns),
    ]
    assert get_value(reports[0], "f1_macro") == 0.75
    for report in reports[1:]:
        assert report.to_dict()["classes"] == reports[0].to_dict()["classes"]


def test_several_targets_pair_by_name():
    data = {
        "Actual Cost": [1.5, 2],
        "Actual Time": [10, 30.5],
        "Predicted Time": [12, 30.5],
        "Predicted Cost": [1.5, 3],
    }
    targets = evaluate(data).to_dict()["residuals"]
    assert [(t["target"], t["metrics"]["mae"]["value"]) for t in targets] == [("Cost", 0.5), ("Time", 1)]


def test_task_of_integer_targets_is_inferred_from_the_errors():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 300, 3000)
    assert evaluate(truth=truth, prediction=truth + rng.integers(-9, 9, 3000)).task == "regression"
    assert evaluate(truth=truth, prediction=np.where(rng.random(3000) < 0.3, truth, truth[::-1])).task == "multiclass"
    with pytest.raises(InputError, match="task='regression' or task='multiclass'"):
        evaluate(truth=truth, prediction=truth + (rng.random(3000) < 0.2))


def test_clusters_need_no_truth():
    report = evaluate({"x": [0.1, 0.2, 5.1, 5.3], "y": [0.5, 0.4, 3.3, 3.1], "cluster": [0, 0, 1, 1]})
    assert (report.task, report.primary) == ("clustering", "silhouette")
    assert get_value(report, "silhouette") > 0.9


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"a": TRUTH, "b": TRUTH}, {}, "'a', 'b'. Give truth=COLUMN, prediction=COLUMN"),
        ({"label": TRUTH, "target": TRUTH, "pred": TRUTH}, {}, "could be any of 'label', 'target'"),
        ({"label": TRUTH, "p_a": SCORE, "p_b": SCORE}, {}, "could be any of 'p_a', 'p_b'"),
        ({"label": TRUTH, "pred": TRUTH}, {"truth": "lable"}, "Did you mean 'label'"),
        ({"label": TRUTH, "pred": TRUTH}, {"truth": "pred", "prediction": "pred"}, "both"),
        ({"label": TRUTH, "pred": TRUTH}, {"metrics": "acuracy"}, "Did you mean 'accuracy'"),
        ({"label": TRUTH, "pred": TRUTH}, {"metrics": "rmse"}, "not a metric of a binary task"),
        ({"label": TRUTH, "pred": TRUTH}, {"wieght": "w"}, "Did you mean 'weight'"),
        ({"label": TRUTH, "pred": TRUTH}, {"positive": 2}, "classes are 0, 1"),
        ({"label": TRUTH, "pred": TRUTH}, {"confidence": 95}, "between 0 and 1"),
        ({"label": TRUTH, "pred": TRUTH}, {"quantile": 0.9}, "does not apply"),
        ({"label": TRUTH, "pred": TRUTH}, {"weight": [1, 2]}, "5 rows"),
        ({"label": TRUTH, "pred": ["a", "b", "a", "b", "a"]}, {}, "No predicted label"),
        ({"label": TRUTH, "pred": [-3.5, 1, 2, 0, 1]}, {}, "score="),
        ({"label": ANIMALS, "score": CLASS_PROBABILITIES["cat"]}, {}, "a score for each class"),
        (
            {"label": ANIMALS, "p_cat": CLASS_PROBABILITIES["cat"], "p_dog": CLASS_PROBABILITIES["dog"]},
            {},
            "none for 'eel'",
        ),
        ({"label": ANIMALS, "pred": ANIMALS}, {"order": ["cat", "dog"]}, "lacks 'eel'"),
        ({"label": ["1.5", "2.25", "#DIV/0!"], "pred": [1.0, 2.0, 3.0]}, {}, "row 2.*#DIV/0!"),
        ({"label": np.arange(50) / 7, "pred": np.arange(50) / 7}, {"task": "multiclass"}, "measurements"),
        ({"label": [], "pred": []}, {}, "empty"),
        (np.zeros((3, 2)), {}, "by role"),
        (None, {"truth": "label", "prediction": "pred"}, "no table"),
        (None, {"truth": pd.Series([0, 1], [5, 6]), "prediction": pd.Series([1, 0], [6, 5])}, "indexes"),
    ],
)
def test_input_errors_name_the_cause(data, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(data, **options)


def test_one_class_with_scores_has_a_class_to_predict():
    report = evaluate(truth=["spam"] * 4, score=[0.9, 0.8, 0.7, 0.1], positive="spam")
    assert get_value(report, "recall") == 0.75
    assert report.errors()["prediction"].to_list() == ["not spam"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.astype("M8[ns]"),
        lambda d: d.dt.tz_localize("Asia/Tokyo"),
        lambda d: d.dt.to_period("D"),
        lambda d: d.dt.strftime("%Y-%m-%d"),
    ],
)
def test_dates_in_any_type_become_periods(convert):
    days = pd.Series(pd.date_range("2025-01-01", periods=200), name="day")
    report = evaluate(truth=[0, 1] * 100, prediction=[0, 1, 1, 1] * 50, slices=[convert(days)])
    assert {"day": {"from": "2025-02-01", "to": "2025-03-01"}} in [
        entry["where"] for entry in report.to_dict()["slices"]
    ]


def test_named_one_hot_columns_are_not_taken_for_several_labels():
    with pytest.raises(InputError, match="one-hot"):
        evaluate(truth=pd.get_dummies(ANIMALS), score=pd.DataFrame(CLASS_PROBABILITIES))


def test_a_failing_metric_is_named():
    with pytest.raises(InputError, match="'broken' failed: KeyError"):
        evaluate(truth=TRUTH, prediction=PREDICTION, metrics={"broken": lambda t, p: {}[0]})


@pytest.mark.parametrize("name", ["f05", "f11", "f025_macro", "f15", "pinball_90"])
def test_metric_name_without_its_decimal_point_is_rejected(name):
    with pytest.raises(InputError, match=r"no metric.*written as in f0\.5"):
        evaluate(truth=[0, 1, 1], prediction=[0, 1, 0], require=f"{name}>0.1")


@pytest.mark.parametrize("beta", [0, 0.5, 2, 11, 250])
def test_fbeta_takes_any_beta(beta):
    actual = metrics.fbeta([1, 1, 1, 0], [1, 0, 0, 1], beta=beta)
    assert actual == pytest.approx((1 + beta**2) / (3 * beta**2 + 2))

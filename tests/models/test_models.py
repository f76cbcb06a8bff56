"""`evaluate_model` and `cross_validate`."""

import html
import re

import jsonschema
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import sparse, stats
from sklearn import datasets, model_selection
from sklearn import metrics as sk
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from calipers import InputError, cross_validate, evaluate_model
from calipers.core.json_schema import generate_json_schema
from calipers.models import outputs

WINE = datasets.load_wine(return_X_y=True, as_frame=True)
X, Y = datasets.make_classification(1500, 6, n_informative=4, flip_y=0.1, random_state=0)
TRAIN, TEST = (X[:1000], Y[:1000]), (X[1000:], Y[1000:])


def add_scaler(model):
    return make_pipeline(StandardScaler(), model)


def get_finding_codes(report):
    return {finding.code for finding in report.findings}


def get_held_out_status(report):
    return report.to_dict()["checklist"][1]["status"]


def validate_report(report):
    """Assert that `report` matches the JSON schema and renders, and return it as a dict."""
    jsonschema.validate(report.to_dict(), {**generate_json_schema(), "additionalProperties": False})
    assert report.verdict.replace("`", "")[:12] in html.unescape(re.sub("</?code>", "", report.to_html()))
    assert report.verdict.replace("`", "")[:12] in str(report).replace("`", "")
    return report.to_dict()


def test_the_wine_tutorial():
    X_train, X_test, y_train, y_test = model_selection.train_test_split(
        *WINE, test_size=0.25, random_state=42, stratify=WINE[1]
    )
    report = evaluate_model(
        add_scaler(KNeighborsClassifier(5)).fit(X_train, y_train), X_test, y_test, train=(X_train, y_train)
    )
    data = validate_report(report)
    assert data["confusion"]["counts"] == [[15, 0, 0], [0, 16, 2], [0, 1, 11]]
    assert [entry["metrics"]["recall"]["value"] for entry in data["classes"]] == approx([1, 16 / 18, 11 / 12])
    assert (data["lowest_recall"]["label"], data["lowest_recall"]["distinguishable"]) == (1, False)
    assert 2 in data["lowest_recall"]["indistinguishable_from"]
    assert ([entry["name"] for entry in data["training"]["baselines"]], get_held_out_status(report)) == (
        ["dummy", "linear"],
        "done",
    )


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosted_models_pass_through(library):
    module, options = __import__(library), {"n_estimators": 20, "n_jobs": 1}
    prefix, options = ("XGB", options) if library == "xgboost" else ("LGBM", {**options, "verbose": -1})
    model = getattr(module, f"{prefix}Classifier")(**options).fit(*TRAIN)
    expected = sk.roc_auc_score(TEST[1], model.predict_proba(TEST[0])[:, 1])
    assert evaluate_model(model, *TEST, train=TRAIN).metrics["roc_auc"].value == approx(expected)
    assert cross_validate(model, *WINE).metrics["accuracy"].value > 0.9
    assert cross_validate(getattr(module, f"{prefix}Regressor")(**options), X, X[:, 0] * 2).metrics["r2"].value > 0.8


def test_probabilities_bind_by_classes_in_batches(monkeypatch):
    class ReversedClassifier:
        classes_ = np.array(["yes", "no"])

        def predict_proba(self, X):
            batch_sizes.append(len(X))
            return inner.predict_proba(X)[:, ::-1]

        def predict(self, X):
            return np.where(inner.predict(X), "yes", "no")

    inner, batch_sizes = LogisticRegression().fit(*TRAIN), []
    monkeypatch.setattr(outputs, "PREDICTION_BATCH_ROWS", 200)
    report = evaluate_model(ReversedClassifier(), TEST[0], np.where(TEST[1], "yes", "no"))
    assert report.metrics["log_loss"].value == approx(sk.log_loss(TEST[1], inner.predict_proba(TEST[0])))
    assert batch_sizes == [200, 200, 100]
    assert report.to_dict()["timings"]["predict_seconds"] > 0


def test_margins_and_plain_functions():
    model = SVC().fit(*TRAIN)
    expected = sk.roc_auc_score(TEST[1], model.decision_function(TEST[0]))
    assert evaluate_model(model, *TEST).metrics["roc_auc"].value == approx(expected)
    assert evaluate_model(model.predict, *TEST).metrics["accuracy"].value == approx(model.score(*TEST))
    assert evaluate_model(LogisticRegression().fit(*TRAIN).predict_proba, *TEST).metrics["brier"].defined


def test_other_kinds_of_input_and_task():
    texts = [f"a short {'good' if label else 'poor'} note number {row}" for row, label in enumerate(Y)]
    multilabel_truth = np.column_stack([Y, X[:, 0] > 0])
    cases_by_task = {
        "binary": [
            (make_pipeline(CountVectorizer(), LogisticRegression()), texts, Y),
            (LogisticRegression(), sparse.csr_matrix(X), Y),
        ],
        "multilabel": [(RandomForestClassifier(5), X, multilabel_truth)],
        "regression": [(Ridge(), pl.DataFrame(X), np.round(X[:, 0] * 3)), (Ridge(), X, X[:, :2] + 1)],
        "clustering": [(KMeans(2, random_state=0), X, Y)],
    }
    for task, cases in cases_by_task.items():
        for model, features, truth in cases:
            train = (features[:1000], truth[:1000])
            assert evaluate_model(model.fit(*train), features[1000:], truth[1000:], train=train).task == task
            assert cross_validate(model, features, truth, cv=3).task == task


def test_extra_columns_serve_as_slices():
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(site=np.where(X[:, 0] > 0, "east", "west"), label=Y)
    model = LogisticRegression().fit(frame[list("abcdef")][:1000], Y[:1000])
    assert (
        len(
            evaluate_model(model, frame[1000:], "label", slices="site", train=(frame[:1000], "label")).to_dict()[
                "slices"
            ]
        )
        == 2
    )


def test_findings_from_training_data():
    tree, linear = DecisionTreeClassifier(random_state=0).fit(*TRAIN), LogisticRegression().fit(*TRAIN)
    assert not get_finding_codes(evaluate_model(linear, *TEST, train=TRAIN)) & {
        "overfitting",
        "train_test_overlap",
        "feature_shift",
        "label_shift",
    }
    assert "overfitting" in get_finding_codes(evaluate_model(tree, *TEST, train=TRAIN))
    assert "linear_is_better" in get_finding_codes(evaluate_model(lambda X: (X[:, 5] > 3) * 1, *TEST, train=TRAIN))
    overlap_report = evaluate_model(tree, X[990:], Y[990:], train=TRAIN)
    assert (overlap_report.to_dict()["training"]["overlap"]["rows"], get_held_out_status(overlap_report)) == (
        10,
        "not done",
    )
    unit_report = evaluate_model(linear, *TEST, unit=np.arange(995, 1495), train=(*TRAIN, np.arange(1000)))
    assert (unit_report.to_dict()["training"]["overlap"]["units"], get_held_out_status(unit_report)) == (5, "not done")
    feature_shifts = evaluate_model(linear, TEST[0] + [0, 0, 1, 0, 0, 0], TEST[1], train=TRAIN).to_dict()["training"][
        "shift"
    ]["features"]
    assert [entry["column"] for entry in feature_shifts if entry["shifted"]] == ["x2"]
    keep_mask = (TEST[1] == 1) | (np.arange(500) % 3 == 0)
    assert "label_shift" in get_finding_codes(
        evaluate_model(linear, TEST[0][keep_mask], TEST[1][keep_mask], train=TRAIN)
    )
    discrete_report = evaluate_model(linear, np.sign(TEST[0]), TEST[1], train=(np.sign(TRAIN[0]), TRAIN[1]))
    assert ("train_test_overlap" in get_finding_codes(discrete_report), get_held_out_status(discrete_report)) == (
        False,
        "unknown",
    )


@pytest.mark.parametrize("jobs", [None, 2])
def test_fold_scores_equal_scikit_learn(jobs):
    model, (features, truth) = add_scaler(LogisticRegression()), (WINE[0].iloc[:, :2], WINE[1])
    splitter = model_selection.RepeatedStratifiedKFold(n_splits=4, n_repeats=2, random_state=1)
    names = {
        "accuracy": "accuracy",
        "f1_macro": "f1_macro",
        "roc_auc_macro": "roc_auc_ovr",
        "roc_auc_ovo": "roc_auc_ovo",
        "log_loss": "neg_log_loss",
    }
    expected = model_selection.cross_validate(
        model, features, truth, cv=splitter, scoring=names, return_train_score=True
    )
    data = validate_report(cross_validate(model, features, truth, cv=splitter, jobs=jobs))
    for name in names:
        for key, split in (("metrics", "test"), ("train_metrics", "train")):
            scores = abs(expected[f"{split}_{name}"])
            assert [fold[key][name]["value"] for fold in data["folds"]] == approx(scores, abs=1e-9)
            assert list(data["fold_summary"][split][name].values()) == approx([scores.mean(), scores.std(ddof=1), 8])


def test_units_do_not_leak():
    unit = np.repeat(np.arange(20), 5)
    arguments = (KNeighborsClassifier(1), unit[:, None].astype(float), unit % 2)
    assert cross_validate(*arguments).metrics["accuracy"].value == 1
    report = cross_validate(*arguments, unit=unit)
    assert report.metrics["accuracy"].value < 0.5
    assert report.predictions().group_by("x0").agg(pl.col("fold").n_unique())["fold"].max() == 1
    with pytest.raises(InputError, match="unit on both sides"):
        cross_validate(*arguments, unit=unit, cv=model_selection.ShuffleSplit(random_state=0))


def test_time_split_is_chronological_for_any_row_order():
    steps = np.random.default_rng(0).permutation(60).astype(float)
    report = cross_validate(KNeighborsRegressor(1), pd.DataFrame({"t": steps}), steps, time="t")
    assert (report.rows, report.metrics["mae"].value) == (50, 5.5)


def test_a_rare_class_leaves_folds_undefined():
    truth = np.arange(20) < 3
    data = cross_validate(DecisionTreeClassifier(), truth[:, None] * 1.0, truth).to_dict()
    assert data["metrics"]["f1"]["value"] == 1
    assert sorted((fold["metrics"]["f1"]["value"] for fold in data["folds"]), key=str) == [1, 1, 1, None, None]
    assert data["fold_summary"]["test"]["f1"] == {"mean": 1, "spread": 0, "folds": 3}


def test_a_class_that_one_fold_never_trains_on():
    truth = np.append(Y[:99], 2)
    assert (
        cross_validate(LogisticRegression(), X[:100], truth).to_dict()["classes"][2]["metrics"]["recall"]["value"] == 0
    )


def test_models_are_compared_by_nadeau_and_bengio():
    models = {"tree": DecisionTreeClassifier(random_state=0), "near": KNeighborsClassifier()}
    splitter = model_selection.KFold(10, shuffle=True, random_state=0)
    differences = np.subtract(
        *(model_selection.cross_val_score(models[name], X, Y, cv=splitter) for name in ("near", "tree"))
    )
    t = differences.mean() / np.sqrt((1 / 10 + 1 / 9) * differences.var(ddof=1))
    pair = validate_report(cross_validate(models, X, Y, cv=splitter))["comparisons"][0]
    assert (pair["metric"], pair["p"]) == ("accuracy", approx(2 * stats.t.sf(abs(t), 9)))


def test_nested_search_overfitting_and_learning_curves():
    search = model_selection.GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [1, 4]}, cv=2)
    assert [fold["parameters"] for fold in cross_validate(search, X, Y).to_dict()["folds"]] == [{"max_depth": "4"}] * 5
    assert "overfitting" in get_finding_codes(cross_validate(DecisionTreeClassifier(random_state=0), X, Y))
    points = np.random.default_rng(0).random((2000, 2))
    report = cross_validate(KNeighborsClassifier(1), points, (points * 16).astype(int).sum(1) % 2, learning_curve=True)
    assert "more_data_would_help" in get_finding_codes(report)
    assert [point["rows"] for point in validate_report(report)["learning_curve"]["points"]] == [200, 400, 800, 1600]
    assert "more_data_would_help" not in get_finding_codes(
        cross_validate(LogisticRegression(), X, Y, learning_curve=True)
    )


def test_a_failed_fold_is_named():
    features_with_nan = X[:50].copy()
    features_with_nan[0, 0] = np.nan
    with pytest.raises(InputError, match=r"failed in fold 0 of 'line'.*NaN"):
        cross_validate({"tree": DecisionTreeClassifier(), "line": LogisticRegression()}, features_with_nan, Y[:50])


def test_saved_predictions_give_the_same_metrics(cli, cli_json, tmp_path):
    import joblib

    WINE[0].assign(label=WINE[1].map({0: "a", 1: "b", 2: "c"})).to_csv(tmp_path / "wine.csv", index=False)
    joblib.dump(add_scaler(KNeighborsClassifier()), tmp_path / "near.joblib")
    original = cli_json("cv", "sklearn.naive_bayes:GaussianNB", "wine.csv", "--predictions", "oof.parquet")
    reevaluated = cli_json("evaluate", "oof.parquet", "--fold", "fold")
    assert reevaluated["metrics"] == original["metrics"]
    for actual, expected in zip(reevaluated["folds"], original["folds"], strict=True):
        # The folds of a column are summed together, in another order.
        assert actual["metrics"].keys() == expected["metrics"].keys()
        for name, estimate in expected["metrics"].items():
            value = estimate["value"] and pytest.approx(estimate["value"], rel=1e-14)
            assert actual["metrics"][name] == estimate | {"value": value}
    assert original["metrics"]["accuracy"]["method"] == "Wilson, widened"
    comparison = cli_json("cv", "near.joblib", "sklearn.svm:SVC", "wine.csv", "--truth", "label", "--cv", 3)
    assert [model["name"] for model in comparison["models"]] == ["near", "SVC"]
    assert "runs its code" in " ".join(cli("cv", "--help").stdout.split())


def test_a_fold_column_gives_the_published_table(case, cli_json):
    directory, expected = case("yardstick_hpc_cv")
    for fold in cli_json("evaluate", directory / "data.csv", "--fold", "Resample")["folds"]:
        assert fold["metrics"]["roc_auc_ovo"]["value"] == approx(
            expected["by_fold"][fold["fold"]]["roc_auc_ovo_macro"], abs=1e-9
        )


def test_a_functions_table_is_read_by_its_names_and_its_index():
    frame, labels = pd.DataFrame({"p": np.linspace(0.05, 0.95, 10)}, range(20, 30)), ["stay"] * 5 + ["churn"] * 5
    assert (
        evaluate_model(lambda X: pd.DataFrame({"stay": 1 - X.p, "churn": X.p}), frame, labels).metrics["accuracy"].value
        == 1
    )
    targets = pd.DataFrame({"a": frame.p, "b": frame.p + 100})
    assert evaluate_model(lambda X: targets[["b", "a"]], frame, targets).metrics["mae"].value == 0
    assert evaluate_model(lambda X: pd.Series(X.p.to_numpy()), frame, frame.p).metrics["mae"].value == 0
    with pytest.raises(InputError, match="different pandas indexes"):
        evaluate_model(lambda X: X.p[::-1], frame, frame.p)


def test_containers_may_differ_between_training_and_test():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = LogisticRegression().fit(frame[:1000], Y[:1000])
    for test, train in (
        (frame[990:].iloc[:, ::-1], frame[:1000]),
        (frame[990:], X[:1000]),
        (X[990:].astype("f4"), frame[:1000]),
    ):
        assert (
            evaluate_model(model, test, Y[990:], train=(train, Y[:1000])).to_dict()["training"]["overlap"]["rows"] == 10
        )
    texts = pd.Series([f"a {'good' if label else 'poor'} note, number {row}" for row, label in enumerate(Y)])
    text_model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts[:1000], Y[:1000])
    assert (
        evaluate_model(text_model, texts[1000:], Y[1000:], train=(texts[:1000], Y[:1000])).metrics["accuracy"].value
        == 1
    )
    with pytest.raises(InputError, match="NotFittedError"):
        evaluate_model(LogisticRegression(), *TEST)


def test_a_nested_search_gets_the_units():
    search = model_selection.GridSearchCV(LogisticRegression(), {"alpha": [1]}, cv=model_selection.GroupKFold(2))
    assert len(cross_validate(search, X, Y, unit=np.arange(1500) // 10, search=False).to_dict()["folds"]) == 5


@pytest.mark.parametrize("extra_column", ["row_id", "region"])
def test_rows_that_differ_only_in_unused_columns_are_overlap(extra_column):
    train = pd.DataFrame(TRAIN[0], columns=list("abcdef"))
    model = LogisticRegression().fit(train, TRAIN[1])
    train_values, test_values = {"row_id": (np.arange(1000), np.arange(200) + 5000), "region": ("north", "south")}[
        extra_column
    ]
    training_data = train.assign(**{extra_column: train_values}), TRAIN[1]
    report = evaluate_model(
        model, train[:200].assign(**{extra_column: test_values}), TRAIN[1][:200], train=training_data
    )
    assert report.to_dict()["training"]["overlap"]["rows"] == 200
    assert "train_test_overlap" in get_finding_codes(report) and get_held_out_status(report) != "done"


def test_baselines_get_the_same_columns_as_the_model():
    train, test = (pd.DataFrame(x, columns=list("abcdef")).assign(answer=y) for x, y in (TRAIN, TEST))
    model = LogisticRegression().fit(train[list("abcdef")], TRAIN[1])
    with_extra_column, without_extra_column = (
        evaluate_model(model, test[names], TEST[1], train=(train[names], TRAIN[1])).to_dict()["training"]["baselines"]
        for names in (list(train), list("abcdef"))
    )
    assert with_extra_column == without_extra_column


def test_cross_validation_uses_and_reports_the_recorded_features():
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(row_id=np.arange(1500), region=["north", "south"] * 750)
    model, folds = LogisticRegression().fit(frame[["b", "a"]], Y), model_selection.KFold(3)
    report = cross_validate(model, frame, Y, cv=folds)
    expected = model_selection.cross_val_predict(model, frame[["b", "a"]], Y, cv=folds)
    assert report.metrics["accuracy"].value == approx((expected == Y).mean())
    assert "The model learns from 'b', 'a'." in report.to_dict()["assumptions"]
    assumptions = cross_validate(model, frame, Y, features=["a", "b", "row_id"]).to_dict()["assumptions"]
    assert any("'row_id' looks like an identifier" in assumption for assumption in assumptions)
    with pytest.raises(InputError, match=r"could not convert string.*features="):
        cross_validate(LogisticRegression(), frame, Y)

"""Model adapters give the results of the model's own library, with or without wrappers."""

import copy
import types
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from conftest import import_or_skip
from pytest import approx
from scipy import sparse
from sklearn import config_context, datasets
from sklearn import metrics as sk
from sklearn.calibration import CalibratedClassifierCV
from sklearn.covariance import EllipticEnvelope
from sklearn.ensemble import AdaBoostClassifier, IsolationForest, StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDOneClassSVM
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, OneClassSVM

from calipers import InputError, cross_validate, evaluate_model
from calipers.models import outputs

X, Y = datasets.make_classification(300, 5, n_informative=4, n_redundant=0, random_state=0)
FRAME = pd.DataFrame(X, columns=["loan amount", "age", "credit score", "term", "rate"])
REORDERED = FRAME.iloc[:, ::-1].assign(region="north")
FOLDS = KFold(3, shuffle=True, random_state=0)
LIGHTGBM_OPTIONS = {"n_estimators": 5, "n_jobs": 1, "verbose": -1}


def get_value(report, name):
    return report.metrics[name].value


def get_assumptions(report):
    return " ".join(report.to_dict()["assumptions"])


def make_classes(class_count):
    return datasets.make_blobs(20 * class_count, 4, centers=class_count, cluster_std=5, random_state=0)


def compute_macro_auc(truth, scores):
    return np.mean([sk.roc_auc_score(truth == index, column) for index, column in enumerate(scores.T)])


# PyTorch


@pytest.fixture
def torch():
    return import_or_skip("torch")


def make_network(torch, output_count=2):
    torch.manual_seed(0)
    nn = torch.nn
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, output_count), nn.Dropout())


def compute_logits(torch, network):
    return copy.deepcopy(network).eval()(torch.tensor(X).float()).detach().double()


class NetworkWrapper:
    def __init__(self, network):
        self.members = [network]

    def predict(self, inputs):
        return self.members[0](inputs).softmax(1)


@pytest.mark.parametrize("form", ["module", "closure", "partial", "wrapper", "method"])
def test_torch_module_runs_in_evaluation_mode_and_is_restored(torch, form):
    network = make_network(torch)
    network[4].eval()
    expected = sk.log_loss(Y, compute_logits(torch, network).softmax(1))
    state, modes = copy.deepcopy(network.state_dict()), [module.training for module in network.modules()]
    gradient_modes = []
    network.register_forward_hook(lambda *_: gradient_modes.append(torch.is_grad_enabled()))
    model = {
        "module": network,
        "closure": lambda inputs: network(inputs).softmax(1),
        "partial": partial(lambda module, inputs: module(inputs).softmax(1), network),
        "wrapper": NetworkWrapper(network),
        "method": NetworkWrapper(network).predict,
    }[form]
    inputs, truth = torch.tensor(X).float(), torch.tensor(Y)
    report = evaluate_model(model, inputs, truth, train=(inputs[:50] + 1, truth[:50]))
    assert get_value(report, "log_loss") == approx(expected)
    assert gradient_modes == [False, False] and torch.is_grad_enabled()
    assert [module.training for module in network.modules()] == modes
    assert all(torch.equal(value, state[name]) for name, value in network.state_dict().items())


def test_torch_module_is_restored_after_a_failure(torch):
    network = make_network(torch)
    with pytest.raises(InputError, match="could not predict"):
        evaluate_model(network, X[:, :3], Y)
    assert all(module.training for module in network.modules())


@pytest.mark.parametrize("inputs", [X, FRAME, pl.from_pandas(FRAME)], ids=["numpy", "pandas", "polars"])
def test_torch_module_takes_arrays_and_tables_in_batches(torch, inputs, monkeypatch):
    monkeypatch.setattr(outputs, "PREDICTION_BATCH_ROWS", 128)
    network = make_network(torch)
    report = evaluate_model(network, inputs, Y)
    assert get_value(report, "roc_auc") == approx(sk.roc_auc_score(Y, compute_logits(torch, network).softmax(1)[:, 1]))
    assert "logits (softmax)" in get_assumptions(report)


def test_torch_outputs_are_logits_only_for_a_classifier_without_probabilities(torch):
    network = make_network(torch, 1)
    logits = compute_logits(torch, network)[:, 0]
    expected = sk.log_loss(Y, logits.sigmoid())
    assert get_value(evaluate_model(network, X, Y), "log_loss") == approx(expected)
    report = evaluate_model(torch.nn.Sequential(network, torch.nn.Sigmoid()), X, Y)
    assert get_value(report, "log_loss") == approx(expected) and "logits" not in get_assumptions(report)
    assert get_value(evaluate_model(network, X, X[:, 0]), "mae") == approx(sk.mean_absolute_error(X[:, 0], logits))
    network, truth = make_network(torch, 3), (X[:, :3] > 0).astype(int)
    expected = sk.f1_score(truth, compute_logits(torch, network) >= 0, average="macro")
    assert get_value(evaluate_model(network, X, truth), "f1_macro") == approx(expected)


# LightGBM and XGBoost


def train_lightgbm(features, truth, **parameters):
    return lightgbm.train({"verbose": -1, "num_threads": 1, **parameters}, lightgbm.Dataset(features, truth), 5)


def train_xgboost(features, truth, **parameters):
    return xgboost.train({"nthread": 1, **parameters}, xgboost.DMatrix(features, truth), 5)


def fit_named_model(kind):
    """Return a model fitted on FRAME, and its own probabilities."""
    if kind == "xgboost":
        booster = train_xgboost(FRAME, Y, objective="binary:logistic")
        return booster, booster.predict(xgboost.DMatrix(FRAME))
    if kind in ("booster", "loaded", "method"):
        booster = train_lightgbm(FRAME, Y, objective="binary")
        loaded = lightgbm.Booster(model_str=booster.model_to_string())
        return {"booster": booster, "loaded": loaded, "method": booster.predict}[kind], booster.predict(FRAME)
    classifier = lightgbm.LGBMClassifier(**LIGHTGBM_OPTIONS)
    model = {
        "classifier": classifier,
        "xgboost_classifier": xgboost.XGBClassifier(n_estimators=5, n_jobs=1),
        "pipeline": make_pipeline("passthrough", classifier),
        "search": GridSearchCV(classifier, {"num_leaves": [7]}, cv=2),
        "calibrated": CalibratedClassifierCV(classifier, cv=2),
        "voting": VotingClassifier([("trees", classifier)], voting="soft"),
    }[kind].fit(FRAME, Y)
    return model, model.predict_proba(FRAME)[:, 1]


@pytest.mark.parametrize(
    "kind",
    [
        "booster",
        "loaded",
        "method",
        "classifier",
        "pipeline",
        "search",
        "calibrated",
        "voting",
        "xgboost",
        "xgboost_classifier",
    ],
)
def test_booster_columns_bind_by_name(kind):
    model, probabilities = fit_named_model(kind)
    for features in (REORDERED, pl.from_pandas(REORDERED)):
        assert get_value(evaluate_model(model, features, Y), "roc_auc") == approx(sk.roc_auc_score(Y, probabilities))
    with pytest.raises(InputError, match="lacks the model's features 'age'"):
        evaluate_model(model, FRAME.rename(columns={"age": "years"}), Y)


def test_lightgbm_feature_that_matches_two_columns_is_refused():
    with pytest.raises(InputError, match="matches both"):
        evaluate_model(fit_named_model("booster")[0], FRAME.assign(loan_amount=0.0), Y)


@pytest.mark.parametrize("kind", ["booster", "xgboost"])
def test_booster_takes_arrays_and_training_data(kind):
    model, probabilities = fit_named_model(kind)
    assert get_value(evaluate_model(model, X, Y), "log_loss") == approx(sk.log_loss(Y, probabilities))
    training = evaluate_model(model, REORDERED[:40], Y[:40], train=(FRAME, Y)).to_dict()["training"]
    assert training["metrics"]["roc_auc"]["value"] == approx(sk.roc_auc_score(Y, probabilities))
    assert training["overlap"]["rows"] == 40
    with pytest.raises(InputError):
        evaluate_model(model, X[:, :4], Y)


def test_single_score_is_for_class_1_whichever_class_is_positive(torch):
    booster, probabilities = fit_named_model("booster")
    network = make_network(torch, 1)
    logits = compute_logits(torch, network)[:, 0]
    for model, scores in ((booster, probabilities), (network, logits)):
        assert get_value(evaluate_model(model, X, Y, positive=0), "roc_auc") == approx(sk.roc_auc_score(Y, scores))


def test_booster_without_names_binds_by_position():
    booster = train_lightgbm(X, Y, objective="binary")
    report = evaluate_model(booster, FRAME.assign(customer=np.arange(300) // 2), Y, unit="customer")
    assert get_value(report, "roc_auc") == approx(sk.roc_auc_score(Y, booster.predict(X)))


def test_booster_objective_determines_the_output():
    features, truth = make_classes(3)
    softprob = train_xgboost(features, truth, objective="multi:softprob", num_class=3)
    expected = sk.log_loss(truth, softprob.predict(xgboost.DMatrix(features)))
    for booster in (softprob, train_xgboost(features, truth, objective="multi:softmax", num_class=3)):
        assert get_value(evaluate_model(booster, features, truth), "log_loss") == approx(expected, rel=1e-5)
    booster = train_lightgbm(features, truth, objective="multiclass", num_class=3)
    expected = sk.log_loss(truth, booster.predict(features))
    assert get_value(evaluate_model(booster, features, truth), "log_loss") == approx(expected)
    booster = train_xgboost(X, Y, objective="binary:logitraw")
    expected = sk.accuracy_score(Y, booster.predict(xgboost.DMatrix(X)) >= 0)
    assert get_value(evaluate_model(booster, X, Y), "accuracy") == approx(expected)
    for booster in (train_xgboost(X, Y, objective="count:poisson"), train_lightgbm(X, Y, objective="poisson")):
        assert evaluate_model(booster, X, Y).task == "regression"
    booster = train_xgboost(X, X[:, 0], booster="gblinear")
    expected = sk.mean_absolute_error(X[:, 0], booster.predict(xgboost.DMatrix(X)))
    assert get_value(evaluate_model(booster, X, X[:, 0]), "mae") == approx(expected)


@pytest.mark.parametrize(
    "model", [lightgbm.LGBMClassifier(**LIGHTGBM_OPTIONS), xgboost.XGBClassifier(n_estimators=5, n_jobs=1)]
)
def test_cv_command_keeps_parquet_categories(model, tmp_path, cli_json):
    import joblib

    features = FRAME[["age"]].assign(plan=pd.cut(X[:, 0], 4, labels=list("abcd"), ordered=False))
    features["active"] = pd.array(np.where(X[:, 3] > 1, None, X[:, 2] > 0), "boolean")
    features.assign(label=Y).to_parquet(tmp_path / "data.parquet")
    probabilities = cross_val_predict(model, features, Y, cv=FOLDS, method="predict_proba")
    report = cross_validate(model, tmp_path / "data.parquet", "label", cv=FOLDS)
    assert get_value(report, "log_loss") == approx(sk.log_loss(Y, probabilities))
    if isinstance(model, lightgbm.LGBMClassifier):
        joblib.dump(model, tmp_path / "model.joblib")
        assert len(cli_json("cv", "model.joblib", "data.parquet", "--truth", "label")["folds"]) == 5


# scikit-learn


WRAPPERS = {
    "bare": lambda model: model,
    "pipeline": lambda model: make_pipeline(StandardScaler(), model),
    "search": lambda model: GridSearchCV(make_pipeline(StandardScaler(), model), {}, cv=2),
    "stacking": lambda model: StackingClassifier([("linear", LogisticRegression())], model, cv=2),
    "one_vs_rest": OneVsRestClassifier,
}


@pytest.mark.parametrize("class_count", [3, 4])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_one_vs_one_margins_give_the_one_vs_rest_scores(wrapper, class_count):
    features, truth = make_classes(class_count)
    model, reference = (
        WRAPPERS[wrapper](SVC(decision_function_shape=shape)).fit(features, truth) for shape in ("ovo", "ovr")
    )
    expected = compute_macro_auc(truth, reference.decision_function(features))
    for form in (model, FrozenEstimator(model), model.decision_function):
        assert get_value(evaluate_model(form, features, truth), "roc_auc_macro") == approx(expected)


def test_one_vs_one_margins_in_cross_validation():
    features, truth = make_classes(3)
    scores = cross_val_predict(WRAPPERS["pipeline"](SVC()), features, truth, cv=FOLDS, method="decision_function")
    report = cross_validate(WRAPPERS["pipeline"](SVC(decision_function_shape="ovo")), features, truth, cv=FOLDS)
    assert get_value(report, "roc_auc_macro") == approx(compute_macro_auc(truth, scores))


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel="precomputed"),
        GridSearchCV(SVC(kernel="precomputed"), {}, cv=2),
        KNeighborsClassifier(metric="precomputed"),
    ],
)
def test_precomputed_matrix_is_split_on_both_axes(model, container):
    truth, compute = (
        Y[:90],
        sk.pairwise_distances if isinstance(model, KNeighborsClassifier) else sk.pairwise.rbf_kernel,
    )
    matrix = compute(X[:90])
    expected = sk.accuracy_score(truth, cross_val_predict(model, matrix, truth, cv=FOLDS))
    assert get_value(cross_validate(model, container(matrix), truth, cv=FOLDS), "accuracy") == approx(expected)
    with pytest.raises(InputError, match="square matrix"):
        cross_validate(model, container(matrix[:, :50]), truth)


def test_precomputed_kernel_columns_are_not_features():
    train, test = sk.pairwise.rbf_kernel(X[:100]), sk.pairwise.rbf_kernel(X[100:], X[:100])
    model = SVC(kernel="precomputed").fit(train, Y[:100])
    report = evaluate_model(model, test, Y[100:], train=(train, Y[:100]))
    assert get_value(report, "accuracy") == approx(model.score(test, Y[100:]))
    assert report.to_dict()["training"]["shift"]["tested"] == report.to_dict()["training"]["overlap"]["rows"] == 0


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("kind", ["search", "adaboost", "selector", "calibrated", "nested"])
def test_nested_group_splitter_gets_the_training_units(kind, routing):
    received = []

    class RecordingGroupKFold(GroupKFold):
        def split(self, X, y=None, groups=None):
            received.append(np.asarray(groups))
            return super().split(X, y, groups)

    splitter, units = RecordingGroupKFold(2), np.arange(300) // 10
    search = GridSearchCV(LogisticRegression(), {"fit_intercept": [True]}, cv=splitter)
    steps = {
        "search": [search],
        "adaboost": [GridSearchCV(AdaBoostClassifier(n_estimators=2), {}, cv=splitter)],
        "selector": [RFECV(LogisticRegression(), cv=splitter), LogisticRegression()],
        "calibrated": [CalibratedClassifierCV(LogisticRegression(), cv=splitter)],
        "nested": [make_pipeline(search)],
    }[kind]
    model = make_pipeline(StandardScaler(), *steps)
    with config_context(enable_metadata_routing=routing):
        report = cross_validate(model, X, Y, unit=units, cv=GroupKFold(2), jobs=1)
    expected = {tuple(units[train]) for train, _ in GroupKFold(2).split(X, Y, units)}
    assert set(map(tuple, received)) == expected
    if kind == "search":
        assert report.to_dict()["folds"][0]["parameters"] == {"fit_intercept": "True"}
    with pytest.raises(InputError) as error:
        cross_validate(model, X, Y)
    assert error.value.option == "unit"


@pytest.mark.parametrize("container", [np.asarray, list, pd.Series, pd.Categorical, pl.Series])
def test_digit_string_labels_follow_classes(container):
    features, codes = make_classes(12)
    truth = codes.astype(str)
    model = LogisticRegression(max_iter=1000).fit(features, truth)
    expected, labels = sk.log_loss(truth, model.predict_proba(features)), container(truth.tolist())
    for form in (model, model.predict_proba):
        assert get_value(evaluate_model(form, features, labels), "log_loss") == approx(expected)
    expected = sk.log_loss(truth, cross_val_predict(model, features, truth, cv=FOLDS, method="predict_proba"))
    assert get_value(cross_validate(model, features, labels, cv=FOLDS), "log_loss") == approx(expected)


def test_ignored_label_is_left_out_of_the_test_and_training_rows():
    model, truth = LogisticRegression().fit(X, Y), np.where(np.arange(300) % 7 == 0, -100, Y)
    keep_mask = truth != -100
    report = evaluate_model(model, X, truth, train=(X, truth), ignore_label=-100)
    expected = approx(model.score(X[keep_mask], Y[keep_mask]))
    assert (report.task, get_value(report, "accuracy")) == ("binary", expected)
    assert report.to_dict()["training"]["metrics"]["accuracy"]["value"] == expected


def test_fold_scores_reach_a_threshold_in_float32():
    class ConstantClassifier(LogisticRegression):
        def predict_proba(self, X):
            return np.tile(np.float32([0.3, 0.7]), (len(X), 1))

    folds = cross_validate(ConstantClassifier(), X, Y, cv=FOLDS, threshold=0.7).to_dict()["folds"]
    assert [fold["metrics"]["recall"]["value"] for fold in folds] == [1, 1, 1]


# Outlier detectors

IS_ANOMALY = np.arange(300) % 10 == 0
POINTS = np.random.default_rng(0).normal(size=(300, 3)) * np.where(IS_ANOMALY, 3, 1)[:, None]
DETECTORS = [
    IsolationForest(n_estimators=10, random_state=0),
    OneClassSVM(nu=0.1),
    SGDOneClassSVM(random_state=0),
    EllipticEnvelope(random_state=0),
    LocalOutlierFactor(novelty=True),
    make_pipeline(StandardScaler(), IsolationForest(n_estimators=10, random_state=0)),
]


@pytest.mark.parametrize("detector", DETECTORS, ids=lambda detector: type(detector).__name__)
def test_outlier_detector_predicts_the_anomaly_class(detector):
    detector = copy.deepcopy(detector).fit(POINTS)
    report = evaluate_model(detector, POINTS, IS_ANOMALY.astype(int))
    assert get_value(report, "f1") == approx(sk.f1_score(IS_ANOMALY, detector.predict(POINTS) == -1))
    assert get_value(report, "roc_auc") == approx(sk.roc_auc_score(IS_ANOMALY, -detector.decision_function(POINTS)))
    assert "-1 is the anomaly class, 1 in the truth" in get_assumptions(report)
    predictions, scores = np.zeros((2, 300))
    for train, test in FOLDS.split(POINTS):
        detector.fit(POINTS[train])
        predictions[test], scores[test] = detector.predict(POINTS[test]), detector.decision_function(POINTS[test])
    report = cross_validate(detector, POINTS, IS_ANOMALY.astype(int), cv=FOLDS)
    assert get_value(report, "f1") == approx(sk.f1_score(IS_ANOMALY, predictions == -1))
    assert get_value(report, "roc_auc") == approx(sk.roc_auc_score(IS_ANOMALY, -scores))
    assert "higher is more anomalous" in get_assumptions(report)


@pytest.mark.parametrize(
    ("normal", "anomaly", "positive"),
    [(False, True, None), (1, -1, None), ("no", "yes", None), ("ok", "fraud", "fraud"), (1, 0, 0), (0.0, 1.0, None)],
)
def test_outlier_detector_reads_each_truth_convention(normal, anomaly, positive):
    detector, truth = OneClassSVM(nu=0.1).fit(POINTS), np.where(IS_ANOMALY, anomaly, normal)
    train = POINTS[~IS_ANOMALY] + 0.123, truth[~IS_ANOMALY]
    report = evaluate_model(detector, POINTS, truth, positive=positive, train=train)
    assert get_value(report, "f1") == approx(sk.f1_score(IS_ANOMALY, detector.predict(POINTS) == -1))
    assert get_value(report, "roc_auc") == approx(sk.roc_auc_score(IS_ANOMALY, -detector.decision_function(POINTS)))
    reports = (
        cross_validate(detector, POINTS, y, positive=p, cv=FOLDS) for y, p in ((truth, positive), (IS_ANOMALY, None))
    )
    assert len({tuple(fold["metrics"]["f1"]["value"] for fold in report.to_dict()["folds"]) for report in reports}) == 1


def test_outlier_detector_refuses_what_it_cannot_evaluate():
    detector = OneClassSVM().fit(POINTS)
    for truth in (np.where(IS_ANOMALY, "fraud", "ok"), np.ones(300, int)):
        with pytest.raises(InputError) as error:
            evaluate_model(detector, POINTS, truth)
        assert error.value.option == "positive"
    with pytest.raises(InputError, match="two classes"):
        evaluate_model(detector, POINTS, np.arange(300) % 3)
    for run in (evaluate_model, cross_validate):
        with pytest.raises(InputError, match="novelty=True"):
            run(LocalOutlierFactor().fit(POINTS), POINTS, IS_ANOMALY)


# Overlap between training and test rows


def evaluate_overlap(train, test):
    """Return the overlap entry and the status of the held-out checklist item."""
    truth = np.arange(test.shape[0]) % 2
    report = evaluate_model(lambda _: truth, test, truth, train=(train, None), search=False).to_dict()
    return report["training"]["overlap"], report["checklist"][1]["status"]


ROUNDINGS = {
    "4 decimals": lambda values: values.round(4),
    "1 decimal": lambda values: values.round(1),
    "float32": lambda values: values.round(3).astype(np.float32),
    "significant digits": np.vectorize(lambda value: float(f"{value:.3g}")),
    "one column": lambda values: np.column_stack([values[:, 0].round(2), values[:, 1:]]),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_rounded_copies_are_overlap(rounding):
    round_values = ROUNDINGS[rounding]
    for train, test in ((X[:200], round_values(X[150:])), (round_values(X[:200]), X[150:])):
        overlap, status = evaluate_overlap(train, test)
        assert (overlap["rows"], overlap["by_chance"], status) == (50, False, "not done")
    assert evaluate_overlap(X[:200], round_values(X[200:]))[1] == "done"


@pytest.mark.parametrize("form", ["table", "wide", "images", "sparse"])
def test_rounded_copies_are_found_in_any_container(form):
    values = np.random.default_rng(0).normal(size=(200, 300))
    convert = {
        "table": lambda rows: (
            pd.DataFrame(np.where(rows > 2, np.nan, rows)[:, :9])
            .assign(sign=np.where(rows[:, 0] > 0, "a", "b"))
            .rename(columns=str)
        ),
        "wide": np.asarray,
        "images": lambda rows: rows.reshape(-1, 3, 10, 10),
        "sparse": lambda rows: sparse.csr_matrix(rows * (rows.round(4) > 1)),
    }[form]
    test = np.concatenate([values[:7].round(4), values[7:10], values[100:]])
    assert evaluate_overlap(convert(values[:100]), convert(test))[0]["rows"] == 10


@pytest.mark.parametrize("powers", [[1], [1, 2, 3], [1, 1, 1, 1]])
@pytest.mark.parametrize("decimals", [2, 4])
def test_chance_matches_after_rounding_are_not_a_leak(powers, decimals):
    for seed in range(3):
        values = np.random.default_rng(seed).normal(size=(1500, 1)) ** powers
        assert evaluate_overlap(values[:1000], values[1000:].round(decimals))[1] != "not done"


def test_torch_module_behind_a_package_attribute_is_switched():
    torch = import_or_skip("torch")
    package = types.ModuleType("package")
    package.net = torch.nn.Sequential(torch.nn.BatchNorm1d(1), torch.nn.Dropout(0.5))
    features = np.linspace(1, 2, 40, dtype=np.float32)[:, None]
    report = evaluate_model(lambda X: package.net(torch.as_tensor(X)), features, features[:, 0])
    assert report.metrics["mae"].value == pytest.approx(0, abs=1e-4)
    assert package.net.training and package.net[0].num_batches_tracked == 0

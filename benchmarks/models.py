"""Benchmarks of model comparison and cross-validation."""

import numpy as np

from benchmarks.functions import REDUCED_SIZES
from benchmarks.harness import MILLION, Benchmark
from benchmarks.inputs import bind_size
from benchmarks.reports import get_report_target

SCORERS = {
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "f1",
    "roc_auc": "roc_auc",
    "average_precision": "average_precision",
}


def make_two_model_scores(rng, size):
    truth = (rng.random(size) < 0.3).astype(np.int64)
    return truth, *(1 / (1 + np.exp(-rng.normal(separation * truth - 1))) for separation in (1.5, 1.55))


def prepare_comparison(truth, old_score, new_score):
    import calipers

    return lambda: calipers.compare({"old": old_score, "new": new_score}, truth=truth).metrics["roc_auc"].value


def prepare_single_evaluation(truth, old_score, new_score):
    import calipers

    return lambda: calipers.evaluate(truth=truth, score=new_score).metrics["roc_auc"].value


def make_cross_validation_input(rng, size):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold

    X = rng.normal(size=(size, 20))
    y = (X[:, :5].sum(1) + rng.normal(0, 2, size) > 0).astype(int)
    return LogisticRegression(), X, y, StratifiedKFold(5, shuffle=True, random_state=0)


def prepare_calipers_cross_validation(model, X, y, cv):
    import calipers

    def run():
        folds = calipers.cross_validate(model, X, y, cv=cv, metrics=list(SCORERS)).to_dict()["folds"]
        return [
            [fold[split][name]["value"] for fold in folds] for name in SCORERS for split in ("metrics", "train_metrics")
        ]

    return run


def prepare_sklearn_cross_validation(model, X, y, cv):
    from sklearn.model_selection import cross_validate

    def run():
        scores = cross_validate(model, X, y, cv=cv, scoring=SCORERS, return_train_score=True)
        return [scores[f"{split}_{name}"] for name in SCORERS for split in ("test", "train")]

    return run


def make_fitted_model(rng, size):
    model, X, y, _ = make_cross_validation_input(rng, size)
    return model.fit(X[:1000], y[:1000]), X, y


def prepare_calipers_model_report(model, X, y):
    import calipers

    return lambda: calipers.evaluate_model(model, X, y).metrics["roc_auc"].value


def prepare_reference_model_report(model, X, y):
    from benchmarks.usual import evaluate_binary

    return lambda: evaluate_binary(y, model.predict_proba(X)[:, 1])["roc_auc"]


def prepare_reference_comparison(truth, old_score, new_score):
    from benchmarks.usual import evaluate_binary

    return lambda: [evaluate_binary(truth, score) for score in (old_score, new_score)][-1]["roc_auc"]


BENCHMARKS = [
    Benchmark(
        "Comparing two models, 1M rows",
        bind_size(make_two_model_scores, MILLION),
        prepare_comparison,
        {"evaluating one": prepare_single_evaluation},
        0.4,
    ),
    Benchmark(
        "Report: comparing two models",
        make_two_model_scores,
        prepare_comparison,
        {"script": prepare_reference_comparison},
        get_report_target,
        sizes=REDUCED_SIZES,
        group="reports",
    ),
    Benchmark(
        "Report: a fitted model, 20 features",
        make_fitted_model,
        prepare_calipers_model_report,
        {"script": prepare_reference_model_report},
        lambda size: 1 if size >= 100_000 else None,
        sizes=REDUCED_SIZES,
        group="reports",
    ),
    Benchmark(
        "Report: cross-validation, six metrics",
        make_cross_validation_input,
        prepare_calipers_cross_validation,
        {"scikit-learn": prepare_sklearn_cross_validation},
        1,
        sizes=REDUCED_SIZES[:2],
        group="interfaces",
    ),
]

"""Follow the first finding of really fitted models. Run: python -m simulations.diagnosis.fitted [RUNS]

Each run splits a data set of scikit-learn's in three. A model is fitted on one part and diagnosed on the second. The
advice is then followed with scikit-learn alone, and the third part shows whether the loss fell.
"""

import sys
import warnings
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit, softmax
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler

import calipers

FIRST_SEED = 100  # the lower seeds served to develop the method
SIZE = 6000  # of a generated data set


def load_bundled(load, seed):
    return load(return_X_y=True)


def generate_data(make, seed, **options):
    return make(SIZE, random_state=seed, **options)


DATA_SETS = {
    "breast cancer": (partial(load_bundled, datasets.load_breast_cancer), True),
    "digits": (partial(load_bundled, datasets.load_digits), True),
    "wine": (partial(load_bundled, datasets.load_wine), True),
    "diabetes": (partial(load_bundled, datasets.load_diabetes), False),
    "make_classification": (partial(generate_data, datasets.make_classification, n_features=10, n_informative=5), True),
    "make_hastie_10_2": (partial(generate_data, datasets.make_hastie_10_2), True),
    "make_moons": (partial(generate_data, datasets.make_moons, noise=0.3), True),
    "make_friedman1": (partial(generate_data, datasets.make_friedman1, noise=1), False),
    "make_friedman2": (partial(generate_data, datasets.make_friedman2, noise=100), False),
    "make_friedman3": (partial(generate_data, datasets.make_friedman3, noise=0.1), False),
}


def create_model(kind, is_classifier):
    if kind == "boosted":
        return (HistGradientBoostingClassifier if is_classifier else HistGradientBoostingRegressor)(max_iter=60)
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=500) if is_classifier else Ridge())


def compute_mask(X, where):
    mask = np.ones(len(X), bool)
    for name, condition in (where or {}).items():
        values = X[:, int(name[1:])]
        if isinstance(condition, dict):
            low, high = (
                default if condition[end] is None else condition[end]
                for end, default in (("from", -np.inf), ("to", np.inf))
            )
            mask &= (values >= low) & (values < high)
        else:
            mask &= values == condition
    return mask


def scale_temperature(fit_scores, y_fit, test_scores, fit_terms, test_terms):
    """Return `test_scores` after temperature scaling, plus a penalised linear function of the terms for each class."""

    def apply_parameters(parameters, scores, terms):
        weights = parameters[1:].reshape(terms.shape[1], scores.shape[1])
        return softmax(parameters[0] * np.log(scores + 1e-300) + terms @ weights, 1)

    def compute_objective(parameters):
        true_scores = apply_parameters(parameters, fit_scores, fit_terms)[np.arange(len(y_fit)), y_fit]
        return -np.log(true_scores + 1e-300).sum() + (parameters[1:] ** 2).sum() / 2

    start = np.append(1.0, np.zeros(fit_terms.shape[1] * fit_scores.shape[1]))
    return apply_parameters(minimize(compute_objective, start, method="L-BFGS-B").x, test_scores, test_terms)


def follow_multiclass_advice(finding, fit_scores, X_fit, y_fit, test_scores, X_test):
    fit_mask, test_mask = compute_mask(X_fit, finding.where), compute_mask(X_test, finding.where)
    indices = [int(name[1:]) for name in finding.columns if name not in (finding.where or {})]
    center, spread = X_fit[:, indices].mean(0), X_fit[:, indices].std(0)
    fit_terms, test_terms = (
        np.hstack([np.ones((len(X), int(bool(finding.columns)))), (X[:, indices] - center) / spread])
        for X in (X_fit[fit_mask], X_test[test_mask])
    )
    test_scores[test_mask] = scale_temperature(
        fit_scores[fit_mask], y_fit[fit_mask], test_scores[test_mask], fit_terms, test_terms
    )
    return test_scores


def follow_advice(finding, predict, X_fit, y_fit, X_test, is_classifier):
    """Return the test predictions after recalibrating the finding's rows, with its column if it names one."""
    column_indices = [int(name[1:]) for name in finding.columns if name not in (finding.where or {})]

    def build_terms(X):
        outputs = predict(X).reshape(len(X), -1)
        if is_classifier:
            outputs = logit(np.clip(outputs[:, 1:], 1e-4, 1 - 1e-4))
        return np.hstack([outputs, X[:, column_indices]])

    if is_classifier and len(np.unique(y_fit)) > 2:
        return follow_multiclass_advice(finding, predict(X_fit), X_fit, y_fit, predict(X_test), X_test)
    fit_mask, test_mask = compute_mask(X_fit, finding.where), compute_mask(X_test, finding.where)
    fit_terms, test_terms, predictions = build_terms(X_fit[fit_mask]), build_terms(X_test), predict(X_test)
    if (
        finding.gain.correction.startswith(("a curve", "a recalibration curve", "modelling"))
        and fit_terms.shape[1] <= 2
    ):
        spline = SplineTransformer(degree=1, knots="quantile", extrapolation="linear").fit(fit_terms[:, -1:])
        fit_terms, test_terms = (
            np.hstack([terms, 5 * spline.transform(terms[:, -1:])]) for terms in (fit_terms, test_terms)
        )
    if not is_classifier:
        predictions[test_mask] = Ridge(1e-3).fit(fit_terms, y_fit[fit_mask]).predict(test_terms[test_mask])
        return predictions
    # One weak pseudo-row for each class keeps a class that the slice lacks from getting the probability 0.
    classes = np.unique(y_fit)
    terms = np.vstack([fit_terms, np.tile(fit_terms.mean(0), (len(classes), 1))])
    weights = np.append(np.ones(len(fit_terms)), np.full(len(classes), 0.5))
    calibrator = LogisticRegression(alpha=1, max_iter=1000)
    predictions[test_mask] = calibrator.fit(terms, np.append(y_fit[fit_mask], classes), weights).predict_proba(
        test_terms[test_mask]
    )
    return predictions


def run_trial(name, kind, seed):
    """Return whether following the first error lowers the held-out loss, or None if there is no error."""
    load, is_classifier = DATA_SETS[name]
    X, y = load(seed)
    train, fit, test = np.array_split(np.random.default_rng(seed).permutation(len(y)), 3)
    model = create_model(kind, is_classifier).fit(X[train], y[train])
    predict = model.predict_proba if is_classifier else model.predict
    report = calipers.evaluate_model(model, X[fit], y[fit])
    finding = next((entry for entry in report.findings if entry.severity == "error"), None)
    if finding is None:
        return None
    if finding.gain is None or finding.code == "no_better_than_baseline":  # its advice is to find stronger features
        replacement = create_model("boosted", is_classifier).fit(X[train], y[train])
        predictions = replacement.predict_proba(X[test]) if is_classifier else replacement.predict(X[test])
    else:
        predictions = follow_advice(finding, predict, X[fit], y[fit], X[test], is_classifier)
    compute_loss = partial(log_loss, labels=np.unique(y)) if is_classifier else mean_squared_error
    return bool(compute_loss(y[test], predictions) < compute_loss(y[test], predict(X[test])))


def main(run_count=10):
    warnings.simplefilter("ignore")
    print("| Data set | Model | Runs with an error | Of those, improved |\n|---|---|---|---|")
    all_outcomes = []
    for name in DATA_SETS:
        for kind in ("linear", "boosted"):
            outcomes = [
                outcome
                for seed in range(FIRST_SEED, FIRST_SEED + int(run_count))
                if (outcome := run_trial(name, kind, seed)) is not None
            ]
            all_outcomes += outcomes
            print(f"| {name} | {kind} | {len(outcomes)} | {sum(outcomes)} |", flush=True)
    print(f"| **All** | | {len(all_outcomes)} | {sum(all_outcomes)} ({np.mean(all_outcomes):.1%}) |")


if __name__ == "__main__":
    main(*sys.argv[1:])

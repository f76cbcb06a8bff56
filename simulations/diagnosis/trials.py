"""Run one scenario many times, and score the findings."""

from collections import defaultdict
from functools import lru_cache

import numpy as np
from sklearn import metrics as sk

import calipers
from calipers.analysis.diagnosis.columns import ColumnReader
from calipers.analysis.diagnosis.corrections import calibrate_ranks
from calipers.analysis.diagnosis.defects import diagnose_model
from calipers.analysis.pipeline import create_evaluation
from calipers.core.config import load_settings
from calipers.core.task import get_task
from calipers.ingestion.prepare import prepare_dataset
from calipers.settings import Settings
from simulations.diagnosis.scenario import POPULATION_SIZE

PEER_RUN_COUNT = 12


def create_sample_evaluation(sample):
    settings = load_settings(Settings, sample.options)
    return create_evaluation(prepare_dataset(sample.frame, settings), settings)


@lru_cache(1)
def load_population(scenario, size):
    """Return the reader of a large sample of `scenario`, and its model's outputs."""
    evaluation = create_sample_evaluation(scenario.draw_population(scenario.strength, size))
    reader, outputs = ColumnReader(evaluation), get_task(evaluation.rows.task).build_outputs(evaluation)
    return reader, outputs if outputs.is_calibrated_by_design else calibrate_ranks(outputs, reader)


def compute_score(outputs, metric_name, weight):
    """Return the metric by scikit-learn, with the sign that makes higher better."""
    rows = outputs.to_rows()
    truth, prediction, options = rows.truth, rows.prediction, {"sample_weight": weight}
    if metric_name.startswith("pinball_"):
        return -sk.mean_pinball_loss(truth, prediction, alpha=float(metric_name.removeprefix("pinball_")), **options)
    if metric_name == "log_loss" and truth.ndim == 2:
        return -np.mean(
            [sk.log_loss(column, score, **options) for column, score in zip(truth.T, rows.score.T, strict=True)]
        )
    functions = {
        "mse": lambda: -sk.mean_squared_error(truth, prediction, **options),
        "rmse": lambda: -sk.root_mean_squared_error(truth, prediction, **options),
        "mae": lambda: -sk.mean_absolute_error(truth, prediction, **options),
        "r2": lambda: sk.r2_score(truth, prediction, **options),
        "log_loss": lambda: -sk.log_loss(truth, rows.score, **options),
        "accuracy": lambda: sk.accuracy_score(truth, prediction, **options),
        "f1_macro": lambda: sk.f1_score(truth, prediction, average="macro", **options),
        "average_precision": lambda: sk.average_precision_score(truth, rows.score, **options),
        "roc_auc": lambda: sk.roc_auc_score(truth, rows.score, **options),
    }
    return functions[metric_name]()


def check_gain_coverage(scenario, sample):
    """Return whether the interval of the first defect's gain covers what its correction gains on a large new sample.

    The result is None if no defect has a gain.
    """
    diagnosis = diagnose_model(create_sample_evaluation(sample))
    finding = next((entry for entry in diagnosis.findings if entry.gain and entry.severity == "error"), None)
    if finding is None or finding.code in ("dominant_rows", "fallback_predictions"):
        return None
    size = max(POPULATION_SIZE, 10 * len(sample.losses))  # so that the reference has little sampling error of its own
    if finding.code == "broken_feature" and not diagnosis.corrections:  # the correction is to repair the feature
        broken, repaired = (scenario.draw_population(strength, size) for strength in (scenario.strength, 0.0))
        true_gain = broken.mean_loss - repaired.mean_loss
    else:
        reader, before = load_population(scenario, size)
        after, weight = diagnosis.corrections[0].apply(before, reader), reader.sample.rows.weight
        true_gain = compute_score(after, finding.gain.metric, weight) - compute_score(
            before, finding.gain.metric, weight
        )
    return finding.gain.low <= true_gain <= finding.gain.high


def score_report(scenario, report):
    """Return whether `report` has an error or, for a fault, the right column and cause in its first finding."""
    has_error = any(finding.severity == "error" for finding in report.findings)
    if scenario.is_ideal:
        return {"error": has_error}
    first = next((finding for finding in report.findings if finding.severity != "info"), None)
    has_column = first is not None and (
        bool(scenario.columns & set(first.columns)) if scenario.columns else bool(first.gain) and not first.columns
    )
    # A fault whose cause cannot be known counts as a miss.
    return {"column": has_column, "cause": has_column and first.cause in scenario.causes}


def run_trials(scenario, size, run_count, peers=()):
    """Return each measure's outcomes over `run_count` seeded samples of `size` rows."""
    outcomes = defaultdict(list)
    for run in range(run_count):
        sample = scenario.draw(np.random.default_rng([*scenario.name.encode(), size, run]), size, scenario.strength)
        report = calipers.evaluate(sample.frame, **sample.options)
        results = score_report(scenario, report)
        if not scenario.is_ideal and any(finding.gain for finding in report.findings):
            results["gain"] = check_gain_coverage(scenario, sample)
        for find_columns in peers if run < PEER_RUN_COUNT else ():
            columns = find_columns(sample)
            results[find_columns.__name__] = bool(columns) if scenario.is_ideal else bool(columns & scenario.columns)
        for name, outcome in results.items():
            if outcome is not None:
                outcomes[name].append(bool(outcome))
    return dict(outcomes)

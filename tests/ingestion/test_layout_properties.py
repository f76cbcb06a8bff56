"""Predictions in a random layout give the expected metric values, or an InputError with a valid suggestion."""

import shlex
from collections import Counter

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as oracle

from calipers import InputError, evaluate

TRUTH_NAMES = ["label", "y_true", "Actual Churn", "target", "obs", "churn_true", "Churn"]
PREDICTION_NAMES = ["prediction", "y_pred", "Predicted Churn", "prediction_label", ".pred_class", "predict"]
SCORE_NAMES = ["score", "probability", "y_score", "confidence", "prediction_score", "churn_proba"]
CLASS_PATTERNS = ["prob_{}", "{}_proba", ".pred_{}", "P({})"]
BINARY_LABELS = [[0, 1], ["no", "yes"], [False, True], [-1, 1]]
MULTICLASS_LABELS = [["cat", "dog", "eel"], [0, 1, 2, 3], ["b", "a", "d", "c"]]
LAYOUT_COUNT = 240


def choose_item(rng, items):
    return items[rng.integers(len(items))]


def make_binary_model(rng, row_count):
    low, high = choose_item(rng, [(0, 1), (0, 1), (0, 1), (0.5, 1), (0, 0.6)])
    positive = (low + (high - low) * rng.beta(*choose_item(rng, [(1, 1), (0.6, 1.5), (0.5, 0.5)]), row_count)).round(5)
    threshold = choose_item(rng, [t for t in (0.5, 0.5, 0.3, 0.8, 0.2) if low < t < high])
    return np.c_[1 - positive, positive], (positive >= threshold).astype(int)


def make_score_columns(rng, probabilities, prediction, labels):
    """Return the scores in one layout, and whether that layout keeps every class's probability."""
    order = rng.permutation(len(labels))
    layout = choose_item(
        rng, ["named", "vector", "confidence", *["positive", "positive", "negative"] * (len(labels) == 2)]
    )
    if layout == "named":
        pattern = choose_item(rng, CLASS_PATTERNS)
        return {pattern.format(labels[index]): probabilities[:, index] for index in order}, True
    if layout == "vector":
        return {"probability": [str(row) for row in probabilities[:, order].tolist()]}, True
    index = {"positive": 1, "negative": 0, "confidence": prediction}[layout]
    return {choose_item(rng, SCORE_NAMES): probabilities[np.arange(len(prediction)), index].round(5)}, len(labels) == 2


def make_unrelated_columns(rng, row_count):
    columns = {
        "customer_id": [f"C{index}" for index in range(row_count)],
        "credit_score": rng.random(row_count).round(3),
        "prediction_id": np.arange(row_count),
        "ocr_confidence": rng.uniform(0.5, 1, row_count).round(3),
        "p_value": rng.random(row_count).round(3),
        "is_senior": rng.integers(0, 2, row_count),
        "prediction_date": [f"2026-03-{index % 28 + 1:02}" for index in range(row_count)],
        "region": rng.choice(["north", "south"], row_count),
    }
    return {name: values for name, values in columns.items() if rng.random() < 0.3}


def write_layout(seed, directory):
    """Write a random layout to `directory`, and return its path and the expected metric values."""
    rng = np.random.default_rng(seed)
    row_count, is_binary = choose_item(rng, [120, 300, 900]), rng.random() < 0.75
    labels = np.array(choose_item(rng, BINARY_LABELS if is_binary else MULTICLASS_LABELS))
    if is_binary:
        probabilities, prediction = make_binary_model(rng, row_count)
    else:
        probabilities = rng.dirichlet([0.7] * len(labels), row_count)
        prediction = probabilities.argmax(1)
    truth = (rng.random((row_count, 1)) > probabilities.cumsum(1)[:, :-1]).sum(1)
    scores, is_complete = make_score_columns(rng, probabilities, prediction, labels)
    columns = {choose_item(rng, TRUTH_NAMES): labels[truth], choose_item(rng, PREDICTION_NAMES): labels[prediction]}
    frame = pl.DataFrame(columns | scores | make_unrelated_columns(rng, row_count))
    frame, suffix = frame.select(rng.permutation(frame.columns).tolist()), choose_item(rng, ["csv", "parquet", "jsonl"])
    file_count = choose_item(rng, [1, 1, 3])
    for index, part in enumerate(frame.iter_slices(row_count // file_count)):
        write = {"csv": part.write_csv, "parquet": part.write_parquet, "jsonl": part.write_ndjson}[suffix]
        write(directory / f"part{index}.{suffix}")
    expected = {"accuracy": np.mean(truth == prediction)}
    if is_complete:
        expected["brier"] = oracle.brier_score_loss(truth, probabilities, labels=range(len(labels)))
    if is_binary:
        expected["roc_auc"] = oracle.roc_auc_score(truth, probabilities[:, 1])
    return directory if file_count > 1 else directory / f"part0.{suffix}", expected


def compute_values(path, names, **options):
    report = evaluate(path, search=False, **options)
    return {name: report.metrics[name].value for name in names if name in report.metrics}


def parse_suggestions(error):
    """Return the options of each suggested command."""
    suggestions = []
    for line in str(error).splitlines():
        if line.startswith("  calipers evaluate "):
            tokens, options = [token for token in shlex.split(line)[3:] if token != "--no-search"], {}
            for flag, value in zip(tokens[::2], tokens[1::2], strict=True):
                options.setdefault(flag.removeprefix("--"), []).append(value)
            suggestions.append(options)
    return suggestions


def check_layout(seed, directory):
    """Return the InputError code, or None if the layout gives the expected values."""
    path, expected = write_layout(seed, directory)
    try:
        actual = compute_values(path, expected)
    except InputError as error:
        suggestions = parse_suggestions(error)
        results = [compute_values(path, expected, **options) for options in suggestions]
        if error.code == "ambiguous_score":
            results = [compute_values(path, expected, score_of=kind) for kind in ("positive", "negative", "predicted")]
        assert not results or pytest.approx(expected, abs=1e-4) in results, (seed, str(error))
        return error.code
    assert actual == pytest.approx(expected, abs=1e-4), seed
    return None


@pytest.mark.parametrize("first_seed", range(0, LAYOUT_COUNT, 60))
def test_layout_gives_expected_values_or_an_input_error(tmp_path, first_seed):
    outcomes = Counter()
    for seed in range(first_seed, first_seed + 60):
        (tmp_path / str(seed)).mkdir()
        outcomes[check_layout(seed, tmp_path / str(seed))] += 1
    assert outcomes[None] >= 45, outcomes  # rejecting every layout must fail the test
